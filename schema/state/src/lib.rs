//! The cluster's state, as a pure function of its log.
//!
//! [`State::decide`] turns a command into events, and may refuse. [`State::evolve`] applies them, cannot refuse and
//! holds no policy, so a change of rules never changes what an old log means. These structs are never part of the
//! log. They are in snapshots, as JSON, so `docs/formats.md` has rules for changing them.

mod access;
mod ahead;
mod alloc;
mod catalogue;
mod decide;
mod deployment;
mod disk;
mod drain;
mod entity;
mod eval;
mod evolve;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
mod garbage;
mod index;
mod invariants;
mod job;
mod launch;
mod ledger;
mod lookups;
mod map;
mod namespace;
mod node;
mod placement;
mod pool;
mod receipt;
mod registers;
mod room;
mod roster;
pub mod slice;
mod slots;
mod soundness;
mod state;
pub mod suitability;
mod table;
mod tasks;
mod variable;

pub use access::{Enrolment, Policy, Token};
pub use ahead::fetched_ahead;
pub use alloc::{Alloc, AllocStatus, Commission, FollowUp, Fortunes, Phase, Stop, TaskState, Verdict};
pub use catalogue::{Enlisted, Registration, Streak};
pub use decide::deployments::MAX_VERDICTS;
pub use decide::meta::{MAX_DYNAMIC_BYTES, MAX_DYNAMIC_KEYS, MAX_KEY_BYTES, MAX_VALUE_BYTES};
pub use deployment::{Deployment, DeploymentStatus, Probation, Rollout};
pub use drain::{Drain, DrainEnding, DrainWait, Health, PastDrain};
pub use entity::{Change, Entity};
pub use eval::{Eval, EvalStatus};
pub use index::Usage;
pub use invariants::Violation;
pub use job::{JobStatus, JobVersion, Stopped};
pub use launch::LastLaunch;
pub use ledger::{Ledger, Scaled};
pub use namespace::NamespaceEntry;
pub use node::{Liveness, Membership, Node, Pressure, Removal};
pub use placement::Rebalance;
pub use pool::Pool;
pub use registers::{Registered, Registers};
pub use roster::{HeldRoster, Roster};
pub use state::{Cluster, Scope, State};
pub use table::{Stamp, Table};
pub use tasks::Tasks;
pub use variable::Variable;

/// Raise this when the entities change in shape or meaning, so that older checkpoints are rebuilt.
pub const LAYOUT: u32 = 7;
