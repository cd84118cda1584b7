//! The parts of an allocation that it shares with its siblings, for as long as they are the same.

use std::{collections::hash_map::Entry, ops::Deref, sync::Arc};

use drayman_events::{AllocId, EvalId, Eviction, GroupName, Index, JobKey, Preemptor, Resources, Timestamp};

use super::{Alloc, FollowUp, Stop, Verdict};
use crate::{Stamp, map::HashMap};

/// What an allocation is a replica of. It never changes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Commission {
    pub job: JobKey,
    pub group: GroupName,
    pub resources: Resources,
}

/// How an allocation came to be, and what has befallen it. Those that one plan placed, and that simply run, have one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fortunes {
    pub(super) commission: Arc<Commission>,
    pub eval: EvalId,
    pub replaces: Option<AllocId>,
    pub replaced_by: Option<AllocId>,
    /// If its disk is sticky, and the one that it replaces had not started: where that one was to look for it.
    pub earlier_disks: Vec<AllocId>,
    /// When each failed forerunner under this job version was replaced, oldest first.
    pub reschedules: Vec<Timestamp>,
    pub stop: Option<Stop>,
    pub eviction: Option<(Box<Eviction>, Stamp)>,
    /// How many of its forerunners in a row were evicted soon after they were placed.
    pub evicted_forerunners: u32,
    pub preempted_by: Option<Box<Preemptor>>,
    /// The event at which a rebalance last began to move it.
    pub moved: Option<Index>,
    pub verdict: Option<Verdict>,
    /// The event at which it last ceased to fill its slot.
    pub vacated: Option<Stamp>,
    pub follow_up: Option<FollowUp>,
}

impl Fortunes {
    pub(super) fn uneventful(commission: Arc<Commission>, eval: EvalId) -> Self {
        Self {
            commission,
            eval,
            replaces: None,
            replaced_by: None,
            earlier_disks: Vec::new(),
            reschedules: Vec::new(),
            stop: None,
            eviction: None,
            evicted_forerunners: 0,
            preempted_by: None,
            moved: None,
            verdict: None,
            vacated: None,
            follow_up: None,
        }
    }
}

impl Deref for Alloc {
    type Target = Fortunes;

    #[inline]
    fn deref(&self) -> &Fortunes {
        &self.fortunes
    }
}

impl Deref for Fortunes {
    type Target = Commission;

    #[inline]
    fn deref(&self) -> &Commission {
        &self.commission
    }
}

/// Makes allocations that were read one by one share again.
#[derive(Default)]
pub(crate) struct Kin {
    commissions: HashMap<(Index, GroupName), Arc<Commission>>,
    fortunes: HashMap<(EvalId, GroupName), Arc<Fortunes>>,
}

impl Kin {
    pub fn adopt(&mut self, alloc: &mut Alloc) {
        let is_uneventful = alloc.replaces.is_none() && alloc.vacated.is_none();
        let siblings = is_uneventful.then(|| self.fortunes.entry((alloc.eval, alloc.group.clone())));
        if let Some(Entry::Occupied(known)) = &siblings
            && *known.get() == alloc.fortunes
        {
            alloc.fortunes = Arc::clone(known.get());
            return;
        }
        let own = || Arc::clone(&alloc.commission);
        let known = self.commissions.entry((alloc.job_index, alloc.group.clone())).or_insert_with(own);
        if let Some(fortunes) = Arc::get_mut(&mut alloc.fortunes).filter(|it| it.commission == *known) {
            fortunes.commission = Arc::clone(known);
        }
        if let Some(siblings) = siblings {
            siblings.or_insert_with(|| Arc::clone(&alloc.fortunes));
        }
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::{Command, Ending, Placement, Plan, Role, Step, Trigger, job::JobKind};

    use super::*;
    use crate::{
        Scope, State,
        fixtures::{self, MemoryLog},
    };

    #[test]
    fn siblings_share_until_something_befalls_one_and_again_after_loading() {
        let mut log = MemoryLog::default();
        let (node, ids) = (log.add_node(fixtures::profile("a")), [log.id(), log.id(), log.id()]);
        let job = fixtures::job("web", JobKind::Service, 3);
        let (eval, seen) = (log.register(job.clone()), log.state.index());
        let place = |(slot, alloc)| {
            Step::Place(Placement { alloc, node, group: "main".into(), slot, ports: Vec::new(), replaces: None })
        };
        let (job_index, steps) = (log.state.job(&job.key()).unwrap().job_index, (0..).zip(ids).map(place).collect());
        let trigger = Trigger::JobRegistered;
        let plan = Plan { job: job.key(), job_index, eval, trigger, cause: seen, seen, steps, conclusion: None };
        log.must(log.holder(Role::Scheduler), Command::Plan(plan));
        log.end(ids[0], Ending::Failed);

        let stored = |entity| serde_json::from_str(&serde_json::to_string(&entity).unwrap()).unwrap();
        for state in [&log.state, &State::from_entities(Scope::Everything, log.state.entities().map(stored))] {
            let [ended, second, third] = ids.map(|id| state.allocs().get(id).unwrap());
            assert!(ended.vacated.is_some() && second.vacated.is_none());
            assert!(Arc::ptr_eq(&second.fortunes, &third.fortunes));
            assert!(Arc::ptr_eq(&ended.commission, &third.commission));
        }
    }
}
