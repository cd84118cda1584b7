//! Values that say why work gives way or moves. They are stored in bincode: append variants, change nothing.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{AllocId, Filter, JobId, Namespace, job::JobKind};

/// The types of job that may preempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Preemption {
    pub service: bool,
    pub batch: bool,
    pub system: bool,
    pub sysbatch: bool,
}

impl Default for Preemption {
    fn default() -> Self {
        Self { service: false, batch: false, system: true, sysbatch: false }
    }
}

impl Preemption {
    /// A victim's priority is lower than its preemptor's by more than this.
    pub const PRIORITY_GAP: u8 = 10;

    pub const fn allows(self, kind: JobKind) -> bool {
        match kind {
            JobKind::Service => self.service,
            JobKind::Batch => self.batch,
            JobKind::System => self.system,
            JobKind::Sysbatch => self.sysbatch,
        }
    }
}

/// The work for which an allocation gives up its room.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Preemptor {
    /// The ID that it gets once the room is free, if it is still wanted then.
    pub alloc: AllocId,
    pub namespace: Namespace,
    /// Empty for a reader who may not see the namespace, and so is that.
    pub job: JobId,
    pub priority: u8,
}

/// Why a rebalance moves an allocation.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Misfit {
    /// Its job's rules would keep it off its node today.
    Unsuited(Filter),
    /// Its group would be better spread over this attribute with it elsewhere.
    Spread(String),
}

impl fmt::Display for Misfit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsuited(filter) => filter.fmt(out),
            Self::Spread(attribute) => write!(out, "spread over {attribute}"),
        }
    }
}
