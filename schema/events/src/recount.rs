//! What an agent says of its work when the log has been replaced. It is sent as JSON, so a later field needs a default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{AllocId, AssignedPort, Ending, GroupName, Index, Job, JobKey, TaskName, Timestamp};

/// An allocation as its agent has it. The log may know all of this, some or none.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocAccount {
    pub alloc: AllocId,
    /// As much of its job as a node is told: one group, and nothing about where it may run.
    pub job: Job,
    pub slot: u32,
    pub ports: Vec<AssignedPort>,
    /// Those that are between runs are left out.
    pub tasks: BTreeMap<TaskName, TaskAccount>,
    pub is_stopping: bool,
    pub ending: Option<Ending>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskAccount {
    RunningSince(Timestamp),
    Ended(Ending),
}

/// One slot of one version of a job that runs to completion.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BatchSlot {
    pub job: JobKey,
    pub job_index: Index,
    pub group: GroupName,
    pub slot: u32,
}

/// Batch work that has ended by itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastWork {
    pub alloc: AllocId,
    pub slot: BatchSlot,
    pub at: Timestamp,
    pub ending: Ending,
}
