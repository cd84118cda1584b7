//! Counts the replicas that drains have taken and that are not yet made good, over all nodes together.
//!
//! Failures are left out, since the scheduler may not have heard of one when it plans.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use drayman_events::{
    Command, Ending, Event, Index, Logged, Step, StopReason, Timestamp,
    job::{CheckStatus, Group, JobKind, MigratePolicy},
    record::Entry,
};
use drayman_state::Alloc;

use super::{Check, Scene, Slot};

#[derive(Clone, Default)]
pub struct Pace(BTreeMap<Slot, Move>);

#[derive(Clone)]
struct Move {
    began: Index,
    job_index: Index,
}

impl Check for Pace {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn event(&mut self, logged: &Logged, entry: &Entry, scene: &Scene) -> Result<()> {
        self.0.retain(|slot, moving| !moving.is_over(slot, scene.furthest_time(), scene));
        let taken = match &logged.event {
            Event::AllocStopRequested(stop) if stop.reason == StopReason::Drain => Some(stop.alloc),
            Event::AllocPlaced(placed) => placed.replaces,
            _ => None,
        };
        let (Some(taken), Some(issued)) = (taken, scene.ledger.issued(entry.origin)) else { return Ok(()) };
        let (Command::Plan(plan), alloc) = (issued, scene.alloc(taken)?) else { return Ok(()) };
        let slot = scene.slot(alloc);
        let Some((group, policy)) = group_of(&slot, scene) else { return Ok(()) };
        let drain = scene.state.nodes().get(alloc.node).and_then(|node| node.drain.as_ref());
        let is_paced = drain.is_some_and(|drain| {
            drain.started.index <= plan.seen && drain.deadline_at.is_none_or(|at| scene.furthest_time() < at)
        });

        let group = scene.state.group_of(alloc).unwrap_or(group);
        let was_serving =
            alloc.fills_slot() && alloc.modified.index <= plan.seen && running_since(alloc, group).is_some();
        let was_serving = was_serving && (alloc.replaces.is_none() || passes_checks(alloc, group));
        // An original that has come back takes the slot over at once, so nothing is taken away.
        let is_surplus = plan.steps.iter().any(
            |step| matches!(step, Step::MarkFound(id) if scene.alloc(*id).is_ok_and(|found| scene.slot(found) == slot)),
        );
        if is_paced && was_serving && !is_surplus && !slot.is_beside {
            self.0.insert(slot.clone(), Move { began: logged.index, job_index: plan.job_index });
            let moving = self.0.keys().filter(|other| (&other.job, &other.group) == (&slot.job, &slot.group)).count();
            ensure!(
                moving <= policy.max_parallel as usize,
                "with {taken}, {moving} replicas are moving under {policy:?}"
            );
        }
        Ok(())
    }
}

impl Move {
    fn is_over(&self, slot: &Slot, now: Timestamp, scene: &Scene) -> bool {
        let is_current = scene.state.job(&slot.job).is_some_and(|job| job.job_index == self.job_index);
        let Some((group, policy)) = group_of(slot, scene).filter(|_| is_current) else { return true };
        let ends_it = |alloc: &Alloc| {
            if alloc.created.index < self.began {
                return alloc.fills_slot();
            }
            let group = scene.state.group_of(alloc).unwrap_or(group);
            let policy = group.migrate.unwrap_or(policy);
            let is_proven = |since| alloc.replaces.is_none() || since + policy.min_healthy_time <= now;
            let has_failed = alloc
                .tasks
                .values()
                .any(|task| task.started_at.is_some() && !task.running && task.ending != Some(Ending::Succeeded));
            running_since(alloc, group).is_some_and(is_proven)
                || has_failed
                || alloc.created.time + policy.healthy_deadline <= now
        };
        scene.state.allocs_of(&slot.job).any(|alloc| scene.slot(alloc) == *slot && ends_it(alloc))
    }
}

fn group_of<'a>(slot: &Slot, scene: &Scene<'a>) -> Option<(&'a Group, MigratePolicy)> {
    // Nothing of a stand-in is ever made good, so there is no pace to keep.
    let group = scene.state.job(&slot.job).filter(|job| !job.is_stand_in())?.spec.group(&slot.group)?;
    Some((group, group.migrate?))
}

pub fn running_since(alloc: &Alloc, group: &Group) -> Option<Timestamp> {
    if alloc.tasks.values().any(|task| task.ending == Some(Ending::Failed)) {
        return None;
    }
    let mut starts = group
        .tasks
        .iter()
        .filter(|task| !task.runs_once(JobKind::Service))
        .map(|task| alloc.tasks.get(&task.name)?.running_since);
    starts.try_fold(Timestamp::default(), |latest, start| Some(latest.max(start?)))
}

pub fn passes_checks(alloc: &Alloc, group: &Group) -> bool {
    let health = |key: &str| alloc.registration(key)?.instance.health;
    group.declared_services().all(|declared| health(&declared.key) == Some(CheckStatus::Passing))
}
