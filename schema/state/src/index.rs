//! Look-ups derived from the entities. They are rebuilt on loading, and never stored.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{AllocId, Ending, EvalId, GroupName, Index, JobKey, NodeId, Resources};

use crate::{Alloc, Eval, JobVersion};

/// What the allocations that have not ended take from one node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usage {
    pub resources: Resources,
    pub ports: BTreeSet<u16>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Indexes {
    pub jobs: BTreeMap<JobKey, OfJob>,
    pub nodes: BTreeMap<NodeId, OfNode>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct OfJob {
    pub versions: BTreeSet<Index>,
    pub evals: BTreeSet<EvalId>,
    /// Oldest first.
    pub open_evals: BTreeSet<(Index, EvalId)>,
    pub allocs: BTreeSet<AllocId>,
    /// Those that have not both ended and been replaced.
    pub present_allocs: BTreeSet<AllocId>,
    pub filled_slots: BTreeSet<(GroupName, u32, NodeId, AllocId)>,
    /// Those that have succeeded, by job version. One that did so on a silent node may have been replaced.
    pub finished_slots: BTreeSet<(Index, GroupName, u32, NodeId, AllocId)>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct OfNode {
    pub allocs: BTreeSet<AllocId>,
    /// Those that have not ended, by job version.
    pub live_allocs: BTreeSet<(Index, AllocId)>,
    pub usage: Usage,
}

fn set<T: Ord>(members: &mut BTreeSet<T>, member: T, present: bool) {
    if present {
        members.insert(member);
    } else {
        members.remove(&member);
    }
}

impl Indexes {
    fn job(&mut self, key: &JobKey) -> &mut OfJob {
        self.jobs.entry(key.clone()).or_default()
    }

    pub fn add_version(&mut self, version: &JobVersion) {
        self.job(&version.spec.key()).versions.insert(version.job_index);
    }

    /// Call after every change to `eval`.
    pub fn refresh_eval(&mut self, eval: &Eval) {
        let job = self.job(&eval.job);
        job.evals.insert(eval.id);
        set(&mut job.open_evals, (eval.created.index, eval.id), eval.status.is_open());
    }

    pub fn remove_version(&mut self, version: &JobVersion) {
        self.job(&version.spec.key()).versions.remove(&version.job_index);
    }

    pub fn remove_eval(&mut self, eval: &Eval) {
        let job = self.job(&eval.job);
        job.evals.remove(&eval.id);
        job.open_evals.remove(&(eval.created.index, eval.id));
    }

    pub fn remove_alloc(&mut self, alloc: &Alloc) {
        self.set_alloc(alloc, alloc.job_index, false);
        if self.nodes.get(&alloc.node).is_some_and(|node| node.allocs.is_empty()) {
            self.nodes.remove(&alloc.node);
        }
    }

    /// Call after a change to `alloc`, with the job version that it had before.
    pub fn refresh_alloc(&mut self, alloc: &Alloc, earlier_job_index: Index) {
        self.set_alloc(alloc, earlier_job_index, true);
    }

    fn set_alloc(&mut self, alloc: &Alloc, earlier_job_index: Index, exists: bool) {
        let live = exists && !alloc.has_ended();
        let job = self.job(&alloc.job);
        set(&mut job.allocs, alloc.id, exists);
        set(&mut job.present_allocs, alloc.id, live || (exists && alloc.replaced_by.is_none()));
        set(
            &mut job.filled_slots,
            (alloc.group.clone(), alloc.slot, alloc.node, alloc.id),
            exists && alloc.fills_slot(),
        );

        if alloc.ending() == Some(Ending::Succeeded) {
            let slot = (alloc.job_index, alloc.group.clone(), alloc.slot, alloc.node, alloc.id);
            set(&mut job.finished_slots, slot, exists);
        }
        let node = self.nodes.entry(alloc.node).or_default();
        set(&mut node.allocs, alloc.id, exists);
        let was_live = node.live_allocs.remove(&(earlier_job_index, alloc.id));
        set(&mut node.live_allocs, (alloc.job_index, alloc.id), live);
        if live != was_live {
            let used = node.usage.resources;
            node.usage.resources = if live { used + alloc.resources } else { used - alloc.resources };
            alloc.ports.iter().for_each(|assigned| set(&mut node.usage.ports, assigned.port, live));
        }
    }
}
