//! The facts that the log stores.
//!
//! bincode does not describe itself, so a released event never changes: a new shape is a new event with a new tag,
//! at a new format level.

mod access;
mod allocs;
mod audit;
mod cluster;
mod deployments;
mod jobs;
mod launches;
mod nodes;
mod placement;
mod pools;
mod services;
mod variables;

use serde::Serialize;

pub use self::{
    access::*, allocs::*, cluster::*, deployments::*, jobs::*, launches::*, nodes::*, placement::*, pools::*,
    services::*, variables::*,
};
use crate::{
    AllocId, JobId, Namespace, NodeId,
    codec::{self, DecodeError},
};

/// The highest format level that this build can read and write.
pub const FORMAT_LEVEL: u32 = 1;

/// The entities that an event is about.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct About<'a> {
    pub job: Option<(&'a Namespace, &'a JobId)>,
    pub node: Option<NodeId>,
    pub alloc: Option<AllocId>,
}

macro_rules! about {
    (cluster $event:ident) => {{
        let _ = $event;
        About::default()
    }};
    (node $event:ident) => {
        About { node: Some($event.node), ..About::default() }
    };
    (job $event:ident) => {
        About { job: Some((&$event.namespace, &$event.job)), ..About::default() }
    };
    (alloc $event:ident) => {
        About { job: Some((&$event.namespace, &$event.job)), node: Some($event.node), alloc: Some($event.alloc) }
    };
}

macro_rules! events {
    ($(level $level:literal { $($tag:literal $name:ident: $about:ident,)* })*) => {
        /// Serializes as its fields alone.
        #[derive(Debug, Clone, PartialEq, Eq, Serialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        #[serde(untagged)]
        pub enum Event {
            $($($name($name),)*)*
        }

        impl Event {
            pub const NAMES: &[&str] = &[$($(stringify!($name),)*)*];
            /// In the order of [`Event::NAMES`].
            pub const TAGS: &[u16] = &[$($($tag,)*)*];

            pub const fn name(&self) -> &'static str {
                match self {
                    $($(Self::$name(_) => stringify!($name),)*)*
                }
            }

            /// The format level that a log must have reached to hold this event.
            pub const fn level(&self) -> u32 {
                match self {
                    $($(Self::$name(_) => $level,)*)*
                }
            }

            #[inline]
            pub fn about(&self) -> About<'_> {
                match self {
                    $($(Self::$name(event) => about!($about event),)*)*
                }
            }

            pub(crate) const fn tag(&self) -> u16 {
                match self {
                    $($(Self::$name(_) => $tag,)*)*
                }
            }

            pub(crate) fn from_tagged(tag: u16, payload: &[u8]) -> Result<Self, DecodeError> {
                match tag {
                    $($($tag => codec::decode(payload).map(Self::$name),)*)*
                    _ => Err(DecodeError::UnknownTag(tag)),
                }
            }
        }

        $($(impl From<$name> for Event {
            fn from(event: $name) -> Self {
                Self::$name(event)
            }
        })*)*
    };
}

events! {
    level 1 {
        1 FormatLevelRaised: cluster,
        2 EpochClaimed: cluster,
        3 BrakeEngaged: cluster,
        4 BrakeReleased: cluster,
        5 DiscoveryChanged: cluster,
        6 DiscoveryHeld: cluster,
        7 DiscoveryStopped: cluster,
        8 LogRestored: cluster,

        100 NodeRegistered: node,
        101 NodeDown: node,
        102 NodeUp: node,
        103 NodeDisconnected: node,
        104 NodeVerdictLifted: node,
        105 NodeLeft: node,
        106 NodeJoined: node,
        107 NodeRemoved: node,
        108 NodeReadmitted: node,
        109 NodePurged: node,
        110 NodeEligibilityChanged: node,
        111 NodeHealthChanged: node,
        112 NodeRecounted: node,
        120 NodeMetaSet: node,
        121 NodeMetaUnset: node,
        122 NodeMetaReset: node,
        130 NodeDrainStarted: node,
        131 NodeDrainCompleted: node,
        132 NodeDrainCanceled: node,
        133 NodeDrainAbandoned: node,
        140 NodePressureStarted: node,
        141 NodePressureEnded: node,
        142 NodeReclaimed: node,
        143 NodeTidied: node,

        200 JobRegistered: job,
        201 JobStopped: job,
        202 JobVersionCollected: job,
        203 JobCollected: job,

        300 EvalRequested: job,
        301 EvalBlocked: job,
        302 EvalCompleted: job,
        303 EvalCanceled: job,
        304 EvalCollected: job,

        700 DeploymentStarted: job,
        701 DeploymentPaused: job,
        702 DeploymentResumed: job,
        703 DeploymentPromoted: job,
        704 DeploymentSucceeded: job,
        705 DeploymentFailed: job,
        706 DeploymentCancelled: job,
        707 DeploymentCollected: job,
        710 AllocHealthy: alloc,
        711 AllocUnhealthy: alloc,
        712 AllocPromoted: alloc,
        715 JobStabilitySet: job,
        716 JobReverted: job,
        717 JobScaled: job,

        400 AllocPlaced: alloc,
        401 AllocUpdated: alloc,
        402 AllocStopRequested: alloc,
        403 AllocEnded: alloc,
        404 AllocLost: alloc,
        405 AllocFound: alloc,
        406 AllocRescheduleDelayed: alloc,
        407 AllocRescheduleDenied: alloc,
        408 AllocUnknown: alloc,
        409 AllocCollected: alloc,
        410 AllocEvicted: alloc,
        760 AllocRestartRequested: alloc,
        761 AllocSignalRequested: alloc,
        762 AllocExecRequested: alloc,
        763 TaskSignalled: alloc,

        500 TaskStarted: alloc,
        501 TaskStartFailed: alloc,
        502 TaskExited: alloc,
        503 TaskRestarting: alloc,
        504 TaskStopping: alloc,
        505 TaskEnded: alloc,
        506 TaskPreparing: alloc,

        720 ServiceRegistered: alloc,
        721 ServiceDeregistered: alloc,
        722 ServiceCheckChanged: alloc,
        723 ServiceDeleted: alloc,

        600 PolicyApplied: cluster,
        601 PolicyDeleted: cluster,
        610 TokenCreated: cluster,
        611 TokenUpdated: cluster,
        612 TokenDeleted: cluster,
        620 NodeEnrolled: node,
        621 NodeCredentialRevoked: node,
        630 NamespaceApplied: cluster,
        631 NamespaceDeleted: cluster,

        740 VariableWritten: cluster,
        741 VariableDeleted: cluster,
        742 TaskTemplated: alloc,

        780 JobLaunched: job,
        781 JobLaunchSkipped: job,
        782 JobDispatched: job,
        790 NodePoolApplied: cluster,
        791 NodePoolDeleted: cluster,
        795 NamespaceLimited: cluster,

        800 SchedulerConfigured: cluster,
        801 AllocPreempted: alloc,
        810 JobRebalanceStarted: job,
        811 JobRebalanceEnded: job,
        812 AllocMoveStarted: alloc,
    }
}

/// Declares events that all begin with the same fields.
macro_rules! fields {
    (@one { $($shared:ident: $shared_type:ty),* } $(#[$doc:meta])* $name:ident
        { $($(#[$field_doc:meta])* $field:ident: $type:ty),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub struct $name {
            $(pub $shared: $shared_type,)*
            $($(#[$field_doc])* pub $field: $type,)*
        }
    };
    ($shared:tt $($(#[$doc:meta])* $name:ident $own:tt)*) => {
        $($crate::event::fields!(@one $shared $(#[$doc])* $name $own);)*
    };
}
use fields;
