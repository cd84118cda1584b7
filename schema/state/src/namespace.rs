use std::collections::BTreeMap;

use drayman_events::{
    Namespace, NamespaceLimits,
    event::{NamespaceApplied, NamespaceLimited},
};
use serde::{Deserialize, Serialize};

use crate::{Stamp, State};

/// The default namespace exists without one, until it is given a description.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamespaceEntry {
    pub name: Namespace,
    pub description: String,
    pub meta: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "NamespaceLimits::is_empty")]
    pub limits: NamespaceLimits,
    pub created: Stamp,
    pub modified: Stamp,
}

impl State {
    pub fn has_namespace(&self, name: &Namespace) -> bool {
        *name == Namespace::default() || self.registers.namespaces.get(name).is_some()
    }

    pub(crate) fn namespace_applied(&mut self, event: &NamespaceApplied, at: Stamp) {
        let NamespaceApplied { namespace: name, description, meta } = event.clone();
        let earlier = self.registers.namespaces.get(&name);
        let (created, limits) = earlier.map_or((at, NamespaceLimits::default()), |it| (it.created, it.limits.clone()));
        let entry = NamespaceEntry { name: name.clone(), description, meta, limits, created, modified: at };
        self.registers.namespaces.insert(name, entry, at.index);
    }

    pub(crate) fn namespace_limited(&mut self, event: &NamespaceLimited, at: Stamp) {
        if let Some(entry) = self.registers.namespaces.edit(event.namespace.clone(), at.index) {
            (entry.limits, entry.modified) = (event.limits.clone(), at);
        }
    }
}
