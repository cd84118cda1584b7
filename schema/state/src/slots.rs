//! How a job's allocations stand in its slots.
//!
//! Each look-up is built for the first question that needs it, job by job, and kept up to date from then on. Most services
//! never ask for some of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use drayman_events::{AllocId, GroupName, Index, JobKey, NodeId};

use crate::{
    Alloc, JobVersion, State,
    index::{Listing, OfJob, shift},
};

type Filled = BTreeMap<GroupName, BTreeSet<(u32, NodeId, AllocId)>>;
type Finished = BTreeSet<(Index, GroupName, u32, NodeId, AllocId)>;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Slots {
    /// The allocations that have not both ended and been replaced.
    present: OnceLock<BTreeSet<AllocId>>,
    filled: OnceLock<Filled>,
    /// Those that have succeeded, by job version. One that did so on a silent node may have been replaced.
    finished: OnceLock<Finished>,
}

impl Slots {
    pub fn move_alloc(&mut self, alloc: &Alloc, before: Listing, after: Listing) {
        if let Some(present) = self.present.get_mut() {
            shift(present, before.present, after.present, |()| alloc.id);
        }
        self.filled.get_mut().into_iter().for_each(|filled| move_filling(filled, alloc, before, after));
        self.finished.get_mut().into_iter().for_each(|finished| move_finished(finished, alloc, before, after));
    }
}

fn move_filling(filled: &mut Filled, alloc: &Alloc, before: Listing, after: Listing) {
    if before.filling != after.filling {
        let of_group = filled.entry(alloc.group.clone()).or_default();
        shift(of_group, before.filling, after.filling, |()| (alloc.slot, alloc.node, alloc.id));
        if of_group.is_empty() {
            filled.remove(&alloc.group);
        }
    }
}

fn move_finished(finished: &mut Finished, alloc: &Alloc, before: Listing, after: Listing) {
    let member = |version| (version, alloc.group.clone(), alloc.slot, alloc.node, alloc.id);
    shift(finished, before.finished, after.finished, member);
}

impl State {
    /// The job's allocations, less those that have both ended and been replaced.
    pub fn present_allocs_of<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Arc<Alloc>> + use<'a> {
        let present = self.indexes.jobs.get(key).into_iter().flat_map(|job| self.present(job));
        present.filter_map(|id| self.allocs.get(*id))
    }

    /// The same, and quicker for whoever reads them all.
    pub fn sweep_present_allocs_of<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Alloc> + use<'a> {
        self.sweep(self.indexes.jobs.get(key).into_iter().flat_map(|job| self.present(job)))
    }

    /// The allocations that fill a slot: on one node, or on any.
    pub fn filling<'a>(
        &'a self,
        key: &JobKey,
        group: &GroupName,
        slot: u32,
        node: Option<NodeId>,
    ) -> impl Iterator<Item = AllocId> + use<'a> {
        let first = (slot, node.unwrap_or(NodeId::MIN), AllocId::MIN);
        let last = (slot, node.unwrap_or(NodeId::MAX), AllocId::MAX);
        let filled = self.indexes.jobs.get(key).and_then(|job| self.filled(job).get(group));
        let filled = filled.map(|filled| filled.range(first..=last));
        filled.into_iter().flatten().map(|(.., id)| *id)
    }

    /// Whether this version's work is done in a slot. The node matters only to a job that runs on every node.
    pub fn has_finished(&self, job: &JobVersion, group: &GroupName, slot: u32, node: Option<NodeId>) -> bool {
        let node = node.filter(|_| job.spec.kind.runs_on_every_node());
        let (first, last) = (node.unwrap_or(NodeId::MIN), node.unwrap_or(NodeId::MAX));
        let key = |node, alloc| (job.job_index, group.clone(), slot, node, alloc);
        job.spec.kind.runs_to_completion()
            && (self.indexes.jobs.get(&job.spec.key())).is_some_and(|job| {
                self.finished(job).range(key(first, AllocId::MIN)..=key(last, AllocId::MAX)).next().is_some()
            })
    }

    pub(crate) fn build_all_slots(&self) {
        self.indexes.jobs.in_any_order().for_each(|job| _ = (self.present(job), self.filled(job), self.finished(job)));
    }

    fn present<'a>(&self, job: &'a OfJob) -> &'a BTreeSet<AllocId> {
        let ids = || self.listings(job).filter_map(|(alloc, listing)| listing.present.map(|()| alloc.id));
        job.slots.present.get_or_init(|| ids().collect())
    }

    fn filled<'a>(&self, job: &'a OfJob) -> &'a Filled {
        job.slots.filled.get_or_init(|| self.gathered(job, move_filling))
    }

    fn finished<'a>(&self, job: &'a OfJob) -> &'a Finished {
        job.slots.finished.get_or_init(|| self.gathered(job, move_finished))
    }

    fn gathered<T: Default>(&self, job: &OfJob, move_alloc: fn(&mut T, &Alloc, Listing, Listing)) -> T {
        let mut lookup = T::default();
        self.listings(job).for_each(|(alloc, listing)| move_alloc(&mut lookup, alloc, Listing::default(), listing));
        lookup
    }

    fn listings<'a>(&'a self, job: &'a OfJob) -> impl Iterator<Item = (&'a Alloc, Listing)> {
        self.indexes.has_slots.get_or_init(|| ());
        self.sweep(job.allocs.iter()).map(|alloc| (alloc, Listing::of(alloc)))
    }
}
