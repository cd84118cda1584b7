//! Moving a job's allocations that are out of place.

use axum::body::Body;
use drayman_acl::Capability;
use drayman_events::{
    Command, JobKey, NodeId,
    preview::{MOST_LISTED, Misplaced, Move, Previewed},
};
use drayman_state::{Alloc, Eval, State};
use serde_json::{Value, json};

use crate::{
    access::require,
    call::Call,
    http::{Failure, Fields, Outcome},
    page::Seen,
    routes::{BLOCKING, Route, routes},
    shapes::merged,
    topics::Topic,
    views::{job_start, listed_job},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/job/:id/rebalance" [BLOCKING]  progress => Namespace(ReadJob);
    Put "/v1/job/:id/rebalance" ["dry_run"] start    => Either(&Namespace(AllocLifecycle), &Namespace(SubmitJob));
};

fn row(state: &State, alloc: &Alloc, to: Option<NodeId>) -> Value {
    let name = |node: NodeId| state.nodes().get(node).map(|node| &node.profile.name);
    json!({
        "ID": alloc.id, "Name": alloc.name(), "NodeID": alloc.node, "NodeName": name(alloc.node),
        "TargetNodeID": to, "TargetNodeName": to.and_then(name),
    })
}

/// The job's last rebalance, unless that has been collected.
fn latest<'a>(state: &'a State, key: &JobKey) -> Option<&'a Eval> {
    let evals =
        state.evals_of(key).filter(|eval| eval.rebalance.is_some() && eval.created.index >= job_start(state, key));
    evals.max_by_key(|eval| eval.created.index).map(AsRef::as_ref)
}

/// The answer has what is out of place at the start.
async fn start(call: Call, body: Body) -> Outcome {
    Fields::expect_none(body).await?;
    let (key, is_dry) = (call.job_key()?, call.query.flag("dry_run")?);
    let may = |capability| call.caller.grants.namespace(&key.namespace, capability);
    require(may(Capability::AllocLifecycle) || may(Capability::SubmitJob))?;
    let objection = call.read(|state| listed_job(state, &key).map(|job| job.objection_to_rebalance())).await?;
    if let Some(why) = objection.ok_or_else(|| Failure::missing("job"))? {
        return Err(Failure::invalid(format!("job {:?} cannot be rebalanced: {why}", key.id)));
    }
    let (misplaced, mut index): (Misplaced, _) = call.preview(Previewed::Rebalance(key.clone())).await?;
    let starts = !is_dry && misplaced.movable > 0;
    if starts {
        index = call.change(Command::RebalanceJob { job: key.clone(), eval: drayman_bus::random_id() }).await?;
    }
    let look = |state: &State| {
        let shown = |Move { alloc, misfit, to }: &Move| {
            Some(merged(row(state, state.allocs().get(*alloc)?, *to), json!({"Reason": misfit.to_string()})))
        };
        let eval = if starts { latest(state, &key) } else { state.rebalancing(&key).map(AsRef::as_ref) };
        json!({
            "EvalID": eval.map(|eval| eval.id.to_string()).unwrap_or_default(),
            "Movable": misplaced.movable,
            "Stuck": misplaced.stuck,
            "Moves": misplaced.moves.iter().filter_map(shown).collect::<Value>(),
            "Index": index,
        })
    };
    let answer = call.read(look).await?;
    call.indexed(index, call.json(&answer))
}

async fn progress(call: Call) -> Outcome {
    let key = call.job_key()?;
    let look = |state: &State| {
        let found = latest(state, &key).and_then(|eval| Some((eval, eval.rebalance.as_deref()?)));
        let Some((eval, rebalance)) = found else { return Seen::new(None, state.job(&key).map(|job| job.job_index)) };
        let mut moved: Vec<_> =
            state.allocs_of(&key).filter(|it| it.moved.is_some_and(|at| at > rebalance.started)).collect();
        moved.sort_by_key(|alloc| alloc.moved);
        let index = moved.iter().map(|alloc| alloc.modified.index).chain([eval.modified.index]).max();
        let shown = |alloc: &&std::sync::Arc<Alloc>| {
            let next = alloc.replaced_by.filter(|_| alloc.is_rebalanced());
            let status = match next {
                None => "abandoned",
                Some(_) if alloc.has_ended() || alloc.verdict.is_some() => "moved",
                Some(_) => "moving",
            };
            let to = next.and_then(|id| state.allocs().get(id)).map(|next| next.node);
            merged(row(state, alloc, to), json!({"NextAllocation": next, "Status": status}))
        };
        let answer = json!({
            "EvalID": eval.id,
            "Status": if rebalance.left.is_some() { "complete" } else { "running" },
            "Started": rebalance.moves,
            "Left": rebalance.left,
            "Moves": moved[moved.len().saturating_sub(MOST_LISTED)..].iter().map(shown).collect::<Value>(),
        });
        Seen::new(Some(answer), index)
    };
    call.one(call.watch(Topic::Job(key.clone()), look).await?, "rebalance", Value::clone)
}
