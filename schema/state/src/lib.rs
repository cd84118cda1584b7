//! The cluster's state, as a pure function of its log.
//!
//! [`State::decide`] turns a command into events, and may refuse. [`State::evolve`] applies them, cannot refuse and
//! holds no policy, so a change of rules never changes what an old log means. These structs are never part of the
//! log, and are free to change.

mod alloc;
mod decide;
mod entity;
mod eval;
mod evolve;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
mod index;
mod invariants;
mod job;
mod node;
mod receipt;
pub mod slice;
mod state;
mod table;

pub use alloc::{Alloc, AllocStatus, FollowUp, Phase, Stop, TaskState};
pub use entity::{Change, Entity};
pub use eval::{Eval, EvalStatus};
pub use index::Usage;
pub use invariants::Violation;
pub use job::{JobStatus, JobVersion, Stopped};
pub use node::{Liveness, Node};
pub use state::{Cluster, Scope, State};
pub use table::{Stamp, Table};

/// Raise this when the entities change in shape or meaning, so that older checkpoints are rebuilt.
pub const LAYOUT: u32 = 1;
