//! Pressure and eviction, which Nomad lacks. Amounts are bytes, inodes or PIDs, as their signal has it.

use drayman_events::{Breach, Eviction, Grounds};
use drayman_state::{Node, Pressure, Stamp};
use serde_json::{Value, json};

use super::merged;

fn breach(breach: &Breach) -> Value {
    json!({
        "Signal": breach.signal,
        "Severity": breach.severity,
        "Threshold": breach.threshold,
        "Target": breach.target,
        "Available": breach.available,
        "Capacity": breach.capacity,
    })
}

/// One member for each signal that is short, so it is empty on a node that is well.
pub fn of_node(node: &Node) -> Value {
    let condition = |pressure: &Pressure| {
        let signal = pressure.breach.signal;
        let more = json!({
            "Resource": signal.resource(),
            "Since": pressure.started.time,
            "Message": pressure.breach.explain(),
            "LastCleanup": pressure.relief.as_ref().map(|(relief, _)| relief.explain(signal)),
        });
        merged(breach(&pressure.breach), more)
    };
    node.pressure.values().map(condition).collect()
}

/// Such as `under memory and disk pressure`.
pub fn summary(node: &Node) -> Option<String> {
    let mut resources = Vec::new();
    for resource in node.pressure.keys().map(|signal| signal.resource()) {
        if !resources.contains(&resource) {
            resources.push(resource);
        }
    }
    (!resources.is_empty()).then(|| format!("under {} pressure", resources.join(" and ")))
}

/// For the node's `Events`: how each pressure began, and what came of its last clean-up.
pub fn events(node: &Node) -> impl Iterator<Item = (Stamp, String)> {
    node.pressure.values().flat_map(|Pressure { breach, started, relief }| {
        let (signal, resource) = (breach.signal, breach.signal.resource());
        let cleaned = relief.as_ref().map(|(relief, at)| (*at, format!("Cleaned up, and {}", relief.explain(signal))));
        [(*started, format!("Node is under {resource} pressure: {}", breach.explain()))].into_iter().chain(cleaned)
    })
}

pub fn eviction(eviction: &Eviction, at: Stamp) -> Value {
    let (grounds, reading) = match &eviction.grounds {
        Grounds::Pressure(reading) => ("pressure", Some(breach(reading))),
        Grounds::EphemeralDisk => ("ephemeral_disk", None),
    };
    json!({
        "At": at.time,
        "Grounds": grounds,
        "Signal": eviction.grounds.signal(),
        "Breach": reading,
        "Usage": eviction.usage,
        "Request": eviction.request,
        "Priority": eviction.priority,
        "Choice": eviction.choice,
        "Candidates": eviction.candidates,
    })
}
