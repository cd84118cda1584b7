use std::{collections::BTreeMap, sync::Arc};

use drayman_events::{event::NodePoolApplied, job::ALL_POOLS};
use serde::{Deserialize, Serialize};

use crate::{Stamp, State};

const BUILT_IN: [(&str, &str); 2] = [(ALL_POOLS, "Every node"), ("default", "Nodes that name no pool")];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub name: String,
    pub description: String,
    pub meta: BTreeMap<String, String>,
    pub created: Stamp,
    pub modified: Stamp,
}

impl Pool {
    pub fn is_built_in(name: &str) -> bool {
        BUILT_IN.iter().any(|(built_in, _)| *built_in == name)
    }

    fn unwritten(name: &str, description: &str) -> Arc<Self> {
        Arc::new(Self { name: name.to_owned(), description: description.to_owned(), ..Self::default() })
    }
}

impl State {
    /// Older logs have no event for a pool that a node brought with it, so the nodes count too.
    pub fn pools(&self) -> BTreeMap<&str, Arc<Pool>> {
        let mut pools: BTreeMap<_, _> = self.registers.pools.values().map(|it| (&*it.name, Arc::clone(it))).collect();
        let of_nodes = self.pools_of_members().map(|name| (name, ""));
        for (name, description) in BUILT_IN.into_iter().chain(of_nodes) {
            pools.entry(name).or_insert_with(|| Pool::unwritten(name, description));
        }
        pools
    }

    pub fn has_pool(&self, name: &str) -> bool {
        Pool::is_built_in(name)
            || self.registers.pools.get(name.to_owned()).is_some()
            || self.pools_of_members().any(|pool| pool == name)
    }

    /// One for each node that has not been removed.
    pub(crate) fn pools_of_members(&self) -> impl Iterator<Item = &str> {
        self.nodes.values().filter(|node| node.removal.is_none()).map(|node| node.profile.pool.as_str())
    }

    pub(crate) fn pool_applied(&mut self, event: &NodePoolApplied, at: Stamp) {
        let NodePoolApplied { pool: name, description, meta } = event.clone();
        let created = self.registers.pools.get(&name).map_or(at, |earlier| earlier.created);
        self.registers.pools.insert(name.clone(), Pool { name, description, meta, created, modified: at }, at.index);
    }
}
