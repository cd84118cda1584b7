//! A job as Nomad's API shows it. Clients expect every key, so those of features that we lack are null or zero.

mod files;
mod options;
mod services;

use std::collections::BTreeMap;

use drayman_events::{
    Job, Signal, Span, TaskName,
    job::{
        Affinity, Constraint, DisconnectPolicy, DiskHandover, Group, MemoryMax, MigratePolicy, Notes, Parameterized,
        Periodic, Port, Program, ReschedulePolicy, RestartPolicy, Scaling, Spread, Task, UpdatePolicy,
    },
};
use serde_json::{Value, json};

use crate::schema::{
    Support, Table,
    tables::{GROUP, JOB, TASK},
};

/// Without what only a server knows: status, version, indexes and the time of submission.
pub fn to_api(job: &Job) -> Value {
    let pace = job.groups.iter().find_map(|group| group.update);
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
        "TaskGroups": list(&job.groups, |it| group(job, it)),
        "Affinities": list(&job.affinities, affinity),
        "Spreads": list(&job.spreads, spread),
        "Periodic": job.periodic.as_ref().map(periodic),
        "ParameterizedJob": job.parameterized.as_ref().map(parameterized),
        "UI": job.notes.as_ref().map(notes),
        "Update": {
            "Stagger": pace.map_or(0, |it| it.stagger.as_nanos()), "MaxParallel": pace.map_or(0, |it| it.max_parallel),
            "HealthCheck": "", "MinHealthyTime": 0, "HealthyDeadline": 0,
            "ProgressDeadline": 0, "Canary": 0, "AutoRevert": false, "AutoPromote": false,
        },
        "AllAtOnce": false, "Stop": false,
        "Dispatched": job.dispatch.is_some(), "ParentID": job.parent.as_deref().unwrap_or_default(),
        "DispatchIdempotencyToken": job.dispatch.as_ref().and_then(|it| it.idempotency_token.as_deref()).unwrap_or_default(),
        "VersionTag": null, "ConsulNamespace": "", "VaultNamespace": "",
    });
    with_nulls(object, &JOB)
}

fn with_nulls(mut object: Value, table: &Table) -> Value {
    // Nomad's answers never hold a job's tokens.
    let absent = table
        .fields
        .iter()
        .filter(|field| matches!(field.support, Support::Lacking(..)) && !field.api.ends_with("Token"));
    if let Value::Object(members) = &mut object {
        for field in absent.filter(|field| !field.api.is_empty()) {
            members.entry(field.api).or_insert(Value::Null);
        }
    }
    object
}

fn list<'a, T: 'a>(items: impl IntoIterator<Item = &'a T>, show: impl Fn(&T) -> Value) -> Value {
    let items: Vec<_> = items.into_iter().map(show).collect();
    if items.is_empty() { Value::Null } else { Value::Array(items) }
}

fn map(map: &BTreeMap<String, String>) -> Value {
    if map.is_empty() { Value::Null } else { json!(map) }
}

fn constraint(constraint: &Constraint) -> Value {
    json!({"LTarget": constraint.attribute, "Operand": constraint.operator.name(), "RTarget": constraint.value})
}

fn texts(texts: &[String]) -> Value {
    list(texts, |text| json!(text))
}

fn affinity(affinity: &Affinity) -> Value {
    let mut object = constraint(&affinity.test);
    object["Weight"] = affinity.weight.into();
    object
}

fn spread(spread: &Spread) -> Value {
    let targets = list(&spread.targets, |(value, percent)| json!({"Value": value, "Percent": percent}));
    json!({"Attribute": spread.attribute, "Weight": spread.weight, "SpreadTarget": targets})
}

fn periodic(periodic: &Periodic) -> Value {
    let (one, several) = match &periodic.crons[..] {
        [one] => (one.as_str(), Value::Null),
        several => ("", texts(several)),
    };
    json!({
        "Enabled": periodic.enabled, "Spec": one, "Specs": several, "SpecType": "cron",
        "TimeZone": periodic.time_zone, "ProhibitOverlap": periodic.prohibit_overlap,
    })
}

fn parameterized(Parameterized { payload, meta_required, meta_optional }: &Parameterized) -> Value {
    json!({"Payload": payload, "MetaRequired": texts(meta_required), "MetaOptional": texts(meta_optional)})
}

fn notes(notes: &Notes) -> Value {
    let links = list(&notes.links, |(label, url)| json!({"Label": label, "Url": url}));
    json!({"Description": notes.description, "Links": links})
}

/// Those of a task, or else of the group itself.
fn networks(group: &Group, owner: Option<&TaskName>) -> Value {
    let owned = || group.ports.iter().filter(|port| port.owner.as_ref() == owner);
    let ports = |is_static| list(owned().filter(|port| port.fixed.is_some() == is_static), port);
    owned().next().map(|_| json!([{"Mode": "host", "ReservedPorts": ports(true), "DynamicPorts": ports(false)}])).into()
}

fn group(job: &Job, group: &Group) -> Value {
    // Left out, it would be the default.
    let no_update = UpdatePolicy { max_parallel: 0, ..UpdatePolicy::default() };
    let object = json!({
        "Name": group.name,
        "Count": group.count,
        "Constraints": list(&group.constraints, constraint),
        "RestartPolicy": restart(&group.restart),
        "ReschedulePolicy": group.reschedule.as_ref().map(reschedule),
        "Migrate": group.migrate.as_ref().map(migrate),
        "Disconnect": group.disconnect.as_ref().map(disconnect),
        "EphemeralDisk": {
            "SizeMB": group.disk_mb,
            "Sticky": group.disk_handover != DiskHandover::Nothing,
            "Migrate": group.disk_handover == DiskHandover::Migrate,
        },
        "Networks": networks(group, None),
        "Affinities": list(&group.affinities, affinity),
        "Spreads": list(&group.spreads, spread),
        "Update": (!job.kind.runs_to_completion()).then(|| update(&group.update.unwrap_or(no_update))),
        "Scaling": group.scaling.as_ref().map(|it| scaling(job, group, it)),
        "Services": list(&group.services, |it| services::service(job, group, it)),
        "Volumes": files::volumes(&group.volumes),
        "ShutdownDelay": Some(group.shutdown_delay.as_nanos()).filter(|nanos| *nanos > 0),
        "Meta": map(&group.meta),
        "Tasks": list(&group.tasks, |it| task(job, group, it)),
        "PreventRescheduleOnLost": false, "MaxClientDisconnect": null, "StopAfterClientDisconnect": null,
        "Consul": null,
    });
    with_nulls(object, &GROUP)
}

fn port(port: &Port) -> Value {
    let (value, to) = (port.fixed.unwrap_or(0), port.to.unwrap_or(0));
    json!({
        "Label": port.written_label(), "Value": value, "To": to,
        "HostNetwork": port.host_network.as_deref().unwrap_or("default"), "IgnoreCollision": port.ignore_collision,
    })
}

fn task(job: &Job, group: &Group, task: &Task) -> Value {
    let action =
        |(name, it): (&String, &Program)| json!({"Name": name, "Command": it.command, "Args": texts(&it.args)});
    let actions: Vec<_> = task.actions.iter().map(action).collect();
    let object = json!({
        "Name": task.name,
        "Driver": task.driver.name(),
        "Config": options::config(&task.driver),
        "Env": map(&task.env),
        "Meta": map(&task.meta),
        "Constraints": list(&task.constraints, constraint),
        "Resources": {
            "CPU": task.cpu_mhz, "MemoryMB": task.memory_mb, "MemoryMaxMB": memory_max_to_api(task.memory_max),
            "Cores": 0, "DiskMB": 0, "IOPS": 0, "SecretsMB": 0, "Devices": null, "NUMA": null,
            "Networks": networks(group, Some(&task.name)),
        },
        "RestartPolicy": restart(&task.restart),
        "KillSignal": task.kill_signal.map_or("", Signal::name),
        "KillTimeout": task.kill_timeout.as_nanos(),
        "ShutdownDelay": task.shutdown_delay.as_nanos(),
        "LogConfig": {"MaxFiles": task.logs.max_files, "MaxFileSizeMB": task.logs.max_file_mb, "Disabled": task.logs.disabled},
        "User": task.user.as_deref().unwrap_or_default(),
        "Leader": task.leader,
        "Lifecycle": task.lifecycle.map(|it| json!({"Hook": it.hook, "Sidecar": it.sidecar})),
        "Affinities": list(&task.affinities, affinity),
        "Services": list(&task.services, |it| services::service(job, group, it)),
        "Artifacts": list(&task.artifacts, files::artifact),
        "Templates": list(&task.templates, files::template),
        "VolumeMounts": list(&task.volume_mounts, files::volume_mount),
        "DispatchPayload": task.payload_file.as_ref().map(|file| json!({"File": file})),
        "Actions": (!actions.is_empty()).then_some(actions),
        "Kind": "", "Identity": null, "Identities": null, "Consul": null, "ScalingPolicies": null,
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
        "RenderTemplates": policy.render_templates,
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

fn update(policy: &UpdatePolicy) -> Value {
    json!({
        "MaxParallel": policy.max_parallel,
        "HealthCheck": policy.health_check.map_or(json!("manual"), |check| json!(check)),
        "MinHealthyTime": policy.min_healthy_time.as_nanos(),
        "HealthyDeadline": policy.healthy_deadline.as_nanos(),
        "ProgressDeadline": policy.progress_deadline.as_nanos(),
        "Canary": policy.canary,
        "AutoPromote": policy.auto_promote,
        "AutoRevert": policy.auto_revert,
        "Stagger": policy.stagger.as_nanos(),
    })
}

fn scaling(job: &Job, group: &Group, scaling: &Scaling) -> Value {
    json!({
        "Min": scaling.min, "Max": scaling.max, "Enabled": scaling.enabled, "Policy": scaling.policy,
        "Type": "horizontal", "Target": {"Namespace": job.namespace, "Job": job.id, "Group": group.name},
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
