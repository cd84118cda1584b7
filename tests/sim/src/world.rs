//! All that lies outside the processes, and a process's way to reach it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    rc::Rc,
    time::Duration,
};

use drayman_config::Server;
use drayman_events::{NodeId, Role, Span, Timestamp, record::Position};

use crate::{
    bus::Disk,
    check::Note,
    clock::Clock,
    dice::Dice,
    jetstream::{Backup, JetStream},
    net::{Addr, Body, ByAddr, Input, Message, Network, ReturnPath, Subject},
    node::Machine,
    scenario::Features,
    services::Compactions,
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
    /// A compaction holds on to it between its steps.
    pub jetstream: Rc<RefCell<JetStream>>,
    pub compactions: Compactions,
    pub backups: Vec<Backup>,
    /// Every place where a process runs in this cluster.
    pub addrs: Vec<Addr>,
    /// From when each would answer that it holds its role, if it does.
    pub answers_from: ByAddr<Option<Timestamp>>,
    pub clocks: ByAddr<Clock>,
    pub disks: ByAddr<Disk>,
    pub machines: BTreeMap<NodeId, Machine>,
    /// What the discovery source gives. `None` is a failure.
    pub listed: Option<BTreeSet<String>>,
    pub features: Features,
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

    /// Whether a question for the role's holder is sure of its answer, so that a run need not spend time on it.
    pub fn is_plainly_held(&self, role: Role, asker: Addr) -> bool {
        let answers = |addr| self.answers_from[addr].is_some_and(|from| from <= self.now);
        self.net.is_sound(asker, self.now)
            && Addr::copies(role).any(|addr| answers(addr) && self.net.is_sound(addr, self.now))
    }

    /// The latest time that any clock has shown.
    pub fn furthest_time(&self) -> Timestamp {
        let stepped = self.addrs.iter().filter(|_| self.features.clock_steps);
        stepped.map(|addr| self.clocks[*addr].furthest(self.now)).fold(self.now, Timestamp::max)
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
    /// It is paused for this long after the turn.
    pub stalls: Option<Span>,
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

    pub fn wall(&self) -> Timestamp {
        self.world.clocks[self.addr].reading(self.now())
    }

    pub fn is_disk_full(&self) -> bool {
        self.now() < self.world.disks[self.addr].full_until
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
