//! A replay mostly waits for memory, one row at a time. Reading many rows in a tight loop overlaps those waits.

use std::hint::black_box;

use drayman_events::{AllocId, JobKey, Logged, TaskChange};

use crate::{Alloc, Entity, State};

/// They must stay in the processor's cache until they are used.
pub(crate) const ROWS_FETCHED_AHEAD: usize = 128;

impl State {
    /// Brings the rows that `events` will change into the processor's cache. It has no other effect.
    pub(crate) fn fetch_ahead<'a>(&self, events: impl Iterator<Item = &'a Logged>) {
        let mut nodes = Vec::with_capacity(ROWS_FETCHED_AHEAD);
        let mut allocs = Vec::with_capacity(ROWS_FETCHED_AHEAD);
        events.map(|logged| logged.event.about()).for_each(|about| {
            if let Some((node, alloc)) = about.node.zip(about.alloc).filter(|(_, id)| allocs.last() != Some(id)) {
                nodes.push(node);
                allocs.push(alloc);
            }
        });
        for node in self.nodes.fetch_ahead(&nodes) {
            black_box(node.slice_index);
        }
        fetch_task_changes(&self.fetch_allocs_ahead(&allocs));
    }

    /// Like [`State::allocs_of`], and quicker for whoever reads them all.
    pub fn sweep_allocs_of<'a>(&'a self, key: &JobKey) -> impl Iterator<Item = &'a Alloc> + use<'a> {
        self.sweep(self.indexes.jobs.get(key).into_iter().flat_map(|job| &job.allocs))
    }

    pub(crate) fn sweep<'a>(&'a self, ids: impl Iterator<Item = &'a AllocId>) -> impl Iterator<Item = &'a Alloc> {
        batches(ids.copied()).flat_map(|ids| self.fetch_allocs_ahead(&ids))
    }

    /// Those of `ids` that exist, by now in the processor's cache.
    fn fetch_allocs_ahead(&self, ids: &[AllocId]) -> Vec<&Alloc> {
        let allocs = self.allocs.fetch_ahead(ids);
        fetch_rest(&allocs);
        allocs
    }
}

/// Gives `items` as they come, each with its entity in the processor's cache if that is an allocation.
pub fn fetched_ahead<T>(
    items: impl IntoIterator<Item = T>,
    entity_of: fn(&T) -> Option<&Entity>,
) -> impl Iterator<Item = T> {
    batches(items.into_iter()).flat_map(move |batch| {
        let entities = batch.iter().filter_map(entity_of);
        let allocs: Vec<&Alloc> =
            entities.filter_map(|it| if let Entity::Alloc(alloc) = it { Some(&**alloc) } else { None }).collect();
        fetch_rest(&allocs);
        fetch_task_changes(&allocs);
        batch
    })
}

fn batches<T>(mut items: impl Iterator<Item = T>) -> impl Iterator<Item = Vec<T>> {
    std::iter::from_fn(move || {
        Some(items.by_ref().take(ROWS_FETCHED_AHEAD).collect::<Vec<_>>()).filter(|it| !it.is_empty())
    })
}

/// A row spans five cache lines, and its fortunes four.
fn fetch_rest(allocs: &[&Alloc]) {
    for alloc in allocs {
        black_box((alloc.id, alloc.modified.index, alloc.job_index, alloc.slot));
        black_box((alloc.has_ended(), alloc.probation.is_some(), alloc.tasks.len()));
    }
    for alloc in allocs {
        black_box((alloc.stop.is_some(), alloc.replaced_by.is_some(), alloc.vacated.is_some(), alloc.eval));
    }
    allocs.iter().for_each(|alloc| _ = black_box((alloc.job.id.len(), alloc.resources)));
}

fn fetch_task_changes(allocs: &[&Alloc]) {
    for (time, change) in allocs.iter().flat_map(|alloc| alloc.tasks.values()).flat_map(|task| &task.changes) {
        black_box((*time, matches!(change, TaskChange::Started)));
    }
}
