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
pub const PREVIEW: &str = "drayman.scheduler.preview";
pub const INJECT: &str = "drayman.inject";
pub const INJECTION_REFUSED: &str = "drayman.events.refused";
pub const EVERY_MIRROR: &str = "drayman.events.>";

/// Where NATS's clients want their answers, unless they are told otherwise.
pub const PEOPLE_INBOX: &str = "_INBOX";
/// Apart from that, because people may listen there, and the whole log passes through here.
pub const CONTROL_INBOX: &str = "drayman.inbox.control";

/// What a node may send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FromNode {
    Commands,
    Heartbeat,
    /// Asks for the node's whole slice.
    Sync,
    /// Asks a gateway for a migrating disk.
    Disk,
    /// Asks whether another agent has the node's identity. Only those agents listen.
    Twin,
    /// Asks a gateway what a task's templates need.
    Lookup,
}

impl FromNode {
    pub const ALL: [Self; 6] = [Self::Commands, Self::Heartbeat, Self::Sync, Self::Lookup, Self::Disk, Self::Twin];

    const fn token(self) -> &'static str {
        match self {
            Self::Commands => "commands",
            Self::Heartbeat => "heartbeat",
            Self::Sync => "sync",
            Self::Disk => "disk",
            Self::Twin => "twin",
            Self::Lookup => "lookup",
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

/// Beneath this, a node's agent answers them.
pub fn answer_prefix(node: NodeId) -> String {
    format!("drayman.answer.{node}")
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

/// Whether a request on `subject` may be answered on `reply`. NATS does not check, so a caller could otherwise have a
/// service publish anywhere for it, the log included.
pub fn may_reply(subject: &str, reply: &str) -> bool {
    let is_beneath = |prefix: &str| reply.strip_prefix(prefix).is_some_and(|rest| rest.starts_with('.'));
    let asked_node = subject.strip_prefix("drayman.ask.").and_then(|node| node.parse().ok());
    match (sending_node(subject), asked_node) {
        (Some(node), _) => is_beneath(&inbox_prefix(node)),
        (_, Some(node)) => is_beneath(&answer_prefix(node)),
        _ => is_beneath(PEOPLE_INBOX) || (subject != INJECT && is_beneath(CONTROL_INBOX)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_caller_is_answered_only_in_its_own_inbox() {
        let (node, other) = (NodeId::from(1), NodeId::from(2));
        let prefixes = [inbox_prefix(node), answer_prefix(node), PEOPLE_INBOX.to_owned(), CONTROL_INBOX.to_owned()];
        let allowed = |subject: &str| prefixes.clone().map(|prefix| may_reply(subject, &format!("{prefix}.x")));
        assert_eq!(allowed(&FromNode::Sync.subject(node)), [true, false, false, false]);
        assert_eq!(allowed(&ask(node)), [false, true, false, false]);
        assert_eq!(allowed(INJECT), [false, false, true, false]);
        assert_eq!(allowed(COMMANDS), [false, false, true, true]);
        assert_eq!([allowed(&FromNode::Sync.subject(other)), allowed(&ask(other))], [[false; 4]; 2]);
        assert!(!may_reply(COMMANDS, LOG) && !may_reply(COMMANDS, "_INBOXES.x"));
    }
}
