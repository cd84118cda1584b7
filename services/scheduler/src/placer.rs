//! Chooses nodes for one group: the one with the fewest of its replicas, and among those the fullest.
//!
//! Nodes are drawn from the board only until one without a replica turns up, so the cost follows the number of
//! replicas and not the size of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{
    AllocId, NodeId,
    job::{DiskHandover, Group},
};

use crate::{
    board::Rank,
    draft::{Draft, Room},
    ranking::Ranking,
};

#[derive(Clone)]
pub(crate) struct Placer<'g> {
    group: &'g Group,
    replicas: BTreeMap<NodeId, u32>,
    candidates: BTreeSet<(u32, Rank)>,
    drawn: Option<Rank>,
    /// It chooses instead if the group has affinities or spreads. Made for the first placement.
    ranking: Option<Ranking<'g>>,
}

impl<'g> Placer<'g> {
    /// `replicas` is how many the group already has on each node.
    pub fn new(group: &'g Group, replicas: BTreeMap<NodeId, u32>) -> Self {
        Self { group, replicas, candidates: BTreeSet::new(), drawn: None, ranking: None }
    }

    /// Finds room and takes it. `avoid` is chosen only if nothing else will do.
    pub fn take_room<'a>(&mut self, draft: &mut Draft<'a>, avoid: Option<NodeId>) -> Option<Room<'a>> {
        if self.ranking.is_some() || draft.rules.has_preferences(self.group) {
            let ranking = self.ranking.get_or_insert_with(|| Ranking::new(draft, self.group, &self.replicas));
            return ranking.find_room(draft, avoid, None).inspect(|room| ranking.settle(draft, room));
        }
        let mut avoided = None;
        let room = loop {
            let Some((replicas, rank)) = self.best(draft) else {
                break avoided.take().and_then(|(_, (_, id))| draft.fit(self.group, draft.node(id)?).ok())?;
            };
            if Some(rank.1) == avoid {
                avoided = Some((replicas, rank));
            } else if let Some(room) = draft.node(rank.1).and_then(|node| draft.fit(self.group, node).ok()) {
                break room;
            }
        };
        self.candidates.extend(avoided);
        draft.take(&room);
        let replicas = self.replicas.entry(room.node.id).or_default();
        *replicas += 1;
        self.candidates.insert((*replicas, draft.board.rank(draft.state, room.node)));
        Some(room)
    }

    /// The same for a replica that has data: a volume of its own, or a sticky disk where its forerunner ran.
    pub fn take_room_for<'a>(
        &mut self,
        draft: &mut Draft<'a>,
        (slot, replaces): (u32, Option<AllocId>),
        avoid: Option<NodeId>,
    ) -> Option<Room<'a>> {
        let group = self.group;
        let is_sticky = group.disk_handover != DiskHandover::Nothing;
        if !is_sticky && !group.volumes.values().any(|volume| volume.per_alloc || volume.sticky) {
            return self.take_room(draft, avoid);
        }
        let forerunner = replaces.filter(|_| is_sticky).and_then(|id| draft.state.allocs().get(id));
        // One that has not started may have left the disk with its own forerunner.
        let earlier = forerunner.filter(|it| !it.has_started()).and_then(|it| it.disk_sources().last());
        let earlier = earlier.and_then(|id| draft.state.allocs().get(id)).filter(|it| it.has_started());
        let homes = [earlier, forerunner].map(|alloc| draft.node(alloc?.node));
        let unplaced = draft.sought.insert(group.name.clone(), slot);
        let at_home = homes.into_iter().find_map(|node| draft.fit(group, node?).ok()).inspect(|room| draft.take(room));
        // Afresh, since a node that does not suit this replica may suit the next.
        let room = at_home.or_else(|| Self::new(group, self.replicas.clone()).take_room(draft, avoid));
        match unplaced {
            Some(earlier) => _ = draft.sought.insert(group.name.clone(), earlier),
            None if room.is_some() => _ = draft.sought.remove(&group.name),
            None => {}
        }
        room.inspect(|room| *self.replicas.entry(room.node.id).or_default() += 1)
    }

    fn best(&mut self, draft: &Draft) -> Option<(u32, Rank)> {
        while self.candidates.first().is_none_or(|(replicas, _)| *replicas > 0)
            && let Some(rank) = draft.board.next(self.group.resources(), self.drawn)
        {
            self.drawn = Some(rank);
            self.candidates.insert((self.replicas.get(&rank.1).copied().unwrap_or(0), rank));
        }
        self.candidates.pop_first()
    }
}
