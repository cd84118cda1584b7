//! NATS subjects. A node publishes only under its own ID, so permissions on subjects can confine it.

use crate::{Event, NodeId, Role};

pub const STREAM: &str = "DRAYMAN";
pub const LOG: &str = "drayman.log";
/// Commands from the control plane.
pub const COMMANDS: &str = "drayman.commands";
/// The heartbeater's messages to itself.
pub const HEARTBEAT_PROBE: &str = "drayman.node.probe.heartbeat";
pub const COLLECT_NOW: &str = "drayman.gc.now";
pub const COMPACT_NOW: &str = "drayman.gc.compact";
pub const PREVIEW_DRAIN: &str = "drayman.scheduler.preview";
pub const INJECT: &str = "drayman.inject";
pub const INJECTION_REFUSED: &str = "drayman.events.refused";

const CONTROL_INBOX: &str = "_INBOX.";

/// What a node may send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FromNode {
    Commands,
    Heartbeat,
    /// Asks for the node's whole slice.
    Sync,
    /// Asks whether another agent has the node's identity. Only those agents listen.
    Twin,
}

impl FromNode {
    const fn token(self) -> &'static str {
        match self {
            Self::Commands => "commands",
            Self::Heartbeat => "heartbeat",
            Self::Sync => "sync",
            Self::Twin => "twin",
        }
    }

    pub fn subject(self, node: NodeId) -> String {
        format!("drayman.node.{node}.{}", self.token())
    }

    pub fn of_every_node(self) -> String {
        format!("drayman.node.*.{}", self.token())
    }
}

/// The node that may publish on `subject`.
pub fn sending_node(subject: &str) -> Option<NodeId> {
    subject.strip_prefix("drayman.node.")?.split('.').next()?.parse().ok()
}

/// A node's events, from the relay.
pub fn feed(node: NodeId) -> String {
    format!("drayman.feed.{node}")
}

/// Questions for a node's agent.
pub fn ask(node: NodeId) -> String {
    format!("drayman.ask.{node}")
}

/// Answered by whoever holds the role.
pub fn active(role: Role) -> String {
    format!("drayman.active.{role}")
}

pub fn mirror(event: &Event) -> String {
    format!("drayman.events.{}", event.name())
}

pub fn inbox_prefix(node: NodeId) -> String {
    format!("drayman.inbox.{node}")
}

/// Whether `reply` is the caller's own inbox. NATS does not check, so a caller could otherwise have a service publish
/// anywhere for it, the log included.
pub fn may_reply(caller: Option<NodeId>, reply: &str) -> bool {
    match caller {
        Some(node) => reply.strip_prefix(&inbox_prefix(node)).is_some_and(|rest| rest.starts_with('.')),
        None => reply.starts_with(CONTROL_INBOX),
    }
}
