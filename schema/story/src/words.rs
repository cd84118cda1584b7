//! The small phrases that sentences are made of.

use std::fmt::Display;

use drayman_events::{Actor, Ending, Exit, NodeId, Span};

/// What a node is called, if that is known.
pub type NodeNames<'a> = &'a dyn Fn(NodeId) -> Option<String>;

pub(crate) fn node_called(node: NodeId, names: NodeNames) -> String {
    names(node).unwrap_or_else(|| node.short())
}

/// Follows "by".
pub(crate) fn who(actor: &Actor, names: NodeNames) -> String {
    match actor {
        Actor::Operator(_) if *actor == Actor::anonymous() => "an anonymous operator".to_owned(),
        Actor::Operator(name) => format!("operator {name}"),
        Actor::Node(id) => format!("the agent of {}", node_called(*id, names)),
        Actor::Service(role, _) => format!("the {role}"),
        Actor::Injection => "an injected event".to_owned(),
    }
}

/// For a column: as the log has it, but with a node's name and without a service's epoch.
pub(crate) fn actor_label(actor: &Actor, names: NodeNames) -> String {
    match actor {
        Actor::Node(id) => format!("node:{}", node_called(*id, names)),
        Actor::Service(role, _) => role.to_string(),
        Actor::Operator(_) | Actor::Injection => actor.to_string(),
    }
}

/// A reason in somebody's own words, to follow a clause. Nothing if none was given.
pub(crate) fn quoted(reason: &str) -> String {
    if reason.is_empty() { String::new() } else { format!(" (\"{reason}\")") }
}

/// `text: why`, or the text alone.
pub(crate) fn with_reason(text: impl Display, why: &str) -> String {
    if why.is_empty() { text.to_string() } else { format!("{text}: {why}") }
}

/// Such as `1 node` or `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun}") } else { format!("{count} {noun}s") }
}

/// Such as `a, b and c`, or `a, b and 3 more`.
pub(crate) fn listed(items: &[String], most: usize) -> String {
    match items {
        _ if items.len() > most => format!("{} and {} more", items[..most].join(", "), items.len() - most),
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// To the millisecond under a second, to the second under an hour, and then to the minute.
pub(crate) fn lasting(span: Span) -> String {
    let unit = match span.as_nanos() / 1_000_000_000 {
        0 => Span::from_millis(1),
        1..3600 => Span::from_secs(1),
        _ => Span::from_secs(60),
    };
    unit.times(span.as_nanos().saturating_add(unit.as_nanos() / 2) / unit.as_nanos()).to_string()
}

/// Follows the name of a task.
pub(crate) fn exited(exit: &Exit) -> String {
    match exit {
        Exit::Code(_) => format!("ended with {exit}"),
        Exit::Signal(_) | Exit::OutOfMemory => format!("was {exit}"),
        Exit::Unknown(why) => format!("vanished without an exit status ({why})"),
    }
}

pub(crate) fn ended(ending: Ending) -> &'static str {
    match ending {
        Ending::Succeeded => "finished its work",
        Ending::Failed => "failed",
        Ending::Stopped => "stopped",
    }
}
