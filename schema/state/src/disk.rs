//! Where a sticky disk is to be looked for. An allocation may be replaced before it has taken its forerunner's.

use drayman_events::{AllocId, event::AllocPlaced, job::DiskHandover};

use crate::{Alloc, State};

const MAX_EARLIER_DISKS: usize = 8;

impl Alloc {
    /// It then has whatever disk it was to get.
    pub fn has_started(&self) -> bool {
        self.tasks.values().any(|task| task.started_at.is_some())
    }

    /// The forerunners that may have its disk, newest first. Only their nodes know which does.
    pub fn disk_sources(&self) -> impl Iterator<Item = AllocId> {
        self.replaces.iter().chain(&self.earlier_disks).copied()
    }
}

impl State {
    /// See [`crate::Fortunes::earlier_disks`].
    pub(crate) fn earlier_disks(&self, placed: &AllocPlaced) -> Vec<AllocId> {
        let is_sticky = || {
            let group = self.versions.get(placed.job_index).and_then(|version| version.spec.group(&placed.group));
            group.is_some_and(|group| group.disk_handover != DiskHandover::Nothing)
        };
        let forerunner = placed.replaces.and_then(|id| self.allocs.get(id));
        let Some(forerunner) = forerunner.filter(|it| !it.has_started() && is_sticky()) else { return Vec::new() };
        let mut earlier: Vec<_> = forerunner.disk_sources().collect();
        // Either the recent ones have passed it on, or none has taken it from the oldest.
        if earlier.len() > MAX_EARLIER_DISKS {
            earlier.remove(earlier.len() - 2);
        }
        earlier
    }
}
