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

/// Which look-ups hold an allocation, and under which job version.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Listing {
    known: Option<()>,
    present: Option<()>,
    filling: Option<()>,
    finished: Option<Index>,
    live: Option<Index>,
}

impl Listing {
    pub fn of(alloc: &Alloc) -> Self {
        Self {
            known: Some(()),
            present: (!alloc.has_ended() || alloc.replaced_by.is_none()).then_some(()),
            filling: alloc.fills_slot().then_some(()),
            finished: (alloc.ending() == Some(Ending::Succeeded)).then_some(alloc.job_index),
            live: (!alloc.has_ended()).then_some(alloc.job_index),
        }
    }
}

fn shift<K: PartialEq, T: Ord>(
    members: &mut BTreeSet<T>,
    before: Option<K>,
    after: Option<K>,
    member: impl Fn(K) -> T,
) {
    if before != after {
        before.into_iter().for_each(|key| _ = members.remove(&member(key)));
        members.extend(after.map(member));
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

    pub fn add_alloc(&mut self, alloc: &Alloc) {
        self.move_alloc(alloc, Listing::default(), Listing::of(alloc));
    }

    pub fn remove_alloc(&mut self, alloc: &Alloc) {
        self.move_alloc(alloc, Listing::of(alloc), Listing::default());
    }

    /// Call after a change to `alloc`, with how it was listed before.
    pub fn refresh_alloc(&mut self, alloc: &Alloc, before: Listing) {
        let after = Listing::of(alloc);
        if before != after {
            self.move_alloc(alloc, before, after);
        }
    }

    /// Touches only the look-ups that differ, since those are most of what a replay costs.
    fn move_alloc(&mut self, alloc: &Alloc, before: Listing, after: Listing) {
        let Alloc { id, node, slot, .. } = *alloc;
        let job = self.job(&alloc.job);
        shift(&mut job.allocs, before.known, after.known, |()| id);
        shift(&mut job.present_allocs, before.present, after.present, |()| id);
        shift(&mut job.filled_slots, before.filling, after.filling, |()| (alloc.group.clone(), slot, node, id));
        let finished = |version| (version, alloc.group.clone(), slot, node, id);
        shift(&mut job.finished_slots, before.finished, after.finished, finished);
        if (before.known, before.live) == (after.known, after.live) {
            return;
        }

        let of_node = self.nodes.entry(node).or_default();
        shift(&mut of_node.allocs, before.known, after.known, |()| id);
        shift(&mut of_node.live_allocs, before.live, after.live, |version| (version, id));
        let live = after.live.is_some();
        if live != before.live.is_some() {
            let used = of_node.usage.resources;
            of_node.usage.resources = if live { used + alloc.resources } else { used - alloc.resources };
            alloc.ports.iter().for_each(|assigned| set(&mut of_node.usage.ports, assigned.port, live));
        }
        if of_node.allocs.is_empty() {
            self.nodes.remove(&node);
        }
    }
}
