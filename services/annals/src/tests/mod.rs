mod agreement;
mod files;
mod screening;

use std::path::PathBuf;

use drayman_events::{Index, Logged, Timestamp, record::Entry};
use drayman_state::{Scope, State};
use drayman_story::MemoryAnnals;
use tempfile::TempDir;

use crate::{
    Indexer, Sizes,
    fixtures::{Fleet, Traffic},
};

const SMALL: Sizes =
    Sizes { volume_bytes: 16_000, snapshot_bytes: 3000, block_bytes: 600, page_bytes: 150, margin_events: 12 };

/// A log, and an index that follows it. The cursor counts entries.
struct Bench {
    traffic: Traffic,
    entries: Vec<Entry>,
    base: State,
    indexer: Indexer<usize>,
    folder: TempDir,
}

impl Bench {
    fn new(seed: u64) -> Self {
        let now = Timestamp::from_unix_nanos(1_800_000_000_000_000_000);
        let traffic = Traffic::new(Fleet { nodes: 4, jobs: 10, replicas: 2 }, seed, now);
        let folder = tempfile::tempdir().unwrap();
        let indexer = Indexer::open_with(folder.path().join("index"), SMALL).unwrap();
        Self { traffic, entries: Vec::new(), base: State::new(Scope::Everything), indexer, folder }
    }

    fn path(&self) -> PathBuf {
        self.folder.path().join("index")
    }

    fn events(&self) -> impl Iterator<Item = &Logged> {
        self.entries.iter().flat_map(|entry| &entry.events)
    }

    fn reference(&self) -> MemoryAnnals {
        let retained = self.events().filter(|logged| logged.index > self.base.index() || logged.event.is_audit());
        MemoryAnnals { base: self.base.clone(), events: retained.cloned().collect() }
    }

    fn grow(&mut self, entries: usize) {
        self.entries.extend(self.traffic.by_ref().take(entries));
        self.catch_up();
    }

    fn catch_up(&mut self) {
        let base = self.base.index();
        if self.indexer.cursor().is_none() {
            let audit: Vec<_> = self.reference().events.into_iter().filter(|logged| logged.index <= base).collect();
            self.indexer.begin_with(&self.base).unwrap();
            self.indexer.keep(&audit).unwrap();
        }
        for (number, entry) in self.entries.iter().enumerate().skip(self.indexer.cursor().copied().unwrap_or(0)) {
            self.indexer.append(entry.events.iter().filter(|logged| logged.index > base), number + 1).unwrap();
        }
    }

    fn expire(&mut self, index: Index) {
        let range = self.base.index().next()..=index;
        let events = self.entries.iter().flat_map(|entry| &entry.events);
        events.filter(|logged| range.contains(&logged.index)).for_each(|logged| self.base.evolve(logged));
        self.indexer.expire(index).unwrap();
    }

    /// As after SIGKILL, since an indexer does nothing when it is dropped. Gives the cursor that it found.
    fn restart(&mut self) -> Option<usize> {
        self.indexer = Indexer::open_with(self.path(), SMALL).unwrap();
        let cursor = self.indexer.cursor().copied();
        self.catch_up();
        cursor
    }
}
