//! Follows the stream.
//!
//! The client library's ordered consumers skip gaps silently and can stall for most of a minute, so this one has its
//! own watchdog, and checks its position against the stream whenever it attaches.

use std::time::Duration;

use anyhow::{Context, anyhow};
use async_nats::{Message, jetstream};
use drayman_events::record::Reading;
use drayman_state::Scope;
use futures_util::StreamExt;
use tokio::sync::mpsc;
use tracing::{debug, warn};

use super::{Cursor, ReadError, Step, Whereabouts, aside::Aside, doubt::Doubt};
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
            let message = tokio::select! {
                biased;
                Some(_) = deletions.next() => return Err(anyhow!("the stream was deleted").into()),
                message = messages.next() => message.context("the connection was closed")?,
                _ = connection.changed() => return Err(anyhow!("the connection was lost").into()),
                () = tokio::time::sleep(WATCHDOG) => return Err(anyhow!("the consumer fell silent").into()),
            };
            // Junk may carry a status too, but only stored messages can be acknowledged.
            if !message.reply.as_ref().is_some_and(|reply| reply.starts_with("$JS.ACK.")) {
                self.answer_status(&message, delivered, seen).await?;
                continue;
            }
            let message = jetstream::Message { message, context: self.stream.context() };
            let info = message.info().map_err(|error| anyhow!("a message came without its sequence: {error}"))?;
            delivered += 1;
            if info.consumer_sequence != delivered {
                return Err(anyhow!("a message was dropped on the way").into());
            }
            if info.stream_sequence <= seen {
                continue;
            }
            if info.stream_sequence > seen + 1 {
                self.ensure_untrimmed(seen + 1).await?;
            }
            seen = info.stream_sequence;
            let (position, payload) = (cursor.position, message.payload.clone());
            let read = move || position.read(&payload);
            let reading = if behind { self.aside.decode(message.payload.len(), read).await? } else { read() };
            match reading {
                Ok(Reading::Next(record)) => {
                    cursor = cursor.at(record.position, seen);
                    self.give(Step::Record(record, cursor, message.message.payload)).await;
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

    pub fn count(&mut self, skipped: &Reading, sequence: u64) {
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
