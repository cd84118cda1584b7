//! The questions that a stored history answers.

use std::{ops::RangeInclusive, sync::Arc};

use drayman_events::{AllocId, Index, JobId, JobKey, Logged, Namespace, NodeId, Timestamp};
use drayman_state::{Stamp, State};

use crate::Clearance;

/// Every call may block. Nothing here changes anything.
pub trait Annals {
    fn bounds(&self) -> Result<Bounds, Unavailable>;

    /// `None` if it has expired or has yet to happen. Audit events never expire.
    fn event(&self, index: Index) -> Result<Option<Logged>, Unavailable>;

    /// The first `limit` in that order, with the audit events that have outlived their neighbours.
    fn select(&self, selection: &Selection, order: Order, limit: usize) -> Result<Vec<Logged>, Unavailable>;

    /// The event before the first that was recorded after `time`, which settles it even if a clock has stepped back.
    /// It may lie before the base.
    fn index_at(&self, time: Timestamp) -> Result<Index, Unavailable>;

    /// The state after that event, with [`drayman_state::Scope::Everything`] but for the receipts of commands.
    fn state_at(&self, index: Index) -> Result<Arc<State>, Unavailable>;

    /// Like [`Annals::state_at`] and far cheaper, but sure to hold only its index and time, and this job's versions,
    /// evaluations and allocations.
    fn job_at(&self, _job: &JobKey, index: Index) -> Result<Arc<State>, Unavailable> {
        self.state_at(index)
    }

    /// The first `limit` of that kind, collected or not, whose ID `typed` fits. A node's name will do too.
    fn find(&self, kind: Kind, typed: &str, fit: Fit, limit: usize) -> Result<Vec<Subject>, Unavailable>;

    /// Its latest, even if it has been purged.
    fn node_name(&self, node: NodeId) -> Option<String>;

    /// What its reader may see. Events and names are held to it here. States are whole, so whoever tells of one must ask.
    fn clearance(&self) -> Clearance {
        Clearance::FULL
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Bounds {
    /// The earliest state that can be rebuilt. Its index is zero until something has expired.
    pub base: Stamp,
    pub head: Stamp,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("index {asked} has expired: history begins at index {}, at {}", base.index, base.time)]
    Expired { asked: Index, base: Stamp },
    #[error("index {asked} is beyond the end of the log, which is {head}")]
    NotYet { asked: Index, head: Index },
    #[error("the history cannot be read: {0}")]
    Unreadable(String),
}

impl Bounds {
    /// Whether the state at that index can be rebuilt.
    pub fn check(self, asked: Index) -> Result<(), Unavailable> {
        if asked < self.base.index {
            Err(Unavailable::Expired { asked, base: self.base })
        } else if asked > self.head.index {
            Err(Unavailable::NotYet { asked, head: self.head.index })
        } else {
            Ok(())
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Node(NodeId),
    Job(JobKey),
    Alloc(AllocId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Node,
    Job,
    Alloc,
}

impl Subject {
    pub const fn kind(&self) -> Kind {
        match self {
            Self::Node(_) => Kind::Node,
            Self::Job(_) => Kind::Job,
            Self::Alloc(_) => Kind::Alloc,
        }
    }
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Node, Self::Job, Self::Alloc];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Node => "node",
            Self::Job => "job",
            Self::Alloc => "allocation",
        }
    }
}

/// How much of a name has been typed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    Whole,
    Start,
}

impl Fit {
    pub fn holds(self, typed: &str, name: &str) -> bool {
        match self {
            Self::Whole => name == typed,
            Self::Start => name.starts_with(typed),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

/// An event must pass every test. The default lets all through.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Selection {
    pub indexes: RangeInclusive<Index>,
    pub node: Option<NodeId>,
    pub alloc: Option<AllocId>,
    pub namespace: Option<Namespace>,
    pub job: Option<JobId>,
    /// From [`drayman_events::Event::NAMES`]. Empty is any.
    pub types: Vec<&'static str>,
    pub audit_only: bool,
    pub clearance: Clearance,
}

impl Default for Selection {
    fn default() -> Self {
        let (node, alloc, namespace, job, types, audit_only) = Default::default();
        let (indexes, clearance) = (Index::ZERO..=Index(u64::MAX), Clearance::FULL);
        Self { indexes, node, alloc, namespace, job, types, audit_only, clearance }
    }
}

impl Selection {
    pub fn about(subject: &Subject) -> Self {
        match subject {
            Subject::Node(id) => Self { node: Some(*id), ..Self::default() },
            Subject::Alloc(id) => Self { alloc: Some(*id), ..Self::default() },
            Subject::Job(key) => {
                Self { namespace: Some(key.namespace.clone()), job: Some(key.id.clone()), ..Self::default() }
            }
        }
    }

    pub fn holds(&self, logged: &Logged) -> bool {
        fn allows<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        let about = logged.event.about();
        let (namespace, job) = about.job.unzip();
        self.indexes.contains(&logged.index)
            && allows(self.node, about.node)
            && allows(self.alloc, about.alloc)
            && allows(self.namespace.as_ref(), namespace)
            && allows(self.job.as_ref(), job)
            && (self.types.is_empty() || self.types.contains(&logged.event.name()))
            && (!self.audit_only || logged.event.is_audit())
            && self.clearance.sees(&logged.event)
    }
}
