//! Every key of Nomad's agent configuration, and what it means here.

use drayman_hcl::Value;

use crate::{Config, values, values::Read};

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
    Set(fn(&mut Config, &Value) -> Read<()>),
    Section(&'static Section),
    Meta,
    /// Says which roles a Nomad agent has. Here the command decides, so only `false` is worth a warning.
    Role,
    /// Switches on a protection that we lack. Running without it would be unsafe, so `true` is an error.
    Protection(&'static str),
}

const EMPTY: Section = Section { keys: &[], planned: "", foreign: "", open: false };

/// Sets a place in the configuration to what a function of `values` reads, or with `if` only to `Some`.
macro_rules! set {
    ($($path:ident).+ = $read:ident) => {
        Key::Set(|config, value| values::$read(value).map(|value| config.$($path).+ = value.into()))
    };
    ($($path:ident).+ = if $read:ident) => {
        Key::Set(|config, value| {
            if let Some(value) = values::$read(value)? {
                config.$($path).+ = value.into();
            }
            Ok(())
        })
    };
}

pub(crate) static TOP: Section = Section {
    keys: &[
        ("name", set!(name = if text)),
        ("datacenter", set!(datacenter = if datacenter)),
        ("data_dir", Key::Set(data_dir)),
        ("client", Key::Section(&CLIENT)),
        ("server", Key::Section(&SERVER)),
        ("plugin", Key::Section(&PLUGINS)),
        ("acl", Key::Section(&ACL)),
        ("tls", Key::Section(&TLS)),
    ],
    planned: "leave_on_interrupt leave_on_terminate",
    foreign: "addresses advertise audit autopilot bind_addr consul disable_anonymous_signature disable_update_check \
        enable_debug enable_syslog eventlog http_api_response_headers keyring limits log_file log_include_location \
        log_json log_level log_rotate_bytes log_rotate_duration log_rotate_max_files plugin_dir ports region \
        reporting rpc sentinel syslog_facility telemetry ui vault",
    open: false,
};

fn data_dir(config: &mut Config, value: &Value) -> Read<()> {
    config.data_dir = values::text(value)?.map(Into::into).or(config.data_dir.take());
    Ok(())
}

static CLIENT: Section = Section {
    keys: &[
        ("enabled", Key::Role),
        ("meta", Key::Meta),
        ("node_class", set!(client.node_class = if text)),
        ("node_pool", set!(client.node_pool = if node_pool)),
        ("cpu_total_compute", set!(client.cpu_total_compute = total)),
        ("memory_total_mb", set!(client.memory_total_mb = total)),
        ("disk_total_mb", set!(client.disk_total_mb = total)),
        ("min_dynamic_port", set!(client.dynamic_ports.first = port)),
        ("max_dynamic_port", set!(client.dynamic_ports.last = port)),
        ("network_interface", set!(client.network_interface = if text)),
        ("max_kill_timeout", set!(client.max_kill_timeout = positive_span)),
        ("reserved", Key::Section(&RESERVED)),
        ("options", Key::Section(&OPTIONS)),
    ],
    planned: "drain_on_shutdown eviction gc_disk_usage_threshold gc_inode_usage_threshold gc_interval gc_max_allocs \
        gc_parallel_destroys gc_volumes_on_node_gc host_volume",
    foreign: "alloc_dir alloc_mounts_dir artifact bind_wildcard_default_host_network bridge_network_hairpin_mode \
        bridge_network_name bridge_network_subnet bridge_network_subnet_ipv6 cgroup_parent chroot_env client_max_port \
        client_min_port cni_config_dir cni_path common_plugin_dir cpu_disable_dmidecode default_ineligible \
        disable_remote_exec disk_free_mb fingerprint host_network host_volume_plugin_dir host_volumes_dir log_file \
        network_speed no_host_uuid node_max_allocs nomad_service_discovery preferred_address_family \
        reservable_cores server_join servers state_dir template users",
    open: false,
};

static RESERVED: Section = Section {
    keys: &[
        ("cpu", set!(client.reserved.cpu_mhz = amount)),
        ("memory", set!(client.reserved.memory_mb = amount)),
        ("disk", set!(client.reserved.disk_mb = amount)),
        ("reserved_ports", set!(client.reserved_ports = port_ranges)),
    ],
    foreign: "cores iops",
    ..EMPTY
};

static OPTIONS: Section =
    Section { keys: &[("driver.raw_exec.enable", set!(raw_exec.enabled = flag))], open: true, ..EMPTY };

static PLUGINS: Section = Section {
    keys: &[("raw_exec", Key::Section(&RAW_EXEC))],
    planned: "docker",
    foreign: "exec java qemu",
    open: true,
};

static RAW_EXEC: Section = Section { keys: &[("config", Key::Section(&RAW_EXEC_CONFIG))], foreign: "args", ..EMPTY };

static RAW_EXEC_CONFIG: Section = Section {
    keys: &[("enabled", set!(raw_exec.enabled = flag))],
    foreign: "denied_envvars denied_host_gids denied_host_uids no_cgroups",
    ..EMPTY
};

static SERVER: Section = Section {
    keys: &[
        ("enabled", Key::Role),
        ("heartbeat_grace", set!(server.heartbeat_grace = span)),
        ("min_heartbeat_ttl", set!(server.min_heartbeat_ttl = positive_span)),
    ],
    planned: "acl_token_gc_threshold batch_eval_gc_threshold csi_plugin_gc_threshold csi_volume_claim_gc_interval \
        csi_volume_claim_gc_threshold deployment_gc_threshold eval_gc_threshold job_gc_interval job_gc_threshold \
        node_gc_threshold root_key_gc_interval root_key_gc_threshold",
    foreign: "authoritative_region bootstrap_expect client_introduction data_dir default_scheduler_config \
        deploy_query_rate_limit enable_event_broker enabled_schedulers encrypt event_buffer_size \
        failover_heartbeat_ttl job_default_priority job_max_count job_max_priority job_max_source_size \
        job_tracked_versions license_path max_heartbeats_per_second non_voting_server num_schedulers oidc_issuer \
        plan_rejection_tracker raft_boltdb raft_logstore raft_multiplier raft_protocol raft_snapshot_interval \
        raft_snapshot_threshold raft_trailing_logs redundancy_zone rejoin_after_leave retry_interval retry_join \
        retry_max root_key_rotation_threshold search server_join start_join start_timeout upgrade_version",
    open: false,
};

static ACL: Section = Section {
    keys: &[("enabled", Key::Protection("access control"))],
    foreign: "policy_ttl replication_token role_ttl token_max_expiration_ttl token_min_expiration_ttl token_ttl",
    ..EMPTY
};

static TLS: Section = Section {
    keys: &[("http", Key::Protection("TLS")), ("rpc", Key::Protection("TLS"))],
    foreign: "ca_file cert_file key_file rpc_upgrade_mode tls_cipher_suites tls_min_version \
        tls_prefer_server_cipher_suites verify_https_client verify_server_hostname",
    ..EMPTY
};
