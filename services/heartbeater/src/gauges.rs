//! The fleet in numbers. Only the active heartbeater shows any but zero, so they can be summed.

use drayman_events::Index;
use drayman_state::{Liveness, Membership, Node, Scope, State};
use metrics::gauge;

const STATES: [&str; 5] = ["ready", "disconnected", "down", "left", "removed"];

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

fn state_of(node: &Node) -> &'static str {
    let [ready, disconnected, down, left, removed] = STATES;
    match (node.membership(), &node.liveness) {
        (Membership::Member, Liveness::Ready) => ready,
        (Membership::Member, Liveness::Disconnected { .. }) => disconnected,
        (Membership::Member, Liveness::Down { .. }) => down,
        (Membership::Left(_), _) => left,
        (Membership::Removed(_), _) => removed,
    }
}

fn show(state: &State) {
    let nodes = || state.nodes().values();
    for name in STATES {
        gauge!("drayman_nodes", "state" => name).set(nodes().filter(|node| state_of(node) == name).count() as f64);
    }
    let overrides = || nodes().flat_map(|node| node.dynamic_meta.values());
    gauge!("drayman_node_meta_dynamic_keys").set(overrides().count() as f64);
    gauge!("drayman_node_meta_null_keys").set(overrides().filter(|value| value.is_none()).count() as f64);
    gauge!("drayman_heartbeat_brake_engaged").set(u8::from(state.cluster().brake.is_some()));
    gauge!("drayman_discovery_held").set(u8::from(state.roster().held.is_some()));
    gauge!("drayman_discovery_listed").set(state.roster().names.as_ref().map_or(0, |names| names.len()) as f64);
}
