//! The files that make up a history at one moment.

use std::{
    io,
    sync::{Arc, PoisonError, RwLock, atomic::AtomicBool},
};

use drayman_events::{Index, NodeId};
use drayman_state::Stamp;

use crate::{
    Sizes,
    folder::{Folder, Manifest},
    snapshot::Snapshot,
    states::States,
    volume::{Names, Volume},
};

/// Loading looks at each of them for every row.
const MOST_CHANGES: usize = 16;

/// Every list is oldest first.
#[derive(Debug, Clone, Default)]
pub struct Shelf {
    /// The audit events up to the base.
    pub kept: Vec<Arc<Volume>>,
    /// No events, but the keys and names of what the base holds. `None` until something has expired.
    pub inherited: Option<Arc<Volume>>,
    /// Every event after the base.
    pub volumes: Vec<Arc<Volume>>,
    /// The first is the base, if there is one.
    pub snapshots: Vec<Arc<Snapshot>>,
    pub names: Arc<RwLock<Names>>,
    pub states: Arc<States>,
    pub damaged: Arc<AtomicBool>,
    pub sizes: Sizes,
}

impl Shelf {
    pub fn open<C>(folder: &Folder, manifest: &Manifest<C>, sizes: Sizes) -> io::Result<Self> {
        let volume = |label: &_| Volume::open(folder.open(*label)?, *label).map(Arc::new);
        let snapshot = |label: &_| Snapshot::open(folder.open(*label)?, *label).map(Arc::new);
        let shelf = Self {
            kept: manifest.kept.iter().map(volume).collect::<io::Result<_>>()?,
            inherited: manifest.inherited.as_ref().map(volume).transpose()?,
            volumes: manifest.volumes.iter().map(volume).collect::<io::Result<_>>()?,
            snapshots: manifest.snapshots.iter().map(snapshot).collect::<io::Result<_>>()?,
            sizes,
            ..Self::default()
        };
        shelf.gather_names()?;
        Ok(shelf)
    }

    pub fn manifest<C>(&self, cursor: C) -> Manifest<C> {
        let labels = |volumes: &[Arc<Volume>]| volumes.iter().filter_map(|volume| volume.label()).collect();
        Manifest {
            kept: labels(&self.kept),
            inherited: self.inherited.as_ref().and_then(|volume| volume.label()),
            volumes: labels(&self.volumes),
            snapshots: self.snapshots.iter().map(|snapshot| snapshot.label).collect(),
            cursor,
        }
    }

    pub fn base(&self) -> Stamp {
        self.inherited.as_ref().and(self.snapshots.first()).map(|snapshot| snapshot.stamp).unwrap_or_default()
    }

    pub fn all_volumes(&self) -> impl DoubleEndedIterator<Item = &Arc<Volume>> {
        self.kept.iter().chain(&self.inherited).chain(&self.volumes)
    }

    /// What makes up the last snapshot that is not after `index`: a whole one, and the changes since.
    pub fn chain_to(&self, index: Index) -> &[Arc<Snapshot>] {
        let reached = &self.snapshots[..self.snapshots.partition_point(|snapshot| snapshot.stamp.index <= index)];
        &reached[reached.iter().rposition(|snapshot| snapshot.is_whole).unwrap_or(0)..]
    }

    /// Once the changes outweigh the last. So loading reads at most twice the state, and snapshots take disk in
    /// proportion to events, however large the state.
    pub fn needs_whole_snapshot(&self) -> bool {
        let Some((whole, changes)) = self.chain_to(Index(u64::MAX)).split_first() else { return true };
        changes.len() >= MOST_CHANGES || changes.iter().map(|it| it.plain_bytes()).sum::<usize>() >= whole.plain_bytes()
    }

    /// More for a large state, which takes long to load anyway, and would otherwise be written whole too often.
    pub fn bytes_between_snapshots(&self) -> usize {
        let whole = self.snapshots.iter().rfind(|snapshot| snapshot.is_whole);
        self.sizes.snapshot_bytes.max(whole.map_or(0, |whole| whole.plain_bytes() / MOST_CHANGES))
    }

    /// Roughly.
    pub fn bytes_since_snapshot(&self) -> usize {
        let index = self.snapshots.last().map_or(Index::ZERO, |last| last.stamp.index);
        let later = self.volumes.iter().filter(|volume| volume.indexes().is_some_and(|(_, last)| last > index));
        later.map(|volume| volume.plain_bytes()).sum()
    }

    /// Every volume must be sealed.
    pub fn gather_names(&self) -> io::Result<()> {
        self.all_volumes().try_for_each(|volume| volume.names().map(|names| self.rename(names)))
    }

    pub fn rename(&self, names: impl IntoIterator<Item = (NodeId, String)>) {
        self.names.write().unwrap_or_else(PoisonError::into_inner).extend(names);
    }
}
