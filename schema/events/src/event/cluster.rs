use crate::{Epoch, Index, Role, Span, Timestamp};

super::fields! {
    {}

    /// From here on the log may hold the events of this level.
    FormatLevelRaised { level: u32 }

    /// A process took over a role. Commands under older epochs are refused.
    EpochClaimed { role: Role, epoch: Epoch }

    /// Most of the fleet fell silent at once, so no node is marked down for now.
    BrakeEngaged { silent: u32, nodes: u32 }

    BrakeReleased {}

    /// Membership follows this source, whose list has changed. Any held result is void.
    DiscoveryChanged { source: String, added: Vec<String>, dropped: Vec<String>, drain_deadline: Span }

    /// The source gave a list that would drop most members, and it was not applied.
    DiscoveryHeld {
        source: String,
        added: Vec<String>,
        dropped: Vec<String>,
        drain_deadline: Span,
        would_leave: u32,
        members: u32,
    }

    /// Agents register themselves again.
    DiscoveryStopped {}

    /// The log was put back from an export, which ended with that event. What had followed it is gone.
    LogRestored { to: Index, to_time: Timestamp }
}
