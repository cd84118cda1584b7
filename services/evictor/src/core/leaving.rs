//! The tenants that are on their way out, and how long each is worth waiting for.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use drayman_events::AllocId;

use super::Holding;

/// How long a killed tenant may take to end. One that takes longer is stuck, and nothing more is hoped of it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy)]
pub(super) struct Departure {
    pub deadline: Duration,
    pub killed: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Leaving {
    max_grace: Duration,
    departures: BTreeMap<AllocId, Departure>,
}

impl Leaving {
    pub fn new(max_grace: Duration) -> Self {
        Self { max_grace, departures: BTreeMap::new() }
    }

    pub fn get(&self, alloc: AllocId) -> Option<Departure> {
        self.departures.get(&alloc).copied()
    }

    pub fn update(&mut self, everyone: &[Holding], now: Duration) {
        let present: BTreeSet<_> = everyone.iter().map(|holding| holding.tenant.alloc).collect();
        self.departures.retain(|alloc, _| present.contains(alloc));
        for holding in everyone.iter().filter(|holding| holding.tenant.stopping) {
            self.stopping(holding.tenant.alloc, now);
        }
    }

    pub fn stopping(&mut self, alloc: AllocId, now: Duration) {
        self.departures.entry(alloc).or_insert(Departure { deadline: now + self.max_grace + PATIENCE, killed: false });
    }

    pub fn killed(&mut self, alloc: AllocId, now: Duration) {
        self.departures.insert(alloc, Departure { deadline: now + PATIENCE, killed: true });
    }
}
