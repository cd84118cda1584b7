//! The blocks and keys of a Nomad job, under their HCL names and their API names.

use super::{Field, Idle, Kind::*, Table, field, files, foreign, interpolated, server_set, services, shorthand, table};

const BY_FLAG: &str = "leave it out of the file, and use a flag of `job run` if there is one";
const BY_LAUNCH: &str = "only a launch or a dispatch sets it; submit the parent job instead";
const NO_BRIDGE: &str = "tasks share their node's network; leave it out, and publish a container's ports with `to`";

const NO_AFFINITY: Idle = Idle::Or(&[r#"{"Affinity": "none"}"#]);
const HOST_MODE: Idle = Idle::Or(&[r#""host""#]);

/// What may stand around a job. In JSON, that is a saved request.
pub static FILE: Table = table(
    "file",
    &[
        field("job", "Job", Block(&JOB)),
        field("", "Region", Text).lacking(BY_FLAG),
        field("", "Namespace", Text).lacking(BY_FLAG),
        field("", "SecretID", Text).lacking(BY_FLAG),
        field("", "EnforceIndex", Flag).lacking(BY_FLAG),
        field("", "PolicyOverride", Flag).lacking(BY_FLAG),
        field("", "PreserveCounts", Flag).lacking(BY_FLAG),
        field("", "PreserveResources", Flag).lacking(BY_FLAG),
        field("", "EvalPriority", Integer).lacking(BY_FLAG),
        server_set("JobModifyIndex"),
        server_set("Submission"),
    ],
);

pub static JOB: Table = table("job", JOB_FIELDS).labelled("ID").expanded(shorthand::job);

static JOB_FIELDS: &[Field] = &[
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
    field("affinity", "Affinities", Blocks(&AFFINITY)),
    field("spread", "Spreads", Blocks(&SPREAD)),
    field("update", "Update", Block(&UPDATE)),
    field("reschedule", "Reschedule", Block(&RESCHEDULE)),
    field("migrate", "Migrate", Block(&MIGRATE)),
    field("periodic", "Periodic", Block(&PERIODIC)),
    field("parameterized", "ParameterizedJob", Block(&PARAMETERIZED)),
    field("ui", "UI", Block(&UI)),
    field("group", "TaskGroups", Blocks(&GROUP)),
    field("task", "", Blocks(&TASK)),
    field("all_at_once", "AllAtOnce", Flag).inert("what fits is placed, and the rest waits"),
    field("multiregion", "Multiregion", Block(&foreign::MULTIREGION)).lacking("submit the job to each cluster"),
    field("vault", "", Block(&foreign::VAULT)),
    field("secret", "", Blocks(&foreign::SECRET)),
    field("consul_token", "ConsulToken", Text).inert(foreign::NO_CONSUL),
    field("vault_token", "VaultToken", Text).lacking(foreign::NO_VAULT),
    field("", "ConsulNamespace", Text).inert(foreign::NO_CONSUL),
    field("", "VaultNamespace", Text).lacking(foreign::NO_VAULT),
    field("", "Stop", Flag).lacking("submit the job without it, and then stop it"),
    field("", "ParentID", Text).lacking(BY_LAUNCH),
    field("", "Dispatched", Flag).lacking(BY_LAUNCH),
    field("", "DispatchIdempotencyToken", Text).lacking(BY_LAUNCH),
    field("", "Payload", Text).lacking(BY_LAUNCH),
    server_set("NomadTokenID"),
    server_set("Status"),
    server_set("StatusDescription"),
    server_set("Stable"),
    server_set("Version"),
    server_set("VersionTag"),
    server_set("SubmitTime"),
    server_set("CreateIndex"),
    server_set("ModifyIndex"),
    server_set("JobModifyIndex"),
];

pub static GROUP: Table = table("group", GROUP_FIELDS).labelled("Name").expanded(shorthand::group);

static GROUP_FIELDS: &[Field] = &[
    field("", "Name", Text),
    field("count", "Count", Integer),
    field("constraint", "Constraints", Blocks(&CONSTRAINT)),
    field("affinity", "Affinities", Blocks(&AFFINITY)),
    field("spread", "Spreads", Blocks(&SPREAD)),
    field("restart", "RestartPolicy", Block(&RESTART)),
    field("reschedule", "ReschedulePolicy", Block(&RESCHEDULE)),
    field("update", "Update", Block(&UPDATE)),
    field("migrate", "Migrate", Block(&MIGRATE)),
    field("disconnect", "Disconnect", Block(&DISCONNECT)),
    field("scaling", "Scaling", Block(&SCALING)),
    field("ephemeral_disk", "EphemeralDisk", Block(&files::DISK)),
    field("volume", "Volumes", BlockMap(&files::VOLUME)),
    field("network", "Networks", Blocks(&NETWORK)),
    field("service", "Services", Blocks(&services::SERVICE)),
    field("shutdown_delay", "ShutdownDelay", Duration),
    field("meta", "Meta", TextMap),
    field("task", "Tasks", Blocks(&TASK)),
    field("stop_after_client_disconnect", "StopAfterClientDisconnect", Duration),
    field("max_client_disconnect", "MaxClientDisconnect", Duration),
    field("prevent_reschedule_on_lost", "PreventRescheduleOnLost", Flag),
    foreign::CONSUL_FIELD,
    field("vault", "", Block(&foreign::VAULT)),
    field("secret", "", Blocks(&foreign::SECRET)),
];

pub static TASK: Table = table("task", TASK_FIELDS).labelled("Name").expanded(shorthand::task);

static TASK_FIELDS: &[Field] = &[
    field("", "Name", Text),
    field("driver", "Driver", Text),
    field("config", "Config", Options),
    field("user", "User", Text),
    field("env", "Env", TextMap),
    field("meta", "Meta", TextMap),
    field("constraint", "Constraints", Blocks(&CONSTRAINT)),
    field("affinity", "Affinities", Blocks(&AFFINITY)),
    field("resources", "Resources", Block(&RESOURCES)),
    field("restart", "RestartPolicy", Block(&RESTART)),
    field("kill_signal", "KillSignal", Text),
    field("kill_timeout", "KillTimeout", Duration),
    field("shutdown_delay", "ShutdownDelay", Duration),
    field("logs", "LogConfig", Block(&LOGS)),
    field("leader", "Leader", Flag),
    field("lifecycle", "Lifecycle", Block(&LIFECYCLE)),
    field("service", "Services", Blocks(&services::SERVICE)),
    field("artifact", "Artifacts", Blocks(&files::ARTIFACT)),
    field("template", "Templates", Blocks(&files::TEMPLATE)),
    field("dispatch_payload", "DispatchPayload", Block(&files::PAYLOAD)),
    field("volume_mount", "VolumeMounts", Blocks(&files::VOLUME_MOUNT)),
    field("action", "Actions", Blocks(&ACTION)),
    field("kind", "Kind", Text).lacking(foreign::NO_CONNECT),
    field("vault", "Vault", Block(&foreign::VAULT)).lacking(foreign::NO_VAULT),
    field("secret", "Secrets", Blocks(&foreign::SECRET)).lacking(foreign::NO_VAULT),
    foreign::CONSUL_FIELD,
    field("csi_plugin", "CSIPluginConfig", Block(&foreign::CSI_PLUGIN)).lacking(foreign::NO_CSI),
    field("scaling", "ScalingPolicies", Blocks(&TASK_SCALING)).inert("only Nomad Enterprise's autoscaler reads it"),
    field("identity", "Identities", Blocks(&foreign::IDENTITY)).inert(foreign::NO_IDENTITY),
    field("identity", "Identity", Block(&foreign::IDENTITY))
        .inert_unless(foreign::DEFAULT_IDENTITY, foreign::NO_IDENTITY),
    field("schedule", "Schedule", Block(&foreign::SCHEDULE)).lacking("use a `periodic` job"),
];

pub(super) static CONSTRAINT: Table = interpolated(
    "constraint",
    &[
        field("attribute", "LTarget", Text),
        field("operator", "Operand", Text),
        field("value", "RTarget", Text),
        field("distinct_hosts", "", Text),
        field("distinct_property", "", Text),
        field("is_set", "", Text),
        field("is_not_set", "", Text),
        field("regexp", "", Text),
        field("version", "", Text),
        field("semver", "", Text),
        field("set_contains", "", Text),
        field("set_contains_all", "", Text),
        field("set_contains_any", "", Text),
    ],
)
.expanded(shorthand::constraint);

pub(super) static AFFINITY: Table = interpolated(
    "affinity",
    &[
        field("attribute", "LTarget", Text),
        field("operator", "Operand", Text),
        field("value", "RTarget", Text),
        field("weight", "Weight", Integer),
        field("regexp", "", Text),
        field("version", "", Text),
        field("semver", "", Text),
        field("set_contains", "", Text),
        field("set_contains_all", "", Text),
        field("set_contains_any", "", Text),
    ],
)
.expanded(shorthand::constraint);

static SPREAD: Table = interpolated(
    "spread",
    &[
        field("attribute", "Attribute", Text),
        field("weight", "Weight", Integer),
        field("target", "SpreadTarget", Blocks(&TARGET)),
    ],
);

static TARGET: Table =
    table("target", &[field("value", "Value", Text), field("percent", "Percent", Integer)]).labelled("Value");

static UPDATE: Table = table(
    "update",
    &[
        field("max_parallel", "MaxParallel", Integer),
        field("health_check", "HealthCheck", Text),
        field("min_healthy_time", "MinHealthyTime", Duration),
        field("healthy_deadline", "HealthyDeadline", Duration),
        field("progress_deadline", "ProgressDeadline", Duration),
        field("canary", "Canary", Integer),
        field("auto_promote", "AutoPromote", Flag),
        field("auto_revert", "AutoRevert", Flag),
        field("stagger", "Stagger", Duration),
    ],
);

static SCALING_FIELDS: &[Field] = &[
    field("min", "Min", Integer),
    field("max", "Max", Integer),
    field("enabled", "Enabled", Flag),
    field("policy", "Policy", Options),
    field("type", "Type", Text),
    server_set("ID"),
    server_set("Namespace"),
    server_set("Target"),
    server_set("CreateIndex"),
    server_set("ModifyIndex"),
];

static SCALING: Table = table("scaling", SCALING_FIELDS).expanded(shorthand::group_scaling);

static TASK_SCALING: Table = table("scaling", SCALING_FIELDS).labelled("Type").expanded(shorthand::task_scaling);

static PERIODIC: Table = table(
    "periodic",
    &[
        field("cron", "Spec", Text),
        field("crons", "Specs", TextList),
        field("time_zone", "TimeZone", Text),
        field("prohibit_overlap", "ProhibitOverlap", Flag),
        field("enabled", "Enabled", Flag),
        field("", "SpecType", Text),
    ],
)
.expanded(shorthand::periodic);

static PARAMETERIZED: Table = table(
    "parameterized",
    &[
        field("payload", "Payload", Text),
        field("meta_required", "MetaRequired", TextList),
        field("meta_optional", "MetaOptional", TextList),
    ],
);

static UI: Table =
    interpolated("ui", &[field("description", "Description", Text), field("link", "Links", Blocks(&LINK))]);

static LINK: Table = interpolated("link", &[field("label", "Label", Text), field("url", "URL", Text)]);

static RESTART: Table = table(
    "restart",
    &[
        field("attempts", "Attempts", Integer),
        field("interval", "Interval", Duration),
        field("delay", "Delay", Duration),
        field("mode", "Mode", Text),
        field("render_templates", "RenderTemplates", Flag),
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

static LIFECYCLE: Table = table("lifecycle", &[field("hook", "Hook", Text), field("sidecar", "Sidecar", Flag)]);

static ACTION: Table = interpolated(
    "action",
    &[field("", "Name", Text), field("command", "Command", Text), field("args", "Args", TextList)],
)
.labelled("Name");

const MODE: Field = field("mode", "Mode", Text);

static NETWORK: Table =
    interpolated("network", &network_fields(MODE.lacking_unless(HOST_MODE, NO_BRIDGE))).expanded(shorthand::ports);

static TASK_NETWORK: Table =
    interpolated("network", &network_fields(MODE.inert_unless(HOST_MODE, "as in Nomad, only a group's counts")))
        .expanded(shorthand::ports);

const fn network_fields(mode: Field) -> [Field; 10] {
    [
        field("port", "DynamicPorts", Blocks(&PORT)),
        field("reserved_ports", "ReservedPorts", Blocks(&PORT)),
        field("dns", "DNS", Block(&DNS)),
        mode,
        field("hostname", "Hostname", Text).inert("it is for the mode \"bridge\"; set it in a docker task's `config`"),
        field("cni", "CNI", Block(&foreign::CNI)).lacking_unless(Idle::EMPTY, NO_BRIDGE),
        field("mbits", "MBits", Integer).obsolete(),
        field("device", "Device", Text).obsolete(),
        field("cidr", "CIDR", Text).obsolete(),
        field("ip", "IP", Text).obsolete(),
    ]
}

static DNS: Table = interpolated(
    "dns",
    &[
        field("servers", "Servers", TextList),
        field("searches", "Searches", TextList),
        field("options", "Options", TextList),
    ],
);

static PORT: Table = interpolated(
    "port",
    &[
        field("", "Label", Text),
        field("static", "Value", Integer),
        field("to", "To", Integer),
        field("host_network", "HostNetwork", Text),
        field("ignore_collision", "IgnoreCollision", Flag),
    ],
)
.labelled("Label");

pub(super) static RESOURCES: Table = table(
    "resources",
    &[
        field("cpu", "CPU", Integer),
        field("cores", "Cores", Integer),
        field("memory", "MemoryMB", Integer),
        field("memory_max", "MemoryMaxMB", Integer),
        field("network", "Networks", Blocks(&TASK_NETWORK)),
        field("iops", "IOPS", Integer).obsolete(),
        field("secrets", "SecretsMB", Integer).inert("`secrets` counts towards the group's disk"),
        field("disk", "DiskMB", Integer).inert("set `size` in the group's `ephemeral_disk`"),
        field("device", "Devices", Blocks(&foreign::DEVICE))
            .lacking("mark the nodes that have one with `meta`, and add a `constraint`"),
        field("numa", "NUMA", Block(&foreign::NUMA)).lacking_unless(NO_AFFINITY, "start the task with `numactl`"),
    ],
);

pub(super) static LOGS: Table = table(
    "logs",
    &[
        field("max_files", "MaxFiles", Integer),
        field("max_file_size", "MaxFileSizeMB", Integer),
        field("disabled", "Disabled", Flag),
        field("enabled", "Enabled", Flag).obsolete(),
    ],
);
