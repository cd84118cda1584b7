//! The agent's runner and uplink, with a driver for the machine's processes.

use std::collections::BTreeSet;

use drayman_agent::core::{Action, Core, ExitSignal, Now, Observation, RunId, Settings, Steady};
use drayman_events::{Actor, NodeId, Sender, Span, intervention::Intervention};
use drayman_evictor::Layout;

use super::{heartbeats::Heartbeats, steward::Steward};
use crate::{
    bus::{Client, SliceFollower, Ticket},
    check::Note,
    net::{Input, Subject},
    world::{Io, Process, START, World},
};

pub struct Agent {
    node: NodeId,
    core: Core,
    slice: SliceFollower,
    heartbeats: Heartbeats,
    steward: Steward,
    outbox: Client,
    requests: Client,
    asked: Option<Ticket>,
    /// The runs whose end the driver waits for, and what it has seen but not yet told.
    attended: BTreeSet<RunId>,
    seen: Vec<(RunId, Observation)>,
}

fn now(io: &Io) -> Now {
    Now { wall: io.now(), steady: Steady(io.monotonic().as_nanos()) }
}

fn health(is_healthy: bool) -> Result<(), String> {
    if is_healthy { Ok(()) } else { Err("the check fails".to_owned()) }
}

impl Agent {
    pub fn start(node: NodeId, io: &mut Io) -> Self {
        let (seed, now) = (io.world.dice.seed(), now(io));
        let machine = io.world.machine(node);
        let settings = Settings::new(node, machine.profile.clone().into(), &machine.config, false);
        let mut core = Core::restore(machine.store.saved(), settings, seed, now);
        core.checked(health(machine.is_healthy));
        if machine.supply.is_scarce {
            core.await_readings(now);
        }
        let steward = Steward::new(node, machine.supply.is_scarce.then_some(now.wall));
        let (mut outbox, waiting) = (Client::new(Sender::Outbox(node)), machine.store.outbox.clone());
        outbox.submit_numbered(&Actor::Node(node), &waiting, io);
        let (slice, heartbeats, requests) = (SliceFollower::new(node), Heartbeats::new(), Client::session_of(node, io));
        Self {
            node,
            core,
            slice,
            heartbeats,
            steward,
            outbox,
            requests,
            asked: None,
            attended: BTreeSet::new(),
            seen: Vec::new(),
        }
    }

    fn tell_core(&mut self, io: &mut Io) {
        let now = now(io);
        if self.heartbeats.is_missed(io) {
            self.core.heard(None, now);
        }
        self.outbox.last_answered().into_iter().for_each(|number| self.core.acknowledge(number));
        if let Some(mut answers) = self.asked.and_then(|ticket| self.requests.answers(ticket)) {
            self.asked = None;
            self.core.answered(answers.remove(0), now);
        }
        self.attended.retain(|run| {
            let end = io.world.machine(self.node).runs[run].end.clone().filter(|(at, _)| io.is_due(*at));
            end.map(|(at, exit)| self.seen.push((run.clone(), Observation::Exited { at, exit }))).is_none()
        });
        self.seen.drain(..).for_each(|(run, seen)| self.core.observe(&run, seen, now));
        self.slice.poll(io);
        self.slice.take_news().into_iter().for_each(|slice| self.core.follow(slice, now));
        self.steward.poll(&mut self.core, io);
    }

    fn act(&mut self, action: Action, io: &mut Io) {
        let World { machines, dice, now, calm, .. } = io.world;
        let machine = machines.get_mut(&self.node).expect("every node has a machine");
        match action {
            Action::Start(run, assignment) => match machine.start(&run, assignment, *now, *calm, dice) {
                Ok(()) => {
                    if machine.supply.layout != Layout::NoImagefs && run.number == 1 {
                        self.seen.push((run.clone(), Observation::Preparing("pulling its image".to_owned())));
                    }
                    io.note(Note::Started(self.node, run.clone()));
                    self.attend(run, io);
                }
                Err(error) => self.seen.push((run, Observation::StartFailed(error))),
            },
            Action::Adopt(run, ..) => self.attend(run, io),
            Action::Halt(run, halt) => {
                if machine.halt(&run, halt, *now) {
                    io.note(Note::Halted(self.node, run));
                }
            }
            Action::Forget(_) | Action::Signal(..) => {}
            Action::Ask(request) => self.asked = Some(self.requests.submit(&Actor::Node(self.node), vec![request], io)),
            Action::Heartbeat => self.heartbeats.hurry(),
            Action::Say(notice) => io.world.tell(format_args!("{} says: {notice}", io.addr)),
        }
    }

    fn attend(&mut self, run: RunId, io: &mut Io) {
        let started_at = io.world.machine(self.node).runs.get(&run).map(|run| run.started_at);
        self.attended.extend(started_at.map(|_| run.clone()));
        self.seen.push((run, started_at.map_or(Observation::NeverStarted, |at| Observation::Started { at })));
    }
}

impl Process for Agent {
    fn listens(&self, subject: Subject) -> bool {
        subject == Subject::Feed(self.node)
    }

    fn receive(&mut self, input: Input, io: &mut Io) {
        match input {
            Input::Intervene(alloc, Intervention::Restart(which)) => {
                self.core.restart_for_operator(alloc, &which, false, now(io));
            }
            Input::Intervene(alloc, Intervention::Signal(_, signal)) => {
                for run in self.core.runs(alloc).collect::<Vec<_>>() {
                    self.core.signal_task(alloc, &run.task, signal);
                }
            }
            Input::Message(message) => {
                self.outbox.receive(&message, io);
                self.requests.receive(&message, io);
                self.slice.receive(&message, io);
                if let Some(reply) = self.heartbeats.receive(&message) {
                    reply.and_then(|reply| reply.head).into_iter().for_each(|head| self.slice.compare(head, io));
                    self.core.heard(reply, now(io));
                }
            }
            Input::Reconnected => {
                self.slice.fetch_again();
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
        self.tell_core(io);
        let effects = self.core.advance(now(io));
        let machine = io.world.machine(self.node);
        if machine.store.commit(&effects, self.core.acknowledged()) && std::mem::take(&mut machine.crashes_after_commit)
        {
            io.exits = true;
            return;
        }
        if !effects.actions.is_empty() {
            io.wake_at(io.now() + Span::from_millis(1));
        }
        effects.actions.into_iter().for_each(|action| self.act(action, io));
        self.outbox.submit_numbered(&Actor::Node(self.node), &effects.reports, io);
        self.outbox.poll(io);
        self.requests.poll(io);
        self.heartbeats.send(self.core.heartbeat(), io);
        self.core.next_wake().into_iter().for_each(|at| io.wake_at(START + Span::from_nanos(at.0)));
        if let Some(parting) = self.core.parting() {
            io.note(Note::Parted(self.node, parting.clone()));
            io.exits = true;
        }
    }
}
