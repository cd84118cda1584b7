//! The agent's runner and uplink, with a driver for the machine's processes.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use drayman_agent::{
    core::{Action, Assignment, Core, Effects, ExitSignal, Now, Observation, RunId, Settings, Steady},
    templates::Stage,
};
use drayman_events::{
    Actor, Command, NodeId, Sender, Span, TaskChange, Timestamp,
    intervention::{Intervention, Restarted},
};
use drayman_evictor::Layout;

use super::{checks::Checks, fetches::Fetch, heartbeats::Heartbeats, steward::Steward, templates::Work};
use crate::{
    bus::{Client, SliceFollower, Ticket},
    check::Note,
    net::{Input, Subject},
    world::{Io, Process, START, World},
};

const COMMIT_RETRY_DELAY: Span = Span::from_secs(1);

pub struct Agent {
    node: NodeId,
    core: Stirred,
    core_due: Option<Timestamp>,
    /// What waits for the store, and until when.
    pending: Effects,
    retry_at: Option<Timestamp>,
    slice: SliceFollower,
    heartbeats: Heartbeats,
    steward: Steward,
    checks: Checks,
    fetches: Vec<Fetch>,
    templates: Vec<Work>,
    outbox: Client,
    acknowledged: Option<u64>,
    requests: Client,
    asked: Option<Ticket>,
    /// The runs whose end the driver waits for, and what it has seen but not yet told.
    attended: Vec<(RunId, Option<Timestamp>)>,
    seen: Vec<(RunId, Observation)>,
}

/// A core that knows whether it has been told anything. Like the real one, it advances only then, or on its timer.
pub struct Stirred {
    core: Core,
    has_news: bool,
}

impl Deref for Stirred {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.core
    }
}

impl DerefMut for Stirred {
    fn deref_mut(&mut self) -> &mut Core {
        self.has_news = true;
        &mut self.core
    }
}

fn now(io: &Io) -> Now {
    Now { wall: io.wall(), steady: Steady(io.monotonic().as_nanos()) }
}

fn health(is_healthy: bool) -> Result<(), String> {
    if is_healthy { Ok(()) } else { Err("the check fails".to_owned()) }
}

impl Agent {
    pub fn start(node: NodeId, io: &mut Io) -> Self {
        let (seed, now, started) = (io.world.dice.seed(), now(io), io.now());
        let machine = io.world.machine(node);
        machine.store.unstored_evictions.drain(..).for_each(|alloc| _ = machine.evicted.remove(&alloc));
        let settings = Settings::new(node, machine.profile.clone().into(), &machine.config, false);
        let mut core = Core::restore(machine.store.saved.clone(), settings, seed, now);
        core.checked(health(machine.is_healthy));
        if machine.supply.is_scarce {
            core.await_readings(now);
        }
        let steward = Steward::new(node, machine.supply.is_scarce.then_some(started));
        let (mut outbox, waiting) = (Client::new(Sender::Outbox(node)), machine.store.outbox.clone());
        outbox.submit_numbered(&Actor::Node(node), &waiting, io);
        io.note(Note::Unanswered(node));
        Self {
            node,
            core: Stirred { core, has_news: true },
            core_due: None,
            pending: Effects::default(),
            retry_at: None,
            slice: SliceFollower::new(node),
            heartbeats: Heartbeats::new(),
            steward,
            checks: Checks::default(),
            fetches: Vec::new(),
            templates: Vec::new(),
            outbox,
            acknowledged: None,
            requests: Client::session_of(node, io),
            asked: None,
            attended: Vec::new(),
            seen: Vec::new(),
        }
    }

    fn tell_core(&mut self, now: Now, io: &mut Io) {
        if self.heartbeats.is_missed(io) {
            self.core.heard(None, now);
            io.note(Note::Unanswered(self.node));
        }
        self.outbox.refused.drain(..).for_each(|(report, refused)| self.core.report_refused(&report, &refused, now));
        if let Some(number) = self.outbox.last_answered().filter(|number| self.acknowledged != Some(*number)) {
            self.acknowledged = Some(number);
            self.core.acknowledge(number);
        }
        if let Some(mut answers) = self.asked.and_then(|ticket| self.requests.answers(ticket)) {
            self.asked = None;
            self.core.answered(answers.remove(0), now);
        }
        let ended: Vec<_> = self.attended.extract_if(.., |(_, end)| end.is_some_and(|at| io.is_due(at))).collect();
        for (run, _) in ended {
            let (at, exit) = io.world.machine(self.node).runs[&run].end.clone().expect("it has ended");
            self.templates.retain(|work| work.run != run);
            self.seen.push((run, Observation::Exited { at: io.world.clocks[io.addr].reading(at), exit }));
        }
        self.seen.drain(..).for_each(|(run, seen)| self.core.observe(&run, seen, now));
        self.slice.poll(io);
        self.slice.take_news().into_iter().for_each(|slice| self.core.follow(slice, now));
        self.steward.poll(&mut self.core, io);
        self.checks.poll(self.node, &mut self.core, now, io);
        for fetch in self.fetches.extract_if(.., |fetch| io.is_due(fetch.done_at)).collect::<Vec<_>>() {
            match fetch.failure {
                Some(error) => self.seen.push((fetch.run, Observation::StartFailed(error))),
                None => self.prepare(fetch.run, fetch.assignment, io),
            }
        }
        self.render(now, io);
    }

    fn prepare(&mut self, run: RunId, assignment: Arc<Assignment>, io: &mut Io) {
        match Work::open(self.node, &run, &assignment, Stage::Starting, io) {
            Some(work) => self.templates.push(work),
            None => self.launch(run, assignment, io),
        }
    }

    fn render(&mut self, now: Now, io: &mut Io) {
        let mut prepared = Vec::new();
        self.templates.retain_mut(|work| {
            let verdict = work.poll(&mut self.core, now, io);
            verdict.map(|verdict| prepared.push((work.run.clone(), work.assignment.clone(), verdict))).is_none()
        });
        for (run, assignment, verdict) in prepared {
            match verdict {
                Ok(()) => self.launch(run, assignment, io),
                Err(error) => self.seen.push((run, Observation::StartFailed(error))),
            }
        }
    }

    fn advance(&mut self, now: Now, io: &mut Io) {
        let effects = self.core.advance(now);
        self.core.has_news = false;
        self.core_due = self.core.next_wake().map(|at| START + Span::from_nanos(at.0));
        effects.reports.iter().for_each(|(_, report)| self.note_decision(report, io));
        if io.world.features.services && (!effects.has_nothing_to_store() || !effects.actions.is_empty()) {
            self.checks.review(&mut self.core, io);
        }
        self.pending.append(effects);
    }

    fn note_decision(&self, report: &Command, io: &mut Io) {
        match report {
            Command::ReportTask { alloc, task, change: TaskChange::Stopping { why, .. }, .. } => {
                let Some(Assignment { group, .. }) = self.core.assignment(*alloc) else { return };
                io.note(Note::Stopping(self.node, (*alloc, task.clone()), why.clone(), group.clone().into()));
            }
            Command::ReportServices { alloc, instances, .. } => {
                io.note(Note::Offered(*alloc, instances.iter().map(|instance| instance.key.clone()).collect()));
            }
            _ => {}
        }
    }

    /// Stores what is pending, and only then acts on it.
    fn release(&mut self, io: &mut Io) {
        self.retry_at.take_if(|at| io.is_due(*at));
        if !self.pending.has_nothing_to_store() {
            if self.retry_at.is_some() || io.is_disk_full() {
                io.wake_at(*self.retry_at.get_or_insert(io.now() + COMMIT_RETRY_DELAY));
                io.note(Note::Reached("Commit failed"));
                return self.pending.take_urgent_actions().into_iter().for_each(|action| self.act(action, io));
            }
            let machine = io.world.machine(self.node);
            machine.store.commit(&self.pending, self.core.acknowledged());
            if std::mem::take(&mut machine.crashes_after_commit) {
                for action in &self.pending.actions {
                    let Action::Halt(run, _) = action else { continue };
                    machine.runs.get_mut(run).into_iter().for_each(|run| run.was_signalled = true);
                }
                io.exits = true;
                return;
            }
        }
        let Effects { actions, reports, .. } = std::mem::take(&mut self.pending);
        actions.into_iter().for_each(|action| self.act(action, io));
        self.outbox.submit_numbered(&Actor::Node(self.node), &reports, io);
    }

    fn act(&mut self, action: Action, io: &mut Io) {
        io.wake_at(io.now() + Span::from_millis(1));
        match action {
            Action::Start(run, assignment) => match Fetch::begin(&run, &assignment, io) {
                Some(fetch) => {
                    self.seen.push((run, Observation::Preparing("fetching its files".to_owned())));
                    self.fetches.push(fetch);
                }
                None => self.prepare(run, assignment, io),
            },
            Action::Adopt(run, assignment, _) => self.attend(run, &assignment, io),
            Action::Halt(run, halt) => {
                if let Some(place) = self.fetches.iter().position(|fetch| fetch.run == run) {
                    self.seen.push((self.fetches.remove(place).run, Observation::NeverStarted));
                    io.note(Note::Reached("Fetch abandoned"));
                }
                let is_preparing = |work: &Work| work.run == run && work.stage == Stage::Starting;
                if let Some(place) = self.templates.iter().position(is_preparing) {
                    self.seen.push((self.templates.remove(place).run, Observation::NeverStarted));
                }
                let (now, machine) = (io.now(), io.world.machine(self.node));
                if machine.halt(&run, halt, now) {
                    let end = machine.runs[&run].end.as_ref().map(|(at, _)| *at);
                    self.attended.iter_mut().filter(|(other, _)| *other == run).for_each(|(_, at)| *at = end);
                    io.note(Note::Halted(self.node, run, halt));
                }
            }
            Action::Forget(_) | Action::Signal(..) => {}
            Action::Ask(request) => self.asked = Some(self.requests.submit(&Actor::Node(self.node), vec![request], io)),
            Action::Heartbeat => self.heartbeats.hurry(),
            Action::Say(notice) => io.world.tell(format_args!("{} says: {notice}", io.addr)),
        }
    }

    fn launch(&mut self, run: RunId, assignment: Arc<Assignment>, io: &mut Io) {
        let World { machines, dice, now, calm, .. } = io.world;
        let machine = machines.get_mut(&self.node).expect("every node has a machine");
        if let Err(error) = machine.start(&run, assignment.clone(), *now, *calm, dice) {
            return self.seen.push((run, Observation::StartFailed(error)));
        }
        if machine.supply.layout != Layout::NoImagefs && run.number == 1 {
            self.seen.push((run.clone(), Observation::Preparing("pulling its image".to_owned())));
        }
        io.note(Note::Started(self.node, run.clone()));
        self.attend(run, &assignment, io);
    }

    fn attend(&mut self, run: RunId, assignment: &Arc<Assignment>, io: &mut Io) {
        let Some(found) = io.world.machines[&self.node].runs.get(&run) else {
            return self.seen.push((run, Observation::NeverStarted));
        };
        self.seen.push((run.clone(), Observation::Started { at: io.world.clocks[io.addr].reading(found.started_at) }));
        self.attended.push((run.clone(), found.end.as_ref().map(|(at, _)| *at)));
        self.templates.extend(Work::open(self.node, &run, assignment, Stage::Running, io));
    }
}

impl Process for Agent {
    fn listens(&self, subject: Subject) -> bool {
        subject == Subject::Feed(self.node)
    }

    fn receive(&mut self, input: Input, io: &mut Io) {
        match input {
            Input::Intervene(alloc, Intervention::Restart(which)) => {
                *io.world.machine(self.node).restarts_asked.entry(alloc).or_default() |= which == Restarted::All;
                self.core.restart_for_operator(alloc, &which, false, now(io));
            }
            Input::Intervene(alloc, Intervention::Signal(_, signal)) => {
                for run in self.core.runs(alloc).collect::<Vec<_>>() {
                    self.core.signal_task(alloc, &run.task, signal);
                }
            }
            Input::Intervene(_, Intervention::Exec { .. }) => {}
            Input::Message(message) => {
                self.outbox.receive(&message, io);
                self.requests.receive(&message, io);
                self.slice.receive(&message, io);
                self.templates.iter_mut().for_each(|work| work.receive(&message));
                if let Some(reply) = self.heartbeats.receive(&message) {
                    reply.and_then(|reply| reply.head).into_iter().for_each(|head| self.slice.compare(head, io));
                    self.core.heard(reply, now(io));
                    if reply.is_none() {
                        io.note(Note::Unanswered(self.node));
                    }
                }
            }
            Input::Reconnected => {
                self.slice.ask_for_head(io);
                self.heartbeats.hurry();
            }
            Input::Terminate => {
                io.world.machine(self.node).was_shut_down = true;
                self.core.signal(ExitSignal::Terminate, now(io));
                io.exits = self.core.parting().is_some();
            }
            Input::Reload => self.core.reload(io.world.machine(self.node).profile.static_meta.clone()),
            Input::Checked(is_healthy) => self.core.checked(health(is_healthy)),
            Input::Ask(_) if io.world.machine(self.node).agent_fuse.burns_out() => io.exits = true,
            Input::Ask(ask) => self.steward.answer(ask, &mut self.core, now(io), io),
            Input::EvictorGone => self.steward.evictor_is_gone(io),
            Input::Tidy => self.steward.tidy(&mut self.core, now(io), io),
            other => unreachable!("an agent is not sent {other:?}"),
        }
    }

    fn poll(&mut self, io: &mut Io) {
        let now = now(io);
        self.tell_core(now, io);
        if self.core.has_news || self.core_due.is_some_and(|at| at <= io.now()) {
            self.advance(now, io);
        }
        self.release(io);
        if io.exits {
            return;
        }
        if self.core.has_news || !self.seen.is_empty() {
            io.wake_at(io.now() + Span::from_millis(1));
        }
        self.outbox.poll(io);
        self.requests.poll(io);
        self.heartbeats.send(self.core.heartbeat(), io);
        self.core_due.into_iter().for_each(|at| io.wake_at(at));
        if let Some(parting) = self.core.parting() {
            io.note(Note::Parted(self.node, parting.clone()));
            io.exits = true;
        }
    }
}
