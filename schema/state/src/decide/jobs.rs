use std::sync::Arc;

use drayman_events::{
    Document, Ending, EvalId, Index, Job, JobKey, Trigger,
    event::{EvalRequested, JobRegistered, JobStopped},
    job::{MAX_JOB_BYTES, Submission},
};

use super::{Decision, Refusal, deployments, refusal::check_size};
use crate::{Alloc, State};

pub(super) fn register(
    state: &State,
    spec: Document<Job>,
    submission: Option<Document<Submission>>,
    eval: EvalId,
    expect: Option<Index>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_size("the job with its source text", &(&spec, &submission), MAX_JOB_BYTES)?;
    let key = spec.key();
    check_admissible(state, &spec)?;
    let current = state.job(&key).filter(|job| !job.is_purged());
    let actual = current.map_or(Index::ZERO, |job| job.job_index);
    if let Some(expected) = expect.filter(|expected| *expected != actual) {
        return Err(Refusal::JobIndexMismatch { expected, actual });
    }
    if let Some(current) = current.filter(|job| job.spec.kind != spec.kind) {
        return Err(Refusal::KindChanged(key.id, current.spec.kind.name()));
    }
    current.map_or(Ok(()), |current| super::launches::check_role(&current.spec, &spec))?;
    let is_parent = spec.is_parent();
    let unchanged = current.is_some_and(|job| job.stopped.is_none() && job.spec == spec.0);
    let cause = (!unchanged).then(|| {
        let version = current.map_or(0, |job| job.version + 1);
        out.record(JobRegistered { namespace: key.namespace.clone(), job: key.id.clone(), version, spec, submission })
    });
    cause.into_iter().for_each(|cause| deployments::cancel(state, &key, false, cause, out));
    if is_parent { Ok(()) } else { request_eval(state, key, eval, Trigger::JobRegistered, cause, out) }
}

/// Whether its namespace and its pool would have it.
pub(super) fn check_admissible(state: &State, spec: &Job) -> Result<(), Refusal> {
    if !state.has_namespace(&spec.namespace) {
        return Err(Refusal::NoSuchNamespace(spec.namespace.clone()));
    }
    super::namespaces::check_limits(state, spec)?;
    if !state.has_pool(&spec.node_pool) {
        return Err(super::pools::PoolRefusal::Nonexistent(spec.id.clone(), spec.node_pool.clone()).into());
    }
    Ok(())
}

pub(super) fn stop(
    state: &State,
    key: JobKey,
    eval: EvalId,
    purge: bool,
    skip_shutdown_delay: bool,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let current = state.job(&key).filter(|job| !job.is_purged()).ok_or_else(|| Refusal::NoSuchJob(key.id.clone()))?;
    let cause = (purge || current.stopped.is_none()).then(|| {
        let (namespace, job, version) = (key.namespace.clone(), key.id.clone(), current.version + 1);
        out.record(JobStopped { namespace, job, version, purge, skip_shutdown_delay })
    });
    cause.into_iter().for_each(|cause| deployments::cancel(state, &key, true, cause, out));
    if current.spec.is_parent() { Ok(()) } else { request_eval(state, key, eval, Trigger::JobStopped, cause, out) }
}

pub(super) fn evaluate(
    state: &State,
    key: JobKey,
    eval: EvalId,
    retry_now: bool,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let job = state.job(&key).filter(|job| !job.is_purged()).ok_or_else(|| Refusal::NoSuchJob(key.id.clone()))?;
    super::launches::check_evaluable(&job.spec)?;
    let has_failed = |alloc: &&Arc<Alloc>| alloc.ending() == Some(Ending::Failed) && alloc.replaced_by.is_none();
    for alloc in state.present_allocs_of(&key).filter(has_failed).filter(|_| retry_now) {
        out.record(of_alloc!(alloc, AllocRescheduleDelayed { until: out.now }));
    }
    request_eval(state, key, eval, Trigger::Asked, None, out)
}

pub(super) fn request_eval(
    state: &State,
    JobKey { namespace, id: job }: JobKey,
    eval: EvalId,
    trigger: Trigger,
    cause: Option<Index>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    if state.evals.get(eval).is_some() {
        return Err(Refusal::EvalUnusable(eval));
    }
    out.push(cause, EvalRequested { namespace, job, eval, trigger }.into());
    Ok(())
}
