//! The agent's redb file.

use drayman_agent::core::{Effects, Saved};
use drayman_events::{AllocId, Command};

#[derive(Default)]
pub struct Store {
    pub saved: Saved,
    pub outbox: Vec<(u64, Command)>,
    /// The agent was asked for these since its last commit.
    pub unstored_evictions: Vec<AllocId>,
}

impl Store {
    /// Answered reports go only at a commit, so a restart may repeat some.
    pub fn commit(&mut self, effects: &Effects, acknowledged: u64) {
        self.unstored_evictions.clear();
        self.saved.commit(effects, acknowledged);
        self.outbox.retain(|(number, _)| *number > acknowledged);
        self.outbox.extend(effects.reports.iter().cloned());
    }
}
