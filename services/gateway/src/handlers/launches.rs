//! Dispatching a parameterized job, and forcing a periodic one.

use axum::body::Body;
use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::{Command, DispatchRequest, EvalId, Index, JobKey, job::MAX_PAYLOAD_BYTES};
use drayman_hcl::quote;
use drayman_state::State;
use serde_json::json;

use crate::{
    call::Call,
    http::{Failure, Fields, Outcome, raw},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Put "/v1/job/:id/dispatch"         ["idempotency_token"] dispatch     => Namespace(DispatchJob);
    Put "/v1/job/:id/dispatch/payload" ["idempotency_token"] dispatch_raw => Namespace(DispatchJob);
    Put "/v1/job/:id/periodic/force"   [] force
        => Either(&Namespace(ForcePeriodicJob), &Either(&Namespace(DispatchJob), &Namespace(SubmitJob)));
};

async fn dispatch(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read_if_any(body).await?;
    let named: String = fields.take("JobID")?;
    if !named.is_empty() && named != call.id {
        let (path, named) = (quote(&call.id), quote(&named));
        return Err(Failure::invalid(format!("the path names the job {path}, but \"JobID\" is {named}")));
    }
    call.gateway.region.check(&fields.take::<String>("Region")?)?;
    let not_base64 = |error| Failure::invalid(format!("the field \"Payload\" is not base64: {error}"));
    let request = DispatchRequest {
        payload: BASE64_STANDARD.decode(fields.take::<String>("Payload")?).map_err(not_base64)?,
        meta: fields.take("Meta")?,
        idempotency_token: given(fields.take("IdempotencyToken")?),
        id_prefix: given(fields.take("IdPrefixTemplate")?),
        priority: Some(fields.take("Priority")?).filter(|priority| *priority != 0),
    };
    fields.finish()?;
    send(&call, request).await
}

/// The body is the payload itself.
async fn dispatch_raw(call: Call, body: Body) -> Outcome {
    send(&call, DispatchRequest { payload: raw(body).await?, ..DispatchRequest::default() }).await
}

fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

async fn send(call: &Call, mut request: DispatchRequest) -> Outcome {
    let bytes = request.payload.len();
    if bytes > MAX_PAYLOAD_BYTES {
        return Err(Failure::invalid(format!("Payload exceeds maximum size; {bytes} > {MAX_PAYLOAD_BYTES}")));
    }
    let in_query = call.query.text("idempotency_token").map(str::to_owned).and_then(given);
    let token = in_query.or(request.idempotency_token);
    request.idempotency_token = token.clone();
    let (job, eval): (_, EvalId) = (call.job_key()?, drayman_bus::random_id());
    let index = call.change(Command::DispatchJob { job: job.clone(), eval, request }).await?;
    let look = |state: &State| {
        let child = match (state.evals().get(eval), &token) {
            (Some(eval), _) => state.job(&eval.job),
            (None, Some(token)) => state.dispatched_with(&job, token),
            // A child that is periodic has no evaluation, but its ID ends like the one that it was offered.
            (None, None) => state.children_of(&job).find(|child| child.spec.id.ends_with(&eval.short())),
        };
        child.map(|child| (child.spec.id.clone(), child.create_index, evaluation(state, eval)))
    };
    let (child, created, (eval, eval_index)) = call.read(look).await?.ok_or_else(|| gone(&job))?;
    let reply = json!({
        "DispatchedJobID": child, "JobCreateIndex": created,
        "EvalID": eval, "EvalCreateIndex": eval_index, "Index": index,
    });
    call.indexed(index, call.json(&reply))
}

/// Empty and zero if none was made.
fn evaluation(state: &State, eval: EvalId) -> (String, Index) {
    state.evals().get(eval).map(|eval| (eval.id.to_string(), eval.created.index)).unwrap_or_default()
}

fn gone(parent: &JobKey) -> Failure {
    let problem = format!("job {:?} was dispatched, but its child has been purged since", parent.id);
    Failure::new(axum::http::StatusCode::GONE, problem)
}

async fn force(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    let eval = drayman_bus::random_id();
    let index = call.change(Command::ForceLaunch { job: call.job_key()?, eval }).await?;
    let (_, created) = call.read(|state| evaluation(state, eval)).await?;
    call.indexed(index, call.json(&json!({"EvalID": eval, "EvalCreateIndex": created, "Index": index})))
}
