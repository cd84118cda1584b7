//! Dynamic metadata. A null is kept only where there is a static value for it to hide.

use std::collections::BTreeMap;

use drayman_events::{
    MetaChange,
    event::{NodeMetaReset, NodeMetaSet, NodeMetaUnset},
};

use super::{Decision, Refusal};
use crate::Node;

pub const MAX_KEY_BYTES: usize = 256;
pub const MAX_VALUE_BYTES: usize = 8 * 1024;
/// Of one node, and of one update.
pub const MAX_DYNAMIC_KEYS: usize = 4096;
/// Keys and values together, of one node.
pub const MAX_DYNAMIC_BYTES: usize = 256 * 1024;

/// Identifiers joined by dots.
fn is_key(key: &str) -> bool {
    let is_identifier = |part: &str| {
        part.starts_with(|first: char| first.is_alphabetic() || first == '_')
            && part.chars().all(|letter| letter.is_alphanumeric() || letter == '_' || letter == '-')
    };
    key.split('.').all(is_identifier)
}

fn at_most(what: &'static str, count: usize, limit: usize) -> Result<(), Refusal> {
    if count > limit { Err(Refusal::MetaLimit { what, count, limit }) } else { Ok(()) }
}

pub(super) fn apply(node: &Node, changes: BTreeMap<String, MetaChange>, out: &mut Decision) -> Result<(), Refusal> {
    if changes.is_empty() {
        return Err(Refusal::NoMeta);
    }
    at_most("keys in the update", changes.len(), MAX_DYNAMIC_KEYS)?;
    let size = |key: &str, value: &Option<String>| key.len() + value.as_ref().map_or(0, String::len);
    let mut bytes: usize = node.dynamic_meta.iter().map(|(key, value)| size(key, value)).sum();
    let mut keys = node.dynamic_meta.len();
    for (key, change) in changes {
        let is_static = node.profile.static_meta.contains_key(&key);
        // The configuration allows more in a key, and those keys must be open to change too.
        if !is_static && !node.dynamic_meta.contains_key(&key) {
            at_most("bytes in a key", key.len(), MAX_KEY_BYTES)?;
            is_key(&key).then_some(()).ok_or_else(|| Refusal::BadMetaKey(key.clone()))?;
        }
        let wanted = match &change {
            MetaChange::Set(value) if value.contains('\0') => return Err(Refusal::BadMetaValue(key)),
            MetaChange::Set(value) => {
                at_most("bytes in a value", value.len(), MAX_VALUE_BYTES)?;
                Some(Some(value.clone()))
            }
            MetaChange::Unset if is_static => Some(None),
            MetaChange::Unset | MetaChange::Reset => None,
        };
        let present = node.dynamic_meta.get(&key);
        if present == wanted.as_ref() {
            continue;
        }
        keys = keys + usize::from(wanted.is_some()) - usize::from(present.is_some());
        bytes = bytes + wanted.map_or(0, |value| size(&key, &value)) - present.map_or(0, |value| size(&key, value));
        match change {
            MetaChange::Set(value) => out.record(NodeMetaSet { node: node.id, key, value }),
            MetaChange::Unset => out.record(NodeMetaUnset { node: node.id, key, hides_static: is_static }),
            MetaChange::Reset => out.record(NodeMetaReset { node: node.id, key }),
        };
    }
    at_most("dynamic keys on the node", keys, MAX_DYNAMIC_KEYS)?;
    at_most("bytes of dynamic metadata on the node", bytes, MAX_DYNAMIC_BYTES)
}
