//! What a restored log asks of the scheduler: to wait for the nodes' word, and to start nothing for a stand-in.

use drayman_events::{Span, Step, StopReason, Timestamp};
use drayman_state::{Alloc, State};

use crate::{
    draft::{Draft, Outcome},
    slot::is_expelled,
};

/// For nodes that joined after the backup. Nothing says how many there are, and they notice at their next heartbeat.
const SHORTEST_WAIT: Span = Span::from_secs(5);
/// For nodes that are gone but not marked down, as while most of the fleet is silent.
const LONGEST_WAIT: Span = Span::from_secs(60);
const CHECK_INTERVAL: Span = Span::from_millis(250);

/// When to look again, if nodes may yet report work that the backup's jobs seem to lack.
pub(crate) fn wait_for_recounts(state: &State, now: Timestamp) -> Option<Timestamp> {
    let restored = state.cluster().restored?.time;
    if now < restored + SHORTEST_WAIT {
        return Some(restored + SHORTEST_WAIT);
    }
    let is_owed = || state.nodes().values().any(|node| node.owes_recount && node.is_ready());
    (now < restored + LONGEST_WAIT && is_owed()).then(|| now + CHECK_INTERVAL)
}

/// Its allocations run until they end, or must leave their node. Too little is known of the job to replace one.
pub(crate) fn plan_stand_in(draft: &mut Draft) -> Outcome {
    let allocs: Vec<&Alloc> = draft.state.present_allocs_of(&draft.job.spec.key()).map(AsRef::as_ref).collect();
    draft.judge(&allocs, true);
    for alloc in allocs.into_iter().filter(|alloc| !alloc.has_ended() && alloc.stop.is_none()) {
        if alloc.replaced_by.is_some() {
            draft.stop(alloc, StopReason::Replaced);
        } else if draft.node(alloc.node).is_some_and(is_expelled) || draft.must_migrate(alloc) {
            draft.stop(alloc, StopReason::Drain);
        } else if !draft.stop_if_due(alloc) && alloc.verdict.is_some() && draft.is_in_reach(alloc) {
            draft.steps.push(Step::MarkFound(alloc.id));
        }
    }
    Outcome::default()
}

impl Draft<'_> {
    /// A drain waits for other work to end by itself, but a service never does.
    fn must_migrate(&self, alloc: &Alloc) -> bool {
        self.drain_of(alloc).is_some() && self.state.group_of(alloc).is_some_and(|group| group.migrate.is_some())
    }
}
