//! A replay mostly waits for memory, one row at a time. Reading many rows in a tight loop overlaps those waits.

use std::{hint::black_box, sync::Arc};

use drayman_events::record::Entry;

use crate::State;

impl State {
    /// Brings the rows that `entries` will change into the processor's cache. It has no other effect.
    pub(crate) fn fetch_ahead(&self, entries: &[Entry]) {
        let events = entries.iter().flat_map(|entry| &entry.events).map(|logged| logged.event.about());
        let (mut nodes, mut allocs): (Vec<_>, Vec<_>) = events.filter_map(|it| it.node.zip(it.alloc)).unzip();
        nodes.dedup();
        allocs.dedup();
        let nodes: Vec<_> = nodes.iter().filter_map(|id| self.nodes.get(id)).collect();
        let allocs: Vec<_> = allocs.iter().filter_map(|id| self.allocs.get(id)).collect();
        for node in nodes {
            black_box((Arc::strong_count(node), node.slice_index));
        }
        for alloc in &allocs {
            black_box((Arc::strong_count(alloc), alloc.id, alloc.job.id.len(), alloc.ports.len(), alloc.modified));
            black_box((alloc.stop, alloc.phase, alloc.verdict, alloc.vacated, alloc.tasks.len()));
        }
        for task in allocs.iter().flat_map(|alloc| alloc.tasks.values()) {
            black_box(task.changes.last().map(|(time, _)| *time));
        }
    }
}
