//! The one rule of who may see what of the history.

use std::sync::Arc;

use drayman_acl::{Capability, Grants, Level, VariableCapability};
use drayman_events::{Cleaned, Event, JobKey, Logged, Namespace, VariablePath};

const HIDDEN_ERROR: &str = "its text is hidden";

/// Every event and entity is in one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Realm<'a> {
    /// With their evaluations and allocations, and the namespace itself.
    Jobs(&'a Namespace),
    /// That it was written or deleted. Its items are never part of the history.
    Variable(&'a Namespace, &'a VariablePath),
    /// With discovery and the brake.
    Nodes,
    /// The control plane's own affairs.
    Services,
    /// Tokens, policies and the credentials of nodes.
    Access,
    /// A restore, which every story must own up to.
    Common,
}

impl<'a> Realm<'a> {
    pub fn of(event: &'a Event) -> Self {
        use Event::*;
        let about = event.about();
        match (event, about.job) {
            (_, Some((namespace, _))) => Self::Jobs(namespace),
            (NamespaceLimited(it), _) => Self::Jobs(&it.namespace),
            (NamespaceApplied(it), _) => Self::Jobs(&it.namespace),
            (NamespaceDeleted(it), _) => Self::Jobs(&it.namespace),
            (VariableWritten(it), _) => Self::Variable(&it.namespace, &it.path),
            (VariableDeleted(it), _) => Self::Variable(&it.namespace, &it.path),
            (NodeEnrolled(_) | NodeCredentialRevoked(_), _) => Self::Access,
            (BrakeEngaged(_) | BrakeReleased(_) | DiscoveryChanged(_) | DiscoveryHeld(_) | DiscoveryStopped(_), _) => {
                Self::Nodes
            }
            _ if about.node.is_some() => Self::Nodes,
            (FormatLevelRaised(_) | EpochClaimed(_) | SchedulerConfigured(_), _) => Self::Services,
            (LogRestored(_), _) => Self::Common,
            // So that a new event of the cluster is hidden until it is given a place above.
            _ => Self::Access,
        }
    }
}

/// A reader's rights. Today's govern all of the past.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Clearance(Option<Arc<Grants>>);

impl Clearance {
    pub const FULL: Self = Self(None);

    pub fn of(grants: Arc<Grants>) -> Self {
        Self((!grants.is_management()).then_some(grants))
    }

    pub fn is_full(&self) -> bool {
        self.0.is_none()
    }

    pub fn allows(&self, realm: Realm) -> bool {
        self.0.as_ref().is_none_or(|grants| match realm {
            Realm::Jobs(namespace) => grants.namespace(namespace, Capability::ReadJob),
            Realm::Variable(namespace, path) => grants.variable(namespace, path, VariableCapability::List),
            Realm::Nodes => grants.node(Level::Read),
            Realm::Services => grants.operator(Level::Read),
            Realm::Access => false,
            Realm::Common => self.sees_anything(),
        })
    }

    pub fn sees_some_jobs(&self) -> bool {
        self.0.as_ref().is_none_or(|grants| grants.some_namespace(Capability::ReadJob))
    }

    pub fn sees_anything(&self) -> bool {
        self.sees_some_jobs() || self.allows(Realm::Nodes) || self.allows(Realm::Services)
    }

    pub fn sees_job(&self, job: &JobKey) -> bool {
        self.allows(Realm::Jobs(&job.namespace))
    }

    pub fn sees(&self, event: &Event) -> bool {
        self.is_full() || self.allows(Realm::of(event))
    }

    /// The event as it may be shown. A node's clean-up names allocations and images without saying whose they were.
    pub fn screen(&self, mut logged: Logged) -> Option<Logged> {
        let unname = |cleaned: &mut Cleaned| {
            cleaned.removed.clear();
            cleaned.error.iter_mut().for_each(|error| *error = HIDDEN_ERROR.to_owned());
        };
        match &mut logged.event {
            _ if self.is_full() => {}
            Event::NodeReclaimed(it) => it.cleanups.iter_mut().for_each(unname),
            Event::NodeTidied(it) => unname(&mut it.cleaned),
            Event::AllocPreempted(it) if !self.allows(Realm::Jobs(&it.by.namespace)) => {
                (it.by.namespace, it.by.job) = ("".into(), "".into());
            }
            _ => {}
        }
        self.sees(&logged.event).then_some(logged)
    }

    /// For an index: every event that it allows is about a job or has one of these types.
    pub fn types_outside_jobs(&self) -> impl Iterator<Item = &'static str> {
        let sees_nodes = self.allows(Realm::Nodes);
        let is_of_job = |name: &str| {
            ["Job", "Deployment", "Eval", "Alloc", "Service", "Task"].iter().any(|start| name.starts_with(start))
        };
        Event::NAMES.iter().copied().filter(move |name| !is_of_job(name) && (sees_nodes || !name.starts_with("Node")))
    }
}
