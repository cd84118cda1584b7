//! Reading jobs.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use drayman_acl::Capability;
use drayman_events::JobKey;
use drayman_state::{JobVersion, State};
use serde_json::json;

use crate::{
    call::Call,
    http::{Failure, Outcome},
    page::{PageSize, Seen},
    shapes::{diff, job, merged},
    topics::Topic,
    views::{JobView, listed_job},
};

/// An ID may hold anything, and the token has to pass through a header and a URL.
fn page_token(key: &JobKey) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(format!("{}.{}", key.namespace, key.id))
}

fn resumed_key(token: &str) -> Result<JobKey, Failure> {
    let text = BASE64_URL_SAFE_NO_PAD.decode(token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let key = text.and_then(|text| text.split_once('.').map(|(space, id)| JobKey::new(&space.into(), &id.into())));
    key.ok_or_else(Failure::foreign_token)
}

pub async fn list(call: Call) -> Outcome {
    in_pool(&call, None).await
}

pub async fn in_pool(call: &Call, pool: Option<&str>) -> Outcome {
    let (namespace, prefix) = (call.query.namespace(), call.query.text("prefix").unwrap_or_default());
    let (size, with_meta) = (PageSize::of(&call.query)?, call.query.flag("meta")?);
    let first = JobKey { namespace: namespace.clone().unwrap_or_else(|| "".into()), id: prefix.into() };
    let first = call.query.text("next_token").map(resumed_key).transpose()?.into_iter().fold(first, JobKey::max);
    let look = |state: &State| {
        let matches = |job: &&Arc<JobVersion>| job.spec.id.starts_with(prefix);
        let jobs = state.jobs(&first..);
        let jobs = jobs.take_while(|job| namespace.as_ref().is_none_or(|it| job.spec.namespace == *it && matches(job)));
        let jobs = jobs.filter(|job| call.caller.grants.namespace(&job.spec.namespace, Capability::ListJobs));
        let show = |job: &&Arc<JobVersion>| {
            let (modified, view) = JobView::listed(state, job);
            (modified, view.filter(|_| pool.is_none_or(|pool| job.spec.node_pool == pool)))
        };
        size.take(jobs.filter(matches), show, |job| page_token(&job.spec.key()))
    };
    let shape = move |view: &JobView| {
        if with_meta { merged(job::stub(view), json!({"Meta": view.version.spec.meta})) } else { job::stub(view) }
    };
    let subject = |view: &JobView| merged(job::stub(view), job::current(view));
    call.list_filtered_by(call.watch(Topic::Jobs, look).await?, shape, subject).await
}

async fn watch_view(call: &Call) -> Result<Seen<Option<JobView>>, Failure> {
    let key = call.job_key()?;
    call.watch(Topic::Job(key.clone()), |state| {
        let (modified, view) = state.job(&key).map(|job| JobView::listed(state, job)).unzip();
        Seen::new(view.flatten(), modified)
    })
    .await
}

pub async fn one(call: Call) -> Outcome {
    call.one(watch_view(&call).await?, "job", job::current)
}

pub async fn summary(call: Call) -> Outcome {
    call.one(watch_view(&call).await?, "job", job::summary)
}

/// Newest first, back to the last purge.
fn listed_versions<'a>(state: &'a State, key: &JobKey) -> impl Iterator<Item = &'a Arc<JobVersion>> + use<'a> {
    state.versions_of(key).rev().take_while(|version| !version.is_purged())
}

pub async fn versions(call: Call) -> Outcome {
    let key = call.job_key()?;
    let look = |state: &State| {
        let versions: Vec<_> = listed_versions(state, &key).cloned().collect();
        let found = listed_job(state, &key).map(|job| (versions, state.job_status(job), state.ledger(job).cloned()));
        Seen::new(found, state.job(&key).map(|job| state.last_amended(job)))
    };
    let seen = call.watch(Topic::Job(key.clone()), look).await?;
    let diffs = seen.value.as_ref().map(|found| diffs(&call, &found.0)).transpose()?;
    call.one(seen, "job", |(versions, status, ledger)| {
        let shape = |version: &Arc<JobVersion>| {
            let is_stable = ledger.as_ref().is_some_and(|ledger| ledger.stable.contains(&version.job_index));
            job::with_stability(job::whole(version, *status, version.job_index), is_stable)
        };
        let versions: Vec<_> = versions.iter().map(shape).collect();
        json!({"Versions": versions, "Diffs": diffs})
    })
}

/// Of each version from the one before it, or from the one that `diff_version` names.
fn diffs(call: &Call, versions: &[Arc<JobVersion>]) -> Result<Option<Vec<serde_json::Value>>, Failure> {
    let (wanted, base) = (call.query.flag("diffs")?, call.query.parsed::<u64>("diff_version")?);
    let numbered =
        |number| versions.iter().find(|it| it.version == number).ok_or_else(|| Failure::missing("job version"));
    let diffs: Vec<_> = match base.map(numbered).transpose()? {
        Some(base) => versions.iter().map(|version| diff::between(base, version)).collect(),
        None if wanted => versions.windows(2).map(|pair| diff::between(&pair[1], &pair[0])).collect(),
        None => Vec::new(),
    };
    Ok(Some(diffs).filter(|diffs| !diffs.is_empty()))
}

pub async fn submission(call: Call) -> Outcome {
    let (key, number) = (call.job_key()?, call.query.required::<u64>("version")?);
    let look = |state: &State| {
        let version = listed_versions(state, &key).find(|version| version.version == number);
        let found = version.and_then(|version| Some((Arc::clone(version), version.submission.clone()?)));
        Seen::new(found, state.job(&key).map(|job| job.job_index))
    };
    let seen = call.watch(Topic::Job(key.clone()), look).await?;
    call.one(seen, "job source", |(version, submission)| job::submission(version, submission))
}
