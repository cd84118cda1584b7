//! The service catalogue. An allocation holds what its node has registered. Whether that is listed follows from the
//! node's liveness, so a node that returns has nothing to register again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_events::{
    AllocId, Departure, Event, Index, Logged, Namespace, Timestamp,
    catalogue::{CheckResult, Instance},
    job::CheckStatus,
};
use serde::{Deserialize, Serialize};

use crate::{Alloc, Liveness, Node, Scope, Stamp, State};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub instance: Instance,
    /// By an operator.
    pub is_deleted: bool,
    /// By the check's ID.
    pub streaks: BTreeMap<String, Streak>,
    pub created: Stamp,
    pub modified: Stamp,
}

/// Since when, by the log's clock, a check has been as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Streak {
    pub passing: Option<Timestamp>,
    pub passing_or_warning: Option<Timestamp>,
}

impl Streak {
    fn after(self, check: &CheckResult, now: Timestamp) -> Self {
        let passes = check.status == Some(CheckStatus::Passing);
        let warns = check.status == Some(CheckStatus::Warning);
        Self {
            passing: passes.then(|| self.passing.unwrap_or(now)),
            passing_or_warning: (passes || warns).then(|| self.passing_or_warning.unwrap_or(now)),
        }
    }
}

/// An instance in the catalogue, whatever its health.
#[derive(Debug, Clone, Copy)]
pub struct Enlisted<'a> {
    pub instance: &'a Instance,
    pub registration: &'a Arc<Registration>,
    pub alloc: &'a Arc<Alloc>,
    pub node: &'a Arc<Node>,
}

/// Which allocations have registered each name.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Names(BTreeMap<(Namespace, String), BTreeSet<AllocId>>);

impl Names {
    pub fn add(&mut self, alloc: &Alloc) {
        for registration in &alloc.services {
            let name = (alloc.job.namespace.clone(), registration.instance.name.clone());
            self.0.entry(name).or_default().insert(alloc.id);
        }
    }

    pub fn remove(&mut self, alloc: &Alloc) {
        for registration in &alloc.services {
            let name = (alloc.job.namespace.clone(), registration.instance.name.clone());
            if self.0.get_mut(&name).is_some_and(|allocs| allocs.remove(&alloc.id) && allocs.is_empty()) {
                self.0.remove(&name);
            }
        }
    }
}

impl Alloc {
    pub fn registration(&self, key: &str) -> Option<&Arc<Registration>> {
        self.services.iter().find(|registration| registration.instance.key == key)
    }

    pub(crate) fn evolve_services(&mut self, event: &Event, at: Stamp) {
        let key = match event {
            Event::ServiceRegistered(event) => &event.instance.key,
            Event::ServiceCheckChanged(event) => &event.key,
            Event::ServiceDeleted(event) => &event.key,
            Event::ServiceDeregistered(event) => return self.services.retain(|it| it.instance.key != event.key),
            _ => return,
        };
        let place = match (self.services.binary_search_by(|it| it.instance.key.cmp(key)), event) {
            (Ok(place), _) => place,
            (Err(place), Event::ServiceRegistered(event)) => {
                let (instance, streaks) = (Instance::clone(&event.instance), BTreeMap::new());
                let fresh = Registration { instance, is_deleted: false, streaks, created: at, modified: at };
                self.services.insert(place, fresh.into());
                place
            }
            (Err(_), _) => return,
        };
        let it = Arc::make_mut(&mut self.services[place]);
        match event {
            Event::ServiceRegistered(event) => (it.instance, it.is_deleted) = (Instance::clone(&event.instance), false),
            Event::ServiceCheckChanged(event) => {
                let changed = it.instance.checks.iter_mut().filter(|check| check.id == event.check.id);
                changed.for_each(|check| check.clone_from(&event.check));
                it.instance.health = event.health;
            }
            _ => it.is_deleted = true,
        }
        let streak = |check: &CheckResult| {
            (check.id.clone(), it.streaks.get(&check.id).copied().unwrap_or_default().after(check, at.time))
        };
        let streaks = it.instance.checks.iter().map(streak).collect();
        (it.streaks, it.modified) = (streaks, at);
    }
}

impl State {
    /// A service's instances in a stable order, whatever their health. Those that
    /// [are serving](Instance::is_serving) are the ones to send traffic to.
    pub fn instances<'a>(&'a self, namespace: &Namespace, name: &str) -> impl Iterator<Item = Enlisted<'a>> + use<'a> {
        let found = self.placements().services.0.get_key_value(&(namespace.clone(), name.to_owned()));
        found.into_iter().flat_map(|((_, name), allocs)| self.named(name, allocs))
    }

    /// The same for every service of one namespace or of all, in order of namespace and name.
    pub fn catalogue<'a>(&'a self, namespace: Option<&Namespace>) -> impl Iterator<Item = Enlisted<'a>> + use<'a> {
        let (only, first) = (namespace.cloned(), namespace.cloned().unwrap_or_else(|| "".into()));
        let names = self.placements().services.0.range((first, String::new())..);
        let names = names.take_while(move |((namespace, _), _)| only.as_ref().is_none_or(|only| only == namespace));
        names.flat_map(|((_, name), allocs)| self.named(name, allocs))
    }

    /// The same for one allocation.
    pub fn instances_of<'a>(&'a self, alloc: &'a Arc<Alloc>) -> impl Iterator<Item = Enlisted<'a>> + use<'a> {
        // A node that is being drained for having left the roster still serves.
        let is_heard =
            |node: &&Arc<Node>| node.liveness == Liveness::Ready && node.departure != Some(Departure::Shutdown);
        let node = self.nodes.get(alloc.node).filter(|_| !alloc.has_ended()).filter(is_heard);
        alloc.services.iter().filter(|it| !it.is_deleted).filter_map(move |registration| {
            Some(Enlisted { instance: &registration.instance, registration, alloc, node: node? })
        })
    }

    fn named<'a>(&'a self, name: &'a str, allocs: &'a BTreeSet<AllocId>) -> impl Iterator<Item = Enlisted<'a>> {
        let allocs = allocs.iter().filter_map(|id| self.allocs.get(*id));
        allocs.flat_map(|alloc| self.instances_of(alloc)).filter(move |it| it.instance.name == name)
    }

    /// Nothing in the catalogue has changed since this index.
    pub fn catalogue_index(&self) -> Index {
        self.cluster.catalogue.unwrap_or_default()
    }

    /// Whether an event that has yet to be applied may change the catalogue.
    pub fn bears_on_catalogue(&self, event: &Event) -> bool {
        use Event::*;
        match event {
            ServiceRegistered(_) | ServiceDeregistered(_) | ServiceCheckChanged(_) | ServiceDeleted(_) => true,
            _ if self.cluster.catalogue.is_none() => false,
            NodeRegistered(_) | NodeDown(_) | NodeDisconnected(_) | NodeUp(_) | NodeLeft(_) | NodeJoined(_) => true,
            NodePurged(_) | JobCollected(_) => true,
            AllocEnded(_) | AllocCollected(_) => {
                event.about().alloc.and_then(|id| self.allocs.get(id)).is_some_and(|alloc| !alloc.services.is_empty())
            }
            _ => false,
        }
    }

    pub(crate) fn note_catalogue_change(&mut self, logged: &Logged) {
        if self.scope >= Scope::Work && self.bears_on_catalogue(&logged.event) {
            self.cluster.catalogue = Some(logged.index);
        }
    }

    pub(crate) fn evolve_catalogue(&mut self, logged: &Logged) {
        let Some(alloc) = logged.event.about().alloc.and_then(|id| self.allocs.edit(id, logged.index)) else { return };
        let mut names = self.indexes.service_names();
        names.iter_mut().for_each(|names| names.remove(alloc));
        alloc.evolve(logged, false);
        names.iter_mut().for_each(|names| names.add(alloc));
    }
}
