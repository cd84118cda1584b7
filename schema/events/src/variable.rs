//! Variables, as commands and events describe them. Only a gateway has the key to their items.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{Namespace, VariablePath, job::REDACTED};

/// Of a variable's names and values together.
pub const MAX_ITEMS_BYTES: usize = 64 * 1024;
const MAX_PATH_BYTES: usize = 128;

pub type Items = BTreeMap<String, String>;

/// Names one variable in the cluster.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct VariableName {
    pub namespace: Namespace,
    pub path: VariablePath,
}

/// A variable's items, encrypted.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sealed {
    /// Tells keys apart, and gives none away.
    pub key_id: String,
    pub data: String,
}

impl Sealed {
    pub fn redacted(&self) -> Self {
        Self { key_id: self.key_id.clone(), data: REDACTED.to_owned() }
    }
}

impl fmt::Debug for Sealed {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(REDACTED)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InvalidPath {
    #[error("a variable's path is 1 to {MAX_PATH_BYTES} letters, digits and signs out of \"-_~/\"")]
    Letters,
    #[error("a variable's path neither starts nor ends with a slash, nor has two in a row")]
    Slashes,
    #[error("beneath \"nomad\", variables can only be at \"nomad/jobs\", and under that or \"nomad/job-templates\"")]
    Reserved,
}

impl VariablePath {
    pub fn check(&self) -> Result<(), InvalidPath> {
        let is_plain = self.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"-_~/".contains(&letter));
        if !is_plain || !(1..=MAX_PATH_BYTES).contains(&self.len()) {
            return Err(InvalidPath::Letters);
        }
        match self.split('/').collect::<Vec<_>>()[..] {
            ref parts if parts.contains(&"") => Err(InvalidPath::Slashes),
            ["nomad", "jobs", ..] | ["nomad", "job-templates", _, ..] => Ok(()),
            ["nomad", ..] => Err(InvalidPath::Reserved),
            _ => Ok(()),
        }
    }

    /// All that a task may read, in order.
    pub fn of_task(job: &str, group: &str, task: &str) -> [Self; 4] {
        let parts = ["nomad/jobs", job, group, task];
        [1, 2, 3, 4].map(|count| parts[..count].join("/").into())
    }
}
