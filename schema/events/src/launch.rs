//! Requests for a child of a periodic or parameterized job. Sent in bincode: append variants, change nothing.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Index, Timestamp};

/// The schedule of the version `job_index` has come to `due`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct DueLaunch {
    pub job_index: Index,
    pub due: Timestamp,
    /// The first of the earlier times that an outage let pass.
    pub missed_from: Option<Timestamp>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DispatchRequest {
    pub payload: Vec<u8>,
    pub meta: BTreeMap<String, String>,
    pub idempotency_token: Option<String>,
    /// Goes into the child's ID.
    pub id_prefix: Option<String>,
    /// `None` keeps the parent's.
    pub priority: Option<u8>,
}
