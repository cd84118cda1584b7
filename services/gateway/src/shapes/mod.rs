//! Nomad's JSON objects, as pure functions of views.

pub mod access;
pub mod alloc;
pub mod blank;
pub mod deployment;
pub mod diff;
pub mod drain;
pub mod eval;
pub mod file;
pub mod job;
pub mod metrics;
pub mod node;
pub mod plan;
mod pressure;
pub mod service;
pub mod stats;
mod task;
#[cfg(test)]
mod tests;

use serde_json::Value;

/// The members of both objects.
pub fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(members), Value::Object(more)) = (&mut object, more) {
        members.extend(more);
    }
    object
}

/// Nomad writes an empty map inside an object as null.
fn map_or_null<K: ToString, V: Into<Value>>(members: impl IntoIterator<Item = (K, V)>) -> Value {
    let members: serde_json::Map<_, _> = members.into_iter().map(|(key, it)| (key.to_string(), it.into())).collect();
    if members.is_empty() { Value::Null } else { members.into() }
}

/// Nomad writes an absent ID as an empty string.
fn id_or_empty(id: Option<impl ToString>) -> String {
    id.map(|id| id.to_string()).unwrap_or_default()
}
