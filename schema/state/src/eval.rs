use drayman_events::{EvalId, Index, JobKey, Shortfall, Trigger};
use serde::{Deserialize, Serialize};

use crate::Stamp;

/// One look by the scheduler at one job.
///
/// The gateway's index holds it in bincode, so no field may be skipped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Eval {
    pub id: EvalId,
    pub job: JobKey,
    pub job_index: Index,
    pub trigger: Trigger,
    pub status: EvalStatus,
    /// What did not fit.
    pub shortfalls: Vec<Shortfall>,
    /// Where that work waits.
    pub blocked_eval: Option<EvalId>,
    #[serde(default)]
    pub rebalance: Option<Box<crate::Rebalance>>,
    pub created: Stamp,
    pub modified: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EvalStatus {
    Pending,
    /// A job has at most one of these.
    Blocked,
    Complete,
    Canceled,
}

impl EvalStatus {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Pending | Self::Blocked)
    }
}
