use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use drayman_events::{AllocId, Filter, Index, StopReason, Timestamp, job::Task};
use drayman_hcl::{did_you_mean, quote};
use drayman_state::{Alloc, FollowUp, JobStatus, JobVersion, Node, State, suitability::Rules};

use super::may_run;
use crate::http::Failure;

/// Shown of an allocation's forerunners, unless its job counts more attempts than this.
const SHOWN_RESCHEDULES: usize = 5;

/// Compiled when first needed, which is after the state's lock is released.
type LazyRules = Arc<OnceLock<Rules>>;

#[derive(Debug)]
pub struct AllocView {
    pub alloc: Arc<Alloc>,
    pub version: Arc<JobVersion>,
    pub node: Option<Arc<Node>>,
    /// The latest failed forerunners, each with the allocation that replaced it, oldest first.
    pub reschedules: Vec<(Arc<Alloc>, Arc<Alloc>)>,
    pub reschedule_at: Option<Timestamp>,
    /// Those that were preempted for it.
    pub victims: Vec<AllocId>,
    /// The last change to it, or to its node or job while those bear on what is shown of it.
    pub modified: Index,
    /// Only if its node may have ceased to suit it.
    rules: Option<LazyRules>,
}

/// Takes the views of one answer, which share the rules of each job version.
#[derive(Debug)]
pub struct AllocViewer<'a> {
    state: &'a State,
    rules: RefCell<BTreeMap<Index, LazyRules>>,
}

impl<'a> AllocViewer<'a> {
    pub fn new(state: &'a State) -> Self {
        Self { state, rules: RefCell::default() }
    }

    pub fn view(&self, alloc: &Arc<Alloc>) -> Option<AllocView> {
        let version = self.state.versions().get(alloc.job_index)?;
        let node = self.state.nodes().get(alloc.node);
        let node_modified = node.map_or(Index::ZERO, |node| node.modified.index);
        let newest = self.state.job(&alloc.job).map_or(Index::ZERO, |job| job.job_index);

        let (mut modified, mut reschedule_at, mut rules) = (alloc.modified.index, None, None);
        if may_run(alloc) && node_modified > alloc.created.index {
            modified = modified.max(node_modified);
            rules = Some(Arc::clone(self.rules.borrow_mut().entry(alloc.job_index).or_default()));
        }
        if let (Some(FollowUp::At(time)), None, None | Some(StopReason::Evicted)) =
            (alloc.follow_up, alloc.replaced_by, alloc.stop.map(|stop| stop.reason))
        {
            modified = modified.max(node_modified).max(newest);
            let has_slot = !version.spec.kind.runs_on_every_node() || node.is_some_and(|node| node.removal.is_none());
            reschedule_at = (has_slot && alloc.job_index == newest).then_some(time);
        }
        Some(AllocView {
            alloc: Arc::clone(alloc),
            version: Arc::clone(version),
            node: node.cloned(),
            reschedules: self.reschedules(alloc, version),
            reschedule_at,
            victims: self.state.victims_of(alloc).collect(),
            modified,
            rules,
        })
    }

    fn reschedules(&self, alloc: &Arc<Alloc>, version: &JobVersion) -> Vec<(Arc<Alloc>, Arc<Alloc>)> {
        let policy = version.spec.group(&alloc.group).and_then(|group| group.reschedule);
        let shown = policy.map_or(0, |policy| policy.attempts as usize).max(SHOWN_RESCHEDULES);
        let allocs = self.state.allocs();
        let forerunner = |alloc: &Alloc| allocs.get(alloc.replaces.filter(|_| !alloc.reschedules.is_empty())?);
        let line = std::iter::successors(Some(alloc), |alloc| forerunner(alloc)).take(shown);
        let rescheduled = line.filter(|alloc| alloc.reschedules.last() == Some(&alloc.created.time));
        let mut reschedules: Vec<_> =
            rescheduled.filter_map(|alloc| Some((Arc::clone(forerunner(alloc)?), Arc::clone(alloc)))).collect();
        reschedules.reverse();
        reschedules
    }
}

impl AllocView {
    /// The task that a request names.
    pub fn task(&self, name: &str) -> Result<&Task, Failure> {
        let tasks = self.version.spec.group(&self.alloc.group).map_or(&[][..], |group| &group.tasks);
        tasks.iter().find(|task| *task.name == *name).ok_or_else(|| {
            let help = did_you_mean(name, tasks.iter().map(|task| task.name.as_str()));
            Failure::invalid(format!("the allocation has no task {}; {help}", quote(name)))
        })
    }

    pub fn new(state: &State, alloc: &Arc<Alloc>) -> Option<Self> {
        AllocViewer::new(state).view(alloc)
    }

    /// The present status of its job.
    pub fn job_status(&self, state: &State) -> JobStatus {
        state.job(&self.alloc.job).map_or(JobStatus::Dead, |job| state.job_status(job))
    }

    /// What its job asks that its node no longer offers.
    pub fn violation(&self) -> Option<Filter> {
        let rules = self.rules.as_ref()?.get_or_init(|| Rules::new(&self.version.spec));
        rules.objection(self.version.spec.group(&self.alloc.group)?, self.node.as_ref()?)
    }
}
