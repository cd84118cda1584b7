//! Drains, and what each is waiting for.

use std::sync::Arc;

use drayman_events::{
    Actor, AllocId, DrainPurpose, DrainSpec, NodeId, Span, Timestamp,
    event::NodeDrainStarted,
    job::{Group, HealthCheck, JobKind},
};
use serde::{Deserialize, Serialize};

use crate::{Alloc, FollowUp, Stamp, State};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Drain {
    pub purpose: DrainPurpose,
    pub spec: DrainSpec,
    pub deadline_at: Option<Timestamp>,
    pub by: Actor,
    pub started: Stamp,
    /// The operator's drain that this one lies over, which goes on if this one is canceled.
    pub beneath: Option<Box<Drain>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PastDrain {
    pub drain: Drain,
    pub ending: DrainEnding,
    pub ended: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DrainEnding {
    Completed,
    Canceled,
    Abandoned,
}

/// Why an allocation is still on a draining node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DrainWait {
    /// It has been told to stop, and its agent has yet to report its end.
    Stopping,
    /// It is batch work, and may run until the deadline.
    Finishing,
    /// It is a system job, and goes after all the others.
    Last,
    /// Its replacement was started first, and is not yet healthy.
    Replacement(AllocId),
    /// Its replacement was started first and failed, and the job allows no further attempt.
    FailedReplacement(AllocId),
    /// Replicas of its group fit nowhere. The job's blocked evaluation says why.
    Room,
    /// As many replicas of its group as `max_parallel` allows are not healthy.
    Pace { unhealthy: u32, max_parallel: u32 },
    /// Nothing holds it, and the scheduler has yet to act.
    Scheduler,
}

/// Whether a replica holds up the pace of a drain.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Health {
    /// It is healthy, or has had its `healthy_deadline`.
    Settled,
    /// With the time at which that changes if nothing else happens.
    Unsettled(Option<Timestamp>),
}

impl Drain {
    pub(crate) fn started(event: &NodeDrainStarted, by: &Actor, started: Stamp, earlier: Option<Self>) -> Self {
        let NodeDrainStarted { purpose, deadline, deadline_at, ignore_system, start_first, reason, meta, .. } =
            event.clone();
        let spec = DrainSpec { deadline, ignore_system, start_first, reason, meta };
        let beneath = earlier.filter(|_| purpose != DrainPurpose::Operator).and_then(|earlier| match earlier.purpose {
            DrainPurpose::Operator => Some(Box::new(earlier)),
            DrainPurpose::Shutdown | DrainPurpose::Discovery | DrainPurpose::Removal => earlier.beneath,
        });
        Self { purpose, spec, deadline_at, by: by.clone(), started, beneath }
    }

    /// A forced drain is overdue whatever the clock says.
    pub fn is_overdue(&self, now: Timestamp) -> bool {
        self.spec.deadline == Some(Span::ZERO) || self.deadline_at.is_some_and(|at| at <= now)
    }
}

impl Alloc {
    /// When it is or will be healthy, if all its tasks run. Only a replacement has to prove itself for a time.
    pub fn healthy_at(&self, group: &Group) -> Option<Timestamp> {
        let policy = group.migrate.filter(|_| self.replaces.is_some());
        let since = self.sound_since(group, policy.map_or(HealthCheck::TaskStates, |policy| policy.health_check))?;
        Some(policy.map_or(Timestamp::default(), |policy| since + policy.min_healthy_time))
    }

    pub fn health(&self, group: &Group, now: Timestamp) -> Health {
        let policy = group.migrate.filter(|_| self.replaces.is_some());
        let given_up_at = policy.map(|policy| self.created.time + policy.healthy_deadline);
        match self.healthy_at(group).into_iter().chain(given_up_at).min() {
            Some(at) if at <= now => Health::Settled,
            later => Health::Unsettled(later),
        }
    }
}

impl State {
    pub fn kind_of(&self, alloc: &Alloc) -> Option<JobKind> {
        self.versions.get(alloc.job_index).map(|version| version.spec.kind)
    }

    /// The node's allocations that have not ended, with or without those of system jobs.
    pub fn to_drain(&self, node: NodeId, ignore_system: bool) -> impl Iterator<Item = &Arc<Alloc>> {
        let stays = move |alloc: &Alloc| ignore_system && self.kind_of(alloc) == Some(JobKind::System);
        self.live_allocs_on(node).filter(move |alloc| !stays(alloc))
    }

    /// Empty unless the node is draining.
    pub fn drain_waits(&self, node: NodeId, now: Timestamp) -> Vec<(Arc<Alloc>, DrainWait)> {
        let Some(drain) = self.nodes.get(node).and_then(|node| node.drain.as_ref()) else { return Vec::new() };
        let mut of_group = std::collections::BTreeMap::new();
        let wait = |alloc: &Arc<Alloc>| {
            let wait = match (self.kind_of(alloc), alloc.replaced_by) {
                _ if alloc.stop.is_some() => DrainWait::Stopping,
                (Some(JobKind::System), _) if self.to_drain(node, true).next().is_some() => DrainWait::Last,
                _ if drain.is_overdue(now) => DrainWait::Scheduler,
                (Some(JobKind::Batch | JobKind::Sysbatch), _) => DrainWait::Finishing,
                (_, Some(first)) => self.replacement_wait(alloc, first),
                (_, None) => *of_group
                    .entry((alloc.job.clone(), alloc.group.clone()))
                    .or_insert_with(|| self.group_wait(alloc, now).unwrap_or(DrainWait::Scheduler)),
            };
            (Arc::clone(alloc), wait)
        };
        self.to_drain(node, drain.spec.ignore_system).map(wait).collect()
    }

    fn replacement_wait(&self, alloc: &Alloc, first: AllocId) -> DrainWait {
        let shares_slot = |other: &&Arc<Alloc>| {
            (&other.group, other.slot, other.is_canary) == (&alloc.group, alloc.slot, alloc.is_canary)
                && other.created.index > alloc.created.index
        };
        match self.present_allocs_of(&alloc.job).filter(shares_slot).max_by_key(|other| other.created.index) {
            Some(last) if last.follow_up == Some(FollowUp::Never) => DrainWait::FailedReplacement(last.id),
            last => DrainWait::Replacement(last.map_or(first, |last| last.id)),
        }
    }

    fn group_wait(&self, alloc: &Alloc, now: Timestamp) -> Option<DrainWait> {
        let group = self.job(&alloc.job)?.spec.group(&alloc.group)?;
        let max_parallel = group.migrate?.max_parallel;
        if self
            .blocked_eval(&alloc.job)
            .is_some_and(|eval| eval.shortfalls.iter().any(|short| short.group == group.name))
        {
            return Some(DrainWait::Room);
        }
        let serving = |other: &&Arc<Alloc>| {
            other.group == group.name && other.fills_slot() && other.health(group, now) == Health::Settled
        };
        let unhealthy = group.count.saturating_sub(self.present_allocs_of(&alloc.job).filter(serving).count() as u32);
        (unhealthy >= max_parallel).then_some(DrainWait::Pace { unhealthy, max_parallel })
    }
}
