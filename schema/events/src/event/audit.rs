//! The events that are kept for good. Each makes sense without any other.

use super::Event;

macro_rules! audited {
    (named: $($named:ident)*; others: $($other:ident)*) => {
        impl Event {
            pub const AUDIT_NAMES: &[&str] = &[$(stringify!($named),)* $(stringify!($other),)*];

            pub const fn is_audit(&self) -> bool {
                matches!(self, $(Self::$named(_))|* | $(Self::$other(_))|*)
            }

            /// What its node was called at the time, if it says.
            pub fn node_name(&self) -> Option<&str> {
                match self {
                    $(Self::$named(event) => Some(&event.name),)*
                    Self::NodeRegistered(event) => Some(&event.profile.name),
                    _ => None,
                }
            }
        }
    };
}

audited! {
    named: NodeJoined NodeLeft NodeDown NodeDisconnected NodeUp NodeVerdictLifted NodeRemoved NodeReadmitted NodePurged
        NodeEligibilityChanged NodeDrainStarted NodeDrainCompleted NodeDrainCanceled NodeDrainAbandoned
        AllocEvicted AllocPreempted AllocLost NodeEnrolled NodeCredentialRevoked;
    others: LogRestored PolicyApplied PolicyDeleted TokenCreated TokenUpdated TokenDeleted NamespaceApplied
        NamespaceDeleted NamespaceLimited SchedulerConfigured
}
