//! The allocations that have run here and ended. Only their directories may be removed, and none of them runs again.

use std::collections::BTreeMap;

use drayman_events::{AllocId, Ending};
use serde::{Deserialize, Serialize};

use super::{Core, Steady};

/// How many are remembered once their directories are gone, in case a restored log lists them again.
const REMEMBERED: usize = 4096;

/// It is stored as JSON, so a field added later needs a default.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub at: Steady,
    pub ending: Ending,
    pub files: Files,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Files {
    Kept,
    /// A clean-up could not remove all of them.
    Remnant,
    Removed,
}

#[derive(Debug)]
pub(super) struct Ledger {
    entries: BTreeMap<AllocId, Finished>,
    pub changes: BTreeMap<AllocId, Option<Finished>>,
}

impl Ledger {
    pub fn resume(entries: BTreeMap<AllocId, Finished>) -> Self {
        Self { entries, changes: BTreeMap::new() }
    }

    pub fn get(&self, alloc: AllocId) -> Option<Finished> {
        self.entries.get(&alloc).copied()
    }

    pub fn set(&mut self, alloc: AllocId, finished: Finished) {
        if self.entries.insert(alloc, finished) != Some(finished) {
            self.changes.insert(alloc, Some(finished));
        }
    }

    fn forget_the_oldest(&mut self) {
        let removed = || self.entries.iter().filter(|(_, finished)| finished.files == Files::Removed);
        if removed().count() > REMEMBERED
            && let Some((&oldest, _)) = removed().min_by_key(|(_, finished)| finished.at)
        {
            self.entries.remove(&oldest);
            self.changes.insert(oldest, None);
        }
    }
}

impl Core {
    /// The allocations whose directories may be removed, in the order in which they ended.
    pub fn finished_allocs(&self) -> Vec<AllocId> {
        let entries = self.context.finished.entries.iter();
        let mut left: Vec<_> = entries.filter(|(_, finished)| finished.files != Files::Removed).collect();
        left.sort_by_key(|(_, finished)| finished.at);
        left.into_iter().map(|(id, _)| *id).collect()
    }

    /// `None` unless the allocation has run here and ended.
    pub fn files(&self, alloc: AllocId) -> Option<Files> {
        self.context.finished.get(alloc).map(|finished| finished.files)
    }

    /// A clean-up has been at the allocation's directory, and has left it so.
    pub fn cleaned(&mut self, alloc: AllocId, files: Files) {
        let ledger = &mut self.context.finished;
        let Some(finished) = ledger.get(alloc) else { return };
        ledger.set(alloc, Finished { files, ..finished });
        ledger.forget_the_oldest();
    }
}
