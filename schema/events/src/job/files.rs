//! What is put into a task's directory before it starts. Paths and sources may hold `${...}`, which the agent fills in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Program;
use crate::{Signal, Span};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Artifact {
    pub source: String,
    /// Within the task's directory.
    pub destination: String,
    pub mode: ArtifactMode,
    pub options: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    /// The server's certificate is not checked.
    pub insecure: bool,
    /// The files are given to the task's user.
    pub chown: bool,
}

/// What the destination is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum ArtifactMode {
    /// A directory, which gets the file or the content of the archive.
    Any,
    File,
    Dir,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Template {
    pub source: TemplateSource,
    /// Within the task's directory.
    pub destination: String,
    pub on_change: OnChange,
    /// It is not rendered again while the task runs.
    pub once: bool,
    /// The longest random wait before `on_change`.
    pub splay: Span,
    /// How long its inputs must rest before it is rendered again, and the most that this may delay it.
    pub wait: Option<(Span, Span)>,
    pub mode: u32,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    pub delimiters: (String, String),
    /// Its lines are variables for the task.
    pub env: bool,
    pub error_on_missing_key: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum TemplateSource {
    Text(String),
    /// Within the task's directory.
    File(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum OnChange {
    Noop,
    Restart,
    Signal(Signal),
    /// Runs inside the task.
    Script {
        program: Program,
        timeout: Span,
        fail_on_error: bool,
    },
}

/// A host volume that a group needs of its node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Volume {
    /// Its name in the node's configuration.
    pub source: String,
    pub read_only: bool,
    /// The source is followed by the replica's number, as in `data[2]`.
    pub per_alloc: bool,
    /// A replica keeps to the node whose volume it has used.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub sticky: bool,
}

impl Volume {
    /// The host volume that this replica gets.
    pub fn source_for(&self, slot: u32) -> String {
        if self.per_alloc { format!("{}[{slot}]", self.source) } else { self.source.clone() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    /// One of the group's volumes.
    pub volume: String,
    pub destination: String,
    pub read_only: bool,
    pub propagation: Propagation,
    /// `z` or `Z`.
    pub selinux_label: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Propagation {
    Private,
    HostToTask,
    Bidirectional,
}

/// What a replacement gets of its forerunner's `alloc/data` and tasks' `local`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum DiskHandover {
    #[default]
    Nothing,
    /// It prefers the same node, and gets them there.
    Sticky,
    /// It also gets them on another node.
    Migrate,
}
