//! Moves the stream's records into the archive, and expires the old ones.
//!
//! Each step stores before it deletes, and goes by what the archive lists. So a run may die anywhere, or race another.

mod archiving;
mod expiry;
mod schedule;

use anyhow::Context;
use drayman_bus::{Archive, Bus, Extent, Kind, Listing, LogStream, Object, now};
use drayman_events::{Incarnation, Index, Span, wire::Compacted};

pub(crate) use self::schedule::keep_compacting;

struct Compactor {
    bus: Bus,
    stream: LogStream,
    archive: Archive,
}

/// One attempt, on one log.
struct Run<'a> {
    bus: &'a Bus,
    archive: &'a Archive,
    extent: Extent,
    incarnation: Incarnation,
    expiry: expiry::Rule,
}

impl Compactor {
    fn new(bus: &Bus) -> Self {
        Self { bus: bus.clone(), stream: LogStream::new(bus), archive: Archive::new(bus) }
    }

    async fn log(&self) -> anyhow::Result<(Extent, Incarnation)> {
        let extent = self.stream.extent().await?;
        extent.and_then(|extent| Some((extent, extent.incarnation?))).context("NATS holds no log")
    }

    async fn compact(&self, retention: Span) -> anyhow::Result<Compacted> {
        let (extent, incarnation) = self.log().await?;
        let expiry = expiry::Rule { retention, now: now() };
        let run = Run { bus: &self.bus, archive: &self.archive, extent, incarnation, expiry };
        // First too, since what an earlier run left may be what fills the store.
        self.archive.sweep(extent, now()).await?;
        let archived_events = run.archive_records().await?;
        let listing = run.list().await?;
        if let Some(cursor) = run.safe_to_trim(&listing)? {
            self.stream.trim(cursor).await?;
        }
        let expired_events = run.expire(&listing).await?;
        self.archive.sweep(extent, now()).await?;
        self.archive.warn_of_orphans(extent).await?;
        Ok(Compacted { archived_events, expired_events, ..self.measure().await? })
    }

    async fn measure(&self) -> anyhow::Result<Compacted> {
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

impl Run<'_> {
    async fn list(&self) -> anyhow::Result<Listing> {
        self.archive.list(self.incarnation).await
    }
}
