//! The fleet in numbers. Only the active heartbeater shows any but zero, so they can be summed.

use drayman_bus::telemetry::{NODE_STATES, node_state};
use drayman_events::Index;
use drayman_state::{Node, Scope, State};
use metrics::{counter, gauge};

use crate::FailureKind;

/// A counter that first appears at 1 shows no increase.
pub fn begin() {
    use FailureKind::*;
    for name in ["drayman_heartbeats_total", "drayman_heartbeater_verdicts_total", "drayman_discovery_fetches_total"] {
        counter!(name).increment(0);
    }
    for kind in [Unavailable, TimedOut, Failed, Malformed, TooLarge] {
        counter!("drayman_discovery_failures_total", "kind" => kind.name()).increment(0);
    }
    show(&State::new(Scope::Nodes));
}

#[derive(Debug, Default)]
pub struct Gauges {
    shown: Option<Index>,
}

impl Gauges {
    pub fn refresh(&mut self, state: &State) {
        if self.shown.replace(state.index()) != Some(state.index()) {
            show(state);
        }
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        show(&State::new(Scope::Nodes));
    }
}

fn show(state: &State) {
    let nodes = || state.nodes().in_any_order();
    for name in NODE_STATES {
        gauge!("drayman_nodes", "state" => name).set(nodes().filter(|node| node_state(node) == name).count() as f64);
    }
    let ready = || nodes().filter(|node| node.is_ready());
    let closed = |why: &'static str, holds: fn(&Node) -> bool| {
        gauge!("drayman_nodes_closed", "why" => why).set(ready().filter(|node| holds(node)).count() as f64);
    };
    closed("draining", |node| node.drain.is_some());
    closed("ineligible", |node| !node.eligible);
    closed("unhealthy", |node| node.health_problem.is_some());
    closed("pressure", |node| !node.pressure.is_empty());
    let oldest = ready().filter_map(|node| Some(node.drain.as_ref()?.started.time.unix_nanos())).min();
    gauge!("drayman_drain_oldest_timestamp_seconds").set(oldest.unwrap_or(0) as f64 / 1e9);
    let overrides = || nodes().flat_map(|node| node.dynamic_meta.values());
    gauge!("drayman_node_meta_dynamic_keys").set(overrides().count() as f64);
    gauge!("drayman_node_meta_null_keys").set(overrides().filter(|value| value.is_none()).count() as f64);
    gauge!("drayman_heartbeat_brake_engaged").set(u8::from(state.cluster().brake.is_some()));
    gauge!("drayman_discovery_held").set(u8::from(state.roster().held.is_some()));
    gauge!("drayman_discovery_listed").set(state.roster().names.as_ref().map_or(0, |names| names.len()) as f64);
}
