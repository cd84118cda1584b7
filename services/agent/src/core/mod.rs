//! Decides what runs on a node, what the cluster is told, and when the agent exits. Nothing here does I/O or reads a
//! clock.
//!
//! A shell calls [`Core::restore`], and then [`Core::advance`] after any input and at [`Core::next_wake`]. The inputs
//! are `follow`, `observe`, `acknowledge`, `answered`, `heard`, `checked`, `fingerprinted`, `reload` and `signal`;
//! the evictor's `measured`, `report` and `evict`; and housekeeping's `cleaned` and `tidied`; and those of `intervene`. It sends
//! [`Core::heartbeat`] on a timer of its own, until [`Core::parting`] tells it to exit.

mod alloc;
mod contact;
mod damping;
mod drivers;
mod effects;
mod eviction;
mod finished;
mod follow;
mod intervene;
mod notice;
mod offers;
mod order;
mod outbox;
mod presence;
mod pressure;
mod record;
mod recount;
mod restart;
mod settings;
mod shutdown;
#[cfg(test)]
pub(crate) mod tests;
mod twin;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{
    AllocId, Exit, Incarnation, Span, TaskStopCause,
    wire::{Heartbeat, SliceHead},
};
use drayman_state::{Node, Stamp, slice::Slice};

use self::{
    alloc::Step,
    contact::Contact,
    drivers::DriverHistory,
    finished::Ledger,
    outbox::Outbox,
    presence::Presence,
    pressure::Pressure,
    record::{StopStage, TaskPhase, TaskRecord},
    shutdown::Shutdown,
};
pub use self::{
    damping::NodeDampers,
    drivers::DriverState,
    effects::{Action, Effects, Halt, Observation, StartError},
    finished::{Files, Finished},
    notice::Notice,
    offers::{Opening, Tenure},
    pressure::Conditions,
    record::{AllocRecord, Assignment, Now, RunId, Steady},
    settings::{DynamicMeta, ExitSignal, OnSignal, Saved, Settings},
    shutdown::Parting,
    twin::must_yield,
};

/// How a task ends that was sent SIGTERM: by itself, and under a shell.
const TERMINATED: [Exit; 2] = [Exit::Signal(15), Exit::Code(143)];

#[derive(Debug)]
pub struct Core {
    /// The profile is this agent's own, and the dynamic metadata the last that a slice showed.
    node: Arc<Node>,
    meta_changed: bool,
    slice: Option<Slice>,
    records: BTreeMap<AllocId, AllocRecord>,
    /// The records that the latest slice lacks.
    unlisted: BTreeSet<AllocId>,
    /// Listed allocations without a record whose end has been reported, each with where it is listed.
    written_off: BTreeMap<AllocId, SliceHead>,
    /// The log that needs no further account of this node's work.
    recounted: Option<Incarnation>,
    /// The log's last request for such an account, while it is open.
    recount_owed: Option<Stamp>,
    /// The same, from when the account is given until the log is told that it is complete.
    recount_to_finish: Option<Stamp>,
    /// An earlier agent's runs, of which no driver has said anything yet.
    adopting: BTreeSet<RunId>,
    was_unreported: bool,
    contact: Contact,
    presence: Presence,
    drivers: BTreeMap<String, DriverHistory>,
    pressure: Pressure,
    dampers: NodeDampers,
    stored_dampers: NodeDampers,
    max_grace: Span,
    on_interrupt: OnSignal,
    on_terminate: OnSignal,
    shutdown: Option<Shutdown>,
    parting: Option<Parting>,
    /// Apart from the tasks' own timers.
    wake: Option<Steady>,
    context: Context,
}

/// What a step of any allocation may use.
#[derive(Debug)]
struct Context {
    max_kill_timeout: Option<Span>,
    random: fastrand::Rng,
    outbox: Outbox,
    finished: Ledger,
    changed: BTreeSet<AllocId>,
    actions: Vec<Action>,
}

impl Context {
    fn say(&mut self, notice: Notice) {
        self.actions.push(Action::Say(notice));
    }
}

impl Core {
    /// Its first effects adopt the runs that were under way, and repeat the orders to end them.
    pub fn restore(saved: Saved, settings: Settings, seed: u64, now: Now) -> Self {
        let (mut actions, mut adopting) = (Vec::new(), BTreeSet::new());
        for (id, record) in &saved.records {
            for (name, task) in &record.tasks {
                let Some(asked) = task.asked() else { continue };
                let run = RunId { alloc: *id, task: name.clone(), number: task.runs };
                adopting.insert(run.clone());
                actions.push(Action::Adopt(run.clone(), record.assignment.clone(), asked));
                match task.stop {
                    Some(StopStage::Signalled { .. }) => actions.push(Action::Halt(run, Halt::Signal)),
                    Some(StopStage::Killed) => actions.push(Action::Halt(run, Halt::Kill)),
                    Some(StopStage::Delaying { .. }) | None => {}
                }
            }
        }
        let context = Context {
            max_kill_timeout: settings.max_kill_timeout,
            random: fastrand::Rng::with_seed(seed),
            outbox: Outbox::resume(saved.reported, saved.waiting, now.wall),
            finished: Ledger::resume(saved.finished),
            changed: BTreeSet::new(),
            actions,
        };
        let node = Node::new(settings.node, settings.profile.clone(), Stamp::default());
        let mut core = Self {
            node: Node { dynamic_meta: saved.dynamic_meta, ..node }.into(),
            meta_changed: false,
            slice: None,
            records: saved.records,
            unlisted: BTreeSet::new(),
            written_off: BTreeMap::new(),
            recounted: None,
            recount_owed: None,
            recount_to_finish: None,
            adopting,
            was_unreported: false,
            contact: Contact::none_yet(now.steady),
            presence: Presence::new(settings.profile, settings.health_failures),
            drivers: BTreeMap::new(),
            pressure: Pressure::resume(saved.pressure),
            dampers: saved.dampers,
            stored_dampers: saved.dampers,
            max_grace: settings.max_grace,
            on_interrupt: settings.on_interrupt,
            on_terminate: settings.on_terminate,
            shutdown: None,
            parting: None,
            wake: None,
            context,
        };
        core.end_unwatched(&settings.watched, now);
        core
    }

    pub fn observe(&mut self, run: &RunId, observation: Observation, now: Now) {
        self.adopting.remove(run);
        // A machine that shuts down may signal the tasks along with their agent. That is no failure of theirs.
        let goes_with_agent = self.shutdown.is_some()
            && matches!(&observation, Observation::Exited { exit, .. } if TERMINATED.contains(exit))
            && self
                .records
                .get(&run.alloc)
                .and_then(|record| record.tasks.get(&run.task))
                .is_some_and(|task| !task.is_restarting());
        if let Some(mut step) = self.step(run.alloc, now) {
            if goes_with_agent {
                step.stop(&TaskStopCause::AgentStopping, false);
            }
            step.observe(run, observation);
        }
    }

    /// The reports up to `number` have been answered.
    pub fn acknowledge(&mut self, number: u64) {
        self.context.outbox.acknowledge(number);
    }

    /// Does what is due, and hands over all that has followed from the inputs since the last call.
    pub fn advance(&mut self, now: Now) -> Effects {
        self.report_signals(now);
        self.settle_withdrawals(now.steady);
        let disconnection = self.stop_disconnected(now);
        let mut next_stop = self.stop_for_shutdown(now);
        self.advance_allocs(now);
        if self.shutdown.is_some() {
            // What has just ended may have been all that the system jobs were waiting for.
            next_stop = self.stop_for_shutdown(now);
            self.advance_allocs(now);
        }
        self.recount_if_due(now);
        self.finish_recount();
        self.keep_pressure_known(now);
        let unmeasured_until = self.pressure.unmeasured_until.filter(|until| now.steady < *until);
        self.pressure.unmeasured_until = unmeasured_until;
        let parting = self.finish_shutdown(now.steady);
        self.wake = Steady::earliest([disconnection, next_stop, unmeasured_until, parting, self.ask(now)]);

        let unreported = self.heartbeat().unreported;
        let has_cleared = std::mem::replace(&mut self.was_unreported, unreported) && !unreported;
        if has_cleared && !self.listed_node().is_some_and(Node::is_ready) {
            self.context.actions.push(Action::Heartbeat);
        }
        self.drop_settled_records();
        let changed = std::mem::take(&mut self.context.changed);
        Effects {
            records: changed.into_iter().map(|id| (id, self.records.get(&id).cloned())).collect(),
            dynamic_meta: std::mem::take(&mut self.meta_changed).then(|| self.node.dynamic_meta.clone()),
            finished: std::mem::take(&mut self.context.finished.changes),
            pressure: std::mem::take(&mut self.pressure.changed).then(|| self.pressure.conditions.clone()),
            dampers: (std::mem::replace(&mut self.stored_dampers, self.dampers) != self.dampers)
                .then_some(self.dampers),
            reports: std::mem::take(&mut self.context.outbox.fresh),
            actions: std::mem::take(&mut self.context.actions),
        }
    }

    fn advance_allocs(&mut self, now: Now) {
        for (id, record) in &mut self.records {
            Step { id: *id, record, now, context: &mut self.context }.advance();
        }
    }

    /// Carries out `stop_on_client_after`. Gives the time of the next such stop.
    fn stop_disconnected(&mut self, now: Now) -> Option<Steady> {
        let (silent_since, mut wake) = (self.contact.silent_since()?, None);
        for (id, record) in self.records.iter_mut().filter(|(_, record)| !record.is_stopping()) {
            let policy = record.assignment.group.disconnect;
            let Some(after) = policy.and_then(|policy| policy.stop_on_client_after) else { continue };
            let due = silent_since.max(record.assigned) + after;
            if due <= now.steady {
                self.context.say(Notice::AllocDisconnected(*id, after));
                Step { id: *id, record, now, context: &mut self.context }.stop(&TaskStopCause::Disconnected, false);
            } else {
                wake = Steady::earliest([wake, Some(due)]);
            }
        }
        wake
    }

    fn drop_settled_records(&mut self) {
        let acknowledged = self.acknowledged();
        self.unlisted.retain(|id| {
            let end_report = self.records.get(id).and_then(|record| record.end_report);
            let settled = end_report.is_some_and(|number| number <= acknowledged);
            if settled {
                self.records.remove(id);
                self.context.changed.insert(*id);
            }
            !settled
        });
    }

    /// When to call [`Self::advance`] if nothing happens sooner.
    pub fn next_wake(&self) -> Option<Steady> {
        let live = self.records.values().filter(|record| record.end_report.is_none());
        live.filter_map(|record| record.due(self.context.max_kill_timeout)).chain(self.wake).min()
    }

    /// What a heartbeat sent now says.
    pub fn heartbeat(&self) -> Heartbeat {
        let is_looking = !self.adopting.is_empty() || self.pressure.unmeasured_until.is_some();
        Heartbeat { unreported: self.unacknowledged_reports() > 0 || is_looking }
    }

    /// The node as tasks are to see it.
    pub fn node(&self) -> &Arc<Node> {
        &self.node
    }

    /// The store may drop the reports up to this number.
    pub fn acknowledged(&self) -> u64 {
        self.context.outbox.acknowledged()
    }

    pub fn unacknowledged_reports(&self) -> usize {
        self.context.outbox.waiting()
    }

    pub fn live_allocs(&self) -> usize {
        self.live_alloc_ids().count()
    }

    pub fn live_alloc_ids(&self) -> impl Iterator<Item = AllocId> {
        self.records.iter().filter(|(_, record)| record.end_report.is_none()).map(|(id, _)| *id)
    }

    pub fn running_tasks(&self) -> usize {
        self.tasks().filter(|task| matches!(task.phase, TaskPhase::Running { .. })).count()
    }

    pub fn assignment(&self, alloc: AllocId) -> Option<&Assignment> {
        self.records.get(&alloc).map(|record| &*record.assignment)
    }

    /// Whether the cluster has asked for the allocation to stop.
    pub fn is_unwanted(&self, alloc: AllocId) -> bool {
        self.slice.as_ref().and_then(|slice| slice.allocs.get(&alloc)).is_some_and(|alloc| alloc.stop.is_some())
    }

    /// Whether the task's allocation is on its way out, and the log lacks its templates, so that no gateway will answer.
    pub fn is_disowned(&self, run: &RunId) -> bool {
        let lists_it = |slice: &Slice| {
            let alloc = slice.allocs.get(&run.alloc)?;
            slice.versions.get(&alloc.job_index)?.spec.group(&alloc.group)?.task(&run.task)?.templates.first().map(drop)
        };
        let is_leaving = self.is_unwanted(run.alloc) || self.unlisted.contains(&run.alloc);
        is_leaving && self.slice.as_ref().is_some_and(|slice| lists_it(slice).is_none())
    }

    /// The log that the node follows.
    pub fn log(&self) -> Option<Incarnation> {
        self.slice.as_ref().map(|slice| slice.head.incarnation)
    }

    /// Whether the task is running, or will be.
    pub fn is_live(&self, alloc: AllocId, task: &str) -> bool {
        self.records.get(&alloc).and_then(|record| record.tasks.get(task)).is_some_and(|task| task.ending().is_none())
    }

    /// The allocation's runs that are under way.
    pub fn runs(&self, alloc: AllocId) -> impl Iterator<Item = RunId> {
        let tasks = self.records.get(&alloc).into_iter().flat_map(|record| &record.tasks);
        let under_way = tasks.filter(|(_, task)| task.asked().is_some());
        under_way.map(move |(name, task)| RunId { alloc, task: name.clone(), number: task.runs })
    }

    fn tasks(&self) -> impl Iterator<Item = &TaskRecord> {
        self.records.values().flat_map(|record| record.tasks.values())
    }

    fn step(&mut self, id: AllocId, now: Now) -> Option<Step<'_>> {
        Some(Step { id, record: self.records.get_mut(&id)?, now, context: &mut self.context })
    }
}
