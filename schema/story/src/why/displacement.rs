//! Preemptions, from both sides, and a rebalance's moves.

use drayman_events::{Event, JobKey, NodeId, Preemptor, StopReason};
use drayman_state::Alloc;

use super::inquiry::{Found, Inquiry};
use crate::{
    Subject,
    sentence::{job_called, parts::preemptor},
};

/// Of the last on a node before a placement.
const PREEMPTIONS_READ: usize = 32;

impl Inquiry<'_> {
    /// Follows the victim's name.
    pub fn preempted(&self, node: NodeId, by: &Preemptor) -> String {
        format!("was preempted on {} for {}", self.node(node), preemptor(by))
    }

    /// Finds those that gave up their room for it.
    pub fn tell_of_victims(&mut self, alloc: &Alloc) -> Found<()> {
        let node = Subject::Node(alloc.node);
        for logged in self.recent(&node, &["AllocPreempted"], alloc.created.index, PREEMPTIONS_READ)? {
            if let Event::AllocPreempted(it) = &logged.event
                && it.by.alloc == alloc.id
            {
                self.cite(&logged);
                let (id, victim) = (alloc.id.short(), it.alloc.short());
                let job = job_called(&JobKey::new(&it.namespace, &it.job));
                self.find(alloc, format!("Allocation {id} preempted {victim} of {job}, of priority {}.", it.priority));
            }
        }
        Ok(())
    }

    /// Follows "because".
    pub fn rebalanced(&mut self, alloc: &Alloc) -> Found<String> {
        let logged = alloc.moved.map(|index| self.cite_index(index)).transpose()?.flatten();
        let Some((logged, Event::AllocMoveStarted(moved))) = logged.as_ref().map(|it| (it, &it.event)) else {
            return Ok(StopReason::Rebalanced.to_string());
        };
        let request = self.cause(logged)?.inspect(|request| self.cite(request));
        let who = request.map_or_else(|| "somebody".to_owned(), |request| self.who(&request.actor));
        Ok(format!("{who} rebalanced its job, and it no longer met: {}", moved.misfit))
    }
}
