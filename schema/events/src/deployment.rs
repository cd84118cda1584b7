//! Values that describe deployments, and the changes to a job that need no job file. Stored in bincode: append
//! variants, change nothing.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AllocId, Document, GroupName, Index, Job, JobKey, ScalingPolicyId, job::Submission};

/// What a deployment sets out to do with one group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RolloutTerms {
    pub group: GroupName,
    /// Its count, or for a system job the nodes that suit it at the start.
    pub total: u32,
    /// Zero if no replica has to be replaced.
    pub canaries: u32,
    /// The version that most of the replicas to be replaced run. It fills gaps while the rollout is held back.
    pub baseline: Option<Index>,
}

/// Why an allocation counts as unhealthy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Ailment {
    Failed,
    HealthyDeadline,
    Marked,
}

/// Why a deployment failed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    ProgressDeadline(GroupName),
    Unhealthy(GroupName),
    Marked,
}

impl Setback {
    pub fn group(&self) -> Option<&GroupName> {
        match self {
            Self::ProgressDeadline(group) | Self::Unhealthy(group) => Some(group),
            Self::Marked => None,
        }
    }
}

impl fmt::Display for Ailment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Failed => "it failed",
            Self::HealthyDeadline => "it was not healthy by its healthy_deadline",
            Self::Marked => "an operator said so",
        })
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ProgressDeadline(group) => write!(out, "group {group} made no progress by its progress_deadline"),
            Self::Unhealthy(group) => write!(out, "group {group} has an unhealthy allocation"),
            Self::Marked => out.write_str("an operator said so"),
        }
    }
}

/// What is asked of a deployment that is under way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Steer {
    /// `None` is every group that has canaries to promote.
    Promote(Option<Vec<GroupName>>),
    Pause,
    Resume,
    Fail(Setback),
    /// Only the scheduler asks for this.
    Succeed,
    /// No ailment is healthy.
    Judge(Vec<(AllocId, Option<Ailment>)>),
}

/// A change to a job that builds on what the log holds of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Amendment {
    /// Groups that the job already has keep their counts. Otherwise as [`crate::Command::RegisterJob`].
    KeepCounts {
        spec: Document<Job>,
        submission: Option<Document<Submission>>,
        expect: Option<Index>,
    },
    Revert {
        job: JobKey,
        version: u64,
        /// Refuse unless this is the job's present version.
        from: Option<u64>,
    },
    SetStable {
        job: JobKey,
        version: u64,
        stable: bool,
    },
    Scale {
        job: JobKey,
        group: GroupName,
        /// `None` only records the remark.
        count: Option<u32>,
        remark: Document<ScalingRemark>,
        /// Refuse unless this is the job's present `job_index`.
        expect: Option<Index>,
    },
}

/// What whoever scales a group has to say.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ScalingRemark {
    pub message: String,
    /// It tells why the group could not be scaled.
    pub is_error: bool,
    pub meta: serde_json::Map<String, serde_json::Value>,
}

impl ScalingPolicyId {
    /// It follows from what the policy is for, so it lasts as long as the job and need not be stored.
    pub fn of(job_create_index: Index, group: &GroupName) -> Self {
        let (mut hasher, mut bytes) = (blake3::Hasher::new_derive_key("drayman scaling policy"), [0; 16]);
        hasher.update(&job_create_index.0.to_be_bytes()).update(group.as_bytes()).finalize_xof().fill(&mut bytes);
        u128::from_be_bytes(bytes).into()
    }
}
