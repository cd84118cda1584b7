use drayman_events::{DriverHealth, PortRange, Resources};
use drayman_state::{Liveness, Node, Stamp};
use serde_json::{Value, json};

use super::{map_or_null, merged};

pub fn stub(node: &Node) -> Value {
    let profile = &node.profile;
    let (status, description) = match &node.liveness {
        Liveness::Ready => ("ready", ""),
        Liveness::Down { reason } => ("down", reason.as_str()),
    };
    let driver = |driver: &DriverHealth| {
        let DriverHealth { detected, healthy, description } = driver;
        json!({"Detected": detected, "Healthy": healthy, "HealthDescription": description})
    };
    let version = ["drayman.version", "nomad.version"].into_iter().find_map(|name| profile.attributes.get(name));
    json!({
        "ID": node.id,
        "Name": profile.name,
        "Address": profile.address,
        "Datacenter": profile.datacenter,
        "NodeClass": profile.class,
        "NodePool": profile.pool,
        "Version": version.map_or("", String::as_str),
        "Status": status,
        "StatusDescription": description,
        "SchedulingEligibility": "eligible",
        "Drain": false,
        "LastDrain": null,
        "Drivers": map_or_null(profile.drivers.iter().map(|(name, health)| (name, driver(health)))),
        "CreateIndex": node.created.index,
        "ModifyIndex": node.modified.index,
    })
}

pub fn resources(node: &Node) -> Value {
    let profile = &node.profile;
    let amounts = |of: Resources| {
        let Resources { cpu_mhz, memory_mb, disk_mb } = of;
        json!({"Cpu": {"CpuShares": cpu_mhz}, "Memory": {"MemoryMB": memory_mb}, "Disk": {"DiskMB": disk_mb}})
    };
    let range = |&PortRange { first, last }| if first == last { first.to_string() } else { format!("{first}-{last}") };
    let ports = profile.reserved_ports.iter().map(range).collect::<Vec<_>>().join(",");
    let network = json!({
        "Networks": [{"Mode": "host", "Device": profile.network_interface, "IP": profile.address}],
        "MinDynamicPort": profile.dynamic_ports.first,
        "MaxDynamicPort": profile.dynamic_ports.last,
    });
    json!({
        "NodeResources": merged(amounts(profile.capacity), network),
        "ReservedResources": merged(amounts(profile.reserved), json!({"Networks": {"ReservedHostPorts": ports}})),
    })
}

pub fn legacy_resources(of: Resources) -> Value {
    json!({"CPU": of.cpu_mhz, "MemoryMB": of.memory_mb, "DiskMB": of.disk_mb})
}

pub fn whole(node: &Node) -> Value {
    let more = json!({
        // Empty, so that clients ask the gateway for logs and do not dial the node.
        "HTTPAddr": "",
        "TLSEnabled": false,
        "Attributes": node.profile.attributes,
        "Meta": node.meta(),
        "Resources": legacy_resources(node.profile.capacity),
        "Reserved": legacy_resources(node.profile.reserved),
        "DrainStrategy": null,
        "StatusUpdatedAt": node.liveness_changed.time.unix_nanos() / 1_000_000_000,
        "Events": events(node),
    });
    merged(merged(stub(node), resources(node)), more)
}

/// The state knows only the first and the latest. The log has those between.
fn events(node: &Node) -> Value {
    let latest = (node.liveness_changed != node.created).then(|| match &node.liveness {
        Liveness::Ready => (node.liveness_changed, "Node is heard again".to_owned()),
        Liveness::Down { reason } => (node.liveness_changed, format!("Node is down: {reason}")),
    });
    let events = std::iter::once((node.created, "Node registered".to_owned())).chain(latest);
    let event = |(at, text): (Stamp, String)| json!({"Message": text, "Subsystem": "Cluster", "Timestamp": at.time});
    events.map(event).collect()
}
