//! Chooses nodes for a group that has affinities or spreads: by score, and then as [`crate::placer`] does.
//!
//! Nodes that always score alike form a class. They are sorted into classes once, and a placement then costs one score
//! for each class, so twenty racks cost the same however many nodes they hold.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{NodeId, job::Group};
use drayman_state::{
    Node,
    suitability::{Rules, Spreading},
};

use crate::{
    board::Rank,
    draft::{Draft, Room},
};

#[derive(Clone)]
pub(crate) struct Ranking<'g> {
    group: &'g Group,
    spreading: Spreading,
    classes: Vec<Class>,
    numbers: BTreeMap<Traits, usize>,
    replicas: BTreeMap<NodeId, u32>,
}

/// All that a node's score depends on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Traits {
    affinity: i64,
    /// One for each spread.
    buckets: Vec<usize>,
}

#[derive(Clone)]
struct Class {
    traits: Traits,
    /// By their replicas, then from the fullest.
    nodes: BTreeSet<(u32, Rank)>,
}

/// What one more replica is worth on a node.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Score {
    pub total: i64,
    /// The spreads' part of it.
    spread: i64,
}

impl<'g> Ranking<'g> {
    /// `replicas` is how many the group already has on each node.
    pub fn new(draft: &Draft, group: &'g Group, replicas: &BTreeMap<NodeId, u32>) -> Self {
        let (classes, numbers) = Default::default();
        let spreading = Spreading::new(&draft.job.spec, group);
        let mut ranking = Self { group, spreading, classes, numbers, replicas: BTreeMap::new() };
        for (node, replicas) in replicas.iter().filter_map(|(id, replicas)| Some((draft.node(*id)?, *replicas))) {
            // Those are about to leave, and would keep their own replacements out of their rack.
            if node.drain.is_none() {
                ranking.count(node, replicas.cast_signed());
            }
        }
        let ranks = std::iter::successors(draft.board.next(group.resources(), None), |rank| {
            draft.board.next(group.resources(), Some(*rank))
        });
        ranks.filter_map(|rank| draft.node(rank.1)).for_each(|node| ranking.offer(draft, node));
        ranking
    }

    fn offer(&mut self, draft: &Draft, node: &Node) {
        let (class, replicas) = (self.class_of(draft.rules, node), self.replicas_on(node.id));
        self.classes[class].nodes.insert((replicas, draft.board.rank(draft.state, node)));
    }

    pub fn replicas_on(&self, node: NodeId) -> u32 {
        self.replicas.get(&node).copied().unwrap_or(0)
    }

    pub fn class_of(&mut self, rules: &Rules, node: &Node) -> usize {
        let buckets = self.spreading.spreads().map(|spread| self.spreading.bucket(spread, node)).collect();
        *self.numbers.entry(Traits { affinity: rules.affinity(self.group, node), buckets }).or_insert_with_key(
            |traits| {
                self.classes.push(Class { traits: traits.clone(), nodes: BTreeSet::new() });
                self.classes.len() - 1
            },
        )
    }

    /// Counts replicas in, or out if `change` is negative.
    pub fn count(&mut self, node: &Node, change: i32) {
        self.spreading.spreads().for_each(|spread| self.spreading.count(spread, node, change.into()));
        let replicas = self.replicas.entry(node.id).or_default();
        *replicas = replicas.saturating_add_signed(change);
    }

    fn by_spread(&self, class: usize) -> impl Iterator<Item = i64> {
        let buckets = self.classes[class].traits.buckets.iter().enumerate();
        buckets.map(|(spread, bucket)| self.spreading.score(spread, *bucket))
    }

    pub fn score(&self, class: usize) -> Score {
        let spread = self.by_spread(class).sum();
        Score { total: self.classes[class].traits.affinity * self.spreading.unit() + spread, spread }
    }

    /// The attribute whose spread gains most if a replica goes from one class to the other.
    pub fn gainer(&self, from: usize, to: usize) -> &str {
        let gains = self.by_spread(to).zip(self.by_spread(from)).map(|(after, before)| after - before);
        gains.enumerate().max_by_key(|(_, gain)| *gain).map_or("", |(spread, _)| self.spreading.attribute(spread))
    }

    /// Finds room and takes it, but does not count the replica. `avoid` is chosen only if nothing else will do.
    /// With a score `to_beat`, the node must be better both in all and by the spreads alone.
    pub fn find_room<'a>(
        &mut self,
        draft: &mut Draft<'a>,
        avoid: Option<NodeId>,
        to_beat: Option<Score>,
    ) -> Option<Room<'a>> {
        let mut avoided = None;
        let room = loop {
            let Some(id) = self.pop_best(to_beat) else { break draft.fit(self.group, avoided.take()?).ok()? };
            if Some(id) == avoid {
                avoided = draft.node(id);
            } else if let Some(room) = draft.node(id).and_then(|node| draft.fit(self.group, node).ok()) {
                break room;
            }
        };
        avoided.into_iter().for_each(|node| self.offer(draft, node));
        draft.take(&room);
        Some(room)
    }

    /// Counts in the replica that [`Ranking::find_room`] found room for.
    pub fn settle(&mut self, draft: &Draft, room: &Room) {
        self.count(room.node, 1);
        self.offer(draft, room.node);
    }

    fn pop_best(&mut self, to_beat: Option<Score>) -> Option<NodeId> {
        let contender = |(number, class): (usize, &Class)| {
            let (first, score) = (class.nodes.first()?, self.score(number));
            let is_better = to_beat.is_none_or(|other| score.total > other.total && score.spread > other.spread);
            is_better.then_some((-score.total, *first, number))
        };
        let (.., best) = self.classes.iter().enumerate().filter_map(contender).min()?;
        self.classes[best].nodes.pop_first().map(|(_, (_, node))| node)
    }
}
