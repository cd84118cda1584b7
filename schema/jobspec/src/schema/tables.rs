//! Every block and key of a Nomad job, under its HCL name and its API name.

use super::{Field, Idle, Kind, Kind::*, Table, shorthand};

pub(super) const fn field(hcl: &'static str, api: &'static str, kind: Kind) -> Field {
    Field { hcl, api, kind }
}

pub(super) const fn table(noun: &'static str, fields: &'static [Field]) -> Table {
    Table { noun, label: None, fields, interpolated: false, expand: None }
}

pub(super) const UNBUILT: Kind = Unbuilt(Idle::Unset);
pub(super) const UNBUILT_MAP: Kind = Unbuilt(Idle::Or(&[]));
const UPDATE: Kind = Unbuilt(Idle::Or(&[
    r#"{"MaxParallel": 1, "Stagger": 30000000000}"#,
    r#"{"MaxParallel": 1, "Stagger": 30000000000, "HealthCheck": "checks", "MinHealthyTime": 10000000000,
        "HealthyDeadline": 300000000000, "ProgressDeadline": 600000000000}"#,
]));
const CONSUL: Kind = Unbuilt(Idle::Or(&[r#"{"Cluster": "default"}"#]));
const IDENTITY: Kind = Unbuilt(Idle::Or(&[r#"{"Name": "default", "Audience": ["nomadproject.io"]}"#]));

/// What may stand around a job. In JSON, that is a saved request.
pub static FILE: Table = table(
    "file",
    &[
        field("job", "Job", Block(&JOB)),
        field("", "Region", UNBUILT),
        field("", "Namespace", UNBUILT),
        field("", "SecretID", UNBUILT),
        field("", "EnforceIndex", UNBUILT),
        field("", "PolicyOverride", UNBUILT),
        field("", "PreserveCounts", UNBUILT),
        field("", "PreserveResources", UNBUILT),
        field("", "EvalPriority", UNBUILT),
        field("", "JobModifyIndex", ServerSet),
        field("", "Submission", ServerSet),
    ],
);

pub static JOB: Table = Table {
    noun: "job",
    label: Some("ID"),
    interpolated: false,
    expand: Some(shorthand::lone_tasks),
    fields: &[
        field("id", "ID", Text),
        field("name", "Name", Text),
        field("region", "Region", Text),
        field("namespace", "Namespace", Text),
        field("type", "Type", Text),
        field("priority", "Priority", Integer),
        field("datacenters", "Datacenters", TextList),
        field("node_pool", "NodePool", Text),
        field("meta", "Meta", TextMap),
        field("constraint", "Constraints", Blocks(&CONSTRAINT)),
        field("reschedule", "Reschedule", Block(&RESCHEDULE)),
        field("migrate", "Migrate", Block(&MIGRATE)),
        field("group", "TaskGroups", Blocks(&GROUP)),
        field("task", "", Blocks(&TASK)),
        field("all_at_once", "AllAtOnce", UNBUILT),
        field("affinity", "Affinities", UNBUILT),
        field("spread", "Spreads", UNBUILT),
        field("update", "Update", UPDATE),
        field("multiregion", "Multiregion", UNBUILT),
        field("periodic", "Periodic", UNBUILT),
        field("parameterized", "ParameterizedJob", UNBUILT),
        field("ui", "UI", UNBUILT_MAP),
        field("vault", "", UNBUILT),
        field("secret", "", UNBUILT),
        field("consul_token", "ConsulToken", UNBUILT),
        field("vault_token", "VaultToken", UNBUILT),
        field("", "ConsulNamespace", UNBUILT),
        field("", "VaultNamespace", UNBUILT),
        field("", "Stop", UNBUILT),
        field("", "ParentID", UNBUILT),
        field("", "Dispatched", UNBUILT),
        field("", "DispatchIdempotencyToken", UNBUILT),
        field("", "Payload", UNBUILT),
        field("", "NomadTokenID", ServerSet),
        field("", "Status", ServerSet),
        field("", "StatusDescription", ServerSet),
        field("", "Stable", ServerSet),
        field("", "Version", ServerSet),
        field("", "VersionTag", ServerSet),
        field("", "SubmitTime", ServerSet),
        field("", "CreateIndex", ServerSet),
        field("", "ModifyIndex", ServerSet),
        field("", "JobModifyIndex", ServerSet),
    ],
};

pub static GROUP: Table = Table {
    noun: "group",
    label: Some("Name"),
    interpolated: false,
    expand: None,
    fields: &[
        field("", "Name", Text),
        field("count", "Count", Integer),
        field("constraint", "Constraints", Blocks(&CONSTRAINT)),
        field("restart", "RestartPolicy", Block(&RESTART)),
        field("reschedule", "ReschedulePolicy", Block(&RESCHEDULE)),
        field("migrate", "Migrate", Block(&MIGRATE)),
        field("disconnect", "Disconnect", Block(&DISCONNECT)),
        field("ephemeral_disk", "EphemeralDisk", Block(&DISK)),
        field("network", "Networks", Blocks(&NETWORK)),
        field("shutdown_delay", "ShutdownDelay", Duration),
        field("meta", "Meta", TextMap),
        field("task", "Tasks", Blocks(&TASK)),
        field("affinity", "Affinities", UNBUILT),
        field("spread", "Spreads", UNBUILT),
        field("volume", "Volumes", UNBUILT_MAP),
        field("update", "Update", UPDATE),
        field("service", "Services", UNBUILT),
        field("scaling", "Scaling", UNBUILT),
        field("consul", "Consul", CONSUL),
        field("vault", "", UNBUILT),
        field("secret", "", UNBUILT),
        field(
            "stop_after_client_disconnect",
            "StopAfterClientDisconnect",
            Replaced("disconnect { stop_on_client_after = ... }"),
        ),
        field("max_client_disconnect", "MaxClientDisconnect", Replaced("disconnect { lost_after = ... }")),
        field("prevent_reschedule_on_lost", "PreventRescheduleOnLost", Replaced("disconnect { replace = false }")),
    ],
};

pub static TASK: Table = Table {
    noun: "task",
    label: Some("Name"),
    interpolated: false,
    expand: None,
    fields: &[
        field("", "Name", Text),
        field("driver", "Driver", Text),
        field("config", "Config", DriverOptions),
        field("env", "Env", TextMap),
        field("meta", "Meta", TextMap),
        field("constraint", "Constraints", Blocks(&CONSTRAINT)),
        field("resources", "Resources", Block(&RESOURCES)),
        field("restart", "RestartPolicy", Block(&RESTART)),
        field("kill_signal", "KillSignal", Text),
        field("kill_timeout", "KillTimeout", Duration),
        field("shutdown_delay", "ShutdownDelay", Duration),
        field("logs", "LogConfig", Block(&LOGS)),
        field("user", "User", UNBUILT),
        field("leader", "Leader", UNBUILT),
        field("kind", "Kind", UNBUILT),
        field("lifecycle", "Lifecycle", UNBUILT),
        field("affinity", "Affinities", UNBUILT),
        field("service", "Services", UNBUILT),
        field("artifact", "Artifacts", UNBUILT),
        field("template", "Templates", UNBUILT),
        field("vault", "Vault", UNBUILT),
        field("consul", "Consul", CONSUL),
        field("secret", "Secrets", UNBUILT),
        field("dispatch_payload", "DispatchPayload", UNBUILT),
        field("volume_mount", "VolumeMounts", UNBUILT),
        field("csi_plugin", "CSIPluginConfig", UNBUILT),
        field("scaling", "ScalingPolicies", UNBUILT),
        field("identity", "Identity", IDENTITY),
        field("identity", "Identities", UNBUILT),
        field("action", "Actions", UNBUILT),
        field("schedule", "Schedule", UNBUILT),
    ],
};

static CONSTRAINT: Table = Table {
    noun: "constraint",
    label: None,
    interpolated: true,
    expand: Some(shorthand::constraint),
    fields: &[
        field("attribute", "LTarget", Text),
        field("operator", "Operand", Text),
        field("value", "RTarget", Text),
        field("distinct_hosts", "", Text),
        field("distinct_property", "", Text),
        field("regexp", "", Text),
        field("version", "", Text),
        field("semver", "", Text),
        field("set_contains", "", Text),
        field("set_contains_all", "", Text),
        field("set_contains_any", "", Text),
    ],
};

static RESTART: Table = table(
    "restart",
    &[
        field("attempts", "Attempts", Integer),
        field("interval", "Interval", Duration),
        field("delay", "Delay", Duration),
        field("mode", "Mode", Text),
        field("render_templates", "RenderTemplates", UNBUILT),
    ],
);

static RESCHEDULE: Table = table(
    "reschedule",
    &[
        field("attempts", "Attempts", Integer),
        field("interval", "Interval", Duration),
        field("delay", "Delay", Duration),
        field("delay_function", "DelayFunction", Text),
        field("max_delay", "MaxDelay", Duration),
        field("unlimited", "Unlimited", Flag),
    ],
);

static MIGRATE: Table = table(
    "migrate",
    &[
        field("max_parallel", "MaxParallel", Integer),
        field("health_check", "HealthCheck", Text),
        field("min_healthy_time", "MinHealthyTime", Duration),
        field("healthy_deadline", "HealthyDeadline", Duration),
    ],
);

static DISCONNECT: Table = table(
    "disconnect",
    &[
        field("lost_after", "LostAfter", Duration),
        field("replace", "Replace", Flag),
        field("stop_on_client_after", "StopOnClientAfter", Duration),
        field("reconcile", "Reconcile", Text),
    ],
);

static DISK: Table = table(
    "ephemeral_disk",
    &[field("size", "SizeMB", Integer), field("sticky", "Sticky", UNBUILT), field("migrate", "Migrate", UNBUILT)],
);

static NETWORK: Table = Table {
    noun: "network",
    label: None,
    interpolated: false,
    expand: Some(shorthand::ports),
    fields: &[
        field("port", "DynamicPorts", Blocks(&PORT)),
        field("", "ReservedPorts", Blocks(&PORT)),
        field("mode", "Mode", Unbuilt(Idle::Or(&[r#""host""#]))),
        field("mbits", "MBits", Obsolete),
        field("device", "Device", UNBUILT),
        field("cidr", "CIDR", UNBUILT),
        field("ip", "IP", UNBUILT),
        field("hostname", "Hostname", UNBUILT),
        field("dns", "DNS", UNBUILT_MAP),
        field("cni", "CNI", UNBUILT_MAP),
    ],
};

static PORT: Table = Table {
    noun: "port",
    label: Some("Label"),
    interpolated: false,
    expand: None,
    fields: &[
        field("", "Label", Text),
        field("static", "Value", Integer),
        field("to", "To", Integer),
        field("host_network", "HostNetwork", Unbuilt(Idle::Or(&[r#""default""#]))),
        field("ignore_collision", "IgnoreCollision", UNBUILT),
    ],
};

static RESOURCES: Table = table(
    "resources",
    &[
        field("cpu", "CPU", Integer),
        field("memory", "MemoryMB", Integer),
        field("iops", "IOPS", Obsolete),
        field("cores", "Cores", UNBUILT),
        field("memory_max", "MemoryMaxMB", Integer),
        field("disk", "DiskMB", UNBUILT),
        field("secrets", "SecretsMB", UNBUILT),
        field("network", "Networks", UNBUILT),
        field("device", "Devices", UNBUILT),
        field("numa", "NUMA", UNBUILT_MAP),
    ],
);

static LOGS: Table = table(
    "logs",
    &[
        field("max_files", "MaxFiles", Integer),
        field("max_file_size", "MaxFileSizeMB", Integer),
        field("disabled", "Disabled", Flag),
        field("enabled", "Enabled", Obsolete),
    ],
);
