//! Decides what runs on a node. The slice, drivers' observations and the time go in; records, reports and actions
//! come out. Nothing here does I/O or reads a clock.

mod alloc;
mod effects;
mod record;
mod restart;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{AllocId, Command, Span, TaskStopCause};
use drayman_state::{Alloc, Phase, slice::Slice};

use self::{
    alloc::Step,
    record::{StopStage, TaskPhase, TaskRecord},
};
pub use self::{
    effects::{Action, Effects, Halt, Observation, StartError},
    record::{AllocRecord, Assignment, Now, RunId, Steady},
};

/// What the store holds for the core.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Saved {
    pub records: BTreeMap<AllocId, AllocRecord>,
    /// The number of the last report made, and of the last that is known to be recorded.
    pub reported: u64,
    pub acknowledged: u64,
}

#[derive(Debug)]
pub struct Core {
    records: BTreeMap<AllocId, AllocRecord>,
    /// The records that the latest slice lacks.
    unlisted: BTreeSet<AllocId>,
    acknowledged: u64,
    leaving: bool,
    context: Context,
}

/// What a step of any allocation may use.
#[derive(Debug)]
struct Context {
    max_kill_timeout: Option<Span>,
    random: fastrand::Rng,
    reported: u64,
    changed: BTreeSet<AllocId>,
    reports: Vec<(u64, Command)>,
    actions: Vec<Action>,
}

impl Core {
    /// Its first effects adopt the runs that were under way, and repeat the orders to end them.
    pub fn restore(saved: Saved, max_kill_timeout: Option<Span>, seed: u64) -> Self {
        let mut actions = Vec::new();
        for (id, record) in &saved.records {
            for (name, task) in &record.tasks {
                let Some(asked) = task.asked() else { continue };
                let run = RunId { alloc: *id, task: name.clone(), number: task.runs };
                actions.push(Action::Adopt(run.clone(), record.assignment.clone(), asked));
                match task.stop {
                    Some(StopStage::Signalled { .. }) => actions.push(Action::Halt(run, Halt::Signal)),
                    Some(StopStage::Killed) => actions.push(Action::Halt(run, Halt::Kill)),
                    Some(StopStage::Delaying { .. }) | None => {}
                }
            }
        }
        let context = Context {
            max_kill_timeout,
            random: fastrand::Rng::with_seed(seed),
            reported: saved.reported,
            changed: BTreeSet::new(),
            reports: Vec::new(),
            actions,
        };
        Self {
            records: saved.records,
            unlisted: BTreeSet::new(),
            acknowledged: saved.acknowledged,
            leaving: false,
            context,
        }
    }

    /// Takes in what the cluster now wants of this node.
    pub fn follow(&mut self, slice: &Slice, now: Now) {
        for alloc in slice.allocs.values() {
            let known = self.records.get(&alloc.id).map(|record| record.assignment.job_index);
            if known != Some(alloc.job_index)
                && let Some(version) = slice.versions.get(&alloc.job_index)
                && let Some(assignment) = Assignment::new(alloc, version)
            {
                self.assign(alloc, assignment, now);
            }
            if let Some(stop) = alloc.stop
                && let Some(mut step) = self.step(alloc.id, now)
            {
                step.stop(&TaskStopCause::Requested, stop.skip_shutdown_delay);
            }
        }
        self.unlisted.retain(|id| !slice.allocs.contains_key(id));
        for (id, record) in self.records.iter().filter(|(id, _)| !slice.allocs.contains_key(id)) {
            if self.unlisted.insert(*id) && record.end_report.is_none() {
                self.context.actions.push(Action::WarnUnlisted(*id));
            }
        }
    }

    fn assign(&mut self, alloc: &Alloc, assignment: Assignment, now: Now) {
        let has_run = alloc.phase != Phase::Placed || !alloc.tasks.is_empty();
        if let Some(record) = self.records.get_mut(&alloc.id) {
            record.assignment = assignment.into();
        } else if has_run || alloc.stop.is_some() || (alloc.lost.is_none() && !self.leaving) {
            self.records.insert(alloc.id, AllocRecord::new(assignment, now.steady));
            if has_run && let Some(mut step) = self.step(alloc.id, now) {
                step.disown(alloc);
            }
        } else {
            return;
        }
        self.context.changed.insert(alloc.id);
    }

    pub fn observe(&mut self, run: &RunId, observation: Observation, now: Now) {
        if let Some(mut step) = self.step(run.alloc, now) {
            step.observe(run, observation);
        }
    }

    /// The reports up to `number` have been answered.
    pub fn acknowledge(&mut self, number: u64) {
        self.acknowledged = self.acknowledged.max(number);
    }

    /// Takes no more work, and stops every task without its `shutdown_delay`. Called again, it kills them.
    pub fn leave(&mut self, now: Now) {
        let again = std::mem::replace(&mut self.leaving, true);
        for (id, record) in &mut self.records {
            let mut step = Step { id: *id, record, now, context: &mut self.context };
            step.stop(&TaskStopCause::AgentStopping, true);
            if again {
                step.kill();
            }
        }
    }

    /// Does what is due, and hands over all that has followed from the inputs since the last call.
    pub fn advance(&mut self, now: Now) -> Effects {
        for (id, record) in &mut self.records {
            Step { id: *id, record, now, context: &mut self.context }.advance();
        }
        self.unlisted.retain(|id| {
            let end_report = self.records.get(id).and_then(|record| record.end_report);
            let settled = end_report.is_some_and(|number| number <= self.acknowledged);
            if settled {
                self.records.remove(id);
                self.context.changed.insert(*id);
            }
            !settled
        });
        let changed = std::mem::take(&mut self.context.changed);
        Effects {
            records: changed.into_iter().map(|id| (id, self.records.get(&id).cloned())).collect(),
            reports: std::mem::take(&mut self.context.reports),
            actions: std::mem::take(&mut self.context.actions),
        }
    }

    /// When to call [`Self::advance`] if nothing happens sooner.
    pub fn next_wake(&self) -> Option<Steady> {
        self.tasks().filter_map(TaskRecord::due).min()
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    pub fn unacknowledged_reports(&self) -> u64 {
        self.context.reported.saturating_sub(self.acknowledged)
    }

    pub fn live_allocs(&self) -> usize {
        self.records.values().filter(|record| record.end_report.is_none()).count()
    }

    pub fn running_tasks(&self) -> usize {
        self.tasks().filter(|task| matches!(task.phase, TaskPhase::Running { .. })).count()
    }

    pub fn assignment(&self, alloc: AllocId) -> Option<&Assignment> {
        self.records.get(&alloc).map(|record| &*record.assignment)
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
