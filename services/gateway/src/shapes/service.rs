//! Service registrations, check results and Prometheus's targets.

use std::{net::Ipv6Addr, sync::Arc};

use drayman_events::{
    catalogue::{Instance, status_name},
    job::{CheckStatus, Group, OnUpdate},
};
use drayman_state::{Alloc, Enlisted, Node, Registration};
use serde_json::{Map, Value, json};

/// An instance, apart from the state's lock.
#[derive(Debug, Clone)]
pub struct Listed {
    pub registration: Arc<Registration>,
    pub alloc: Arc<Alloc>,
    node: Arc<Node>,
}

impl From<Enlisted<'_>> for Listed {
    fn from(Enlisted { registration, alloc, node, .. }: Enlisted<'_>) -> Self {
        Self { registration: registration.clone(), alloc: alloc.clone(), node: node.clone() }
    }
}

impl Listed {
    pub fn instance(&self) -> &Instance {
        &self.registration.instance
    }

    pub fn id(&self) -> String {
        self.instance().id(self.alloc.id)
    }
}

pub fn registration(listed: &Listed) -> Value {
    let (Listed { registration, alloc, node }, instance) = (listed, listed.instance());
    json!({
        "ID": listed.id(),
        "ServiceName": instance.name,
        "Namespace": alloc.job.namespace,
        "NodeID": node.id,
        "Datacenter": node.profile.datacenter,
        "JobID": alloc.job.id,
        "AllocID": alloc.id,
        "Tags": instance.tags,
        "Address": instance.address,
        "Port": instance.port,
        "CreateIndex": registration.created.index,
        "ModifyIndex": registration.modified.index,
        "Meta": instance.meta,
        "Health": status_name(instance.health),
        "Problem": instance.problem.as_deref().unwrap_or_default(),
    })
}

/// By their IDs, the checks of the services that the allocation offers.
pub fn checks(alloc: &Alloc, group: &Group) -> Value {
    let mut shown = Map::new();
    for declared in group.declared_services() {
        let Some(registration) = alloc.registration(&declared.key) else { continue };
        for check in &declared.service.checks {
            let id = declared.check_id(check);
            let Some(result) = registration.instance.checks.iter().find(|result| result.id == id) else { continue };
            let status = match result.status {
                None => "pending",
                Some(CheckStatus::Passing) => "success",
                Some(CheckStatus::Warning | CheckStatus::Critical) => "failure",
            };
            let row = json!({
                "ID": id,
                "Check": result.name,
                "Group": alloc.name(),
                "Task": declared.owner.map_or("", |task| task.name.as_str()),
                "Service": registration.instance.name,
                "Mode": if check.on_update == OnUpdate::Ignore { "readiness" } else { "healthiness" },
                "Status": status,
                "StatusCode": result.http_status.unwrap_or(0),
                "Output": result.output,
                "Timestamp": registration.modified.time.unix_nanos() / 1_000_000_000,
                "Health": status_name(result.status),
            });
            shown.insert(id, row);
        }
    }
    super::map_or_null(shown)
}

/// It has the labels of Prometheus's own discovery for Nomad, so that relabelling rules carry over.
pub fn target(listed: &Listed) -> Value {
    let (Listed { alloc, node, .. }, instance) = (listed, listed.instance());
    let Instance { address, port, .. } = instance;
    let facts = [
        ("address", address.clone()),
        ("dc", node.profile.datacenter.clone()),
        ("namespace", alloc.job.namespace.to_string()),
        ("node_id", node.id.to_string()),
        ("service", instance.name.clone()),
        ("service_address", address.clone()),
        ("service_id", listed.id()),
        ("service_port", port.to_string()),
        ("tags", format!(",{},", instance.tags.join(","))),
        ("job", alloc.job.id.to_string()),
        ("group", alloc.group.to_string()),
        ("alloc_id", alloc.id.to_string()),
        ("node", node.profile.name.clone()),
        ("health", status_name(instance.health).to_owned()),
    ];
    let meta = instance.meta.iter().map(|(key, value)| {
        (format!("service_meta_{}", key.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_")), value.clone())
    });
    let labels = facts.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(meta);
    let labels: Map<_, _> = labels.map(|(name, value)| (format!("__meta_nomad_{name}"), value.into())).collect();
    let host = if address.parse::<Ipv6Addr>().is_ok() { format!("[{address}]") } else { address.clone() };
    json!({"targets": [format!("{host}:{port}")], "labels": labels})
}
