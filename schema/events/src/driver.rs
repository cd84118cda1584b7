//! A task's driver with its options, as part of a [`crate::Job`]. Their text may hold `${...}`, which the agent fills in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Span, job::is_default};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "name", rename_all = "snake_case")]
pub enum Driver {
    RawExec(RawExec),
    Exec(Exec),
    Docker(Box<Docker>),
}

impl Driver {
    pub const fn name(&self) -> &'static str {
        match self {
            Self::RawExec(_) => "raw_exec",
            Self::Exec(_) => "exec",
            Self::Docker(_) => "docker",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct RawExec {
    pub command: String,
    pub args: Vec<String>,
    /// `None` is the task's directory.
    pub work_dir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub oom_score_adj: Option<u64>,
    /// Variables that the task does not get. `*` matches any run of characters.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denied_envvars: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Exec {
    pub command: String,
    pub args: Vec<String>,
    /// As the task sees it. `None` is its root.
    pub work_dir: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap_add: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap_drop: Vec<String>,
    /// `pid_mode = "host"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_pids: bool,
    /// `ipc_mode = "host"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_ipc: bool,
}

/// The options have Nomad's names.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Docker {
    pub image: String,
    pub force_pull: bool,
    /// `None` leaves it to the node.
    pub image_pull_timeout: Option<Span>,
    pub auth: Option<RegistryAuth>,
    pub auth_soft_fail: bool,

    pub entrypoint: Vec<String>,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub work_dir: Option<String>,
    pub init: bool,
    pub labels: BTreeMap<String, String>,

    /// Labels of the group's ports.
    pub ports: Vec<String>,
    pub network_mode: Option<String>,
    pub hostname: Option<String>,
    pub extra_hosts: Vec<String>,
    pub dns_servers: Vec<String>,
    pub dns_search_domains: Vec<String>,
    pub dns_options: Vec<String>,

    /// Each is `SOURCE:TARGET[:OPTIONS]`.
    pub volumes: Vec<String>,
    pub mounts: Vec<Mount>,
    pub readonly_rootfs: bool,

    pub privileged: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,

    pub cpu_hard_limit: bool,
    pub pids_limit: Option<u64>,
    pub shm_size: Option<u64>,
    /// Each is `SOFT[:HARD]`.
    pub ulimit: BTreeMap<String, String>,
    pub sysctl: BTreeMap<String, String>,

    /// An archive in the task's `local` that holds the image.
    #[serde(default, skip_serializing_if = "is_default")]
    pub load: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub runtime: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tty: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub interactive: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub group_add: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub logging: Option<Plugin>,
    /// `healthchecks { disable }`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_healthchecks: bool,

    #[serde(default, skip_serializing_if = "is_default")]
    pub network_aliases: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ipv4_address: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ipv6_address: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mac_address: Option<String>,
    /// Its services list the container's own IPv6 address, if it has one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub advertise_ipv6_address: bool,

    #[serde(default, skip_serializing_if = "is_default")]
    pub security_opt: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<Device>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ipc_mode: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub pid_mode: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uts_mode: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub userns_mode: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cgroupns: Option<String>,
    /// With it, a relative source in `volumes` is the name of a volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_driver: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage_opt: BTreeMap<String, String>,

    /// In MB.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_hard_limit: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpuset_cpus: Option<String>,
    /// In microseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_cfs_period: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub oom_score_adj: Option<u64>,
}

/// One of the engine's log or volume drivers.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Plugin {
    pub name: String,
    pub options: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Device {
    pub host_path: String,
    pub container_path: String,
    /// Some of `r`, `w` and `m`.
    pub cgroup_permissions: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct RegistryAuth {
    pub username: String,
    pub password: String,
    pub server_address: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Mount {
    pub source: MountSource,
    pub target: String,
    pub readonly: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum MountSource {
    /// A relative path begins in the task's directory.
    Bind {
        path: String,
        propagation: Option<String>,
    },
    /// `None` is a volume of this container alone.
    Volume {
        name: Option<String>,
        no_copy: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        labels: BTreeMap<String, String>,
        #[serde(default, skip_serializing_if = "is_default")]
        driver: Option<Plugin>,
    },
    Tmpfs {
        size: Option<u64>,
        mode: Option<u32>,
    },
}
