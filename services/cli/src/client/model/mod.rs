//! The parts of the API's objects that the commands read. One type serves an object and its list entry.

mod access;
mod deployment;
mod node;
mod placement;
mod usage;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drayman_events::{
    Ending, Exit, Span, Timestamp,
    job::{Hook, JobKind},
};
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::{access::*, deployment::*, node::*, placement::*, usage::*};
use super::text::rough;

pub fn read<T: DeserializeOwned>(mut value: Value) -> Result<T> {
    drop_nulls(&mut value);
    serde_json::from_value(value).context("cannot understand the gateway's answer")
}

/// The API writes an empty list or map as `null`.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

impl Job {
    pub fn is_periodic(&self) -> bool {
        self.periodic.is_object() || self.periodic == true
    }

    pub fn is_parameterized(&self) -> bool {
        (self.parameterized.is_object() || self.parameterized == true) && !self.dispatched
    }

    /// Whether it runs nothing itself.
    pub fn is_parent(&self) -> bool {
        self.is_periodic() || self.is_parameterized()
    }
}

/// Declares objects whose fields have the API's names and may all be missing.
macro_rules! objects {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $field:ident $($key:literal)?: $type:ty,)* })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, serde::Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        pub struct $name {
            $($(#[$note])* $(#[serde(rename = $key)])? pub $field: $type,)*
        }
    )*};
}
use objects;

objects! {
    /// The answer to a write.
    Receipt {
        eval_id "EvalID": String,
        job_modify_index: u64,
    }

    Namespace {
        name: String,
        description: String,
        meta: BTreeMap<String, String>,
        capabilities: BTreeMap<String, Vec<String>>,
    }
    Pool {
        name: String,
        description: String,
        meta: BTreeMap<String, String>,
    }

    Job {
        id "ID": String,
        namespace: String,
        name: String,
        kind "Type": Option<JobKind>,
        priority: u8,
        datacenters: Vec<String>,
        node_pool: String,
        status: String,
        status_description: String,
        stop: bool,
        stable: bool,
        version: u64,
        submit_time: i64,
        create_index: u64,
        job_modify_index: u64,
        task_groups: Vec<Group>,
        parent_id "ParentID": String,
        /// In a list these two are flags, and otherwise the blocks.
        periodic: Value,
        parameterized "ParameterizedJob": Value,
        dispatched: bool,
    }
    Group {
        name: String,
        count: u32,
        tasks: Vec<Task>,
    }
    Task {
        name: String,
        lifecycle: Option<Lifecycle>,
    }
    Lifecycle {
        hook: Option<Hook>,
        sidecar: bool,
    }
    JobSummary {
        summary: BTreeMap<String, GroupSummary>,
    }
    GroupSummary {
        queued: u64,
        starting: u64,
        running: u64,
        failed: u64,
        complete: u64,
        lost: u64,
        unknown: u64,
    }

    Eval {
        id "ID": String,
        job_id "JobID": String,
        job_modify_index: u64,
        triggered_by: String,
        status: EvalStatus,
        shortfalls "FailedTGAllocs": BTreeMap<String, Shortfall>,
        create_index: u64,
        create_time: i64,
    }
    /// Why replicas of one group fit nowhere.
    Shortfall {
        /// One fewer than there are such replicas.
        coalesced_failures: usize,
        nodes_evaluated: usize,
        constraint_filtered: BTreeMap<String, usize>,
        dimension_exhausted: BTreeMap<String, usize>,
    }

    Alloc {
        id "ID": String,
        name: String,
        job_id "JobID": String,
        namespace: String,
        job_type: Option<JobKind>,
        job_version: u64,
        /// Not in lists.
        job: Option<Job>,
        task_group: String,
        node_id "NodeID": String,
        node_name: String,
        eval_id "EvalID": String,
        desired_status: Desired,
        desired_description: String,
        deployment_status: Probation,
        desired_transition: Transition,
        /// `Unknown` while its node is disconnected.
        client_status: ClientStatus,
        /// The constraint that its node no longer meets.
        violation: Option<String>,
        ending: Option<Ending>,
        reschedule_at: Option<Timestamp>,
        reschedule_denied: bool,
        previous_allocation: String,
        next_allocation: String,
        task_states: BTreeMap<String, TaskState>,
        allocated_resources: Allocated,
        create_index: u64,
        modify_index: u64,
        create_time: i64,
        modify_time: i64,
    }
    Transition {
        migrate: bool,
    }
    TaskState {
        state: TaskPhase,
        failed: bool,
        restarts: u32,
        events: Vec<TaskEvent>,
    }
    TaskEvent {
        kind "Type": String,
        time: i64,
        display_message: String,
        details: BTreeMap<String, String>,
        exit_code: i32,
        signal: i32,
        start_delay: u64,
    }
    Allocated {
        tasks: BTreeMap<String, Resources>,
        shared: Shared,
    }
    Shared {
        disk_mb "DiskMB": u64,
        ports: Vec<Port>,
    }
    Port {
        label: String,
        value: u16,
        host_ip "HostIP": String,
    }

    Resources {
        cpu: Cpu,
        memory: Memory,
        disk: Disk,
    }
    Cpu {
        mhz "CpuShares": u64,
    }
    Memory {
        mb "MemoryMB": u64,
        /// 0 is the request, and -1 no limit.
        max_mb "MemoryMaxMB": i64,
    }
    Disk {
        mb "DiskMB": u64,
    }
}

/// Declares the words that a status field may hold. One that a newer gateway adds is `Unknown`.
macro_rules! statuses {
    ($($name:ident { $($variant:ident),* })*) => {$(
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name {
            $($variant,)*
            #[default]
            #[serde(other)]
            Unknown,
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                out.write_str(&format!("{self:?}").to_lowercase())
            }
        }
    )*};
}
use statuses;

statuses! {
    EvalStatus { Pending, Blocked, Complete, Failed, Canceled }
    Desired { Run, Stop, Evict }
    ClientStatus { Pending, Running, Complete, Failed, Lost }
    TaskPhase { Pending, Running, Dead }
}

pub const fn ending_name(ending: Ending) -> &'static str {
    match ending {
        Ending::Succeeded => "succeeded",
        Ending::Failed => "failed",
        Ending::Stopped => "stopped",
    }
}

impl Job {
    pub fn runs_to_completion(&self) -> bool {
        self.kind.is_some_and(JobKind::runs_to_completion)
    }

    fn lifecycle(&self, alloc: &Alloc, task: &str) -> Option<&Lifecycle> {
        self.group(&alloc.task_group)?.tasks.iter().find(|it| it.name == task)?.lifecycle.as_ref()
    }

    /// Whether the task may exit with code 0 and be none the worse for it.
    pub fn lets_finish(&self, alloc: &Alloc, task: &str) -> bool {
        self.runs_to_completion() || self.lifecycle(alloc, task).is_some_and(|it| !it.sidecar)
    }

    /// Whether a task has yet to start, other than those that run after all the others.
    pub fn is_starting(&self, alloc: &Alloc) -> bool {
        let is_poststop = |name| self.lifecycle(alloc, name).is_some_and(|it| it.hook == Some(Hook::Poststop));
        alloc.task_states.iter().any(|(name, task)| task.state == TaskPhase::Pending && !is_poststop(name))
    }

    pub fn runs_on_every_node(&self) -> bool {
        self.kind.is_some_and(JobKind::runs_on_every_node)
    }

    pub fn group(&self, name: &str) -> Option<&Group> {
        self.task_groups.iter().find(|group| group.name == name)
    }
}

impl Alloc {
    /// On a node that is heard from, and not yet ended.
    pub fn is_live(&self) -> bool {
        matches!(self.client_status, ClientStatus::Pending | ClientStatus::Running)
    }

    /// Its node is silent, so nobody knows whether it runs.
    pub fn is_out_of_reach(&self) -> bool {
        matches!(self.client_status, ClientStatus::Lost | ClientStatus::Unknown)
    }

    /// Its node stopped it before its work was done, or is doing so.
    pub fn is_evicted(&self) -> bool {
        self.desired_status == Desired::Evict && self.ending != Some(Ending::Succeeded)
    }

    pub fn version(&self) -> u64 {
        self.job.as_ref().map_or(self.job_version, |job| job.version)
    }

    /// Tells success from being stopped, which the API's `complete` does not.
    pub fn status(&self) -> String {
        match self.ending {
            _ if self.is_evicted() && !self.is_live() => "evicted".to_owned(),
            Some(ending) => ending_name(ending).to_owned(),
            None if self.is_live() && self.desired_status != Desired::Run => "stopping".to_owned(),
            None if self.task_states.values().any(TaskState::is_restarting) && self.is_live() => {
                "restarting".to_owned()
            }
            None => self.client_status.to_string(),
        }
    }
}

impl TaskState {
    pub fn is_restarting(&self) -> bool {
        self.state == TaskPhase::Pending && self.restarts > 0
    }
}

impl TaskEvent {
    /// What follows the task's name in a sentence. `None` if the event before has said it all.
    pub fn phrase(&self) -> Option<String> {
        let message = &self.display_message;
        Some(match self.kind.as_str() {
            "Started" => "started".to_owned(),
            "Driver Failure" => format!("could not start: {message}"),
            "Driver" => format!("is being prepared: {message}"),
            "Terminated" if self.is_oom_kill() => format!("was {}", Exit::OutOfMemory),
            "Terminated" if self.signal != 0 => format!("was {}", Exit::Signal(self.signal)),
            "Terminated" if self.exit_code >= 0 => format!("exited with code {}", self.exit_code),
            "Terminated" => format!("is gone, with its {message}"),
            "Restarting" => format!("restarts in {}", rough(Span::from_nanos(self.start_delay))),
            "Not Restarting" => "will not be restarted".to_owned(),
            _ if self.is_stop() => format!("is stopping ({message})"),
            "Killed" => return None,
            other => format!("reports {other}: {message}"),
        })
    }

    pub fn is_exit(&self) -> bool {
        self.kind == "Terminated"
    }

    pub fn is_oom_kill(&self) -> bool {
        self.details.get("oom_killed").is_some_and(|flag| flag == "true")
    }

    pub fn is_failure(&self) -> bool {
        self.kind == "Driver Failure" || (self.is_exit() && (self.exit_code, self.signal) != (0, 0))
    }

    pub fn is_stop(&self) -> bool {
        matches!(
            self.kind.as_str(),
            "Killing" | "Sibling Task Failed" | "Leader Task Dead" | "Main Tasks Dead" | "Restart Signaled"
        )
    }
}
