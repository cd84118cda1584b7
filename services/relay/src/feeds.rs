//! Sorts events by the node that they are about.

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{Incarnation, Logged, NodeId};
use drayman_state::{State, slice::Feed};

#[derive(Debug, Default)]
pub struct Feeds {
    unsent: BTreeMap<NodeId, Feed>,
    /// Nodes that may have missed something without being able to tell.
    doubted: BTreeSet<NodeId>,
}

impl Feeds {
    /// `state` has yet to apply the event.
    pub fn observe(&mut self, state: &State, logged: &Logged, incarnation: Incarnation) {
        let Some((node, item)) = state.feed_item(logged) else { return };
        let empty = || Feed { previous: state.slice_head(node, incarnation), items: Vec::new() };
        self.unsent.entry(node).or_insert_with(empty).items.push(item);
        self.doubted.insert(node);
    }

    pub fn take_news(&mut self) -> Vec<(NodeId, Feed)> {
        std::mem::take(&mut self.unsent).into_iter().collect()
    }

    pub fn doubt_all(&mut self, state: &State) {
        self.doubted.extend(state.nodes().values().map(|node| node.id));
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// An empty feed for each doubted node, from which it can tell whether it is behind.
    pub fn take_heads(&mut self, state: &State, incarnation: Incarnation) -> Vec<(NodeId, Feed)> {
        let head = |node| (node, Feed { previous: state.slice_head(node, incarnation), items: Vec::new() });
        std::mem::take(&mut self.doubted).into_iter().map(head).collect()
    }
}
