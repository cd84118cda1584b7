//! How a deployment bears on a plan: when it starts, which version belongs in a slot, and how many may be replaced.

use std::collections::BTreeMap;

use drayman_events::{
    DeploymentId, Index, RolloutTerms, Step, StopReason,
    job::{Group, HealthCheck, UpdatePolicy},
};
use drayman_state::{Alloc, DeploymentStatus, JobVersion, suitability::Rules};

use crate::draft::Draft;

/// One group's part in a deployment that has not succeeded.
#[derive(Clone, Copy)]
pub(crate) struct Course<'a> {
    deployment: DeploymentId,
    pub policy: UpdatePolicy,
    pub stage: Stage,
    /// Zero once they are promoted.
    canaries: u32,
    pub baseline: Option<&'a JobVersion>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Running,
    Paused,
    Failed,
}

/// What an allocation is placed as.
#[derive(Clone, Copy, Default)]
pub(crate) enum Cast<'a> {
    #[default]
    Current,
    Canary,
    Earlier(&'a JobVersion),
}

/// How a group's slots stand in its rollout.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    /// They are empty, or what is in them has yet to prove itself.
    pub unsettled: u32,
    /// They are healthy, but keep their turn until `stagger` has passed.
    pub resting: u32,
    /// A system job's slots that have been given to canaries.
    pub canaries: u32,
    is_halted: bool,
}

/// How many outdated allocations may be stopped now.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Allowance {
    pub turns: usize,
    /// Those that serve nobody need no turn.
    pub spares_idle: bool,
}

impl Course<'_> {
    pub fn wanted_canaries(&self) -> u32 {
        if self.stage == Stage::Failed { 0 } else { self.canaries }
    }

    /// Whether the slots that it has not reached stay with the earlier version.
    pub fn holds_back(&self) -> bool {
        self.canaries > 0 || self.stage != Stage::Running
    }
}

impl<'a> Draft<'a> {
    /// Finds the deployment of the job's version, or starts it. Call before any other step.
    pub fn set_courses(&mut self) {
        let (state, job) = (self.state, self.job);
        let (deployment, stage, groups): (_, _, Vec<_>) = match state.deployment_for(&job.spec.key(), job.job_index) {
            Some(deployment) => {
                let stage = match deployment.status {
                    DeploymentStatus::Running => Stage::Running,
                    DeploymentStatus::Paused => Stage::Paused,
                    DeploymentStatus::Failed { .. } | DeploymentStatus::Cancelled { .. } => Stage::Failed,
                    DeploymentStatus::Successful => return,
                };
                (deployment.id, stage, deployment.groups.values().map(|it| (it.terms.clone(), it.promoted)).collect())
            }
            None => {
                let Some(terms) = self.terms() else { return };
                let id = self.rng.u128(..).into();
                self.steps.push(Step::Deploy(id, terms.clone()));
                (id, Stage::Running, terms.into_iter().map(|terms| (terms, false)).collect())
            }
        };
        for (terms, promoted) in groups {
            let Some(policy) = job.spec.group(&terms.group).and_then(|group| group.update) else { continue };
            let baseline = terms.baseline.and_then(|index| state.versions().get(index)).map(AsRef::as_ref);
            let canaries = if promoted { 0 } else { terms.canaries };
            let course = Course { deployment, policy, stage, canaries, baseline };
            if let Some(baseline) = baseline.filter(|_| course.holds_back()) {
                self.earlier_rules.entry(baseline.job_index).or_insert_with(|| Rules::new(&baseline.spec));
            }
            self.courses.insert(terms.group, course);
        }
    }

    /// `None` if there is nothing to roll out.
    fn terms(&self) -> Option<Vec<RolloutTerms>> {
        let job = self.job;
        let groups = job.spec.groups.iter().filter(|group| group.count > 0 && job.stopped.is_none());
        let terms: Vec<_> = groups.filter_map(|group| self.terms_of(group, group.update?)).collect();
        // Nodes may have told a restored log of a version that was rolled out long ago.
        let has_begun = || self.state.present_allocs_of(&job.spec.key()).any(|alloc| alloc.job_index == job.job_index);
        let is_due = !terms.is_empty() && (terms.iter().any(|terms| terms.baseline.is_some()) || !has_begun());
        is_due.then_some(terms)
    }

    fn terms_of(&self, group: &Group, policy: UpdatePolicy) -> Option<RolloutTerms> {
        let (state, job, everywhere) = (self.state, self.job, self.job.spec.kind.runs_on_every_node());
        let (mut alike, mut outdated) = (BTreeMap::<Index, bool>::new(), BTreeMap::<Index, (u32, u32)>::new());
        for alloc in state.present_allocs_of(&job.spec.key()) {
            let is_replica = alloc.fills_slot() && (everywhere || !alloc.is_canary) && alloc.slot < group.count;
            if !is_replica || alloc.group != group.name || alloc.job_index == job.job_index {
                continue;
            }
            let is_alike = *alike.entry(alloc.job_index).or_insert_with(|| {
                state.versions().get(alloc.job_index).is_some_and(|old| job.spec.runs_like(&old.spec, &group.name))
            });
            let suits = self.node(alloc.node).is_some_and(|node| self.rules.objection(group, node).is_none());
            if if everywhere { suits && !is_alike } else { !suits || !is_alike } {
                let (serving, all) = outdated.entry(alloc.job_index).or_default();
                (*serving, *all) = (*serving + u32::from(!self.is_idle(alloc)), *all + 1);
            }
        }
        let replaced: u32 = outdated.values().map(|(_, all)| all).sum();
        let (total, canaries) = if everywhere {
            let open = state.nodes().values().filter(|node| node.closed_to_work().is_none());
            let total = open.filter(|node| self.rules.objection(group, node).is_none()).count() as u32;
            (total, total.saturating_mul(policy.canary).div_ceil(100).min(replaced))
        } else {
            (group.count, if replaced == 0 { 0 } else { policy.canary.min(group.count) })
        };
        // Too little is known of a stand-in to start it.
        outdated.retain(|index, _| state.versions().get(*index).is_some_and(|version| !version.is_stand_in()));
        let baseline = outdated.into_iter().rev().max_by_key(|(_, tally)| *tally).map(|(index, _)| index);
        (total > 0).then(|| RolloutTerms { group: group.name.clone(), total, canaries, baseline })
    }

    pub fn course(&self, group: &Group) -> Option<Course<'a>> {
        self.courses.get(&group.name).copied()
    }

    /// Whether the rollout has taken its slot.
    pub fn is_reached(&self, alloc: &Alloc) -> bool {
        let made_way =
            alloc.stop.is_some_and(|stop| stop.reason == StopReason::JobChanged && stop.index > self.job.job_index);
        made_way || alloc.job_index == self.job.job_index
    }

    /// What follows `last` in its slot.
    pub fn cast_after(&self, group: &Group, last: Option<&Alloc>) -> Cast<'a> {
        let Some(course) = self.course(group).filter(Course::holds_back) else { return Cast::Current };
        let new = |is_canary| if is_canary && course.wanted_canaries() > 0 { Cast::Canary } else { Cast::Current };
        match last {
            Some(last) if last.job_index == self.job.job_index => new(last.is_canary),
            Some(last) if self.is_reached(last) && course.stage != Stage::Failed => new(true),
            _ => course.baseline.map_or(Cast::Current, Cast::Earlier),
        }
    }

    /// Whether it serves nobody, so that replacing it takes nothing away.
    pub fn is_idle(&self, alloc: &Alloc) -> bool {
        let by = if alloc.is_healthy() == Some(false) { HealthCheck::Checks } else { HealthCheck::TaskStates };
        self.state.group_of(alloc).is_none_or(|group| alloc.sound_since(group, by).is_none())
    }

    /// Counts in a slot by the newest allocation in it, which is not outdated.
    pub fn gauge(&self, pace: &mut Pace, group: &Group, newest: Option<&Alloc>) {
        let Some(course) = self.course(group) else { return };
        let member = newest.filter(|alloc| alloc.is_in(course.deployment));
        let serves = newest.is_some_and(|alloc| {
            alloc.job_index == self.job.job_index && alloc.fills_slot() && !self.is_stopping(alloc)
        });
        pace.unsettled += u32::from(!serves || member.is_some_and(|alloc| alloc.is_healthy() != Some(true)));
        pace.is_halted |= member.is_some_and(|alloc| alloc.is_healthy() == Some(false));
    }

    pub fn allowance(&self, group: &Group, pace: &Pace) -> Allowance {
        let Some(course) = self.course(group) else { return Allowance { turns: usize::MAX, spares_idle: true } };
        let turns = course.policy.max_parallel.saturating_sub(pace.unsettled + pace.resting);
        let (turns, spares_idle) = match course.canaries {
            _ if course.stage != Stage::Running || pace.is_halted => (0, false),
            0 => (turns, true),
            // Only a system job's canaries take the place of replicas.
            wanted if self.job.spec.kind.runs_on_every_node() => {
                (turns.min(wanted.saturating_sub(pace.canaries)), false)
            }
            _ => (0, false),
        };
        Allowance { turns: turns as usize, spares_idle }
    }

    /// Runs `work` with that version's rules, and with whatever it places cast so.
    pub fn casting<T>(&mut self, cast: Cast<'a>, work: impl FnOnce(&mut Self) -> T) -> T {
        self.cast = cast;
        let outcome = work(self);
        self.cast = Cast::Current;
        outcome
    }
}
