//! What a node asks a gateway on behalf of a task's templates. These messages are never stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use crate::{
    AllocId, Index, JobId, Namespace, NodeId, Span, TaskName, Timestamp, VariablePath, catalogue::Instance, codec,
    variable::Items,
};

/// For all the templates of one task.
pub const MAX_NEEDS: usize = 1024;

/// The answer is a `Result<Findings, LookupError>`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lookup {
    pub alloc: AllocId,
    pub task: TaskName,
    pub needs: BTreeSet<Need>,
    /// Of the last answer. A gateway that is behind it gives none, so nothing that a task sees goes backwards.
    pub after: Progress,
    /// The answer is held while it would have this [`digest`], for at most that long.
    pub hold: Option<(u64, Span)>,
}

/// How far a gateway has read. An index alone would go backwards at a restore.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Progress {
    pub restored: Option<Timestamp>,
    pub index: Index,
}

/// Variables and services are those of the allocation's namespace, and nodes those of its job's pool.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Need {
    Variable(VariablePath),
    /// Those that the task may read.
    Variables,
    Service(String),
    Services,
    /// The members, of one datacenter or of all.
    Nodes(Option<String>),
    /// Those that have members.
    Datacenters,
    /// The member with this name or ID.
    Node(String),
    /// What is registered on this node.
    NodeServices(NodeId),
}

impl Need {
    /// The text that its template chose, if any.
    pub fn name(&self) -> &str {
        match self {
            Self::Variable(path) => path,
            Self::Service(name) | Self::Node(name) | Self::Nodes(Some(name)) => name,
            Self::Variables | Self::Services | Self::Nodes(None) | Self::Datacenters | Self::NodeServices(_) => "",
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    pub progress: Progress,
    /// `None` if the digest is the one that was held.
    pub facts: Option<Facts>,
}

pub type Facts = BTreeMap<Need, Fact>;

/// The same in every process and version.
pub fn digest(value: &impl Serialize) -> u64 {
    blake3::hash(&codec::encode(value)).as_bytes().iter().take(8).fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fact {
    Variable(Option<(VariableInfo, Items)>),
    Variables(Vec<VariableInfo>),
    Service(Vec<Listed>),
    /// Each name with the tags of all its instances.
    Services(BTreeMap<String, BTreeSet<String>>),
    /// The task may not know, for this reason.
    Denied(String),
    Nodes(Vec<ListedNode>),
    Datacenters(BTreeSet<String>),
}

/// It may hold a variable's items.
impl fmt::Debug for Fact {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Fact").finish_non_exhaustive()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct VariableInfo {
    pub namespace: Namespace,
    pub path: VariablePath,
    pub created: (Index, Timestamp),
    pub modified: (Index, Timestamp),
}

/// One registration of a service.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// Without its checks.
    pub instance: Instance,
    pub job: JobId,
    pub alloc: AllocId,
    pub node: NodeId,
    pub node_name: String,
    pub node_address: String,
    pub datacenter: String,
}

/// No more than a job would learn by running there.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedNode {
    pub id: NodeId,
    pub name: String,
    pub address: String,
    pub datacenter: String,
    pub meta: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{0}")]
pub struct LookupError(pub String);
