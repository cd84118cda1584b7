//! Prometheus's HTTP service discovery, for Drayman's own processes.

use std::net::SocketAddr;

use drayman_bus::telemetry::{ADDRESS_ATTRIBUTE, host_name};
use drayman_state::{Liveness, Membership, Node, State};
use serde_json::{Value, json};

use crate::{call::Call, http::Outcome};

struct Target {
    address: SocketAddr,
    service: String,
    host: String,
    node: Option<String>,
}

/// An error makes Prometheus keep the list that it has, so it goes on scraping while NATS is away.
pub(super) async fn list(call: Call) -> Outcome {
    super::call_roll(&call).await?;
    let services = call.gateway.roll.recent().into_iter().filter_map(|member| {
        Some(Target { address: member.telemetry?, service: member.kind, host: member.host, node: None })
    });
    let agents = |state: &State| state.nodes().values().filter_map(|node| agent(node)).collect::<Vec<_>>();
    let mut targets: Vec<_> = services.chain(call.read(agents).await?).collect();
    // Another machine's loopback address would lead to the wrong process, or to none.
    let here = host_name();
    targets.retain(|target| !target.address.ip().is_loopback() || target.host == here);
    targets.sort_by(|one, other| (&one.service, one.address).cmp(&(&other.service, other.address)));
    call.json(&targets.iter().map(group).collect())
}

/// Only members whose agent is thought to be running. The loss of one shows in `drayman_nodes`.
fn agent(node: &Node) -> Option<Target> {
    if node.membership() != Membership::Member || matches!(node.liveness, Liveness::Down { held: false, .. }) {
        return None;
    }
    let attribute = |name: &str| node.profile.attributes.get(name);
    Some(Target {
        address: attribute(ADDRESS_ATTRIBUTE)?.parse().ok()?,
        service: "agent".to_owned(),
        host: attribute("unique.hostname").cloned().unwrap_or_default(),
        node: Some(node.profile.name.clone()),
    })
}

fn group(target: &Target) -> Value {
    let mut labels = json!({"service": target.service, "host": target.host});
    if let Some(node) = &target.node {
        labels["node"] = node.as_str().into();
    }
    json!({"targets": [target.address], "labels": labels})
}
