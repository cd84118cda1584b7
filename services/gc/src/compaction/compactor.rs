//! Runs a compaction on NATS, and measures what it leaves.

use std::time::Duration;

use anyhow::Context;
use drayman_archive::{Segment, Snapshot};
use drayman_bus::{Archive, Bus, Cursor, Extent, Kind, Listing, LogReader, LogStream, Object, Step, now};
use drayman_events::{Incarnation, Index, Span, record::Record, wire::Compacted};
use drayman_state::Scope;
use tokio::{task::spawn_blocking, time::timeout};

use super::{Storage, compact};

/// A reader waits for ever. This is long enough for it to notice a stall and attach again.
const READ_PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Compactor {
    bus: Bus,
    stream: LogStream,
    pub archive: Archive,
}

impl Compactor {
    pub fn new(bus: &Bus) -> Self {
        Self { bus: bus.clone(), stream: LogStream::new(bus), archive: Archive::new(bus) }
    }

    pub async fn log(&self) -> anyhow::Result<(Extent, Incarnation)> {
        let extent = self.stream.extent().await?;
        extent.and_then(|extent| Some((extent, extent.incarnation?))).context("NATS holds no log")
    }

    pub async fn compact(&self, retention: Span) -> anyhow::Result<Compacted> {
        let (extent, _) = self.log().await?;
        let Compacted { archived_events, expired_events, .. } = compact(self, extent, retention, now()).await?;
        self.archive.warn_of_orphans(extent).await?;
        Ok(Compacted { archived_events, expired_events, ..self.measure().await? })
    }

    pub async fn measure(&self) -> anyhow::Result<Compacted> {
        crate::gauges::measure_replicas(&self.bus).await;
        let (extent, incarnation) = self.log().await?;
        let listing = self.archive.list(incarnation).await?;
        let bytes = |kind| listing.of_kind(kind).map(Object::bytes).sum::<u64>();
        let index = |object: Option<&Object>| object.map_or(Index::ZERO, |object| object.end().index);
        let sizes = Compacted {
            snapshot_index: index(listing.newest_snapshot()),
            base_index: index(listing.base()),
            stream_bytes: extent.bytes,
            archive_bytes: bytes(Kind::Segment),
            snapshot_bytes: bytes(Kind::Base) + bytes(Kind::Snapshot),
            audit_bytes: bytes(Kind::Audit),
            ..Compacted::default()
        };
        metrics::gauge!("drayman_log_stream_bytes").set(sizes.stream_bytes as f64);
        metrics::gauge!("drayman_log_archive_bytes").set(sizes.archive_bytes as f64);
        metrics::gauge!("drayman_log_snapshot_bytes").set(sizes.snapshot_bytes as f64);
        metrics::gauge!("drayman_log_audit_bytes").set(sizes.audit_bytes as f64);
        metrics::gauge!("drayman_log_snapshot_index").set(sizes.snapshot_index.0 as f64);
        metrics::gauge!("drayman_log_base_index").set(sizes.base_index.0 as f64);
        Ok(sizes)
    }
}

impl Storage for Compactor {
    type Reader = LogReader;

    async fn list(&self, log: Incarnation) -> anyhow::Result<Listing> {
        self.archive.list(log).await
    }

    async fn newest_snapshot(&self, listing: &Listing) -> anyhow::Result<Option<Snapshot>> {
        Ok(self.archive.newest_snapshot(listing, Scope::Everything).await?)
    }

    async fn snapshot(&self, object: &Object) -> anyhow::Result<Snapshot> {
        Ok(self.archive.snapshot(object, Scope::Everything).await?)
    }

    async fn segment(&self, object: &Object) -> anyhow::Result<Segment> {
        Ok(self.archive.segment(object).await?)
    }

    async fn bytes(&self, object: &Object) -> anyhow::Result<Vec<u8>> {
        Ok(self.archive.get(object).await?)
    }

    async fn put(&self, log: Incarnation, kind: Kind, bytes: Vec<u8>, sequence: u64) -> anyhow::Result<()> {
        self.archive.put(log, kind, bytes, sequence).await.map(drop)
    }

    async fn trim(&self, cursor: Cursor) -> anyhow::Result<()> {
        self.stream.trim(cursor).await
    }

    async fn sweep(&self, extent: Extent) -> anyhow::Result<()> {
        self.archive.sweep(extent, now()).await
    }

    fn read_after(&self, cursor: Cursor) -> LogReader {
        LogReader::retained(&self.bus, Some(cursor))
    }

    async fn step(&self, reader: &mut LogReader) -> anyhow::Result<Step> {
        Ok(timeout(READ_PATIENCE, reader.step()).await.context("JetStream does not deliver the log")??)
    }

    fn give_back(reader: &LogReader, record: Record) {
        reader.give_back(record);
    }

    async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T> {
        Ok(spawn_blocking(work).await?)
    }
}
