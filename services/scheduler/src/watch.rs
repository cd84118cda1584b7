//! Judges a deployment's allocations, and says when it is to be promoted, has succeeded or has failed.

use drayman_events::{Ailment, AllocId, Command, Setback, Span, Steer, Timestamp};
use drayman_state::{Alloc, Deployment, DeploymentStatus, MAX_VERDICTS, Rollout};

use crate::draft::{Draft, Outcome};

/// The verdicts that are due. Else the deployment's next turn, but only `at_rest`: a plan may change how it stands.
pub(crate) fn tend(draft: &mut Draft, outcome: &Outcome, at_rest: bool, took_over: Timestamp) -> Option<Command> {
    let state = draft.state;
    let deployment = state.active_deployment(&draft.job.spec.key())?;
    let members = state.present_allocs_of(&deployment.job).filter(|alloc| alloc.is_in(deployment.id));
    let verdicts: Vec<_> = members.filter_map(|alloc| verdict(draft, deployment, alloc)).take(MAX_VERDICTS).collect();
    let act = if !verdicts.is_empty() {
        Steer::Judge(verdicts)
    } else if at_rest && deployment.status == DeploymentStatus::Running {
        turn(draft, deployment, outcome, took_over)?
    } else {
        return None;
    };
    Some(Command::TendDeployment {
        deployment: deployment.id,
        act,
        eval: draft.rng.u128(..).into(),
        seen: state.index(),
    })
}

fn verdict(draft: &mut Draft, deployment: &Deployment, alloc: &Alloc) -> Option<(AllocId, Option<Ailment>)> {
    let probation = alloc.probation.filter(|probation| probation.judged.is_none() && alloc.stop.is_none())?;
    let (policy, group) = (deployment.groups.get(&alloc.group)?.policy, draft.state.group_of(alloc)?);
    let by = policy.health_check?;
    if alloc.has_ended() {
        return Some((alloc.id, Some(Ailment::Failed)));
    }
    if !alloc.fills_slot() {
        return None;
    }
    let healthy_at = alloc.sound_since(group, by).map(|since| since.max(probation.began) + policy.min_healthy_time);
    let deadline = probation.began.max(deployment.resumed) + policy.healthy_deadline;
    if healthy_at.is_some_and(|at| at <= draft.now) {
        return Some((alloc.id, None));
    }
    if deadline <= draft.now {
        return Some((alloc.id, Some(Ailment::HealthyDeadline)));
    }
    draft.wake_at(Some(healthy_at.map_or(deadline, |at| at.min(deadline))), alloc.modified.index);
    None
}

fn turn(draft: &mut Draft, deployment: &Deployment, outcome: &Outcome, took_over: Timestamp) -> Option<Steer> {
    let state = draft.state;
    let is_proven = |it: &Rollout| state.healthy_canaries(deployment, &it.terms.group) >= it.terms.canaries;
    // Canaries that are healthy may wait for an operator without end.
    let is_behind = |it: &&Rollout| {
        if it.awaits_promotion() { !is_proven(it) } else { outcome.unfinished.contains(&it.terms.group) }
    };
    let behind: Vec<_> = deployment.groups.values().filter(is_behind).collect();
    for rollout in &behind {
        let group = || rollout.terms.group.clone();
        if rollout.policy.progress_deadline == Span::ZERO && rollout.unhealthy > 0 {
            return Some(Steer::Fail(Setback::Unhealthy(group())));
        }
        match deployment.progress_due(rollout) {
            // Nobody was there to make progress, which says nothing about the version.
            Some(due) if due <= took_over => return Some(Steer::Resume),
            Some(due) if due <= draft.now => return Some(Steer::Fail(Setback::ProgressDeadline(group()))),
            due => draft.wake_at(due, deployment.modified.index),
        }
    }
    if deployment.unpromoted().next().is_none() {
        return behind.is_empty().then_some(Steer::Succeed);
    }
    (deployment.promotes_itself() && deployment.unpromoted().all(is_proven)).then_some(Steer::Promote(None))
}
