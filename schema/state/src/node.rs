//! A node has independent properties: membership, liveness, whether it may be given work, and pressure.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use drayman_events::{
    Actor, Breach, Departure, Event, Filter, Index, Logged, NodeId, NodeProfile, PressureSignal, Relief, Timestamp,
};
use serde::{Deserialize, Serialize};

use crate::{Drain, DrainEnding, PastDrain, Stamp};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub id: NodeId,
    pub profile: Arc<NodeProfile>,
    /// Set at run time. `None` hides a static key.
    pub dynamic_meta: BTreeMap<String, Option<String>>,
    /// Read these two through [`Node::membership`].
    pub removal: Option<Removal>,
    pub departure: Option<Departure>,
    pub liveness: Liveness,
    /// When it last came within reach or went out of it.
    pub liveness_changed: Stamp,
    /// The operator's word alone. It outlasts every absence.
    pub eligible: bool,
    pub eligibility_changed: Stamp,
    /// Why its own health command fails, if it does.
    pub health_problem: Option<String>,
    pub health_changed: Stamp,
    pub drain: Option<Drain>,
    pub last_drain: Option<PastDrain>,
    /// What it is short of.
    pub pressure: BTreeMap<PressureSignal, Pressure>,
    /// Since when it has been closed to work, if it is.
    pub closed_since: Option<Index>,
    pub profile_index: Index,
    /// Since when a restored log has waited for its agent to say what it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recount_owed: Option<Stamp>,
    /// The last event about this node or any of its allocations.
    pub slice_index: Index,
    pub created: Stamp,
    pub modified: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Liveness {
    Ready,
    /// Silent, with work that asks to be waited for.
    Disconnected {
        reason: String,
        until: Timestamp,
    },
    /// `held` by an outside verdict, whatever its heartbeats say.
    Down {
        reason: String,
        held: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pressure {
    /// The reading that began it.
    pub breach: Breach,
    pub started: Stamp,
    /// What came of the last clean-up.
    pub relief: Option<(Relief, Stamp)>,
}

impl Pressure {
    pub(crate) fn latest_index(&self) -> Index {
        self.relief.as_ref().map_or(self.started, |(_, at)| *at).index
    }
}

/// The tombstone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Removal {
    pub by: Actor,
    pub at: Stamp,
    pub reason: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Membership<'a> {
    Member,
    Left(Departure),
    Removed(&'a Removal),
}

impl Node {
    /// A ready, eligible member.
    pub fn new(id: NodeId, profile: Arc<NodeProfile>, at: Stamp) -> Self {
        Self {
            id,
            profile,
            dynamic_meta: BTreeMap::new(),
            removal: None,
            departure: None,
            liveness: Liveness::Ready,
            liveness_changed: at,
            eligible: true,
            eligibility_changed: at,
            health_problem: None,
            health_changed: at,
            drain: None,
            last_drain: None,
            pressure: BTreeMap::new(),
            closed_since: None,
            profile_index: at.index,
            recount_owed: None,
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
            Event::NodeRecounted(_) => self.recount_owed = None,
            Event::NodeMetaSet(event) => _ = self.dynamic_meta.insert(event.key.clone(), Some(event.value.clone())),
            Event::NodeMetaUnset(event) if event.hides_static => _ = self.dynamic_meta.insert(event.key.clone(), None),
            Event::NodeMetaUnset(event) => _ = self.dynamic_meta.remove(&event.key),
            Event::NodeMetaReset(event) => _ = self.dynamic_meta.remove(&event.key),

            Event::NodeDown(event) => {
                self.set_liveness(Liveness::Down { reason: event.reason.clone(), held: event.held }, at)
            }
            Event::NodeDisconnected(event) => {
                self.set_liveness(Liveness::Disconnected { reason: event.reason.clone(), until: event.until }, at);
            }
            Event::NodeUp(_) => self.set_liveness(Liveness::Ready, at),
            Event::NodeVerdictLifted(_) => {
                if let Liveness::Down { held, .. } = &mut self.liveness {
                    *held = false;
                }
            }

            Event::NodeLeft(event) => (self.departure, self.liveness_changed) = (Some(event.why), at),
            Event::NodeJoined(_) => (self.departure, self.liveness_changed) = (None, at),
            Event::NodeRemoved(event) => {
                self.removal = Some(Removal { by: logged.actor.clone(), at, reason: event.reason.clone() })
            }
            Event::NodeReadmitted(_) => self.removal = None,
            // Only a tombstone gets this far.
            Event::NodePurged(_) => (self.dynamic_meta, self.eligible, self.last_drain) = (BTreeMap::new(), true, None),

            Event::NodeEligibilityChanged(event) => (self.eligible, self.eligibility_changed) = (event.eligible, at),
            Event::NodeHealthChanged(event) => (self.health_problem, self.health_changed) = (event.problem.clone(), at),
            Event::NodeDrainStarted(event) => {
                self.drain = Some(Drain::started(event, &logged.actor, at, self.drain.take()))
            }
            Event::NodeDrainCompleted(_) => self.end_drain(DrainEnding::Completed, at),
            Event::NodeDrainCanceled(_) => self.end_drain(DrainEnding::Canceled, at),
            Event::NodeDrainAbandoned(_) => self.end_drain(DrainEnding::Abandoned, at),

            Event::NodePressureStarted(event) => {
                self.pressure.insert(event.breach.signal, Pressure { breach: event.breach, started: at, relief: None });
            }
            Event::NodePressureEnded(event) => _ = self.pressure.remove(&event.signal),
            Event::NodeReclaimed(event) => {
                self.pressure
                    .entry(event.before.signal)
                    .and_modify(|pressure| pressure.relief = Some((event.after.clone(), at)));
            }
            _ => return,
        }
        self.closed_since = self.closed_to_work().map(|_| self.closed_since.unwrap_or(at.index));
        self.modified = at;
    }

    pub(crate) fn ask_for_recount(&mut self, at: Stamp) {
        self.recount_owed = Some(at);
        self.closed_since.get_or_insert(at.index);
    }

    fn set_liveness(&mut self, liveness: Liveness, at: Stamp) {
        (self.liveness, self.liveness_changed) = (liveness, at);
    }

    fn end_drain(&mut self, ending: DrainEnding, ended: Stamp) {
        self.last_drain = self.drain.take().map(|drain| PastDrain { drain, ending, ended });
    }

    pub fn membership(&self) -> Membership<'_> {
        match (&self.removal, self.departure) {
            (Some(removal), _) => Membership::Removed(removal),
            (None, Some(why)) => Membership::Left(why),
            (None, None) => Membership::Member,
        }
    }

    /// Whether its agent can be counted on to do as it is told, and to report.
    pub fn is_ready(&self) -> bool {
        self.liveness == Liveness::Ready && self.departure.is_none()
    }

    pub fn is_held_down(&self) -> bool {
        matches!(self.liveness, Liveness::Down { held: true, .. })
    }

    /// Why the node may be given no new work at all, if that is so.
    pub fn closed_to_work(&self) -> Option<Filter> {
        match self.membership() {
            Membership::Removed(_) => Some(Filter::NodeRemoved),
            Membership::Left(_) => Some(Filter::NodeLeft),
            Membership::Member if !self.is_ready() => Some(Filter::NodeDown),
            Membership::Member if self.drain.is_some() => Some(Filter::Draining),
            Membership::Member if !self.eligible => Some(Filter::Ineligible),
            Membership::Member if self.health_problem.is_some() => Some(Filter::Unhealthy),
            Membership::Member if self.recount_owed.is_some() => Some(Filter::Uncounted),
            Membership::Member => self.pressure.keys().next().copied().map(Filter::Pressure),
        }
    }

    /// The metadata in force.
    pub fn meta(&self) -> BTreeMap<&str, &str> {
        let keys = self.profile.static_meta.keys().chain(self.dynamic_meta.keys());
        keys.filter_map(|key| Some((key.as_str(), self.meta_value(key)?))).collect()
    }

    pub(crate) fn meta_value(&self, key: &str) -> Option<&str> {
        self.dynamic_meta.get(key).map_or_else(|| self.profile.static_meta.get(key), Option::as_ref).map(String::as_str)
    }

    /// The value of a `node.*`, `attr.*` or `meta.*` name, as written between `${` and `}`.
    pub fn property(&self, name: &str) -> Option<Cow<'_, str>> {
        match name.strip_prefix("meta.") {
            Some(key) => self.meta_value(key).map(Cow::from),
            None => self.profile.property(self.id, name),
        }
    }
}
