//! All that a compaction asks of the stream and the archive, so that it can run on others than NATS's.

use drayman_archive::{Segment, Snapshot};
use drayman_bus::{Cursor, Extent, Kind, Listing, Object, Step};
use drayman_events::{Incarnation, record::Record};

/// Any call may fail, or be the run's last. Snapshots are loaded whole.
#[expect(async_fn_in_trait, reason = "each caller knows its storage, and so whether its futures are `Send`")]
pub trait Storage {
    type Reader;

    async fn list(&self, log: Incarnation) -> anyhow::Result<Listing>;
    async fn newest_snapshot(&self, listing: &Listing) -> anyhow::Result<Option<Snapshot>>;
    async fn snapshot(&self, object: &Object) -> anyhow::Result<Snapshot>;
    async fn segment(&self, object: &Object) -> anyhow::Result<Segment>;
    async fn bytes(&self, object: &Object) -> anyhow::Result<Vec<u8>>;
    /// `sequence` is where the object's last record is in the stream.
    async fn put(&self, log: Incarnation, kind: Kind, bytes: Vec<u8>, sequence: u64) -> anyhow::Result<()>;
    /// Drops the stream's messages up to `cursor`.
    async fn trim(&self, cursor: Cursor) -> anyhow::Result<()>;
    /// Deletes the objects that are spare.
    async fn sweep(&self, extent: Extent) -> anyhow::Result<()>;

    /// Reads every retained record that follows `cursor`.
    fn read_after(&self, cursor: Cursor) -> Self::Reader;
    async fn step(&self, reader: &mut Self::Reader) -> anyhow::Result<Step>;
    fn give_back(_reader: &Self::Reader, _record: Record) {}

    /// For work that would hold up the process's other tasks.
    async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> anyhow::Result<T>;
}
