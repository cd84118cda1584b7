//! A validated job with every default filled in.
//!
//! It is stored as JSON. An older build refuses a field that it does not know, since it would otherwise run the job
//! without it. So a field added later needs a default that means what jobs did before, and is left out when it has it.

mod files;
mod launch;
mod lifecycle;
mod preference;
mod service;
mod update;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

pub use self::{files::*, launch::*, lifecycle::*, preference::*, service::*, update::*};
pub use crate::driver::{Device, Docker, Driver, Exec, Mount, MountSource, Plugin, RawExec, RegistryAuth};
use crate::{AssignedPort, GroupName, JobId, JobKey, Namespace, Resources, Signal, Span, TaskName};

/// The most that a job and its source text may weigh together, so that they fit one record.
pub const MAX_JOB_BYTES: usize = 768 * 1024;

/// The highest count of a group.
pub const MAX_COUNT: u32 = 100_000;

/// The node pool that stands for every pool.
pub const ALL_POOLS: &str = "all";

/// The region of a cluster that names none. Every cluster answers to it.
pub const DEFAULT_REGION: &str = "global";

/// Stands in events for a registry password or an artifact's credentials.
pub const REDACTED: &str = "<redacted>";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub namespace: Namespace,
    pub id: JobId,
    pub name: String,
    pub region: String,
    pub kind: JobKind,
    /// From 1 to 100. Higher goes first.
    pub priority: u8,
    /// `*` matches any run of characters.
    pub datacenters: Vec<String>,
    pub node_pool: String,
    pub constraints: Vec<Constraint>,
    pub meta: BTreeMap<String, String>,
    pub groups: Vec<Group>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spreads: Vec<Spread>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub periodic: Option<Periodic>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameterized: Option<Parameterized>,
    /// The periodic or parameterized job, in the same namespace, that this one is a copy of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<JobId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dispatch: Option<Dispatch>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notes: Option<Notes>,
}

/// What a job's page shows about it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Notes {
    pub description: String,
    /// Labels with their addresses.
    pub links: Vec<(String, String)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum JobKind {
    Service,
    Batch,
    System,
    Sysbatch,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: GroupName,
    /// For a job that runs on every node, 1 or 0.
    pub count: u32,
    pub constraints: Vec<Constraint>,
    /// What tasks inherit. Each task's own `restart` is the one in force.
    pub restart: RestartPolicy,
    /// `None` for a job that runs on every node.
    pub reschedule: Option<ReschedulePolicy>,
    /// Only a service has one.
    pub migrate: Option<MigratePolicy>,
    pub disconnect: Option<DisconnectPolicy>,
    pub disk_mb: u64,
    pub ports: Vec<Port>,
    pub shutdown_delay: Span,
    pub meta: BTreeMap<String, String>,
    pub tasks: Vec<Task>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spreads: Vec<Spread>,
    /// `None` replaces all its allocations at once, without a deployment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub update: Option<UpdatePolicy>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scaling: Option<Scaling>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volumes: BTreeMap<String, Volume>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_handover: DiskHandover,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub name: TaskName,
    pub driver: Driver,
    pub env: BTreeMap<String, String>,
    pub meta: BTreeMap<String, String>,
    pub constraints: Vec<Constraint>,
    pub cpu_mhz: u64,
    pub memory_mb: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_max: MemoryMax,
    pub restart: RestartPolicy,
    /// `None` leaves the choice to the driver.
    pub kill_signal: Option<Signal>,
    pub kill_timeout: Span,
    pub shutdown_delay: Span,
    pub logs: LogPolicy,
    /// `None` leaves the choice to the driver.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// When it ends, the group's other tasks are stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leader: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub lifecycle: Option<Lifecycle>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub affinities: Vec<Affinity>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Service>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub artifacts: Vec<Artifact>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub templates: Vec<Template>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub volume_mounts: Vec<VolumeMount>,
    /// Where a dispatch's payload goes, within `local`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub payload_file: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: BTreeMap<String, Program>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// How much memory a task may use. Only its request is scheduled.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum MemoryMax {
    #[default]
    Request,
    Mb(u64),
    Unlimited,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Port {
    pub label: String,
    /// `None` asks for any free port.
    pub fixed: Option<u16>,
    /// The port that the task is told to listen on, if not the host's.
    pub to: Option<u16>,
    /// Set if a task's own `resources` asked for it. Its label is then `TASK_LABEL`, and that task also knows it as `LABEL`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<TaskName>,
    /// A name, or one `${...}` that the node fills in. `None` is the node's own address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host_network: Option<String>,
    /// It is fixed, and others may listen on it too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_collision: bool,
}

/// A port's label or a key of metadata, as it stands in the name of a task's variable.
pub fn variable_name(text: &str) -> String {
    text.bytes().map(|byte| if byte.is_ascii_alphanumeric() || byte == b'.' { char::from(byte) } else { '_' }).collect()
}

/// What a `${...}` in a driver's option names. Nomad reads those as expressions, so `env["A"]` is `A`,
/// and `attr["cpu"]["arch"]` and `node.attr.cpu.arch` are both `attr.cpu.arch`.
pub fn option_reference(written: &str) -> String {
    let dotted = written.trim().replace("[\"", ".").replace("\"]", "");
    let of_node = dotted.strip_prefix("node.").filter(|rest| rest.starts_with("attr.") || rest.starts_with("meta."));
    of_node.or(dotted.strip_prefix("env.")).unwrap_or(&dotted).to_owned()
}

impl Port {
    /// The label as its `port` block has it.
    pub fn written_label(&self) -> &str {
        self.owner.as_ref().and_then(|task| self.label.get(task.len() + 1..)).unwrap_or(&self.label)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct LogPolicy {
    pub max_files: u32,
    pub max_file_mb: u32,
    pub disabled: bool,
}

/// How the agent restarts a task where it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct RestartPolicy {
    pub attempts: u32,
    pub interval: Span,
    pub delay: Span,
    pub mode: RestartMode,
    /// Templates are rendered afresh for each restart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub render_templates: bool,
}

/// What follows when an interval's attempts are used up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum RestartMode {
    Fail,
    Delay,
}

/// How the scheduler replaces a failed allocation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ReschedulePolicy {
    pub unlimited: bool,
    pub attempts: u32,
    pub interval: Span,
    pub delay: Span,
    pub delay_function: DelayFunction,
    /// Zero sets no ceiling.
    pub max_delay: Span,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum DelayFunction {
    Constant,
    Exponential,
    Fibonacci,
}

/// How fast a drain moves a group's replicas, counted over all draining nodes together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct MigratePolicy {
    pub max_parallel: u32,
    pub health_check: HealthCheck,
    /// How long a replacement's tasks must have run for it to count as healthy.
    pub min_healthy_time: Span,
    /// A replacement that is not healthy after this holds the drain up no longer.
    pub healthy_deadline: Span,
}

/// Both mean the same for a group without services.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum HealthCheck {
    Checks,
    TaskStates,
}

impl Default for MigratePolicy {
    fn default() -> Self {
        let (min_healthy_time, healthy_deadline) = (Span::from_secs(10), Span::from_secs(300));
        Self { max_parallel: 1, health_check: HealthCheck::Checks, min_healthy_time, healthy_deadline }
    }
}

/// What becomes of an allocation whose node falls silent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DisconnectPolicy {
    /// For this long it is unknown, and only then lost.
    pub lost_after: Option<Span>,
    /// If false, it stays unknown and is not replaced, however long its node is away.
    pub replace: bool,
    /// Its agent stops it after this long without the cluster, and it is not replaced sooner.
    pub stop_on_client_after: Option<Span>,
    pub reconcile: Reconcile,
}

/// Which stays when an unknown allocation comes back and has a replacement.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Reconcile {
    /// Nodes have no score here, and a tie goes to the original.
    BestScore,
    KeepOriginal,
    KeepReplacement,
    LongestRunning,
}

/// Either side is a literal, or one of `${node.*}`, `${attr.*}` and `${meta.*}`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Constraint {
    pub attribute: String,
    pub operator: Operator,
    pub value: String,
}

macro_rules! operators {
    ($($variant:ident $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[cfg_attr(test, derive(schemars::JsonSchema))]
        pub enum Operator {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Operator {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

operators! {
    Equal "=",
    NotEqual "!=",
    Less "<",
    LessOrEqual "<=",
    Greater ">",
    GreaterOrEqual ">=",
    Regexp "regexp",
    SetContains "set_contains",
    SetContainsAny "set_contains_any",
    Version "version",
    Semver "semver",
    IsSet "is_set",
    IsNotSet "is_not_set",
    DistinctHosts "distinct_hosts",
    DistinctProperty "distinct_property",
}

impl fmt::Display for Constraint {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(format!("{} {} {}", self.attribute, self.operator.name(), self.value).trim())
    }
}

impl Job {
    pub fn key(&self) -> JobKey {
        JobKey::new(&self.namespace, &self.id)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.groups.iter().find(|group| *group.name == *name)
    }

    /// `None` if it has none.
    pub fn without_passwords(&self) -> Option<Self> {
        let (mut job, mut found) = (self.clone(), false);
        for task in job.groups.iter_mut().flat_map(|group| &mut group.tasks) {
            if let Driver::Docker(options) = &mut task.driver
                && let Some(auth) = options.auth.as_mut().filter(|auth| !auth.password.is_empty())
            {
                (auth.password, found) = (REDACTED.to_owned(), true);
            }
            task.artifacts.iter_mut().for_each(|artifact| found |= artifact.redact());
        }
        found.then_some(job)
    }

    /// Whether an allocation of `group` started from `other` is just what this job would start.
    pub fn runs_like(&self, other: &Self, group: &str) -> bool {
        let (Some(ours), Some(theirs)) = (self.group(group), other.group(group)) else {
            return false;
        };
        // Spelt out, so that a new field has to be sorted into one kind or the other.
        let Group {
            disk_mb,
            ports,
            meta,
            tasks,
            volumes,
            disk_handover,
            affinities: _,
            spreads: _,
            update: _,
            scaling: _,
            services: _,
            name: _,
            count: _,
            constraints: _,
            restart: _,
            reschedule: _,
            migrate: _,
            disconnect: _,
            shutdown_delay: _,
        } = ours;
        let same_task = |(ours, theirs): (&Task, &Task)| {
            // The agent reads these when it needs them. The others are given to the task as it starts.
            let Task { constraints, affinities, services, actions, kill_timeout, shutdown_delay, leader, .. } =
                ours.clone();
            let restart = RestartPolicy { render_templates: theirs.restart.render_templates, ..ours.restart };
            *ours
                == Task {
                    constraints,
                    affinities,
                    services,
                    actions,
                    kill_timeout,
                    shutdown_delay,
                    leader,
                    restart,
                    ..theirs.clone()
                }
        };
        (&self.name, &self.region, self.kind, &self.meta) == (&other.name, &other.region, other.kind, &other.meta)
            && (disk_mb, ports, meta) == (&theirs.disk_mb, &theirs.ports, &theirs.meta)
            && (volumes, disk_handover) == (&theirs.volumes, &theirs.disk_handover)
            && tasks.len() == theirs.tasks.len()
            && tasks.iter().all(|task| theirs.task(&task.name).is_some_and(|other| same_task((task, other))))
    }
}

impl JobKind {
    pub const ALL: &[Self] = &[Self::Service, Self::Batch, Self::System, Self::Sysbatch];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Service => "service",
            Self::Batch => "batch",
            Self::System => "system",
            Self::Sysbatch => "sysbatch",
        }
    }

    /// One allocation on every node that suits, not a count of them.
    pub const fn runs_on_every_node(self) -> bool {
        matches!(self, Self::System | Self::Sysbatch)
    }

    /// A task that exits 0 is finished, not restarted.
    pub const fn runs_to_completion(self) -> bool {
        matches!(self, Self::Batch | Self::Sysbatch)
    }
}

impl Task {
    /// `None` is no limit.
    pub fn memory_limit_mb(&self) -> Option<u64> {
        match self.memory_max {
            MemoryMax::Request => Some(self.memory_mb),
            MemoryMax::Mb(most) => Some(most),
            MemoryMax::Unlimited => None,
        }
    }
}

impl Group {
    pub fn task(&self, name: &str) -> Option<&Task> {
        self.tasks.iter().find(|task| *task.name == *name)
    }

    /// The ports that an allocation keeps from all others on its node. A number on several host networks counts once.
    pub fn exclusive_ports(&self) -> impl Iterator<Item = &Port> {
        let mut numbers = BTreeSet::new();
        let exclusive = self.ports.iter().filter(|port| !port.ignore_collision);
        exclusive.filter(move |port| port.fixed.is_none_or(|number| numbers.insert(number)))
    }

    /// Every port with its number, given those that an allocation was assigned.
    pub fn numbered_ports<'a>(&'a self, assigned: &'a [AssignedPort]) -> impl Iterator<Item = (&'a Port, u16)> {
        let dynamic = |port: &Port| assigned.iter().find(|given| given.label == port.label).map(|given| given.port);
        self.ports.iter().filter_map(move |port| Some((port, port.fixed.or_else(|| dynamic(port))?)))
    }

    /// Whether a replica must stay on the node where it first ran.
    pub fn has_sticky_volume(&self) -> bool {
        self.volumes.values().any(|volume| volume.sticky)
    }

    /// What one allocation of this group takes from its node.
    pub fn resources(&self) -> Resources {
        let disk = Resources { disk_mb: self.disk_mb, ..Resources::default() };
        let task = |task: &Task| Resources { cpu_mhz: task.cpu_mhz, memory_mb: task.memory_mb, disk_mb: 0 };
        self.tasks.iter().map(task).fold(disk, |sum, task| sum + task)
    }
}

/// The file that a job was read from, kept so that it can be shown and submitted again.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub source: String,
    /// As the client named it, such as `hcl2` or `json`.
    pub format: String,
    pub variable_flags: BTreeMap<String, String>,
    pub variables: String,
}
