//! Follows the stream.
//!
//! The client library's ordered consumers skip gaps silently and can stall for most of a minute, so this one has its
//! own watchdog, and checks its position against the stream whenever it attaches.

use std::time::Duration;

use anyhow::{Context, anyhow};
use async_nats::{Message, jetstream};
use bytes::Bytes;
use drayman_events::record::Reading;
use drayman_state::Scope;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc;
use tracing::{debug, warn};

use super::{
    Cursor, ReadError, Step, Whereabouts,
    aside::{Aside, RECORDS_AT_ONCE},
    doubt::Doubt,
};
use crate::{Archive, Bus, Extent, Health, LogStream, stream::CONSUMER_HEARTBEAT};

const WATCHDOG: Duration = CONSUMER_HEARTBEAT.saturating_mul(3);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) enum Wanted {
    State(Scope),
    History,
}

pub(super) enum Break {
    /// Attach again.
    Passing(anyhow::Error),
    Final(ReadError),
}

impl From<anyhow::Error> for Break {
    fn from(error: anyhow::Error) -> Self {
        Self::Passing(error)
    }
}

/// A message, with its sequence in the stream.
type Stored = (u64, Bytes);
type Out = mpsc::Sender<Result<Step, ReadError>>;

pub(super) struct Task {
    bus: Bus,
    pub stream: LogStream,
    pub archive: Archive,
    pub aside: Aside,
    pub wanted: Wanted,
    pub cursor: Option<Cursor>,
    pub has_caught_up: bool,
    /// Interruptions since it last caught up.
    failures: u32,
    doubt: Doubt,
    health: Health,
    out: Out,
}

impl Task {
    pub fn new(bus: &Bus, cursor: Option<Cursor>, wanted: Wanted, health: Health, out: Out) -> Self {
        let (stream, archive) = (LogStream::new(bus), Archive::new(bus));
        let (bus, aside) = (bus.clone(), Aside::default());
        Self {
            bus,
            stream,
            archive,
            aside,
            wanted,
            cursor,
            has_caught_up: false,
            failures: 0,
            doubt: Doubt::default(),
            health,
            out,
        }
    }

    pub async fn run(mut self) {
        loop {
            let Err(interruption) = self.attach_and_read().await;
            match interruption {
                Break::Final(error) => return self.out.send(Err(error)).await.unwrap_or_default(),
                // A restart of NATS is over well before this, and is no news.
                Break::Passing(error) if self.failures == 40 => {
                    warn!("still cannot read the log: {error:#}");
                    self.health.set_stuck(true);
                }
                Break::Passing(error) => debug!("reading the log was interrupted: {error:#}"),
            }
            self.failures = self.failures.saturating_add(1);
            tokio::time::sleep(MAX_RETRY_DELAY.min(Duration::from_millis(5) * self.failures)).await;
        }
    }

    pub async fn give(&mut self, step: Step) {
        match step {
            Step::Record(_, cursor, _) | Step::Snapshot { cursor, .. } => self.cursor = Some(cursor),
            Step::CaughtUp(_) => {
                (self.has_caught_up, self.failures) = (true, 0);
                self.health.set_stuck(false);
                self.aside.rest();
            }
        }
        _ = self.out.send(Ok(step)).await;
    }

    /// Checks the cursor, and brings it as far as the stream if that has been trimmed.
    async fn reach_stream(&mut self, extent: Extent) -> Result<Cursor, Break> {
        let cursor = match extent.locate(self.cursor).map_err(Break::Final)? {
            (cursor, Whereabouts::Start) => return Ok(cursor),
            (cursor, Whereabouts::Archive) => return self.read_archive(cursor, extent).await,
            (cursor, Whereabouts::Stream) => cursor,
        };
        if !self.stream.message(cursor.sequence).await?.is_some_and(|message| cursor.position.is_after(&message)) {
            self.ensure_untrimmed(cursor.sequence).await?;
            return Err(Break::Final(ReadError::Replaced));
        }
        Ok(cursor)
    }

    /// A replica that lags makes the reader's own log look shorter, or its archive incomplete.
    fn weigh(&mut self, stop: Break, extent: Extent, mut doubt: Doubt) -> Break {
        let is_own_log = self.cursor.is_none_or(|cursor| extent.is_log_of(cursor.position));
        let may_be_stale = is_own_log && matches!(stop, Break::Final(ReadError::Replaced | ReadError::Purged(_)));
        if !may_be_stale || doubt.is_settled_by(extent.replicas, extent.has_leader, std::time::Instant::now()) {
            return stop;
        }
        self.doubt = doubt;
        Break::Passing(anyhow!("NATS shows less of the log than it has held, as a replica does that lags"))
    }

    /// The server says nothing when it trims the stream past a consumer.
    async fn ensure_untrimmed(&self, sequence: u64) -> anyhow::Result<()> {
        let extent = self.stream.extent().await?.context("the stream was deleted")?;
        anyhow::ensure!(extent.first_sequence <= sequence, "the stream was trimmed past message {sequence}");
        Ok(())
    }

    async fn attach_and_read(&mut self) -> Result<std::convert::Infallible, Break> {
        // Any attempt that does not renew it ends it.
        let doubt = std::mem::take(&mut self.doubt);
        self.bus.wait_until_connected().await;
        let mut connection = self.bus.connection();
        let mut deletions = self.stream.deletions().await?;
        let extent = self.stream.extent().await?.context("there is no stream yet; is a recorder running?")?;
        let mut cursor = self.reach_stream(extent).await.map_err(|stop| self.weigh(stop, extent, doubt))?;
        let inbox = self.bus.client().new_inbox();
        let mut messages = self.bus.subscribe(inbox.clone()).await?;
        let mut seen = if self.failures == 0 { cursor.sequence } else { self.step_over_junk(cursor).await? };
        self.poll_until_pushed(inbox, extent, &mut cursor, &mut seen).await?;

        let (mut delivered, mut behind) = (0, true);
        loop {
            if behind && seen >= extent.last_sequence {
                behind = false;
                self.give(Step::CaughtUp(cursor)).await;
            }
            let first = tokio::select! {
                biased;
                Some(_) = deletions.next() => return Err(anyhow!("the stream was deleted").into()),
                message = messages.next() => message.context("the connection was closed")?,
                _ = connection.changed() => return Err(anyhow!("the connection was lost").into()),
                () = tokio::time::sleep(WATCHDOG) => return Err(anyhow!("the consumer fell silent").into()),
            };
            let mut batch = Vec::new();
            let admitted = async {
                batch.extend(self.admit(first, &mut delivered, &mut seen).await?);
                while batch.len() < RECORDS_AT_ONCE
                    && seen < extent.last_sequence
                    && let Some(message) = messages.next().now_or_never().flatten()
                {
                    batch.extend(self.admit(message, &mut delivered, &mut seen).await?);
                }
                anyhow::Ok(())
            };
            // What came before an interruption is good, and the next attempt must start after it.
            let admitted = admitted.await;
            self.read_on(&mut cursor, batch, behind).await?;
            admitted?;
        }
    }

    /// Gives the sequence and bytes of a stored message that has not been seen before.
    async fn admit(&self, message: Message, delivered: &mut u64, seen: &mut u64) -> anyhow::Result<Option<Stored>> {
        // Junk may carry a status too, but only stored messages can be acknowledged.
        if !message.reply.as_ref().is_some_and(|reply| reply.starts_with("$JS.ACK.")) {
            return self.answer_status(&message, *delivered, *seen).await.map(|()| None);
        }
        let message = jetstream::Message { message, context: self.stream.context() };
        let info = message.info().map_err(|error| anyhow!("a message came without its sequence: {error}"))?;
        *delivered += 1;
        anyhow::ensure!(info.consumer_sequence == *delivered, "a message was dropped on the way");
        if info.stream_sequence <= *seen {
            return Ok(None);
        }
        if info.stream_sequence > *seen + 1 {
            self.ensure_untrimmed(*seen + 1).await?;
        }
        *seen = info.stream_sequence;
        Ok(Some((*seen, message.message.payload)))
    }

    /// Gives the records among `batch`, which follows `cursor`. Only a reader that is `behind` uses another thread.
    pub async fn read_on(&mut self, cursor: &mut Cursor, batch: Vec<Stored>, behind: bool) -> Result<(), Break> {
        let mut position = cursor.position;
        let mut read = move |message: &[u8]| {
            let reading = position.read(message);
            if let Ok(Reading::Next(record)) = &reading {
                position = record.position;
            }
            reading
        };
        let messages = batch.iter().map(|(_, message)| message);
        let readings = if behind && !batch.is_empty() {
            self.aside.decode(messages.cloned().collect(), read).await?
        } else {
            messages.map(|message| read(message)).collect()
        };
        for (reading, (sequence, message)) in readings.into_iter().zip(batch) {
            match reading.map_err(|error| Break::Final(ReadError::Chain { sequence, error }))? {
                Reading::Next(record) => {
                    *cursor = cursor.at(record.position, sequence);
                    self.give(Step::Record(record, *cursor, message)).await;
                }
                skipped => self.count(&skipped, sequence),
            }
        }
        Ok(())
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
        if self.health.note_skipped(sequence) {
            let kind = if *skipped == Reading::Repeat { "repeat" } else { "junk" };
            metrics::counter!("drayman_log_skipped_total", "kind" => kind).increment(1);
        }
    }

    /// Handles the server's heartbeats and flow control.
    async fn answer_status(&self, message: &Message, delivered: u64, seen: u64) -> anyhow::Result<()> {
        let header = |name: &str| message.headers.as_ref()?.get(name).map(|value| value.as_str());
        anyhow::ensure!(message.status == Some(async_nats::StatusCode::IDLE_HEARTBEAT), "the consumer was ended");
        if let Some(subject) = message.reply.as_deref().or(header("Nats-Consumer-Stalled")) {
            self.bus.publish(subject.to_owned(), Vec::new()).await;
        }
        let number = |name| header(name).and_then(|number| number.parse::<u64>().ok());
        let sent = number("Nats-Last-Consumer");
        anyhow::ensure!(sent.is_none_or(|sent| sent <= delivered), "the last message was dropped on the way");
        if number("Nats-Last-Stream").is_some_and(|passed| passed > seen) {
            self.ensure_untrimmed(seen + 1).await?;
        }
        Ok(())
    }
}
