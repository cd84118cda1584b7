//! A map that finds keys by their hash, and puts them in order only once somebody asks for an order.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    hash::Hash,
    ops::RangeBounds,
    sync::OnceLock,
};

/// Its order differs from run to run, so it must never show.
pub(crate) type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

#[derive(Clone)]
pub(crate) struct Map<K, V> {
    values: HashMap<K, V>,
    /// Once built, it is kept up to date.
    order: OnceLock<BTreeSet<K>>,
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        Self { values: HashMap::default(), order: OnceLock::new() }
    }
}

impl<K: Ord + Hash + Clone, V> Map<K, V> {
    pub fn get(&self, key: &K) -> Option<&V> {
        self.values.get(key)
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.values.get_mut(key)
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn keys(&self) -> &BTreeSet<K> {
        self.order.get_or_init(|| self.values.keys().cloned().collect())
    }

    pub fn in_any_order(&self) -> impl Iterator<Item = &V> {
        self.values.values()
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl DoubleEndedIterator<Item = &V> {
        self.keys().range(keys).map(|key| &self.values[key])
    }

    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        if let Some(order) = self.order.get_mut() {
            order.insert(key.clone());
        }
        self.values.insert(key, value)
    }

    pub fn get_or_add(&mut self, key: &K) -> &mut V
    where
        V: Default,
    {
        self.values.entry(key.clone()).or_insert_with(|| {
            self.order.get_mut().map(|order| order.insert(key.clone()));
            V::default()
        })
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        if let Some(order) = self.order.get_mut() {
            order.remove(key);
        }
        self.values.remove(key)
    }

    /// In no order.
    pub fn change_each(&mut self, change: impl FnMut(&mut V)) {
        self.values.values_mut().for_each(change);
    }
}

impl<K: Ord + Hash + Clone, V: PartialEq> PartialEq for Map<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values && self.keys() == other.keys()
    }
}

impl<K: Ord + fmt::Debug, V: fmt::Debug> fmt::Debug for Map<K, V> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values.iter().collect::<BTreeMap<_, _>>().fmt(out)
    }
}
