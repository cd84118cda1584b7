//! Periodic and parameterized jobs, and their children.

use std::{borrow::Cow, sync::Arc};

use drayman_events::{JobKey, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{JobStatus, JobVersion, Stamp, State, Stopped};

/// The last time on a job's schedule that has been dealt with. It outlives the child, which gc may take.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastLaunch {
    pub job: JobKey,
    pub due: Timestamp,
}

impl JobVersion {
    /// To the scheduler a parent is a stopped job: nothing is placed, and what a purged namesake left behind must end.
    pub fn as_scheduled(&self) -> Cow<'_, Self> {
        if self.spec.is_parent() && self.stopped.is_none() {
            Cow::Owned(Self { stopped: Some(Stopped { purged: false, skip_shutdown_delay: false }), ..self.clone() })
        } else {
            Cow::Borrowed(self)
        }
    }
}

impl State {
    /// In the order of their IDs, with purged ones.
    pub fn descendants_of<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Arc<JobVersion>> + use<'a> {
        // `0` is the character after `/`.
        let bound = |end| JobKey::new(&key.namespace, &format!("{}{end}", key.id).into());
        self.jobs(bound('/')..bound('0'))
    }

    /// Without purged ones.
    pub fn children_of<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Arc<JobVersion>> + use<'a> {
        let parent = Some(key.id.clone());
        self.descendants_of(key).filter(move |job| job.spec.parent == parent && !job.is_purged())
    }

    pub fn unfinished_child(&self, key: &JobKey) -> Option<&Arc<JobVersion>> {
        self.children_of(key).find(|child| self.job_status(child) != JobStatus::Dead)
    }

    pub fn dispatched_with(&self, key: &JobKey, token: &str) -> Option<&Arc<JobVersion>> {
        let has_token = |child: &&Arc<JobVersion>| {
            child.spec.dispatch.as_ref().is_some_and(|dispatch| dispatch.idempotency_token.as_deref() == Some(token))
        };
        self.children_of(key).find(has_token)
    }

    /// Only later times on the schedule of `job`, the newest version, are still owed a launch.
    ///
    /// An update that leaves the schedule alone forgets none. A restore does, since they may have run in the lost log.
    pub fn launched_until(&self, job: &JobVersion) -> Timestamp {
        let key = job.spec.key();
        let is_alike = |old: &&Arc<JobVersion>| old.stopped.is_none() && old.spec.periodic == job.spec.periodic;
        let since = self.versions_of(&key).rev().take_while(is_alike).last().map_or(job, AsRef::as_ref).submitted_at;
        let last = self.registers.launches.get(&key).map(|last| last.due);
        last.into_iter().chain(self.cluster.restored.map(|restored| restored.time)).fold(since, Timestamp::max)
    }

    /// Call before a restore takes the last one's place. A clock that was set back must not revive what that one gave up.
    pub(crate) fn keep_launches_given_up(&mut self, at: Stamp) {
        if self.cluster.restored.is_some_and(|last| last.time > at.time) {
            let periodic = self.jobs(..).filter(|job| job.spec.periodic.is_some() && job.stopped.is_none());
            let floors: Vec<_> = periodic.map(|job| (job.spec.key(), self.launched_until(job))).collect();
            floors.into_iter().for_each(|(job, until)| self.note_launch(job, Some(until), at));
        }
    }

    pub(crate) fn note_launch(&mut self, job: JobKey, due: Option<Timestamp>, at: Stamp) {
        if let Some(due) = due {
            self.registers.launches.insert(job.clone(), LastLaunch { job, due }, at.index);
        }
    }
}
