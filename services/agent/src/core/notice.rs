//! What the agent tells its operator.

use std::fmt;

use drayman_events::{AllocId, Refused, Span};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Notice {
    Registered,
    Removed { reason: String },
    Readmitted,
    Unlisted,
    Listed,
    Unhealthy(String),
    Healthy,
    DriverLost(String, String),
    DriverFound(String),
    Abridging,
    RegistrationHeld(Span),
    RecoveryHeld(Span),
    Refused(Refused),
    ReloadRefused(Refused),
    ReloadTooLate,
    AllocUnlisted(AllocId),
    AllocForgotten(AllocId),
    AllocDisconnected(AllocId, Span),
    Draining { deadline: Span },
    Hurrying,
    Stopping,
    Killing,
}

impl Notice {
    pub fn is_warning(&self) -> bool {
        !matches!(
            self,
            Self::Registered
                | Self::Readmitted
                | Self::Listed
                | Self::Healthy
                | Self::DriverFound(_)
                | Self::Draining { .. }
                | Self::Hurrying
                | Self::Stopping
                | Self::Killing
        )
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Registered => write!(out, "registered"),
            Self::Removed { reason } => {
                let reason = if reason.is_empty() { String::new() } else { format!(" ({reason:?})") };
                write!(out, "this node was removed{reason}, and gets no work unless an operator readmits it")
            }
            Self::Readmitted => write!(out, "this node was readmitted"),
            Self::Unlisted => write!(out, "the discovery source does not list this node, so it gets no work"),
            Self::Listed => write!(out, "the discovery source now lists this node"),
            Self::Unhealthy(problem) => write!(out, "the health check fails, so this node gets no work: {problem:?}"),
            Self::Healthy => write!(out, "the health check passes again"),
            Self::DriverLost(name, why) => write!(out, "the {name} driver cannot be used, so it gets no work: {why:?}"),
            Self::DriverFound(name) => write!(out, "the {name} driver can be used"),
            Self::Abridging => {
                write!(out, "keeping only the latest reports of pressure and clean-ups until the cluster takes them")
            }
            Self::RegistrationHeld(wait) => {
                write!(out, "this node keeps leaving or changing, so it waits {wait} before it registers again")
            }
            Self::RecoveryHeld(wait) => {
                write!(out, "the health check keeps failing and passing, so this node gets no work for another {wait}")
            }
            Self::Refused(refused) => write!(out, "the cluster refuses a request: {refused}"),
            Self::ReloadRefused(refused) => write!(out, "keeping the earlier metadata: {refused}"),
            Self::ReloadTooLate => write!(out, "not reloading, since the agent is shutting down"),
            Self::AllocUnlisted(alloc) => {
                write!(out, "the cluster does not list allocation {alloc}; leaving it running")
            }
            Self::AllocForgotten(alloc) => write!(out, "the cluster has forgotten allocation {alloc}; stopping it"),
            Self::AllocDisconnected(alloc, after) => {
                write!(out, "the cluster has been out of reach for {after}; stopping allocation {alloc}")
            }
            Self::Draining { deadline } => {
                write!(out, "draining before exiting, with a deadline of {deadline}; another signal hurries it")
            }
            Self::Hurrying => write!(out, "stopping tasks now, without shutdown_delay; another signal kills them"),
            Self::Stopping => write!(out, "stopping every task before exiting"),
            Self::Killing => write!(out, "killing tasks before exiting"),
        }
    }
}
