//! An event as a sentence.

use drayman_events::{Logged, NodeId};

/// It may hold users' text, which is not escaped.
pub fn sentence(logged: &Logged, _node_name: &dyn Fn(NodeId) -> Option<String>) -> String {
    logged.event.name().to_owned()
}
