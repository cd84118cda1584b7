//! Holds the order of an allocation's processes against its tasks' `lifecycle` blocks.

use anyhow::{Result, ensure};
use drayman_agent::core::{Halt, RunId};
use drayman_events::{
    Exit,
    job::{Hook, Task},
};

use super::{Check, Note, Scene};
use crate::node::{Machine, Run};

pub struct Hooks;

impl Check for Hooks {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        match note {
            Note::Started(node, id) => check_start(scene.machine(*node), id, scene),
            Note::Halted(node, id, Halt::Signal) => check_signal(scene.machine(*node), id, scene),
            _ => Ok(()),
        }
    }
}

fn check_start(machine: &Machine, id: &RunId, scene: &Scene) -> Result<()> {
    let (run, now) = (&machine.runs[id], scene.now());
    for other in &run.assignment.group.tasks {
        let has =
            |what: &dyn Fn(&Run) -> bool| machine.runs_of(id.alloc).any(|(id, run)| id.task == other.name && what(run));
        let is_in_order = match (other.hook(), run.task(id).hook()) {
            (Some(Hook::Prestart), None) if !other.is_sidecar() => {
                has(&|run| matches!(run.end, Some((at, Exit::Code(0))) if at <= now))
            }
            (Some(Hook::Prestart), None) | (None, Some(Hook::Poststart)) => has(&|_| true),
            (_, Some(Hook::Poststop)) => other.is_poststop() || !has(&|run| run.is_running(now)),
            _ => true,
        };
        ensure!(is_in_order, "{id} started without waiting for {}", other.name);
    }
    Ok(())
}

/// The leader goes first and sidecars last, unless an eviction leaves no time for that.
fn check_signal(machine: &Machine, id: &RunId, scene: &Scene) -> Result<()> {
    let turn = |task: &Task| (task.is_poststop(), task.is_sidecar(), !task.leader);
    let (own, is_evicted) = (turn(machine.runs[id].task(id)), machine.evicted.contains(&id.alloc));
    let mut stopping = machine.runs_of(id.alloc).filter(|(_, run)| run.is_running(scene.now()) && run.was_signalled);
    let earlier = stopping.find(|(other, run)| turn(run.task(other)) < own).map(|(other, _)| other);
    ensure!(earlier.is_none() || is_evicted, "{id} was signalled before {earlier:?} had ended");
    Ok(())
}
