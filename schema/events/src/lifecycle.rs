//! Values that describe a node's life. They are stored in bincode: append variants, change nothing.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::Span;

/// How a node is to be emptied.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DrainSpec {
    /// When pacing ends and batch work is stopped. Zero forces the drain, and `None` sets no deadline.
    pub deadline: Option<Span>,
    pub ignore_system: bool,
    /// Start each replacement before the old copy stops.
    pub start_first: bool,
    pub reason: String,
    /// The caller's own notes.
    pub meta: BTreeMap<String, String>,
}

/// What a drain is for. When two meet on a node, the greater stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DrainPurpose {
    Operator,
    Shutdown,
    Discovery,
    Removal,
}

impl fmt::Display for DrainPurpose {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Operator => "an operator asked",
            Self::Shutdown => "its agent is shutting down",
            Self::Discovery => "the discovery source no longer lists it",
            Self::Removal => "it was removed",
        })
    }
}

/// Why a node left of its own accord.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Departure {
    Shutdown,
    Unlisted,
}

impl fmt::Display for Departure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Shutdown => "its agent shut down",
            Self::Unlisted => "the discovery source does not list it",
        })
    }
}

/// What to do with one key of a node's dynamic metadata.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum MetaChange {
    Set(String),
    /// The key is to have no value, even if it has a static one.
    Unset,
    /// Drop the override, so that the static value shows again.
    Reset,
}

/// Many nodes fell silent together, so verdicts on them are held back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Brake {
    pub silent: u32,
    pub nodes: u32,
}
