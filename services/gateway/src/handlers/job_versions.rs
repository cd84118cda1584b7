//! Going back to an earlier version of a job, and marking one as stable.

use axum::body::Body;
use drayman_events::{Amendment, Command, JobKey};
use drayman_hcl::quote;
use serde_json::json;

use super::job_writes::written;
use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Put "/v1/job/:id/revert" [] revert => Namespace(RevertJob);
    Put "/v1/job/:id/stable" [] stable => Namespace(StableJob);
};

/// Lets the options pass that Go's clients repeat in a body, and refuses whatever else is left.
pub fn finish(call: &Call, mut fields: Fields) -> Result<(), Failure> {
    call.gateway.region.check(&fields.take::<String>("Region")?)?;
    for repeated in ["Namespace", "SecretID", "AuthToken"] {
        fields.take::<String>(repeated)?;
    }
    fields.finish()
}

/// Refuses a body whose `field` names another job than the path.
pub fn check_job(key: &JobKey, field: &str, named: &str) -> Result<(), Failure> {
    if named.is_empty() || *named == *key.id {
        return Ok(());
    }
    Err(Failure::invalid(format!("the path names the job {:?}, but {field:?} is {}", key.id, quote(named))))
}

fn version(call: &Call, fields: &mut Fields) -> Result<(JobKey, u64), Failure> {
    let key = call.job_key()?;
    check_job(&key, "JobID", &fields.take::<String>("JobID")?)?;
    let version: Option<u64> = fields.take("JobVersion")?;
    Ok((key, version.ok_or_else(|| Failure::invalid("the body has no \"JobVersion\""))?))
}

async fn revert(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let ((job, version), from) = (version(&call, &mut fields)?, fields.take("EnforcePriorVersion")?);
    finish(&call, fields)?;
    require(call.caller.may_revert_to(&call.gateway, &job, version).await?)?;
    let eval = drayman_bus::random_id();
    let answer = call.write(Command::AmendJob { amendment: Amendment::Revert { job, version, from }, eval }).await?;
    written(&call, answer, eval, &[]).await
}

async fn stable(call: Call, body: Body) -> Outcome {
    let mut fields = Fields::read(body).await?;
    let ((job, version), stable) = (version(&call, &mut fields)?, fields.take("Stable")?);
    finish(&call, fields)?;
    let amendment = Amendment::SetStable { job, version, stable };
    let index = call.change(Command::AmendJob { amendment, eval: drayman_bus::random_id() }).await?;
    call.indexed(index, call.json(&json!({"JobModifyIndex": index, "Index": index})))
}
