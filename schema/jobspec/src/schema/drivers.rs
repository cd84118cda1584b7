//! Every option of Nomad's drivers, which has one name in both formats.

use super::{Field, Idle, Kind, Kind::*, Table, field, interpolated as options};

const fn option(name: &'static str, kind: Kind) -> Field {
    field(name, name, kind)
}

const fn lacking(name: &'static str, idle: Idle, advice: &'static str) -> Field {
    option(name, Opaque).lacking_unless(idle, advice)
}

const OWN_CGROUP: &str = "each task has a cgroup beneath the agent's; set its limits in `resources`";

pub static RAW_EXEC: Table = options(
    "raw_exec config",
    &[
        option("command", Text),
        option("args", TextList),
        option("work_dir", Text),
        lacking("cgroup_v1_override", Idle::EMPTY, OWN_CGROUP),
        lacking("cgroup_v2_override", Idle::Unset, OWN_CGROUP),
        option("oom_score_adj", Integer),
        option("denied_envvars", TextList),
    ],
);

pub static EXEC: Table = options(
    "exec config",
    &[
        option("command", Text),
        option("args", TextList),
        option("work_dir", Text),
        option("pid_mode", Text),
        option("ipc_mode", Text),
        option("cap_add", TextList),
        option("cap_drop", TextList),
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
        option("load", Text),
        option("runtime", Text),
        option("tty", Flag),
        option("interactive", Flag),
        option("group_add", TextList),
        option("logging", OptionBlocks(&LOGGING)),
        option("healthchecks", OptionBlocks(&HEALTHCHECKS)),
        option("network_aliases", TextList),
        option("ipv4_address", Text),
        option("ipv6_address", Text),
        option("security_opt", TextList),
        option("devices", OptionBlocks(&DEVICE)),
        option("ipc_mode", Text),
        option("pid_mode", Text),
        option("uts_mode", Text),
        option("userns_mode", Text),
        option("cgroupns", Text),
        option("volume_driver", Text),
        option("storage_opt", OptionMap),
        option("memory_hard_limit", Integer),
        option("cpuset_cpus", Text),
        option("cpu_cfs_period", Integer),
        option("oom_score_adj", Integer),
        option("container_exists_attempts", Integer).inert("each run's container has a name of its own"),
        option("advertise_ipv6_address", Flag),
        option("mac_address", Text),
        option("isolation", Text).inert("it is for Windows; on Linux, `runtime` chooses a sandbox"),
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

static LOGGING: Table =
    options("logging", &[option("type", Text), option("driver", Text), option("config", OptionMap)]);

static HEALTHCHECKS: Table = options("healthchecks", &[option("disable", Flag)]);

static DEVICE: Table = options(
    "devices",
    &[option("host_path", Text), option("container_path", Text), option("cgroup_permissions", Text)],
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
    &[option("no_copy", Flag), option("labels", OptionMap), option("driver_config", OptionBlocks(&VOLUME_DRIVER))],
);

static VOLUME_DRIVER: Table = options("driver_config", &[option("name", Text), option("options", OptionMap)]);

static TMPFS: Table = options("tmpfs_options", &[option("size", Integer), option("mode", Integer)]);
