use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::{Index, job::Submission};
use drayman_state::{JobStatus, JobVersion};
use serde_json::{Value, json};

use super::{map_or_null, merged};
use crate::views::{JobView, Tally};

const STAND_IN: &str = "nodes run this job, but the log had lost it; nothing is replaced until it is submitted again";

/// What only a server knows of a job.
fn standing(version: &JobVersion, status: JobStatus, modified: Index) -> Value {
    json!({
        "Stop": version.stopped.is_some(),
        "Status": status,
        "StatusDescription": if version.is_stand_in() { STAND_IN } else { "" },
        "SubmitTime": version.submitted_at.unix_nanos(),
        "CreateIndex": version.create_index,
        "ModifyIndex": modified,
        "JobModifyIndex": version.job_index,
    })
}

pub fn whole(version: &JobVersion, status: JobStatus, modified: Index) -> Value {
    let mut job = merged(drayman_jobspec::to_api(&version.spec), standing(version, status, modified));
    let payload = version.spec.dispatch.as_ref().map(|dispatch| &dispatch.payload).filter(|bytes| !bytes.is_empty());
    job["Payload"] = payload.map(|bytes| BASE64_STANDARD.encode(bytes)).into();
    merged(job, json!({"Version": version.version, "Stable": false}))
}

/// For the outcome of [`whole`]. Unlike all else about a version, this can change.
pub fn with_stability(job: Value, is_stable: bool) -> Value {
    merged(job, json!({"Stable": is_stable}))
}

pub fn current(view: &JobView) -> Value {
    with_stability(whole(&view.version, view.status, view.modified), view.is_stable)
}

pub fn stub(view: &JobView) -> Value {
    let spec = &view.version.spec;
    let stub = json!({
        "ID": spec.id,
        "ParentID": spec.parent.as_deref().unwrap_or_default(),
        "Name": spec.name,
        "Namespace": spec.namespace,
        "Datacenters": spec.datacenters,
        "NodePool": spec.node_pool,
        "Multiregion": null,
        "Type": spec.kind,
        "Priority": spec.priority,
        "Periodic": spec.periodic.is_some(),
        "ParameterizedJob": spec.dispatch_terms().is_some(),
        "JobSummary": summary(view),
    });
    merged(stub, standing(&view.version, view.status, view.modified))
}

pub fn summary(view: &JobView) -> Value {
    let tally = |tally: &Tally| {
        json!({
            "Queued": tally.queued, "Starting": tally.starting, "Running": tally.running,
            "Complete": tally.complete, "Failed": tally.failed, "Lost": tally.lost, "Unknown": tally.unknown,
        })
    };
    json!({
        "JobID": view.version.spec.id,
        "Namespace": view.version.spec.namespace,
        "Summary": map_or_null(view.groups.iter().map(|(name, group)| (name, tally(group)))),
        "Children": {"Pending": view.children.pending, "Running": view.children.running, "Dead": view.children.dead},
        "CreateIndex": view.version.create_index,
        "ModifyIndex": view.modified,
    })
}

pub fn submission(version: &JobVersion, submission: &Submission) -> Value {
    json!({
        "Source": submission.source,
        "Format": submission.format,
        "VariableFlags": submission.variable_flags,
        "Variables": submission.variables,
        "JobID": version.spec.id,
        "Namespace": version.spec.namespace,
        "Version": version.version,
        "JobModifyIndex": version.job_index,
    })
}
