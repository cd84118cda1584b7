//! Every command that was sent, and what became of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use drayman_events::{Command, Index, Origin, Refused, Sender, record::Entry};

use super::Note;

/// Each command's last event, and its refusal.
pub type Recorded = BTreeMap<(Sender, u64), (Option<Index>, Option<Refused>)>;

#[derive(Default)]
pub struct Ledger {
    issued: BTreeMap<(Sender, u64), Command>,
    pub recorded: Recorded,
    /// By the logs that restores have replaced. Their answers may still be on their way.
    replaced: Vec<Recorded>,
}

impl Ledger {
    /// `None` for a recorder's own claim.
    pub fn issued(&self, origin: Origin) -> Option<&Command> {
        self.issued.get(&(origin.sender, origin.number))
    }

    pub fn restore(&mut self, recorded: Recorded) {
        self.replaced.push(std::mem::replace(&mut self.recorded, recorded));
    }

    pub fn record(&mut self, entry: &Entry) -> Result<()> {
        let outcome = (entry.events.last().map(|logged| logged.index), entry.refused.clone());
        let earlier = self.recorded.insert((entry.origin.sender, entry.origin.number), outcome);
        ensure!(earlier.is_none(), "command {} is in the log twice", entry.origin);
        Ok(())
    }

    pub fn note(&mut self, note: &Note) -> Result<()> {
        match note {
            Note::Issued(origin, command) => {
                let first = self.issued.entry((origin.sender, origin.number)).or_insert_with(|| command.clone());
                ensure!(first == command, "two commands have the number {origin}");
            }
            Note::Answered(origin, answer) => {
                let key = (origin.sender, origin.number);
                let mut earlier = self.replaced.iter().filter_map(|recorded| recorded.get(&key));
                let earlier = earlier.find(|(last, refused)| *refused == answer.refused && *last <= Some(answer.index));
                let recorded = earlier.or(self.recorded.get(&key));
                // A restored log that has a later command takes it for a repeat, as it is.
                if recorded.is_none() && self.replaced.iter().any(|recorded| recorded.contains_key(&key)) {
                    return Ok(());
                }
                let (last, refused) =
                    recorded.with_context(|| format!("{origin} was answered, but is not in the log"))?;
                ensure!(*refused == answer.refused, "{origin} was answered {answer:?}, but the log says {refused:?}");
                ensure!(*last <= Some(answer.index), "the answer to {origin} names an index before its events");
            }
            _ => {}
        }
        Ok(())
    }
}
