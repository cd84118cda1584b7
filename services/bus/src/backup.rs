//! Exports, checks and restores a whole history. `docs/backup.md` is the manual.

mod export;
mod file;
mod restore;
mod salvage;
mod verify;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use drayman_events::{ClusterId, Index, Timestamp, record::Position};
use drayman_state::State;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

pub use self::{
    export::{Export, Overtaken, export_to, head},
    file::{Draft, inspect},
    restore::{RestoreError, RestoreOptions, cut_into_objects, restore},
    salvage::salvage,
    verify::{Report, verify},
};
use crate::{Bus, Extent, LogReader, LogStream, ReadError, Step};

const CONNECT_PATIENCE: Duration = Duration::from_secs(5);
/// A reader would wait for ever, but somebody is waiting for these.
const READ_PATIENCE: Duration = Duration::from_secs(45);

/// What a history holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub cluster: ClusterId,
    /// The last event that has expired, or zero.
    pub base_index: Index,
    pub last_index: Index,
    pub last_time: Timestamp,
    /// Those from before the base.
    pub kept_audit_events: u64,
    pub records: u64,
    pub nodes: usize,
    pub jobs: usize,
}

impl Summary {
    fn new(base: Position, kept_audit_events: u64, head: Position, state: &State) -> Self {
        Self {
            cluster: head.cluster,
            base_index: base.index,
            last_index: head.index,
            last_time: state.cluster().time,
            kept_audit_events,
            records: head.serial - base.serial,
            nodes: state.nodes().len(),
            jobs: state.jobs(..).filter(|job| !job.is_purged()).count(),
        }
    }
}

/// The index that a long piece of work has reached, for another thread to show.
#[derive(Debug, Clone, Default)]
pub struct Reached(Arc<AtomicU64>);

impl Reached {
    pub fn set(&self, index: Index) {
        self.0.store(index.0, Ordering::Relaxed);
    }

    pub fn get(&self) -> Index {
        Index(self.0.load(Ordering::Relaxed))
    }
}

/// `None` if there is no stream.
async fn extent(bus: &Bus) -> anyhow::Result<Option<Extent>> {
    timeout(CONNECT_PATIENCE, bus.wait_until_connected()).await.ok().context("NATS cannot be reached")?;
    let extent = patiently(LogStream::new(bus).extent()).await??;
    anyhow::ensure!(extent.is_none_or(|extent| extent.cluster.is_some()), ReadError::ForeignStream);
    Ok(extent)
}

async fn existing_extent(bus: &Bus) -> anyhow::Result<Extent> {
    extent(bus).await?.context("NATS holds no log")
}

async fn patiently<T>(work: impl Future<Output = T>) -> anyhow::Result<T> {
    timeout(READ_PATIENCE, work).await.ok().with_context(|| format!("NATS gave nothing for {READ_PATIENCE:?}"))
}

async fn next(reader: &mut LogReader) -> anyhow::Result<Step> {
    Ok(patiently(reader.step()).await??)
}
