//! How a migrating disk gets from one node to another. Nodes cannot reach each other, so a gateway stands between.

use serde::{Deserialize, Serialize};

use crate::AllocId;

/// Asks for the disk of the allocation that `alloc` replaces, as a tar archive. The answer is a [`DiskReply`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FetchDisk {
    pub alloc: AllocId,
    /// Zero begins anew. Any other is where the last piece began or ended.
    pub offset: u64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiskReply {
    /// An empty one is the end.
    Piece(Vec<u8>),
    /// Ask the same again in a while.
    Wait,
    /// The transfer broke off, for this reason. Another may succeed.
    Broken(String),
    /// There is nothing to be had, for this reason.
    Gone(String),
}
