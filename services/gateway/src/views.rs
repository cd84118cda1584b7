//! What an answer needs of the state. Views are cheap to take under its lock, and are rendered after.

use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{Ending, GroupName, Index, JobKey};
use drayman_state::{Alloc, AllocStatus, Eval, JobStatus, JobVersion, Node, State};

/// Shown of an allocation's forerunners, unless its job counts more attempts than this.
const SHOWN_RESCHEDULES: usize = 5;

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
}

#[derive(Debug)]
pub struct JobView {
    pub version: Arc<JobVersion>,
    pub status: JobStatus,
    pub groups: BTreeMap<GroupName, Tally>,
    /// The status and the tallies follow from evaluations and allocations, so their changes count.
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
        let mut modified = state.evals_of(&key).map(|eval| eval.modified.index).fold(version.job_index, Index::max);
        for alloc in state.allocs_of(&key) {
            modified = modified.max(alloc.modified.index);
            if alloc.created.index < version.create_index {
                continue;
            }
            let tally = groups.entry(alloc.group.clone()).or_default();
            *match alloc.status() {
                AllocStatus::Pending => &mut tally.starting,
                AllocStatus::Running => &mut tally.running,
                AllocStatus::Ended(Ending::Succeeded | Ending::Stopped) => &mut tally.complete,
                AllocStatus::Ended(Ending::Failed) => &mut tally.failed,
                AllocStatus::Lost => &mut tally.lost,
            } += 1;
        }
        for shortfall in state.blocked_eval(&key).into_iter().flat_map(|eval| &eval.shortfalls) {
            groups.entry(shortfall.group.clone()).or_default().queued = shortfall.missing;
        }
        Self { version: Arc::clone(version), status: state.job_status(version), groups, modified }
    }
}

#[derive(Debug)]
pub struct EvalView {
    pub eval: Arc<Eval>,
    pub version: Arc<JobVersion>,
}

impl EvalView {
    pub fn new(state: &State, eval: &Arc<Eval>) -> Option<Self> {
        Some(Self { eval: Arc::clone(eval), version: Arc::clone(state.versions().get(eval.job_index)?) })
    }

    pub fn modified(&self) -> Index {
        self.eval.modified.index
    }
}

#[derive(Debug)]
pub struct AllocView {
    pub alloc: Arc<Alloc>,
    pub version: Arc<JobVersion>,
    pub node: Option<Arc<Node>>,
    /// The latest failed forerunners, each with the allocation that replaced it, oldest first.
    pub reschedules: Vec<(Arc<Alloc>, Arc<Alloc>)>,
}

impl AllocView {
    pub fn new(state: &State, alloc: &Arc<Alloc>) -> Option<Self> {
        let version = state.versions().get(alloc.job_index)?;
        let policy = version.spec.group(&alloc.group).and_then(|group| group.reschedule);
        let shown = policy.map_or(0, |policy| policy.attempts as usize).max(SHOWN_RESCHEDULES);
        let forerunner = |alloc: &Alloc| state.allocs().get(alloc.replaces.filter(|_| !alloc.reschedules.is_empty())?);
        let line = std::iter::successors(Some(alloc), |alloc| forerunner(alloc)).take(shown);
        let rescheduled = line.filter(|alloc| alloc.reschedules.last() == Some(&alloc.created.time));
        let mut reschedules: Vec<_> =
            rescheduled.filter_map(|alloc| Some((Arc::clone(forerunner(alloc)?), Arc::clone(alloc)))).collect();
        reschedules.reverse();
        let node = state.nodes().get(alloc.node).cloned();
        Some(Self { alloc: Arc::clone(alloc), version: Arc::clone(version), node, reschedules })
    }

    pub fn modified(&self) -> Index {
        self.alloc.modified.index
    }

    /// The present status of its job.
    pub fn job_status(&self, state: &State) -> JobStatus {
        state.job(&self.alloc.job).map_or(JobStatus::Dead, |job| state.job_status(job))
    }
}
