//! All that lies outside the processes, and a process's way to reach it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    time::Duration,
};

use drayman_config::Server;
use drayman_events::{NodeId, Span, Timestamp, record::Position};

use crate::{
    bus::Checkpoint,
    check::Note,
    dice::Dice,
    net::{Addr, Body, Input, Message, Network, ReturnPath, Subject},
    node::Machine,
};

pub const START: Timestamp = Timestamp::from_unix_nanos(1_800_000_000_000_000_000);

pub fn log_start() -> Position {
    Position::start(1.into())
}

pub struct World {
    pub now: Timestamp,
    pub dice: Dice,
    pub settings: Server,
    pub net: Network,
    /// JetStream's messages.
    pub stream: Vec<Vec<u8>>,
    pub checkpoints: BTreeMap<Addr, Checkpoint>,
    pub machines: BTreeMap<NodeId, Machine>,
    /// What the discovery source gives. `None` is a failure.
    pub listed: Option<BTreeSet<String>>,
    /// Machines run short in this run.
    pub is_scarce: bool,
    /// Jobs preempt, spread and are rebalanced in this run.
    pub has_contests: bool,
    /// Faults have stopped, and so tasks no longer fail.
    pub calm: bool,
    /// What the checker has yet to see.
    pub notes: Vec<Note>,
    pub prints_story: bool,
}

impl World {
    pub fn tell(&self, line: impl Display) {
        if self.prints_story {
            println!("{:9.3} {line}", Duration::from(self.now.since(START)).as_secs_f64());
        }
    }

    pub fn machine(&mut self, node: NodeId) -> &mut Machine {
        self.machines.get_mut(&node).expect("every node has a machine")
    }
}

/// A service's shell, without the async: it is polled after each input, and when a timer that it has named is due.
pub trait Process {
    fn listens(&self, subject: Subject) -> bool;
    fn receive(&mut self, input: Input, io: &mut Io);
    /// Does all that can be done now. Every timer must be named again in each poll.
    fn poll(&mut self, io: &mut Io);
}

/// One turn of one process.
pub struct Io<'a> {
    pub world: &'a mut World,
    pub addr: Addr,
    pub wake: Option<Timestamp>,
    pub exits: bool,
    /// For other processes on its machine.
    pub handed: Vec<(Addr, Input)>,
}

/// A request that waits for its reply.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    id: u64,
    pub deadline: Timestamp,
}

impl Call {
    pub fn is_answered_by(self, message: &Message) -> bool {
        message.call == Some(self.id)
    }
}

impl Io<'_> {
    pub fn now(&self) -> Timestamp {
        self.world.now
    }

    pub fn monotonic(&self) -> Span {
        self.now().since(START)
    }

    /// Whether the time has come. If not, the process is polled again when it has.
    pub fn is_due(&mut self, at: Timestamp) -> bool {
        if at > self.now() {
            self.wake_at(at);
        }
        at <= self.now()
    }

    pub fn wake_at(&mut self, at: Timestamp) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)).max(self.now()));
    }

    pub fn is_connected(&self) -> bool {
        self.world.net.is_connected(self.addr, self.now())
    }

    pub fn publish(&mut self, subject: Subject, body: Body) {
        self.send(subject, None, body);
    }

    pub fn request(&mut self, subject: Subject, body: Body, patience: Span) -> Call {
        let call = Call { id: self.world.net.next_serial(), deadline: self.now() + patience };
        self.send(subject, Some(call.id), body);
        self.wake_at(call.deadline);
        call
    }

    pub fn reply(&mut self, path: ReturnPath, body: Body) {
        self.send(Subject::Inbox(path.to), path.call, body);
    }

    fn send(&mut self, subject: Subject, call: Option<u64>, body: Body) {
        let World { net, now, dice, .. } = self.world;
        net.send(Message { from: self.addr, subject, call, body }, *now, dice);
    }

    pub fn hand(&mut self, to: Addr, input: Input) {
        self.handed.push((to, input));
    }

    pub fn note(&mut self, note: Note) {
        self.world.notes.push(note);
    }
}
