//! Turns a finished draft into plans, with the evaluation that they belong to and how it concludes.

use drayman_events::{Conclusion, JobKey, Plan, Step, Trigger, codec, record::TARGET_RECORD_BYTES};

use crate::{
    agenda::Due,
    draft::{Draft, Outcome},
    every_node::Coverage,
};

/// About what an event has besides its step: IDs and names.
const EVENT_OVERHEAD_BYTES: usize = 100;
/// Further groups' shortfalls are recorded without their filters, so that the plan still fits a record.
const EXPLANATION_BYTES: usize = 256 * 1024;

/// None if there is nothing to record. Several have no conclusion: any may be refused, so only a further look can tell.
pub(crate) fn write(draft: &mut Draft, due: &Due, outcome: &Outcome, coverage: Option<&Coverage>) -> Vec<Plan> {
    let (state, key) = (draft.state, draft.job.spec.key());
    let (conclusion, steps) = (conclude(draft, &key, outcome, coverage), std::mem::take(&mut draft.steps));
    let (pending, blocked) = (state.pending_evals(&key).last(), state.blocked_eval(&key));
    let concludes_anew = match (&conclusion, blocked) {
        (None, _) => false,
        (Some(Conclusion::Blocked { shortfalls, .. }), Some(blocked)) => {
            pending.is_some() || *shortfalls != blocked.shortfalls
        }
        (Some(Conclusion::Satisfied), None) => pending.is_some(),
        (Some(_), _) => true,
    };
    if steps.is_empty() && !concludes_anew {
        return Vec::new();
    }
    let open = pending.or(blocked.filter(|_| steps.iter().all(|step| step.placement().is_some())));
    let eval = open.map_or_else(|| draft.rng.u128(..).into(), |eval| eval.id);
    let cause = pending.map_or(due.cause, |eval| eval.created.index);
    let is_move = due.trigger == Trigger::AllocChanged && state.rebalancing(&key).is_some();
    let trigger = if is_move { Trigger::Rebalance } else { due.trigger };
    let (job_index, seen) = (draft.job.job_index, state.index());
    let plan = |steps, conclusion| Plan { job: key.clone(), job_index, eval, trigger, cause, seen, steps, conclusion };
    let mut parts = split(steps);
    if parts.len() <= 1 {
        return vec![plan(parts.pop().unwrap_or_default(), conclusion)];
    }
    parts.into_iter().map(|steps| plan(steps, None)).collect()
}

/// Into parts that each make a record of about the target size.
fn split(steps: Vec<Step>) -> Vec<Vec<Step>> {
    let (mut parts, mut bytes) = (Vec::<Vec<Step>>::new(), 0);
    for step in steps {
        let size = codec::encoded_len(&step) + EVENT_OVERHEAD_BYTES;
        bytes += size;
        match parts.last_mut().filter(|_| bytes <= TARGET_RECORD_BYTES) {
            Some(part) => part.push(step),
            None => {
                parts.push(vec![step]);
                bytes = size;
            }
        }
    }
    parts
}

/// The explanation is recorded once: it is made again only when somebody asks, or the amount of waiting work changes.
fn conclude(draft: &mut Draft, key: &JobKey, outcome: &Outcome, coverage: Option<&Coverage>) -> Option<Conclusion> {
    if outcome.making_way {
        return None;
    }
    if outcome.missing.is_empty() {
        return Some(Conclusion::Satisfied);
    }
    let (asked, blocked) = (draft.state.pending_evals(key).next().is_some(), draft.state.blocked_eval(key));
    let recorded = blocked.map(|blocked| &blocked.shortfalls).filter(|recorded| {
        !asked && recorded.iter().map(|shortfall| (&shortfall.group, &shortfall.missing)).eq(&outcome.missing)
    });
    let mut bytes = 0;
    let explain = |(group, missing): (_, &u32)| {
        let mut shortfall = coverage.map_or_else(|| draft.explain(group, *missing), |all| all.explain(group, *missing));
        bytes += codec::encoded_len(&shortfall);
        shortfall.excluded.retain(|_| bytes <= EXPLANATION_BYTES);
        shortfall
    };
    let shortfalls = recorded.cloned().unwrap_or_else(|| outcome.missing.iter().map(explain).collect());
    Some(Conclusion::Blocked {
        eval: blocked.map_or_else(|| draft.rng.u128(..).into(), |blocked| blocked.id),
        shortfalls,
    })
}
