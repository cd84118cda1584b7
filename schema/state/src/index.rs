//! Look-ups derived from the entities. They are rebuilt on loading, and never stored.

use std::{collections::BTreeSet, sync::OnceLock};

use drayman_events::{AllocId, DeploymentId, Ending, EvalId, Index, JobKey, NodeId, Resources};

use crate::{Alloc, Eval, JobVersion, Scope, State, catalogue::Names, map::Map, slots::Slots};

/// What the allocations that have not ended take from one node.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Usage {
    pub resources: Resources,
    pub ports: BTreeSet<u16>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Indexes {
    /// Always kept, since `evolve` reads it.
    pub jobs: Map<JobKey, OfJob>,
    /// Built for the first question that needs it, and kept up to date from then on. So a replay does without.
    placements: OnceLock<Placements>,
    /// Set once any job's slots have been asked about.
    pub has_slots: OnceLock<()>,
    /// The next is most likely its sibling.
    pub last_placed: Option<AllocId>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct OfJob {
    pub versions: BTreeSet<Index>,
    pub evals: BTreeSet<EvalId>,
    /// By job version.
    pub deployments: BTreeSet<(Index, DeploymentId)>,
    /// Oldest first.
    pub open_evals: BTreeSet<(Index, EvalId)>,
    /// Those whose rebalance goes on, which is one at most.
    pub rebalancing: BTreeSet<EvalId>,
    pub allocs: BTreeSet<AllocId>,
    pub slots: Slots,
}

/// Where allocations are.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Placements {
    pub nodes: Map<NodeId, OfNode>,
    pub services: Names,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct OfNode {
    pub ended_allocs: BTreeSet<AllocId>,
    /// The others, in order of job version. So a new one mostly goes last.
    pub live_allocs: Vec<(Index, AllocId)>,
    /// Each after the allocation that it made way for.
    pub preempted: BTreeSet<(AllocId, AllocId)>,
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
    ended: Option<()>,
    pub present: Option<()>,
    pub filling: Option<()>,
    pub finished: Option<Index>,
    live: Option<Index>,
    preempted_for: Option<AllocId>,
}

impl Listing {
    pub fn of(alloc: &Alloc) -> Self {
        Self {
            ended: alloc.has_ended().then_some(()),
            present: (!alloc.has_ended() || alloc.replaced_by.is_none()).then_some(()),
            filling: alloc.fills_slot().then_some(()),
            finished: (alloc.ending() == Some(Ending::Succeeded)).then_some(alloc.job_index),
            live: (!alloc.has_ended()).then_some(alloc.job_index),
            preempted_for: alloc.preempted_by.as_ref().map(|by| by.alloc),
        }
    }
}

pub(crate) fn shift<K: PartialEq, T: Ord>(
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

impl State {
    /// Builds the look-ups that would otherwise delay the first questions. Call it once a long replay is over.
    pub fn prepare_for_questions(&self) {
        self.placements();
        self.indexes.jobs.keys();
        self.nodes.put_in_order();
        self.versions.put_in_order();
        self.evals.put_in_order();
        self.deployments.put_in_order();
        // Only the gateway lists them all at a moment's notice.
        if self.scope == Scope::Everything {
            self.allocs.put_in_order();
        }
    }

    pub(crate) fn placements(&self) -> &Placements {
        self.indexes.placements.get_or_init(|| {
            let mut placements = Placements::default();
            let mut jobs: Vec<_> = self.indexes.jobs.in_any_order().collect();
            jobs.sort_unstable_by_key(|job| job.versions.last());
            for alloc in self.sweep(jobs.into_iter().flat_map(|job| &job.allocs)) {
                placements.move_alloc(alloc, Listing::default(), Listing::of(alloc));
                placements.services.add(alloc);
            }
            placements
        })
    }
}

impl Indexes {
    fn job(&mut self, key: &JobKey) -> &mut OfJob {
        self.jobs.get_or_add(key)
    }

    pub fn add_version(&mut self, version: &JobVersion) {
        self.job(&version.spec.key()).versions.insert(version.job_index);
    }

    /// Call after every change to `eval`.
    pub fn refresh_eval(&mut self, eval: &Eval) {
        let job = self.job(&eval.job);
        job.evals.insert(eval.id);
        set(&mut job.open_evals, (eval.created.index, eval.id), eval.status.is_open());
        set(&mut job.rebalancing, eval.id, eval.open_rebalance().is_some());
    }

    pub fn remove_version(&mut self, version: &JobVersion) {
        self.job(&version.spec.key()).versions.remove(&version.job_index);
    }

    pub fn remove_eval(&mut self, eval: &Eval) {
        let job = self.job(&eval.job);
        job.evals.remove(&eval.id);
        job.rebalancing.remove(&eval.id);
        job.open_evals.remove(&(eval.created.index, eval.id));
    }

    pub fn add_alloc(&mut self, alloc: &Alloc) {
        self.job(&alloc.job).allocs.insert(alloc.id);
        self.refresh_alloc(alloc, Listing::default());
    }

    pub fn remove_alloc(&mut self, alloc: &Alloc) {
        self.job(&alloc.job).allocs.remove(&alloc.id);
        self.move_alloc(alloc, Listing::of(alloc), Listing::default());
        self.service_names().into_iter().for_each(|names| names.remove(alloc));
    }

    pub fn service_names(&mut self) -> Option<&mut Names> {
        self.placements.get_mut().map(|placements| &mut placements.services)
    }

    /// Call after a change to `alloc`, with how it was listed before.
    pub fn refresh_alloc(&mut self, alloc: &Alloc, before: Listing) {
        self.move_alloc(alloc, before, Listing::of(alloc));
    }

    /// Touches only the look-ups that differ, and that somebody has asked for.
    fn move_alloc(&mut self, alloc: &Alloc, before: Listing, after: Listing) {
        if before == after {
            return;
        }
        if self.has_slots.get().is_some() {
            self.job(&alloc.job).slots.move_alloc(alloc, before, after);
        }
        self.placements.get_mut().into_iter().for_each(|placements| placements.move_alloc(alloc, before, after));
    }

    /// For a state that is being loaded. It is far quicker than adding them one by one.
    pub fn add_allocs(&mut self, key: &JobKey, ids: Vec<AllocId>) {
        self.job(key).allocs.append(&mut ids.into_iter().collect());
    }
}

impl Placements {
    fn move_alloc(&mut self, alloc: &Alloc, before: Listing, after: Listing) {
        if (before.ended, before.live, before.preempted_for) == (after.ended, after.live, after.preempted_for) {
            return;
        }
        let Alloc { id, node, .. } = *alloc;
        let of_node = self.nodes.get_or_add(&node);
        shift(&mut of_node.ended_allocs, before.ended, after.ended, |()| id);
        shift(&mut of_node.preempted, before.preempted_for, after.preempted_for, |successor| (successor, id));
        if before.live != after.live {
            before.live.into_iter().for_each(|version| of_node.remove_live((version, id)));
            after.live.into_iter().for_each(|version| of_node.add_live((version, id)));
        }
        let live = after.live.is_some();
        if live != before.live.is_some() {
            let used = of_node.usage.resources;
            of_node.usage.resources = if live { used + alloc.resources } else { used - alloc.resources };
            alloc.ports.iter().for_each(|assigned| set(&mut of_node.usage.ports, assigned.port, live));
        }
        if of_node.ended_allocs.is_empty() && of_node.live_allocs.is_empty() {
            self.nodes.remove(&node);
        }
    }
}

impl OfNode {
    fn add_live(&mut self, entry: (Index, AllocId)) {
        if self.live_allocs.last().is_none_or(|last| *last < entry) {
            self.live_allocs.push(entry);
        } else if let Err(place) = self.live_allocs.binary_search(&entry) {
            self.live_allocs.insert(place, entry);
        }
    }

    fn remove_live(&mut self, entry: (Index, AllocId)) {
        if let Ok(place) = self.live_allocs.binary_search(&entry) {
            self.live_allocs.remove(place);
        }
    }
}
