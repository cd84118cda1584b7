//! What is made of allocations whose node is out of reach, by their group's `disconnect` block.

use drayman_events::{
    Step, Timestamp,
    job::{DisconnectPolicy, Reconcile},
};
use drayman_state::{Alloc, Liveness, Phase, Verdict};

use crate::draft::Draft;

impl Draft<'_> {
    pub fn is_in_reach(&self, alloc: &Alloc) -> bool {
        self.node(alloc.node).is_some_and(|node| node.is_ready())
    }

    fn policy(&self, alloc: &Alloc) -> Option<DisconnectPolicy> {
        self.state.group_of(alloc)?.disconnect
    }

    /// The verdict that is due now. `wanted` is false if its slot is gone.
    fn verdict(&self, alloc: &Alloc, wanted: bool) -> Verdict {
        let node = self.node(alloc.node).filter(|node| node.removal.is_none() && alloc.verdict != Some(Verdict::Lost));
        let Some(node) = node else { return Verdict::Lost };
        // An order to move that it cannot hear does not end a wait without end: it may still be running.
        let is_awaited = alloc.stop.is_none() || (alloc.is_wanted() && alloc.verdict == Some(Verdict::Unknown(None)));
        let policy = self.policy(alloc).filter(|_| wanted && is_awaited);
        let window = policy.and_then(|policy| policy.lost_after).map(|window| node.liveness_changed.time + window);
        match (&node.liveness, alloc.verdict) {
            // The node left in good order, so this is no silence.
            (Liveness::Ready, _) => Verdict::Unknown(None),
            _ if policy.is_some_and(|policy| !policy.replace) => Verdict::Unknown(None),
            (Liveness::Disconnected { .. }, Some(Verdict::Unknown(Some(until))))
                if policy.is_some() && self.now < until =>
            {
                Verdict::Unknown(Some(until))
            }
            (Liveness::Disconnected { .. }, None) if window.is_some_and(|until| self.now < until) => {
                Verdict::Unknown(window)
            }
            _ => Verdict::Lost,
        }
    }

    /// Gives each allocation that is out of reach its verdict.
    pub fn judge(&mut self, allocs: &[&Alloc], wanted: bool) {
        for alloc in allocs.iter().filter(|alloc| !alloc.has_ended()) {
            if self.is_in_reach(alloc) {
                continue;
            }
            let verdict = self.verdict(alloc, wanted);
            match (alloc.verdict, verdict) {
                (None | Some(Verdict::Unknown(_)), Verdict::Lost) => self.steps.push(Step::MarkLost(alloc.id)),
                (None, Verdict::Unknown(until)) => self.steps.push(Step::MarkUnknown(alloc.id, until)),
                (Some(_), _) => {}
            }
            if let Verdict::Unknown(until) = verdict {
                self.wake_at(until, alloc.modified.index);
            }
        }
    }

    /// Whether a silent allocation may be replaced yet.
    pub fn may_give_up(&mut self, alloc: &Alloc) -> bool {
        let Some(policy) = self.policy(alloc) else { return true };
        if !policy.replace && self.verdict(alloc, true) != Verdict::Lost {
            return false;
        }
        // Its agent will have stopped it by then, so the two cannot overlap.
        let silent_since = alloc.vacated.map_or(self.now, |vacated| vacated.time);
        let stopped_by = policy.stop_on_client_after.map(|after| silent_since + after).filter(|by| *by > self.now);
        self.wake_at(stopped_by, alloc.modified.index);
        stopped_by.is_none()
    }

    /// Whether an allocation that is back stays, and its replacement goes.
    pub fn prefers_original(&self, original: &Alloc, replacement: &Alloc) -> bool {
        let is_fit = matches!(original.verdict, Some(Verdict::Unknown(_)))
            && original.phase == Phase::Running
            && original.job_index == replacement.job_index
            && self.node(original.node).is_some_and(|node| node.drain.is_none());
        let since =
            |alloc: &Alloc| -> Option<Timestamp> { alloc.tasks.values().filter_map(|task| task.running_since).min() };
        match self.policy(original).filter(|_| is_fit).map(|policy| policy.reconcile) {
            None | Some(Reconcile::KeepReplacement) => false,
            Some(Reconcile::KeepOriginal | Reconcile::BestScore) => true,
            Some(Reconcile::LongestRunning) => {
                since(original).is_some_and(|ours| since(replacement).is_none_or(|theirs| ours <= theirs))
            }
        }
    }
}
