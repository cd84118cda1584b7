//! Matches the agent's records to the allocations in its slice.

use drayman_events::{AllocId, Command, Ending, StopReason, TaskStopCause, wire::SliceHead};
use drayman_state::{Alloc, Phase, slice::Slice};

use super::{AllocRecord, Assignment, Core, Notice, Now, alloc::Step, shutdown::Shutdown};

impl Core {
    /// Takes in what the cluster now wants of this node.
    pub fn follow(&mut self, slice: &Slice, now: Now) {
        self.follow_node(slice);
        for alloc in slice.allocs.values() {
            let known = self.records.get(&alloc.id).map(|record| record.assignment.job_index);
            if known != Some(alloc.job_index)
                && let Some(version) = slice.versions.get(&alloc.job_index)
                // A stand-in only repeats what the agents said.
                && !(known.is_some() && version.is_stand_in())
                && let Some(assignment) = Assignment::new(alloc, version)
            {
                self.assign(alloc, assignment, SliceHead { index: alloc.created.index, ..slice.head }, now);
            }
            if alloc.stop.is_some() && !self.records.contains_key(&alloc.id) {
                self.write_off(SliceHead { index: alloc.created.index, ..slice.head }, alloc.id, now);
            }
            self.follow_canary(alloc);
            if let Some(stop) = alloc.stop
                && let Some(mut step) = self.step(alloc.id, now)
            {
                step.stop(&TaskStopCause::Requested, stop.skip_shutdown_delay);
            }
        }
        self.written_off.retain(|id, _| slice.allocs.contains_key(id));
        self.unlisted.retain(|id| !slice.allocs.contains_key(id));
        for (id, record) in self.records.iter_mut().filter(|(id, _)| !slice.allocs.contains_key(id)) {
            let is_news = self.unlisted.insert(*id);
            if record.is_stopping() {
                continue;
            }
            // Otherwise the log may have gone backwards, or the relay may be behind.
            let is_past =
                |placed: SliceHead| placed.incarnation == slice.head.incarnation && placed.index <= slice.head.index;
            if slice.node.is_some() && record.placed.is_some_and(is_past) {
                self.context.say(Notice::AllocForgotten(*id));
                Step { id: *id, record, now, context: &mut self.context }.stop(&TaskStopCause::Forgotten, false);
            } else if is_news {
                self.context.say(Notice::AllocUnlisted(*id));
            }
        }
        self.slice = Some(slice.clone());
        self.note_listed();
    }

    /// A restored log may list ended work under a version that lacks its group, so that no record can be made of it.
    fn write_off(&mut self, placed: SliceHead, alloc: AllocId, now: Now) {
        if self.written_off.insert(alloc, placed) != Some(placed) {
            let ending = self.finished(alloc).map_or(Ending::Stopped, |finished| finished.ending);
            self.context.outbox.put(Command::ReportAllocEnded { alloc, at: now.wall, ending });
        }
    }

    fn assign(&mut self, alloc: &Alloc, assignment: Assignment, placed: SliceHead, now: Now) {
        let has_run = alloc.phase != Phase::Placed || !alloc.tasks.is_empty() || self.files(alloc.id).is_some();
        // A draining agent takes everything, but only to report it stopped.
        let takes_it = self.shutdown.as_ref().map_or(alloc.verdict.is_none(), Shutdown::drains);
        if let Some(record) = self.records.get_mut(&alloc.id) {
            // After a restore, work of a version that the log has lost is listed under another, only to be stopped.
            if alloc.was_recounted() && alloc.stop.is_some_and(|stop| stop.reason == StopReason::JobChanged) {
                return;
            }
            record.assignment = assignment.into();
        } else if has_run || alloc.stop.is_some() || takes_it {
            self.records.insert(alloc.id, AllocRecord::new(assignment, placed, now.steady));
            if has_run && let Some(mut step) = self.step(alloc.id, now) {
                step.disown(alloc);
            }
        } else {
            return;
        }
        self.context.changed.insert(alloc.id);
    }
}
