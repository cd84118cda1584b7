//! Holds deployments to their `update` blocks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use drayman_events::{Command, DeploymentId, Event, Index, Logged, Span, StopReason, record::Entry};
use drayman_state::{Alloc, Deployment, DeploymentStatus};

use super::{
    Check, Scene, Slot,
    pace::{passes_checks, running_since},
};

/// The slots whose running replica each deployment has stopped, and that have had no healthy one since.
#[derive(Clone, Default)]
pub struct Rollouts(BTreeMap<DeploymentId, BTreeSet<Slot>>);

impl Check for Rollouts {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn event(&mut self, logged: &Logged, entry: &Entry, scene: &Scene) -> Result<()> {
        let deployment = |id| scene.state.deployments().get(id).context("the deployment does not exist");
        match (&logged.event, scene.ledger.issued(entry.origin)) {
            (Event::AllocStopRequested(stop), Some(Command::Plan(plan))) if stop.reason == StopReason::JobChanged => {
                self.taken(scene.alloc(stop.alloc)?, plan.seen, scene)?;
            }
            // An original that has come back serves the slot again.
            (Event::AllocFound(it), _) => {
                let slot = scene.slot(scene.alloc(it.alloc)?);
                self.0.values_mut().for_each(|open| _ = open.remove(&slot));
            }
            (Event::AllocHealthy(it), command) => {
                let alloc = scene.alloc(it.alloc)?;
                self.0.entry(it.deployment).or_default().remove(&scene.slot(alloc));
                if matches!(command, Some(Command::TendDeployment { .. })) {
                    let group = scene.state.group_of(alloc).context("an allocation has no group")?;
                    let since = running_since(alloc, group).context("an allocation that does not run is healthy")?;
                    let policy =
                        group.update.filter(|it| it.health_check.is_some()).context("only an operator may judge it")?;
                    ensure!(
                        passes_checks(alloc, group),
                        "{} is healthy, although it has {:?}",
                        alloc.id,
                        alloc.services
                    );
                    ensure!(
                        since + policy.min_healthy_time <= scene.furthest_time(),
                        "{} is healthy too early",
                        alloc.id
                    );
                }
            }
            (Event::DeploymentSucceeded(it), Some(Command::TendDeployment { seen, .. })) => {
                let deployment = deployment(it.deployment)?;
                for alloc in scene.state.allocs_of(&deployment.job).filter(|alloc| alloc.modified.index <= *seen) {
                    // A node has told a restored log that it ran before this rollout began.
                    let is_older = alloc.was_recounted()
                        && alloc.job_index == deployment.job_index
                        && alloc.created.index < deployment.created.index;
                    let is_replica = !is_older && alloc.fills_slot() && scene.slot(alloc).node.is_none();
                    let is_done =
                        alloc.job_index == deployment.job_index && !alloc.is_canary && alloc.is_healthy() == Some(true);
                    ensure!(
                        is_done || !is_replica || !deployment.groups.contains_key(&alloc.group),
                        "it succeeded with {alloc:#?}"
                    );
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        for deployment in scene.state.deployments().values().filter(|it| it.status == DeploymentStatus::Running) {
            ensure!(may_wait(deployment, scene), "nothing holds up {deployment:#?}");
        }
        let is_stray = |alloc: &Alloc| {
            let active = scene.state.active_deployment(&alloc.job);
            alloc.fills_slot() && scene.slot(alloc).is_beside && !active.is_some_and(|it| alloc.is_in(it.id))
        };
        let stray = scene.state.allocs().values().find(|alloc| is_stray(alloc));
        ensure!(stray.is_none(), "a canary has outlived its deployment: {stray:#?}");
        Ok(())
    }
}

impl Rollouts {
    fn taken(&mut self, alloc: &Alloc, seen: Index, scene: &Scene) -> Result<()> {
        let Some(deployment) = scene.state.unfinished_deployment(&alloc.job) else { return Ok(()) };
        let Some(rollout) = deployment.groups.get(&alloc.group) else { return Ok(()) };
        ensure!(deployment.status == DeploymentStatus::Running, "{} was replaced under {deployment:#?}", alloc.id);
        let slot = scene.slot(alloc);
        // A system job's slots come and go with its nodes.
        if slot.node.is_some() {
            return Ok(());
        }
        ensure!(rollout.terms.canaries == 0 || rollout.promoted, "{} was replaced before a promotion", alloc.id);
        let is_sick = |group| alloc.is_healthy() == Some(false) && !passes_checks(alloc, group);
        let was_running =
            scene.state.group_of(alloc).is_some_and(|group| running_since(alloc, group).is_some() && !is_sick(group));
        let open = self.0.entry(deployment.id).or_default();
        open.insert(slot);
        let taken = open.iter().filter(|slot| slot.group == alloc.group).count();
        let may_go = taken <= rollout.policy.max_parallel as usize || !was_running || alloc.modified.index > seen;
        ensure!(may_go, "with {}, {taken} replicas are being replaced under {:?}", alloc.id, rollout.policy);
        Ok(())
    }
}

/// Only for a promotion, or where no deadline is set.
fn may_wait(deployment: &Deployment, scene: &Scene) -> bool {
    deployment.groups.values().any(|rollout| {
        let is_proven = |alloc: &&std::sync::Arc<Alloc>| {
            alloc.group == rollout.terms.group
                && alloc.is_canary
                && alloc.fills_slot()
                && alloc.is_healthy() == Some(true)
        };
        let canaries = scene.state.allocs_of(&deployment.job).filter(is_proven).count() as u32;
        let awaits_operator =
            !rollout.promoted && !rollout.policy.auto_promote && (1..=canaries).contains(&rollout.terms.canaries);
        awaits_operator || rollout.policy.progress_deadline == Span::ZERO
    })
}
