//! What one slot needs: a replica number of a group, or for a job that runs everywhere, a group on one node.

use drayman_events::{AllocId, Ending, NodeId, Step, StopReason, job::Group};
use drayman_state::{Alloc, FollowUp, Phase};

use crate::{draft::Draft, reschedule};

pub(crate) enum Need<'a> {
    /// Its work is done, or may not be tried again yet.
    Nothing,
    /// This fills it, though perhaps from an older version of the job.
    Filled(&'a Alloc),
    /// Two copies must not overlap, so the successor waits until the old one has ended.
    MakingWay,
    Placement {
        replaces: Option<AllocId>,
        avoid: Option<NodeId>,
    },
}

impl<'a> Draft<'a> {
    fn on_live_node(&self, alloc: &Alloc) -> bool {
        self.node(alloc.node).is_some_and(|node| node.is_ready())
    }

    fn mark_silent(&mut self, allocs: &[&'a Alloc]) {
        let newly_silent = |alloc: &&&Alloc| !alloc.has_ended() && alloc.lost.is_none() && !self.on_live_node(alloc);
        let steps: Vec<_> = allocs.iter().filter(newly_silent).map(|alloc| Step::MarkLost(alloc.id)).collect();
        self.steps.extend(steps);
    }

    /// Stops whatever is in a slot that is no longer wanted. A lost allocation stops when its node returns.
    pub fn clear_slot(&mut self, allocs: &[&'a Alloc], reason: StopReason) {
        self.mark_silent(allocs);
        let reason = if self.job.stopped.is_some() { StopReason::JobStopped } else { reason };
        self.clearing |= allocs.iter().any(|alloc| !alloc.has_ended() && self.on_live_node(alloc));
        let unasked = allocs.iter().filter(|alloc| !alloc.has_ended() && alloc.stop.is_none());
        self.steps.extend(unasked.map(|alloc| Step::Stop(alloc.id, reason)));
    }

    /// Settles the allocations that are or were in a wanted slot, and says what is left to do.
    pub fn tend_slot(&mut self, group: &Group, allocs: &[&'a Alloc]) -> Need<'a> {
        self.mark_silent(allocs);
        let finished =
            |alloc: &&Alloc| alloc.job_index == self.job.job_index && alloc.ending() == Some(Ending::Succeeded);
        let done = self.job.spec.kind.runs_to_completion() && allocs.iter().any(finished);
        let (mut claimants, stopping): (Vec<&Alloc>, Vec<&Alloc>) = allocs
            .iter()
            .filter(|alloc| !alloc.has_ended() && self.on_live_node(alloc))
            .partition(|alloc| alloc.stop.is_none());
        claimants.sort_by_key(|alloc| (alloc.lost.is_none(), alloc.created.index));
        let keeper = claimants.pop_if(|_| !done);
        for other in claimants {
            if other.phase == Phase::Running && keeper.is_some_and(|keeper| keeper.phase == Phase::Placed) {
                self.awaits_start = true;
            } else {
                self.steps.push(Step::Stop(other.id, StopReason::Replaced));
            }
        }
        if let Some(keeper) = keeper {
            self.steps.extend(keeper.lost.map(|_| Step::MarkFound(keeper.id)));
            return Need::Filled(keeper);
        }
        if done {
            return Need::Nothing;
        }
        if !stopping.is_empty() {
            return Need::MakingWay;
        }
        match allocs.iter().filter(|alloc| alloc.replaced_by.is_none()).max_by_key(|alloc| alloc.created.index) {
            None => Need::Placement { replaces: None, avoid: None },
            Some(last) => self.succeed(group, last),
        }
    }

    fn succeed(&mut self, group: &Group, last: &Alloc) -> Need<'a> {
        let failed = match last.phase {
            Phase::Ended { ending: Ending::Failed, recorded }
                if last.job_index == self.job.job_index && last.stop.is_none() =>
            {
                recorded
            }
            _ => return Need::Placement { replaces: Some(last.id), avoid: None },
        };
        let due = match (&group.reschedule, last.follow_up) {
            (Some(_), Some(FollowUp::At(due))) => Some(due),
            (Some(_), Some(FollowUp::Never)) => None,
            (Some(policy), None) => reschedule::replace_at(policy, &last.reschedules, failed.time),
            // With no policy, it is tried again when somebody asks or when its node has been away.
            (None, _) => {
                let asked = self.state.pending_evals(&last.job).any(|eval| eval.created.index > last.modified.index);
                let returned = self.node(last.node).is_some_and(|node| node.liveness_changed.index > failed.index);
                (returned || (asked && last.follow_up.is_some())).then_some(self.now)
            }
        };
        match due {
            Some(due) if due <= self.now => return Need::Placement { replaces: Some(last.id), avoid: Some(last.node) },
            Some(due) => self.alarm = self.alarm.into_iter().chain([(due, failed.index)]).min(),
            None => {}
        }
        if last.follow_up.is_none() {
            self.steps.push(due.map_or(Step::DenyReschedule(last.id), |due| Step::DelayReschedule(last.id, due)));
        }
        Need::Nothing
    }

    /// Counts in an allocation that fills its slot, and moves it to the job's present version if that would have
    /// started the same thing on its node. False if it must be replaced.
    pub fn keep(&mut self, group: &Group, alloc: &Alloc) -> bool {
        let Some(node) = self.node(alloc.node) else { return false };
        let current = alloc.job_index == self.job.job_index;
        let alike = || {
            self.state
                .versions()
                .get(alloc.job_index)
                .is_some_and(|old| self.job.spec.runs_like(&old.spec, &group.name))
        };
        let kept = current || (alike() && self.objection(group, node).is_none());
        self.crowding.count(&group.name, node, 1);
        self.steps.extend((kept && !current).then_some(Step::Update(alloc.id)));
        kept
    }
}
