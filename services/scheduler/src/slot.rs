//! What one slot needs: a replica number of a group, or for a job that runs everywhere, a group on one node.

use drayman_events::{AllocId, Departure, Ending, Index, NodeId, Step, StopReason, Timestamp, job::Group};
use drayman_state::{Alloc, FollowUp, Membership, Node, Phase, Stamp};

use crate::{draft::Draft, reschedule, rollout::Cast};

pub(crate) enum Need<'a> {
    /// Its work is done, or may not be tried again yet.
    Nothing,
    /// This fills it, though perhaps from an older version of the job, or on a draining node.
    Filled(&'a Alloc),
    /// Two copies must not overlap, so the successor waits until the old one has ended.
    MakingWay,
    Placement {
        replaces: Option<AllocId>,
        avoid: Option<NodeId>,
    },
}

/// Nothing may stay on it, and no drain is seeing to that, as when it was out of reach at the time.
pub(crate) fn is_expelled(node: &Node) -> bool {
    node.drain.is_none() && matches!(node.membership(), Membership::Removed(_) | Membership::Left(Departure::Unlisted))
}

impl<'a> Draft<'a> {
    /// Stops whatever is in a slot that is no longer wanted. A lost allocation stops when its node returns.
    pub fn clear_slot(&mut self, allocs: &[&'a Alloc], reason: StopReason) {
        self.judge(allocs, false);
        let reason = if self.job.stopped.is_some() { StopReason::JobStopped } else { reason };
        self.clearing |= allocs.iter().any(|alloc| !alloc.has_ended() && self.is_in_reach(alloc));
        allocs.iter().for_each(|alloc| self.stop(alloc, reason));
    }

    /// Settles the allocations that are or were in a wanted slot, and says what is left to do.
    pub fn tend_slot(&mut self, group: &Group, slot: u32, node: Option<NodeId>, allocs: &[&'a Alloc]) -> Need<'a> {
        self.judge(allocs, true);
        for alloc in allocs {
            if self.node(alloc.node).is_some_and(is_expelled) {
                self.stop(alloc, StopReason::Drain);
            }
        }
        let done = self.state.has_finished(self.job, &group.name, slot, node);
        let keeper = self.choose_keeper(allocs).filter(|_| !done);
        for other in allocs.iter().filter(|alloc| keeper.is_none_or(|keeper| keeper.id != alloc.id)) {
            self.retire(group, other, keeper, done);
        }
        if let Some(keeper) = keeper {
            self.steps.extend((!keeper.fills_slot()).then_some(Step::MarkFound(keeper.id)));
            return Need::Filled(keeper);
        }
        if done {
            return Need::Nothing;
        }
        if allocs.iter().any(|alloc| !alloc.has_ended() && self.is_stopping(alloc) && self.is_in_reach(alloc)) {
            return Need::MakingWay;
        }
        let unreplaced = allocs.iter().filter(|alloc| alloc.replaced_by.is_none());
        match unreplaced.max_by_key(|alloc| alloc.vacated.map_or(Index(u64::MAX), |vacated| vacated.index)) {
            None => Need::Placement { replaces: None, avoid: None },
            Some(last) => self.succeed(group, last),
        }
    }

    /// There is more than one to choose from when a silent node has returned, or a drain starts replacements first.
    fn choose_keeper(&self, allocs: &[&'a Alloc]) -> Option<&'a Alloc> {
        let newest = |test: &dyn Fn(&Alloc) -> bool| {
            let claimants =
                allocs.iter().filter(|alloc| !alloc.has_ended() && !self.is_stopping(alloc) && self.is_in_reach(alloc));
            claimants.filter(|alloc| test(alloc)).max_by_key(|alloc| alloc.created.index).copied()
        };
        match newest(&Alloc::fills_slot) {
            Some(holder) => newest(&|alloc| self.prefers_original(alloc, holder)).or(Some(holder)),
            None => newest(&|alloc| alloc.verdict.is_some() || self.drain_of(alloc).is_none()),
        }
    }

    /// Stops an allocation that is not the slot's keeper, as soon as that leaves no gap in service.
    fn retire(&mut self, group: &Group, other: &Alloc, keeper: Option<&Alloc>, done: bool) {
        let is_held_down = self.node(other.node).is_some_and(Node::is_held_down);
        if other.has_ended() || self.is_stopping(other) || !(self.is_in_reach(other) || is_held_down) {
            return;
        }
        let drain = self.drain_of(other);
        let is_handing_over = other.verdict.is_none() && other.replaced_by.is_some() && !is_held_down;
        let still_serves = match keeper
            .map(|keeper| (keeper.phase, keeper.healthy_at(self.state.group_of(keeper).unwrap_or(group))))
        {
            _ if done || drain.is_some_and(|drain| drain.is_overdue(self.now)) => false,
            None => true,
            Some((_, healthy_at)) if is_handing_over && healthy_at.is_none_or(|at| self.now < at) => {
                self.wake_at(healthy_at, other.modified.index);
                true
            }
            Some((phase, _)) => phase == Phase::Placed && other.phase == Phase::Running && drain.is_none(),
        };
        if still_serves {
            self.awaits_start = true;
            drain.into_iter().for_each(|drain| self.wake_at(drain.deadline_at, drain.started.index));
        } else if other.is_rebalanced() && other.verdict.is_none() && drain.is_none() {
            self.stop(other, StopReason::Rebalanced);
        } else {
            self.stop(other, if drain.is_some() { StopReason::Drain } else { StopReason::Replaced });
        }
    }

    fn succeed(&mut self, group: &Group, last: &Alloc) -> Need<'a> {
        let replace = Need::Placement { replaces: Some(last.id), avoid: None };
        let is_current = match self.cast_after(group, Some(last)) {
            Cast::Earlier(version) => last.job_index == version.job_index,
            Cast::Current | Cast::Canary => last.job_index == self.job.job_index,
        };
        match last.phase {
            Phase::Placed | Phase::Running if !self.may_give_up(last) => Need::Nothing,
            Phase::Ended { ending: Ending::Failed, recorded } if is_current && last.stop.is_none() => {
                self.retry(group, last, recorded)
            }
            Phase::Ended { .. } if is_current && self.may_run_only_once(group, last) => {
                self.steps.extend(last.follow_up.is_none().then_some(Step::DenyReschedule(last.id)));
                Need::Nothing
            }
            Phase::Ended { recorded, .. } if is_current && last.eviction.is_some() => {
                let delay = reschedule::delay_after_evictions(last.evictions_in_a_row());
                self.replace_when(Some(delay.map_or(self.now, |delay| recorded.time + delay)), last, recorded)
            }
            // Hooks with no task to serve are done once they have run.
            Phase::Ended { ending: Ending::Succeeded, .. }
                if is_current && last.stop.is_none() && group.tasks.iter().all(|task| task.lifecycle.is_some()) =>
            {
                Need::Nothing
            }
            // Nobody asked, so it may happen again at once: a leader task that finishes, an agent that gives up.
            Phase::Ended { recorded, .. } if is_current && last.stop.is_none() && last.verdict.is_none() => {
                match self.damped(last, recorded).filter(|due| *due > self.now) {
                    Some(due) => self.replace_when(Some(due), last, recorded),
                    None => replace,
                }
            }
            _ => replace,
        }
    }

    fn damped(&self, last: &Alloc, ended: Stamp) -> Option<Timestamp> {
        let forerunner = |alloc: &&Alloc| self.state.allocs().get(alloc.replaces?).map(AsRef::as_ref);
        let line = std::iter::successors(Some(last), forerunner);
        let replacements = line.take_while(|alloc| alloc.replaces.is_some() && alloc.job_index == last.job_index);
        reschedule::damped(replacements.map(|alloc| alloc.created.time), ended.time)
    }

    /// Batch work that was cut short starts from the beginning, which a job with no attempts has ruled out.
    pub fn may_run_only_once(&self, group: &Group, alloc: &Alloc) -> bool {
        self.job.spec.kind.runs_to_completion()
            && group.reschedule.is_some_and(|policy| !policy.unlimited && policy.attempts == 0)
            && alloc.tasks.values().any(|task| task.started_at.is_some())
            && alloc.is_wanted()
    }

    fn retry(&mut self, group: &Group, last: &Alloc, failed: Stamp) -> Need<'a> {
        let due = match (&group.reschedule, last.follow_up) {
            (_, Some(FollowUp::At(due))) => Some(due),
            (Some(_), Some(FollowUp::Never)) => None,
            (Some(policy), None) => reschedule::replace_at(policy, &last.reschedules, failed.time),
            // With no policy, it is tried again when somebody asks or when its node has been away.
            (None, _) => {
                let mut requests = self.state.evals_of(&last.job).filter(|eval| self.state.is_unmet_request(eval));
                let asked = requests.any(|eval| eval.created.index > last.modified.index);
                let returned = self.node(last.node).is_some_and(|node| node.liveness_changed.index > failed.index);
                (returned || (asked && last.follow_up.is_some())).then_some(self.now)
            }
        };
        self.replace_when(due, last, failed)
    }

    /// `None` is never.
    fn replace_when(&mut self, due: Option<Timestamp>, last: &Alloc, ended: Stamp) -> Need<'a> {
        if due.is_some_and(|due| due <= self.now) {
            return Need::Placement { replaces: Some(last.id), avoid: Some(last.node) };
        }
        self.wake_at(due, ended.index);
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
