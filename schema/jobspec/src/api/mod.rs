//! A job as Nomad's API shows it. Clients expect every key, so those of features that we lack are null or zero.

mod options;

use std::collections::BTreeMap;

use drayman_events::{
    Job, Signal, Span,
    job::{Constraint, DisconnectPolicy, Group, MemoryMax, MigratePolicy, Port, ReschedulePolicy, RestartPolicy, Task},
};
use serde_json::{Value, json};

use crate::schema::{
    Kind, Table,
    tables::{GROUP, JOB, TASK},
};

/// Without what only a server knows: status, version, indexes and the time of submission.
pub fn to_api(job: &Job) -> Value {
    let object = json!({
        "ID": job.id,
        "Name": job.name,
        "Namespace": job.namespace,
        "Region": job.region,
        "Type": job.kind.name(),
        "Priority": job.priority,
        "Datacenters": job.datacenters,
        "NodePool": job.node_pool,
        "Constraints": list(&job.constraints, constraint),
        "Meta": map(&job.meta),
        "TaskGroups": list(&job.groups, group),
        "Update": {
            "Stagger": 0, "MaxParallel": 0, "HealthCheck": "", "MinHealthyTime": 0, "HealthyDeadline": 0,
            "ProgressDeadline": 0, "Canary": 0, "AutoRevert": false, "AutoPromote": false,
        },
        "AllAtOnce": false, "Stop": false, "Dispatched": false, "ParentID": "", "DispatchIdempotencyToken": "",
        "ConsulNamespace": "", "VaultNamespace": "",
    });
    with_nulls(object, &JOB)
}

fn with_nulls(mut object: Value, table: &Table) -> Value {
    // Nomad's answers never hold a job's tokens.
    let absent = table
        .fields
        .iter()
        .filter(|field| matches!(field.kind, Kind::Unbuilt(_) | Kind::Replaced(_)) && !field.api.ends_with("Token"));
    if let Value::Object(members) = &mut object {
        for field in absent.filter(|field| !field.api.is_empty()) {
            members.entry(field.api).or_insert(Value::Null);
        }
    }
    object
}

fn list<'a, T: 'a>(items: impl IntoIterator<Item = &'a T>, show: fn(&T) -> Value) -> Value {
    let items: Vec<_> = items.into_iter().map(show).collect();
    if items.is_empty() { Value::Null } else { Value::Array(items) }
}

fn map(map: &BTreeMap<String, String>) -> Value {
    if map.is_empty() { Value::Null } else { json!(map) }
}

fn constraint(constraint: &Constraint) -> Value {
    json!({"LTarget": constraint.attribute, "Operand": constraint.operator.name(), "RTarget": constraint.value})
}

fn group(group: &Group) -> Value {
    let ports = |is_static| list(group.ports.iter().filter(|port| port.fixed.is_some() == is_static), port);
    let network = || json!([{"Mode": "host", "ReservedPorts": ports(true), "DynamicPorts": ports(false)}]);
    let object = json!({
        "Name": group.name,
        "Count": group.count,
        "Constraints": list(&group.constraints, constraint),
        "RestartPolicy": restart(&group.restart),
        "ReschedulePolicy": group.reschedule.as_ref().map(reschedule),
        "Migrate": group.migrate.as_ref().map(migrate),
        "Disconnect": group.disconnect.as_ref().map(disconnect),
        "EphemeralDisk": {"SizeMB": group.disk_mb, "Sticky": false, "Migrate": false},
        "Networks": (!group.ports.is_empty()).then(network),
        "ShutdownDelay": Some(group.shutdown_delay.as_nanos()).filter(|nanos| *nanos > 0),
        "Meta": map(&group.meta),
        "Tasks": list(&group.tasks, task),
        "PreventRescheduleOnLost": false,
    });
    with_nulls(object, &GROUP)
}

fn port(port: &Port) -> Value {
    json!({"Label": port.label, "Value": port.fixed.unwrap_or(0), "To": port.to.unwrap_or(0), "HostNetwork": "default"})
}

fn task(task: &Task) -> Value {
    let object = json!({
        "Name": task.name,
        "Driver": task.driver.name(),
        "Config": options::config(&task.driver),
        "Env": map(&task.env),
        "Meta": map(&task.meta),
        "Constraints": list(&task.constraints, constraint),
        "Resources": {
            "CPU": task.cpu_mhz, "MemoryMB": task.memory_mb, "MemoryMaxMB": memory_max_to_api(task.memory_max),
            "Cores": 0, "DiskMB": 0, "IOPS": 0, "SecretsMB": 0, "Networks": null, "Devices": null, "NUMA": null,
        },
        "RestartPolicy": restart(&task.restart),
        "KillSignal": task.kill_signal.map_or("", Signal::name),
        "KillTimeout": task.kill_timeout.as_nanos(),
        "ShutdownDelay": task.shutdown_delay.as_nanos(),
        "LogConfig": {"MaxFiles": task.logs.max_files, "MaxFileSizeMB": task.logs.max_file_mb, "Disabled": task.logs.disabled},
        "User": "", "Kind": "", "Leader": false,
    });
    with_nulls(object, &TASK)
}

/// As `MemoryMaxMB`.
pub fn memory_max_to_api(most: MemoryMax) -> Value {
    match most {
        MemoryMax::Request => json!(0),
        MemoryMax::Mb(most) => json!(most),
        MemoryMax::Unlimited => json!(-1),
    }
}

fn restart(policy: &RestartPolicy) -> Value {
    json!({
        "Attempts": policy.attempts,
        "Interval": policy.interval.as_nanos(),
        "Delay": policy.delay.as_nanos(),
        "Mode": policy.mode,
        "RenderTemplates": false,
    })
}

fn reschedule(policy: &ReschedulePolicy) -> Value {
    json!({
        "Unlimited": policy.unlimited,
        "Attempts": policy.attempts,
        "Interval": policy.interval.as_nanos(),
        "Delay": policy.delay.as_nanos(),
        "DelayFunction": policy.delay_function,
        "MaxDelay": policy.max_delay.as_nanos(),
    })
}

fn migrate(policy: &MigratePolicy) -> Value {
    json!({
        "MaxParallel": policy.max_parallel,
        "HealthCheck": policy.health_check,
        "MinHealthyTime": policy.min_healthy_time.as_nanos(),
        "HealthyDeadline": policy.healthy_deadline.as_nanos(),
    })
}

fn disconnect(policy: &DisconnectPolicy) -> Value {
    json!({
        "LostAfter": policy.lost_after.map_or(0, Span::as_nanos),
        "Replace": policy.replace,
        "StopOnClientAfter": policy.stop_on_client_after.map(Span::as_nanos),
        "Reconcile": policy.reconcile,
    })
}
