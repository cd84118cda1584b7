//! Checks a plan against the present state, which may have moved on since the scheduler read it.

mod displace;

use std::collections::{BTreeMap, BTreeSet};

use drayman_events::{
    AllocId, Conclusion, DeploymentId, Dimension, Ending, EvalId, Filter, GroupName, Index, JobKey, NodeId, Placement,
    Plan, RolloutTerms, Step, StopReason,
    event::{AllocPlaced, DeploymentStarted, EvalBlocked, EvalCanceled, EvalCompleted},
    job::Group,
};

use super::{Decision, Refusal, deployments, jobs::request_eval};
use crate::{
    Alloc, JobVersion, Liveness, Membership, Node, State, Usage, Verdict,
    suitability::{Rules, lacking_volume},
};

pub(super) fn decide(state: &State, plan: Plan, out: &mut Decision) -> Result<(), Refusal> {
    let job = state.job(&plan.job).ok_or_else(|| Refusal::NoSuchJob(plan.job.id.clone()))?;
    if job.job_index != plan.job_index {
        return Err(Refusal::StalePlan);
    }
    deployments::check_course(state, job, plan.seen)?;
    let (cause, opened) = match state.evals.get(plan.eval) {
        Some(eval) if eval.job == plan.job && eval.status.is_open() => (plan.cause, None),
        _ => {
            request_eval(state, plan.job.clone(), plan.eval, plan.trigger, Some(plan.cause), out)?;
            (out.last, Some(plan.eval))
        }
    };
    let mut check = Check {
        state,
        job,
        key: &plan.job,
        eval: plan.eval,
        cause,
        seen: plan.seen,
        rules: BTreeMap::new(),
        out,
        so_far: SoFar::default(),
    };
    for step in plan.steps {
        check.step(step)?;
    }
    plan.conclusion.map_or(Ok(()), |conclusion| check.conclude(conclusion, opened))
}

struct Check<'a> {
    state: &'a State,
    job: &'a JobVersion,
    key: &'a JobKey,
    eval: EvalId,
    cause: Index,
    seen: Index,
    /// Compiled only if a node has changed since the plan was made.
    rules: BTreeMap<Index, Rules>,
    out: &'a mut Decision,
    so_far: SoFar,
}

/// What the plan's earlier steps have done.
#[derive(Default)]
struct SoFar {
    taken: BTreeMap<NodeId, Usage>,
    /// The last is set for a canary that runs beside the slot's replica.
    filled: BTreeSet<(GroupName, u32, Option<NodeId>, bool)>,
    deployed: Option<DeploymentId>,
    /// Stopped or lost, with the event that says so.
    vacated: BTreeMap<AllocId, Index>,
    placed: BTreeSet<AllocId>,
    replaced: BTreeSet<AllocId>,
}

fn require(holds: bool, alloc: &Alloc, otherwise: &'static str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(Refusal::AllocState(alloc.id, otherwise)) }
}

impl<'a> Check<'a> {
    fn alloc(&self, id: AllocId) -> Result<&'a Alloc, Refusal> {
        let alloc = self.state.allocs.get(id).ok_or(Refusal::NoSuchAlloc(id))?;
        if alloc.job == *self.key { Ok(alloc) } else { Err(Refusal::ForeignAlloc(id)) }
    }

    fn failed_alloc(&self, id: AllocId) -> Result<&'a Alloc, Refusal> {
        let alloc = self.alloc(id)?;
        let unfinished = alloc
            .ending()
            .is_some_and(|ending| ending != Ending::Succeeded || !self.job.spec.kind.runs_to_completion());
        require(unfinished && alloc.replaced_by.is_none(), alloc, "awaits no replacement")?;
        Ok(alloc)
    }

    /// With the event that took its node out of reach.
    fn out_of_reach(&self, id: AllocId) -> Result<(&'a Alloc, Index), Refusal> {
        let alloc = self.alloc(id)?;
        let node = self.state.nodes.get(alloc.node);
        require(!alloc.has_ended() && node.is_none_or(|node| !node.is_ready()), alloc, "is not silent")?;
        Ok((alloc, node.map_or(self.cause, |node| node.liveness_changed.index)))
    }

    fn step(&mut self, step: Step) -> Result<(), Refusal> {
        match step {
            Step::Deploy(id, groups) => self.deploy(id, groups)?,
            Step::Place(placement) => self.place(placement, self.job, false)?,
            Step::PlaceCanary(placement) => self.place(placement, self.job, true)?,
            Step::PlaceEarlier(placement, job_index) => {
                let version = self.state.versions.get(job_index).filter(|it| it.spec.key() == *self.key);
                self.place(placement, version.ok_or(Refusal::StalePlan)?, false)?;
            }
            Step::Preempt { victim, successor } => self.preempt(victim, successor)?,
            Step::Move(placement, misfit) => self.start_move(placement, misfit)?,
            Step::EndRebalance { left } => self.end_rebalance(left)?,
            Step::Update(id) => {
                let alloc = self.alloc(id)?;
                let running = self.state.versions.get(alloc.job_index);
                require(!alloc.has_ended() && alloc.stop.is_none(), alloc, "is no longer wanted")?;
                require(
                    running.is_some_and(|old| self.job.spec.runs_like(&old.spec, &alloc.group)),
                    alloc,
                    "must be replaced",
                )?;
                let is_beside = alloc.is_canary && !self.job.spec.kind.runs_on_every_node();
                require(!is_beside, alloc, "is a canary")?;
                let (job_index, deployment) = (self.job.job_index, self.deployment(&alloc.group));
                self.out.because(self.cause, of_alloc!(alloc, AllocUpdated { job_index, deployment }));
            }
            Step::Stop(id, reason) => {
                let alloc = self.alloc(id)?;
                require(!alloc.has_ended() && alloc.stop.is_none(), alloc, "is already stopping")?;
                let node = self.state.nodes.get(alloc.node).filter(|_| reason == StopReason::Drain);
                let drain = node.and_then(|node| node.drain.as_ref());
                require(
                    node.is_none_or(|node| drain.is_some() || node.membership() != Membership::Member),
                    alloc,
                    "is not being drained",
                )?;
                let skip_shutdown_delay = self.job.stopped.is_some_and(|stopped| stopped.skip_shutdown_delay);
                let index = self.out.because(
                    drain.map_or(self.cause, |drain| drain.started.index),
                    of_alloc!(alloc, AllocStopRequested { reason, skip_shutdown_delay }),
                );
                self.so_far.vacated.insert(id, index);
            }
            Step::MarkLost(id) => {
                let (alloc, cause) = self.out_of_reach(id)?;
                require(alloc.verdict != Some(Verdict::Lost), alloc, "is already lost")?;
                // An unlisted node may have been heard again since the plan was made.
                let is_heard = |node: &Node| node.liveness == Liveness::Ready && node.removal.is_none();
                require(!self.state.nodes.get(alloc.node).is_some_and(|node| is_heard(node)), alloc, "is not silent")?;
                // A purged node has only its ID left.
                let name = self
                    .state
                    .nodes
                    .get(alloc.node)
                    .map_or_else(|| alloc.node.short().to_string(), |node| node.profile.name.clone());
                let lost = of_alloc!(alloc, AllocLost { name, group: alloc.group.clone(), slot: alloc.slot });
                self.so_far.vacated.insert(id, self.out.because(cause, lost));
            }
            Step::MarkUnknown(id, until) => {
                let (alloc, cause) = self.out_of_reach(id)?;
                require(alloc.verdict.is_none(), alloc, "already has a verdict")?;
                self.so_far.vacated.insert(id, self.out.because(cause, of_alloc!(alloc, AllocUnknown { until })));
            }
            Step::MarkFound(id) => {
                let alloc = self.alloc(id)?;
                let node = self.state.node(alloc.node)?;
                let wanted = !alloc.has_ended() && alloc.stop.is_none() && !self.so_far.vacated.contains_key(&id);
                require(wanted && !alloc.fills_slot() && node.is_ready(), alloc, "has not come back")?;
                self.fill(&alloc.group, alloc.slot, alloc.node, alloc.is_canary)?;
                let cause = if alloc.verdict.is_some() { node.liveness_changed.index } else { self.cause };
                self.out.because(cause, of_alloc!(alloc, AllocFound {}));
            }
            Step::DelayReschedule(id, until) => {
                let alloc = self.failed_alloc(id)?;
                self.out.because(self.cause, of_alloc!(alloc, AllocRescheduleDelayed { until }));
            }
            Step::DenyReschedule(id) => {
                let alloc = self.failed_alloc(id)?;
                self.out.because(self.cause, of_alloc!(alloc, AllocRescheduleDenied {}));
            }
        }
        Ok(())
    }

    fn deploy(&mut self, deployment: DeploymentId, groups: Vec<RolloutTerms>) -> Result<(), Refusal> {
        let JobVersion { job_index, version, .. } = *self.job;
        let is_first = self.state.deployment_for(self.key, job_index).is_none() && self.so_far.deployed.is_none();
        if !is_first || self.job.stopped.is_some() || self.state.deployments.get(deployment).is_some() {
            return Err(Refusal::DeploymentState(deployment, "cannot start: its version has had one, or is stopped"));
        }
        self.so_far.deployed = Some(deployment);
        let JobKey { namespace, id: job } = self.key.clone();
        self.out.because(self.cause, DeploymentStarted { deployment, namespace, job, job_index, version, groups });
        Ok(())
    }

    /// The one that the group's allocations of the present version take part in.
    fn deployment(&self, group: &GroupName) -> Option<DeploymentId> {
        self.job.spec.group(group)?.update?;
        self.so_far.deployed.or_else(|| Some(self.state.active_deployment(self.key)?.id))
    }

    fn place(&mut self, placement: Placement, version: &'a JobVersion, is_canary: bool) -> Result<(), Refusal> {
        let no_slot = || Refusal::NoSuchSlot(placement.group.clone(), placement.slot);
        let group = self.job.spec.group(&placement.group);
        let group =
            group.filter(|group| self.job.stopped.is_none() && placement.slot < group.count).ok_or_else(no_slot)?;
        let group = version.spec.group(&group.name).ok_or_else(no_slot)?;
        let deployment = self.deployment(&group.name).filter(|_| version.job_index == self.job.job_index);
        if is_canary && deployment.is_none() {
            return Err(Refusal::AllocState(placement.alloc, "is a canary without a deployment"));
        }
        if self.state.allocs.get(placement.alloc).is_some() || !self.so_far.placed.insert(placement.alloc) {
            return Err(Refusal::AllocState(placement.alloc, "already exists"));
        }
        if self.state.has_finished(self.job, &placement.group, placement.slot, Some(placement.node)) {
            return Err(Refusal::AllocState(placement.alloc, "is for a slot that has finished its work"));
        }
        if let Some(id) = placement.replaces {
            let old = self.alloc(id)?;
            require(old.replaced_by.is_none() && self.so_far.replaced.insert(id), old, "is already replaced")?;
            // Apart from a move, only a drain starts a replacement while the old copy is still wanted.
            if old.fills_slot() && !self.so_far.vacated.contains_key(&id) {
                let drain =
                    self.state.node(old.node)?.drain.as_ref().ok_or(Refusal::AllocState(id, "is not being drained"))?;
                self.so_far.vacated.insert(id, drain.started.index);
            }
        }
        self.fill(&placement.group, placement.slot, placement.node, is_canary)?;
        self.take_room(&placement, version, group)?;

        let Placement { alloc, node, group: name, slot, ports, replaces } = placement;
        // Not the evaluation's cause, which is only one of all that made the job due.
        let vacated =
            |id| self.so_far.vacated.get(&id).copied().or(self.state.allocs.get(id)?.vacated.map(|at| at.index));
        let cause = replaces.and_then(vacated).unwrap_or(self.cause);
        let JobKey { namespace, id: job } = self.key.clone();
        let (job_index, eval, resources) = (version.job_index, self.eval, group.resources());
        let placed = AllocPlaced {
            alloc,
            node,
            namespace,
            job,
            job_index,
            group: name,
            slot,
            eval,
            resources,
            ports,
            replaces,
            deployment,
            is_canary,
        };
        self.out.because(cause, placed);
        Ok(())
    }

    fn fill(&mut self, group: &GroupName, slot: u32, node: NodeId, is_canary: bool) -> Result<(), Refusal> {
        let node = self.job.spec.kind.runs_on_every_node().then_some(node);
        // A system job's canary takes its forerunner's place.
        let is_rival = |id: &AllocId| node.is_some() || self.alloc(*id).is_ok_and(|it| it.is_canary == is_canary);
        let free = self
            .state
            .filling(self.key, group, slot, node)
            .filter(is_rival)
            .all(|id| self.so_far.vacated.contains_key(&id));
        if free && self.so_far.filled.insert((group.clone(), slot, node, is_canary && node.is_none())) {
            Ok(())
        } else {
            Err(Refusal::SlotFilled(group.clone(), slot))
        }
    }

    fn take_room(&mut self, placement: &Placement, version: &JobVersion, group: &Group) -> Result<(), Refusal> {
        let node = self.state.node(placement.node)?;
        let unfit = |filter| Refusal::NodeUnfit(node.id, filter);
        if let Some(filter) = node.closed_to_work().or_else(|| lacking_volume(group, Some(placement.slot), node)) {
            return Err(unfit(filter));
        }
        if node.modified.index > self.seen
            && let Some(filter) =
                self.rules.entry(version.job_index).or_insert_with(|| Rules::new(&version.spec)).objection(group, node)
        {
            return Err(unfit(filter));
        }
        let (used, taken) = (self.state.usage(node.id), self.so_far.taken.entry(node.id).or_default());
        taken.resources = taken.resources + group.resources();
        if let Some(dimension) = node.profile.allocatable().lacks(used.resources + taken.resources) {
            return Err(unfit(Filter::Exhausted(dimension)));
        }
        if group.exclusive_ports().count() != placement.ports.len() {
            return Err(Refusal::WrongPorts(placement.alloc));
        }
        for (wanted, given) in group.exclusive_ports().zip(&placement.ports) {
            if wanted.label != given.label || wanted.fixed.is_some_and(|fixed| fixed != given.port) {
                return Err(Refusal::WrongPorts(placement.alloc));
            }
            if used.ports.contains(&given.port)
                || node.profile.reserves_port(given.port)
                || !taken.ports.insert(given.port)
            {
                return Err(unfit(Filter::Exhausted(Dimension::Port(given.port))));
            }
        }
        Ok(())
    }

    fn conclude(&mut self, conclusion: Conclusion, opened: Option<EvalId>) -> Result<(), Refusal> {
        let JobKey { namespace, id: job } = self.key;
        let completed =
            |eval, blocked_eval| EvalCompleted { namespace: namespace.clone(), job: job.clone(), eval, blocked_eval };
        let waiting = self.state.blocked_eval(self.key);
        let blocked_eval = match (conclusion, waiting) {
            (Conclusion::Satisfied, None) => None,
            (Conclusion::Satisfied, Some(waiting)) => {
                if waiting.id == self.eval && self.job.stopped.is_none() {
                    self.out.because(self.cause, completed(waiting.id, None));
                } else {
                    self.out.because(
                        self.cause,
                        EvalCanceled { namespace: namespace.clone(), job: job.clone(), eval: waiting.id },
                    );
                }
                None
            }
            (Conclusion::Blocked { eval, shortfalls }, waiting) => {
                let fresh = self.state.evals.get(eval).is_none() && opened != Some(eval);
                if !waiting.map_or(fresh, |waiting| waiting.id == eval) {
                    return Err(Refusal::EvalUnusable(eval));
                }
                if waiting.is_none_or(|waiting| waiting.shortfalls != shortfalls) {
                    self.out.because(
                        self.cause,
                        EvalBlocked { namespace: namespace.clone(), job: job.clone(), eval, shortfalls },
                    );
                }
                Some(eval)
            }
        };
        for eval in self.state.pending_evals(self.key).map(|eval| eval.id).chain(opened) {
            self.out.because(self.cause, completed(eval, blocked_eval));
        }
        Ok(())
    }
}
