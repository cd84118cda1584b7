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
        Saved { waiting: self.outbox.iter().map(|(number, _)| *number).collect(), ..self.saved.clone() }
    }

    /// Says whether there was anything to write. Answered reports go only then, so a restart may repeat some.
    pub fn commit(&mut self, effects: &Effects, acknowledged: u64) -> bool {
        if effects.records.is_empty() && effects.reports.is_empty() && effects.dynamic_meta.is_none() {
            return false;
        }
        for (id, record) in &effects.records {
            match record {
                Some(record) => self.saved.records.insert(*id, record.clone()),
                None => self.saved.records.remove(id),
            };
        }
        self.outbox.retain(|(number, _)| *number > acknowledged);
        self.outbox.extend(effects.reports.iter().cloned());
        self.saved.reported = effects.reports.last().map_or(self.saved.reported, |(number, _)| *number);
        effects.dynamic_meta.iter().for_each(|meta| self.saved.dynamic_meta = meta.clone());
        true
    }
}
