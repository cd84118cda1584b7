//! How a migrating disk gets from one node to another. Nodes cannot reach each other, so a gateway stands between.

use serde::{Deserialize, Serialize};

use crate::{AllocId, TaskName, job::Group};

/// Asks for the disk of one of the forerunners of `alloc`, as a tar archive. The answer is a [`DiskReply`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchDisk {
    pub alloc: AllocId,
    pub forerunner: AllocId,
    /// Zero begins anew. Any other is where the last piece began or ended.
    pub offset: u64,
}

/// What a successor wants of a disk: the shared data, and these tasks' `local`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    pub tasks: Vec<TaskName>,
    /// Of its own `ephemeral_disk`.
    pub size_mb: u64,
}

impl Claim {
    pub fn of(group: &Group) -> Self {
        Self { tasks: group.tasks.iter().map(|task| task.name.clone()).collect(), size_mb: group.resources().disk_mb }
    }
}

/// Why a forerunner has no disk to give.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoDisk {
    /// It may never have had it, so an earlier one is worth asking.
    Untaken(String),
    Gone(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiskReply {
    /// An empty one is the end.
    Piece(Vec<u8>),
    /// Ask the same again in a while.
    Wait,
    /// The transfer broke off, for this reason. Another may succeed.
    Broken(String),
    Nothing(NoDisk),
}
