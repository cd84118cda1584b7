//! What a group or a task lists in the catalogue. Its text may hold `${...}`, which the agent fills in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Program;
use crate::{Span, TaskName};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Service {
    pub name: String,
    pub provider: Provider,
    pub port: Option<PortChoice>,
    /// Listed instead of the node's.
    pub address: Option<String>,
    pub address_mode: AddressMode,
    pub tags: Vec<String>,
    /// Unless empty, this and `canary_meta` are what a canary lists.
    pub canary_tags: Vec<String>,
    pub meta: BTreeMap<String, String>,
    pub canary_meta: BTreeMap<String, String>,
    /// The task that it stands in, or that a group's service names.
    pub task: Option<TaskName>,
    pub checks: Vec<Check>,
}

/// What the job asked for. Both go into the one catalogue.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Provider {
    Nomad,
    Consul,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum PortChoice {
    /// One of the group's ports.
    Label(String),
    Number(u16),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum AddressMode {
    Auto,
    Host,
    /// A container's own address, and the port inside it.
    Driver,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Check {
    pub name: String,
    pub probe: Probe,
    /// `None` is the service's.
    pub port: Option<PortChoice>,
    pub address_mode: AddressMode,
    pub interval: Span,
    pub timeout: Span,
    pub initial_status: Option<CheckStatus>,
    /// How many results in a row change its status. Here and in the next, 0 means 1.
    pub success_before_passing: u32,
    pub failures_before_critical: u32,
    pub restart: Option<CheckRestart>,
    pub on_update: OnUpdate,
    pub notes: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Probe {
    Tcp,
    Http(HttpProbe),
    /// Runs inside the task.
    Script {
        task: TaskName,
        program: Program,
    },
    Grpc(GrpcProbe),
}

/// A call of `grpc.health.v1.Health/Check`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct GrpcProbe {
    /// Empty asks about the whole server.
    pub service: String,
    pub tls: bool,
    pub tls_server_name: Option<String>,
    pub tls_skip_verify: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct HttpProbe {
    pub path: String,
    pub method: String,
    pub headers: BTreeMap<String, Vec<String>>,
    pub body: String,
    pub https: bool,
    pub tls_server_name: Option<String>,
    pub tls_skip_verify: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CheckStatus {
    Passing,
    Warning,
    Critical,
}

/// Restarts the service's task, or else its whole group, once a check has failed `limit` times in a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CheckRestart {
    pub limit: u32,
    /// Failures this soon after a start do not count.
    pub grace: Span,
    pub ignore_warnings: bool,
}

/// What a check must say for its allocation to be healthy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnUpdate {
    RequireHealthy,
    IgnoreWarnings,
    Ignore,
}
