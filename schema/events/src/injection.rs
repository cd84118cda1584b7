//! What may be sent on `drayman.inject`: events in their flat form, less the fields that the recorder fills in.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::{Document, Job, JobId, Namespace, Span, job::Submission};

/// The reserved names other than `type`.
pub const IGNORED: &[&str] = &["index", "time", "actor", "cause"];

/// Of a removal's drain, and of a drain that does not say.
pub const DEFAULT_DEADLINE: Span = Span::from_secs(3600);

/// A node's name, its ID, or at least the first eight digits of that.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct NodeName(pub String);

/// The names in one injectable type.
#[derive(Debug, Clone, Copy)]
pub struct Form {
    pub name: &'static str,
    pub fields: &'static [&'static str],
    /// Accepted and ignored, so that a line of the log can be sent as it is.
    pub output_only: &'static [&'static str],
}

macro_rules! injections {
    ($($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* $(,)? }
        ignores [$($ignored:ident),*])*) => {
        /// Deserializes from `{"TYPE": {FIELDS}}`, because serde loses the path of an error under an inner tag.
        #[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub enum Injection {
            $($(#[$doc])* $name { $($(#[$attribute])* $field: $type),* },)*
        }

        pub const FORMS: &[Form] = &[$(Form {
            name: stringify!($name),
            fields: &[$(stringify!($field)),*],
            output_only: &[$(stringify!($ignored)),*],
        },)*];
    };
}

injections! {
    /// Gives a metadata key a value.
    NodeMetaSet { node: NodeName, key: String, value: String } ignores []

    /// Takes a metadata key's value away, even a static one.
    NodeMetaUnset { node: NodeName, key: String } ignores [hides_static]

    /// Drops a metadata key's override, so that its static value shows again.
    NodeMetaReset { node: NodeName, key: String } ignores []

    /// Opens a node to new work, or closes it.
    NodeEligibilityChanged { node: NodeName, eligible: bool } ignores [name]

    /// Starts a drain, or changes the terms of one.
    NodeDrainStarted {
        node: NodeName,
        /// Zero forces the drain, and null sets no deadline.
        #[serde(default = "default_deadline")]
        deadline: Option<Span>,
        #[serde(default)]
        ignore_system: bool,
        #[serde(default)]
        start_first: bool,
        #[serde(default)]
        reason: String,
        #[serde(default)]
        meta: BTreeMap<String, String>,
    } ignores [name, purpose, deadline_at]

    /// Ends an operator's drain. The node stays ineligible.
    NodeDrainCanceled { node: NodeName, #[serde(default)] reason: String } ignores [name]

    /// Drains a node, and keeps it out until it is readmitted.
    NodeRemoved { node: NodeName, #[serde(default)] reason: String } ignores [name]

    /// Undoes a removal.
    NodeReadmitted { node: NodeName } ignores [name]

    /// Forgets a node.
    NodePurged { node: NodeName } ignores [name, reason, keeps_tombstone]

    /// An outside health verdict, which stands until it is lifted.
    NodeDown { node: NodeName, #[serde(default)] reason: String } ignores [name, held]

    /// Lifts an outside health verdict.
    NodeVerdictLifted { node: NodeName } ignores [name]

    /// Submits a job, with every default filled in.
    JobRegistered {
        /// Must agree with `spec`.
        namespace: Option<Namespace>,
        /// Must agree with `spec`.
        job: Option<JobId>,
        spec: Document<Job>,
        submission: Option<Document<Submission>>,
    } ignores [version]

    /// Stops a job.
    JobStopped {
        #[serde(default)]
        namespace: Namespace,
        job: JobId,
        #[serde(default)]
        purge: bool,
        #[serde(default)]
        skip_shutdown_delay: bool,
    } ignores [version]
}

const fn default_deadline() -> Option<Span> {
    Some(DEFAULT_DEADLINE)
}
