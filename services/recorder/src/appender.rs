//! Gets each record into the stream exactly once, or finds out that another writer has taken over.
//!
//! There is one append in flight, fenced by the stream's last sequence. Pipelined appends interleave with a rival's,
//! and message IDs mislead, so when an append has no clear answer the slot itself is read.

use std::time::{Duration, Instant};

use bytes::Bytes;
use drayman_bus::{Archive, Bus, Cursor, Extent, LogStream};
use drayman_events::record::{Position, Reading};
use tracing::{debug, warn};

const RETRY_DELAY: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Deposed(pub &'static str);

const LOG_REPLACED: Deposed = Deposed("the log has been deleted, purged or replaced");
const OVERTAKEN: Deposed = Deposed("another recorder has written to the log");

pub(crate) struct Appender {
    stream: LogStream,
    archive: Archive,
    cursor: Cursor,
    /// Beyond the cursor if junk follows the last record.
    last_sequence: u64,
}

enum Slot {
    Ours,
    Empty,
    Lost(Deposed),
}

impl Appender {
    pub fn new(bus: &Bus, cursor: Cursor) -> Self {
        Self { stream: LogStream::new(bus), archive: Archive::new(bus), cursor, last_sequence: cursor.sequence }
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Readies the stream for the first append. Says whether the log has been restored, and has had no record since.
    pub async fn open(&self) -> bool {
        loop {
            match self.open_extent().await {
                Ok(extent) => return extent.is_some_and(|now| now.is_restored() && now.origin == self.cursor.sequence),
                Err(error) => debug!("cannot check the log: {error:#}"),
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    /// `None` if the stream is gone or another log's.
    async fn open_extent(&self) -> anyhow::Result<Option<Extent>> {
        let extent = self.stream.extent().await?.filter(|extent| extent.is_log_of(self.cursor.position));
        if let Some(extent) = extent {
            self.stream.pass_origin(extent).await?;
        }
        Ok(extent)
    }

    /// Checks that the stream still holds the log that this writer continues, as it may not after NATS has been away.
    pub async fn verify(&self) -> Result<(), Deposed> {
        loop {
            match self.log_is_ours().await {
                Ok(ours) => return if ours { Ok(()) } else { Err(LOG_REPLACED) },
                Err(error) => debug!("cannot check the log: {error:#}"),
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    async fn log_is_ours(&self) -> anyhow::Result<bool> {
        let Cursor { position, sequence } = self.cursor;
        // Before the extent, which then shows whether it is missing because of a trim.
        let message = if sequence == 0 { None } else { self.stream.message(sequence).await? };
        let Some(extent) = self.stream.extent().await?.filter(|extent| extent.is_log_of(position)) else {
            return Ok(false);
        };
        Ok(match message {
            _ if extent.last_sequence < self.last_sequence => false,
            Some(message) => position.is_after(&message),
            None if sequence == 0 => true,
            None if extent.first_sequence <= sequence => false,
            None => !self.archive.list(position.incarnation).await?.contradicts(position),
        })
    }

    /// Tries for as long as it takes.
    pub async fn append(&mut self, record: Vec<u8>, position: Position) -> Result<(), Deposed> {
        let (record, started, mut warned) = (Bytes::from(record), Instant::now(), false);
        while let Err(error) = self.stream.append(record.clone(), self.last_sequence).await {
            metrics::counter!("drayman_recorder_append_retries_total").increment(1);
            let skipped_before = self.last_sequence;
            match self.look_in_slot(&record, position).await {
                Ok(Slot::Ours) => break,
                Ok(Slot::Lost(deposed)) => return Err(deposed),
                Ok(Slot::Empty) if self.last_sequence > skipped_before => continue,
                Ok(Slot::Empty) => {}
                Err(error) => debug!("cannot read the slot: {error:#}"),
            }
            if started.elapsed() > Duration::from_secs(3) && !std::mem::replace(&mut warned, true) {
                warn!("cannot append to the log, and will keep trying: {error}");
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
        self.last_sequence += 1;
        self.cursor = Cursor { position, sequence: self.last_sequence };
        metrics::histogram!("drayman_recorder_append_seconds").record(started.elapsed());
        metrics::gauge!("drayman_log_index").set(position.index.0 as f64);
        Ok(())
    }

    /// Steps over any junk that has taken the slot.
    async fn look_in_slot(&mut self, record: &[u8], position: Position) -> anyhow::Result<Slot> {
        let mut skipped = false;
        while let Some(message) = self.stream.message(self.last_sequence + 1).await? {
            match self.cursor.position.read(&message) {
                _ if message == record => return Ok(Slot::Ours),
                Ok(Reading::Junk | Reading::Repeat) => (self.last_sequence, skipped) = (self.last_sequence + 1, true),
                Ok(Reading::Next(_)) | Err(_) => return Ok(Slot::Lost(OVERTAKEN)),
            }
        }
        if self.open_extent().await?.is_some_and(|extent| extent.first_sequence > self.last_sequence + 1) {
            return self.look_in_archive(position).await;
        }
        Ok(if skipped || self.log_is_ours().await? { Slot::Empty } else { Slot::Lost(LOG_REPLACED) })
    }

    /// The slot was filled and has been trimmed. If this writer filled it, nothing has followed.
    async fn look_in_archive(&mut self, position: Position) -> anyhow::Result<Slot> {
        let listing = self.archive.list(position.incarnation).await?;
        let Some(head) = listing.head().filter(|head| head.end() == position) else { return Ok(Slot::Lost(OVERTAKEN)) };
        self.last_sequence = head.sequence.saturating_sub(1);
        Ok(Slot::Ours)
    }
}
