//! The allocations that have run here and ended. Only their directories may be removed, and none of them runs again.

use std::collections::BTreeMap;

use drayman_events::{AllocId, Ending, Incarnation, Span, job::DiskHandover, recount::BatchSlot};
use serde::{Deserialize, Serialize};

use super::{AllocRecord, Core, Steady};

/// How many are remembered once their directories are gone, in case a restored log lists them again.
const REMEMBERED: usize = 4096;
/// How long routine clean-up leaves a sticky disk for a successor to take. No `reschedule` waits longer by default.
const DISK_RESERVATION: Span = Span::from_secs(2 * 3600);
/// How long a shutdown waits for a successor to ask for a migrating disk, or for more of it.
const HEIR_PATIENCE: Span = Span::from_secs(15);

/// It is stored as JSON, so a field added later needs a default.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finished {
    pub at: Steady,
    pub ending: Ending,
    pub files: Files,
    /// For batch work that ended by itself: the log that has been told so, and what it did. Any other log might run it
    /// again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub work: Option<(Incarnation, BatchSlot)>,
    /// Its disk is sticky, and no successor has taken it yet.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_heir: bool,
    /// It was to take over another's disk, and may have ended before it had.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_heir: bool,
    /// The size of its sticky disk, if it was evicted for using more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outgrown_mb: Option<u64>,
}

impl Finished {
    pub(super) fn new(record: &AllocRecord, at: Steady, ending: Ending) -> Self {
        let done = &record.assignment;
        let slot = BatchSlot {
            job: done.job.clone(),
            job_index: done.job_index,
            group: done.group.name.clone(),
            slot: done.slot,
        };
        let placed = record.placed.filter(|_| done.kind.runs_to_completion() && ending != Ending::Stopped);
        let awaits_heir = done.group.disk_handover != DiskHandover::Nothing;
        Self {
            at,
            ending,
            files: Files::Kept,
            work: placed.map(|placed| (placed.incarnation, slot)),
            awaits_heir,
            was_heir: done.forerunner.is_some(),
            outgrown_mb: (awaits_heir && record.outgrew_disk).then(|| done.group.resources().disk_mb),
        }
    }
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
    /// Until when another node is expected to ask for each disk.
    departures: BTreeMap<AllocId, Steady>,
}

impl Ledger {
    pub fn resume(entries: BTreeMap<AllocId, Finished>) -> Self {
        Self { entries, changes: BTreeMap::new(), departures: BTreeMap::new() }
    }

    pub fn expect_heir(&mut self, alloc: AllocId, now: Steady) {
        self.departures.retain(|_, until| now < *until);
        self.departures.insert(alloc, now + HEIR_PATIENCE);
    }

    /// When the last disk that is still to be fetched will be given up.
    pub fn heirs_expected_until(&self) -> Option<Steady> {
        let is_untaken = |alloc| self.entries.get(alloc).is_some_and(|it| it.awaits_heir && it.files == Files::Kept);
        self.departures.iter().filter(|(alloc, _)| is_untaken(*alloc)).map(|(_, until)| *until).max()
    }

    pub fn get(&self, alloc: AllocId) -> Option<Finished> {
        self.entries.get(&alloc).cloned()
    }

    pub fn set(&mut self, alloc: AllocId, finished: Finished) {
        if self.entries.insert(alloc, finished.clone()).as_ref() != Some(&finished) {
            self.changes.insert(alloc, Some(finished));
        }
    }

    /// The batch work that this log has yet to be told of. The caller tells it.
    pub fn take_untold(&mut self, log: Incarnation) -> Vec<(AllocId, Finished, BatchSlot)> {
        let mut untold = Vec::new();
        for (alloc, finished) in &mut self.entries {
            let Some((told, slot)) = finished.work.as_mut().filter(|(told, _)| *told != log) else { continue };
            *told = log;
            let slot = slot.clone();
            untold.push((*alloc, finished.clone(), slot));
            self.changes.insert(*alloc, Some(finished.clone()));
        }
        untold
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

    pub fn finished(&self, alloc: AllocId) -> Option<Finished> {
        self.context.finished.get(alloc)
    }

    /// Whether only a shortage or an operator may have its directory removed.
    pub fn is_disk_reserved(&self, alloc: AllocId, now: Steady) -> bool {
        self.context.finished.get(alloc).is_some_and(|it| it.awaits_heir && now < it.at + DISK_RESERVATION)
    }

    /// Another node is fetching the allocation's disk.
    pub fn handing_over(&mut self, alloc: AllocId, now: Steady) {
        self.context.finished.expect_heir(alloc, now);
    }

    /// Or else its successor has no use for it.
    pub fn handed_over(&mut self, alloc: AllocId) {
        if let Some(finished) = self.context.finished.get(alloc) {
            self.context.finished.set(alloc, Finished { awaits_heir: false, ..finished });
        }
    }

    /// A clean-up has been at the allocation's directory, and has left it so.
    pub fn cleaned(&mut self, alloc: AllocId, files: Files) {
        let ledger = &mut self.context.finished;
        let Some(finished) = ledger.get(alloc) else { return };
        ledger.set(alloc, Finished { files, ..finished });
        ledger.forget_the_oldest();
    }
}
