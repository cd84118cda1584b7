use std::collections::BTreeMap;

use drayman_events::{
    JobId, RefusalKind,
    event::{NodePoolApplied, NodePoolDeleted},
};

use super::{
    Decision, Refusal,
    refusal::{bytes_of, check_bytes},
};
use crate::{JobStatus, Pool, State};

const MAX_DESCRIPTION_BYTES: usize = 256;
const MAX_META_BYTES: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
pub(super) enum PoolRefusal {
    #[error("{0:?} is not a name for a node pool: write 1 to 128 letters, digits, `-` and `_`")]
    BadName(String),
    #[error("node pool {0:?} is built in, and cannot be changed or deleted")]
    BuiltIn(String),
    #[error("node pool {0:?} not found")]
    NotFound(String),
    #[error("job {0:?} is in nonexistent node pool {1:?}; create it with `node pool apply`")]
    Nonexistent(JobId, String),
    #[error("node pool {0:?} has nodes; move, remove or purge them first")]
    HasNodes(String),
    /// It names none, since the caller may have no right to know of them.
    #[error("node pool {0:?} has non-terminal jobs; stop them first")]
    HasJobs(String),
}

impl PoolRefusal {
    pub fn kind(&self) -> RefusalKind {
        match self {
            Self::BadName(_) | Self::BuiltIn(_) | Self::Nonexistent(..) => RefusalKind::Invalid,
            Self::NotFound(_) => RefusalKind::NotFound,
            Self::HasNodes(_) | Self::HasJobs(_) => RefusalKind::Conflict,
        }
    }
}

fn check_name(name: &str) -> Result<(), PoolRefusal> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    match name.len() {
        _ if Pool::is_built_in(name) => Err(PoolRefusal::BuiltIn(name.to_owned())),
        1..=128 if is_plain => Ok(()),
        _ => Err(PoolRefusal::BadName(name.chars().take(140).collect())),
    }
}

pub(super) fn apply(
    state: &State,
    pool: String,
    description: String,
    meta: BTreeMap<String, String>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_name(&pool)?;
    check_bytes("the pool's description", description.len(), MAX_DESCRIPTION_BYTES)?;
    check_bytes("the pool's metadata", bytes_of(&meta), MAX_META_BYTES)?;
    let known = state.registers.pools.get(&pool);
    if known.is_none_or(|known| (&known.description, &known.meta) != (&description, &meta)) {
        out.record(NodePoolApplied { pool, description, meta });
    }
    Ok(())
}

/// A node brings its pool into being, and the pool stays when the node has gone.
pub(super) fn note_member(state: &State, pool: String, out: &mut Decision) {
    if check_name(&pool).is_ok() && state.registers.pools.get(&pool).is_none() {
        out.record(NodePoolApplied { pool, description: String::new(), meta: BTreeMap::new() });
    }
}

pub(super) fn delete(state: &State, pool: String, out: &mut Decision) -> Result<(), Refusal> {
    check_name(&pool)?;
    if state.pools_of_members().any(|name| name == pool) {
        return Err(PoolRefusal::HasNodes(pool).into());
    }
    if !state.has_pool(&pool) {
        return Err(PoolRefusal::NotFound(pool).into());
    }
    if state.jobs(..).any(|job| job.spec.node_pool == pool && state.job_status(job) != JobStatus::Dead) {
        return Err(PoolRefusal::HasJobs(pool).into());
    }
    out.record(NodePoolDeleted { pool });
    Ok(())
}
