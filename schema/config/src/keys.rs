//! Every key of Nomad's agent configuration, and what it means here.

use drayman_events::PressureSignal;
use drayman_hcl::Value;

use crate::{draft::Draft, eviction, values, values::Read};

pub(crate) struct Section {
    pub keys: &'static [(&'static str, Key)],
    /// Drayman's, with no effect yet. Separated by spaces, as is `foreign`.
    pub planned: &'static str,
    /// Nomad's, with no meaning here.
    pub foreign: &'static str,
    /// Any other key is taken to be Nomad's too, because there is no closed list of them.
    pub open: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Key {
    Set(fn(&mut Draft, &Value) -> Read<()>),
    Section(&'static Section),
    Meta,
    /// Blocks of [`HOST_VOLUME`], by name.
    HostVolumes,
    /// The same of [`HOST_NETWORK`].
    HostNetworks,
    /// A map from the names of signals.
    Signals(SetSignal),
    /// A list of the drivers that are allowed, or of those that are not.
    Drivers(fn(&mut Draft) -> &mut Vec<String>),
    /// Says which roles a Nomad agent has. Here the command decides, so only `false` is worth a warning.
    Role,
    /// Switches on a protection that is set up in another way here, so `true` is an error. With that way.
    Protection(&'static str),
    /// Forbids something in a way that we lack, so it is an error unless it is empty or false. With what to do instead.
    Restriction(&'static str),
}

pub(crate) type SetSignal = fn(&mut Draft, PressureSignal, &Value) -> Read<()>;

const EMPTY: Section = Section { keys: &[], planned: "", foreign: "", open: false };

/// Sets a place in the draft to what a function of `values` reads, or with `if` only to `Some`.
macro_rules! set {
    ($($path:ident).+ = $read:ident) => {
        Key::Set(|draft, value| values::$read(value).map(|value| draft.$($path).+ = value.into()))
    };
    ($($path:ident).+ = if $read:ident) => {
        Key::Set(|draft, value| {
            if let Some(value) = values::$read(value)? {
                draft.$($path).+ = value.into();
            }
            Ok(())
        })
    };
}

pub(crate) static TOP: Section = Section {
    keys: &[
        ("name", set!(config.name = if text)),
        ("region", set!(config.region = if text)),
        ("datacenter", set!(config.datacenter = if datacenter)),
        ("data_dir", set!(config.data_dir = if path)),
        ("leave_on_interrupt", set!(config.leave_on_interrupt = flag)),
        ("leave_on_terminate", set!(config.leave_on_terminate = flag)),
        ("client", Key::Section(&CLIENT)),
        ("server", Key::Section(&SERVER)),
        ("plugin", Key::Section(&PLUGINS)),
        ("acl", Key::Section(&ACL)),
        ("tls", Key::Section(&TLS)),
    ],
    planned: "",
    foreign: "addresses advertise audit autopilot bind_addr consul disable_anonymous_signature disable_update_check \
        enable_debug enable_syslog eventlog http_api_response_headers keyring limits log_file log_include_location \
        log_json log_level log_rotate_bytes log_rotate_duration log_rotate_max_files plugin_dir ports \
        reporting rpc sentinel syslog_facility telemetry ui vault",
    open: false,
};

static CLIENT: Section = Section {
    keys: &[
        ("enabled", Key::Role),
        ("meta", Key::Meta),
        ("node_class", set!(config.client.node_class = if text)),
        ("node_pool", set!(config.client.node_pool = if node_pool)),
        ("cpu_total_compute", set!(config.client.cpu_total_compute = total)),
        ("memory_total_mb", set!(config.client.memory_total_mb = total)),
        ("disk_total_mb", set!(config.client.disk_total_mb = total)),
        ("min_dynamic_port", set!(config.client.dynamic_ports.first = port)),
        ("max_dynamic_port", set!(config.client.dynamic_ports.last = port)),
        ("network_interface", set!(config.client.network_interface = if text)),
        ("ping_interval", set!(config.client.ping_interval = positive_span)),
        ("max_kill_timeout", set!(config.client.max_kill_timeout = positive_span)),
        ("reserved", Key::Section(&RESERVED)),
        ("drain_on_shutdown", Key::Section(&DRAIN_ON_SHUTDOWN)),
        ("health_check", Key::Section(&HEALTH_CHECK)),
        ("options", Key::Section(&OPTIONS)),
        ("pids_limit", set!(config.client.pids_limit = pids_limit)),
        ("eviction", Key::Section(&EVICTION)),
        ("host_volume", Key::HostVolumes),
        ("host_network", Key::HostNetworks),
        ("artifact", Key::Section(&ARTIFACT)),
        ("gc_interval", set!(config.client.gc.interval = positive_span)),
        ("gc_disk_usage_threshold", set!(config.client.gc.disk_usage_percent = percent)),
        ("gc_inode_usage_threshold", set!(config.client.gc.inode_usage_percent = percent)),
        ("gc_max_allocs", set!(config.client.gc.max_allocs = count)),
        ("gc_parallel_destroys", set!(config.client.gc.parallel_destroys = count)),
    ],
    planned: "gc_volumes_on_node_gc",
    foreign: "alloc_dir alloc_mounts_dir bind_wildcard_default_host_network bridge_network_hairpin_mode \
        bridge_network_name bridge_network_subnet bridge_network_subnet_ipv6 cgroup_parent chroot_env client_max_port \
        client_min_port cni_config_dir cni_path common_plugin_dir cpu_disable_dmidecode default_ineligible \
        disable_remote_exec disk_free_mb fingerprint host_volume_plugin_dir host_volumes_dir log_file \
        network_speed no_host_uuid node_max_allocs nomad_service_discovery preferred_address_family \
        reservable_cores server_join servers state_dir template users",
    open: false,
};

pub(crate) static HOST_VOLUME: Section = Section {
    keys: &[("path", set!(volume.path = absolute_path)), ("read_only", set!(volume.read_only = flag))],
    ..EMPTY
};

pub(crate) static HOST_NETWORK: Section = Section {
    keys: &[
        ("cidr", set!(network.cidr = if cidr)),
        ("interface", set!(network.interface = if text)),
        ("reserved_ports", set!(network.reserved_ports = port_ranges)),
    ],
    ..EMPTY
};

static ARTIFACT: Section = Section {
    keys: &[
        ("http_read_timeout", set!(config.client.artifacts.http_read_timeout = span)),
        ("http_max_size", set!(config.client.artifacts.http_max_bytes = bytes)),
        ("git_timeout", set!(config.client.artifacts.git_timeout = span)),
        ("hg_timeout", set!(config.client.artifacts.hg_timeout = span)),
        ("s3_timeout", set!(config.client.artifacts.s3_timeout = span)),
        ("gcs_timeout", set!(config.client.artifacts.gcs_timeout = span)),
        ("decompression_file_count_limit", set!(config.client.artifacts.max_unpacked_files = amount)),
        ("decompression_size_limit", set!(config.client.artifacts.max_unpacked_bytes = bytes)),
        ("set_environment_variables", set!(config.client.artifacts.variables = comma_list)),
    ],
    foreign: "disable_artifact_inspection disable_filesystem_isolation filesystem_isolation_extra_paths",
    ..EMPTY
};

static EVICTION: Section = Section {
    keys: &[
        ("hard", Key::Signals(eviction::hard)),
        ("soft", Key::Signals(eviction::soft)),
        ("soft_grace", Key::Signals(eviction::soft_grace)),
        ("minimum_reclaim", Key::Signals(eviction::minimum_reclaim)),
        ("interval", set!(config.client.eviction.interval = positive_span)),
        ("pressure_transition", set!(config.client.eviction.pressure_transition = span)),
        ("max_grace", set!(config.client.eviction.max_grace = span)),
        ("enforce_ephemeral_disk", set!(config.client.eviction.enforce_ephemeral_disk = flag)),
    ],
    ..EMPTY
};

static RESERVED: Section = Section {
    keys: &[
        ("cpu", set!(config.client.reserved.cpu_mhz = amount)),
        ("memory", set!(config.client.reserved.memory_mb = amount)),
        ("disk", set!(config.client.reserved.disk_mb = amount)),
        ("reserved_ports", set!(config.client.reserved_ports = port_ranges)),
    ],
    foreign: "cores iops",
    ..EMPTY
};

static DRAIN_ON_SHUTDOWN: Section = Section {
    keys: &[
        ("deadline", set!(drain.deadline = positive_span)),
        ("force", set!(drain.force = flag)),
        ("ignore_system_jobs", set!(drain.ignore_system_jobs = flag)),
    ],
    ..EMPTY
};

static HEALTH_CHECK: Section = Section {
    keys: &[
        ("command", set!(health.command = required_text)),
        ("args", set!(health.args = arguments)),
        ("interval", set!(health.interval = positive_span)),
        ("timeout", set!(health.timeout = positive_span)),
        ("failures", set!(health.failures = count)),
    ],
    ..EMPTY
};

const CAPS_LIST: Key = Key::Restriction("write `allow_caps` in the `config` of `plugin \"docker\"`");

static OPTIONS: Section = Section {
    keys: &[
        ("driver.raw_exec.enable", set!(config.raw_exec.enabled = flag)),
        ("driver.allowlist", Key::Drivers(|draft| &mut draft.allowed_drivers)),
        ("driver.denylist", Key::Drivers(|draft| &mut draft.denied_drivers)),
        ("driver.whitelist", Key::Drivers(|draft| &mut draft.allowed_drivers)),
        ("driver.blacklist", Key::Drivers(|draft| &mut draft.denied_drivers)),
        ("env.denylist", set!(config.client.env_denylist = comma_list)),
        ("env.blacklist", set!(config.client.env_denylist = comma_list)),
        ("user.denylist", set!(config.client.users.denied = comma_list)),
        ("user.blacklist", set!(config.client.users.denied = comma_list)),
        ("user.checked_drivers", set!(config.client.users.checked_drivers = comma_list)),
        ("docker.caps.allowlist", CAPS_LIST),
        ("docker.caps.whitelist", CAPS_LIST),
    ],
    open: true,
    ..EMPTY
};

static PLUGINS: Section = Section {
    keys: &[("exec", Key::Section(&EXEC)), ("raw_exec", Key::Section(&RAW_EXEC)), ("docker", Key::Section(&DOCKER))],
    planned: "",
    foreign: "java qemu",
    open: true,
};

static EXEC: Section = Section { keys: &[("config", Key::Section(&EXEC_CONFIG))], foreign: "args", ..EMPTY };

static EXEC_CONFIG: Section = Section {
    keys: &[
        ("allow_caps", set!(config.exec_allow_caps = capabilities)),
        ("allow_host_modes", set!(config.exec_allow_host_modes = flag)),
        ("denied_host_uids", set!(config.client.users.denied_to_exec.uids = id_ranges)),
        ("denied_host_gids", set!(config.client.users.denied_to_exec.gids = id_ranges)),
    ],
    foreign: "default_ipc_mode default_pid_mode no_pivot_root",
    open: true,
    ..EMPTY
};

static RAW_EXEC: Section = Section { keys: &[("config", Key::Section(&RAW_EXEC_CONFIG))], foreign: "args", ..EMPTY };

static RAW_EXEC_CONFIG: Section = Section {
    keys: &[
        ("enabled", set!(config.raw_exec.enabled = flag)),
        ("denied_host_uids", set!(config.client.users.denied_to_raw_exec.uids = id_ranges)),
        ("denied_host_gids", set!(config.client.users.denied_to_raw_exec.gids = id_ranges)),
        ("denied_envvars", Key::Restriction("name each variable in `env.denylist`, in the `options` of `client`")),
    ],
    foreign: "no_cgroups",
    ..EMPTY
};

static DOCKER: Section = Section { keys: &[("config", Key::Section(&DOCKER_CONFIG))], foreign: "args", ..EMPTY };

static DOCKER_CONFIG: Section = Section {
    keys: &[
        ("enabled", set!(config.docker.enabled = flag)),
        ("endpoint", set!(config.docker.endpoint = if unix_socket)),
        ("allow_privileged", set!(config.docker.allow_privileged = flag)),
        ("allow_caps", set!(config.docker.allow_caps = capabilities)),
        ("allow_runtimes", set!(config.docker.allow_runtimes = arguments)),
        ("pids_limit", set!(config.docker.pids_limit = pids_limit)),
        ("image_pull_timeout", set!(config.docker.image_pull_timeout = positive_span)),
        ("pull_activity_timeout", set!(config.docker.pull_activity_timeout = positive_span)),
        ("volumes", Key::Section(&DOCKER_VOLUMES)),
        ("auth", Key::Section(&DOCKER_AUTH)),
        ("gc", Key::Section(&DOCKER_GC)),
        ("tls", Key::Section(&DOCKER_TLS)),
        ("disable_log_collection", Key::Restriction("a task keeps no output with `logs { disabled = true }`")),
    ],
    // Only `allow_privileged` lets a job share a namespace here, so ignoring `allowed_modes` allows nothing more.
    foreign: "allowed_modes container_exists_attempts extra_labels infra_image \
        infra_image_pull_timeout logging nvidia_runtime oom_score_adj windows_allow_insecure_container_admin",
    ..EMPTY
};

static DOCKER_VOLUMES: Section =
    Section { keys: &[("enabled", set!(config.docker.allow_volumes = flag))], foreign: "selinuxlabel", ..EMPTY };

static DOCKER_AUTH: Section =
    Section { keys: &[("config", set!(config.docker.auth_config = if path))], foreign: "helper", ..EMPTY };

static DOCKER_GC: Section = Section {
    keys: &[
        ("image", set!(config.docker.remove_images = flag)),
        ("image_delay", set!(config.docker.image_delay = span)),
        ("container", set!(config.docker.remove_containers = flag)),
    ],
    foreign: "dangling_containers",
    ..EMPTY
};

const ENGINE_TLS: Key = Key::Restriction("the engine is reached only through a Unix socket");

static DOCKER_TLS: Section =
    Section { keys: &[("ca", ENGINE_TLS), ("cert", ENGINE_TLS), ("key", ENGINE_TLS)], ..EMPTY };

static SERVER: Section = Section {
    keys: &[
        ("enabled", Key::Role),
        ("heartbeat_grace", set!(config.server.heartbeat_grace = span)),
        ("min_heartbeat_ttl", set!(config.server.min_heartbeat_ttl = positive_span)),
        ("heartbeat_brake", Key::Section(&HEARTBEAT_BRAKE)),
        ("discovery", Key::Section(&DISCOVERY)),
        ("history", Key::Section(&HISTORY)),
        ("job_gc_interval", set!(config.server.gc.interval = positive_span)),
        ("job_gc_threshold", set!(config.server.gc.job_threshold = span)),
        ("eval_gc_threshold", set!(config.server.gc.eval_threshold = span)),
        ("deployment_gc_threshold", set!(config.server.gc.deployment_threshold = span)),
        ("batch_eval_gc_threshold", set!(config.server.gc.batch_eval_threshold = span)),
        ("node_gc_threshold", set!(config.server.gc.node_threshold = span)),
        ("acl_token_gc_threshold", set!(config.server.gc.token_threshold = span)),
    ],
    planned: "csi_plugin_gc_threshold csi_volume_claim_gc_interval \
        csi_volume_claim_gc_threshold root_key_gc_interval root_key_gc_threshold",
    foreign: "authoritative_region bootstrap_expect client_introduction data_dir default_scheduler_config \
        deploy_query_rate_limit enable_event_broker enabled_schedulers encrypt event_buffer_size \
        failover_heartbeat_ttl job_default_priority job_max_count job_max_priority job_max_source_size \
        job_tracked_versions license_path max_heartbeats_per_second non_voting_server num_schedulers oidc_issuer \
        plan_rejection_tracker raft_boltdb raft_logstore raft_multiplier raft_protocol raft_snapshot_interval \
        raft_snapshot_threshold raft_trailing_logs redundancy_zone rejoin_after_leave retry_interval retry_join \
        retry_max root_key_rotation_threshold search server_join start_join start_timeout upgrade_version",
    open: false,
};

static HEARTBEAT_BRAKE: Section = Section {
    keys: &[
        ("percent", set!(config.server.heartbeat_brake.percent = percent)),
        ("min_nodes", set!(config.server.heartbeat_brake.min_nodes = count)),
        ("hold", set!(config.server.heartbeat_brake.hold = positive_span)),
    ],
    ..EMPTY
};

static HISTORY: Section = Section {
    keys: &[
        ("retention", set!(config.server.history.retention = span)),
        ("compaction_interval", set!(config.server.history.compaction_interval = positive_span)),
        ("backup", Key::Section(&BACKUP)),
    ],
    ..EMPTY
};

static BACKUP: Section = Section {
    keys: &[
        ("directory", set!(backup.directory = required_text)),
        ("interval", set!(backup.interval = positive_span)),
        ("keep", set!(backup.keep = count)),
    ],
    ..EMPTY
};

static DISCOVERY: Section = Section {
    keys: &[
        ("nodes", set!(discovery.nodes = names)),
        ("file", set!(discovery.file = required_text)),
        ("etcd", Key::Section(&ETCD)),
        ("command", set!(discovery.command = required_text)),
        ("args", set!(discovery.args = arguments)),
        ("interval", set!(discovery.interval = positive_span)),
        ("timeout", set!(discovery.timeout = positive_span)),
        ("drain_deadline", set!(discovery.drain_deadline = span)),
    ],
    ..EMPTY
};

static ETCD: Section = Section {
    keys: &[("endpoints", set!(discovery.endpoints = endpoints)), ("prefix", set!(discovery.prefix = required_text))],
    ..EMPTY
};

static ACL: Section = Section {
    keys: &[
        ("enabled", set!(config.acl.enabled = flag)),
        ("token_min_expiration_ttl", set!(config.acl.min_lifetime = positive_span)),
        ("token_max_expiration_ttl", set!(config.acl.max_lifetime = positive_span)),
    ],
    foreign: "policy_ttl replication_token role_ttl token_ttl",
    ..EMPTY
};

static TLS: Section = Section {
    keys: &[
        ("http", set!(tls.http = flag)),
        ("ca_file", set!(tls.ca_file = if path)),
        ("cert_file", set!(tls.cert_file = if path)),
        ("key_file", set!(tls.key_file = if path)),
        ("verify_https_client", set!(tls.verify_client = flag)),
        ("tls_min_version", set!(tls.only_tls13 = if is_tls13)),
        ("rpc", Key::Protection("processes talk over NATS, which `--credentials` protects with TLS")),
    ],
    foreign: "rpc_upgrade_mode tls_cipher_suites tls_prefer_server_cipher_suites verify_server_hostname",
    ..EMPTY
};

#[cfg(test)]
mod tests {
    use super::*;

    fn names(section: &Section) -> Vec<&'static str> {
        let within = |key: &Key| if let Key::Section(inner) = key { names(inner) } else { Vec::new() };
        section.keys.iter().flat_map(|(name, key)| within(key).into_iter().chain([*name])).collect()
    }

    #[test]
    fn the_manual_names_every_key() {
        let manual = include_str!("../../../docs/configuration.md");
        let code = || manual.split('`').skip(1).step_by(2);
        let words = || code().flat_map(|code| code.split(|it: char| !it.is_alphanumeric() && !"._".contains(it)));
        let is_named = |name: &str| words().any(|word| format!(".{word}.").contains(&format!(".{name}.")));
        assert_eq!(names(&TOP).into_iter().filter(|name| !is_named(name)).collect::<Vec<_>>(), [""; 0]);
    }
}
