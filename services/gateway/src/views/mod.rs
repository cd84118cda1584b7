//! What an answer needs of the state. Views are cheap to take under its lock, and are rendered after.

mod alloc;
mod node;

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{DeploymentId, Ending, GroupName, Index, JobKey, Trigger};
use drayman_state::{Alloc, AllocStatus, Eval, JobStatus, JobVersion, State};

pub use self::{
    alloc::{AllocView, AllocViewer},
    node::{NodeView, Waiting, listed_node},
};

/// Neither reported ended nor given up.
fn may_run(alloc: &Alloc) -> bool {
    matches!(alloc.status(), AllocStatus::Pending | AllocStatus::Running | AllocStatus::Unknown)
}

/// As the API has it. Evicted work that did not finish has failed, whatever became of its node afterwards.
pub fn shown_status(alloc: &Alloc) -> AllocStatus {
    match alloc.status() {
        AllocStatus::Ended(Ending::Stopped) | AllocStatus::Lost if alloc.eviction.is_some() => {
            AllocStatus::Ended(Ending::Failed)
        }
        status => status,
    }
}

/// The job's newest version, unless it was purged.
pub fn listed_job<'a>(state: &'a State, key: &JobKey) -> Option<&'a Arc<JobVersion>> {
    state.job(key).filter(|job| !job.is_purged())
}

/// The index from which evaluations and allocations belong to this job, and not to a purged one of its name.
pub fn job_start(state: &State, key: &JobKey) -> Index {
    state.job(key).map_or(Index::ZERO, |job| job.create_index)
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub queued: u32,
    pub starting: u32,
    pub running: u32,
    pub complete: u32,
    pub failed: u32,
    pub lost: u32,
    pub unknown: u32,
}

/// Those of a periodic or parameterized job that gc has left.
#[derive(Debug, Clone, Copy, Default)]
pub struct Children {
    pub pending: u32,
    pub running: u32,
    pub dead: u32,
}

#[derive(Debug)]
pub struct JobView {
    pub version: Arc<JobVersion>,
    pub status: JobStatus,
    pub is_stable: bool,
    pub groups: BTreeMap<GroupName, Tally>,
    pub children: Children,
    /// The status and the tallies follow from evaluations and allocations, so their changes and their collection count.
    pub modified: Index,
}

impl JobView {
    /// The view of a job's newest version, unless it was purged, and the last change in either case.
    pub fn listed(state: &State, version: &Arc<JobVersion>) -> (Index, Option<Self>) {
        let view = (!version.is_purged()).then(|| Self::new(state, version));
        (view.as_ref().map_or(version.job_index, |view| view.modified), view)
    }

    fn new(state: &State, version: &Arc<JobVersion>) -> Self {
        let key = version.spec.key();
        let mut groups: BTreeMap<_, _> =
            version.spec.groups.iter().map(|group| (group.name.clone(), Tally::default())).collect();
        let floor = state.last_amended(version).max(state.cluster().collected);
        let mut modified = state.evals_of(&key).map(|eval| eval.modified.index).fold(floor, Index::max);
        for alloc in state.sweep_allocs_of(&key) {
            modified = modified.max(alloc.modified.index);
            if alloc.created.index < version.create_index {
                continue;
            }
            let tally = groups.entry(alloc.group.clone()).or_default();
            *match shown_status(alloc) {
                AllocStatus::Pending => &mut tally.starting,
                AllocStatus::Running => &mut tally.running,
                AllocStatus::Ended(Ending::Succeeded | Ending::Stopped) => &mut tally.complete,
                AllocStatus::Ended(Ending::Failed) => &mut tally.failed,
                AllocStatus::Unknown => &mut tally.unknown,
                AllocStatus::Lost => &mut tally.lost,
            } += 1;
        }
        for shortfall in state.blocked_eval(&key).into_iter().flat_map(|eval| &eval.shortfalls) {
            groups.entry(shortfall.group.clone()).or_default().queued = shortfall.missing;
        }
        let mut children = Children::default();
        for child in version.spec.is_parent().then(|| state.descendants_of(&key)).into_iter().flatten() {
            // A purge changes the counts too.
            modified = modified.max(state.last_activity(child).index);
            *match state.job_status(child) {
                _ if child.is_purged() || child.spec.parent.as_ref() != Some(&key.id) => continue,
                JobStatus::Pending => &mut children.pending,
                JobStatus::Running => &mut children.running,
                JobStatus::Dead => &mut children.dead,
            } += 1;
        }
        Self {
            version: Arc::clone(version),
            status: state.job_status(version),
            is_stable: state.is_stable(version),
            groups,
            children,
            modified,
        }
    }
}

#[derive(Debug)]
pub struct EvalView {
    pub eval: Arc<Eval>,
    pub version: Arc<JobVersion>,
    /// The one that it started or was part of. Nomad's CLI goes on to follow that.
    pub deployment: Option<DeploymentId>,
}

impl EvalView {
    pub fn new(state: &State, eval: &Arc<Eval>) -> Option<Self> {
        let deployment = state.deployment_for(&eval.job, eval.job_index).filter(|it| {
            let was_open = it.is_active() || it.modified.index > eval.created.index;
            it.created.index < eval.modified.index && (was_open || eval.trigger == Trigger::Deployment)
        });
        let version = Arc::clone(state.versions().get(eval.job_index)?);
        Some(Self { eval: Arc::clone(eval), version, deployment: deployment.map(|it| it.id) })
    }

    pub fn modified(&self) -> Index {
        self.eval.modified.index
    }
}
