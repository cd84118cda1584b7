//! The room on each node, counting what this round has planned, and the nodes in order from the fullest.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use drayman_events::{AssignedPort, Dimension, NodeId, Resources, job::Group};
use drayman_state::{Node, State, Usage};

use crate::holds::Holds;

/// A node's place in the order.
pub(crate) type Rank = (u64, NodeId);

/// The scarcer of CPU and memory, at about 2 MB to the MHz as machines are built. A node that is full in either is
/// then never looked at, since whatever fits has no greater size than the room that it fits in.
pub(crate) fn size(resources: Resources) -> u64 {
    resources.memory_mb.min(resources.cpu_mhz.saturating_mul(2))
}

#[derive(Debug, Default)]
pub(crate) struct Board {
    /// Only nodes that are open to work.
    order: BTreeSet<Rank>,
    sizes: BTreeMap<NodeId, u64>,
    /// In place of the state's usage, for the nodes that this round has touched.
    planned: BTreeMap<NodeId, Usage>,
    outdated: BTreeSet<NodeId>,
    pub holds: Holds,
}

impl Board {
    /// The node or its usage has changed in the state.
    pub fn touch(&mut self, node: NodeId) {
        self.outdated.insert(node);
    }

    /// Those on which the last round planned something.
    pub fn planned_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.planned.keys().copied()
    }

    /// Forgets the last round's plans, which by now are in the state or were refused.
    pub fn begin_round(&mut self, state: &State) {
        self.holds.begin_round();
        let planned = std::mem::take(&mut self.planned).into_keys();
        for id in planned.chain(std::mem::take(&mut self.outdated)) {
            self.reorder(state, id);
        }
    }

    fn reorder(&mut self, state: &State, id: NodeId) {
        if let Some(size) = self.sizes.remove(&id) {
            self.order.remove(&(size, id));
        }
        if let Some(node) = state.nodes().get(id).filter(|node| node.closed_to_work().is_none()) {
            let rank = self.rank(state, node);
            self.sizes.insert(id, rank.0);
            self.order.insert(rank);
        }
    }

    pub fn rank(&self, state: &State, node: &Node) -> Rank {
        (size(node.profile.allocatable() - self.usage(state, node.id).resources), node.id)
    }

    /// The fullest node beyond `after` that may have room for `wanted`.
    pub fn next(&self, wanted: Resources, after: Option<Rank>) -> Option<Rank> {
        let from = after.map_or(Bound::Included((size(wanted), NodeId::MIN)), Bound::Excluded);
        self.order.range((from, Bound::Unbounded)).next().copied()
    }

    pub fn usage<'a>(&'a self, state: &'a State, node: NodeId) -> &'a Usage {
        self.planned.get(&node).unwrap_or_else(|| state.usage(node))
    }

    /// The ports that the group would get on the node, if it fits there. `luck` is where the search for free ones starts.
    pub fn fit(&self, state: &State, node: &Node, group: &Group, luck: u16) -> Result<Vec<AssignedPort>, Dimension> {
        self.fit_beside(self.usage(state, node.id), node, group, luck)
    }

    /// As [`Board::fit`], if the node's allocations took only `usage`.
    pub fn fit_beside(
        &self,
        usage: &Usage,
        node: &Node,
        group: &Group,
        luck: u16,
    ) -> Result<Vec<AssignedPort>, Dimension> {
        let holds = self.holds.on(node.id);
        let taken = holds.iter().fold(usage.resources, |sum, hold| sum + hold.resources);
        let is_held = |port| holds.iter().any(|hold| hold.static_ports.contains(&port));
        node.fit(group, taken, |port| usage.ports.contains(&port) || is_held(port), luck)
    }

    pub fn take(&mut self, state: &State, node: NodeId, resources: Resources, ports: &[AssignedPort]) {
        let usage = self.planned.entry(node).or_insert_with(|| state.usage(node).clone());
        usage.resources = usage.resources + resources;
        usage.ports.extend(ports.iter().map(|assigned| assigned.port));
        self.reorder(state, node);
    }

    pub fn give_back(&mut self, state: &State, node: NodeId, resources: Resources, ports: &[AssignedPort]) {
        let usage = self.planned.entry(node).or_insert_with(|| state.usage(node).clone());
        usage.resources = usage.resources - resources;
        ports.iter().for_each(|assigned| _ = usage.ports.remove(&assigned.port));
        self.reorder(state, node);
    }
}
