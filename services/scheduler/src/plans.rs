//! Turns a finished draft into plans, with the evaluation that they belong to and how it concludes.

use drayman_events::{Conclusion, JobKey, Plan, Step, Trigger, codec, record::TARGET_RECORD_BYTES};
use drayman_state::State;

use crate::{
    agenda::Due,
    draft::{Draft, Outcome},
    every_node::Coverage,
};

/// About what an event has besides its step: IDs and names.
const EVENT_OVERHEAD_BYTES: usize = 100;
/// A record takes parts until it has reached its target, so they must be a little over half of that to stop at two.
const PART_BYTES: usize = TARGET_RECORD_BYTES * 2 / 3;
/// Further groups' shortfalls are recorded without their filters, so that the plan still fits a record.
const EXPLANATION_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub(crate) struct Written {
    /// None if there is nothing to record. Several have no conclusion, since any may be refused.
    pub plans: Vec<Plan>,
    /// What concludes several that leave no work waiting, once all are recorded.
    pub ending: Option<Plan>,
}

pub(crate) fn write(draft: &mut Draft, due: &Due, outcome: &Outcome, coverage: Option<&Coverage>) -> Written {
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
        return Written::default();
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
        return Written { plans: vec![plan(parts.pop().unwrap_or_default(), conclusion)], ending: None };
    }
    let ending = (conclusion == Some(Conclusion::Satisfied)).then(|| plan(Vec::new(), conclusion));
    Written { plans: parts.into_iter().map(|steps| plan(steps, None)).collect(), ending }
}

/// Whether nobody has changed the job, or asked for a look at it, since its ending was written.
pub(crate) fn still_ends(state: &State, ending: &Plan) -> bool {
    let is_same_version = state.job(&ending.job).is_some_and(|job| job.job_index == ending.job_index);
    is_same_version && state.pending_evals(&ending.job).last().is_some_and(|eval| eval.id == ending.eval)
}

/// Into parts of which two fill a record.
fn split(steps: Vec<Step>) -> Vec<Vec<Step>> {
    let (mut parts, mut bytes) = (Vec::<Vec<Step>>::new(), 0);
    for step in steps {
        let size = codec::encoded_len(&step) + EVENT_OVERHEAD_BYTES;
        bytes += size;
        match parts.last_mut().filter(|_| bytes <= PART_BYTES) {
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
