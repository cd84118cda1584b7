//! Carries out what the evictor decides.

use std::path::PathBuf;

use drayman_events::{AllocId, Command, Eviction, Grounds, Span, TaskStopCause, evictor::Tenant};

use super::{Core, Now};

const MEBIBYTE: u64 = 1 << 20;

impl Core {
    /// Only the first eviction of an allocation is reported. A later one can shorten its time, but never lengthen it.
    pub fn evict(&mut self, alloc: AllocId, eviction: Eviction, now: Now) {
        let Some(record) = self.records.get_mut(&alloc).filter(|record| !record.has_ended()) else { return };
        let grounds = eviction.grounds;
        let deadline = now.steady + if grounds.is_urgent() { Span::ZERO } else { self.max_grace };
        let earlier = record.evict_by;
        if earlier.is_some_and(|earlier| earlier <= deadline) {
            return;
        }
        record.evict_by = Some(deadline);
        record.outgrew_disk |= grounds == Grounds::EphemeralDisk;
        self.context.changed.insert(alloc);
        if earlier.is_none() {
            // However crowded the outbox is, an eviction comes with what led to it.
            self.release_held_reports();
            self.context.outbox.put(Command::ReportEviction { alloc, at: now.wall, eviction });
        }
        if let Some(mut step) = self.step(alloc, now) {
            step.stop(&TaskStopCause::Evicted(grounds), false);
        }
    }

    /// The allocations that have not ended, with their drivers' figures left for the shell to fill in.
    pub fn tenants(&self, directory: impl Fn(AllocId) -> PathBuf) -> Vec<Tenant> {
        let live = self.records.iter().filter(|(_, record)| record.end_report.is_none());
        live.map(|(id, record)| {
            let request = record.assignment.group.resources();
            Tenant {
                alloc: *id,
                priority: record.assignment.priority,
                stopping: record.is_stopping(),
                memory_request_bytes: request.memory_mb.saturating_mul(MEBIBYTE),
                disk_request_bytes: request.disk_mb.saturating_mul(MEBIBYTE),
                directory: directory(*id),
                driver_usage: None,
            }
        })
        .collect()
    }
}
