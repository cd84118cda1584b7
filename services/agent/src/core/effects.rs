//! What passes between the core and its shell.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{AllocId, Command, Exit, Signal, Timestamp};

use super::{AllocRecord, Assignment, Conditions, DynamicMeta, Finished, NodeDampers, Notice, RunId, Steady};

/// What a driver saw of a run. It may say `Started` again after adopting the run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Observation {
    /// What it is doing before the run can start. Each is recorded, unless they come too fast.
    Preparing(String),
    /// What came of a change in its templates. The same goes for these.
    Templated(String),
    /// It was sent this for a change in its templates.
    Signalled(Signal),
    Started {
        at: Timestamp,
    },
    StartFailed(StartError),
    /// It was abandoned, or the agent died between recording the run and starting it. It can no longer start.
    NeverStarted,
    /// None of its processes is left.
    Exited {
        at: Timestamp,
        exit: Exit,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct StartError {
    pub message: String,
    /// Another try may succeed.
    pub transient: bool,
}

/// An order to end a run. Repeating one has no further effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Halt {
    /// Give up a start that is still being prepared. A run that has begun is not affected.
    Abandon,
    /// Send the task its `kill_signal`.
    Signal,
    Kill,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Start(RunId, Arc<Assignment>),
    /// Find the run that an earlier agent asked for at that time.
    Adopt(RunId, Arc<Assignment>, Steady),
    Halt(RunId, Halt),
    /// Send this to the run's first process, once.
    Signal(RunId, Signal),
    /// The run's end is stored, so its driver may discard what it kept.
    Forget(RunId),
    /// Send this as the node, outside the outbox, until it is answered. No other comes before `Core::answered`.
    Ask(Command),
    /// Send one now, ahead of its timer.
    Heartbeat,
    Say(Notice),
}

/// Store all but `actions` in one transaction. Only then send the reports and take the actions.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Effects {
    /// Here and in the next, `None` deletes.
    pub records: BTreeMap<AllocId, Option<AllocRecord>>,
    pub finished: BTreeMap<AllocId, Option<Finished>>,
    /// This and the next two only if they have changed.
    pub dynamic_meta: Option<DynamicMeta>,
    pub pressure: Option<Conditions>,
    pub dampers: Option<NodeDampers>,
    /// With their numbers, which are consecutive but for a jump at each start. No request may span a jump.
    pub reports: Vec<(u64, Command)>,
    pub actions: Vec<Action>,
}

impl Effects {
    pub fn has_nothing_to_store(&self) -> bool {
        let Self { records, finished, dynamic_meta, pressure, dampers, reports, actions: _ } = self;
        let node_is_unchanged = dynamic_meta.is_none() && pressure.is_none() && dampers.is_none();
        records.is_empty() && finished.is_empty() && node_is_unchanged && reports.is_empty()
    }

    /// For when the store cannot be written. Tasks can be found and stopped, but to start or forget one has to wait.
    pub fn take_urgent_actions(&mut self) -> Vec<Action> {
        let mut unstarted = BTreeSet::new();
        let is_urgent = |action: &mut Action| match action {
            Action::Start(run, _) => {
                unstarted.insert(run.clone());
                false
            }
            // Ahead of its start it would find nothing, and it is not given again.
            Action::Halt(run, _) | Action::Signal(run, _) => !unstarted.contains(run),
            Action::Forget(_) => false,
            Action::Adopt(..) | Action::Ask(_) | Action::Heartbeat | Action::Say(_) => true,
        };
        self.actions.extract_if(.., is_urgent).collect()
    }

    pub fn append(&mut self, later: Self) {
        self.records.extend(later.records);
        self.dynamic_meta = later.dynamic_meta.or(self.dynamic_meta.take());
        self.finished.extend(later.finished);
        self.pressure = later.pressure.or(self.pressure.take());
        self.dampers = later.dampers.or(self.dampers);
        self.reports.extend(later.reports);
        self.actions.extend(later.actions);
    }
}
