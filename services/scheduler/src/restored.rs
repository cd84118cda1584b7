//! What a restored log asks of the scheduler: to start nothing for a stand-in.

use drayman_events::{Step, StopReason};
use drayman_state::Alloc;

use crate::{
    draft::{Draft, Outcome},
    slot::is_expelled,
};

/// Its allocations run until they end, or must leave their node. Too little is known of the job to replace one.
pub(crate) fn plan_stand_in(draft: &mut Draft) -> Outcome {
    let allocs: Vec<&Alloc> = draft.state.present_allocs_of(&draft.job.spec.key()).map(AsRef::as_ref).collect();
    draft.judge(&allocs, true);
    for alloc in allocs.into_iter().filter(|alloc| !alloc.has_ended() && alloc.stop.is_none()) {
        if alloc.replaced_by.is_some() {
            draft.stop(alloc, StopReason::Replaced);
        } else if alloc.is_canary && !draft.job.spec.kind.runs_on_every_node() {
            draft.stop(alloc, StopReason::CanaryDropped);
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
