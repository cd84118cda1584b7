use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use drayman_events::{Event, Filter, Index, Logged, NodeId, NodeProfile, event::NodeRegistered};
use serde::{Deserialize, Serialize};

use crate::Stamp;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub profile: Arc<NodeProfile>,
    pub liveness: Liveness,
    pub liveness_changed: Stamp,
    pub profile_index: Index,
    /// The last event about this node or any of its allocations.
    pub slice_index: Index,
    pub created: Stamp,
    pub modified: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Liveness {
    Ready,
    Down { reason: String },
}

impl Node {
    pub(crate) fn registered(event: &NodeRegistered, at: Stamp) -> Self {
        Self {
            id: event.node,
            profile: Arc::clone(&event.profile.0),
            liveness: Liveness::Ready,
            liveness_changed: at,
            profile_index: at.index,
            slice_index: at.index,
            created: at,
            modified: at,
        }
    }

    /// Applies an event about this node or one of its allocations.
    pub(crate) fn evolve(&mut self, logged: &Logged) {
        let at = Stamp::from(logged);
        self.slice_index = at.index;
        match &logged.event {
            Event::NodeRegistered(event) => {
                (self.profile, self.profile_index) = (Arc::clone(&event.profile.0), at.index)
            }
            Event::NodeDown(event) => {
                (self.liveness, self.liveness_changed) = (Liveness::Down { reason: event.reason.clone() }, at);
            }
            Event::NodeUp(_) => (self.liveness, self.liveness_changed) = (Liveness::Ready, at),
            _ => return,
        }
        self.modified = at;
    }

    pub fn is_ready(&self) -> bool {
        self.liveness == Liveness::Ready
    }

    /// Why the node may be given no new work at all, if that is so.
    pub fn closed_to_work(&self) -> Option<Filter> {
        (!self.is_ready()).then_some(Filter::NodeDown)
    }

    /// The metadata in force.
    pub fn meta(&self) -> BTreeMap<&str, &str> {
        self.profile.static_meta.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
    }

    /// The value of a `node.*`, `attr.*` or `meta.*` name, as written between `${` and `}`.
    pub fn property(&self, name: &str) -> Option<Cow<'_, str>> {
        match name.strip_prefix("meta.") {
            Some(key) => self.profile.static_meta.get(key).map(Cow::from),
            None => self.profile.property(self.id, name),
        }
    }
}
