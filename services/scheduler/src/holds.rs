//! Room that is kept for preemptors while their victims stop, so that nothing else moves into it piecemeal.
//!
//! None of this is in the log. A scheduler that takes over finds the victims stopping, and holds their room anew.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{AllocId, GroupName, JobKey, NodeId, Resources};
use drayman_state::Alloc;

#[derive(Debug, Clone)]
pub(crate) struct Hold {
    pub job: JobKey,
    pub group: GroupName,
    pub node: NodeId,
    /// The ID by which the victims know their successor.
    pub successor: AllocId,
    pub resources: Resources,
    pub static_ports: Vec<u16>,
}

#[derive(Debug, Default)]
pub(crate) struct Holds {
    on_node: BTreeMap<NodeId, Vec<Hold>>,
    of_job: BTreeMap<JobKey, BTreeSet<NodeId>>,
    /// Preempted in this round, which the state does not show yet.
    victims: BTreeMap<JobKey, BTreeSet<AllocId>>,
}

impl Holds {
    pub fn begin_round(&mut self) {
        self.victims.clear();
    }

    pub fn on(&self, node: NodeId) -> &[Hold] {
        self.on_node.get(&node).map_or(&[], Vec::as_slice)
    }

    pub fn add(&mut self, hold: Hold) {
        self.of_job.entry(hold.job.clone()).or_default().insert(hold.node);
        self.on_node.entry(hold.node).or_default().push(hold);
    }

    /// Takes out the job's holds: those on some nodes, or all.
    pub fn release(&mut self, job: &JobKey, only: Option<&BTreeSet<NodeId>>) -> BTreeMap<NodeId, Vec<Hold>> {
        let Some(mut nodes) = self.of_job.remove(job) else { return BTreeMap::new() };
        let chosen: Vec<_> = match only {
            Some(only) => only.iter().copied().filter(|node| nodes.remove(node)).collect(),
            None => std::mem::take(&mut nodes).into_iter().collect(),
        };
        self.of_job.extend((!nodes.is_empty()).then(|| (job.clone(), nodes)));
        let release = |node| {
            let all = self.on_node.remove(&node).unwrap_or_default();
            let (own, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|hold| hold.job == *job);
            self.on_node.extend((!others.is_empty()).then_some((node, others)));
            (node, own)
        };
        chosen.into_iter().map(release).collect()
    }

    pub fn add_victim(&mut self, alloc: &Alloc) {
        self.victims.entry(alloc.job.clone()).or_default().insert(alloc.id);
    }

    pub fn is_victim(&self, alloc: &Alloc) -> bool {
        self.victims.get(&alloc.job).is_some_and(|victims| victims.contains(&alloc.id))
    }

    pub fn has_victim_of(&self, job: &JobKey) -> bool {
        self.victims.contains_key(job)
    }
}
