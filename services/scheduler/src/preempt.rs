//! Makes room for work that fits nowhere, by stopping work of a lower priority.
//!
//! A victim keeps its room until it has ended, so this places nothing. It holds the room, and a later look finds that
//! the work fits.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use drayman_events::{AllocId, Event, GroupName, Job, NodeId, Step, StopReason, job::Group};
use drayman_state::{Alloc, Node, State, Usage};

use crate::{
    board::{Board, size},
    draft::{Draft, Outcome},
    holds::Hold,
    ranking::Ranking,
};

/// How one more of a group can come to fit on a node.
pub(crate) struct Way<'a> {
    node: &'a Node,
    /// With their priorities, highest first. None if those that are stopping anyway free enough.
    victims: Vec<(u8, &'a Alloc)>,
}

impl Way<'_> {
    /// The highest priority that has to give way. None is less than any.
    fn harm(&self) -> Option<u8> {
        self.victims.first().map(|(priority, _)| *priority)
    }
}

/// Whether waiting work may have more to preempt after the event, though no node has changed.
pub(crate) fn makes_victims(state: &State, event: &Event) -> bool {
    match event {
        Event::SchedulerConfigured(_) => true,
        Event::JobRegistered(new) => {
            state.job(&new.spec.key()).is_some_and(|old| new.spec.priority < old.spec.priority)
        }
        _ => false,
    }
}

fn vacate(usage: &mut Usage, alloc: &Alloc) {
    usage.resources = usage.resources - alloc.resources;
    alloc.ports.iter().for_each(|assigned| _ = usage.ports.remove(&assigned.port));
}

/// The group suits the node. A way always waits for some allocation there, whose end brings the next look.
pub(crate) fn way<'a>(state: &'a State, board: &Board, job: &Job, group: &Group, node: &'a Node) -> Option<Way<'a>> {
    // Such a volume ties each slot to nodes of its own, and a way is for any slot.
    if !state.may_preempt(job) || group.volumes.values().any(|volume| volume.per_alloc) {
        return None;
    }
    let (mut leaving, mut candidates) = (Vec::new(), Vec::new());
    for alloc in state.live_allocs_on(node.id) {
        let is_stopping = alloc.stop.is_some() || board.holds.is_victim(alloc);
        match (state.priority_as_victim(alloc, job), alloc.stop.map(|stop| stop.reason)) {
            (Some(priority), _) if !is_stopping => candidates.push((priority, &**alloc)),
            (Some(_), _) | (None, Some(StopReason::JobStopped | StopReason::NotNeeded)) => leaving.push(&**alloc),
            // The room of any other that stops is its own successor's first.
            (None, _) => {}
        }
    }
    if leaving.is_empty() && candidates.is_empty() {
        return None;
    }
    let fits = |usage: &Usage| board.fit_beside(usage, node, group, 0).is_ok();
    let mut usage = board.usage(state, node.id).clone();
    leaving.iter().chain(candidates.iter().map(|(_, alloc)| alloc)).for_each(|alloc| vacate(&mut usage, alloc));
    if !fits(&usage) {
        return None;
    }
    // With all of them gone, each is let back in if it can be: the most important, largest and oldest first.
    candidates.sort_by_key(|(priority, alloc)| (Reverse((*priority, size(alloc.resources))), alloc.created.index));
    candidates.retain(|(_, alloc)| {
        usage.resources = usage.resources + alloc.resources;
        usage.ports.extend(alloc.ports.iter().map(|assigned| assigned.port));
        let must_go = !fits(&usage);
        if must_go {
            vacate(&mut usage, alloc);
        }
        must_go
    });
    (!leaving.is_empty() || !candidates.is_empty()).then_some(Way { node, victims: candidates })
}

impl<'a> Draft<'a> {
    /// Lets the job have the room that was held for it, on the nodes that this look will see to.
    pub fn release_holds(&mut self, only: Option<&BTreeSet<NodeId>>) {
        self.released = self.board.holds.release(&self.job.spec.key(), only);
    }

    /// Room that it has not used stays held while it makes way, as when its victims have ended and its own forerunner
    /// has not. Gives the nodes on which others may now have a chance.
    pub fn settle_holds(&mut self, outcome: &Outcome) -> Vec<NodeId> {
        let (mut released, key) = (std::mem::take(&mut self.released), self.job.spec.key());
        let goes_on = outcome.making_way && self.job.stopped.is_none();
        if !goes_on {
            // This look may have seen only some nodes, and no other need come.
            released.extend(self.board.holds.release(&key, None));
        }
        let mut nodes: Vec<_> = released.keys().copied().collect();
        released.into_values().flatten().filter(|_| goes_on).for_each(|hold| self.board.holds.add(hold));
        nodes.retain(|node| self.board.holds.on(*node).iter().all(|hold| hold.job != key));
        nodes
    }

    /// For the next allocation of the group on the node: the one that victims there were told, or a new one.
    pub fn id_for(&mut self, group: &GroupName, node: NodeId) -> AllocId {
        let held = self.released.get_mut(&node);
        let promised = held.and_then(|holds| Some(holds.remove(holds.iter().position(|hold| hold.group == *group)?)));
        promised.map_or_else(|| self.rng.u128(..).into(), |hold| hold.successor)
    }

    fn way_on(&self, group: &Group, node: &'a Node) -> Option<Way<'a>> {
        let suits = node.closed_to_work().is_none() && self.objection(group, node).is_none();
        suits.then(|| way(self.state, self.board, &self.job.spec, group, node))?
    }

    fn clear(&mut self, group: &Group, Way { node, victims }: Way) {
        let successor = self.id_for(&group.name, node.id);
        for (_, victim) in victims {
            self.board.holds.add_victim(victim);
            self.steps.push(Step::Preempt { victim: victim.id, successor });
        }
        self.crowding.count(&group.name, node, 1);
        self.board.holds.add(Hold {
            job: self.job.spec.key(),
            group: group.name.clone(),
            node: node.id,
            successor,
            resources: group.resources(),
            static_ports: group.exclusive_ports().filter_map(|port| port.fixed).collect(),
        });
    }

    /// Whether room is being made on the node for one of the group.
    pub fn preempt_on(&mut self, group: &Group, node: &'a Node) -> bool {
        self.way_on(group, node).map(|way| self.clear(group, way)).is_some()
    }
}

/// For a job that asks for a count. The replicas for which room is being made are no longer missing.
pub(crate) fn make_way(draft: &mut Draft, outcome: &mut Outcome) {
    let (state, job) = (draft.state, draft.job);
    // What the job's own unwanted allocations are about to free may be enough.
    if outcome.missing.is_empty() || draft.clearing || !state.may_preempt(&job.spec) {
        return;
    }
    for group in &job.spec.groups {
        let Some(missing) = outcome.missing.get_mut(&group.name) else { continue };
        // Then it waits for something that more room would not bring.
        if state.nodes().values().any(|node| draft.fit(group, node).is_ok()) {
            continue;
        }
        let outgrown = outcome.outgrown.iter().filter_map(|id| state.allocs().get(*id));
        let outgrown: Vec<_> =
            outgrown.filter(|old| old.group == group.name).filter_map(|old| draft.room_of(old)).collect();
        // Room for the present version may not do for the one that a rollout holds back.
        let wanted = missing.saturating_sub(outcome.missing_earlier.get(&group.name).copied().unwrap_or(0));
        let mut left = wanted;
        // A successor has the room of its forerunner too, if it stays on that node.
        for old in outgrown {
            draft.give_back(&old);
            if left > 0 && draft.preempt_on(group, old.node) {
                draft.crowding.count(&group.name, old.node, -1);
                left -= 1;
            }
            draft.take(&old);
        }
        left -= make_room(draft, group, left);
        outcome.making_way |= left < wanted;
        *missing -= wanted - left;
    }
    outcome.missing.retain(|_, missing| *missing > 0);
}

/// Gives how many of the `wanted` replicas will have room.
fn make_room(draft: &mut Draft, group: &Group, wanted: u32) -> u32 {
    let (state, mut replicas) = (draft.state, BTreeMap::new());
    let present = state.present_allocs_of(&draft.job.spec.key()).filter(|it| it.group == group.name && it.fills_slot());
    let placed = draft.steps.iter().filter_map(Step::placement).filter(|it| it.group == group.name).map(|it| it.node);
    present.map(|alloc| alloc.node).chain(placed).for_each(|node| *replicas.entry(node).or_default() += 1);
    let mut ranking = Ranking::new(draft, group, &replicas);
    let ways = state.nodes().values().filter_map(|node| draft.way_on(group, node));
    let mut ways: Vec<_> = ways.map(|way| (ranking.class_of(draft.rules, way.node), way)).collect();

    let mut made = 0;
    while made < wanted {
        let cost = |(class, way): &(usize, Way)| {
            (way.harm(), -ranking.score(*class).total, ranking.replicas_on(way.node.id), way.victims.len(), way.node.id)
        };
        let Some(best) = (0..ways.len()).min_by_key(|at| cost(&ways[*at])) else { break };
        let (class, way) = ways.swap_remove(best);
        let node = way.node;
        // A way on another node may have used up a `distinct_property`.
        if draft.objection(group, node).is_none() {
            draft.clear(group, way);
            ranking.count(node, 1);
            made += 1;
            ways.extend(draft.way_on(group, node).map(|way| (class, way)));
        }
    }
    made
}
