//! Wakes the blocking queries that an event may concern, and no others.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use drayman_events::{Event, JobKey, NodeId};
use drayman_state::{Alloc, State};
use tokio::sync::watch;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Topic {
    /// Any job, with its evaluations and allocations.
    Jobs,
    Evals,
    Allocs,
    Nodes,
    /// One job, with its evaluations and allocations.
    Job(JobKey),
    /// One node, with its allocations.
    Node(NodeId),
    /// The service catalogue.
    Services,
    /// Tokens and policies.
    Access,
    Variables,
    /// Variables and the catalogue, which templates read.
    Lookups,
    /// The same, and the nodes.
    LookupsOfNodes,
    Everything,
    /// For a result that no event changes.
    Nothing,
}

/// Every event adds several, so the hash must be quick.
pub type TopicSet = HashSet<Topic, foldhash::fast::RandomState>;

impl Topic {
    /// Adds the topics of `event`, which has yet to be applied to `state`.
    pub fn gather(state: &State, event: &Event, topics: &mut TopicSet) {
        let about = event.about();
        topics.insert(Self::Everything);
        topics.extend(about.node.map(Self::Node));
        if state.bears_on_catalogue(event) {
            topics.extend([Self::Lookups, Self::Services]);
        }
        let job = about.job.map(|(namespace, id)| JobKey::new(namespace, id));
        if let Some(job) = &job {
            let table = if about.alloc.is_some() { Self::Allocs } else { Self::Evals };
            topics.extend([Self::Jobs, Self::Job(job.clone()), table]);
            // A parent's summary counts its children.
            topics.extend(job.id.parent().map(|parent| Self::Job(JobKey::new(&job.namespace, &parent))));
        }
        // A removed node leaves the list with the last of its work.
        let is_removed = |node| state.nodes().get(node).is_some_and(|node| node.removal.is_some());
        topics.extend(about.node.filter(|node| job.is_none() || is_removed(*node)).map(|_| Self::Nodes));

        // An allocation's view also shows something of its successor, its node and its job.
        let touch = |alloc: &Arc<Alloc>| {
            topics.extend([Self::Allocs, Self::Jobs, Self::Job(alloc.job.clone()), Self::Node(alloc.node)]);
        };
        let (node, job) = (about.node.into_iter(), job.iter());
        match event {
            Event::AllocPlaced(placed) => {
                placed.replaces.and_then(|id| state.allocs().get(id)).into_iter().for_each(touch)
            }
            Event::AllocCollected(collected) => {
                let successor = state.allocs().get(collected.alloc).and_then(|alloc| alloc.replaced_by);
                successor.and_then(|id| state.allocs().get(id)).into_iter().for_each(touch);
            }
            Event::NodeMetaSet(_) | Event::NodeMetaUnset(_) | Event::NodeMetaReset(_) => {
                node.flat_map(|node| state.live_allocs_on(node)).for_each(touch);
            }
            Event::NodeRegistered(_) | Event::NodeRemoved(_) | Event::NodeReadmitted(_) | Event::NodePurged(_) => {
                node.flat_map(|node| state.allocs_on(node)).for_each(touch);
            }
            Event::JobRegistered(_) | Event::JobStopped(_) => {
                job.flat_map(|job| state.present_allocs_of(job)).filter(|it| it.follow_up.is_some()).for_each(touch);
            }
            Event::NodePoolApplied(_) | Event::NodePoolDeleted(_) => _ = topics.insert(Self::Nodes),
            Event::JobCollected(_) => job.flat_map(|job| state.allocs_of(job)).for_each(touch),
            Event::VariableWritten(_) | Event::VariableDeleted(_) => topics.extend([Self::Variables, Self::Lookups]),
            Event::PolicyApplied(_)
            | Event::PolicyDeleted(_)
            | Event::TokenCreated(_)
            | Event::TokenUpdated(_)
            | Event::TokenDeleted(_) => _ = topics.insert(Self::Access),
            _ => {}
        }
        if topics.contains(&Self::Lookups) || topics.contains(&Self::Nodes) {
            topics.insert(Self::LookupsOfNodes);
        }
    }
}

/// Holds a topic only while somebody waits on it.
#[derive(Debug, Default)]
pub struct Topics(Mutex<HashMap<Topic, watch::Sender<()>>>);

#[derive(Debug)]
pub struct Subscription<'a> {
    topics: &'a Topics,
    topic: Topic,
    changes: watch::Receiver<()>,
}

impl Topics {
    fn lock(&self) -> MutexGuard<'_, HashMap<Topic, watch::Sender<()>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn subscribe(&self, topic: Topic) -> Subscription<'_> {
        let changes = self.lock().entry(topic.clone()).or_default().subscribe();
        Subscription { topics: self, topic, changes }
    }

    pub fn wake(&self, changed: impl Iterator<Item = Topic>) {
        let waiting = self.lock();
        changed.filter_map(|topic| waiting.get(&topic)).for_each(|waiters| waiters.send_replace(()));
    }
}

impl Subscription<'_> {
    pub async fn changed(&mut self) {
        _ = self.changes.changed().await;
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut waiting = self.topics.lock();
        // Let go under the lock, or two that leave together would each count the other.
        self.changes = watch::channel(()).1;
        if waiting.get(&self.topic).is_some_and(watch::Sender::is_closed) {
            waiting.remove(&self.topic);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_topic_wakes_only_its_own_waiters_and_is_forgotten_with_the_last() {
        let topics = Topics::default();
        let [gone, mut nodes, mut jobs] = [Topic::Nodes, Topic::Nodes, Topic::Jobs].map(|it| topics.subscribe(it));
        drop(gone);
        topics.wake([Topic::Nodes].into_iter());
        assert_eq!((nodes.changed().now_or_never(), jobs.changed().now_or_never()), (Some(()), None));
        drop((nodes, jobs));
        assert!(topics.lock().is_empty());
    }
}
