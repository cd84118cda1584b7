//! What a run must get before it starts: its artifacts, and its forerunner's disk. That takes time, and may fail.

use std::sync::Arc;

use drayman_agent::core::{Assignment, RunId, StartError};
use drayman_events::{Timestamp, job::DiskHandover};

use crate::world::Io;

pub struct Fetch {
    pub run: RunId,
    pub assignment: Arc<Assignment>,
    pub done_at: Timestamp,
    pub failure: Option<StartError>,
}

impl Fetch {
    /// `None` if the run needs nothing.
    pub fn begin(run: &RunId, assignment: &Arc<Assignment>, io: &mut Io) -> Option<Self> {
        let has_artifacts = !assignment.group.task(&run.task)?.artifacts.is_empty();
        let takes_disk = assignment.group.disk_handover == DiskHandover::Migrate && assignment.forerunner.is_some();
        if !(has_artifacts || (takes_disk && run.number == 1)) {
            return None;
        }
        let (now, is_full, world) = (io.now(), io.is_disk_full(), &mut *io.world);
        // A disk that cannot be had is done without.
        let fails = has_artifacts && (is_full || (!world.calm && world.dice.percent(20)));
        let failure = fails.then(|| StartError { message: "its download failed".to_owned(), transient: true });
        let done_at = now + world.dice.millis(1..=6000);
        Some(Self { run: run.clone(), assignment: assignment.clone(), done_at, failure })
    }
}
