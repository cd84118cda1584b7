//! `service` and its checks.

use super::{Idle, Kind::*, Table, connect, field, foreign, interpolated, server_set, table};

const ONLY_CONSUL: &str = "only Consul reads it";

pub(super) static SERVICE: Table = interpolated(
    "service",
    &[
        field("name", "Name", Text),
        field("provider", "Provider", Text),
        field("port", "PortLabel", Text),
        field("address", "Address", Text),
        field("address_mode", "AddressMode", Text),
        field("tags", "Tags", TextList),
        field("canary_tags", "CanaryTags", TextList),
        field("meta", "Meta", TextMap),
        field("canary_meta", "CanaryMeta", TextMap),
        field("task", "TaskName", Text),
        field("check", "Checks", Blocks(&CHECK)),
        field("check_restart", "CheckRestart", Block(&CHECK_RESTART)),
        field("on_update", "OnUpdate", Text),
        field("enable_tag_override", "EnableTagOverride", Flag).inert(ONLY_CONSUL),
        field("tagged_addresses", "TaggedAddresses", TextMap).inert(ONLY_CONSUL),
        field("weights", "Weights", Block(&WEIGHTS)).inert(ONLY_CONSUL),
        field("identity", "Identity", Block(&foreign::IDENTITY)).inert(ONLY_CONSUL),
        field("cluster", "Cluster", Text).inert_unless(Idle::Or(&[r#""default""#]), ONLY_CONSUL),
        field("kind", "Kind", Text).lacking(foreign::NO_CONNECT),
        field("connect", "Connect", Block(&connect::CONNECT)).lacking(foreign::NO_CONNECT),
        server_set("ID"),
        server_set("Namespace"),
    ],
);

static CHECK: Table = interpolated(
    "check",
    &[
        field("name", "Name", Text),
        field("type", "Type", Text),
        field("port", "PortLabel", Text),
        field("address_mode", "AddressMode", Text),
        field("interval", "Interval", Duration),
        field("timeout", "Timeout", Duration),
        field("path", "Path", Text),
        field("protocol", "Protocol", Text),
        field("method", "Method", Text),
        field("header", "Header", TextListMap),
        field("body", "Body", Text),
        field("tls_server_name", "TLSServerName", Text),
        field("tls_skip_verify", "TLSSkipVerify", Flag),
        field("command", "Command", Text),
        field("args", "Args", TextList),
        field("task", "TaskName", Text),
        field("initial_status", "InitialStatus", Text),
        field("success_before_passing", "SuccessBeforePassing", Integer),
        field("failures_before_critical", "FailuresBeforeCritical", Integer),
        field("check_restart", "CheckRestart", Block(&CHECK_RESTART)),
        field("on_update", "OnUpdate", Text),
        field("notes", "Notes", Text),
        field("failures_before_warning", "FailuresBeforeWarning", Integer).inert(ONLY_CONSUL),
        field("advertise", "Advertise", Text).obsolete(),
        field("grpc_service", "GRPCService", Text),
        field("grpc_use_tls", "GRPCUseTLS", Flag),
        field("expose", "Expose", Flag).lacking(foreign::NO_CONNECT),
        server_set("Id"),
    ],
);

static CHECK_RESTART: Table = table(
    "check_restart",
    &[
        field("limit", "Limit", Integer),
        field("grace", "Grace", Duration),
        field("ignore_warnings", "IgnoreWarnings", Flag),
    ],
);

static WEIGHTS: Table = table("weights", &[field("passing", "Passing", Integer), field("warning", "Warning", Integer)]);
