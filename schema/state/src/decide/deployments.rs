//! Verdicts on a deployment and its allocations, from the scheduler or from an operator.

use std::collections::BTreeSet;

use drayman_events::{
    Ailment, AllocId, DeploymentId, EvalId, Event, GroupName, Index, JobKey, Setback, Steer, StopReason, Trigger,
    event::JobStabilitySet,
};

use super::{Decision, Refusal, amendments, jobs::request_eval};
use crate::{Alloc, Deployment, DeploymentStatus, JobVersion, State};

/// So that their events fit one record.
pub const MAX_VERDICTS: usize = 1000;

macro_rules! of_deployment {
    ($deployment:expr, $event:ident { $($fields:tt)* }) => {
        drayman_events::event::$event {
            deployment: $deployment.id,
            namespace: $deployment.job.namespace.clone(),
            job: $deployment.job.id.clone(),
            $($fields)*
        }
    };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    Operator,
    /// With the last event that it had seen.
    Scheduler(Index),
}

pub(super) fn steer(
    state: &State,
    id: DeploymentId,
    act: Steer,
    eval: EvalId,
    asker: Asker,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let deployment = state.deployments.get(id).ok_or(Refusal::NoSuchDeployment(id))?;
    let job = state.job(&deployment.job).filter(|_| deployment.is_active());
    let job = job.ok_or_else(|| Refusal::DeploymentOver(id, deployment.status.name()))?;
    if let Asker::Scheduler(seen) = asker {
        check_course(state, job, seen)?;
    }
    let mut helm = Helm { state, deployment, job, eval, asker, out, has_eval: false };
    let is_paused = deployment.status == DeploymentStatus::Paused;
    match (act, asker) {
        (Steer::Promote(groups), _) => helm.promote(groups)?,
        (Steer::Pause, _) if is_paused => {}
        (Steer::Pause, _) => _ = helm.record(of_deployment!(deployment, DeploymentPaused {})),
        (Steer::Resume, Asker::Operator) if !is_paused => {}
        (Steer::Resume, _) => _ = helm.record(of_deployment!(deployment, DeploymentResumed {})),
        (Steer::Fail(setback), _) => helm.fail(setback),
        (Steer::Succeed, Asker::Scheduler(_)) => helm.succeed(),
        (Steer::Succeed, Asker::Operator) => return Err(Refusal::DeploymentState(id, "succeeds only by itself")),
        (Steer::Judge(verdicts), _) => helm.judge(verdicts)?,
    }
    // Nomad's clients follow the evaluation to the deployment.
    if asker == Asker::Operator && !helm.has_eval {
        let cause = (out.last > state.index()).then(|| state.index().next());
        request_eval(state, deployment.job.clone(), eval, Trigger::Deployment, cause, out)?;
    }
    Ok(())
}

/// Refuses what the scheduler decided before the job's deployment was paused, promoted or ended.
pub(super) fn check_course(state: &State, job: &JobVersion, seen: Index) -> Result<(), Refusal> {
    let turned = state.deployment_for(&job.spec.key(), job.job_index).and_then(|deployment| deployment.turned);
    if turned.is_some_and(|turned| turned.index > seen) { Err(Refusal::StalePlan) } else { Ok(()) }
}

/// A new version of the job, recorded at `cause`, ends the deployment of the last.
pub(super) fn cancel(state: &State, job: &JobKey, job_stopped: bool, cause: Index, out: &mut Decision) {
    let has_just_failed = out.events.iter().any(|(_, event)| matches!(event, Event::DeploymentFailed(_)));
    if let Some(deployment) = state.active_deployment(job).filter(|_| !has_just_failed) {
        out.because(cause, of_deployment!(deployment, DeploymentCancelled { job_stopped }));
    }
}

pub(super) fn collect(state: &State, id: DeploymentId, out: &mut Decision) -> Result<(), Refusal> {
    let deployment = state.deployments.get(id).filter(|deployment| state.may_collect_deployment(deployment));
    let deployment = deployment.ok_or(Refusal::NotGarbage)?;
    out.record(of_deployment!(deployment, DeploymentCollected {}));
    Ok(())
}

struct Helm<'a> {
    state: &'a State,
    deployment: &'a Deployment,
    job: &'a JobVersion,
    eval: EvalId,
    asker: Asker,
    out: &'a mut Decision,
    has_eval: bool,
}

impl Helm<'_> {
    fn record(&mut self, event: impl Into<Event>) -> Index {
        let cause = (self.asker != Asker::Operator).then_some(self.deployment.created.index);
        self.out.push(cause, event.into())
    }

    fn succeed(&mut self) {
        let cause = self.record(of_deployment!(self.deployment, DeploymentSucceeded {}));
        let (JobKey { namespace, id: job }, JobVersion { job_index, version, .. }) = (self.job.spec.key(), self.job);
        if !self.state.is_stable(self.job) {
            let (job_index, version) = (*job_index, *version);
            self.out.because(cause, JobStabilitySet { namespace, job, job_index, version, stable: true });
        }
    }

    fn fail(&mut self, setback: Setback) {
        let Self { state, deployment, job, .. } = *self;
        let mut rollouts = deployment.groups.values();
        let reverts =
            rollouts.any(|it| it.policy.auto_revert && setback.group().is_none_or(|group| *group == it.terms.group));
        // Going back to the same thing would fail again, without end.
        if let Some(stable) = state.last_stable(job).filter(|stable| reverts && stable.spec != job.spec) {
            let (events, last, reverts_to) = (self.out.events.len(), self.out.last, Some(stable.version));
            let cause =
                self.record(of_deployment!(deployment, DeploymentFailed { setback: setback.clone(), reverts_to }));
            self.has_eval = amendments::go_back(state, stable, self.eval, Some(cause), self.out).is_ok();
            if self.has_eval {
                return;
            }
            // A version that can no longer be submitted must not keep the deployment from failing.
            self.out.events.truncate(events);
            self.out.last = last;
        }
        self.record(of_deployment!(deployment, DeploymentFailed { setback, reverts_to: None }));
    }

    fn promote(&mut self, named: Option<Vec<GroupName>>) -> Result<(), Refusal> {
        let Self { state, deployment, job, .. } = *self;
        if let Some(unknown) = named.iter().flatten().find(|name| !deployment.groups.contains_key(*name)) {
            return Err(Refusal::NoSuchGroup(unknown.clone(), "deployment"));
        }
        let mut groups = Vec::new();
        for terms in deployment.unpromoted().map(|rollout| &rollout.terms) {
            if named.as_ref().is_none_or(|named| named.contains(&terms.group)) {
                let healthy = state.healthy_canaries(deployment, &terms.group);
                if healthy < terms.canaries {
                    return Err(Refusal::CanariesUnproven(terms.group.clone(), healthy, terms.canaries));
                }
                groups.push(terms.group.clone());
            }
        }
        if groups.is_empty() {
            return Err(Refusal::DeploymentState(deployment.id, "has no canaries to promote"));
        }
        let cause = self.record(of_deployment!(deployment, DeploymentPromoted { groups: groups.clone() }));
        for canary in groups.iter().flat_map(|group| state.members(deployment, group)).filter(|it| it.is_canary) {
            self.out.because(cause, of_alloc!(canary, AllocPromoted { deployment: deployment.id }));
            let node = job.spec.kind.runs_on_every_node().then_some(canary.node);
            let in_slot = state.filling(&canary.job, &canary.group, canary.slot, node);
            for old in in_slot.filter_map(|id| state.allocs.get(id)).filter(|it| !it.is_canary) {
                let reason = StopReason::JobChanged;
                self.out.because(cause, of_alloc!(old, AllocStopRequested { reason, skip_shutdown_delay: false }));
            }
        }
        Ok(())
    }

    /// As in Nomad, an operator who calls an allocation unhealthy fails the deployment.
    fn judge(&mut self, verdicts: Vec<(AllocId, Option<Ailment>)>) -> Result<(), Refusal> {
        if verdicts.len() > MAX_VERDICTS {
            return Err(Refusal::TooManyVerdicts(verdicts.len(), MAX_VERDICTS));
        }
        let (state, deployment, mut named, mut setback) = (self.state, self.deployment.id, BTreeSet::new(), None);
        for (id, ailment) in verdicts {
            let alloc: &Alloc = state.allocs.get(id).ok_or(Refusal::NoSuchAlloc(id))?;
            if !alloc.is_in(deployment) || !named.insert(id) {
                return Err(Refusal::AllocState(id, "is not part of the deployment, or is named twice"));
            }
            let cause = match self.asker {
                // What has happened since brings another look.
                Asker::Scheduler(seen) if alloc.modified.index > seen => continue,
                Asker::Scheduler(_) => Some(alloc.modified.index),
                Asker::Operator => {
                    setback = setback.or(ailment.map(|_| Setback::Unhealthy(alloc.group.clone())));
                    None
                }
            };
            let event = match ailment {
                _ if alloc.is_healthy() == Some(ailment.is_none()) => continue,
                None => of_alloc!(alloc, AllocHealthy { deployment }).into(),
                Some(ailment) => of_alloc!(alloc, AllocUnhealthy { deployment, ailment }).into(),
            };
            self.out.push(cause, event);
        }
        setback.into_iter().for_each(|setback| self.fail(setback));
        Ok(())
    }
}
