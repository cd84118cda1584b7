//! The processes, and the loop that gives them their turns.

use std::collections::VecDeque;

use drayman_events::{Span, Timestamp};

use crate::{
    bus::ASK_INTERVAL_MS,
    check::{Note, ONCE},
    net::{Addr, Body, ByAddr, Input, Message, Subject},
    services,
    world::{Io, Process, START, World},
};

pub struct Cluster {
    pub world: World,
    pub hosts: ByAddr<Host>,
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

    fn wake_by(&mut self, at: Timestamp) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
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
        &mut self.hosts[addr]
    }

    /// Delivers one message, or gives one process a turn. If nothing is due before `limit`, it moves the clock there
    /// and returns false.
    pub fn step(&mut self, limit: Timestamp) -> bool {
        let mut next = (self.world.net.next_arrival().map_or(limit, |at| at.min(limit)), None);
        for addr in &self.world.addrs {
            if let Some(at) = self.hosts[*addr].next_turn().filter(|at| *at < next.0) {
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
        let host = &mut self.hosts[addr];
        let mut io = Io { world: &mut self.world, addr, wake: None, exits: false, stalls: None, handed: Vec::new() };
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
        let Io { exits, stalls, handed, .. } = io;
        if let Addr::Service(role, _) = addr {
            let answers_from = process.listens(Subject::Active(role)).then_some(START);
            if std::mem::replace(&mut self.world.answers_from[addr], answers_from).is_some() && answers_from.is_none() {
                self.alert_services();
            }
        }
        if let Some(length) = stalls {
            self.world.tell(format_args!("FAULT {addr} is paused for {length}"));
            self.pause(addr, self.world.now + length);
        }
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

    fn route(&mut self, mut message: Message) {
        let Message { from, subject, call, .. } = message;
        let now = self.world.now;
        let answer = |body| Message { from, subject: Subject::Inbox(from), call, body };
        match (&mut message.body, from) {
            (Body::Append { record, after }, _) => {
                let appended = self.world.jetstream.borrow_mut().append(std::mem::take(record), *after, now);
                match appended {
                    Ok(true) => self.push_log(Some(from)),
                    Ok(false) => {}
                    Err(error) => self.world.notes.push(Note::Broke(ONCE, error)),
                }
                return self.world.net.send(answer(Body::AppendOver), now, &mut self.world.dice);
            }
            (Body::Heartbeat(_), Addr::Agent(node)) => self.world.notes.push(Note::Heard(node)),
            _ => {}
        }
        let is_reply = matches!(subject, Subject::Inbox(_));
        let listens =
            |addr: &Addr| self.hosts[*addr].process.as_ref().is_some_and(|it| is_reply || it.listens(subject));
        match subject.audience().map(|addr| addr.filter(listens)) {
            [Some(one), Some(other)] => [one, other].into_iter().for_each(|to| self.deliver(to, message.clone())),
            [Some(only), None] | [None, Some(only)] => self.deliver(only, message),
            [None, None] if call.is_some() && !is_reply => {
                self.world.net.send(answer(Body::Nobody), now, &mut self.world.dice);
            }
            [None, None] => {}
        }
    }

    fn deliver(&mut self, to: Addr, message: Message) {
        if self.world.net.is_connected(to, self.world.now) {
            self.hosts[to].notice_reconnection(self.world.now);
            self.hosts[to].inbox.push_back(Input::Message(message));
        }
    }

    /// Sends the log's end on its way to every reader that has none coming.
    pub fn push_log(&mut self, writer: Option<Addr>) {
        let World { addrs, net, dice, now, jetstream, .. } = &mut self.world;
        let end = jetstream.borrow().extent.last_sequence;
        for addr in addrs.iter().copied().filter(|addr| addr.node().is_none() && Some(*addr) != writer) {
            let at = *now + net.delay(addr, *now, dice);
            let (_, at) = *net.links[addr].push.get_or_insert((end, at));
            self.hosts[addr].wake_by(at);
        }
    }

    /// Standbys ask for a holder only while its answer is in doubt. This has them look again, as at their next question.
    pub fn alert_services(&mut self) {
        let World { addrs, dice, now, .. } = &mut self.world;
        for addr in addrs.iter().filter(|addr| matches!(addr, Addr::Service(..))) {
            self.hosts[*addr].wake_by(*now + dice.millis(0..=ASK_INTERVAL_MS));
        }
    }

    pub fn pause(&mut self, addr: Addr, until: Timestamp) {
        self.hosts[addr].paused_until = until;
        self.world.answers_from[addr].iter_mut().for_each(|from| *from = until);
        self.alert_services();
    }

    /// No process has a turn until then, while tasks and clocks go on. Hours would otherwise cost seconds.
    pub fn leap(&mut self, until: Timestamp) {
        self.world.tell(format_args!("time leaps by {}", until.since(self.world.now)));
        self.world.notes.push(Note::Outage(until));
        for addr in &self.world.addrs {
            let host = &mut self.hosts[*addr];
            host.paused_until = host.paused_until.max(until);
            host.starts_at = host.starts_at.map(|at| if host.is_running() { at } else { at.max(until) });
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
                self.host(Addr::Evictor(node)).end(None);
            }
            Addr::Service(..) | Addr::Gateway => {
                self.host(addr).end(starts_at);
                self.world.answers_from[addr] = None;
                self.alert_services();
            }
        }
    }

    pub fn cut(&mut self, addr: Addr, until: Timestamp) {
        let link = &mut self.world.net.links[addr];
        link.cut_until = link.cut_until.max(until);
        self.hosts[addr].reconnects_at = Some(link.cut_until);
    }
}
