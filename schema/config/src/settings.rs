use std::{collections::BTreeMap, path::PathBuf};

use drayman_events::{HostVolume, PortRange, Resources, Span, evictor, job::DEFAULT_REGION};

use crate::{Artifacts, HostNetwork, Users};

/// Every configuration file merged, with defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Config {
    /// `None` is the host's name.
    pub name: Option<String>,
    pub region: String,
    pub datacenter: String,
    pub data_dir: Option<PathBuf>,
    /// Whether SIGINT, and whether SIGTERM, makes the agent leave by `drain_on_shutdown`.
    pub leave_on_interrupt: bool,
    pub leave_on_terminate: bool,
    pub client: Client,
    /// Only a list of drivers turns it off.
    pub exec_enabled: bool,
    /// The capabilities that an `exec` task may have, spelt like Docker's `allow_caps`.
    pub exec_allow_caps: Vec<String>,
    /// Whether an `exec` task may share the host's PID or IPC namespace.
    pub exec_allow_host_modes: bool,
    pub raw_exec: RawExecPlugin,
    pub docker: DockerPlugin,
    pub server: Server,
    pub acl: Acl,
    /// For the HTTP API. `None` is plain HTTP.
    pub tls: Option<Tls>,
}

/// The files are PEM.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// The authorities of which one must have signed a client's certificate. `None` asks clients for none.
    pub client_ca_file: Option<PathBuf>,
    pub allow_tls12: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Acl {
    pub enabled: bool,
    /// The bounds of a token's lifetime, if it has one.
    pub min_lifetime: Span,
    pub max_lifetime: Span,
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
    /// The agent leaves a NATS server after three of these in silence.
    pub ping_interval: Span,
    pub drain_on_shutdown: Option<DrainOnShutdown>,
    pub health_check: Option<HealthCheck>,
    /// Processes and threads, for each `exec` and `raw_exec` task. `None` sets no limit.
    pub pids_limit: Option<u64>,
    /// Variables of the agent's that no task inherits, besides the usual credentials.
    pub env_denylist: Vec<String>,
    pub eviction: evictor::Policy,
    pub gc: ClientGc,
    pub host_volumes: BTreeMap<String, HostVolume>,
    pub host_networks: BTreeMap<String, HostNetwork>,
    pub artifacts: Artifacts,
    pub users: Users,
}

/// Nomad's `gc_*`: when finished allocations' directories and unused images go, ahead of any pressure.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClientGc {
    pub interval: Span,
    pub disk_usage_percent: u8,
    pub inode_usage_percent: u8,
    pub max_allocs: u32,
    pub parallel_destroys: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DrainOnShutdown {
    pub deadline: Span,
    pub force: bool,
    pub ignore_system_jobs: bool,
}

/// A command whose failure makes the node ineligible.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HealthCheck {
    pub command: String,
    pub args: Vec<String>,
    pub interval: Span,
    pub timeout: Span,
    /// How many runs in a row must fail. One that passes makes the node healthy again.
    pub failures: u32,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct RawExecPlugin {
    /// `None` is off, except under `drayman dev`.
    pub enabled: Option<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DockerPlugin {
    pub enabled: bool,
    /// The engine's socket. `None` is `DOCKER_HOST`, or else the usual place.
    pub endpoint: Option<PathBuf>,
    pub allow_privileged: bool,
    /// In lower case without `cap_`, or `all`.
    pub allow_caps: Vec<String>,
    pub allow_runtimes: Vec<String>,
    /// `volumes { enabled }`: whether tasks may mount named volumes, and paths outside their allocation.
    pub allow_volumes: bool,
    /// `auth { config }`: a file in the form of Docker's `config.json`.
    pub auth_config: Option<PathBuf>,
    /// For a task that sets none, and the most that one may set.
    pub pids_limit: Option<u64>,
    pub image_pull_timeout: Span,
    pub pull_activity_timeout: Span,
    /// `gc { container }`: whether a container is removed as soon as it has exited.
    pub remove_containers: bool,
    /// `gc { image }`: whether an image is removed once it has been unused for `image_delay`.
    pub remove_images: bool,
    pub image_delay: Span,
}

impl Default for DockerPlugin {
    fn default() -> Self {
        let caps = "audit_write chown dac_override fowner fsetid kill mknod net_bind_service setfcap setgid setpcap \
            setuid sys_chroot";
        Self {
            enabled: true,
            endpoint: None,
            allow_privileged: false,
            allow_caps: caps.split(' ').map(str::to_owned).collect(),
            allow_runtimes: vec!["runc".to_owned(), "nvidia".to_owned()],
            allow_volumes: false,
            auth_config: None,
            pids_limit: None,
            image_pull_timeout: Span::from_secs(300),
            pull_activity_timeout: Span::from_secs(120),
            remove_containers: true,
            remove_images: true,
            image_delay: Span::from_secs(180),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Server {
    pub min_heartbeat_ttl: Span,
    pub heartbeat_grace: Span,
    pub heartbeat_brake: HeartbeatBrake,
    /// `None` lets every agent register itself.
    pub discovery: Option<Discovery>,
    pub gc: Gc,
    pub history: History,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeartbeatBrake {
    /// It engages when more than this share of the ready nodes are silent together. 100 turns it off.
    pub percent: u8,
    /// And at least this many.
    pub min_nodes: u32,
    /// After this, the silent nodes are marked down all the same.
    pub hold: Span,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Discovery {
    pub source: DiscoverySource,
    pub interval: Span,
    pub timeout: Span,
    /// For a node that vanishes from the source.
    pub drain_deadline: Span,
}

/// Each gives nodes' names or IDs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DiscoverySource {
    Static(Vec<String>),
    File(PathBuf),
    Etcd { endpoints: Vec<String>, prefix: String },
    Command { command: String, args: Vec<String> },
}

/// Nomad's `*_gc_threshold` and `job_gc_interval`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gc {
    pub interval: Span,
    pub job_threshold: Span,
    pub eval_threshold: Span,
    pub batch_eval_threshold: Span,
    pub deployment_threshold: Span,
    pub node_threshold: Span,
    /// Counts from a token's expiry.
    pub token_threshold: Span,
}

/// What becomes of old events.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct History {
    /// Every event is kept for this long, and audit events for good.
    pub retention: Span,
    pub compaction_interval: Span,
    pub backup: Option<Backup>,
}

/// Exports that gc writes to a directory of its own host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Backup {
    pub directory: PathBuf,
    pub interval: Span,
    pub keep: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            name: None,
            region: DEFAULT_REGION.to_owned(),
            datacenter: "dc1".to_owned(),
            data_dir: None,
            leave_on_interrupt: false,
            leave_on_terminate: false,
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
                ping_interval: Span::from_secs(1),
                drain_on_shutdown: None,
                health_check: None,
                pids_limit: None,
                env_denylist: Vec::new(),
                host_volumes: BTreeMap::new(),
                host_networks: BTreeMap::new(),
                artifacts: Artifacts::default(),
                users: Users::default(),
                eviction: evictor::Policy::default(),
                gc: ClientGc {
                    interval: Span::from_secs(60),
                    disk_usage_percent: 80,
                    inode_usage_percent: 70,
                    max_allocs: 50,
                    parallel_destroys: 2,
                },
            },
            exec_enabled: true,
            exec_allow_caps: vec!["net_bind_service".to_owned()],
            exec_allow_host_modes: false,
            raw_exec: RawExecPlugin::default(),
            docker: DockerPlugin::default(),
            acl: Acl { enabled: false, min_lifetime: Span::from_secs(60), max_lifetime: Span::from_secs(24 * 3600) },
            tls: None,
            server: Server {
                min_heartbeat_ttl: Span::from_secs(3),
                heartbeat_grace: Span::from_secs(5),
                heartbeat_brake: HeartbeatBrake { percent: 50, min_nodes: 3, hold: Span::from_secs(300) },
                discovery: None,
                history: History {
                    retention: Span::from_secs(30 * 24 * 3600),
                    compaction_interval: Span::from_secs(3600),
                    backup: None,
                },
                gc: Gc {
                    interval: Span::from_secs(300),
                    job_threshold: Span::from_secs(4 * 3600),
                    eval_threshold: Span::from_secs(3600),
                    batch_eval_threshold: Span::from_secs(24 * 3600),
                    deployment_threshold: Span::from_secs(3600),
                    node_threshold: Span::from_secs(24 * 3600),
                    token_threshold: Span::from_secs(3600),
                },
            },
        }
    }
}
