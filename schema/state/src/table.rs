use std::{borrow::Borrow, hash::Hash, hint::black_box, ops::RangeBounds, sync::Arc};

use drayman_events::{Index, Logged, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{ahead::ROWS_FETCHED_AHEAD, map::Map};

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
pub struct Table<K: Ord, V> {
    rows: Map<K, Row<V>>,
    /// The keys of the rows that are marked, and of those that were removed.
    changed: Vec<K>,
    modified: Index,
}

#[derive(Debug, Clone)]
struct Row<V> {
    value: Arc<V>,
    is_changed: bool,
}

impl<K: Ord, V> Default for Table<K, V> {
    fn default() -> Self {
        Self { rows: Map::default(), changed: Vec::new(), modified: Index::ZERO }
    }
}

impl<K: Ord + Hash + Clone, V: Clone> Table<K, V> {
    pub fn get(&self, key: impl Borrow<K>) -> Option<&Arc<V>> {
        self.rows.get(key.borrow()).map(|row| &row.value)
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &Arc<V>> {
        self.range(..)
    }

    /// Far quicker than [`Self::values`]. The order differs from run to run, so it must never show.
    pub fn in_any_order(&self) -> impl Iterator<Item = &Arc<V>> {
        self.rows.in_any_order().map(|row| &row.value)
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = &Arc<V>> {
        self.rows.range(keys).map(|row| &row.value)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// No row has changed since this index.
    pub fn modified(&self) -> Index {
        self.modified
    }

    pub(crate) fn put_in_order(&self) {
        self.rows.keys();
    }

    /// The rows that these keys have, each with its first bytes in the processor's cache.
    pub(crate) fn fetch_ahead(&self, keys: &[K]) -> Vec<&V> {
        let mut rows = Vec::with_capacity(keys.len());
        rows.extend(keys.iter().filter_map(|key| self.get(key)));
        rows.iter().for_each(|row| _ = black_box(Arc::strong_count(row)));
        rows.into_iter().map(Arc::as_ref).collect()
    }

    pub(crate) fn insert(&mut self, key: K, row: impl Into<Arc<V>>, at: Index) {
        if self.rows.insert(key.clone(), Row { value: row.into(), is_changed: true }).is_none_or(|old| !old.is_changed)
        {
            self.changed.push(key);
        }
        self.modified = at;
    }

    pub(crate) fn edit(&mut self, key: K, at: Index) -> Option<&mut V> {
        let row = self.rows.get_mut(&key)?;
        if !std::mem::replace(&mut row.is_changed, true) {
            self.changed.push(key);
        }
        self.modified = at;
        Some(Arc::make_mut(&mut row.value))
    }

    pub(crate) fn remove(&mut self, key: K, at: Index) -> Option<Arc<V>> {
        let row = self.rows.remove(&key)?;
        if !row.is_changed {
            self.changed.push(key);
        }
        self.modified = at;
        Some(row.value)
    }

    /// The rows written or removed since the last call.
    pub(crate) fn take_changed(&mut self) -> impl Iterator<Item = (K, Option<Arc<V>>)> {
        let mut keys = std::mem::take(&mut self.changed);
        keys.sort_unstable();
        keys.dedup();
        let unmark = |row: &mut Row<V>| {
            row.is_changed = false;
            Arc::clone(&row.value)
        };
        // At once, since a row that stayed marked would never be listed again.
        let mut changed = Vec::with_capacity(keys.len());
        for keys in keys.chunks(ROWS_FETCHED_AHEAD) {
            self.fetch_ahead(keys);
            changed.extend(keys.iter().map(|key| (key.clone(), self.rows.get_mut(key).map(unmark))));
        }
        changed.into_iter()
    }

    pub(crate) fn mark_all_changed(&mut self) {
        self.changed.extend(self.rows.keys().iter().cloned());
    }

    /// Marks the rows as loaded from a checkpoint taken at `at`.
    pub(crate) fn settle(&mut self, at: Index) {
        self.rows.change_each(|row| row.is_changed = false);
        self.changed = Vec::new();
        self.modified = at;
    }
}
