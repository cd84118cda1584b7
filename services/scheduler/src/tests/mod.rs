//! Stories told against the real scheduler and the real `decide`, which must refuse none of its plans.

mod changes;
mod constraints;
mod disconnects;
mod drains;
mod everywhere;
mod evictions;
mod failures;
mod launches;
mod placement;
mod preemptions;
mod preferences;
mod rebalances;
mod rehearsals;
mod restores;
mod rollouts;
mod storms;
mod volumes;

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{
    Actor, Command, DrainSpec, Ending, Filter, Job, NodeId, NodeProfile, Role, Span, TaskChange,
    job::{Constraint, JobKind, Operator},
};
use drayman_state::{
    Alloc, Phase, Scope, State,
    fixtures::{MemoryLog, job, profile},
};

use crate::Scheduler;

struct Story {
    log: MemoryLog,
    /// The scheduler's own projection, and how many entries it has seen.
    seen: (State, usize),
    scheduler: Scheduler,
}

fn service(id: &str, count: u32) -> Job {
    job(id, JobKind::Service, count)
}

fn constraint(attribute: &str, operator: Operator, value: &str) -> Constraint {
    Constraint { attribute: attribute.to_owned(), operator, value: value.to_owned() }
}

fn in_rack(name: &str, rack: &str) -> NodeProfile {
    NodeProfile { static_meta: [("rack".to_owned(), rack.to_owned())].into(), ..profile(name) }
}

/// The same job with a task that must be restarted.
fn changed(job: &Job) -> Job {
    let mut job = job.clone();
    job.groups[0].tasks[0].env.entry("CHANGE".to_owned()).or_default().push('x');
    job
}

impl Story {
    /// Each has room for four.
    fn with_nodes(names: &[&str]) -> Self {
        let state = State::new(Scope::Work);
        let mut story = Self { log: MemoryLog::default(), scheduler: Scheduler::new(&state, 1), seen: (state, 0) };
        names.iter().for_each(|name| _ = story.log.add_node(profile(name)));
        story
    }

    fn node(&self, name: &str) -> NodeId {
        self.log.state.nodes().values().find(|node| node.profile.name == name).unwrap().id
    }

    /// The scheduler catches up with the log, and plans.
    fn round(&mut self) -> Vec<Command> {
        let (state, seen) = &mut self.seen;
        for entry in &self.log.entries[std::mem::replace(seen, self.log.entries.len())..] {
            state.apply_with(entry, |state, logged| self.scheduler.observe(state, logged));
        }
        self.scheduler.round(state, self.log.now)
    }

    /// Runs the scheduler until it has nothing to do. Agents do nothing.
    fn schedule(&mut self) {
        for _ in 0..100 {
            let plans = self.round();
            if plans.is_empty() {
                return;
            }
            plans.into_iter().for_each(|plan| _ = self.log.must(self.log.holder(Role::Scheduler), plan));
        }
        panic!("the scheduler does not come to rest");
    }

    /// Runs the scheduler, and agents that start and stop what they are told to, until all is quiet.
    fn settle(&mut self) {
        loop {
            self.schedule();
            let (state, before) = (&self.log.state, self.log.state.index());
            let reachable = state.nodes().values().filter(|node| node.is_ready());
            for alloc in reachable.flat_map(|node| state.live_allocs_on(node.id)).cloned().collect::<Vec<_>>() {
                if alloc.stop.is_some() {
                    self.log.end(alloc.id, Ending::Stopped);
                } else if alloc.phase == Phase::Placed {
                    self.log.report(alloc.id, TaskChange::Started);
                }
            }
            if self.log.state.index() == before {
                return;
            }
        }
    }

    fn run(&mut self, job: &Job) {
        self.log.register(job.clone());
        self.settle();
    }

    fn pass(&mut self, seconds: u64) {
        self.log.now = self.log.now + Span::from_secs(seconds);
        self.settle();
    }

    fn ask(&mut self, command: Command) {
        self.log.must(Actor::anonymous(), command);
    }

    /// Undoes whatever keeps work off the node.
    fn reopen(&mut self, node: NodeId) {
        self.ask(Command::ReadmitNode { node });
        self.ask(Command::CancelDrain { node, mark_eligible: true, reason: String::new() });
        self.ask(Command::JudgeNode { node, problem: None });
        self.log.mark_up(node);
    }

    fn drain(&mut self, name: &str, spec: DrainSpec) {
        self.ask(Command::StartDrain { node: self.node(name), spec });
    }

    /// The index of each event of that type.
    fn indexes(&self, event: &str) -> Vec<u64> {
        self.log.events().filter(|logged| logged.event.name() == event).map(|logged| logged.index.0).collect()
    }

    fn restart_scheduler(&mut self) {
        self.scheduler = Scheduler::new(&self.seen.0, self.log.state.index().0);
    }

    /// Those that fill a slot, by slot.
    fn allocs(&self, job: &Job) -> Vec<Arc<Alloc>> {
        let mut allocs: Vec<_> =
            self.log.state.allocs_of(&job.key()).filter(|alloc| alloc.fills_slot()).cloned().collect();
        allocs.sort_by_key(|alloc| (alloc.slot, alloc.node));
        allocs
    }

    fn spread(&self, job: &Job) -> Vec<(&str, usize)> {
        let mut counts = BTreeMap::new();
        for alloc in self.allocs(job) {
            *counts.entry(self.log.state.nodes().get(alloc.node).unwrap().profile.name.as_str()).or_default() += 1;
        }
        counts.into_iter().collect()
    }

    /// How many replicas wait, and which filter excluded how many nodes.
    fn waiting(&self, job: &Job) -> Option<(u32, Vec<(Filter, u32)>)> {
        self.log
            .state
            .blocked_eval(&job.key())
            .map(|eval| (eval.shortfalls[0].missing, eval.shortfalls[0].excluded.clone()))
    }

    fn count(&self, event: &str) -> usize {
        self.indexes(event).len()
    }
}
