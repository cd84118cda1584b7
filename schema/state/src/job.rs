use std::sync::Arc;

use drayman_events::{Index, Job, Timestamp, job::Submission};
use serde::{Deserialize, Serialize};

/// One version of a job. It never changes; the job is its newest version.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobVersion {
    /// The event that made this version. Unlike `version`, it is never used again.
    pub job_index: Index,
    /// The `job_index` of version 0. A purged job starts again from there.
    pub create_index: Index,
    pub version: u64,
    pub submitted_at: Timestamp,
    pub stopped: Option<Stopped>,
    pub spec: Arc<Job>,
    /// Only in [`crate::Scope::Everything`].
    pub submission: Option<Arc<Submission>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stopped {
    /// The API no longer shows the job.
    pub purged: bool,
    pub skip_shutdown_delay: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum JobStatus {
    /// Nothing of it is on a node, but something is due.
    Pending,
    Running,
    Dead,
}

impl JobVersion {
    pub fn is_purged(&self) -> bool {
        self.stopped.is_some_and(|stopped| stopped.purged)
    }
}
