//! Only far less important work is preempted, a move leaves no gap, and every rebalance ends.

use anyhow::{Context, Result, ensure};
use drayman_events::{Event, JobKey, Logged, StopReason, job::DiskHandover, record::Entry};

use super::{Check, Scene};

pub struct Displacement;

impl Check for Displacement {
    fn event(&mut self, logged: &Logged, _: &Entry, scene: &Scene) -> Result<()> {
        match &logged.event {
            Event::AllocPreempted(it) => {
                let priority = |key| scene.state.job(&key).map(|job| job.spec.priority).context("an unknown job");
                let low = priority(JobKey::new(&it.namespace, &it.job))?;
                let high = priority(JobKey::new(&it.by.namespace, &it.by.job))?;
                ensure!(high > low + 10, "{} of priority {low} was preempted for priority {high}", it.alloc);
            }
            Event::AllocStopRequested(stop) if stop.reason == StopReason::Rebalanced => {
                let original = scene.alloc(stop.alloc)?;
                let mut others = scene.state.allocs_of(&original.job).filter(|other| other.id != original.id);
                let is_served = others.any(|other| {
                    scene.slot(other) == scene.slot(original)
                        && other.created.index > original.created.index
                        && other.tasks.values().any(|task| task.started_at.is_some())
                });
                // Then the replacement waits for the disk.
                let migrates =
                    scene.state.group_of(original).is_some_and(|it| it.disk_handover == DiskHandover::Migrate);
                // The plan may have been on its way while the replacement was stopped, and collected.
                let is_untold = original.replaced_by.is_some_and(|id| scene.state.allocs().get(id).is_none());
                ensure!(
                    is_served || migrates || is_untold,
                    "{} was stopped before any replacement had started",
                    stop.alloc
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        let open =
            scene.state.evals().values().find(|eval| eval.rebalance.as_ref().is_some_and(|it| it.left.is_none()));
        ensure!(open.is_none(), "a rebalance has not ended: {open:?}");
        Ok(())
    }
}
