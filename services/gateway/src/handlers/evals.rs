use std::{sync::Arc, time::Duration};

use drayman_events::{EvalId, Index};
use drayman_hcl::{did_you_mean, quote};
use drayman_state::{Eval, EvalStatus, State};
use serde_json::json;

use crate::{
    call::Call,
    http::{Failure, Outcome, reply},
    page::{PageSize, Seen, id_range},
    shapes::{eval, merged},
    sieve::Sieve,
    topics::Topic,
    views::{EvalView, job_start},
};

/// Nomad's CLI sleeps for a second if its first read finds the evaluation pending, and most conclude well within this.
const CONCLUSION_PATIENCE: Duration = Duration::from_millis(100);

pub async fn topic(call: &Call, id: EvalId) -> Result<Topic, Failure> {
    call.read(|state| state.evals().get(id).map_or(Topic::Jobs, |eval| Topic::Job(eval.job.clone()))).await
}

fn status_named(name: &str) -> Result<EvalStatus, Failure> {
    eval::STATUSES.into_iter().find(|status| eval::status(*status) == name).ok_or_else(|| {
        let help = did_you_mean(name, eval::STATUSES.map(eval::status));
        Failure::invalid(format!("no evaluation has the status {}; {help}", quote(name)))
    })
}

pub async fn list(call: Call) -> Outcome {
    call.list(listed(&call).await?, eval::whole).await
}

pub async fn count(call: Call) -> Outcome {
    let mut seen = listed(&call).await?;
    if let Some(sieve) = Sieve::of(&call.query)? {
        seen = reply::aside(move || sieve.apply(seen, eval::whole)).await??;
    }
    call.indexed(seen.index, call.json(&json!({"Count": seen.value.len()})))
}

async fn listed(call: &Call) -> Result<Seen<Vec<EvalView>>, Failure> {
    let (ids, size) = (id_range(&call.query, EvalId::starting_with)?, PageSize::of(&call.query)?);
    let (namespace, job) = (call.query.namespace(), call.query.text("job"));
    let status = call.query.text("status").map(status_named).transpose()?;
    let look = |state: &State| {
        let evals = ids.iter().flat_map(|ids| state.evals().range(ids.clone())).filter(|eval| {
            namespace.as_ref().is_none_or(|name| eval.job.namespace == *name)
                && job.is_none_or(|job| *eval.job.id == *job)
                && call.may_read(&eval.job)
        });
        let show = |eval: &&Arc<Eval>| {
            let wanted = status.is_none_or(|status| eval.status == status);
            (eval.modified.index, wanted.then(|| EvalView::new(state, eval)).flatten())
        };
        size.take(evals, show, |eval| eval.id.to_string())
    };
    call.watch(Topic::Evals, look).await
}

pub async fn one(call: Call) -> Outcome {
    let (id, with_related) = (call.uuid()?, call.query.flag("related")?);
    let topic = topic(&call, id).await?;
    if call.known_index()?.is_none() {
        let pending = |state: &State| state.evals().get(id).is_some_and(|eval| eval.status == EvalStatus::Pending);
        call.gateway.projection.watch(topic.clone(), CONCLUSION_PATIENCE, pending, |pending| !pending).await?;
    }
    let look = |state: &State| {
        let found = state.evals().get(id).filter(|eval| call.may_read(&eval.job)).and_then(|eval| {
            let linked = |other: &&Arc<Eval>| other.blocked_eval == Some(id) || eval.blocked_eval == Some(other.id);
            let related = with_related.then(|| state.evals_of(&eval.job).filter(linked)).into_iter().flatten();
            let related: Vec<_> = related.filter_map(|other| EvalView::new(state, other)).collect();
            Some((EvalView::new(state, eval)?, related))
        });
        Seen::row(found, |(view, related)| related.iter().map(EvalView::modified).fold(view.modified(), Index::max))
    };
    call.one(call.watch(topic, look).await?, "eval", |(view, related)| {
        let related =
            with_related.then(|| json!({"RelatedEvals": related.iter().map(eval::whole).collect::<Vec<_>>()}));
        merged(eval::whole(view), related.unwrap_or_default())
    })
}

pub async fn of_job(call: Call) -> Outcome {
    let (key, all) = (call.job_key()?, call.query.flag("all")?);
    let look = |state: &State| {
        let start = if all { Index::ZERO } else { job_start(state, &key) };
        let evals = state.evals_of(&key).filter(|eval| eval.created.index >= start);
        let seen = Seen::rows(evals.filter_map(|eval| EvalView::new(state, eval)), EvalView::modified);
        Seen::new(seen.value, [seen.index, start])
    };
    call.list(call.watch(Topic::Job(key.clone()), look).await?, eval::whole).await
}
