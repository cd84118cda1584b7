//! What submitting a job would do. Nothing is recorded.

use std::sync::Arc;

use axum::body::Body;
use drayman_acl::Capability;
use drayman_events::{
    Document, Job, Refused, Schedule, codec,
    job::MAX_JOB_BYTES,
    preview::{Previewed, Rehearsal},
};
use drayman_hcl::quote;
use drayman_jobspec::Validated;
use drayman_state::{JobVersion, State};
use serde_json::json;

use super::job_writes::checked_job;
use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome, reply},
    routes::{Route, routes},
    shapes::{merged, plan},
    views::AllocViewer,
};

pub const ROUTES: &[Route] = routes! {
    Put "/v1/job/:id/plan" [] job => Either(&Somewhere(PlanJob), &Somewhere(SubmitJob));
};

async fn job(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let with_diff: bool = fields.take("Diff")?;
    let Validated { job, warnings } = checked_job(&call, fields).await??;
    let may = |capability| call.caller.grants.namespace(&job.namespace, capability);
    require(may(Capability::PlanJob) || may(Capability::SubmitJob))?;
    if *call.id != *job.id {
        return Err(Failure::invalid(format!("the job's ID is {:?}, but the path names {}", job.id, quote(&call.id))));
    }
    let spec = Document::from(job);
    let bytes = codec::encoded_len(&spec);
    if bytes > MAX_JOB_BYTES {
        return Err(Failure::invalid(format!("the job takes {bytes} bytes; the limit is {MAX_JOB_BYTES}")));
    }
    let (rehearsal, index): (Result<Rehearsal, Refused>, _) = call.preview(Previewed::Submission(spec.clone())).await?;
    let rehearsal = rehearsal?;
    // The scheduler may have seen a later version than this gateway has.
    call.await_shown(rehearsal.job_index).await?;
    let look = |state: &State| {
        let (viewer, victims) =
            (AllocViewer::new(state), rehearsal.preempted.iter().filter_map(|id| state.allocs().get(*id)));
        let victims = victims.filter(|alloc| call.may_read(&alloc.job)).filter_map(|alloc| viewer.view(alloc));
        (state.versions().get(rehearsal.job_index).cloned(), victims.collect::<Vec<_>>())
    };
    let (old, victims) = call.read(look).await?;
    let may_read = call.may_read(&spec.key());
    let answer = reply::aside(move || {
        let next = spec.launch_terms().and_then(|terms| Schedule::new(terms).ok()?.first_after(drayman_bus::now()));
        // Both sides, or credentials that stay would show as changed.
        let shown = |spec: &Arc<Job>| match spec.without_passwords() {
            Some(redacted) if !may_read => redacted.into(),
            _ => Arc::clone(spec),
        };
        let old = old.map(|old| JobVersion { spec: shown(&old.spec), ..JobVersion::clone(&old) });
        let diff = with_diff.then(|| plan::diff(old.as_ref(), &shown(&spec.0), &rehearsal));
        let more = json!({"Diff": diff, "NextPeriodicLaunch": next, "Warnings": warnings.join("\n"), "Index": index});
        merged(plan::outcome(&rehearsal, &victims), more)
    });
    let answer = answer.await?;
    call.indexed(index, call.json(&answer))
}
