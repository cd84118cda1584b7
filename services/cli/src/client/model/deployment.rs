use std::collections::BTreeMap;

use drayman_events::Timestamp;

use super::objects;

objects! {
    Deployment {
        id "ID": String,
        namespace: String,
        job_id "JobID": String,
        job_version: u64,
        job_modify_index: u64,
        status: DeploymentStatus,
        status_description: String,
        task_groups: BTreeMap<String, Rollout>,
        create_time: i64,
    }
    Rollout {
        auto_promote: bool,
        auto_revert: bool,
        promoted: bool,
        progress_deadline: u64,
        /// A time, though perhaps none that a [`Timestamp`] can hold.
        require_progress_by: String,
        desired_total: u32,
        desired_canaries: u32,
        placed_allocs: u32,
        healthy_allocs: u32,
        unhealthy_allocs: u32,
    }
    /// How an allocation stands in its deployment.
    Probation {
        healthy: Option<bool>,
        canary: bool,
    }

    ScaleStatus {
        task_groups: BTreeMap<String, GroupScale>,
    }
    GroupScale {
        desired: u32,
        placed: u32,
        running: u32,
        healthy: u32,
        unhealthy: u32,
        events: Vec<ScalingEvent>,
    }
    ScalingEvent {
        count: Option<u32>,
        previous_count: u32,
        message: String,
        error: bool,
        time: i64,
    }
    ScalingPolicy {
        id "ID": String,
        enabled: bool,
        target: BTreeMap<String, String>,
        min: u32,
        max: u32,
        policy: serde_json::Map<String, serde_json::Value>,
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeploymentStatus {
    #[default]
    Running,
    Paused,
    Successful,
    Failed,
    Cancelled,
}

impl DeploymentStatus {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

impl Probation {
    /// Empty if there is nothing to say.
    pub fn describe(&self) -> String {
        let health = self.healthy.map(|is_healthy| if is_healthy { "healthy" } else { "unhealthy" });
        health.into_iter().chain(self.canary.then_some("canary")).collect::<Vec<_>>().join(" ")
    }
}

impl Rollout {
    pub fn awaits_promotion(&self) -> bool {
        self.desired_canaries > 0 && !self.promoted
    }

    pub fn progress_due(&self) -> Option<Timestamp> {
        serde_json::from_value(self.require_progress_by.as_str().into()).ok().filter(|_| self.progress_deadline > 0)
    }
}

impl Deployment {
    pub fn is_active(&self) -> bool {
        matches!(self.status, DeploymentStatus::Running | DeploymentStatus::Paused)
    }

    /// Whether its canaries are healthy, and nothing more happens until somebody promotes them.
    pub fn awaits_operator(&self) -> bool {
        let trying = || self.task_groups.values().filter(|group| group.awaits_promotion());
        self.is_active()
            && trying().any(|group| !group.auto_promote)
            && trying().all(|group| group.healthy_allocs >= group.desired_canaries)
    }
}
