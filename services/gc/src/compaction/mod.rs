//! Moves the stream's records into the archive, and expires the old ones.
//!
//! Each step stores before it deletes, and goes by what the archive lists. So a run may die anywhere, or race another.

mod archiving;
mod compactor;
mod expiry;
mod schedule;
mod storage;

use anyhow::Context;
use drayman_bus::{Extent, Listing};
use drayman_events::{Incarnation, Span, Timestamp, wire::Compacted};

pub(crate) use self::schedule::keep_compacting;
pub use self::storage::Storage;

/// One attempt, on one log.
struct Run<'a, S> {
    storage: &'a S,
    extent: Extent,
    incarnation: Incarnation,
    expiry: expiry::Rule,
}

/// One attempt, on the log that `extent` describes. Of the result, only the counts of events are filled in.
pub async fn compact(
    storage: &impl Storage,
    extent: Extent,
    retention: Span,
    now: Timestamp,
) -> anyhow::Result<Compacted> {
    let incarnation = extent.incarnation.context("NATS holds no log")?;
    let run = Run { storage, extent, incarnation, expiry: expiry::Rule { retention, now } };
    // First too, since what an earlier run left may be what fills the store.
    storage.sweep(extent).await?;
    let archived_events = run.archive_records().await?;
    let listing = run.list().await?;
    if let Some(cursor) = run.safe_to_trim(&listing)? {
        storage.trim(cursor).await?;
    }
    let expired_events = run.expire(&listing).await?;
    storage.sweep(extent).await?;
    Ok(Compacted { archived_events, expired_events, ..Compacted::default() })
}

impl<S: Storage> Run<'_, S> {
    async fn list(&self) -> anyhow::Result<Listing> {
        self.storage.list(self.incarnation).await
    }
}
