//! Work that finished on a silent node may be given out again, but not once the cluster knows of it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use drayman_events::{Command, Ending, Event, Exit, Index, record::Entry};
use drayman_state::State;

use super::{Check, Note, Scene, Slot, placement::is_recount};
use crate::net::Addr;

/// The slots that have succeeded, each under a version of its job.
#[derive(Clone, Default)]
pub struct Batch(BTreeSet<(Index, Slot)>);

impl Check for Batch {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        let Note::Started(node, id) = note else { return Ok(()) };
        let (machine, clock) = (scene.machine(*node), &scene.cluster.world.clocks[Addr::Agent(*node)]);
        let is_asked_for = machine.restarts_asked.get(&id.alloc) == Some(&true);
        for (_, run) in machine.runs_of(id.alloc).filter(|(other, _)| other.task == id.task && *other != id) {
            ensure!(!run.is_running(scene.now()), "{id} started beside an earlier run");
            // Only the wall clock can say whether an exit came before a signal.
            let finished = matches!(run.end, Some((at, Exit::Code(0))) if !clock.has_stepped_since(at));
            ensure!(
                !finished || run.was_signalled || is_asked_for,
                "{id} started, although an earlier run had finished"
            );
        }
        Ok(())
    }

    fn accepted(&mut self, _: &Command, entry: &Entry, scene: &Scene) -> Result<()> {
        let work = |id| scene.alloc(id).map(|alloc| (alloc.job_index, scene.slot(alloc)));
        for logged in &entry.events {
            match &logged.event {
                Event::AllocEnded(ended) if ended.ending == Ending::Succeeded => _ = self.0.insert(work(ended.alloc)?),
                Event::AllocPlaced(placed) if !is_recount(logged) => {
                    ensure!(!self.0.contains(&work(placed.alloc)?), "{} repeats work that has succeeded", placed.alloc);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub fn finishes_work(event: &Event, state: &State) -> bool {
    let Event::AllocEnded(ended) = event else { return false };
    let kind = state.allocs().get(ended.alloc).and_then(|alloc| state.kind_of(alloc));
    ended.ending == Ending::Succeeded && kind.is_some_and(|kind| kind.runs_to_completion())
}
