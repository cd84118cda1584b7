use drayman_events::{Filter, GroupName, Shortfall, Trigger};
use drayman_state::EvalStatus;
use serde_json::{Value, json};

use super::{blank, id_or_empty, map_or_null};
use crate::views::EvalView;

pub const STATUSES: [EvalStatus; 4] =
    [EvalStatus::Pending, EvalStatus::Blocked, EvalStatus::Complete, EvalStatus::Canceled];

pub const fn status(status: EvalStatus) -> &'static str {
    match status {
        EvalStatus::Pending => "pending",
        EvalStatus::Blocked => "blocked",
        EvalStatus::Complete => "complete",
        EvalStatus::Canceled => "canceled",
    }
}

pub fn whole(EvalView { eval, version, deployment }: &EvalView) -> Value {
    let trigger = match eval.trigger {
        Trigger::JobRegistered | Trigger::Asked => "job-register",
        Trigger::AllocStopped => "alloc-stop",
        Trigger::Launched => "periodic-job",
        Trigger::JobStopped => "job-deregister",
        Trigger::NodeChanged => "node-update",
        Trigger::AllocChanged => "alloc-failure",
        Trigger::Waiting => "queued-allocs",
        Trigger::Deployment => "deployment-watcher",
        Trigger::Takeover => "scheduler-takeover",
        Trigger::Rebalance => "job-rebalance",
    };
    let description = match eval.status {
        EvalStatus::Blocked => "waiting for a node that fits",
        EvalStatus::Canceled => "nothing is left to wait for",
        EvalStatus::Pending | EvalStatus::Complete => "",
    };
    let missing =
        |group: &GroupName| eval.shortfalls.iter().find(|short| short.group == *group).map_or(0, |short| short.missing);
    let queued = version.spec.groups.iter().map(|group| (&group.name, missing(&group.name)));
    json!({
        "ID": eval.id,
        "Namespace": eval.job.namespace,
        "JobID": eval.job.id,
        "JobModifyIndex": eval.job_index,
        "Type": version.spec.kind,
        "Priority": version.spec.priority,
        "TriggeredBy": trigger,
        "Status": status(eval.status),
        "StatusDescription": description,
        "DeploymentID": id_or_empty(*deployment),
        "NodeID": "", "NextEval": "", "PreviousEval": "",
        "BlockedEval": id_or_empty(eval.blocked_eval),
        "FailedTGAllocs": map_or_null(eval.shortfalls.iter().map(|short| (&short.group, metrics(short)))),
        "QueuedAllocations": map_or_null(queued),
        "CreateIndex": eval.created.index,
        "ModifyIndex": eval.modified.index,
        "CreateTime": eval.created.time.unix_nanos(),
        "ModifyTime": eval.modified.time.unix_nanos(),
    })
}

/// Every filter other than exhaustion goes with the constraints, the only free text that Nomad's CLI prints.
pub(super) fn metrics(shortfall: &Shortfall) -> Value {
    let (mut filtered, mut exhausted) = (Vec::new(), Vec::new());
    for (filter, nodes) in &shortfall.excluded {
        match filter {
            Filter::Exhausted(dimension) => exhausted.push((dimension.to_string(), *nodes)),
            other => filtered.push((other.to_string(), *nodes)),
        }
    }
    let total = |counts: &[(String, u32)]| counts.iter().map(|(_, nodes)| u64::from(*nodes)).sum::<u64>();
    blank::placement_metrics(json!({
        "NodesEvaluated": shortfall.nodes,
        "NodesFiltered": total(&filtered),
        "ConstraintFiltered": map_or_null(filtered),
        "NodesExhausted": total(&exhausted),
        "DimensionExhausted": map_or_null(exhausted),
        "CoalescedFailures": shortfall.missing.saturating_sub(1),
    }))
}
