//! Rules by name, where `*` in a name stands for any text.

use std::collections::BTreeMap;

use crate::capability::{Kind, Set};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Patterns<K>(BTreeMap<String, Set<K>>);

impl<K> Default for Patterns<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Kind> Patterns<K> {
    pub fn add(&mut self, pattern: &str, set: Set<K>) {
        self.0.entry(pattern.to_owned()).or_default().add(set);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(pattern, set)| self.add(pattern, *set));
    }

    /// Only one rule counts for a name, however much the others allow: the one for exactly that name, or else the
    /// pattern that spells out most of it. Of equals, it is the first in byte order.
    pub fn get(&self, name: &str) -> Set<K> {
        let closest = || self.fitting(name).min_by_key(|(pattern, _)| left_open(pattern, name)).map(|(_, set)| set);
        self.0.get(name).copied().or_else(closest).unwrap_or_default()
    }

    pub fn fitting(&self, name: &str) -> impl Iterator<Item = (&str, Set<K>)> {
        self.0.iter().filter(move |(pattern, _)| fits(pattern, name)).map(|(pattern, set)| (pattern.as_str(), *set))
    }

    pub fn sets(&self) -> impl Iterator<Item = Set<K>> {
        self.0.values().copied()
    }
}

/// How much of `name` the stars of a fitting pattern stand for.
pub(crate) fn left_open(pattern: &str, name: &str) -> usize {
    name.len() - pattern.bytes().filter(|byte| *byte != b'*').count()
}

pub(crate) fn fits(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    between.and_then(|text| middle.split('*').try_fold(text, |text, part| Some(text.split_once(part)?.1))).is_some()
}
