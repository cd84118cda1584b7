//! Why a deployment failed, down to the check that held it back.

use std::collections::BTreeSet;

use drayman_events::{
    AllocId, Event, Index, Logged,
    catalogue::status_name,
    event::{DeploymentFailed, ServiceCheckChanged},
    job::{CheckStatus, HealthCheck, OnUpdate},
};

use super::inquiry::{Found, Inquiry, job_of};
use crate::{Subject, words::with_reason};

const MOST_SUSPECTS: usize = 3;
const CHECK_EVENTS_READ: usize = 32;

impl Inquiry<'_> {
    /// Follows "because".
    pub fn setback(&mut self, failed: &Logged) -> Found<String> {
        let Event::DeploymentFailed(failure) = &failed.event else { return Ok(String::new()) };
        for (alloc, until, verdict) in self.suspects(failed, failure)? {
            let Some((logged, ServiceCheckChanged { service, check, .. })) = self.failed_check(alloc, until)? else {
                continue;
            };
            [&logged].into_iter().chain(&verdict).for_each(|step| self.cite(step));
            let (name, status, alloc) = (&check.name, status_name(check.status), alloc.short());
            let text = format!("the check {name:?} of service {service} was {status} in allocation {alloc}");
            return Ok(format!("{} ({})", failure.setback, with_reason(text, &check.output)));
        }
        Ok(failure.setback.to_string())
    }

    /// Those that were found unhealthy, newest first, and then those that had yet to be judged.
    fn suspects(&self, failed: &Logged, failure: &DeploymentFailed) -> Found<Vec<(AllocId, Index, Option<Logged>)>> {
        let (Some(job), Some(group)) = (job_of(failed), failure.setback.group()) else { return Ok(Vec::new()) };
        let members =
            self.state.allocs_of(&job).filter(|alloc| alloc.is_in(failure.deployment) && alloc.group == *group);
        let unjudged = members.filter(|alloc| alloc.is_healthy().is_none()).map(|alloc| (alloc.id, failed.index, None));
        let is_of_group = |id| self.state.allocs().get(id).is_none_or(|alloc| alloc.group == *group);
        let verdicts = self.recent(&Subject::Job(job.clone()), &["AllocUnhealthy"], failed.index, CHECK_EVENTS_READ)?;
        let judged = verdicts.into_iter().filter_map(|verdict| match &verdict.event {
            Event::AllocUnhealthy(it) if it.deployment == failure.deployment && is_of_group(it.alloc) => {
                Some((it.alloc, verdict.index, Some(verdict)))
            }
            _ => None,
        });
        Ok(judged.chain(unjudged).take(MOST_SUSPECTS).collect())
    }

    /// One whose last result up to then was not good enough.
    fn failed_check(&self, alloc: AllocId, until: Index) -> Found<Option<(Logged, ServiceCheckChanged)>> {
        let mut seen = BTreeSet::new();
        let changes = self.recent(&Subject::Alloc(alloc), &["ServiceCheckChanged"], until, CHECK_EVENTS_READ)?;
        Ok(changes.into_iter().find_map(|logged| match logged.event.clone() {
            Event::ServiceCheckChanged(it) if seen.insert(it.check.id.clone()) && self.holds_back(&it) => {
                Some((logged, it))
            }
            _ => None,
        }))
    }

    /// Once the allocation has been collected, the defaults are taken to have held.
    fn holds_back(&self, change: &ServiceCheckChanged) -> bool {
        let group = self.state.allocs().get(change.alloc).and_then(|alloc| self.state.group_of(alloc));
        let declared = group.and_then(|group| group.declared_services().find(|it| it.key == change.key));
        let check =
            declared.and_then(|it| it.service.checks.iter().find(|check| it.check_id(check) == change.check.id));
        let by = group.and_then(|group| group.update?.health_check);
        match (change.check.status, check.map_or(OnUpdate::RequireHealthy, |check| check.on_update)) {
            _ if by == Some(HealthCheck::TaskStates) => false,
            (Some(CheckStatus::Critical), OnUpdate::IgnoreWarnings) => true,
            (Some(CheckStatus::Critical | CheckStatus::Warning), OnUpdate::RequireHealthy) => true,
            _ => false,
        }
    }
}
