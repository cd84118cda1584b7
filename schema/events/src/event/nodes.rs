use std::collections::BTreeMap;

use crate::{
    Breach, Cleaned, Departure, Document, DrainPurpose, NodeId, NodeProfile, PressureSignal, Relief, Retention, Span,
    Timestamp,
};

super::fields! {
    { node: NodeId }

    /// An agent introduced its node, or a change in it.
    NodeRegistered { profile: Document<NodeProfile> }

    NodeMetaSet { key: String, value: String }

    NodeMetaUnset {
        key: String,
        /// A null stays, to hide the key's static value. Otherwise nothing of the key is left.
        hides_static: bool,
    }

    /// The key's override is gone, be it a value or a null.
    NodeMetaReset { key: String }
}

// These name their node, so that they still make sense when it has been forgotten.
super::fields! {
    { node: NodeId, name: String }

    /// A verdict: the node is taken for dead.
    NodeDown {
        reason: String,
        /// It came from outside, and stands whatever the node says until it is lifted.
        held: bool,
    }

    /// The node is silent, and runs work that asks to be waited for.
    NodeDisconnected { reason: String, until: Timestamp }

    /// A silent node is heard again, and has reported all that happened meanwhile.
    NodeUp {}

    /// The outside verdict no longer stands. The node is up at its next heartbeat.
    NodeVerdictLifted {}

    NodeLeft { why: Departure }

    /// A new node is a member, or one that had left is so again.
    NodeJoined {}

    /// The node stays out until it is readmitted.
    NodeRemoved { reason: String }

    NodeReadmitted {}

    /// The node is forgotten, and may register afresh.
    NodePurged {
        reason: String,
        /// It had been removed, and that alone is remembered.
        keeps_tombstone: bool,
    }

    NodeEligibilityChanged { eligible: bool }

    /// What the node's own health command says. `None` is healthy.
    NodeHealthChanged { problem: Option<String> }

    /// The agent has told a restored log of all that it runs, so the node may be given work again.
    NodeRecounted {}

    /// It takes the place of any drain that is under way.
    NodeDrainStarted {
        purpose: DrainPurpose,
        deadline: Option<Span>,
        deadline_at: Option<Timestamp>,
        ignore_system: bool,
        start_first: bool,
        reason: String,
        meta: BTreeMap<String, String>,
    }

    /// The node has reported the end of all the work that had to go.
    NodeDrainCompleted {}

    NodeDrainCanceled { reason: String }

    /// The node went away first, so nobody knows that its work has ended.
    NodeDrainAbandoned { reason: String }

    /// A threshold was crossed, and the node takes no new work. Here and below, `at` is the time on its own clock.
    NodePressureStarted { at: Timestamp, breach: Breach }

    /// The signal has stayed above its thresholds for a whole transition period.
    NodePressureEnded { at: Timestamp, signal: PressureSignal }

    /// The node cleaned up under pressure, and measured again.
    NodeReclaimed { at: Timestamp, before: Breach, cleanups: Vec<Cleaned>, after: Relief }

    /// A routine clean-up removed something.
    NodeTidied { at: Timestamp, rule: Retention, cleaned: Cleaned }
}
