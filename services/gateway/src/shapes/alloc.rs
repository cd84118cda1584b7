use drayman_events::{
    Ending, StopReason,
    job::{Group, Port, Task},
};
use drayman_jobspec::memory_max_to_api;
use drayman_state::{Alloc, AllocStatus, FollowUp, JobStatus, Phase, Verdict};
use serde_json::{Value, json};

use super::{blank, id_or_empty, job, map_or_null, merged, node::legacy_resources, pressure, task};
use crate::views::{AllocView, shown_status};

/// The optional parts of a stub.
#[derive(Debug, Clone, Copy)]
pub struct Parts {
    pub task_states: bool,
    pub resources: bool,
}

impl Parts {
    pub const USUAL: Self = Self { task_states: true, resources: false };
}

pub fn stub(view: &AllocView, parts: Parts) -> Value {
    let AllocView { alloc, version, node, reschedules, reschedule_at, .. } = view;
    let (client_status, client_description) = match shown_status(alloc) {
        AllocStatus::Pending => ("pending", "No tasks have started"),
        AllocStatus::Running => ("running", "Tasks are running"),
        AllocStatus::Ended(Ending::Succeeded) => ("complete", "All tasks have completed"),
        AllocStatus::Ended(Ending::Stopped) => ("complete", "Stopped before its tasks finished"),
        AllocStatus::Ended(Ending::Failed) if alloc.eviction.is_some() => ("failed", "Evicted by its node"),
        AllocStatus::Ended(Ending::Failed) => ("failed", "Failed tasks"),
        AllocStatus::Unknown => ("unknown", "Its node is out of reach, and is waited for"),
        AllocStatus::Lost => ("lost", "Its node is down, so its tasks may or may not be running"),
    };
    let successor = id_or_empty(alloc.preempted_by.as_ref().map(|by| by.alloc));
    let (desired_status, desired_description) = match (&alloc.eviction, alloc.stop, alloc.verdict) {
        (Some((eviction, _)), ..) => ("evict", format!("evicted {}", eviction.explain())),
        (None, Some(_), _) if !successor.is_empty() => ("evict", format!("Preempted by alloc ID {successor}")),
        (None, Some(stop), _) => ("stop", stop.reason.to_string()),
        (None, None, Some(Verdict::Lost)) => ("stop", "its node went down".to_owned()),
        (None, None, Some(Verdict::Unknown(_)) | None) => ("run", String::new()),
    };
    // In a drain that starts replacements first, an allocation has one before it is told to stop.
    let outlived = alloc.replaced_by.is_some() && alloc.verdict.is_none() && !alloc.has_ended();
    let migrates = alloc.stop.map_or(outlived, |stop| {
        matches!(stop.reason, StopReason::Drain | StopReason::Operator | StopReason::Rebalanced)
    });
    let tracker = || json!({"Events": reschedules.iter().map(|(old, new)| reschedule(old, new)).collect::<Value>()});
    json!({
        "ID": alloc.id,
        "Name": alloc.name(),
        "Namespace": alloc.job.namespace,
        "EvalID": alloc.eval,
        "NodeID": alloc.node,
        "NodeName": node.as_ref().map_or("", |node| &node.profile.name),
        "JobID": alloc.job.id,
        "JobType": version.spec.kind,
        "JobVersion": version.version,
        "TaskGroup": alloc.group,
        "DesiredStatus": desired_status,
        "DesiredDescription": desired_description,
        "DesiredTransition": blank::transition(json!({"Migrate": migrates.then_some(true)})),
        "ClientStatus": client_status,
        "ClientDescription": client_description,
        "Ending": alloc.ending(),
        "Eviction": alloc.eviction.as_ref().map(|(eviction, at)| pressure::eviction(eviction, *at)),
        "Violation": view.violation().map(|filter| filter.to_string()),
        "TaskStates": parts.task_states.then(|| by_task(view, |it| task::state(alloc, &it.name))),
        "AllocatedResources": parts.resources.then(|| allocated(view)),
        "DeploymentStatus": super::deployment::standing(alloc),
        "FollowupEvalID": "",
        "PreviousAllocation": id_or_empty(alloc.replaces),
        "NextAllocation": id_or_empty(alloc.replaced_by),
        "PreemptedAllocations": (!view.victims.is_empty()).then_some(&view.victims),
        "PreemptedByAllocation": successor,
        "RescheduleTracker": (!reschedules.is_empty()).then(tracker),
        "RescheduleAt": reschedule_at,
        "RescheduleDenied": alloc.follow_up == Some(FollowUp::Never),
        "CreateIndex": alloc.created.index,
        "ModifyIndex": alloc.modified.index,
        "CreateTime": alloc.created.time.unix_nanos(),
        "ModifyTime": alloc.modified.time.unix_nanos(),
    })
}

pub fn whole((view, job_status): &(AllocView, JobStatus)) -> Value {
    merged(without_job(view), json!({"Job": job::whole(&view.version, *job_status, view.version.job_index)}))
}

pub fn without_job(view: &AllocView) -> Value {
    let more = json!({
        "Job": null,
        "Resources": legacy_resources(view.alloc.resources),
        "TaskResources": by_task(view, |task| blank::resources(merged(json!({"CPU": task.cpu_mhz}), memory(task)))),
        "SharedResources": blank::resources(json!({"DiskMB": view.alloc.resources.disk_mb})),
        "NetworkStatus": {"InterfaceName": "", "Address": "", "AddressIPv6": "", "DNS": null},
        // The log names only the node that was chosen. With a count of zero, Nomad's CLI says that none was eligible.
        "Metrics": blank::placement_metrics(json!({"NodesEvaluated": 1})),
        "DeploymentID": id_or_empty(view.alloc.probation.map(|probation| probation.deployment)),
        "AllocModifyIndex": view.alloc.modified.index,
    });
    merged(stub(view, Parts { task_states: true, resources: true }), more)
}

fn group(view: &AllocView) -> Option<&Group> {
    view.version.spec.group(&view.alloc.group)
}

fn by_task(view: &AllocView, shape: impl Fn(&Task) -> Value) -> Value {
    map_or_null(group(view).into_iter().flat_map(|group| &group.tasks).map(|task| (&task.name, shape(task))))
}

fn memory(task: &Task) -> Value {
    json!({"MemoryMB": task.memory_mb, "MemoryMaxMB": memory_max_to_api(task.memory_max)})
}

fn reschedule(failed: &Alloc, successor: &Alloc) -> Value {
    let delay = match failed.phase {
        Phase::Ended { recorded, .. } => successor.created.time.since(recorded.time).as_nanos(),
        Phase::Placed | Phase::Running => 0,
    };
    let time = successor.created.time.unix_nanos();
    json!({"RescheduleTime": time, "PrevAllocID": failed.id, "PrevNodeID": failed.node, "Delay": delay})
}

fn allocated(view: &AllocView) -> Value {
    let ports: Vec<_> = group(view).into_iter().flat_map(|group| group.numbered_ports(&view.alloc.ports)).collect();
    let address = view.node.as_ref().map(|node| node.profile.address);
    let port = |(port, number): &(&Port, u16)| {
        json!({
            "Label": port.label, "Value": number, "To": port.to.unwrap_or(0),
            "HostIP": view.node.as_ref().and_then(|node| node.address_for(port)),
            "HostNetwork": port.host_network.as_deref().unwrap_or("default"),
        })
    };
    let of_kind = |fixed: bool| ports.iter().filter(|(it, _)| it.fixed.is_some() == fixed).map(port).collect::<Value>();
    let networks =
        || json!([{"Mode": "host", "IP": address, "ReservedPorts": of_kind(true), "DynamicPorts": of_kind(false)}]);
    let task = |task: &Task| {
        let cpu = json!({"CpuShares": task.cpu_mhz, "ReservedCores": null});
        json!({"Cpu": cpu, "Memory": memory(task), "Devices": null, "Networks": null})
    };
    let lifecycle = |task: &Task| task.lifecycle.map(|it| json!({"Hook": it.hook, "Sidecar": it.sidecar})).into();
    json!({
        "Tasks": by_task(view, task),
        "TaskLifecycles": by_task(view, lifecycle),
        "Shared": {
            "DiskMB": view.alloc.resources.disk_mb,
            "Networks": (!ports.is_empty()).then(networks),
            "Ports": (!ports.is_empty()).then(|| ports.iter().map(port).collect::<Value>()),
        },
    })
}
