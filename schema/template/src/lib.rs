//! Go templates with consul-template's functions. Nothing here reads a file, a clock or the network.
//!
//! A template is rendered with what is known so far, and says what it asked for. The caller finds that out and renders
//! it again, until nothing is lacking.

mod compile;
mod env_file;
mod functions;
mod meter;
mod session;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use drayman_events::{
    Timestamp, VariablePath,
    lookup::{Facts, Need},
};
use serde::{Deserialize, Serialize};

pub use self::{
    compile::Compiled,
    env_file::parse_env,
    functions::sockaddr::{Interface, Network},
};

/// Of a template's text, of what it renders, and of any value on the way.
pub const MAX_BYTES: usize = 4 * 1024 * 1024;
/// Of a template's actions, but for spaces, comments and what is in quotes.
pub const MAX_CODE_BYTES: usize = 64 * 1024;
/// The most that parsing and rendering one template add to a process, with their stacks.
pub const MAX_MEMORY_BYTES: usize = 128 * 1024 * 1024;
/// The stack that [`Compiled::render`] needs for the deepest template, in an unoptimized build.
pub const STACK_BYTES: usize = 128 * 1024 * 1024;

/// All that a template can learn.
#[derive(Clone, Default)]
pub struct World {
    /// The task's variables and its node's properties.
    pub env: Arc<BTreeMap<String, String>>,
    pub facts: Arc<Facts>,
    /// Each one's text, or why it cannot be read. `None` if it does not exist.
    pub files: BTreeMap<String, Option<Result<Arc<str>, String>>>,
    pub interfaces: Arc<[Interface]>,
    pub now: Timestamp,
    /// A secret, from which all that is random follows.
    pub seed: String,
    /// Asked between steps. One step can be made costly in too many ways to count them all.
    pub is_overdue: Option<fn() -> bool>,
}

/// What a rendering asked for that may change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub needs: BTreeSet<Need>,
    pub files: BTreeSet<String>,
}

impl Inputs {
    pub fn count(&self) -> usize {
        self.needs.len() + self.files.len()
    }
}

impl World {
    pub fn knows(&self, inputs: &Inputs) -> bool {
        inputs.needs.iter().all(|need| self.facts.contains_key(need))
            && inputs.files.iter().all(|path| self.files.contains_key(path))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Text(String),
    /// The world does not know all of its inputs.
    Unknown,
    /// It cannot be rendered until this exists.
    Awaits(Absent),
    Failed(Problem),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Absent {
    Variable(VariablePath),
    AnyVariable,
    File(String),
}

impl fmt::Display for Absent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(path) => write!(out, "the variable {path:?}"),
            Self::AnyVariable => write!(out, "any variable to list"),
            Self::File(path) => write!(out, "the file {path:?}"),
        }
    }
}

/// It never quotes a value, which may be a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Zero if it is about the whole template.
    pub line: usize,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    fn new(line: usize, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), help: None }
    }

    fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.line > 0 {
            write!(out, "line {}: ", self.line)?;
        }
        out.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(out, "; {help}"))
    }
}
