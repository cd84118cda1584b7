//! Holds the machines' processes against what the log says of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use drayman_agent::core::{Parting, RunId};
use drayman_events::{
    AllocId, Event, JobKey, Logged, NodeId, RestartCause, TaskName, TaskStopCause,
    job::{Group, JobKind, Task},
    record::Entry,
};

use super::{Check, Note, Scene};

#[derive(Default)]
pub struct Stops {
    /// What agents have given as the reason, each with the group as they had it.
    causes: BTreeMap<(AllocId, TaskName), Vec<(TaskStopCause, Group)>>,
    /// A log that has since been replaced had stopped or collected these.
    unwanted: BTreeSet<AllocId>,
    /// If the log lacks one of these, that is only because it was restored.
    unlisted: BTreeSet<AllocId>,
    /// A log that has since been replaced had these as ended.
    ended: BTreeSet<AllocId>,
}

impl Check for Stops {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        match note {
            Note::Stopping(_, task, why, group) => {
                self.causes.entry(task.clone()).or_default().push((why.clone(), Group::clone(group)));
            }
            Note::Halted(node, run, _) => {
                ensure!(self.may_stop(*node, run, scene), "{run} was signalled without a reason");
            }
            Note::Restored(..) => self.remember_wishes(scene),
            Note::Parted(node, parting @ (Parting::Left | Parting::Unreported)) => {
                let machine = &scene.cluster.world.machines[node];
                let ignores_system = machine.config.client.drain_on_shutdown.is_some_and(|it| it.ignore_system_jobs);
                let may_stay = |kind| ignores_system && kind == JobKind::System;
                let left = machine.running(scene.now()).find(|(_, run)| !may_stay(run.assignment.kind));
                ensure!(
                    left.is_none(),
                    "an agent parted as {parting:?}, and left {:?} running",
                    left.map(|(id, _)| id)
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn event(&mut self, logged: &Logged, _: &Entry, scene: &Scene) -> Result<()> {
        match &logged.event {
            Event::AllocCollected(it) => _ = self.unlisted.remove(&it.alloc),
            Event::JobCollected(it) => {
                scene
                    .state
                    .allocs_of(&JobKey::new(&it.namespace, &it.job))
                    .for_each(|it| _ = self.unlisted.remove(&it.id));
            }
            Event::AllocEnded(ended) => {
                ensure!(scene.processes(ended.node, ended.alloc) == 0, "{} has ended, but still runs", ended.alloc);
            }
            Event::NodeDrainCompleted(done) => {
                let drain = scene.state.nodes().get(done.node).and_then(|node| node.drain.as_ref());
                let ignores_system = drain.context("a node without a drain has completed one")?.spec.ignore_system;
                for alloc in scene.state.allocs().values().filter(|alloc| alloc.node == done.node) {
                    let may_stay = ignores_system && scene.state.kind_of(alloc) == Some(JobKind::System);
                    ensure!(alloc.has_ended() || may_stay, "a drain is complete, but {} has not ended", alloc.id);
                }
            }
            _ => {}
        }
        Ok(())
    }
}

impl Stops {
    fn may_stop(&self, node: NodeId, id: &RunId, scene: &Scene) -> bool {
        let (machine, alloc) = (scene.machine(node), id.alloc);
        let (run, runs) = (&machine.runs[id], machine.runs_of(alloc));
        let is_unwanted = self.unwanted.contains(&alloc)
            || scene.state.allocs().get(alloc).map_or(!self.unlisted.contains(&alloc), |alloc| alloc.stop.is_some());
        let runs_on = |chosen: &dyn Fn(&Task) -> bool| {
            runs.clone().any(|(id, run)| run.is_running(scene.now()) && chosen(run.task(id)))
        };
        let is_true = |(why, group): &(TaskStopCause, Group)| match why {
            TaskStopCause::Requested => is_unwanted,
            TaskStopCause::Forgotten => {
                let has_ended = scene.state.allocs().get(alloc).is_some_and(|it| it.has_ended());
                is_unwanted || has_ended || self.ended.contains(&alloc)
            }
            TaskStopCause::Evicted(_) => machine.evicted.contains(&alloc),
            TaskStopCause::AgentStopping => machine.was_shut_down,
            TaskStopCause::OutOfTime => machine.was_shut_down || machine.evicted.contains(&alloc),
            TaskStopCause::Disconnected => group.disconnect.is_some_and(|it| it.stop_on_client_after.is_some()),
            TaskStopCause::Restart(RestartCause::Operator) => machine.restarts_asked.contains_key(&alloc),
            TaskStopCause::Restart(RestartCause::Template) | TaskStopCause::Failed(_) => run.changes.0 > 0,
            TaskStopCause::Restart(RestartCause::Check(_)) => {
                let checks = group.declared_services().flat_map(|declared| &declared.service.checks);
                let limit = checks.filter_map(|check| Some(check.restart?.limit)).min();
                limit.is_some_and(|limit| runs.clone().any(|(_, run)| run.failed_checks >= limit))
            }
            TaskStopCause::SiblingFailed(name) => *name != id.task && !runs_on(&|task| task.name == *name),
            TaskStopCause::LeaderEnded(_) => group.tasks.iter().any(|it| it.leader) && !runs_on(&|task| task.leader),
            TaskStopCause::MainTasksEnded => !runs_on(&|task| !task.is_sidecar()),
        };
        self.causes.get(&(alloc, id.task.clone())).is_some_and(|causes| causes.iter().any(is_true))
    }

    /// An agent may still act on what the log that is being replaced has asked, but on nothing that the next one lacks.
    fn remember_wishes(&mut self, scene: &Scene) {
        let runs = scene.cluster.world.machines.values().flat_map(|machine| machine.runs.keys());
        let known: Vec<_> = runs.map(|run| run.alloc).chain(scene.state.allocs().values().map(|it| it.id)).collect();
        self.ended.extend(scene.state.allocs().values().filter(|it| it.has_ended()).map(|it| it.id));
        for id in known {
            match scene.state.allocs().get(id) {
                Some(alloc) if alloc.stop.is_none() => _ = self.unlisted.insert(id),
                None if self.unlisted.contains(&id) => {}
                Some(_) | None => _ = self.unwanted.insert(id),
            }
        }
    }
}
