//! The agent's redb file.

use drayman_agent::core::{Effects, Saved};
use drayman_events::Command;

#[derive(Default)]
pub struct Store {
    saved: Saved,
    pub outbox: Vec<(u64, Command)>,
}

impl Store {
    pub fn saved(&self) -> Saved {
        self.saved.clone()
    }

    /// Says whether there was anything to write. Answered reports go only then, so a restart may repeat some.
    pub fn commit(&mut self, effects: &Effects, acknowledged: u64) -> bool {
        if effects.has_nothing_to_store() {
            return false;
        }
        self.saved.commit(effects, acknowledged);
        self.outbox.retain(|(number, _)| *number > acknowledged);
        self.outbox.extend(effects.reports.iter().cloned());
        true
    }
}
