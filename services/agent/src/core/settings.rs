//! What the core is given at its start.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_config::{Config, DrainOnShutdown};
use drayman_events::{AllocId, NodeId, NodeProfile, PressureSignal, Span};

use super::{AllocRecord, Conditions, Effects, Finished, NodeDampers};

/// A node's metadata as set at run time. `None` hides a static key.
pub type DynamicMeta = BTreeMap<String, Option<String>>;

/// What the store holds for the core.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Saved {
    pub records: BTreeMap<AllocId, AllocRecord>,
    /// The number of the last report made.
    pub reported: u64,
    /// The numbers of the reports in the outbox, in order. The shell sends those again.
    pub waiting: Vec<u64>,
    pub dynamic_meta: DynamicMeta,
    pub finished: BTreeMap<AllocId, Finished>,
    pub pressure: Conditions,
    pub dampers: NodeDampers,
}

impl Saved {
    /// Does in memory what a commit does to the store.
    pub fn commit(&mut self, effects: &Effects, acknowledged: u64) {
        apply(&mut self.records, &effects.records);
        apply(&mut self.finished, &effects.finished);
        effects.dynamic_meta.iter().for_each(|meta| self.dynamic_meta.clone_from(meta));
        effects.pressure.iter().for_each(|pressure| self.pressure.clone_from(pressure));
        self.dampers = effects.dampers.unwrap_or(self.dampers);
        self.waiting.retain(|number| *number > acknowledged);
        self.waiting.extend(effects.reports.iter().map(|(number, _)| *number));
        self.reported = effects.reports.last().map_or(self.reported, |(number, _)| *number);
    }
}

fn apply<T: Clone>(table: &mut BTreeMap<AllocId, T>, changes: &BTreeMap<AllocId, Option<T>>) {
    for (id, change) in changes {
        match change {
            Some(value) => table.insert(*id, value.clone()),
            None => table.remove(id),
        };
    }
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub node: NodeId,
    pub profile: Arc<NodeProfile>,
    pub max_kill_timeout: Option<Span>,
    pub on_interrupt: OnSignal,
    pub on_terminate: OnSignal,
    /// How many runs of the health command must fail in a row. `None` if there is no such command.
    pub health_failures: Option<u32>,
    /// The most time that an evicted allocation gets to stop.
    pub max_grace: Span,
    /// The signals that have a threshold.
    pub watched: BTreeSet<PressureSignal>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ExitSignal {
    Interrupt,
    Terminate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OnSignal {
    /// Exit at once. The next agent adopts the tasks.
    Detach,
    /// Stop every task without its `shutdown_delay`, and exit without leaving the cluster.
    StopTasks,
    Drain(DrainOnShutdown),
}

impl Settings {
    pub fn new(node: NodeId, profile: Arc<NodeProfile>, config: &Config, stop_tasks_on_exit: bool) -> Self {
        let on_signal = |leaves: bool| match config.client.drain_on_shutdown {
            _ if stop_tasks_on_exit => OnSignal::StopTasks,
            Some(drain) if leaves => OnSignal::Drain(drain),
            Some(_) | None => OnSignal::Detach,
        };
        let policy = &config.client.eviction;
        let thresholds = policy.hard.iter().chain(policy.soft.iter().map(|(signal, (soft, _))| (signal, soft)));
        Self {
            max_grace: policy.max_grace,
            watched: thresholds.filter(|(_, quantity)| quantity.of(u64::MAX) > 0).map(|(signal, _)| *signal).collect(),
            node,
            profile,
            max_kill_timeout: config.client.max_kill_timeout,
            on_interrupt: on_signal(config.leave_on_interrupt),
            on_terminate: on_signal(config.leave_on_terminate),
            health_failures: config.client.health_check.as_ref().map(|check| check.failures),
        }
    }
}
