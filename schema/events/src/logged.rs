//! An event with its place in the log, and who and what brought it about.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize, Serializer};

use crate::{
    Epoch, Event, Index, NodeId, SecretHash, SessionId, Timestamp,
    event::{TokenCreated, VariableWritten},
};

/// Serializes as the flat JSON object that people and tools read, without passwords, tokens' hashes or variables' items.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Logged {
    pub index: Index,
    pub time: Timestamp,
    pub actor: Actor,
    pub cause: Cause,
    pub event: Event,
}

/// A duty that one process holds at a time.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Recorder,
    Relay,
    Scheduler,
    Heartbeater,
    Gc,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Actor {
    /// A caller of the API, by name.
    Operator(Arc<str>),
    Node(NodeId),
    Service(Role, Epoch),
    /// Whoever published on `drayman.inject`.
    Injection,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    Request(Origin),
    /// The event that this one answers.
    Event(Index),
}

/// Identifies one command, so that a resent copy takes no second effect.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub sender: Sender,
    /// Starts at 1 and rises with each of the sender's commands.
    pub number: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Sender {
    /// A running process. It is forgotten some time after its last command.
    Session(SessionId),
    /// A node's outbox, whose numbers outlive its agent.
    Outbox(NodeId),
}

impl Role {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Recorder => "recorder",
            Self::Relay => "relay",
            Self::Scheduler => "scheduler",
            Self::Heartbeater => "heartbeater",
            Self::Gc => "gc",
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl Actor {
    /// Any caller of an API that asks for no token.
    pub fn anonymous() -> Self {
        Self::Operator("anonymous".into())
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operator(name) => write!(out, "operator:{name}"),
            Self::Node(id) => write!(out, "node:{id}"),
            Self::Service(role, epoch) => write!(out, "{role}:{epoch}"),
            Self::Injection => out.write_str("injection"),
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sender {
            Sender::Session(id) => write!(out, "{id}/{}", self.number),
            Sender::Outbox(id) => write!(out, "{id}/{}", self.number),
        }
    }
}

impl Serialize for Logged {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(rename_all = "lowercase")]
        enum ShownCause {
            Request(String),
            Event(Index),
        }

        #[derive(Serialize)]
        struct Flat<'a> {
            index: Index,
            time: Timestamp,
            #[serde(rename = "type")]
            kind: &'static str,
            actor: String,
            cause: ShownCause,
            #[serde(flatten)]
            fields: &'a Event,
        }

        let cause = match self.cause {
            Cause::Request(origin) => ShownCause::Request(origin.to_string()),
            Cause::Event(index) => ShownCause::Event(index),
        };
        let (index, time, kind) = (self.index, self.time, self.event.name());
        let redacted = match &self.event {
            Event::JobRegistered(event) => event.without_passwords().map(Event::from),
            Event::TokenCreated(event) => {
                Some(TokenCreated { secret_hash: SecretHash::redacted(), ..event.clone() }.into())
            }
            Event::VariableWritten(event) => {
                Some(VariableWritten { items: event.items.redacted(), ..event.clone() }.into())
            }
            _ => None,
        };
        let fields = redacted.as_ref().unwrap_or(&self.event);
        Flat { index, time, kind, actor: self.actor.to_string(), cause, fields }.serialize(out)
    }
}
