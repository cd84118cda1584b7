//! Whether an allocation does what it should, as far as its node has reported.

use drayman_events::{
    Ending, Timestamp,
    job::{Group, HealthCheck, Hook, Task},
};

use crate::Alloc;

impl Alloc {
    /// Since when, by the log's clock, it has been sound without a break. `None` if it is not.
    pub fn sound_since(&self, group: &Group, _by: HealthCheck) -> Option<Timestamp> {
        let since = |task: &Task| {
            let state = self.tasks.get(&task.name);
            match task.lifecycle.filter(|lifecycle| !lifecycle.sidecar || lifecycle.hook == Hook::Poststop) {
                None => state?.running_since,
                // It runs once, at a time of its own, and only its failure counts.
                Some(_) => state.is_none_or(|state| state.ending != Some(Ending::Failed)).then(Timestamp::default),
            }
        };
        group.tasks.iter().map(since).collect::<Option<Vec<_>>>()?.into_iter().max()
    }
}
