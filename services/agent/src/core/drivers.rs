//! Keeps the drivers' part of the profile true, without following a flapping driver into the log.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{DriverHealth, NodeProfile, Span};

use super::{Core, Notice, Now, Steady, alloc::bounded};

/// How long news must hold after one recent change. It doubles with each further change.
const FIRST_PATIENCE: Span = Span::from_secs(1);
const MAX_PATIENCE: Span = Span::from_secs(300);
/// Changes further apart than this have nothing to do with each other.
const CALM: Span = Span::from_secs(600);

/// What a driver says of itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DriverState {
    pub health: DriverHealth,
    /// Under their full names.
    pub attributes: BTreeMap<String, String>,
}

impl DriverState {
    pub fn enter(&self, name: &str, profile: &mut NodeProfile) {
        let description = bounded(self.health.description.clone());
        profile.drivers.insert(name.to_owned(), DriverHealth { description, ..self.health });
        profile.attributes.extend(self.attributes.clone());
        if profile.has_driver(name) {
            profile.attributes.insert(format!("driver.{name}"), "1".to_owned());
        } else {
            profile.attributes.remove(&format!("driver.{name}"));
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct DriverHistory {
    /// Every attribute that it has had.
    attributes: BTreeSet<String>,
    /// What it says now, and since when.
    latest: Option<(DriverState, Steady)>,
    recent_changes: u32,
    changed_at: Steady,
}

impl DriverHistory {
    fn patience(&mut self, now: Steady) -> Span {
        if self.changed_at + CALM <= now {
            self.recent_changes = 0;
        }
        let doublings = self.recent_changes.checked_sub(1);
        doublings.map_or(Span::ZERO, |doublings| FIRST_PATIENCE.times(1 << doublings.min(16)).min(MAX_PATIENCE))
    }
}

impl Core {
    /// Call this again and again. The loss of a driver is told at once, and other news once it has held for a while.
    pub fn fingerprinted(&mut self, name: &str, state: DriverState, now: Now) {
        // Registering would cancel the drain.
        if self.shutdown.is_some() {
            return;
        }
        let history = self.drivers.entry(name.to_owned()).or_default();
        let mut profile = NodeProfile::clone(&self.node.profile);
        profile.attributes.retain(|key, _| !history.attributes.contains(key));
        state.enter(name, &mut profile);
        history.attributes.extend(state.attributes.keys().cloned());
        let since = history.latest.take().filter(|(latest, _)| *latest == state).map_or(now.steady, |(_, since)| since);
        history.latest = Some((state, since));

        let (was_usable, is_usable) = (self.node.profile.has_driver(name), profile.has_driver(name));
        let has_held = since + history.patience(now.steady) <= now.steady;
        if profile == *self.node.profile || !(has_held || (was_usable && !is_usable)) {
            return;
        }
        (history.recent_changes, history.changed_at) = (history.recent_changes.saturating_add(1), now.steady);
        match (was_usable, is_usable) {
            (true, false) => {
                self.context.say(Notice::DriverLost(name.to_owned(), profile.drivers[name].description.clone()))
            }
            (false, true) => self.context.say(Notice::DriverFound(name.to_owned())),
            (true, true) | (false, false) => {}
        }
        Arc::make_mut(&mut self.node).profile = profile.into();
        self.register_again(was_usable && !is_usable);
    }
}
