//! The processes, and the loop that gives them their turns.

use std::collections::{BTreeMap, VecDeque};

use drayman_events::{Span, Timestamp};

use crate::{
    check::Note,
    net::{Addr, Body, Input, Message, Subject},
    services,
    world::{Io, Process, START, World},
};

pub struct Cluster {
    pub world: World,
    pub hosts: BTreeMap<Addr, Host>,
}

#[derive(Default)]
pub struct Host {
    process: Option<Box<dyn Process>>,
    inbox: VecDeque<Input>,
    wake: Option<Timestamp>,
    /// When its supervisor starts it, if it is not running.
    pub starts_at: Option<Timestamp>,
    /// Its machine is off for good.
    pub retired: bool,
    pub paused_until: Timestamp,
    reconnects_at: Option<Timestamp>,
    /// The end of the last fault that was aimed at this host itself.
    pub troubled_until: Timestamp,
}

impl Host {
    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    fn next_turn(&self) -> Option<Timestamp> {
        if !self.is_running() {
            return self.starts_at.filter(|_| !self.retired);
        }
        let due = match (self.inbox.is_empty(), self.wake, self.reconnects_at) {
            (false, ..) => START,
            (true, Some(wake), Some(reconnect)) => wake.min(reconnect),
            (true, wake, reconnect) => wake.or(reconnect)?,
        };
        Some(due.max(self.paused_until))
    }

    fn end(&mut self, starts_at: Option<Timestamp>) {
        (self.process, self.starts_at, self.paused_until) = (None, starts_at, START);
        self.inbox.clear();
    }

    fn notice_reconnection(&mut self, now: Timestamp) {
        if self.reconnects_at.take_if(|at| *at <= now).is_some() {
            self.inbox.push_back(Input::Reconnected);
        }
    }
}

impl Cluster {
    pub fn host(&mut self, addr: Addr) -> &mut Host {
        self.hosts.entry(addr).or_default()
    }

    /// Delivers one message, or gives one process a turn. If nothing is due before `limit`, it moves the clock there
    /// and returns false.
    pub fn step(&mut self, limit: Timestamp) -> bool {
        let mut next = (self.world.net.next_arrival().map_or(limit, |at| at.min(limit)), None);
        for (addr, host) in &self.hosts {
            if let Some(at) = host.next_turn().filter(|at| *at < next.0) {
                next = (at, Some(*addr));
            }
        }
        self.world.now = self.world.now.max(next.0);
        match next {
            (at, _) if at >= limit => return false,
            (_, Some(addr)) => self.give_turn(addr),
            (_, None) => self.world.net.take_arrival().into_iter().for_each(|message| self.route(message)),
        }
        true
    }

    fn give_turn(&mut self, addr: Addr) {
        let Some(host) = self.hosts.get_mut(&addr) else { return };
        let mut io = Io { world: &mut self.world, addr, wake: None, exits: false, handed: Vec::new() };
        if !host.is_running() {
            io.world.tell(format_args!("{addr} starts"));
            host.troubled_until = host.troubled_until.max(io.now());
        }
        host.notice_reconnection(io.now());
        let process = host.process.get_or_insert_with(|| services::start(&mut io));
        if let Some(input) = host.inbox.pop_front() {
            process.receive(input, &mut io);
        }
        if !io.exits {
            process.poll(&mut io);
        }
        host.wake = io.wake;
        let Io { exits, handed, .. } = io;
        for (to, input) in handed {
            match input {
                Input::Start => self.host(to).starts_at = Some(self.world.now),
                input => self.hand(to, input),
            }
        }
        if exits {
            self.world.tell(format_args!("{addr} exits"));
            let downtime = self.world.dice.millis(0..=30_000);
            self.kill(addr, downtime);
        }
    }

    fn route(&mut self, message: Message) {
        let now = self.world.now;
        let answer = |body| Message { subject: Subject::Inbox(message.from), body, ..message };
        if let Body::Append { record, after } = &message.body {
            if *after == self.world.stream.len() {
                self.world.stream.push(record.clone());
                let readers = self.hosts.iter_mut().filter(|(addr, _)| matches!(addr, Addr::Service(..)));
                readers.for_each(|(_, host)| host.wake = Some(now));
            }
            return self.world.net.send(answer(Body::AppendOver), now, &mut self.world.dice);
        }
        if let (Body::Heartbeat(_), Addr::Agent(node)) = (&message.body, message.from) {
            self.world.notes.push(Note::Heard(node));
        }
        let mut has_listener = false;
        for (addr, host) in &mut self.hosts {
            let listens = match (&host.process, message.subject) {
                (None, _) => false,
                (Some(_), Subject::Inbox(to)) => to == *addr,
                (Some(process), subject) => process.listens(subject),
            };
            has_listener |= listens;
            if listens && self.world.net.is_connected(*addr, now) {
                host.notice_reconnection(now);
                host.inbox.push_back(Input::Message(message.clone()));
            }
        }
        if !has_listener && message.call.is_some() && !matches!(message.subject, Subject::Inbox(_)) {
            self.world.net.send(answer(Body::Nobody), now, &mut self.world.dice);
        }
    }

    /// Does nothing if the process is not running.
    pub fn hand(&mut self, addr: Addr, input: Input) {
        let host = self.host(addr);
        host.inbox.extend(host.is_running().then_some(input));
    }

    /// An evictor dies with its agent, and only an agent starts one.
    pub fn kill(&mut self, addr: Addr, downtime: Span) {
        let starts_at = Some(self.world.now + downtime);
        match addr {
            Addr::Evictor(_) if !self.host(addr).is_running() => {}
            Addr::Evictor(node) => {
                self.host(addr).end(None);
                self.hand(Addr::Agent(node), Input::EvictorGone);
            }
            Addr::Agent(node) => {
                self.host(addr).end(starts_at);
                self.hosts.entry(Addr::Evictor(node)).and_modify(|evictor| evictor.end(None));
            }
            Addr::Service(..) | Addr::Gateway => self.host(addr).end(starts_at),
        }
    }

    pub fn cut(&mut self, addr: Addr, until: Timestamp) {
        let link = self.world.net.links.entry(addr).or_default();
        link.cut_until = link.cut_until.max(until);
        self.hosts.entry(addr).or_default().reconnects_at = Some(link.cut_until);
    }
}
