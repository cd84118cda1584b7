//! What a caller may do.

use std::collections::BTreeMap;

use crate::{
    Capability, Level, PoolCapability, VariableCapability, VolumeCapability,
    capability::Set,
    patterns::{Patterns, fits, left_open},
};

/// The default grants nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Grants {
    management: bool,
    pub(crate) namespaces: Patterns<Capability>,
    /// By namespace, then by path.
    pub(crate) variables: BTreeMap<String, Patterns<VariableCapability>>,
    pub(crate) pools: Patterns<PoolCapability>,
    pub(crate) volumes: Patterns<VolumeCapability>,
    pub(crate) node: Disposition,
    pub(crate) agent: Disposition,
    pub(crate) operator: Disposition,
}

/// Of several, the greatest counts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Disposition {
    #[default]
    Unsaid,
    Allowed(Level),
    Denied,
}

impl Disposition {
    fn allows(self, wanted: Level) -> bool {
        matches!(self, Self::Allowed(level) if level >= wanted)
    }
}

impl Grants {
    /// Those of a management token, and of every caller where access control is off.
    pub fn everything() -> Self {
        Self { management: true, ..Self::default() }
    }

    pub fn merge(&mut self, other: &Self) {
        self.management |= other.management;
        self.namespaces.merge(&other.namespaces);
        for (namespace, paths) in &other.variables {
            self.variables.entry(namespace.clone()).or_default().merge(paths);
        }
        self.pools.merge(&other.pools);
        self.volumes.merge(&other.volumes);
        self.node = self.node.max(other.node);
        self.agent = self.agent.max(other.agent);
        self.operator = self.operator.max(other.operator);
    }

    pub fn is_management(&self) -> bool {
        self.management
    }

    pub fn allows_anything(&self) -> bool {
        self.node(Level::Read)
            || self.agent(Level::Read)
            || self.operator(Level::Read)
            || self.namespaces.sets().any(Set::has_any)
            || self.variables.values().flat_map(Patterns::sets).any(Set::has_any)
            || self.pools.sets().any(Set::has_any)
            || self.volumes.sets().any(Set::has_any)
    }

    pub fn namespace(&self, name: &str, capability: Capability) -> bool {
        self.management || self.namespaces.get(name).has(capability)
    }

    /// Whether it allows anything there, and so may know that the namespace exists.
    pub fn sees_namespace(&self, name: &str) -> bool {
        self.management || self.namespaces.get(name).has_any()
    }

    pub fn some_namespace(&self, capability: Capability) -> bool {
        self.management || self.namespaces.sets().any(|set| set.has(capability))
    }

    /// The namespace and the path are matched together, so the closest rule for a path may be in any block that fits.
    pub fn variable(&self, namespace: &str, path: &str, capability: VariableCapability) -> bool {
        let blocks = self.variables.iter().filter(|(pattern, _)| fits(pattern, namespace));
        let rules = blocks.flat_map(|(block, paths)| paths.fitting(path).map(move |(rule, set)| (block, rule, set)));
        let closest = rules.min_by_key(|(block, rule, _)| {
            (*block != namespace || *rule != path, left_open(block, namespace) + left_open(rule, path))
        });
        self.management || closest.is_some_and(|(_, _, set)| set.has(capability))
    }

    pub fn some_variable(&self, capability: VariableCapability) -> bool {
        self.management || self.variables.values().flat_map(Patterns::sets).any(|set| set.has(capability))
    }

    pub fn some_node_pool(&self, capability: PoolCapability) -> bool {
        self.management || self.pools.sets().any(|set| set.has(capability))
    }

    pub fn node_pool(&self, name: &str, capability: PoolCapability) -> bool {
        self.management || self.pools.get(name).has(capability)
    }

    pub fn host_volume(&self, name: &str, capability: VolumeCapability) -> bool {
        self.management || self.volumes.get(name).has(capability)
    }

    /// A replica's own volume, such as `data[2]`, is judged as `data`, however the job spells it.
    pub fn may_mount(&self, source: &str, read_only: bool) -> bool {
        let capability = if read_only { VolumeCapability::MountReadOnly } else { VolumeCapability::MountReadWrite };
        self.host_volume(source.split('[').next().unwrap_or(source), capability)
    }

    pub fn node(&self, level: Level) -> bool {
        self.management || self.node.allows(level)
    }

    pub fn agent(&self, level: Level) -> bool {
        self.management || self.agent.allows(level)
    }

    pub fn operator(&self, level: Level) -> bool {
        self.management || self.operator.allows(level)
    }
}
