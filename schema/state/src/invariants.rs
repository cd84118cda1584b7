//! What must hold of every state that `decide` can lead to. Checking scans everything, so it is for tests and tools.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{AllocId, JobKey, NodeId, Resources};

use crate::{EvalStatus, State};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("node {0} was given more than it has")]
    Overcommitted(NodeId),
    #[error("port {1} on node {0} was given out twice")]
    PortShared(NodeId, u16),
    #[error("allocation {0} was placed on a node that was closed to work")]
    PlacedOnClosedNode(AllocId),
    #[error("allocations {0} and {1} fill the same slot")]
    SlotShared(AllocId, AllocId),
    #[error("allocation {0} names a job version that does not exist")]
    Dangling(AllocId),
    #[error("job {0:?} has more than one blocked evaluation")]
    BlockedTwice(JobKey),
    #[error("node {0} keeps a null for {1:?}, which is not one of its static keys")]
    NullLeaked(NodeId, String),
    #[error("node {0} is draining although it is out of reach")]
    DrainOutOfReach(NodeId),
    #[error("the derived look-ups disagree with the entities")]
    IndexesAdrift,
}

impl State {
    pub fn check_invariants(&self) -> Result<(), Violation> {
        self.check_entities()?;
        let rebuilt = Self::from_entities(self.scope, self.entities());
        [self, &rebuilt].into_iter().for_each(Self::build_all_slots);
        let agree = rebuilt.indexes.jobs == self.indexes.jobs && rebuilt.placements() == self.placements();
        if agree { Ok(()) } else { Err(Violation::IndexesAdrift) }
    }

    /// All invariants but that of the derived look-ups, which takes far longer to check.
    pub fn check_entities(&self) -> Result<(), Violation> {
        self.check_nodes()?;
        self.check_slots()?;
        let mut blocked = BTreeSet::new();
        for eval in self.evals.values().filter(|eval| eval.status == EvalStatus::Blocked) {
            if !blocked.insert(&eval.job) {
                return Err(Violation::BlockedTwice(eval.job.clone()));
            }
        }
        Ok(())
    }

    fn check_nodes(&self) -> Result<(), Violation> {
        for node in self.nodes.values() {
            let leaked = |(key, value): &(&String, &Option<String>)| {
                value.is_none() && !node.profile.static_meta.contains_key(*key)
            };
            if let Some((key, _)) = node.dynamic_meta.iter().find(leaked) {
                return Err(Violation::NullLeaked(node.id, key.clone()));
            }
            if node.drain.is_some() && !node.is_ready() {
                return Err(Violation::DrainOutOfReach(node.id));
            }
            let (mut used, mut ports, mut given_since_profile) = (Resources::default(), BTreeSet::new(), false);
            for alloc in self.live_allocs_on(node.id) {
                used = used + alloc.resources;
                given_since_profile |=
                    alloc.created.index > node.profile_index.max(self.restored_at()) && !alloc.was_recounted();
                if let Some(shared) = alloc.ports.iter().find(|assigned| !ports.insert(assigned.port)) {
                    return Err(Violation::PortShared(node.id, shared.port));
                }
                if node.closed_since.is_some_and(|since| alloc.created.index > since && !alloc.was_recounted()) {
                    return Err(Violation::PlacedOnClosedNode(alloc.id));
                }
            }
            // A node may shrink under what it already runs, or run more than a backup knew. Then it gets nothing more.
            if given_since_profile && node.profile.allocatable().lacks(used).is_some() {
                return Err(Violation::Overcommitted(node.id));
            }
        }
        Ok(())
    }

    fn check_slots(&self) -> Result<(), Violation> {
        let mut filled = BTreeMap::new();
        for alloc in self.allocs.values() {
            let version = self.versions.get(alloc.job_index).ok_or(Violation::Dangling(alloc.id))?;
            let node = version.spec.kind.runs_on_every_node().then_some(alloc.node);
            let is_beside = alloc.is_canary && node.is_none();
            if alloc.fills_slot()
                && let Some(other) = filled.insert((&alloc.job, &alloc.group, alloc.slot, node, is_beside), alloc.id)
            {
                return Err(Violation::SlotShared(other, alloc.id));
            }
        }
        Ok(())
    }
}
