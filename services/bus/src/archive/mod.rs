//! Snapshots, archived records and kept audit events, in JetStream's object store.
//!
//! There is no manifest: what is listed under the log's incarnation is what there is.

mod bucket;
mod listing;
mod sweep;

use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use drayman_archive::{Audit, Coverage, FormatError, Segment, Snapshot};
use drayman_events::{Incarnation, Index, Logged};
use drayman_state::Scope;
use tracing::{debug, warn};

pub(crate) use self::bucket::Bucket;
pub(crate) use self::bucket::STREAM;
pub use self::listing::{Kind, Listing, Object};
use crate::{Bus, LogStream};

const UPLOAD_ATTEMPTS: u32 = 8;

#[derive(Debug, Clone)]
pub struct Archive {
    bucket: Bucket,
    stream: LogStream,
}

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    /// List again.
    #[error("{0} has just been deleted from the archive")]
    Gone(String),
    #[error("{name} in the archive cannot be read: {error}")]
    Damaged { name: String, error: FormatError },
    /// Try again.
    #[error("the archive cannot be reached: {0:#}")]
    Unreachable(anyhow::Error),
}

impl Archive {
    pub fn new(bus: &Bus) -> Self {
        Self { bucket: Bucket::new(bus), stream: LogStream::new(bus) }
    }

    /// Where the store is told of each new object, a moment before it has stored it.
    pub fn subject_of_new_objects() -> String {
        format!("{}>", bucket::LABELS)
    }

    pub async fn list(&self, incarnation: Incarnation) -> anyhow::Result<Listing> {
        Ok(Listing::new(self.objects(&format!("{incarnation}/")).await?))
    }

    /// Where the present log's retained history starts, if any has expired. Much cheaper than a listing.
    pub async fn base(&self) -> anyhow::Result<Option<Object>> {
        let Some(incarnation) = self.stream.extent().await?.and_then(|extent| extent.incarnation) else {
            return Ok(None);
        };
        Ok(Listing::new(self.objects(&format!("{incarnation}/{}-", Kind::Base.name())).await?).base().cloned())
    }

    async fn objects(&self, prefix: &str) -> anyhow::Result<Vec<Object>> {
        let labels = self.bucket.list(|name| name.starts_with(prefix)).await?;
        Ok(labels.into_iter().filter_map(Object::labelled).collect())
    }

    /// Stores `bytes`, which are in the format of `kind`. They are listed only once they have been read back.
    ///
    /// `sequence` is where the object's last record is in the stream, or zero for a restore. Store the audit events up
    /// to a base before the base.
    pub async fn put(
        &self,
        incarnation: Incarnation,
        kind: Kind,
        bytes: impl Into<Bytes>,
        sequence: u64,
    ) -> anyhow::Result<Object> {
        let bytes = bytes.into();
        let coverage = Coverage::of(kind.format(), &bytes)?;
        let object = Object { incarnation, kind, coverage, sequence, label: Default::default() };
        let name = format!("{incarnation}/{}-{:012}-{:012}", kind.name(), coverage.after.index.0, coverage.end.index.0);
        let description = serde_json::to_string(&object)?;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let upload = async {
                self.bucket.ensure(self.stream.extent().await?.map_or(1, |extent| extent.replicas)).await?;
                self.bucket.write(&name, &description, &bytes).await
            };
            match upload.await {
                Ok(label) => return Ok(Object { label, ..object }),
                Err(error) if attempts == UPLOAD_ATTEMPTS => return Err(error.context(format!("cannot store {name}"))),
                Err(error) => debug!("cannot store {name}, and will try again: {error:#}"),
            }
            // At random, since two writers spoil each other's uploads.
            let millis = crate::random_id::<u128>() % (20 << attempts);
            tokio::time::sleep(Duration::from_millis(millis as u64)).await;
        }
    }

    /// The object's bytes, unchecked.
    pub async fn get(&self, object: &Object) -> Result<Vec<u8>, ArchiveError> {
        let bytes = self.bucket.read(&object.label).await.map_err(ArchiveError::Unreachable)?;
        bytes.ok_or_else(|| ArchiveError::Gone(object.name().to_owned()))
    }

    async fn decoded<T: Send + 'static>(
        &self,
        object: &Object,
        decode: impl FnOnce(&[u8]) -> Result<T, FormatError> + Send + 'static,
    ) -> Result<T, ArchiveError> {
        let bytes = self.get(object).await?;
        let decoded = tokio::task::spawn_blocking(move || decode(&bytes)).await;
        decoded
            .map_err(|error| ArchiveError::Unreachable(anyhow!(error)))?
            .map_err(|error| ArchiveError::Damaged { name: object.name().to_owned(), error })
    }

    pub async fn segment(&self, object: &Object) -> Result<Segment, ArchiveError> {
        self.decoded(object, Segment::decode).await
    }

    pub async fn snapshot(&self, object: &Object, scope: Scope) -> Result<Snapshot, ArchiveError> {
        self.decoded(object, move |bytes| Snapshot::decode(bytes, scope)).await
    }

    pub async fn audit(&self, object: &Object) -> Result<Audit, ArchiveError> {
        self.decoded(object, Audit::decode).await
    }

    /// In place of a damaged one, the base, or `None` for the start of the log. The segments lead on from either.
    pub async fn newest_snapshot(&self, listing: &Listing, scope: Scope) -> Result<Option<Snapshot>, ArchiveError> {
        if let Some(newest) = listing.newest_snapshot().filter(|newest| newest.kind != Kind::Base) {
            match self.snapshot(newest, scope).await {
                Err(error @ ArchiveError::Damaged { .. }) => warn!("{error}; replaying the archive instead"),
                loaded => return loaded.map(Some),
            }
        }
        let Some(base) = listing.base() else { return Ok(None) };
        self.snapshot(base, scope).await.map(Some)
    }

    /// Every audit event up to the base, oldest first.
    pub async fn kept_audit(&self, listing: &Listing) -> Result<Vec<Logged>, ArchiveError> {
        let Some(base) = listing.base() else { return Ok(Vec::new()) };
        let (mut events, mut reached) = (Vec::new(), Index::ZERO);
        for object in listing.audits() {
            let audit = self.audit(object).await?;
            let is_new = |logged: &Logged| logged.index > reached && logged.index <= base.end().index;
            events.extend(audit.events.into_iter().filter(is_new));
            reached = audit.end.index;
        }
        if reached < base.end().index {
            let error = FormatError::Malformed(format!("the audit events after index {reached} are missing"));
            return Err(ArchiveError::Damaged { name: base.name().to_owned(), error });
        }
        Ok(events)
    }
}
