//! Who may preempt whom, and how far a rebalance has come.

use std::sync::Arc;

use drayman_events::{EvalId, Index, Job, JobKey, Preemption, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{Alloc, Eval, Stamp, State};

/// It is kept with the evaluation that was opened for it, and goes on after that is complete.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rebalance {
    pub started: Index,
    /// How many moves have begun.
    pub moves: u32,
    /// When the last of them did, or else the rebalance itself.
    pub advanced_at: Timestamp,
    /// How many allocations were still out of place at its end. `None` until then.
    pub left: Option<u32>,
}

impl Rebalance {
    pub(crate) fn new(at: Stamp) -> Self {
        Self { started: at.index, moves: 0, advanced_at: at.time, left: None }
    }

    /// Each allocation gets one try and its replacement none, so every rebalance ends.
    pub fn may_move(&self, alloc: &Alloc) -> bool {
        alloc.moved.unwrap_or(alloc.created.index) < self.started
    }
}

impl Eval {
    pub fn open_rebalance(&self) -> Option<&Rebalance> {
        self.rebalance.as_deref().filter(|rebalance| rebalance.left.is_none())
    }
}

impl Alloc {
    /// Whether a rebalance placed its present replacement.
    pub fn is_rebalanced(&self) -> bool {
        self.moved.zip(self.vacated).is_some_and(|(moved, vacated)| moved.next() == vacated.index)
    }
}

impl State {
    pub fn preemption(&self) -> Preemption {
        self.cluster.preemption.map(|(preemption, _)| preemption).unwrap_or_default()
    }

    /// The event that last set [`State::preemption`], or zero.
    pub fn preemption_index(&self) -> Index {
        self.cluster.preemption.map_or(Index::ZERO, |(_, index)| index)
    }

    pub fn may_preempt(&self, job: &Job) -> bool {
        self.preemption().allows(job.kind) && job.priority > Preemption::PRIORITY_GAP + 1
    }

    /// The priority of the allocation's job, if that is low enough for it to give way to `job`.
    pub fn priority_as_victim(&self, alloc: &Alloc, job: &Job) -> Option<u8> {
        // Nothing could replace a stand-in's work.
        let priority = self.job(&alloc.job).filter(|own| !own.is_stand_in())?.spec.priority;
        (job.priority.saturating_sub(priority) > Preemption::PRIORITY_GAP).then_some(priority)
    }

    /// The evaluation of the job's rebalance, while that goes on.
    pub fn rebalancing(&self, key: &JobKey) -> Option<&Arc<Eval>> {
        self.evals.get(*self.indexes.jobs.get(key)?.rebalancing.first()?)
    }

    pub(crate) fn edit_rebalance(&mut self, eval: EvalId, at: Stamp, change: impl FnOnce(&mut Rebalance)) {
        self.edit_eval(eval, at, |eval| change(eval.rebalance.get_or_insert_with(|| Rebalance::new(at).into())));
    }
}
