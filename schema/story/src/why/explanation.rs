//! What `why` answers. Its sentences may hold users' text, which is not escaped.

use drayman_events::{AllocId, Index, JobId, Logged, Namespace, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    Subject, Unavailable, sentence,
    words::{NodeNames, actor_label},
};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    pub about: Mention,
    /// The moment that is explained.
    pub index: Index,
    pub time: Timestamp,
    /// How the subject stands, and the gist of why.
    pub headline: String,
    /// What else held at that moment, such as what keeps waiting work off each node.
    pub findings: Vec<Finding>,
    /// The events that led there, oldest first.
    pub steps: Vec<Step>,
    /// What is left out, or can no longer be known.
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub sentence: String,
    pub about: Mention,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub index: Index,
    pub time: Timestamp,
    /// The event's type.
    #[serde(rename = "type")]
    pub kind: String,
    /// Such as `operator:anonymous`, `injection`, `node:web-1` or `scheduler`.
    pub actor: String,
    pub sentence: String,
    pub about: Mention,
}

/// The entities that a sentence is about, by their whole IDs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mention {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<NodeId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<JobId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alloc: Option<AllocId>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unexplained {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("the history has no trace of {subject} up to index {at}")]
    NoTrace { subject: String, at: Index },
}

impl Step {
    pub(super) fn of(logged: &Logged, names: NodeNames) -> Self {
        let about = logged.event.about();
        let (namespace, job) = about.job.map(|(namespace, id)| (namespace.clone(), id.clone())).unzip();
        Self {
            index: logged.index,
            time: logged.time,
            kind: logged.event.name().to_owned(),
            actor: actor_label(&logged.actor, names),
            sentence: sentence(logged, names),
            about: Mention { node: about.node, namespace, job, alloc: about.alloc },
        }
    }
}

impl From<&Subject> for Mention {
    fn from(subject: &Subject) -> Self {
        let crate::Selection { node, namespace, job, alloc, .. } = crate::Selection::about(subject);
        Self { node, namespace, job, alloc }
    }
}
