//! NATS: messages on their way to it, and the links that they travel on.

use std::{
    collections::VecDeque,
    fmt,
    ops::{Index, IndexMut},
};

use drayman_events::{
    Command, NodeId, Role, SessionId, Span, Timestamp, evictor,
    lookup::{Findings, Lookup},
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

pub const MOST_NODES: u32 = 6;
pub const MOST_COPIES: u32 = 2;
const PLACES: usize = (5 * MOST_COPIES + 1 + 2 * MOST_NODES) as usize;

/// A value for every address. It is read at each step, so it is no map.
#[derive(Default)]
pub struct ByAddr<T>([T; PLACES]);

impl<T> Index<Addr> for ByAddr<T> {
    type Output = T;

    fn index(&self, addr: Addr) -> &T {
        &self.0[addr.place()]
    }
}

impl<T> IndexMut<Addr> for ByAddr<T> {
    fn index_mut(&mut self, addr: Addr) -> &mut T {
        &mut self.0[addr.place()]
    }
}

/// Numbers start at 1, and show in an ID's short form.
pub fn node_id(number: u32) -> NodeId {
    (u128::from(number) << 96).into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Log,
    Commands,
    Active(Role),
    Heartbeats,
    Sync,
    CollectNow,
    Lookup,
    Feed(NodeId),
    Inbox(Addr),
}

#[derive(Debug, Clone)]
pub enum Body {
    /// Stored only if the stream ends at the sequence `after`.
    Append {
        record: Vec<u8>,
        after: u64,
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
    Lookup(Lookup),
    Findings(Result<Findings, String>),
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
    Order(Box<Command>),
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
    /// How far the log is on its way here, and when that arrives.
    pub push: Option<(u64, Timestamp)>,
    /// A sound link keeps its messages in order.
    last_arrival: Timestamp,
}

#[derive(Default)]
pub struct Network {
    pub links: ByAddr<Link>,
    /// The longest that a message takes on a sound link.
    latency_ms: u64,
    /// In order of arrival.
    flying: VecDeque<(Timestamp, Message)>,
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

    pub fn is_sound(&self, addr: Addr, now: Timestamp) -> bool {
        self.is_connected(addr, now) && self.links[addr].flaky_until <= now
    }

    pub fn is_connected(&self, addr: Addr, now: Timestamp) -> bool {
        self.links[addr].cut_until <= now
    }

    /// How long one message to or from `addr` takes.
    pub fn delay(&self, addr: Addr, now: Timestamp, dice: &mut Dice) -> Span {
        let is_late = now < self.links[addr].flaky_until && dice.percent(25);
        dice.millis(1..=if is_late { 6000 } else { self.latency_ms })
    }

    pub fn send(&mut self, message: Message, now: Timestamp, dice: &mut Dice) {
        let from = message.from;
        if !self.is_connected(from, now) {
            return;
        }
        if now < self.links[from].flaky_until {
            for _ in 0..dice.weighted(&[(2, 0), (5, 1), (2, 2)]) {
                self.fly(now + self.delay(from, now, dice), message.clone());
            }
        } else {
            let at = self.links[from].last_arrival.max(now + self.delay(from, now, dice));
            self.links[from].last_arrival = at;
            self.fly(at, message);
        }
    }

    fn fly(&mut self, at: Timestamp, message: Message) {
        self.flying.insert(self.flying.partition_point(|(other, _)| *other <= at), (at, message));
    }

    pub fn next_arrival(&self) -> Option<Timestamp> {
        self.flying.front().map(|(at, _)| *at)
    }

    pub fn take_arrival(&mut self) -> Option<Message> {
        self.flying.pop_front().map(|(_, message)| message)
    }
}

impl Addr {
    fn place(self) -> usize {
        let services = 5 * MOST_COPIES;
        let number = |node: NodeId| (node.as_u128() >> 96) as u32;
        (match self {
            Self::Gateway => 0,
            Self::Service(role, copy) => role as u32 * MOST_COPIES + copy,
            Self::Agent(node) => services + number(node),
            Self::Evictor(node) => services + MOST_NODES + number(node),
        }) as usize
    }

    pub fn copies(role: Role) -> impl Iterator<Item = Self> {
        (1..=MOST_COPIES).map(move |copy| Self::Service(role, copy))
    }

    pub fn node(self) -> Option<NodeId> {
        match self {
            Self::Agent(node) | Self::Evictor(node) => Some(node),
            Self::Service(..) | Self::Gateway => None,
        }
    }
}

impl Subject {
    /// Those who may be listening.
    pub fn audience(self) -> [Option<Addr>; 2] {
        let role = match self {
            Self::Log => return [None, None],
            Self::Lookup => return [Some(Addr::Gateway), None],
            Self::Feed(node) => return [Some(Addr::Agent(node)), None],
            Self::Inbox(addr) => return [Some(addr), None],
            Self::Active(role) => role,
            Self::Commands => Role::Recorder,
            Self::Heartbeats => Role::Heartbeater,
            Self::Sync => Role::Relay,
            Self::CollectNow => Role::Gc,
        };
        [1, 2].map(|copy| Some(Addr::Service(role, copy)))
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
