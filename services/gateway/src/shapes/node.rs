use drayman_events::{DriverHealth, HostVolume, PortRange, Resources};
use drayman_state::{Liveness, Membership, Node, Removal, Stamp};
use serde_json::{Value, json};

use super::{blank, drain, map_or_null, merged, pressure};
use crate::views::NodeView;

fn removed(Removal { by, reason, .. }: &Removal) -> String {
    if reason.is_empty() { format!("removed by {by}") } else { format!("removed by {by}: {reason}") }
}

/// Each of the node's properties, and what they come to in Nomad's terms.
fn standing(node: &Node) -> Value {
    let (liveness, why) = match &node.liveness {
        Liveness::Ready => {
            let problem = node.health_problem.as_ref().map(|problem| format!("its health command fails: {problem}"));
            ("ready", problem.into_iter().chain(pressure::summary(node)).collect::<Vec<_>>().join("; "))
        }
        Liveness::Disconnected { reason, until } => ("disconnected", format!("{reason}; waited for until {until}")),
        Liveness::Down { reason, .. } => ("down", reason.clone()),
    };
    let (membership, status, description) = match node.membership() {
        Membership::Member => ("member", liveness, why),
        Membership::Left(why) => ("left", "left", why.to_string()),
        Membership::Removed(removal) => ("removed", "removed", removed(removal)),
    };
    let eligible = node.eligible
        && node.drain.is_none()
        && node.health_problem.is_none()
        && node.membership() == Membership::Member;
    let eligibility = |eligible| if eligible { "eligible" } else { "ineligible" };
    let removal =
        |removal: &Removal| json!({"By": removal.by.to_string(), "At": removal.at.time, "Reason": removal.reason});
    json!({
        "Status": status,
        "StatusDescription": description,
        "SchedulingEligibility": eligibility(eligible),
        "Drain": node.drain.is_some(),
        "LastDrain": drain::last(node),
        "Membership": membership,
        "Liveness": liveness,
        "Scheduling": if node.drain.is_some() { "draining" } else { eligibility(node.eligible) },
        "Pressure": pressure::of_node(node),
        "HealthProblem": node.health_problem,
        "HeldDown": node.is_held_down(),
        "Removal": node.removal.as_ref().map(removal),
    })
}

pub fn stub(node: &Node) -> Value {
    let profile = &node.profile;
    let driver = |driver: &DriverHealth| {
        let DriverHealth { detected, healthy, description } = driver;
        json!({"Detected": detected, "Healthy": healthy, "HealthDescription": description})
    };
    let volume = |name: &str, HostVolume { path, read_only }: &HostVolume| json!({"Name": name, "Path": path, "ReadOnly": read_only, "ID": ""});
    let version = ["drayman.version", "nomad.version"].into_iter().find_map(|name| profile.attributes.get(name));
    let stub = json!({
        "ID": node.id,
        "Name": profile.name,
        "Address": profile.address,
        "Datacenter": profile.datacenter,
        "NodeClass": profile.class,
        "NodePool": profile.pool,
        "Version": version.map_or("", String::as_str),
        "Drivers": map_or_null(profile.drivers.iter().map(|(name, health)| (name, driver(health)))),
        "HostVolumes": map_or_null(profile.host_volumes.iter().map(|(name, it)| (name, volume(name, it)))),
        "CreateIndex": node.created.index,
        "ModifyIndex": node.modified.index,
    });
    merged(stub, standing(node))
}

pub fn resources(node: &Node) -> Value {
    let profile = &node.profile;
    let amounts = |of: Resources| {
        let Resources { cpu_mhz, memory_mb, disk_mb } = of;
        json!({"Cpu": {"CpuShares": cpu_mhz, "ReservedCpuCores": null}, "Memory": {"MemoryMB": memory_mb}, "Disk": {"DiskMB": disk_mb}})
    };
    let range = |&PortRange { first, last }| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let ports = profile.reserved_ports.iter().map(range).collect::<Vec<_>>().join(",");
    let network = json!({
        "Networks": [{"Mode": "host", "Device": profile.network_interface, "IP": profile.address}],
        "Devices": null,
        "MinDynamicPort": profile.dynamic_ports.first,
        "MaxDynamicPort": profile.dynamic_ports.last,
    });
    json!({
        "NodeResources": merged(amounts(profile.capacity), network),
        "ReservedResources": merged(amounts(profile.reserved), json!({"Networks": {"ReservedHostPorts": ports}})),
    })
}

pub fn legacy_resources(of: Resources) -> Value {
    blank::resources(json!({"CPU": of.cpu_mhz, "MemoryMB": of.memory_mb, "DiskMB": of.disk_mb}))
}

pub fn whole(NodeView { node, waiting, .. }: &NodeView) -> Value {
    let more = json!({
        // Empty, so that clients ask the gateway for logs and do not dial the node.
        "HTTPAddr": "",
        "TLSEnabled": false,
        "Attributes": node.profile.attributes,
        "Meta": node.meta(),
        "Resources": legacy_resources(node.profile.capacity),
        "Reserved": legacy_resources(node.profile.reserved),
        "DrainStrategy": node.drain.as_ref().map(|it| drain::strategy(it, waiting)),
        "StatusUpdatedAt": node.liveness_changed.time.unix_nanos() / 1_000_000_000,
        "Events": events(node),
    });
    blank::node(merged(merged(stub(node), resources(node)), more))
}

pub fn metadata(node: &Node) -> Value {
    json!({"Meta": node.meta(), "Dynamic": node.dynamic_meta, "Static": node.profile.static_meta})
}

/// The latest of each property, oldest first, and then those of which the state keeps no time. The log has them all.
pub(super) fn events(node: &Node) -> Value {
    let reach = match (node.departure, &node.liveness) {
        (_, Liveness::Down { reason, held: true }) | (None, Liveness::Down { reason, .. }) => {
            Some(format!("Node is down: {reason}"))
        }
        (Some(why), _) => Some(format!("Node left: {why}")),
        (None, Liveness::Disconnected { reason, .. }) => Some(format!("Node is disconnected: {reason}")),
        // A new node joins by the event after the one that registers it.
        (None, Liveness::Ready) => {
            (node.liveness_changed.index > node.created.index.next()).then(|| "Node is back".to_owned())
        }
    };
    let events = [
        Some((node.created, "Cluster", "Node registered".to_owned())),
        reach.map(|text| (node.liveness_changed, "Cluster", text)),
        node.removal.as_ref().map(|removal| (removal.at, "Cluster", format!("Node {}", removed(removal)))),
        drain::latest(node).map(|(latest, ending, at)| (at, "Drain", drain::event(latest, ending))),
        (!node.eligible)
            .then(|| (node.eligibility_changed, "Cluster", "Node marked as ineligible for scheduling".to_owned())),
        node.health_problem.as_ref().map(|why| (node.health_changed, "Health", format!("Health command fails: {why}"))),
    ];
    let mut events: Vec<_> = events.into_iter().flatten().collect();
    events.extend(pressure::events(node).map(|(at, text)| (at, "Eviction", text)));
    events.sort_by_key(|(at, ..)| at.index);
    let event = |(at, part, text): (Stamp, &str, _)| json!({"Message": text, "Subsystem": part, "Timestamp": at.time, "CreateIndex": at.index, "Details": null});
    events.into_iter().map(event).collect()
}
