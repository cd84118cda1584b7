//! Whether an allocation does what it should, as far as its node has reported.

use drayman_events::{
    Ending, Timestamp,
    catalogue::Declared,
    job::{Check, Group, HealthCheck, Hook, OnUpdate, Task},
};

use crate::Alloc;

impl Alloc {
    /// Since when, by the log's clock, it has been sound without a break. `None` if it is not.
    pub fn sound_since(&self, group: &Group, by: HealthCheck) -> Option<Timestamp> {
        let since = |task: &Task| {
            let state = self.tasks.get(&task.name);
            if runs_once(task) {
                // It runs once, at a time of its own, and only its failure counts.
                state.is_none_or(|state| state.ending != Some(Ending::Failed)).then(Timestamp::default)
            } else {
                state?.running_since
            }
        };
        let running = group.tasks.iter().map(since).collect::<Option<Vec<_>>>()?.into_iter().max()?;
        if by == HealthCheck::TaskStates {
            return Some(running);
        }
        let mut lasting = group.declared_services().filter(|it| !it.providers().into_iter().any(runs_once));
        lasting.try_fold(running, |since, declared| Some(since.max(self.checked_since(&declared)?)))
    }

    /// Since when the service has been registered, with its checks as their `on_update` wants them.
    fn checked_since(&self, declared: &Declared<'_>) -> Option<Timestamp> {
        let registration = self.registration(&declared.key).filter(|it| it.instance.problem.is_none())?;
        let since = |check: &Check| {
            let streak = || registration.streaks.get(&declared.check_id(check));
            match check.on_update {
                OnUpdate::RequireHealthy => streak()?.passing,
                OnUpdate::IgnoreWarnings => streak()?.passing_or_warning,
                OnUpdate::Ignore => Some(Timestamp::default()),
            }
        };
        let mut checks = declared.service.checks.iter();
        checks.try_fold(registration.created.time, |latest, check| Some(latest.max(since(check)?)))
    }
}

fn runs_once(task: &Task) -> bool {
    task.lifecycle.is_some_and(|lifecycle| !lifecycle.sidecar || lifecycle.hook == Hook::Poststop)
}
