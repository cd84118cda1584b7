//! Reading and steering deployments.

use std::sync::Arc;

use axum::{body::Body, http::StatusCode};
use drayman_acl::Capability;
use drayman_events::{Ailment, AllocId, Command, DeploymentId, EvalId, GroupName, Index, Setback, Steer};
use drayman_state::{Deployment, State};
use serde_json::{Value, json};

use super::{allocs, job_versions::finish};
use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    page::{PageSize, Seen, id_range},
    routes::{BLOCKING, LIST, Route, routes},
    shapes::deployment::whole,
    topics::Topic,
    views::{job_start, listed_job},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/deployments"                      [LIST]            list    => Namespace(ReadJob);
    Get "/v1/deployment/allocations/:id"       [BLOCKING] allocs::of_deployment => Somewhere(ReadJob);
    Put "/v1/deployment/promote/:id"           []                promote => Somewhere(PromoteDeployment);
    Put "/v1/deployment/fail/:id"              []                fail    => Somewhere(FailDeployment);
    Put "/v1/deployment/pause/:id"             []                pause   => Somewhere(PauseDeployment);
    Put "/v1/deployment/allocation-health/:id" []                judge   => Somewhere(SetAllocHealthDeployment);
    Get "/v1/deployment/:id"                   [BLOCKING]        one     => Somewhere(ReadJob);
    Get "/v1/job/:id/deployment"               [BLOCKING]        latest  => Namespace(ReadJob);
    Get "/v1/job/:id/deployments"              [BLOCKING, "all"] of_job  => Namespace(ReadJob);
};

fn modified(deployment: &Arc<Deployment>) -> Index {
    deployment.modified.index
}

/// The deployment of the path, and what covers its changes. Refuses a caller who lacks the right in its namespace.
pub async fn named(call: &Call, capability: Capability) -> Result<(DeploymentId, Topic), Failure> {
    let id = call.uuid()?;
    let job = call.read(|state| state.deployments().get(id).map(|deployment| deployment.job.clone())).await?;
    require(job.as_ref().is_none_or(|job| call.caller.grants.namespace(&job.namespace, capability)))?;
    Ok((id, job.map_or(Topic::Jobs, Topic::Job)))
}

async fn list(call: Call) -> Outcome {
    let (ids, size) = (id_range(&call.query, DeploymentId::starting_with)?, PageSize::of(&call.query)?);
    let namespace = call.query.namespace();
    let look = |state: &State| {
        let all = ids.iter().flat_map(|ids| state.deployments().range(ids.clone()));
        let shown =
            all.filter(|it| namespace.as_ref().is_none_or(|name| it.job.namespace == *name) && call.may_read(&it.job));
        size.take(shown, |it| (modified(it), Some(Arc::clone(it))), |it| it.id.to_string())
    };
    call.list(call.watch(Topic::Jobs, look).await?, |it| whole(it)).await
}

async fn one(call: Call) -> Outcome {
    let (id, topic) = named(&call, Capability::ReadJob).await?;
    let look =
        |state: &State| Seen::row(state.deployments().get(id).filter(|it| call.may_read(&it.job)).cloned(), modified);
    call.one(call.watch(topic, look).await?, "deployment", |it| whole(it))
}

async fn latest(call: Call) -> Outcome {
    let key = call.job_key()?;
    let look = |state: &State| {
        let is_its =
            |it: &&Arc<Deployment>| listed_job(state, &key).is_some_and(|job| job.create_index == it.job_create_index);
        let latest = state.deployments_of(&key).next_back().filter(is_its);
        Seen::row(latest.cloned(), modified).changed_at(state.job(&key).map(|job| job.job_index))
    };
    let seen = call.watch(Topic::Job(key.clone()), look).await?;
    call.indexed(seen.index, call.json(&seen.value.map_or(Value::Null, |it| whole(&it))))
}

/// Newest first.
async fn of_job(call: Call) -> Outcome {
    let (key, all) = (call.job_key()?, call.query.flag("all")?);
    let look = |state: &State| {
        let start = if all { Index::ZERO } else { job_start(state, &key) };
        Seen::rows(state.deployments_of(&key).rev().filter(|it| it.job_index >= start).cloned(), modified)
            .changed_at([start])
    };
    call.list(call.watch(Topic::Job(key.clone()), look).await?, |it| whole(it)).await
}

async fn promote(call: Call, body: Body) -> Outcome {
    let id = existing(&call, Capability::PromoteDeployment).await?;
    require_active(&call, id, "promote").await?;
    let mut fields = Fields::read(body).await?;
    let groups = match (fields.take("All")?, fields.take::<Vec<GroupName>>("Groups")?) {
        (true, _) => None,
        (false, groups) if !groups.is_empty() => Some(groups),
        (false, _) => return Err(Failure::invalid("set \"All\", or name the \"Groups\" to promote")),
    };
    steer(&call, fields, id, Steer::Promote(groups)).await
}

async fn fail(call: Call, body: Body) -> Outcome {
    let id = existing(&call, Capability::FailDeployment).await?;
    require_active(&call, id, "fail").await?;
    steer(&call, Fields::read_if_any(body).await?, id, Steer::Fail(Setback::Marked)).await
}

async fn pause(call: Call, body: Body) -> Outcome {
    let id = existing(&call, Capability::PauseDeployment).await?;
    let mut fields = Fields::read(body).await?;
    let (act, verb) = if fields.take("Pause")? { (Steer::Pause, "pause") } else { (Steer::Resume, "resume") };
    require_active(&call, id, verb).await?;
    steer(&call, fields, id, act).await
}

async fn judge(call: Call, body: Body) -> Outcome {
    let id = existing(&call, Capability::SetAllocHealthDeployment).await?;
    require_active(&call, id, "set health of allocations for a").await?;
    let (mut fields, mut verdicts) = (Fields::read(body).await?, Vec::new());
    for (name, ailment) in [("HealthyAllocationIDs", None), ("UnhealthyAllocationIDs", Some(Ailment::Marked))] {
        verdicts.extend(fields.take::<Vec<AllocId>>(name)?.into_iter().map(|id| (id, ailment)));
    }
    if verdicts.is_empty() {
        return Err(Failure::invalid("name some \"HealthyAllocationIDs\" or \"UnhealthyAllocationIDs\""));
    }
    steer(&call, fields, id, Steer::Judge(verdicts)).await
}

async fn existing(call: &Call, capability: Capability) -> Result<DeploymentId, Failure> {
    match named(call, capability).await? {
        (id, Topic::Job(_)) => Ok(id),
        _ => Err(Failure::missing("deployment")),
    }
}

/// Clients compare these very words. The recorder checks again.
async fn require_active(call: &Call, id: DeploymentId, verb: &str) -> Result<(), Failure> {
    let is_over = call.read(|state| state.deployments().get(id).is_some_and(|it| !it.is_active())).await?;
    if is_over { Err(Failure::new(StatusCode::CONFLICT, format!("can't {verb} terminal deployment"))) } else { Ok(()) }
}

async fn steer(call: &Call, mut fields: Fields, id: DeploymentId, act: Steer) -> Outcome {
    if fields.take_id::<DeploymentId>("DeploymentID")?.is_some_and(|named| named != id) {
        return Err(Failure::invalid("the path and \"DeploymentID\" name different deployments"));
    }
    finish(call, fields)?;
    let eval: EvalId = drayman_bus::random_id();
    let index = call.change(Command::SteerDeployment { deployment: id, act, eval }).await?;
    let deployment = call.read(|state| state.deployments().get(id).cloned()).await?;
    let reply = json!({
        "EvalID": eval,
        "EvalCreateIndex": index,
        "DeploymentModifyIndex": deployment.as_ref().map_or(index, modified),
        "RevertedJobVersion": deployment.and_then(|deployment| deployment.reverts_to()),
        "Index": index,
    });
    call.indexed(index, call.json(&reply))
}
