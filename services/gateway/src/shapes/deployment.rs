use drayman_events::Setback;
use drayman_state::{Alloc, Deployment, DeploymentStatus, Rollout};
use serde_json::{Value, json};

use super::map_or_null;

/// Clients compare these with Nomad's own.
fn description(deployment: &Deployment) -> String {
    let text = match &deployment.status {
        DeploymentStatus::Running if deployment.unpromoted().next().is_none() => "Deployment is running",
        DeploymentStatus::Running if deployment.promotes_itself() => {
            "Deployment is running pending automatic promotion"
        }
        DeploymentStatus::Running => "Deployment is running but requires manual promotion",
        DeploymentStatus::Paused => "Deployment is paused",
        DeploymentStatus::Successful => "Deployment completed successfully",
        DeploymentStatus::Cancelled { job_stopped: true } => "Cancelled because job is stopped",
        DeploymentStatus::Cancelled { job_stopped: false } => "Cancelled due to newer version of job",
        DeploymentStatus::Failed { setback: Setback::ProgressDeadline(_), .. } => "Failed due to progress deadline",
        DeploymentStatus::Failed { setback: Setback::Unhealthy(_), .. } => "Failed due to unhealthy allocations",
        DeploymentStatus::Failed { setback: Setback::Marked, .. } => "Deployment marked as failed",
    };
    match deployment.reverts_to() {
        Some(version) => format!("{text} - rolling back to job version {version}"),
        None => text.to_owned(),
    }
}

pub fn whole(deployment: &Deployment) -> Value {
    let group = |rollout: &Rollout| {
        json!({
            "AutoRevert": rollout.policy.auto_revert,
            "AutoPromote": rollout.policy.auto_promote,
            "ProgressDeadline": rollout.policy.progress_deadline.as_nanos(),
            "RequireProgressBy": deployment.progress_due(rollout).map_or(json!(NO_TIME), |due| json!(due)),
            "Promoted": rollout.promoted,
            "PlacedCanaries": (!rollout.placed_canaries.is_empty()).then_some(&rollout.placed_canaries),
            "DesiredCanaries": rollout.terms.canaries,
            "DesiredTotal": rollout.terms.total,
            "PlacedAllocs": rollout.placed,
            "HealthyAllocs": rollout.healthy,
            "UnhealthyAllocs": rollout.unhealthy,
        })
    };
    json!({
        "ID": deployment.id,
        "Namespace": deployment.job.namespace,
        "JobID": deployment.job.id,
        "JobVersion": deployment.version,
        "JobModifyIndex": deployment.job_index,
        "JobSpecModifyIndex": deployment.job_index,
        "JobCreateIndex": deployment.job_create_index,
        "EvalPriority": deployment.priority,
        "IsMultiregion": false,
        "TaskGroups": map_or_null(deployment.groups.iter().map(|(name, rollout)| (name, group(rollout)))),
        "Status": deployment.status.name(),
        "StatusDescription": description(deployment),
        "CreateIndex": deployment.created.index,
        "ModifyIndex": deployment.modified.index,
        "CreateTime": deployment.created.time.unix_nanos(),
        "ModifyTime": deployment.modified.time.unix_nanos(),
    })
}

/// As Go writes it.
const NO_TIME: &str = "0001-01-01T00:00:00Z";

/// An allocation's `DeploymentStatus`.
pub fn standing(alloc: &Alloc) -> Value {
    let judged = alloc.probation.and_then(|probation| probation.judged);
    if judged.is_none() && !alloc.is_canary {
        return Value::Null;
    }
    json!({
        "Healthy": alloc.is_healthy(),
        "Canary": alloc.is_canary,
        "Timestamp": judged.map_or(json!(NO_TIME), |(_, at)| json!(at.time)),
        "ModifyIndex": judged.map_or(alloc.created.index, |(_, at)| at.index),
    })
}
