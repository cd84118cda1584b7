use std::{collections::BTreeSet, sync::Arc};

use drayman_events::{Index, Timestamp};
use drayman_state::{Alloc, DrainWait, Eval, Node, State};
use drayman_story::Clearance;

use super::may_run;

#[derive(Debug)]
pub struct NodeView {
    pub node: Arc<Node>,
    pub waiting: Vec<Waiting>,
    /// While it drains, changes to its allocations and to their jobs count too.
    pub modified: Index,
}

/// An allocation that a drain waits for.
#[derive(Debug)]
pub struct Waiting {
    pub alloc: Arc<Alloc>,
    pub wait: DrainWait,
    /// The evaluation in which its job waits for room.
    pub blocked: Option<Arc<Eval>>,
}

impl NodeView {
    pub fn new(state: &State, node: &Arc<Node>, now: Timestamp) -> Self {
        let waiting = |(alloc, wait): (Arc<Alloc>, DrainWait)| {
            let blocked = state.blocked_eval(&alloc.job).cloned();
            Waiting { alloc, wait, blocked }
        };
        let waiting: Vec<_> = state.drain_waits(node.id, now).into_iter().map(waiting).collect();
        let jobs: BTreeSet<_> = waiting.iter().map(|waiting| &waiting.alloc.job).collect();
        let activity = jobs.into_iter().filter_map(|key| state.job(key)).map(|job| state.last_activity(job).index);
        let own = if node.drain.is_some() { node.slice_index } else { node.modified.index };
        let modified = activity.fold(own, Index::max);
        Self { node: Arc::clone(node), waiting, modified }
    }

    /// Without the work that the reader may not see.
    pub fn screened(mut self, clearance: &Clearance) -> Self {
        self.waiting.retain(|waiting| clearance.sees_job(&waiting.alloc.job));
        self
    }
}

/// The node if it belongs in the usual list, or in that of removed nodes, and the last change in either case.
pub fn listed_node(state: &State, node: &Arc<Node>, only_removed: bool) -> (Index, Option<Arc<Node>>) {
    let (modified, shown) = match node.removal {
        None => (node.modified.index, !only_removed),
        Some(_) => (node.slice_index, only_removed || state.live_allocs_on(node.id).any(|alloc| may_run(alloc))),
    };
    (modified, shown.then(|| Arc::clone(node)))
}
