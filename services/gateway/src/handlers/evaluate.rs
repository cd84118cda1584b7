//! Asking the scheduler for another look at a job.

use axum::body::Body;
use drayman_events::{Command, EvalId, Index, JobKey, NodeId};
use drayman_hcl::quote;
use drayman_state::State;
use serde_json::{Map, json};

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome},
    routes::{Route, routes},
    views::listed_job,
};

pub const ROUTES: &[Route] = routes! {
    Put "/v1/job/:id/evaluate"  [] job  => Either(&Namespace(EvaluateJob), &Namespace(SubmitJob));
    Put "/v1/node/:id/evaluate" [] node => Node(Write);
};

async fn evaluate(call: &Call, job: JobKey, retry_now: bool) -> Result<(EvalId, Index), Failure> {
    let eval = drayman_bus::random_id();
    Ok((eval, call.change(Command::EvaluateJob { job, eval, retry_now }).await?))
}

async fn job(call: Call, body: Body) -> Outcome {
    let (key, mut fields) = (call.job_key()?, Fields::read_if_any(body).await?);
    let named: String = fields.take("JobID")?;
    if !named.is_empty() && *named != *key.id {
        return Err(Failure::invalid(format!(
            "the path names the job {:?}, but \"JobID\" is {}",
            key.id,
            quote(&named)
        )));
    }
    let mut options = Fields::from(fields.take::<Map<_, _>>("EvalOptions")?);
    let retry_now = options.take("ForceReschedule")?;
    options.finish().and(fields.finish())?;
    let (eval, index) = evaluate(&call, key, retry_now).await?;
    let job_index = call.read(|state| state.evals().get(eval).map(|eval| eval.job_index)).await?;
    let reply =
        json!({"EvalID": eval, "EvalCreateIndex": index, "JobModifyIndex": job_index, "Warnings": "", "Index": index});
    call.receipt(index, reply)
}

/// The jobs with work on the node. The scheduler looks at others by itself whenever a node changes.
async fn node(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    let id: NodeId = call.uuid()?;
    let look = |state: &State| {
        let listed = state.live_allocs_on(id).filter(|alloc| listed_job(state, &alloc.job).is_some());
        let jobs: std::collections::BTreeSet<_> = listed.map(|alloc| alloc.job.clone()).collect();
        state.nodes().get(id).map(|node| (node.modified.index, jobs))
    };
    let (modified, jobs) = call.read(look).await?.ok_or_else(|| Failure::missing("node"))?;
    let (mut evals, mut index) = (Vec::new(), modified);
    for job in jobs {
        let eval;
        (eval, index) = evaluate(&call, job, false).await?;
        evals.push(eval);
    }
    let reply = json!({"EvalIDs": evals, "EvalCreateIndex": index, "NodeModifyIndex": modified, "Index": index});
    call.receipt(index, reply)
}
