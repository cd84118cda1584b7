//! Drayman's vocabulary: the commands that processes send, the events that the log stores, and their encodings.
//!
//! Nothing here does I/O or reads a clock. `docs/formats.md` gives the rules for changing a stored shape.

mod access;
mod alloc;
pub mod capability;
pub mod catalogue;
pub mod codec;
mod command;
mod damper;
mod deployment;
pub mod disk;
mod document;
pub mod download;
mod driver;
mod eval;
pub mod event;
pub mod evictor;
mod explain;
mod ids;
pub mod injection;
pub mod intervention;
pub mod job;
mod launch;
mod lifecycle;
mod limits;
mod logged;
pub mod lookup;
mod node;
mod placement;
mod pressure;
pub mod preview;
pub mod record;
pub mod recount;
mod schedule;
mod signal;
pub mod subjects;
#[cfg(test)]
mod tests;
mod time;
pub mod variable;
pub mod version;
pub mod wire;

pub use access::{NewToken, Rights, SecretHash};
pub use alloc::{AssignedPort, Ending, Exit, Resources, RestartCause, StopReason, TaskChange, TaskStopCause};
pub use command::{AccessChange, Command, Conclusion, Garbage, Placement, Plan, RefusalKind, Refused, Step};
pub use damper::{Damper, Rate};
pub use deployment::{Ailment, Amendment, RolloutTerms, ScalingRemark, Setback, Steer};
pub use document::Document;
pub use eval::{Dimension, Filter, Shortfall, Trigger};
pub use event::Event;
pub use ids::{
    AllocId, ClusterId, CredentialKey, DeploymentId, Epoch, EvalId, GroupName, Incarnation, Index, InvalidId, JobId,
    JobKey, Namespace, NodeId, PolicyName, ScalingPolicyId, SessionId, TaskName, TokenId, VariablePath,
};
pub use job::Job;
pub use launch::{DispatchRequest, DueLaunch};
pub use lifecycle::{Brake, Departure, DrainPurpose, DrainSpec, MetaChange};
pub use limits::{NamespaceLimits, Permitted};
pub use logged::{Actor, Cause, Logged, Origin, Role, Sender};
pub use node::{DriverHealth, FORMAT_LEVEL_ATTRIBUTE, HostVolume, NodeProfile, PortRange};
pub use placement::{Misfit, Preemption, Preemptor};
pub use pressure::{Breach, Choice, Cleaned, Cleanup, Eviction, Grounds, PressureSignal, Relief, Retention, Severity};
pub use schedule::{InvalidSchedule, Schedule};
pub use signal::{Signal, UnknownSignal};
pub use time::{InvalidSpan, InvalidTimestamp, Span, Timestamp};
