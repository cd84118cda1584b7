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

    /// The last that is not after `index`.
    pub fn snapshot_before(&self, index: Index) -> Option<&Snapshot> {
        self.snapshots.iter().rfind(|snapshot| snapshot.stamp.index <= index).map(Arc::as_ref)
    }

    /// A snapshot is due when the events since the last take half its bytes. So replaying from one takes about as long
    /// as loading it, and snapshots take disk in proportion to events, however large the state.
    pub fn needs_snapshot(&self) -> bool {
        let (index, bytes) =
            self.snapshots.last().map(|last| (last.stamp.index, last.plain_bytes())).unwrap_or_default();
        let since =
            self.volumes.iter().rev().take_while(|volume| volume.indexes().is_some_and(|(_, last)| last > index));
        2 * since.map(|volume| volume.plain_bytes()).sum::<usize>() > bytes
    }

    /// Every volume must be sealed.
    pub fn gather_names(&self) -> io::Result<()> {
        self.all_volumes().try_for_each(|volume| volume.names().map(|names| self.rename(names)))
    }

    pub fn rename(&self, names: impl IntoIterator<Item = (NodeId, String)>) {
        self.names.write().unwrap_or_else(PoisonError::into_inner).extend(names);
    }
}
