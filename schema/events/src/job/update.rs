//! How a group moves to a new version of its job, and how far its count may be scaled.

use serde::{Deserialize, Serialize};

use super::{HealthCheck, Job};
use crate::Span;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct UpdatePolicy {
    /// At least 1.
    pub max_parallel: u32,
    /// `None` waits for an operator to say which allocations are healthy.
    pub health_check: Option<HealthCheck>,
    pub min_healthy_time: Span,
    /// An allocation that is not healthy this long after it was placed is unhealthy.
    pub healthy_deadline: Span,
    /// A deployment fails after this long without one more healthy allocation. Zero fails it at the first unhealthy one.
    pub progress_deadline: Span,
    pub canary: u32,
    pub auto_promote: bool,
    pub auto_revert: bool,
    /// The least time from one of a system job's replacements to the one that takes its turn next.
    pub stagger: Span,
}

impl Default for UpdatePolicy {
    fn default() -> Self {
        Self {
            max_parallel: 1,
            health_check: Some(HealthCheck::Checks),
            min_healthy_time: Span::from_secs(10),
            healthy_deadline: Span::from_secs(300),
            progress_deadline: Span::from_secs(600),
            canary: 0,
            auto_promote: false,
            auto_revert: false,
            stagger: Span::from_secs(30),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Scaling {
    pub min: u32,
    pub max: u32,
    /// This and `policy` are for an autoscaler to read.
    pub enabled: bool,
    pub policy: serde_json::Map<String, serde_json::Value>,
}

impl Job {
    /// Each group that `other` has too takes its count from there, as far as its own `scaling` allows.
    #[must_use]
    pub fn with_counts_of(&self, other: &Self) -> Self {
        let mut job = self.clone();
        for group in &mut job.groups {
            let count = other.group(&group.name).map_or(group.count, |theirs| theirs.count);
            group.count = group.scaling.as_ref().map_or(count, |scaling| count.max(scaling.min).min(scaling.max));
        }
        job
    }
}
