//! Changes to a job that build on its versions. They are worked out here, so that no other change can come between.

use drayman_events::{
    Amendment, Document, EvalId, GroupName, Index, Job, JobKey, ScalingRemark, Trigger,
    event::{JobRegistered, JobReverted, JobScaled, JobStabilitySet, JobStopped},
    job::MAX_COUNT,
};

use super::{Decision, Refusal, deployments, jobs, refusal::check_size};
use crate::{JobVersion, State};

const MAX_REMARK_BYTES: usize = 16 * 1024;

pub(super) fn amend(state: &State, amendment: Amendment, eval: EvalId, out: &mut Decision) -> Result<(), Refusal> {
    match amendment {
        Amendment::KeepCounts { spec, submission, expect } => {
            let spec = current(state, &spec.key()).map_or(spec.clone(), |job| spec.with_counts_of(&job.spec).into());
            jobs::register(state, spec, submission, eval, expect, out)
        }
        Amendment::Revert { job, version, from } => {
            let job = current(state, &job)?;
            if let Some(expected) = from.filter(|expected| *expected != job.version) {
                return Err(Refusal::VersionMismatch { expected, actual: job.version });
            }
            let target = numbered(state, job, version)?;
            match () {
                () if version == job.version => Err(Refusal::Unrevertable(version, "it is the current version")),
                () if target.is_stand_in() => Err(Refusal::Unrevertable(version, "it is a stand-in")),
                () if target.stopped.is_some() => go_back_to_stop(state, (job, target), eval, out),
                () => go_back(state, target, eval, None, out),
            }
        }
        Amendment::SetStable { job: key, version, stable } => {
            let target = numbered(state, current(state, &key)?, version)?;
            if state.is_stable(target) != stable {
                let (JobKey { namespace, id: job }, job_index) = (key, target.job_index);
                out.record(JobStabilitySet { namespace, job, job_index, version, stable });
            }
            Ok(())
        }
        Amendment::Scale { job, group, count, remark, expect } => {
            let job = current(state, &job)?;
            if let Some(expected) = expect.filter(|expected| *expected != job.job_index) {
                return Err(Refusal::JobIndexMismatch { expected, actual: job.job_index });
            }
            scale(state, job, (group, count), remark, eval, out)
        }
    }
}

fn current<'a>(state: &'a State, key: &JobKey) -> Result<&'a JobVersion, Refusal> {
    state.job(key).filter(|job| !job.is_purged()).map(AsRef::as_ref).ok_or_else(|| Refusal::NoSuchJob(key.id.clone()))
}

fn numbered<'a>(state: &'a State, job: &JobVersion, version: u64) -> Result<&'a JobVersion, Refusal> {
    let mut versions = state.versions_of(&job.spec.key()).map(AsRef::as_ref);
    let found = versions.find(|it: &&JobVersion| (it.create_index, it.version) == (job.create_index, version));
    found.ok_or_else(|| Refusal::NoSuchVersion(job.spec.id.clone(), version))
}

/// Submits an earlier version again.
pub(super) fn go_back(
    state: &State,
    target: &JobVersion,
    eval: EvalId,
    cause: Option<Index>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let key = target.spec.key();
    if state.job(&key).is_some_and(|job| job.stopped.is_some() || job.spec != target.spec) {
        out.push(cause, JobReverted { namespace: key.namespace, job: key.id, to: target.version }.into());
    }
    submit_because(state, Document(target.spec.clone()), eval, out)
}

/// Leaves the job stopped, as it was in that version. Nothing of it starts on the way.
fn go_back_to_stop(
    state: &State,
    (current, target): (&JobVersion, &JobVersion),
    eval: EvalId,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let (key, is_same) = (target.spec.key(), current.spec == target.spec);
    let JobKey { namespace, id: job } = key.clone();
    let mut stopped = None;
    if !is_same || current.stopped.is_none() {
        let mut version = current.version + 1;
        let cause = out.record(JobReverted { namespace: namespace.clone(), job: job.clone(), to: target.version });
        if !is_same {
            jobs::check_admissible(state, &target.spec)?;
            let (namespace, job, spec) = (namespace.clone(), job.clone(), Document(target.spec.clone()));
            out.because(cause, JobRegistered { namespace, job, version, spec, submission: None });
            version += 1;
        }
        let stop = out.because(cause, JobStopped { namespace, job, version, purge: false, skip_shutdown_delay: false });
        deployments::cancel(state, &key, true, stop, out);
        stopped = Some(stop);
    }
    if target.spec.is_parent() {
        Ok(())
    } else {
        jobs::request_eval(state, key, eval, Trigger::JobStopped, stopped, out)
    }
}

/// The new version answers the event before it, if this command has made one.
fn submit_because(state: &State, spec: Document<Job>, eval: EvalId, out: &mut Decision) -> Result<(), Refusal> {
    let (place, cause) = (out.events.len(), out.last);
    jobs::register(state, spec, None, eval, None, out)?;
    if let Some(first) = out.events.get_mut(place).filter(|_| place > 0) {
        first.0 = Some(cause);
    }
    Ok(())
}

fn scale(
    state: &State,
    job: &JobVersion,
    (group, count): (GroupName, Option<u32>),
    remark: Document<ScalingRemark>,
    eval: EvalId,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_size("the message with its metadata", &remark, MAX_REMARK_BYTES)?;
    let key = job.spec.key();
    let present = job.spec.group(&group).ok_or_else(|| Refusal::NoSuchGroup(group.clone(), "job"))?;
    if let Some(count) = count {
        let most = if job.spec.kind.runs_on_every_node() { 1 } else { MAX_COUNT };
        let (min, max) = present.scaling.as_ref().map_or((0, most), |scaling| (scaling.min, scaling.max.min(most)));
        if !(min..=max).contains(&count) {
            return Err(Refusal::CountOutOfBounds { count, min, max });
        }
        if job.stopped.is_some() || job.is_stand_in() {
            return Err(Refusal::Unscalable("it is stopped, or is a stand-in; start or submit it first"));
        }
        if state.active_deployment(&key).is_some() {
            return Err(Refusal::ScalingBlocked);
        }
    }
    let (JobKey { namespace, id }, previous) = (key, present.count);
    out.record(JobScaled {
        namespace,
        job: id,
        group: group.clone(),
        count,
        previous,
        remark,
        eval: count.filter(|_| !job.spec.is_parent()).map(|_| eval),
    });
    let Some(count) = count else { return Ok(()) };
    let mut spec = Job::clone(&job.spec);
    spec.groups.iter_mut().filter(|it| it.name == group).for_each(|it| it.count = count);
    submit_because(state, spec.into(), eval, out)
}
