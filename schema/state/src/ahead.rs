//! A replay mostly waits for memory, one row at a time. Reading many rows in a tight loop overlaps those waits.

use std::hint::black_box;

use drayman_events::{AllocId, Logged, TaskChange};

use crate::{Alloc, State};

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
        for task in self.fetch_allocs_ahead(&allocs).iter().flat_map(|alloc| alloc.tasks.values()) {
            for (time, change) in &task.changes {
                black_box((*time, matches!(change, TaskChange::Started)));
            }
        }
    }

    /// Those of `ids` that exist, by now in the processor's cache.
    pub(crate) fn fetch_allocs_ahead(&self, ids: &[AllocId]) -> Vec<&Alloc> {
        let allocs = self.allocs.fetch_ahead(ids);
        // A row spans seven cache lines.
        for alloc in &allocs {
            black_box((alloc.id, alloc.job.id.len(), alloc.group.len(), alloc.modified.index, alloc.job_index));
            black_box((alloc.has_ended(), alloc.probation.is_some(), alloc.tasks.len(), alloc.slot));
        }
        for alloc in &allocs {
            black_box((alloc.stop.is_some(), alloc.replaced_by.is_some(), alloc.vacated.is_some()));
        }
        allocs
    }
}
