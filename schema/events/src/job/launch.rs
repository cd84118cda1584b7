//! Jobs that run nothing themselves, but launch copies.

use serde::{Deserialize, Serialize};

use crate::{Job, JobId};

/// As in Nomad.
pub const MAX_PAYLOAD_BYTES: usize = 16 * 1024;

/// The time zone that a gateway replaces with the name of its own, so that all schedulers find the same times.
pub const LOCAL_ZONE: &str = "Local";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Periodic {
    pub enabled: bool,
    /// At least one, if it is enabled.
    pub crons: Vec<String>,
    pub time_zone: String,
    pub prohibit_overlap: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Parameterized {
    pub payload: PayloadRule,
    pub meta_required: Vec<String>,
    pub meta_optional: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum PayloadRule {
    Optional,
    Required,
    Forbidden,
}

/// What a dispatch gave a job, besides its metadata.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Dispatch {
    pub payload: Vec<u8>,
    /// A later dispatch with the same token gives this job again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_token: Option<String>,
    /// The optional keys that it was not given. Its tasks see them as empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unset_meta: Vec<String>,
}

impl Job {
    /// What a dispatch must bring. A dispatched job keeps its `parameterized` block, but takes no dispatch itself.
    pub fn dispatch_terms(&self) -> Option<&Parameterized> {
        self.parameterized.as_ref().filter(|_| self.dispatch.is_none())
    }

    /// When it launches. A job that is also parameterized leaves that to the jobs dispatched from it.
    pub fn launch_terms(&self) -> Option<&Periodic> {
        self.periodic.as_ref().filter(|periodic| periodic.enabled && self.dispatch_terms().is_none())
    }

    /// Whether it runs nothing itself.
    pub fn is_parent(&self) -> bool {
        self.periodic.is_some() || self.dispatch_terms().is_some()
    }
}

impl JobId {
    /// Only a child's ID holds a slash, and its own part holds none.
    pub fn parent(&self) -> Option<Self> {
        self.rsplit_once('/').map(|(parent, _)| parent.into())
    }
}
