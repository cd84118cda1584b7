//! Scaling a group, and the `scaling` blocks that an autoscaler reads.

use std::{collections::BTreeMap, sync::Arc};

use axum::body::Body;
use drayman_acl::Capability;
use drayman_events::{Amendment, Command, Index, ScalingPolicyId, ScalingRemark};
use drayman_state::{AllocStatus, JobVersion, Scaled, State};
use serde_json::{Value, json};

use super::{
    job_versions::{check_job, finish},
    job_writes::written,
};
use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    page::Seen,
    routes::{BLOCKING, Route, routes},
    shapes::merged,
    topics::Topic,
    views::{JobView, listed_job},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/job/:id/scale"      [BLOCKING] status => Either(&Namespace(ReadJobScaling), &Namespace(ReadJob));
    Put "/v1/job/:id/scale"      []         scale  => Either(&Namespace(ScaleJob), &Namespace(SubmitJob));
    Get "/v1/scaling/policies"   [BLOCKING, "prefix job type filter"] policies
                                                   => Either(&Namespace(ListScalingPolicies), &Namespace(ReadJob));
    Get "/v1/scaling/policy/:id" [BLOCKING] policy => Either(&Somewhere(ReadScalingPolicy), &Somewhere(ReadJob));
};

const KIND: &str = "horizontal";

async fn scale(call: Call, body: Body) -> Outcome {
    let (job, mut fields) = (call.job_key()?, Fields::read(body).await?);
    let mut target: BTreeMap<String, String> = fields.take("Target")?;
    check_job(&job, "JobID", &fields.take::<String>("JobID")?)?;
    check_job(&job, "Target.Job", &target.remove("Job").unwrap_or_default())?;
    if target.get("Namespace").is_some_and(|name| !name.is_empty() && **name != *job.namespace) {
        return Err(Failure::invalid("\"Target.Namespace\" is not the namespace of the request"));
    }
    let group = target.remove("Group").ok_or_else(|| Failure::invalid("the body has no \"Target.Group\""))?;
    let count: Option<u32> = fields.take("Count")?;
    let remark =
        ScalingRemark { message: fields.take("Message")?, is_error: fields.take("Error")?, meta: fields.take("Meta")? };
    if remark.is_error && count.is_some() {
        return Err(Failure::invalid("a request with \"Error\" cannot have a \"Count\""));
    }
    let expect = Some(fields.take("JobModifyIndex")?).filter(|index| *index != Index::ZERO);
    finish(&call, fields)?;
    let (group, eval) = (group.as_str().into(), drayman_bus::random_id());
    let amendment = Amendment::Scale { job, group, count, remark: remark.into(), expect };
    written(&call, call.write(Command::AmendJob { amendment, eval }).await?, eval, &[]).await
}

#[derive(Default, Clone, Copy)]
struct Tally {
    placed: u32,
    running: u32,
    healthy: u32,
    unhealthy: u32,
}

async fn status(call: Call) -> Outcome {
    let key = call.job_key()?;
    let look = |state: &State| {
        let mut tallies = BTreeMap::<_, Tally>::new();
        for alloc in state.present_allocs_of(&key).filter(|alloc| alloc.fills_slot()) {
            let tally = tallies.entry(alloc.group.clone()).or_default();
            tally.placed += 1;
            tally.running += u32::from(alloc.status() == AllocStatus::Running);
            tally.healthy += u32::from(alloc.is_healthy() == Some(true));
            tally.unhealthy += u32::from(alloc.is_healthy() == Some(false));
        }
        let found = listed_job(state, &key).map(|job| (Arc::clone(job), state.ledger(job).cloned(), tallies));
        Seen::new(found, state.job(&key).map(|job| JobView::listed(state, job).0))
    };
    call.one(call.watch(Topic::Job(key.clone()), look).await?, "job", |(job, ledger, tallies)| {
        let groups = job.spec.groups.iter().map(|group| {
            let Tally { placed, running, healthy, unhealthy } = tallies.get(&group.name).copied().unwrap_or_default();
            let events = ledger.as_ref().and_then(|ledger| ledger.scalings.get(&group.name));
            let shown = json!({
                "Desired": group.count, "Placed": placed, "Running": running, "Healthy": healthy, "Unhealthy": unhealthy,
                "Events": events.map(|events| events.iter().map(event).collect::<Value>()),
            });
            (group.name.to_string(), shown)
        });
        json!({
            "JobID": job.spec.id,
            "Namespace": job.spec.namespace,
            "JobCreateIndex": job.create_index,
            "JobModifyIndex": job.job_index,
            "JobStopped": job.stopped.is_some(),
            "TaskGroups": groups.collect::<Value>(),
        })
    })
}

fn event(scaled: &Scaled) -> Value {
    json!({
        "Count": scaled.count,
        "PreviousCount": scaled.previous,
        "Message": scaled.remark.message,
        "Error": scaled.remark.is_error,
        "Meta": (!scaled.remark.meta.is_empty()).then_some(&scaled.remark.meta),
        "EvalID": scaled.eval,
        "Time": scaled.at.time.unix_nanos(),
        "CreateIndex": scaled.at.index,
    })
}

/// One group's `scaling` block.
pub struct Policy {
    pub id: String,
    job: Arc<JobVersion>,
    place: usize,
}

impl Policy {
    /// Its ID follows from what it is for, so it lasts as long as the job.
    fn of_job(job: &Arc<JobVersion>) -> impl Iterator<Item = Self> {
        let groups =
            job.spec.groups.iter().enumerate().filter(|(_, group)| group.scaling.is_some() && !job.is_purged());
        groups.map(|(place, group)| {
            let id = ScalingPolicyId::of(job.create_index, &group.name).to_string();
            Self { id, job: Arc::clone(job), place }
        })
    }

    fn stub(&self) -> Value {
        let (spec, group) = (&self.job.spec, &self.job.spec.groups[self.place]);
        json!({
            "ID": self.id,
            "Type": KIND,
            "Enabled": self.job.stopped.is_none() && group.scaling.as_ref().is_some_and(|scaling| scaling.enabled),
            "Target": {"Namespace": spec.namespace, "Job": spec.id, "Group": group.name},
            "CreateIndex": self.job.create_index,
            "ModifyIndex": self.job.job_index,
        })
    }

    fn whole(&self) -> Value {
        let scaling = self.job.spec.groups[self.place].scaling.as_ref();
        merged(self.stub(), scaling.map(|it| json!({"Min": it.min, "Max": it.max, "Policy": it.policy})).into())
    }
}

fn may_see(call: &Call, job: &JobVersion, capability: Capability) -> bool {
    [capability, Capability::ReadJob].into_iter().any(|it| call.caller.grants.namespace(&job.spec.namespace, it))
}

/// Those of the query's namespace that the caller may list, by ID.
pub fn listed(call: &Call, state: &State) -> Seen<Vec<Policy>> {
    let namespace = call.query.namespace();
    let jobs = || {
        let asked = state.jobs(..).filter(|job| namespace.as_ref().is_none_or(|name| job.spec.namespace == *name));
        asked.filter(|job| may_see(call, job, Capability::ListScalingPolicies))
    };
    let mut policies: Vec<_> = jobs().flat_map(Policy::of_job).collect();
    policies.sort_by(|one, other| one.id.cmp(&other.id));
    Seen::new(policies, jobs().map(|job| job.job_index))
}

async fn policies(call: Call) -> Outcome {
    let [prefix, kind] = ["prefix", "type"].map(|name| call.query.text(name).unwrap_or_default());
    let mut seen = call.watch(Topic::Jobs, |state| listed(&call, state)).await?;
    let is_of_job = |policy: &Policy| call.query.text("job").is_none_or(|job| *policy.job.spec.id == *job);
    seen.value.retain(|policy| policy.id.starts_with(prefix) && KIND.starts_with(kind) && is_of_job(policy));
    call.list(seen, Policy::stub).await
}

async fn policy(call: Call) -> Outcome {
    let look = |state: &State| {
        let found = state.jobs(..).flat_map(Policy::of_job).find(|policy| policy.id == call.id);
        // An autoscaler waits here to learn that its policy is gone.
        let changed = found.as_ref().map_or(state.index(), |policy| policy.job.job_index);
        Seen::new(found, [changed])
    };
    let seen = call.watch(Topic::Jobs, look).await?;
    require(seen.value.as_ref().is_none_or(|policy| may_see(&call, &policy.job, Capability::ReadScalingPolicy)))?;
    call.one(seen, "policy", Policy::whole)
}
