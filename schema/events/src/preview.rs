//! Questions about what the scheduler would do, and its answers. They travel like the messages of [`crate::wire`].

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{AllocId, Document, GroupName, Index, Job, JobKey, Misfit, NodeId, Shortfall};

/// The most allocations that an answer names, so that it fits a message.
pub const MOST_LISTED: usize = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preview {
    pub of: Previewed,
    /// What the caller has seen, which the scheduler must see first.
    pub after: Index,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Previewed {
    /// The answer is a `Vec<wire::PreviewedMove>`.
    Drain { node: NodeId, ignore_system: bool },
    /// The answer is a `Result<Rehearsal, Refused>`.
    Submission(Document<Job>),
    /// The answer is a [`Misplaced`].
    Rebalance(JobKey),
}

/// What would follow if a job were submitted now.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rehearsal {
    /// The version that it would replace, or zero.
    pub job_index: Index,
    pub groups: BTreeMap<GroupName, Updates>,
    pub shortfalls: Vec<Shortfall>,
    /// Up to [`MOST_LISTED`].
    pub preempted: Vec<AllocId>,
}

/// How many of a group's allocations would meet each fate. One that would fit nowhere is counted as if it did fit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Updates {
    pub ignore: u32,
    pub place: u32,
    pub migrate: u32,
    pub stop: u32,
    pub in_place: u32,
    pub destructive: u32,
    pub canary: u32,
    /// Of other jobs' allocations, for this group's sake.
    pub preemptions: u32,
}

/// A job's allocations that are out of place.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Misplaced {
    pub movable: u32,
    pub stuck: u32,
    /// Up to [`MOST_LISTED`] of both kinds.
    pub moves: Vec<Move>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub alloc: AllocId,
    pub misfit: Misfit,
    /// `None` if its replacement fits nowhere.
    pub to: Option<NodeId>,
}
