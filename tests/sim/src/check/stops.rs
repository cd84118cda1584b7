//! Holds the machines' processes against what the log says of them.

use anyhow::{Context, Result, ensure};
use drayman_agent::core::{Parting, RunId};
use drayman_events::{
    Command, Event, Logged, NodeId, RestartCause, TaskChange, TaskStopCause, job::JobKind, record::Entry,
};

use super::{Check, Note, Scene};

pub struct Stops;

impl Check for Stops {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        match note {
            Note::Halted(node, run) => ensure!(may_stop(*node, run, scene), "{run} was signalled without a reason"),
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

fn may_stop(node: NodeId, run: &RunId, scene: &Scene) -> bool {
    let machine = &scene.cluster.world.machines[&node];
    let group = &machine.runs[run].assignment.group;
    // The cause is in the log, or on its way there.
    let told = |cause: fn(&TaskStopCause) -> bool| {
        scene.ledger.commands().chain(machine.store.outbox.iter().map(|(_, report)| report)).any(|command| {
            matches!(command, Command::ReportTask { alloc, change: TaskChange::Stopping { why, .. }, .. }
                if *alloc == run.alloc && cause(why))
        })
    };
    let is_unwanted = scene.state.allocs().get(run.alloc).is_none_or(|alloc| alloc.stop.is_some());
    let stops_alone = group.disconnect.is_some_and(|policy| policy.stop_on_client_after.is_some());
    is_unwanted
        || machine.evicted.contains(&run.alloc)
        || (machine.was_shut_down && told(|why| *why == TaskStopCause::AgentStopping))
        || told(|why| *why == TaskStopCause::Restart(RestartCause::Operator))
        || (stops_alone && told(|why| *why == TaskStopCause::Disconnected))
        || (group.tasks.len() > 1 && told(|why| matches!(why, TaskStopCause::SiblingFailed(_))))
}
