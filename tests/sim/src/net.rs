//! NATS: messages on their way to it, and the links that they travel on.

use std::{collections::BTreeMap, fmt};

use drayman_events::{
    Command, NodeId, Role, SessionId, Span, Timestamp, evictor,
    wire::{Heartbeat, HeartbeatReply, Reply, Request, SyncReply, SyncRequest},
};

use crate::dice::Dice;

/// A place where a process runs. It outlasts the process.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Addr {
    /// One of a role's copies.
    Service(Role, u32),
    Gateway,
    Agent(NodeId),
    /// It has no link, only a socket to its agent.
    Evictor(NodeId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Log,
    Commands,
    Active(Role),
    Heartbeats,
    Sync,
    CollectNow,
    Feed(NodeId),
    Inbox(Addr),
}

#[derive(Debug, Clone)]
pub enum Body {
    /// Stored only if the stream holds `after` messages.
    Append {
        record: Vec<u8>,
        after: usize,
    },
    /// The stream has stored an append, or has refused it.
    AppendOver,
    Request(Request),
    Reply(Reply),
    Ping,
    Pong,
    Heartbeat(Heartbeat),
    HeartbeatReply(HeartbeatReply),
    Probe(SessionId, Span),
    Sync(SyncRequest),
    SyncReply(SyncReply),
    Feed(Vec<u8>),
    CollectNow,
    /// NATS's own answer to a request that has no listener.
    Nobody,
}

#[derive(Debug, Clone)]
pub struct Message {
    pub from: Addr,
    pub subject: Subject,
    /// Pairs a request with its reply.
    pub call: Option<u64>,
    pub body: Body,
}

/// What wakes a process, besides its timers.
#[derive(Debug, Clone)]
pub enum Input {
    Message(Message),
    /// Its connection was down, and is up again.
    Reconnected,
    /// A call to the API.
    Order(Command),
    /// `system gc`.
    Collect,
    /// SIGTERM.
    Terminate,
    /// SIGHUP.
    Reload,
    /// A run of the health command has passed, or has failed.
    Checked(bool),
    /// An operator asks a node to clean up.
    Tidy,
    /// An operator asks a node to restart or signal tasks.
    Intervene(drayman_events::AllocId, drayman_events::intervention::Intervention),
    /// An agent starts its evictor.
    Start,
    Ask(evictor::Ask),
    Reply(evictor::Reply),
    EvictorGone,
    /// The kernel warns that memory is short.
    Alarm,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Link {
    pub cut_until: Timestamp,
    /// Until then what it sends may be lost, repeated or late.
    pub flaky_until: Timestamp,
}

#[derive(Default)]
pub struct Network {
    pub links: BTreeMap<Addr, Link>,
    /// The longest that a message takes on a sound link.
    latency_ms: u64,
    flying: BTreeMap<(Timestamp, u64), Message>,
    /// A sound link keeps its messages in order.
    last_arrival: BTreeMap<Addr, Timestamp>,
    serial: u64,
}

impl Network {
    pub fn new(latency_ms: u64) -> Self {
        Self { latency_ms, ..Self::default() }
    }

    pub fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn link(&self, addr: Addr) -> Link {
        self.links.get(&addr).copied().unwrap_or_default()
    }

    pub fn is_connected(&self, addr: Addr, now: Timestamp) -> bool {
        self.link(addr).cut_until <= now
    }

    /// How long one message to or from `addr` takes.
    pub fn delay(&self, addr: Addr, now: Timestamp, dice: &mut Dice) -> Span {
        let is_late = now < self.link(addr).flaky_until && dice.percent(25);
        dice.millis(1..=if is_late { 6000 } else { self.latency_ms })
    }

    pub fn send(&mut self, message: Message, now: Timestamp, dice: &mut Dice) {
        let from = message.from;
        if !self.is_connected(from, now) {
            return;
        }
        if now < self.link(from).flaky_until {
            for _ in 0..dice.weighted(&[(2, 0), (5, 1), (2, 2)]) {
                self.fly(now + self.delay(from, now, dice), message.clone());
            }
        } else {
            let earliest = now + self.delay(from, now, dice);
            let at = *self.last_arrival.entry(from).and_modify(|last| *last = earliest.max(*last)).or_insert(earliest);
            self.fly(at, message);
        }
    }

    fn fly(&mut self, at: Timestamp, message: Message) {
        let serial = self.next_serial();
        self.flying.insert((at, serial), message);
    }

    pub fn next_arrival(&self) -> Option<Timestamp> {
        self.flying.first_key_value().map(|((at, _), _)| *at)
    }

    pub fn take_arrival(&mut self) -> Option<Message> {
        self.flying.pop_first().map(|(_, message)| message)
    }
}

impl Addr {
    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Agent(node) | Self::Evictor(node) => Some(node),
            Self::Service(..) | Self::Gateway => None,
        }
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(role, copy) => write!(out, "{role} {copy}"),
            Self::Gateway => out.write_str("gateway"),
            Self::Agent(node) => write!(out, "agent {}", node.short()),
            Self::Evictor(node) => write!(out, "evictor {}", node.short()),
        }
    }
}

impl Message {
    pub fn return_path(&self) -> ReturnPath {
        ReturnPath { to: self.from, call: self.call }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct ReturnPath {
    pub to: Addr,
    pub call: Option<u64>,
}
