//! Looks out for another live agent with this node's identity, as on a cloned machine.

use std::{convert::Infallible, path::Path, time::Duration};

use anyhow::{Context, ensure};
use async_nats::{Message, StatusCode, Subscriber};
use drayman_bus::Bus;
use drayman_events::{
    NodeId, SessionId, Span,
    subjects::FromNode,
    wire::{self, Twin},
};
use futures_util::StreamExt;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};
use tracing::{debug, warn};

use crate::{clock, core::must_yield};

const CONNECT_PATIENCE: Duration = Duration::from_secs(1);
/// For a listener that does not answer, such as the connection of a machine that has crashed.
const ANSWER_PATIENCE: Duration = Duration::from_secs(2);
/// NATS may take a moment to notice that a killed agent has gone.
const ASK_AGAIN: Duration = Duration::from_millis(100);
/// A younger twin exits on hearing the question, unless that reached it late.
const REMINDER: Duration = Duration::from_secs(1);

pub struct Lookout {
    bus: Bus,
    node: NodeId,
    session: SessionId,
    started: Span,
    place: String,
    /// Where answers come. It stays open, so that a late one still counts.
    inbox: String,
    alone: watch::Sender<bool>,
}

impl Lookout {
    pub fn new(bus: Bus, node: NodeId, data_dir: &Path) -> Self {
        let place = format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), data_dir.display());
        let (inbox, alone) = (bus.client().new_inbox(), watch::Sender::new(false));
        Self { bus, node, session: drayman_bus::random_id(), started: clock::uptime(), place, inbox, alone }
    }

    /// True while NATS is connected, and no elder twin has answered on this connection.
    pub fn alone(&self) -> watch::Receiver<bool> {
        self.alone.subscribe()
    }

    /// Waits until [`Self::keep_watch`] has found no elder twin, or NATS has proved unreachable.
    pub async fn first_look(&self) {
        if timeout(CONNECT_PATIENCE, self.bus.wait_until_connected()).await.is_ok() {
            _ = timeout(ANSWER_PATIENCE + CONNECT_PATIENCE, self.alone().wait_for(|alone| *alone)).await;
        }
    }

    /// Ends only if this agent must exit.
    pub async fn keep_watch(&self) -> anyhow::Result<Infallible> {
        let mut answers = self.bus.subscribe(self.inbox.clone()).await?;
        loop {
            self.bus.wait_until_connected().await;
            let mut connection = self.bus.connection();
            tokio::select! {
                biased;
                _ = connection.changed() => { self.alone.send_replace(false); }
                Err(error) = self.watch_connection(&mut answers) => return Err(error),
            }
        }
    }

    async fn watch_connection(&self, answers: &mut Subscriber) -> anyhow::Result<Infallible> {
        // It asks before it listens, so that NATS can say at once that nobody else does.
        let give_up_at = Instant::now() + ANSWER_PATIENCE;
        while Instant::now() < give_up_at {
            self.ask().await?;
            if let Ok(Some(answer)) = timeout_at(Instant::now() + ASK_AGAIN, answers.next()).await
                && (answer.status == Some(StatusCode::NO_RESPONDERS) || self.meet(&answer)?)
            {
                break;
            }
        }
        let mut questions = self.bus.subscribe(FromNode::Twin.subject(self.node)).await?;
        self.alone.send_replace(true);
        // A twin may have been doing the same just now.
        let mut ask_at = Some(Instant::now());
        loop {
            tokio::select! {
                Some(question) = questions.next() => {
                    if self.meet(&question)? && let Some(reply) = Bus::reply_subject(&question) {
                        self.bus.publish(reply, wire::encode(&self.own())).await;
                    }
                }
                Some(answer) = answers.next() => {
                    if self.meet(&answer)? {
                        ask_at.get_or_insert(Instant::now() + REMINDER);
                    }
                }
                () = sleep_until(ask_at.unwrap_or_else(Instant::now)), if ask_at.is_some() => {
                    ask_at = None;
                    self.ask().await?;
                }
                else => anyhow::bail!("the NATS client has closed"),
            }
        }
    }

    async fn ask(&self) -> anyhow::Result<()> {
        let (subject, question) = (FromNode::Twin.subject(self.node), wire::encode(&self.own()));
        let asked = self.bus.client().publish_with_reply(subject, self.inbox.clone(), question.into()).await;
        asked.context("cannot ask whether another agent has this node's identity")
    }

    /// Whether the message is from a twin that has to yield. Fails if this agent has to.
    fn meet(&self, message: &Message) -> anyhow::Result<bool> {
        let other = match wire::decode::<Twin>(&message.payload) {
            Ok(other) if other.session == self.session => return Ok(false),
            Ok(other) => other,
            Err(error) => {
                debug!(%error, status = ?message.status, "ignoring a message that is from no twin");
                return Ok(false);
            }
        };
        ensure!(
            !must_yield(&self.own(), &other),
            "another agent, at {:?}, is already running as node {}; if this data directory is a copy, delete its \
             agent/state.redb to join as a new node",
            other.place,
            self.node
        );
        warn!(place = ?other.place, "a newer agent has this node's identity, and is refused");
        Ok(true)
    }

    fn own(&self) -> Twin {
        let running_for = Span::from_nanos(clock::uptime().as_nanos().saturating_sub(self.started.as_nanos()));
        Twin { session: self.session, running_for, place: self.place.clone() }
    }
}
