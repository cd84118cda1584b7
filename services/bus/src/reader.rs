//! Reads the log in order and verifies its chain.
//!
//! The client library's ordered consumers skip gaps silently and can stall for most of a minute, so this one has its
//! own watchdog, and checks its position against the stream whenever it attaches.

use std::time::Duration;

use anyhow::{Context, anyhow};
use async_nats::{Message, jetstream};
use drayman_events::record::{ChainError, Position, Reading, Record};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tracing::{debug, warn};

use crate::{
    Bus, Health, LogStream, Owned,
    stream::{CONSUMER_HEARTBEAT, Extent},
};

const WATCHDOG: Duration = CONSUMER_HEARTBEAT.saturating_mul(3);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);
const RECORDS_READ_AHEAD: usize = 32;

/// A position, with where it is in the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub position: Position,
    /// Of the record that led to `position`, or zero.
    pub sequence: u64,
}

#[derive(Debug)]
pub enum Read {
    Record(Record, Cursor),
    /// Everything that the stream held when the reader attached has been given. Comes again after each interruption.
    CaughtUp(Cursor),
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Start again from the beginning.
    #[error("the log is not the one that was being read; it has been restored or replaced")]
    Replaced,
    #[error("the stream starts at message {0}: the records before it were purged, so the state cannot be rebuilt")]
    Purged(u64),
    #[error("a stream named DRAYMAN exists that Drayman did not make; delete it, or use another NATS account")]
    ForeignStream,
    #[error("the log is broken at message {sequence}: {error}")]
    Chain { sequence: u64, error: ChainError },
}

/// Waits for NATS, for the stream and for new records, however long they take.
#[derive(Debug)]
pub struct LogReader {
    reads: mpsc::Receiver<Result<Read, ReadError>>,
    _task: Owned,
}

impl LogReader {
    /// Reads what follows `after`, or the whole log.
    pub fn start(bus: &Bus, after: Option<Cursor>) -> Self {
        Self::reporting_to(Health::default(), bus, after)
    }

    /// The process is unhealthy while this reader is stuck.
    pub(crate) fn reporting_to(health: Health, bus: &Bus, after: Option<Cursor>) -> Self {
        let (out, reads) = mpsc::channel(RECORDS_READ_AHEAD);
        let task = Task { bus: bus.clone(), stream: LogStream::new(bus), cursor: after, counted: 0, health, out };
        Self { reads, _task: Owned::spawn(task.run()) }
    }

    /// Safe to cancel. Nothing follows an error.
    pub async fn next(&mut self) -> Result<Read, ReadError> {
        match self.reads.recv().await {
            Some(read) => read,
            None => std::future::pending().await,
        }
    }

    pub(crate) fn has_more(&self) -> bool {
        !self.reads.is_empty()
    }
}

enum Break {
    /// Attach again.
    Passing(anyhow::Error),
    Final(ReadError),
}

impl From<anyhow::Error> for Break {
    fn from(error: anyhow::Error) -> Self {
        Self::Passing(error)
    }
}

struct Task {
    bus: Bus,
    stream: LogStream,
    cursor: Option<Cursor>,
    /// The last message that was counted as skipped.
    counted: u64,
    health: Health,
    out: mpsc::Sender<Result<Read, ReadError>>,
}

impl Task {
    async fn run(mut self) {
        let mut failures = 0;
        loop {
            let Err(interruption) = self.attach_and_read(&mut failures).await;
            match interruption {
                Break::Final(error) => return self.out.send(Err(error)).await.unwrap_or_default(),
                // A restart of NATS is over well before this, and is no news.
                Break::Passing(error) if failures == 40 => {
                    warn!("still cannot read the log: {error:#}");
                    self.health.set_stuck(true);
                }
                Break::Passing(error) => debug!("reading the log was interrupted: {error:#}"),
            }
            failures += 1;
            tokio::time::sleep(MAX_RETRY_DELAY.min(Duration::from_millis(5) * failures)).await;
        }
    }

    async fn verified_cursor(&self, extent: Extent) -> Result<Cursor, Break> {
        let cluster = extent.cluster.ok_or(Break::Final(ReadError::ForeignStream))?;
        let cursor = self.cursor.unwrap_or(Cursor { position: Position::start(cluster), sequence: 0 });
        if cursor.position.cluster != cluster || cursor.sequence > extent.last_sequence {
            return Err(Break::Final(ReadError::Replaced));
        }
        if extent.first_sequence > cursor.sequence + 1 {
            return Err(Break::Final(ReadError::Purged(extent.first_sequence)));
        }
        if cursor.sequence >= extent.first_sequence.max(1)
            && !self.stream.message(cursor.sequence).await?.is_some_and(|message| cursor.position.is_after(&message))
        {
            return Err(Break::Final(ReadError::Replaced));
        }
        Ok(cursor)
    }

    async fn attach_and_read(&mut self, failures: &mut u32) -> Result<std::convert::Infallible, Break> {
        self.bus.wait_until_connected().await;
        let mut connection = self.bus.connection();
        let extent = self.stream.extent().await?.context("there is no stream yet; is a recorder running?")?;
        let mut cursor = self.verified_cursor(extent).await?;
        let inbox = self.bus.client().new_inbox();
        let mut messages = self.bus.subscribe(inbox.clone()).await?;
        let mut seen = if *failures == 0 { cursor.sequence } else { self.step_over_junk(cursor).await? };
        self.stream.push_to(inbox, seen + 1).await?;

        let (mut delivered, mut behind) = (0, true);
        loop {
            if behind && seen >= extent.last_sequence {
                (behind, *failures) = (false, 0);
                self.health.set_stuck(false);
                _ = self.out.send(Ok(Read::CaughtUp(cursor))).await;
            }
            let message = tokio::select! {
                biased;
                message = messages.next() => message.context("the connection was closed")?,
                _ = connection.changed() => return Err(anyhow!("the connection was lost").into()),
                () = tokio::time::sleep(WATCHDOG) => return Err(anyhow!("the consumer fell silent").into()),
            };
            // Junk may carry a status too, but only stored messages can be acknowledged.
            if !message.reply.as_ref().is_some_and(|reply| reply.starts_with("$JS.ACK.")) {
                self.answer_status(&message, delivered).await?;
                continue;
            }
            let message = jetstream::Message { message, context: self.stream.context() };
            let info = message.info().map_err(|error| anyhow!("a message came without its sequence: {error}"))?;
            delivered += 1;
            if info.consumer_sequence != delivered {
                return Err(anyhow!("a message was dropped on the way").into());
            }
            seen = info.stream_sequence;
            match cursor.position.read(&message.payload) {
                Ok(Reading::Next(record)) => {
                    cursor = Cursor { position: record.position, sequence: seen };
                    self.cursor = Some(cursor);
                    _ = self.out.send(Ok(Read::Record(record, cursor))).await;
                }
                Ok(skipped) => self.count(&skipped, seen),
                Err(error) => return Err(Break::Final(ReadError::Chain { sequence: seen, error })),
            }
        }
    }

    /// A header that the client library cannot parse makes it drop the connection, and would again on every attempt.
    /// Gives the sequence of the last junk that directly follows `cursor`.
    async fn step_over_junk(&mut self, cursor: Cursor) -> anyhow::Result<u64> {
        let mut seen = cursor.sequence;
        while let Some(message) = self.stream.message(seen + 1).await?
            && let Ok(skipped @ (Reading::Junk | Reading::Repeat)) = cursor.position.read(&message)
        {
            seen += 1;
            self.count(&skipped, seen);
        }
        Ok(seen)
    }

    fn count(&mut self, skipped: &Reading, sequence: u64) {
        if sequence > self.counted {
            self.counted = sequence;
            let kind = if *skipped == Reading::Repeat { "repeat" } else { "junk" };
            metrics::counter!("drayman_log_skipped_total", "kind" => kind).increment(1);
        }
    }

    /// Handles the server's heartbeats and flow control.
    async fn answer_status(&self, message: &Message, delivered: u64) -> anyhow::Result<()> {
        let header = |name: &str| message.headers.as_ref()?.get(name).map(|value| value.as_str());
        anyhow::ensure!(message.status == Some(async_nats::StatusCode::IDLE_HEARTBEAT), "the consumer was ended");
        if let Some(subject) = message.reply.as_deref().or(header("Nats-Consumer-Stalled")) {
            self.bus.publish(subject.to_owned(), Vec::new()).await;
        }
        let sent = header("Nats-Last-Consumer").and_then(|count| count.parse::<u64>().ok());
        anyhow::ensure!(sent.is_none_or(|sent| sent <= delivered), "the last message was dropped on the way");
        Ok(())
    }
}
