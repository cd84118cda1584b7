//! When a task runs beside the others of its group, and what may be run inside it.

use serde::{Deserialize, Serialize};

use super::{JobKind, Task};

impl Task {
    /// `None` for a main task.
    pub fn hook(&self) -> Option<Hook> {
        self.lifecycle.map(|lifecycle| lifecycle.hook)
    }

    pub fn is_poststop(&self) -> bool {
        self.hook() == Some(Hook::Poststop)
    }

    /// A poststop task has no main tasks to run beside, whatever it says.
    pub fn is_sidecar(&self) -> bool {
        self.lifecycle.is_some_and(|lifecycle| lifecycle.sidecar) && !self.is_poststop()
    }

    /// Whether it is done when it exits with code 0, in a job of this kind.
    pub fn runs_once(&self, kind: JobKind) -> bool {
        self.lifecycle.map_or(kind.runs_to_completion(), |_| !self.is_sidecar())
    }
}

/// A task without one is a main task.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Lifecycle {
    pub hook: Hook,
    /// It runs as long as the main tasks, and not just once.
    pub sidecar: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Hook {
    Prestart,
    Poststart,
    Poststop,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Program {
    pub command: String,
    pub args: Vec<String>,
}
