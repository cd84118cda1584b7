use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeBounds,
    sync::Arc,
};

use drayman_events::{Index, Logged, Timestamp};
use serde::{Deserialize, Serialize};

/// When something was recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub index: Index,
    pub time: Timestamp,
}

impl From<&Logged> for Stamp {
    fn from(logged: &Logged) -> Self {
        Self { index: logged.index, time: logged.time }
    }
}

/// The entities of one kind, in key order. Rows are shared, so that a checkpoint can write them on another thread.
#[derive(Debug, Clone)]
pub struct Table<K, V> {
    rows: BTreeMap<K, Arc<V>>,
    changed: BTreeSet<K>,
    modified: Index,
}

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), changed: BTreeSet::new(), modified: Index::ZERO }
    }
}

impl<K: Ord + Copy, V: Clone> Table<K, V> {
    pub fn get(&self, key: K) -> Option<&Arc<V>> {
        self.rows.get(&key)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Arc<V>> {
        self.rows.values()
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = &Arc<V>> {
        self.rows.range(keys).map(|(_, row)| row)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// No row has changed since this index.
    pub fn modified(&self) -> Index {
        self.modified
    }

    pub(crate) fn insert(&mut self, key: K, row: impl Into<Arc<V>>, at: Index) {
        self.rows.insert(key, row.into());
        self.changed.insert(key);
        self.modified = at;
    }

    pub(crate) fn edit(&mut self, key: K, at: Index) -> Option<&mut V> {
        let row = self.rows.get_mut(&key)?;
        self.changed.insert(key);
        self.modified = at;
        Some(Arc::make_mut(row))
    }

    pub(crate) fn remove(&mut self, key: K, at: Index) -> Option<Arc<V>> {
        let row = self.rows.remove(&key)?;
        self.changed.insert(key);
        self.modified = at;
        Some(row)
    }

    /// The rows written or removed since the last call.
    pub(crate) fn take_changed(&mut self) -> impl Iterator<Item = (K, Option<Arc<V>>)> {
        std::mem::take(&mut self.changed).into_iter().map(|key| (key, self.rows.get(&key).cloned()))
    }

    pub(crate) fn mark_all_changed(&mut self) {
        self.changed.extend(self.rows.keys());
    }

    /// Marks the rows as loaded from a checkpoint taken at `at`.
    pub(crate) fn settle(&mut self, at: Index) {
        self.changed.clear();
        self.modified = at;
    }
}
