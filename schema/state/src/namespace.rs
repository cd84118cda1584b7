use std::collections::BTreeMap;

use drayman_events::{Namespace, event::NamespaceApplied};
use serde::{Deserialize, Serialize};

use crate::{Stamp, State};

/// The default namespace exists without one, until it is given a description.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespaceEntry {
    pub name: Namespace,
    pub description: String,
    pub meta: BTreeMap<String, String>,
    pub created: Stamp,
    pub modified: Stamp,
}

impl State {
    pub fn has_namespace(&self, name: &Namespace) -> bool {
        *name == Namespace::default() || self.registers.namespaces.get(name).is_some()
    }

    pub(crate) fn namespace_applied(&mut self, event: &NamespaceApplied, at: Stamp) {
        let NamespaceApplied { namespace: name, description, meta } = event.clone();
        let created = self.registers.namespaces.get(&name).map_or(at, |earlier| earlier.created);
        let entry = NamespaceEntry { name: name.clone(), description, meta, created, modified: at };
        self.registers.namespaces.insert(name, entry, at.index);
    }
}
