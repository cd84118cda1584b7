//! One node's share of the state, and the feed that keeps it current.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{
    AllocId, Document, Event, Incarnation, Index, Logged, NodeId,
    codec::{self, DecodeError},
    wire::{self, SliceHead},
};
use serde::{Deserialize, Serialize};

use crate::{Alloc, JobVersion, Node, Stamp, State};

/// The node, its allocations that have not ended, and their job versions.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// The log's, when the slice was fetched. An agent reads this before the rest, so it never changes its form.
    pub format_level: u32,
    pub head: SliceHead,
    /// `None` until the node has registered.
    pub node: Option<Arc<Node>>,
    pub allocs: BTreeMap<AllocId, Arc<Alloc>>,
    pub versions: BTreeMap<Index, Arc<JobVersion>>,
}

/// Consecutive events about one node. With no events, it only says where the head is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Feed {
    /// The node's last event before these.
    pub previous: SliceHead,
    pub items: Vec<FeedItem>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FeedItem {
    pub logged: Logged,
    /// The job version that the event needs, if the node does not hold it.
    pub version: Option<Arc<JobVersion>>,
    /// Those of an allocation that the event places. They follow from allocations that the node may not know.
    pub earlier_disks: Vec<AllocId>,
}

/// Lets feeds from one state encode a job version once, however many nodes it goes to.
#[derive(Debug, Default)]
pub struct EncodedVersions(BTreeMap<Option<Index>, Vec<u8>>);

/// The feed does not continue the slice, which must be fetched whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gap;

impl State {
    pub fn slice_head(&self, node: NodeId, incarnation: Incarnation) -> SliceHead {
        SliceHead { incarnation, index: self.nodes.get(node).map_or(Index::ZERO, |node| node.slice_index) }
    }

    pub fn slice(&self, node: NodeId, incarnation: Incarnation) -> Slice {
        let allocs: BTreeMap<_, _> = self.live_allocs_on(node).map(|alloc| (alloc.id, Arc::clone(alloc))).collect();
        let versions = allocs.values().filter_map(|alloc| self.versions.get(alloc.job_index));
        Slice {
            format_level: self.cluster.format_level,
            head: self.slice_head(node, incarnation),
            node: self.nodes.get(node).cloned(),
            versions: versions.map(|version| (version.job_index, Arc::clone(version))).collect(),
            allocs,
        }
    }

    /// What to send to which node for an event that this state has yet to apply.
    pub fn feed_item(&self, logged: &Logged) -> Option<(NodeId, FeedItem)> {
        let node = logged.event.about().node?;
        let (needed, earlier_disks) = match &logged.event {
            Event::AllocPlaced(event) => (Some(event.job_index), self.earlier_disks(event)),
            Event::AllocUpdated(event) => (Some(event.job_index), Vec::new()),
            _ => (None, Vec::new()),
        };
        let version =
            needed.filter(|index| !self.runs_version_on(node, *index)).and_then(|index| self.versions.get(index));
        Some((node, FeedItem { logged: logged.clone(), version: version.cloned(), earlier_disks }))
    }
}

impl Slice {
    /// Applies what is new in `feed`, and returns those events.
    pub fn follow(&mut self, feed: Feed) -> Result<Vec<Logged>, Gap> {
        let known = self.head.index;
        // A node that the state does not hold has no chain of events, though a purged one may still have allocations.
        let unchained = |item: &FeedItem| {
            item.logged.index > known && (self.node.is_none() || matches!(item.logged.event, Event::NodePurged(_)))
        };
        // After a purge the chain starts again from zero, so news must follow the very event that is known.
        let (old, news) = feed.items.split_at(feed.items.partition_point(|item| item.logged.index <= known));
        let before_news = old.last().map_or(feed.previous.index, |item| item.logged.index);
        if feed.previous.incarnation != self.head.incarnation
            || feed.previous.index > known
            || (!news.is_empty() && before_news != known)
            || feed.items.iter().any(unchained)
        {
            return Err(Gap);
        }
        let news = feed.items.into_iter().filter(|item| item.logged.index > known);
        Ok(news.map(|item| self.evolve(item)).collect())
    }

    /// Whether something up to `head` is missing.
    pub fn lacks(&self, head: SliceHead) -> bool {
        self.head.incarnation != head.incarnation || self.head.index < head.index
    }

    /// Whether the relay's answer shows that the feed will not make this slice current. It was at `asked_at` then.
    pub fn is_adrift(&self, asked_at: Index, relays_head: SliceHead) -> bool {
        self.lacks(relays_head) || relays_head.index < asked_at || self.node.is_none()
    }

    fn evolve(&mut self, FeedItem { logged, version, earlier_disks }: FeedItem) -> Logged {
        let at = Stamp::from(&logged);
        self.head.index = at.index;
        self.versions.extend(version.map(|version| (version.job_index, version)));
        self.node.iter_mut().for_each(|node| Arc::make_mut(node).evolve(&logged));
        if let Event::AllocPlaced(event) = &logged.event {
            self.allocs.insert(event.alloc, Alloc::placed(event, at, [None; 2], earlier_disks).into());
        } else if let Some(alloc) = logged.event.about().alloc.and_then(|id| self.allocs.get_mut(&id)) {
            let (id, earlier) = (alloc.id, alloc.job_index);
            Arc::make_mut(alloc).evolve(&logged, false);
            let is_gone = alloc.has_ended() || matches!(logged.event, Event::AllocCollected(_));
            let keeps_version = alloc.job_index == earlier && !is_gone;
            if is_gone {
                self.allocs.remove(&id);
            }
            if !keeps_version && self.allocs.values().all(|alloc| alloc.job_index != earlier) {
                self.versions.remove(&earlier);
            }
        }
        logged
    }
}

impl FeedItem {
    fn put(&self, out: &mut Vec<u8>, versions: &mut EncodedVersions) {
        let Logged { index, time, actor, cause, event } = &self.logged;
        codec::put(out, &(index, time, actor, cause));
        let encode = || codec::encode(&self.version.clone().map(Document));
        out.extend_from_slice(versions.0.entry(self.version.as_ref().map(|it| it.job_index)).or_insert_with(encode));
        codec::put(out, &self.earlier_disks);
        codec::put_event(out, event);
    }

    fn take(input: &mut &[u8]) -> Result<Self, DecodeError> {
        let (index, time, actor, cause, version, earlier_disks): (_, _, _, _, Option<Document<_>>, _) =
            codec::take(input)?;
        let logged = Logged { index, time, actor, cause, event: codec::take_event(input)? };
        Ok(Self { logged, version: version.map(|version| version.0), earlier_disks })
    }
}

impl Feed {
    /// One message, or several where one would be too large.
    pub fn encode(&self) -> Vec<Vec<u8>> {
        self.encode_with(&mut EncodedVersions::default())
    }

    pub fn encode_with(&self, versions: &mut EncodedVersions) -> Vec<Vec<u8>> {
        let mut messages = Vec::new();
        let (mut message, mut previous) = (wire::encode(&self.previous), self.previous);
        for item in &self.items {
            if message.len() >= wire::TARGET_MESSAGE_BYTES {
                messages.push(std::mem::replace(&mut message, wire::encode(&previous)));
            }
            item.put(&mut message, versions);
            previous.index = item.logged.index;
        }
        messages.push(message);
        messages
    }

    pub fn decode(mut message: &[u8]) -> Result<Self, DecodeError> {
        let (previous, mut items) = (wire::take(&mut message)?, Vec::new());
        while !message.is_empty() {
            items.push(FeedItem::take(&mut message)?);
        }
        Ok(Self { previous, items })
    }
}
