//! Makes the children of periodic and parameterized jobs. A child is recorded in one step with the reason for it.

use std::collections::BTreeMap;

use drayman_events::{
    DispatchRequest, Document, DueLaunch, EvalId, Index, Job, JobId, JobKey, RefusalKind, Timestamp, Trigger,
    event::{JobDispatched, JobLaunchSkipped, JobLaunched, JobRegistered},
    job::{Dispatch, MAX_JOB_BYTES, MAX_PAYLOAD_BYTES, Parameterized, PayloadRule},
};

use super::{Decision, Refusal, jobs::request_eval, refusal::check_size};
use crate::{JobVersion, State};

const MAX_TOKEN_BYTES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 128;
const SHOWN_KEYS: usize = 20;
const SHOWN_KEY_CHARS: usize = 128;

#[derive(Debug, thiserror::Error)]
pub(super) enum LaunchRefusal {
    #[error("job {0:?} {1}")]
    Job(JobId, &'static str),
    #[error("job {0:?} cannot {1}; stop it with purge first")]
    RoleChanged(JobId, &'static str),
    #[error("the launch at {0} has been dealt with, or is not due yet")]
    NotDue(Timestamp),
    #[error("a job has the ID {0:?} already")]
    IdTaken(JobId),
    // Scripts look for Nomad's words in these three.
    #[error("Payload is not provided but required by parameterized job")]
    NoPayload,
    #[error("Dispatch did not provide required meta keys: [{0}]")]
    MissingMeta(String),
    #[error("Dispatch request included unpermitted metadata keys: [{0}]")]
    UnknownMeta(String),
    #[error("the ID prefix must be at most {MAX_PREFIX_BYTES} letters, digits, `-`, `_` and single dots")]
    BadPrefix,
    #[error("the priority must be from 1 to 100")]
    BadPriority,
}

impl LaunchRefusal {
    pub fn kind(&self) -> RefusalKind {
        if matches!(self, Self::NotDue(_) | Self::IdTaken(_)) { RefusalKind::Conflict } else { RefusalKind::Invalid }
    }
}

/// Whether a job runs its own tasks is fixed until it is purged, as in Nomad.
pub(super) fn check_role(current: &Job, new: &Job) -> Result<(), Refusal> {
    let change = match () {
        () if current.periodic.is_some() != new.periodic.is_some() => "gain or lose a `periodic` block",
        () if current.parameterized.is_some() != new.parameterized.is_some() => "gain or lose a `parameterized` block",
        () => return Ok(()),
    };
    Err(LaunchRefusal::RoleChanged(new.id.clone(), change).into())
}

fn unfit(key: &JobKey, why: &'static str) -> Refusal {
    LaunchRefusal::Job(key.id.clone(), why).into()
}

pub(super) fn check_evaluable(job: &Job) -> Result<(), Refusal> {
    if job.is_parent() { Err(unfit(&job.key(), "runs nothing itself; evaluate one of its children")) } else { Ok(()) }
}

fn parent<'a>(state: &'a State, key: &JobKey) -> Result<&'a JobVersion, Refusal> {
    let job = state.job(key).filter(|job| !job.is_purged()).ok_or_else(|| Refusal::NoSuchJob(key.id.clone()))?;
    if job.stopped.is_some() { Err(unfit(key, "is stopped")) } else { Ok(job) }
}

fn launcher<'a>(state: &'a State, key: &JobKey) -> Result<&'a JobVersion, Refusal> {
    let job = parent(state, key)?;
    match &job.spec.periodic {
        None => Err(unfit(key, "is not periodic")),
        Some(periodic) if !periodic.enabled => Err(unfit(key, "has its `periodic` block disabled")),
        Some(_) if job.spec.launch_terms().is_none() => Err(unfit(key, "is parameterized; dispatch it first")),
        Some(_) => Ok(job),
    }
}

fn is_taken(state: &State, parent: &JobKey, id: &JobId) -> bool {
    state.job(&JobKey::new(&parent.namespace, id)).is_some()
}

fn launch_id(parent: &JobKey, time: Timestamp) -> JobId {
    format!("{}/periodic-{}", parent.id, time.unix_seconds()).into()
}

/// Each time is dealt with once, whichever scheduler asks and however often.
pub(super) fn launch(
    state: &State,
    key: JobKey,
    eval: EvalId,
    DueLaunch { job_index, due, missed_from }: DueLaunch,
    out: &mut Decision,
) -> Result<(), Refusal> {
    if state.job(&key).is_none_or(|job| job.job_index != job_index) {
        return Err(Refusal::StalePlan);
    }
    let job = launcher(state, &key)?;
    // A scheduler whose clock runs ahead would otherwise silence the job until that time had come.
    if due <= state.launched_until(job) || due > out.now {
        return Err(LaunchRefusal::NotDue(due).into());
    }
    let child = launch_id(&key, due);
    let runs_alone = job.spec.periodic.as_ref().is_some_and(|periodic| periodic.prohibit_overlap);
    let running = runs_alone.then(|| state.unfinished_child(&key)).flatten().map(|running| running.spec.id.clone());
    let obstacle = is_taken(state, &key, &child).then(|| child.clone()).or(running);
    let JobKey { namespace, id } = key;
    if let Some(child) = obstacle {
        out.because(job_index, JobLaunchSkipped { namespace, job: id, child, due });
        return Ok(());
    }
    let cause =
        out.because(job_index, JobLaunched { namespace, job: id, child: child.clone(), due: Some(due), missed_from });
    add_child(state, Job { periodic: None, ..copy(&job.spec, child) }.into(), eval, Trigger::Launched, cause, out)
}

/// Even while an earlier child runs. The schedule goes on as before.
pub(super) fn force(state: &State, key: JobKey, eval: EvalId, out: &mut Decision) -> Result<(), Refusal> {
    let (job, plain) = (launcher(state, &key)?, launch_id(&key, out.now));
    let child = if is_taken(state, &key, &plain) { format!("{plain}-{}", eval.short()).into() } else { plain };
    let JobKey { namespace, id } = key;
    let cause = out.record(JobLaunched { namespace, job: id, child: child.clone(), due: None, missed_from: None });
    add_child(state, Job { periodic: None, ..copy(&job.spec, child) }.into(), eval, Trigger::Launched, cause, out)
}

pub(super) fn dispatch(
    state: &State,
    key: JobKey,
    eval: EvalId,
    request: DispatchRequest,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let job = parent(state, &key)?;
    let terms = job.spec.dispatch_terms().ok_or_else(|| unfit(&key, "is not parameterized"))?;
    check_request(&key, terms, &request)?;
    let DispatchRequest { payload, meta, idempotency_token, id_prefix, priority } = request;
    if idempotency_token.as_ref().is_some_and(|token| state.dispatched_with(&key, token).is_some()) {
        return Ok(());
    }
    let prefix = id_prefix.map(|prefix| prefix + "-").unwrap_or_default();
    let id = format!("{}/dispatch-{prefix}{}-{}", key.id, out.now.unix_seconds(), eval.short());
    let mut child = copy(&job.spec, id.into());
    child.meta.extend(meta);
    child.priority = priority.unwrap_or(child.priority);
    let unset_meta = terms.meta_optional.iter().filter(|key| !child.meta.contains_key(*key)).cloned().collect();
    child.dispatch = Some(Dispatch { payload, idempotency_token, unset_meta });
    let child = Document::from(child);
    check_size("the job with its metadata and payload", &child, MAX_JOB_BYTES)?;
    let cause = out.record(JobDispatched { namespace: key.namespace, job: key.id, child: child.id.clone() });
    add_child(state, child, eval, Trigger::JobRegistered, cause, out)
}

fn check_request(key: &JobKey, terms: &Parameterized, request: &DispatchRequest) -> Result<(), Refusal> {
    match (terms.payload, request.payload.len()) {
        (PayloadRule::Required, 0) => return Err(LaunchRefusal::NoPayload.into()),
        (PayloadRule::Forbidden, 1..) => return Err(unfit(key, "forbids a payload")),
        (_, bytes) if bytes > MAX_PAYLOAD_BYTES => {
            return Err(Refusal::TooLarge { what: "the payload", bytes, limit: MAX_PAYLOAD_BYTES });
        }
        _ => {}
    }
    check_meta(terms, &request.meta)?;
    check_size("the idempotency token", &request.idempotency_token, MAX_TOKEN_BYTES)?;
    let is_plain = |prefix: &String| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        prefix.len() <= MAX_PREFIX_BYTES && prefix.bytes().all(allowed) && !prefix.contains("..")
    };
    if !request.id_prefix.iter().all(is_plain) {
        return Err(LaunchRefusal::BadPrefix.into());
    }
    if request.priority.is_some_and(|priority| !(1..=100).contains(&priority)) {
        return Err(LaunchRefusal::BadPriority.into());
    }
    Ok(())
}

fn check_meta(terms: &Parameterized, meta: &BTreeMap<String, String>) -> Result<(), Refusal> {
    let is_known = |key: &String| terms.meta_required.contains(key) || terms.meta_optional.contains(key);
    if let Some(keys) = listed(meta.keys().filter(|key| !is_known(key))) {
        return Err(LaunchRefusal::UnknownMeta(keys).into());
    }
    if let Some(keys) = listed(terms.meta_required.iter().filter(|key| !meta.contains_key(*key))) {
        return Err(LaunchRefusal::MissingMeta(keys).into());
    }
    let spoilt = meta.iter().find(|(_, value)| value.contains('\0'));
    spoilt.map_or(Ok(()), |(key, _)| Err(Refusal::BadMetaValue(key.clone())))
}

/// A refusal is stored, so it stays short.
fn listed<'a>(keys: impl Iterator<Item = &'a String>) -> Option<String> {
    let keys: Vec<String> =
        keys.take(SHOWN_KEYS).map(|key| key.escape_debug().take(SHOWN_KEY_CHARS).collect()).collect();
    (!keys.is_empty()).then(|| keys.join(" "))
}

fn copy(parent: &Job, id: JobId) -> Job {
    Job { name: id.to_string(), id, parent: Some(parent.id.clone()), ..parent.clone() }
}

fn add_child(
    state: &State,
    spec: Document<Job>,
    eval: EvalId,
    trigger: Trigger,
    cause: Index,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let (key, is_parent) = (spec.key(), spec.is_parent());
    if state.job(&key).is_some() {
        return Err(LaunchRefusal::IdTaken(key.id).into());
    }
    let (namespace, job) = (key.namespace.clone(), key.id.clone());
    let registered = out.because(cause, JobRegistered { namespace, job, version: 0, spec, submission: None });
    if is_parent { Ok(()) } else { request_eval(state, key, eval, trigger, Some(registered), out) }
}
