//! Moves work off draining nodes: services at their `migrate` pace, batch work at the deadline, system jobs last.

use drayman_events::{
    Command, DrainPurpose, NodeId, StopReason,
    job::{DiskHandover, Group, JobKind},
};
use drayman_state::{Alloc, Drain, Health, State};

use crate::{
    draft::{Draft, Outcome},
    recruiter::{Recruiter, Vacancy},
};

impl<'a> Draft<'a> {
    pub fn drain_of(&self, alloc: &Alloc) -> Option<&'a Drain> {
        self.node(alloc.node)?.drain.as_ref()
    }

    /// Stops the allocation if its node's drain has no more time for it, and otherwise looks again when it has not.
    pub fn stop_if_due(&mut self, alloc: &Alloc) -> bool {
        let Some(drain) = self.drain_of(alloc) else { return false };
        let due = match self.job.spec.kind {
            JobKind::System => !drain.spec.ignore_system && self.state.to_drain(alloc.node, true).next().is_none(),
            JobKind::Service | JobKind::Batch | JobKind::Sysbatch => drain.is_overdue(self.now),
        };
        if due {
            self.stop(alloc, StopReason::Drain);
        } else if self.job.spec.kind != JobKind::System {
            self.wake_at(drain.deadline_at, drain.started.index);
        }
        due
    }
}

/// `replicas` are all that fill the group's slots, so the pace holds over every draining node together.
pub(crate) fn migrate<'a>(
    draft: &mut Draft<'a>,
    group: &Group,
    replicas: &[&'a Alloc],
    recruiter: &mut Recruiter<'a>,
    outcome: &mut Outcome,
) {
    if replicas.iter().all(|alloc| draft.drain_of(alloc).is_none()) {
        return;
    }
    let staying: Vec<_> = replicas.iter().filter(|alloc| !draft.stop_if_due(alloc)).collect();
    outcome.making_way |= staying.len() < replicas.len();
    let Some(policy) = group.migrate else { return };
    draft.awaits_start = true;

    // During a rollout, replicas differ in their tasks and checks.
    let state = draft.state;
    let own = |alloc: &Alloc| state.group_of(alloc).unwrap_or(group);
    let (mut unhealthy, mut stuck) = (group.count, 0);
    for alloc in &staying {
        match alloc.health(own(alloc), draft.now) {
            Health::Settled => unhealthy -= 1,
            Health::Unsettled(until) => draft.wake_at(until, alloc.modified.index),
        }
    }
    // One that has only just been found waits for the next look, when the state shows it.
    for alloc in staying.into_iter().filter(|alloc| alloc.fills_slot()) {
        let Some(drain) = draft.drain_of(alloc) else { continue };
        let afterwards = unhealthy + u32::from(alloc.health(own(alloc), draft.now) == Health::Settled);
        // Moving one that does not run takes nothing away.
        if afterwards > policy.max_parallel && alloc.healthy_at(own(alloc)).is_some() {
            continue;
        }
        // The successor of a migrating disk cannot start before its forerunner has ended.
        if !drain.spec.start_first || group.disk_handover == DiskHandover::Migrate {
            draft.stop(alloc, StopReason::Drain);
            outcome.making_way = true;
        } else if !start_replacement(draft, group, alloc, recruiter) {
            // It uses up no turn, since another replica may have somewhere to go.
            if stuck == 0 || afterwards + stuck <= policy.max_parallel {
                *outcome.missing.entry(group.name.clone()).or_default() += 1;
                stuck += 1;
            }
            continue;
        }
        unhealthy = afterwards;
    }
}

fn start_replacement<'a>(draft: &mut Draft<'a>, group: &Group, alloc: &Alloc, recruiter: &mut Recruiter<'a>) -> bool {
    let Some(node) = draft.node(alloc.node) else { return false };
    draft.crowding.count(&alloc.group, node, -1);
    let cast = draft.cast_after(group, Some(alloc));
    let is_placed = recruiter.fill(draft, Vacancy { slot: alloc.slot, cast, replaces: Some(alloc.id), avoid: None });
    if !is_placed {
        draft.crowding.count(&alloc.group, node, 1);
    }
    is_placed
}

/// A shutdown's drain is completed by its agent's leaving.
pub(crate) fn completion(state: &State, node: NodeId) -> Option<Command> {
    let drain = state.nodes().get(node)?.drain.as_ref().filter(|drain| drain.purpose != DrainPurpose::Shutdown)?;
    let is_empty = state.to_drain(node, drain.spec.ignore_system).next().is_none();
    is_empty.then_some(Command::CompleteDrain { node, started: drain.started.index })
}
