use std::{collections::BTreeMap, path::PathBuf};

use drayman_events::{PortRange, Resources, Span};

/// Every configuration file merged, with defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    /// `None` is the host's name.
    pub name: Option<String>,
    pub datacenter: String,
    pub data_dir: Option<PathBuf>,
    pub client: Client,
    pub raw_exec: RawExecPlugin,
    pub server: Server,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Client {
    pub meta: BTreeMap<String, String>,
    pub node_class: String,
    pub node_pool: String,
    /// This and the next two replace what the agent measures.
    pub cpu_total_compute: Option<u64>,
    pub memory_total_mb: Option<u64>,
    pub disk_total_mb: Option<u64>,
    pub reserved: Resources,
    pub reserved_ports: Vec<PortRange>,
    pub dynamic_ports: PortRange,
    /// `None` is the interface of the default route.
    pub network_interface: Option<String>,
    /// Caps every task's `kill_timeout`. `None` sets no cap.
    pub max_kill_timeout: Option<Span>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RawExecPlugin {
    /// `None` is off, except under `drayman dev`.
    pub enabled: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server {
    pub min_heartbeat_ttl: Span,
    pub heartbeat_grace: Span,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            datacenter: "dc1".to_owned(),
            data_dir: None,
            client: Client {
                meta: BTreeMap::new(),
                node_class: String::new(),
                node_pool: "default".to_owned(),
                cpu_total_compute: None,
                memory_total_mb: None,
                disk_total_mb: None,
                reserved: Resources::default(),
                reserved_ports: Vec::new(),
                dynamic_ports: PortRange { first: 20_000, last: 32_000 },
                network_interface: None,
                max_kill_timeout: None,
            },
            raw_exec: RawExecPlugin::default(),
            server: Server { min_heartbeat_ttl: Span::from_secs(3), heartbeat_grace: Span::from_secs(5) },
        }
    }
}
