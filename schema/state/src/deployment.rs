//! Deployments, and how each allocation stands in its own.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{
    Ailment, AllocId, DeploymentId, Event, GroupName, Index, JobKey, Logged, RolloutTerms, Setback, Span, Timestamp,
    event::DeploymentStarted, job::UpdatePolicy,
};
use serde::{Deserialize, Serialize};

use crate::{Alloc, JobVersion, Stamp, State};

/// A canary that keeps failing is replaced many times.
const KEPT_CANARIES: usize = 1024;

/// The rollout of one version of a job, over the groups that have an `update` policy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    pub id: DeploymentId,
    pub job: JobKey,
    pub job_index: Index,
    pub job_create_index: Index,
    pub version: u64,
    pub priority: u8,
    pub status: DeploymentStatus,
    pub groups: BTreeMap<GroupName, Rollout>,
    /// Its last change of status or promotion. A plan from before that is stale.
    pub turned: Option<Stamp>,
    /// When it started or was last resumed.
    pub resumed: Timestamp,
    pub created: Stamp,
    pub modified: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeploymentStatus {
    Running,
    Paused,
    Successful,
    Failed { setback: Setback, reverts_to: Option<u64> },
    Cancelled { job_stopped: bool },
}

/// One group's part. The tallies count every allocation that has taken part, whatever became of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    pub terms: RolloutTerms,
    pub policy: UpdatePolicy,
    pub promoted: bool,
    pub placed: u32,
    pub healthy: u32,
    pub unhealthy: u32,
    pub placed_canaries: Vec<AllocId>,
    /// When it last gained or lost a healthy allocation, or was promoted.
    pub progressed: Timestamp,
}

/// An allocation's part in a deployment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probation {
    pub deployment: DeploymentId,
    /// When it was placed, or updated in place.
    pub began: Timestamp,
    /// No ailment is healthy.
    pub judged: Option<(Option<Ailment>, Stamp)>,
}

impl Probation {
    pub(crate) fn begin(deployment: Option<DeploymentId>, at: Stamp) -> Option<Self> {
        deployment.map(|deployment| Self { deployment, began: at.time, judged: None })
    }

    /// `None` until it is judged.
    pub fn is_healthy(&self) -> Option<bool> {
        self.judged.map(|(ailment, _)| ailment.is_none())
    }
}

impl DeploymentStatus {
    /// As Nomad spells it.
    pub const fn name(&self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Successful => "successful",
            Self::Failed { .. } => "failed",
            Self::Cancelled { .. } => "cancelled",
        }
    }
}

impl Rollout {
    pub fn awaits_promotion(&self) -> bool {
        self.terms.canaries > 0 && !self.promoted
    }
}

impl Deployment {
    pub fn is_active(&self) -> bool {
        matches!(self.status, DeploymentStatus::Running | DeploymentStatus::Paused)
    }

    /// The version that its job went back to.
    pub fn reverts_to(&self) -> Option<u64> {
        if let DeploymentStatus::Failed { reverts_to, .. } = self.status { reverts_to } else { None }
    }

    /// The groups whose canaries have yet to be promoted.
    pub fn unpromoted(&self) -> impl Iterator<Item = &Rollout> {
        self.groups.values().filter(|rollout| rollout.awaits_promotion())
    }

    /// Only if every group with canaries asks for it.
    pub fn promotes_itself(&self) -> bool {
        self.unpromoted().all(|rollout| rollout.policy.auto_promote)
    }

    /// `None` if the group has no such deadline.
    pub fn progress_due(&self, rollout: &Rollout) -> Option<Timestamp> {
        let limit = rollout.policy.progress_deadline;
        (limit > Span::ZERO).then(|| rollout.progressed.max(self.resumed) + limit)
    }

    fn started(event: &DeploymentStarted, job: &JobVersion, at: Stamp) -> Self {
        let rollout = |terms: &RolloutTerms| {
            let policy = job.spec.group(&terms.group)?.update?;
            let (promoted, placed, healthy, unhealthy, placed_canaries) = Default::default();
            let (name, terms, progressed) = (terms.group.clone(), terms.clone(), at.time);
            Some((name, Rollout { terms, policy, promoted, placed, healthy, unhealthy, placed_canaries, progressed }))
        };
        Self {
            id: event.deployment,
            job: job.spec.key(),
            job_index: job.job_index,
            job_create_index: job.create_index,
            version: job.version,
            priority: job.spec.priority,
            status: DeploymentStatus::Running,
            groups: event.groups.iter().filter_map(rollout).collect(),
            turned: None,
            resumed: at.time,
            created: at,
            modified: at,
        }
    }

    fn evolve(&mut self, event: &Event, at: Stamp) {
        (self.turned, self.modified) = (Some(at), at);
        match event {
            Event::DeploymentPaused(_) => self.status = DeploymentStatus::Paused,
            Event::DeploymentResumed(_) => (self.status, self.resumed) = (DeploymentStatus::Running, at.time),
            Event::DeploymentPromoted(it) => {
                for rollout in self.groups.values_mut().filter(|rollout| it.groups.contains(&rollout.terms.group)) {
                    (rollout.promoted, rollout.progressed) = (true, at.time);
                }
            }
            Event::DeploymentSucceeded(_) => self.status = DeploymentStatus::Successful,
            Event::DeploymentFailed(it) => {
                self.status = DeploymentStatus::Failed { setback: it.setback.clone(), reverts_to: it.reverts_to }
            }
            Event::DeploymentCancelled(it) => self.status = DeploymentStatus::Cancelled { job_stopped: it.job_stopped },
            _ => {}
        }
    }
}

/// What a deployment's tallies know of an allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Counted {
    deployment: DeploymentId,
    is_healthy: Option<bool>,
    serves: bool,
}

impl Counted {
    pub fn of(alloc: &Alloc) -> Option<Self> {
        let probation = alloc.probation.as_ref()?;
        let is_healthy = probation.is_healthy();
        Some(Self {
            deployment: probation.deployment,
            is_healthy,
            serves: is_healthy == Some(true) && alloc.fills_slot(),
        })
    }
}

impl Alloc {
    pub fn is_in(&self, deployment: DeploymentId) -> bool {
        self.probation.is_some_and(|probation| probation.deployment == deployment)
    }

    /// Its deployment's verdict. `None` if it has no deployment, or no verdict yet.
    pub fn is_healthy(&self) -> Option<bool> {
        self.probation?.is_healthy()
    }
}

impl State {
    /// Oldest first, and from before a purge too.
    pub fn deployments_of<'a>(
        &'a self,
        key: &JobKey,
    ) -> impl DoubleEndedIterator<Item = &'a Arc<Deployment>> + use<'a> {
        let ids = self.indexes.jobs.get(key).into_iter().flat_map(|job| &job.deployments);
        ids.filter_map(|(_, id)| self.deployments.get(*id))
    }

    /// That of one version of the job.
    pub fn deployment_for(&self, key: &JobKey, job_index: Index) -> Option<&Arc<Deployment>> {
        let of_version = (job_index, DeploymentId::MIN)..=(job_index, DeploymentId::MAX);
        self.deployments.get(self.indexes.jobs.get(key)?.deployments.range(of_version).next()?.1)
    }

    /// It is always for the job's newest version.
    pub fn active_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>> {
        self.deployments_of(key).next_back().filter(|deployment| deployment.is_active())
    }

    /// That of the job's newest version, unless it has succeeded.
    pub fn unfinished_deployment(&self, key: &JobKey) -> Option<&Arc<Deployment>> {
        let deployment = self.deployment_for(key, self.job(key)?.job_index);
        deployment.filter(|deployment| deployment.status != DeploymentStatus::Successful)
    }

    /// The group's allocations in the deployment that fill a slot, as replicas or as canaries.
    pub fn members<'a>(
        &'a self,
        deployment: &'a Deployment,
        group: &'a GroupName,
    ) -> impl Iterator<Item = &'a Arc<Alloc>> + use<'a> {
        let allocs = self.present_allocs_of(&deployment.job);
        allocs.filter(move |alloc| alloc.group == *group && alloc.fills_slot() && alloc.is_in(deployment.id))
    }

    /// How many of the group's canaries are healthy and still there.
    pub fn healthy_canaries(&self, deployment: &Deployment, group: &GroupName) -> u32 {
        self.members(deployment, group).filter(|it| it.is_canary && it.is_healthy() == Some(true)).count() as u32
    }

    pub(crate) fn evolve_deployment(&mut self, logged: &Logged, at: Stamp) {
        let Some(id) = logged.event.deployment() else { return };
        match &logged.event {
            Event::DeploymentStarted(event) => {
                let Some(job) = self.versions.get(event.job_index) else { return };
                self.add_deployment(Deployment::started(event, job, at).into(), at.index);
            }
            Event::DeploymentCollected(_) => self.forget_deployment(id, at),
            event => self.deployments.edit(id, at.index).into_iter().for_each(|it| it.evolve(event, at)),
        }
    }

    pub(crate) fn add_deployment(&mut self, deployment: Arc<Deployment>, at: Index) {
        self.indexes.jobs.get_or_add(&deployment.job).deployments.insert((deployment.job_index, deployment.id));
        self.deployments.insert(deployment.id, deployment, at);
    }

    pub(crate) fn forget_deployment(&mut self, id: DeploymentId, at: Stamp) {
        if let Some(deployment) = self.deployments.remove(id, at.index) {
            self.indexes.jobs.get_or_add(&deployment.job).deployments.remove(&(deployment.job_index, id));
        }
        self.cluster.collected = at.index;
    }
}

/// Brings the tallies of the allocation's deployment up to date with a change to it.
pub(crate) fn tally(
    deployments: &mut crate::Table<DeploymentId, Deployment>,
    alloc: &Alloc,
    before: Option<Counted>,
    at: Stamp,
) {
    let Some(now) = Counted::of(alloc).filter(|now| Some(*now) != before) else { return };
    if !deployments.get(now.deployment).is_some_and(|deployment| deployment.is_active()) {
        return;
    }
    let Some(deployment) = deployments.edit(now.deployment, at.index) else { return };
    deployment.modified = at;
    let Some(rollout) = deployment.groups.get_mut(&alloc.group) else { return };
    let before = before.filter(|before| before.deployment == now.deployment);
    if before.is_none() {
        rollout.placed = rollout.placed.saturating_add(1);
        let is_listed = alloc.is_canary && rollout.placed_canaries.len() < KEPT_CANARIES;
        rollout.placed_canaries.extend(is_listed.then_some(alloc.id));
    }
    let verdict = before.and_then(|before| before.is_healthy);
    for (count, kind) in [(&mut rollout.healthy, Some(true)), (&mut rollout.unhealthy, Some(false))] {
        *count = count.saturating_add((now.is_healthy == kind).into()).saturating_sub((verdict == kind).into());
    }
    if now.serves != before.is_some_and(|before| before.serves) {
        rollout.progressed = at.time;
    }
}
