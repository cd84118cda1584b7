//! Every option of Nomad's drivers, which has one name in both formats.

use super::{
    Field, Idle, Kind,
    Kind::*,
    Table,
    tables::{UNBUILT, UNBUILT_MAP, field, table},
};

const fn option(name: &'static str, kind: Kind) -> Field {
    field(name, name, kind)
}

const fn options(noun: &'static str, fields: &'static [Field]) -> Table {
    Table { interpolated: true, ..table(noun, fields) }
}

const PRIVATE: Kind = Unbuilt(Idle::Or(&[r#""private""#]));

pub static RAW_EXEC: Table = options(
    "raw_exec config",
    &[
        option("command", Text),
        option("args", TextList),
        option("work_dir", Text),
        option("cgroup_v1_override", UNBUILT_MAP),
        option("cgroup_v2_override", UNBUILT),
        option("oom_score_adj", UNBUILT),
        option("denied_envvars", UNBUILT),
    ],
);

pub static EXEC: Table = options(
    "exec config",
    &[
        option("command", Text),
        option("args", TextList),
        option("work_dir", Text),
        option("pid_mode", PRIVATE),
        option("ipc_mode", PRIVATE),
        option("cap_add", UNBUILT),
        option("cap_drop", UNBUILT),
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
        option("port_map", Replaced("ports = [...]")),
        option("healthchecks", UNBUILT_MAP),
        option("logging", UNBUILT_MAP),
        option("storage_opt", UNBUILT_MAP),
        option("advertise_ipv6_address", UNBUILT),
        option("cgroupns", UNBUILT),
        option("container_exists_attempts", UNBUILT),
        option("cpu_cfs_period", UNBUILT),
        option("cpuset_cpus", UNBUILT),
        option("devices", UNBUILT),
        option("group_add", UNBUILT),
        option("interactive", UNBUILT),
        option("ipc_mode", UNBUILT),
        option("ipv4_address", UNBUILT),
        option("ipv6_address", UNBUILT),
        option("isolation", UNBUILT),
        option("load", UNBUILT),
        option("mac_address", UNBUILT),
        option("memory_hard_limit", UNBUILT),
        option("network_aliases", UNBUILT),
        option("oom_score_adj", UNBUILT),
        option("pid_mode", UNBUILT),
        option("runtime", UNBUILT),
        option("security_opt", UNBUILT),
        option("tty", UNBUILT),
        option("userns_mode", UNBUILT),
        option("uts_mode", UNBUILT),
        option("volume_driver", UNBUILT),
    ],
);

static AUTH: Table = options(
    "auth",
    &[option("username", Text), option("password", Text), option("server_address", Text), option("email", Obsolete)],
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
    &[option("no_copy", Flag), option("labels", UNBUILT_MAP), option("driver_config", UNBUILT_MAP)],
);

static TMPFS: Table = options("tmpfs_options", &[option("size", Integer), option("mode", Integer)]);
