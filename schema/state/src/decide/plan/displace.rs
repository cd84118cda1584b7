//! The steps that take work off a node that could keep it: preemptions, and a rebalance's moves.

use drayman_events::{AllocId, Misfit, Placement, Preemptor, event::JobRebalanceEnded};

use super::{Check, Refusal, require};
use crate::{Eval, Rebalance};

impl<'a> Check<'a> {
    pub(super) fn preempt(&mut self, victim: AllocId, successor: AllocId) -> Result<(), Refusal> {
        let (alloc, job) = (self.state.allocs.get(victim).ok_or(Refusal::NoSuchAlloc(victim))?, &self.job.spec);
        // Its room comes free anyway.
        if alloc.has_ended() || alloc.stop.is_some() || self.so_far.vacated.contains_key(&victim) {
            return Ok(());
        }
        let priority = self.state.priority_as_victim(alloc, job).filter(|_| self.state.may_preempt(job));
        let priority = priority.ok_or(Refusal::AllocState(victim, "may not be preempted by this job"))?;
        let node = self.state.node(alloc.node)?;
        if let Some(filter) = node.closed_to_work() {
            return Err(Refusal::NodeUnfit(node.id, filter));
        }
        let by = Preemptor {
            alloc: successor,
            namespace: job.namespace.clone(),
            job: job.id.clone(),
            priority: job.priority,
        };
        let (name, group) = (node.profile.name.clone(), alloc.group.clone());
        let preempted = of_alloc!(alloc, AllocPreempted { name, group, slot: alloc.slot, priority, by });
        self.so_far.vacated.insert(victim, self.out.because(self.cause, preempted));
        Ok(())
    }

    fn rebalance(&self) -> Result<(&'a Eval, &'a Rebalance), Refusal> {
        let eval = self.state.rebalancing(self.key).ok_or(Refusal::StalePlan)?;
        Ok((eval, eval.open_rebalance().ok_or(Refusal::StalePlan)?))
    }

    pub(super) fn start_move(&mut self, placement: Placement, misfit: Misfit) -> Result<(), Refusal> {
        let (eval, rebalance) = self.rebalance()?;
        let old = self.alloc(placement.replaces.ok_or(Refusal::AllocState(placement.alloc, "replaces nothing"))?)?;
        let is_there = old.fills_slot() && !self.so_far.vacated.contains_key(&old.id);
        require(is_there && rebalance.may_move(old), old, "is not to be moved")?;
        let started = self.out.because(rebalance.started, of_alloc!(old, AllocMoveStarted { eval: eval.id, misfit }));
        self.so_far.vacated.insert(old.id, started);
        self.place(placement, self.job, false)
    }

    pub(super) fn end_rebalance(&mut self, left: u32) -> Result<(), Refusal> {
        let (eval, rebalance) = self.rebalance()?;
        let (namespace, job) = (self.key.namespace.clone(), self.key.id.clone());
        self.out.because(rebalance.started, JobRebalanceEnded { namespace, job, eval: eval.id, left });
        Ok(())
    }
}
