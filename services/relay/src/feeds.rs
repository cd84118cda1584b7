//! Sorts events by the node that they are about.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use drayman_events::{Incarnation, Logged, NodeId};
use drayman_state::{State, slice::Feed};

const WIDE_BURST: usize = 100;
const PAUSE_PER_FEED: Duration = Duration::from_micros(400);
/// So a pause is shorter than an agent waits for news that a heartbeat's answer has told of.
const MOST_COUNTED_FEEDS: usize = 500;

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

    /// For a node that is about to be told where its head is.
    pub fn take_news_of(&mut self, node: NodeId) -> Option<(NodeId, Feed)> {
        self.unsent.remove_entry(&node)
    }

    pub fn has_news(&self) -> bool {
        !self.unsent.is_empty()
    }

    pub fn doubt_all(&mut self, state: &State) {
        self.doubted.extend(state.nodes().values().map(|node| node.id));
    }

    pub fn has_doubts(&self) -> bool {
        !self.doubted.is_empty()
    }

    /// An empty feed for each doubted node, from which it can tell whether it is behind. One with unsent news stays doubted.
    pub fn take_heads(&mut self, state: &State, incarnation: Incarnation) -> Vec<(NodeId, Feed)> {
        let head = |node| (node, Feed { previous: state.slice_head(node, incarnation), items: Vec::new() });
        self.doubted.extract_if(.., |node| !self.unsent.contains_key(node)).map(head).collect()
    }
}

/// How long further news is held back after feeds have gone to so many nodes. A message costs far more than an event in it.
pub(crate) fn pause_after(feeds: usize) -> Option<Duration> {
    (feeds >= WIDE_BURST).then(|| PAUSE_PER_FEED * feeds.min(MOST_COUNTED_FEEDS) as u32)
}

#[cfg(test)]
mod tests {
    use drayman_state::{
        Scope,
        fixtures::{MemoryLog, profile},
    };

    use super::*;

    #[test]
    fn no_head_overtakes_news_that_is_held_back() {
        let (mut log, mut feeds, mut state) = (MemoryLog::default(), Feeds::default(), State::new(Scope::Work));
        let [first, second] = ["a", "b"].map(|name| log.add_node(profile(name)));
        for entry in &log.entries {
            state.apply_with(entry, |state, logged| feeds.observe(state, logged, Incarnation::MIN));
        }
        let nodes = |feeds: Vec<(NodeId, Feed)>| feeds.into_iter().map(|(node, _)| node).collect::<Vec<_>>();
        assert_eq!(nodes(feeds.take_heads(&state, Incarnation::MIN)), []);
        assert!(feeds.take_news_of(first).is_some());
        assert_eq!(nodes(feeds.take_heads(&state, Incarnation::MIN)), [first]);
        assert_eq!(nodes(feeds.take_news()), [second]);
        assert_eq!(nodes(feeds.take_heads(&state, Incarnation::MIN)), [second]);
    }
}
