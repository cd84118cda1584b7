//! An indexed copy of the history. It is a cache, and `docs/indexes.md` says what it costs.
//!
//! An [`Indexer`] is given the base, the audit events from before it and then every event, and hands out
//! [`IndexedAnnals`], which answer questions on any thread.
//!
//! Events go into `volume`s, each with postings by node, job, allocation and type, and a few `snapshot`s of the state
//! go with each. Files never change once they are finished, so a crash cannot spoil one, and what has
//! expired is gone when its file is deleted. A B-tree would keep old bytes in its free pages, and would rewrite a page
//! for almost every event, since IDs are random.

mod answers;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
mod folder;
mod indexer;
mod keys;
mod pack;
mod shelf;
mod snapshot;
mod states;
#[cfg(test)]
mod tests;
mod volume;

pub use self::{answers::IndexedAnnals, indexer::Indexer};

/// Tests make these small. Bytes are counted before compression.
#[derive(Debug, Clone, Copy)]
struct Sizes {
    volume_bytes: usize,
    /// Of events between two snapshots.
    snapshot_bytes: usize,
    block_bytes: usize,
    page_bytes: usize,
    /// How far back from a rebuilt state the next one is cheap.
    margin_events: u64,
}

impl Default for Sizes {
    fn default() -> Self {
        Self {
            volume_bytes: 8 << 20,
            snapshot_bytes: 2 << 20,
            block_bytes: 16 << 10,
            page_bytes: 2 << 10,
            margin_events: 4096,
        }
    }
}
