//! Chooses nodes for one group: the one with the fewest of its replicas, and among those the fullest.
//!
//! Nodes are drawn from the board only until one without a replica turns up, so the cost follows the number of
//! replicas and not the size of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{NodeId, job::Group};

use crate::{
    board::Rank,
    draft::{Draft, Room},
};

#[derive(Clone)]
pub(crate) struct Placer<'g> {
    group: &'g Group,
    replicas: BTreeMap<NodeId, u32>,
    candidates: BTreeSet<(u32, Rank)>,
    drawn: Option<Rank>,
}

impl<'g> Placer<'g> {
    /// `replicas` is how many the group already has on each node.
    pub fn new(group: &'g Group, replicas: BTreeMap<NodeId, u32>) -> Self {
        Self { group, replicas, candidates: BTreeSet::new(), drawn: None }
    }

    /// Finds room and takes it. `avoid` is chosen only if nothing else will do.
    pub fn take_room<'a>(&mut self, draft: &mut Draft<'a>, avoid: Option<NodeId>) -> Option<Room<'a>> {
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
