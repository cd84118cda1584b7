//! Work that finished on a silent node may be given out again, but not once the cluster knows of it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use drayman_events::{Command, Ending, Event, Exit, Index, record::Entry};

use super::{Check, Note, Scene, Slot};

/// The slots that have succeeded, each under a version of its job.
#[derive(Default)]
pub struct Batch(BTreeSet<(Index, Slot)>);

impl Check for Batch {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        let Note::Started(node, id) = note else { return Ok(()) };
        let runs = scene.cluster.world.machines[node].runs.iter();
        for (_, run) in runs.filter(|(other, _)| (other.alloc, &other.task) == (id.alloc, &id.task) && *other != id) {
            ensure!(!run.is_running(scene.now()), "{id} started beside an earlier run");
            let finished = matches!(run.end, Some((_, Exit::Code(0)))) && !run.was_signalled;
            ensure!(!finished, "{id} started, although an earlier run had finished");
        }
        Ok(())
    }

    fn accepted(&mut self, _: &Command, entry: &Entry, scene: &Scene) -> Result<()> {
        let work = |id| scene.alloc(id).map(|alloc| (alloc.job_index, scene.slot(alloc)));
        for logged in &entry.events {
            match &logged.event {
                Event::AllocEnded(ended) if ended.ending == Ending::Succeeded => _ = self.0.insert(work(ended.alloc)?),
                Event::AllocPlaced(placed) => {
                    ensure!(!self.0.contains(&work(placed.alloc)?), "{} repeats work that has succeeded", placed.alloc);
                }
                _ => {}
            }
        }
        Ok(())
    }
}
