use std::{borrow::Cow, collections::BTreeMap, net::IpAddr};

use serde::{Deserialize, Serialize};

use crate::{NodeId, Resources, job::DEFAULT_REGION};

/// Holds the highest format level that a node's agent knows.
pub const FORMAT_LEVEL_ATTRIBUTE: &str = "drayman.format_level";

/// What an agent knows of its node from its configuration and from looking at the machine. Stored as JSON.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct NodeProfile {
    pub name: String,
    pub datacenter: String,
    pub class: String,
    pub pool: String,
    /// Under Nomad's names, such as `kernel.name`.
    pub attributes: BTreeMap<String, String>,
    pub static_meta: BTreeMap<String, String>,
    pub drivers: BTreeMap<String, DriverHealth>,
    pub capacity: Resources,
    /// Kept back for the host.
    pub reserved: Resources,
    pub reserved_ports: Vec<PortRange>,
    pub dynamic_ports: PortRange,
    /// Where tasks' ports are reached.
    pub address: IpAddr,
    pub network_interface: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_volumes: BTreeMap<String, HostVolume>,
    /// Its address on each network that ports may name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub host_networks: BTreeMap<String, IpAddr>,
    /// `None` is `global`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
}

/// A directory or file of the node's that jobs may mount.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HostVolume {
    pub path: String,
    pub read_only: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DriverHealth {
    pub detected: bool,
    pub healthy: bool,
    pub description: String,
}

/// Both ends are included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }
}

impl NodeProfile {
    /// What allocations may take in all.
    pub fn allocatable(&self) -> Resources {
        self.capacity - self.reserved
    }

    /// The highest that its agent knows. Every agent knows the first.
    pub fn format_level(&self) -> u32 {
        self.attributes.get(FORMAT_LEVEL_ATTRIBUTE).and_then(|level| level.parse().ok()).unwrap_or(1)
    }

    pub fn region(&self) -> &str {
        self.region.as_deref().unwrap_or(DEFAULT_REGION)
    }

    pub fn reserves_port(&self, port: u16) -> bool {
        self.reserved_ports.iter().any(|range| range.contains(port))
    }

    pub fn has_driver(&self, name: &str) -> bool {
        self.drivers.get(name).is_some_and(|driver| driver.detected && driver.healthy)
    }

    /// The value of a `node.*` or `attr.*` name, as written between `${` and `}`.
    pub fn property(&self, id: NodeId, name: &str) -> Option<Cow<'_, str>> {
        Some(Cow::Borrowed(match name {
            "node.unique.id" => return Some(id.to_string().into()),
            "node.unique.name" => &self.name,
            "node.datacenter" => &self.datacenter,
            "node.class" => &self.class,
            "node.pool" => &self.pool,
            "node.region" => self.region(),
            _ => self.attributes.get(name.strip_prefix("attr.")?)?,
        }))
    }
}
