//! Blocks for systems that Drayman lacks. They are read only so that `job run --output` can print them.

use super::{
    Field, Idle,
    Kind::*,
    Table, field, interpolated, shorthand,
    tables::{AFFINITY, CONSTRAINT},
};

pub(crate) const NO_VAULT: &str =
    "there is no Vault; keep secrets in variables, and read them in a `template` with `nomadVar`";
pub(crate) const NO_CONSUL: &str = "there is no Consul, and services go into the built-in catalogue";
pub(crate) const NO_CONNECT: &str = "there is no service mesh; find other services in a `template` with `nomadService`";
pub(crate) const NO_CSI: &str =
    "there is no CSI; mount the storage on the nodes, and use a volume of the type \"host\"";
pub(crate) const NO_IDENTITY: &str =
    "tasks get no identity token; keep an ACL token in a variable, and read it in a `template`";

pub(super) const DEFAULT_IDENTITY: Idle = Idle::Or(&[r#"{"Name": "default", "Audience": ["nomadproject.io"]}"#]);

/// All that there is without Consul Enterprise.
const DEFAULT_CONSUL: Idle = Idle::Or(&[
    r#"{"Cluster": "default"}"#,
    r#"{"Namespace": "default"}"#,
    r#"{"Cluster": "default", "Namespace": "default"}"#,
]);

pub(super) const CONSUL_FIELD: Field =
    field("consul", "Consul", Block(&CONSUL)).inert_unless(DEFAULT_CONSUL, NO_CONSUL);

static CONSUL: Table = interpolated(
    "consul",
    &[field("namespace", "Namespace", Text), field("cluster", "Cluster", Text), field("partition", "Partition", Text)],
);

pub(super) static VAULT: Table = interpolated(
    "vault",
    &[
        field("policies", "Policies", TextList),
        field("role", "Role", Text),
        field("namespace", "Namespace", Text),
        field("cluster", "Cluster", Text),
        field("env", "Env", Flag),
        field("disable_file", "DisableFile", Flag),
        field("change_mode", "ChangeMode", Text),
        field("change_signal", "ChangeSignal", Text),
        field("allow_token_expiration", "AllowTokenExpiration", Flag),
    ],
)
.expanded(shorthand::vault);

pub(super) static SECRET: Table = interpolated(
    "secret",
    &[
        field("", "Name", Text),
        field("provider", "Provider", Text),
        field("path", "Path", Text),
        field("config", "Config", Options),
        field("env", "Env", TextMap),
    ],
)
.labelled("Name");

pub(super) static IDENTITY: Table = interpolated(
    "identity",
    &[
        field("name", "Name", Text),
        field("aud", "Audience", TextList),
        field("change_mode", "ChangeMode", Text),
        field("change_signal", "ChangeSignal", Text),
        field("env", "Env", Flag),
        field("file", "File", Flag),
        field("filepath", "Filepath", Text),
        field("service_name", "ServiceName", Text),
        field("ttl", "TTL", Duration),
    ],
);

pub(super) static CSI_PLUGIN: Table = interpolated(
    "csi_plugin",
    &[
        field("id", "ID", Text),
        field("type", "Type", Text),
        field("mount_dir", "MountDir", Text),
        field("stage_publish_base_dir", "StagePublishBaseDir", Text),
        field("health_timeout", "HealthTimeout", Duration),
    ],
);

pub(super) static CNI: Table = interpolated("cni", &[field("args", "Args", TextMap)]);

pub(super) static DEVICE: Table = interpolated(
    "device",
    &[
        field("", "Name", Text),
        field("count", "Count", Integer),
        field("constraint", "Constraints", Blocks(&CONSTRAINT)),
        field("affinity", "Affinities", Blocks(&AFFINITY)),
    ],
)
.labelled("Name");

pub(super) static NUMA: Table =
    interpolated("numa", &[field("affinity", "Affinity", Text), field("devices", "Devices", TextList)]);

pub(super) static SCHEDULE: Table = interpolated("schedule", &[field("cron", "Cron", Block(&SCHEDULE_CRON))]);

static SCHEDULE_CRON: Table = interpolated(
    "cron",
    &[field("start", "Start", Text), field("end", "End", Text), field("timezone", "Timezone", Text)],
);

pub(super) static MULTIREGION: Table = interpolated(
    "multiregion",
    &[field("strategy", "Strategy", Block(&STRATEGY)), field("region", "Regions", Blocks(&REGION))],
);

static STRATEGY: Table =
    interpolated("strategy", &[field("max_parallel", "MaxParallel", Integer), field("on_failure", "OnFailure", Text)]);

static REGION: Table = interpolated(
    "region",
    &[
        field("", "Name", Text),
        field("count", "Count", Integer),
        field("datacenters", "Datacenters", TextList),
        field("node_pool", "NodePool", Text),
        field("meta", "Meta", TextMap),
    ],
)
.labelled("Name");
