//! Nodes, as metrics and `drayman status` count them.

use drayman_state::{Liveness, Membership, Node};

/// The attribute that holds an agent's telemetry address. Agents take no part in the roll call.
pub const ADDRESS_ATTRIBUTE: &str = "unique.drayman.telemetry-address";
pub const NODE_STATES: [&str; 5] = ["ready", "disconnected", "down", "left", "removed"];

pub fn node_state(node: &Node) -> &'static str {
    let [ready, disconnected, down, left, removed] = NODE_STATES;
    match (node.membership(), &node.liveness) {
        (Membership::Member, Liveness::Ready) => ready,
        (Membership::Member, Liveness::Disconnected { .. }) => disconnected,
        (Membership::Member, Liveness::Down { .. }) => down,
        (Membership::Left(_), _) => left,
        (Membership::Removed(_), _) => removed,
    }
}
