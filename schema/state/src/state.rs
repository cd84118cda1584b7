//! The state and the questions that it answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeBounds,
    sync::{Arc, LazyLock},
};

use drayman_events::{
    AllocId, Brake, DeploymentId, Ending, Epoch, EvalId, Index, JobKey, NodeId, Role, Sender, Timestamp, Trigger,
    job::{Group, JobKind},
};
use serde::{Deserialize, Serialize};

use crate::{
    Alloc, AllocStatus, Deployment, Eval, EvalStatus, FollowUp, JobStatus, JobVersion, Ledger, Node, Registers, Roster,
    Stamp, Table, Usage,
    index::{Indexes, OfJob},
    receipt::Receipt,
};

/// How much of the log a projection keeps. Each includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scope {
    Nodes,
    /// Jobs, evaluations and allocations.
    Work,
    /// Which commands have been answered.
    Decisions,
    /// What only people read: tasks' recent changes and jobs' source text.
    Everything,
}

/// What is true of the cluster as a whole.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    /// The last event applied, and its time.
    pub index: Index,
    pub time: Timestamp,
    pub format_level: u32,
    pub epochs: BTreeMap<Role, Epoch>,
    /// Set while verdicts on silent nodes are held back.
    pub brake: Option<(Brake, Stamp)>,
    /// The last event that made the state forget something. No list is older than this. Not kept at [`Scope::Nodes`].
    pub collected: Index,
    /// When the log was last put back from an export.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<Stamp>,
    /// The roles that nobody has claimed since then. Whoever has their last epoch is still reading the replaced log.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub vacated: BTreeSet<Role>,
    /// The last time that a token was made for a caller without one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrapped: Option<Index>,
    /// The last event that may have changed the service catalogue. Not kept at [`Scope::Nodes`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub catalogue: Option<Index>,
    /// What an operator has set, and at which event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preemption: Option<(drayman_events::Preemption, Index)>,
}

#[derive(Debug, Clone)]
pub struct State {
    pub(crate) scope: Scope,
    pub(crate) cluster: Cluster,
    pub(crate) nodes: Table<NodeId, Node>,
    pub(crate) versions: Table<Index, JobVersion>,
    pub(crate) evals: Table<EvalId, Eval>,
    pub(crate) deployments: Table<DeploymentId, Deployment>,
    pub(crate) ledgers: Table<Index, Ledger>,
    pub(crate) allocs: Table<AllocId, Alloc>,
    /// One row, so that a checkpoint writes it only when it changes.
    pub(crate) roster: Table<(), Roster>,
    pub(crate) receipts: Table<Sender, Receipt>,
    pub(crate) registers: Registers,
    pub(crate) indexes: Indexes,
}

impl State {
    pub fn new(scope: Scope) -> Self {
        Self {
            scope,
            cluster: Cluster::default(),
            nodes: Table::default(),
            versions: Table::default(),
            evals: Table::default(),
            deployments: Table::default(),
            ledgers: Table::default(),
            allocs: Table::default(),
            roster: Table::default(),
            receipts: Table::default(),
            registers: Registers::default(),
            indexes: Indexes::default(),
        }
    }

    pub fn scope(&self) -> Scope {
        self.scope
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn index(&self) -> Index {
        self.cluster.index
    }

    /// Zero if nobody has held the role yet.
    pub fn epoch(&self, role: Role) -> Epoch {
        self.cluster.epochs.get(&role).copied().unwrap_or_default()
    }

    pub fn registers(&self) -> &Registers {
        &self.registers
    }

    pub fn roster(&self) -> &Roster {
        static NONE: LazyLock<Roster> = LazyLock::new(Roster::default);
        self.roster.get(()).map_or(&NONE, Arc::as_ref)
    }

    /// The group as the allocation's own version of its job has it.
    pub fn group_of(&self, alloc: &Alloc) -> Option<&Group> {
        self.versions.get(alloc.job_index)?.spec.group(&alloc.group)
    }

    pub fn nodes(&self) -> &Table<NodeId, Node> {
        &self.nodes
    }

    /// Every version of every job, by `job_index`.
    pub fn versions(&self) -> &Table<Index, JobVersion> {
        &self.versions
    }

    pub fn evals(&self) -> &Table<EvalId, Eval> {
        &self.evals
    }

    pub fn deployments(&self) -> &Table<DeploymentId, Deployment> {
        &self.deployments
    }

    pub fn allocs(&self) -> &Table<AllocId, Alloc> {
        &self.allocs
    }

    /// The job's newest version, which may be a purged one.
    pub fn job(&self, key: &JobKey) -> Option<&Arc<JobVersion>> {
        self.newest(self.indexes.jobs.get(key)?)
    }

    /// The newest version of each job, in key order, purged ones too.
    pub fn jobs(&self, keys: impl RangeBounds<JobKey>) -> impl Iterator<Item = &Arc<JobVersion>> {
        self.indexes.jobs.range(keys).filter_map(|job| self.newest(job))
    }

    fn newest(&self, job: &OfJob) -> Option<&Arc<JobVersion>> {
        self.versions.get(*job.versions.last()?)
    }

    fn of_job<'a>(&'a self, key: &JobKey) -> impl DoubleEndedIterator<Item = &'a OfJob> + use<'a> {
        self.indexes.jobs.get(key).into_iter()
    }

    /// Oldest first, and from before a purge too.
    pub fn versions_of<'a>(&'a self, key: &JobKey) -> impl DoubleEndedIterator<Item = &'a Arc<JobVersion>> + use<'a> {
        self.of_job(key).flat_map(|job| &job.versions).filter_map(|index| self.versions.get(*index))
    }

    pub fn evals_of<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Arc<Eval>> + use<'a> {
        self.of_job(key).flat_map(|job| &job.evals).filter_map(|id| self.evals.get(*id))
    }

    fn open_evals<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Arc<Eval>> + use<'a> {
        self.of_job(key).flat_map(|job| &job.open_evals).filter_map(|(_, id)| self.evals.get(*id))
    }

    /// Oldest first.
    pub fn pending_evals<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Arc<Eval>> + use<'a> {
        self.open_evals(key).filter(|eval| eval.status == EvalStatus::Pending)
    }

    pub fn blocked_eval(&self, key: &JobKey) -> Option<&Arc<Eval>> {
        self.open_evals(key).find(|eval| eval.status == EvalStatus::Blocked)
    }

    /// Whether it is a submission of its job that is still to be looked at, or whose work still waits for room.
    pub fn is_unmet_request(&self, eval: &Eval) -> bool {
        let waits = eval.blocked_eval.and_then(|id| self.evals.get(id)).is_some_and(|blocked| blocked.status.is_open());
        matches!(eval.trigger, Trigger::JobRegistered | Trigger::Asked | Trigger::Launched)
            && (eval.status == EvalStatus::Pending || waits)
    }

    pub fn allocs_of<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Arc<Alloc>> + use<'a> {
        self.of_job(key).flat_map(|job| &job.allocs).filter_map(|id| self.allocs.get(*id))
    }

    /// In order of ID.
    pub fn allocs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Alloc>> {
        let mut ids = Vec::<&AllocId>::new();
        if let Some(node) = self.placements().nodes.get(&node) {
            ids.extend(node.ended_allocs.iter().chain(node.live_allocs.iter().map(|(_, id)| id)));
            ids.sort();
        }
        ids.into_iter().filter_map(|id| self.allocs.get(*id))
    }

    /// The node's allocations that have not ended.
    pub fn live_allocs_on(&self, node: NodeId) -> impl Iterator<Item = &Arc<Alloc>> {
        let live = self.placements().nodes.get(&node).into_iter().flat_map(|node| &node.live_allocs);
        live.filter_map(|(_, id)| self.allocs.get(*id))
    }

    /// Those that were preempted for it.
    pub fn victims_of(&self, alloc: &Alloc) -> impl Iterator<Item = AllocId> {
        let own = (alloc.id, AllocId::MIN)..=(alloc.id, AllocId::MAX);
        let victims = self.placements().nodes.get(&alloc.node).map(|node| node.preempted.range(own));
        victims.into_iter().flatten().map(|(_, victim)| *victim)
    }

    pub fn runs_version_on(&self, node: NodeId, job_index: Index) -> bool {
        let live = self.placements().nodes.get(&node).map_or(&[][..], |node| &node.live_allocs);
        // It is mostly asked of a version that is newer than all of them.
        live.last().is_some_and(|(newest, _)| *newest >= job_index)
            && live.binary_search_by_key(&job_index, |(version, _)| *version).is_ok()
    }

    pub fn usage(&self, node: NodeId) -> &Usage {
        static UNUSED: Usage = Usage {
            resources: drayman_events::Resources { cpu_mhz: 0, memory_mb: 0, disk_mb: 0 },
            ports: std::collections::BTreeSet::new(),
        };
        self.placements().nodes.get(&node).map_or(&UNUSED, |node| &node.usage)
    }

    pub fn job_status(&self, job: &JobVersion) -> JobStatus {
        if job.spec.is_parent() && job.stopped.is_none() {
            return JobStatus::Running;
        }
        let key = job.spec.key();
        let mut due = self.open_evals(&key).next().is_some() || job.spec.kind == JobKind::System;
        for alloc in self.present_allocs_of(&key) {
            let awaits_successor = alloc.replaced_by.is_none()
                && alloc.is_wanted()
                && alloc.job_index == job.job_index
                && alloc.follow_up != Some(FollowUp::Never)
                && (!job.spec.kind.runs_on_every_node()
                    || self.nodes.get(alloc.node).is_some_and(|node| node.removal.is_none()));
            match alloc.status() {
                AllocStatus::Pending | AllocStatus::Running | AllocStatus::Unknown => return JobStatus::Running,
                AllocStatus::Ended(Ending::Succeeded) => {}
                AllocStatus::Ended(Ending::Failed | Ending::Stopped) | AllocStatus::Lost => {
                    due |= awaits_successor && !self.has_finished(job, &alloc.group, alloc.slot, Some(alloc.node));
                }
            }
        }
        if due && job.stopped.is_none() { JobStatus::Pending } else { JobStatus::Dead }
    }
}
