//! Every option of Nomad's drivers, which has one name in both formats.

use super::{Field, Idle, Kind, Kind::*, Table, field, interpolated as options};

const fn option(name: &'static str, kind: Kind) -> Field {
    field(name, name, kind)
}

const fn lacking(name: &'static str, idle: Idle) -> Field {
    option(name, Opaque).lacking_unless(idle, "leave it out")
}

const PRIVATE: Idle = Idle::Or(&[r#""private""#]);

pub static RAW_EXEC: Table = options(
    "raw_exec config",
    &[
        option("command", Text),
        option("args", TextList),
        option("work_dir", Text),
        lacking("cgroup_v1_override", Idle::EMPTY),
        lacking("cgroup_v2_override", Idle::Unset),
        lacking("oom_score_adj", Idle::Unset),
        lacking("denied_envvars", Idle::Unset),
    ],
);

pub static EXEC: Table = options(
    "exec config",
    &[
        option("command", Text),
        option("args", TextList),
        option("work_dir", Text),
        lacking("pid_mode", PRIVATE),
        lacking("ipc_mode", PRIVATE),
        lacking("cap_add", Idle::Unset),
        lacking("cap_drop", Idle::Unset),
    ],
);

pub static DOCKER: Table = options(
    "docker config",
    &[
        option("image", Text),
        option("force_pull", Flag),
        option("image_pull_timeout", Duration),
        option("auth", OptionBlocks(&AUTH)),
        option("auth_soft_fail", Flag),
        option("entrypoint", TextList),
        option("command", Text),
        option("args", TextList),
        option("work_dir", Text),
        option("init", Flag),
        option("labels", OptionMap),
        option("ports", TextList),
        option("network_mode", Text),
        option("hostname", Text),
        option("extra_hosts", TextList),
        option("dns_servers", TextList),
        option("dns_search_domains", TextList),
        option("dns_options", TextList),
        option("volumes", TextList),
        option("mount", OptionBlocks(&MOUNT)),
        option("mounts", OptionBlocks(&MOUNT)),
        option("readonly_rootfs", Flag),
        option("privileged", Flag),
        option("cap_add", TextList),
        option("cap_drop", TextList),
        option("cpu_hard_limit", Flag),
        option("pids_limit", Integer),
        option("shm_size", Integer),
        option("ulimit", OptionMap),
        option("sysctl", OptionMap),
        option("port_map", OptionMap),
        lacking("healthchecks", Idle::EMPTY),
        lacking("logging", Idle::EMPTY),
        lacking("storage_opt", Idle::EMPTY),
        lacking("advertise_ipv6_address", Idle::Unset),
        lacking("cgroupns", Idle::Unset),
        lacking("container_exists_attempts", Idle::Unset),
        lacking("cpu_cfs_period", Idle::Unset),
        lacking("cpuset_cpus", Idle::Unset),
        lacking("devices", Idle::Unset),
        lacking("group_add", Idle::Unset),
        lacking("interactive", Idle::Unset),
        lacking("ipc_mode", Idle::Unset),
        lacking("ipv4_address", Idle::Unset),
        lacking("ipv6_address", Idle::Unset),
        lacking("isolation", Idle::Unset),
        lacking("load", Idle::Unset),
        lacking("mac_address", Idle::Unset),
        lacking("memory_hard_limit", Idle::Unset),
        lacking("network_aliases", Idle::Unset),
        lacking("oom_score_adj", Idle::Unset),
        lacking("pid_mode", Idle::Unset),
        lacking("runtime", Idle::Unset),
        lacking("security_opt", Idle::Unset),
        lacking("tty", Idle::Unset),
        lacking("userns_mode", Idle::Unset),
        lacking("uts_mode", Idle::Unset),
        lacking("volume_driver", Idle::Unset),
    ],
);

static AUTH: Table = options(
    "auth",
    &[
        option("username", Text),
        option("password", Text),
        option("server_address", Text),
        option("email", Text).obsolete(),
    ],
);

static MOUNT: Table = options(
    "mount",
    &[
        option("type", Text),
        option("source", Text),
        option("target", Text),
        option("readonly", Flag),
        option("bind_options", OptionBlocks(&BIND)),
        option("volume_options", OptionBlocks(&VOLUME)),
        option("tmpfs_options", OptionBlocks(&TMPFS)),
    ],
);

static BIND: Table = options("bind_options", &[option("propagation", Text)]);

static VOLUME: Table = options(
    "volume_options",
    &[option("no_copy", Flag), lacking("labels", Idle::EMPTY), lacking("driver_config", Idle::EMPTY)],
);

static TMPFS: Table = options("tmpfs_options", &[option("size", Integer), option("mode", Integer)]);
