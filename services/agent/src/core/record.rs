//! What the agent remembers of an allocation. It is stored as JSON, so a field added later needs a default.

use std::{collections::BTreeMap, fmt, sync::Arc};

use drayman_events::{
    AllocId, AssignedPort, Ending, Index, JobKey, RestartCause, Span, TaskName, Timestamp,
    job::{DiskHandover, Group, JobKind, Task},
    wire::SliceHead,
};
use drayman_state::{Alloc, JobVersion};
use serde::{Deserialize, Serialize};

use super::{damping::TaskDampers, offers::Offers, restart::Restarts};

/// A reading of a clock that never steps, and that goes on while the agent is not running.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Steady(pub u64);

impl Steady {
    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Span {
        Span::from_nanos(self.0.saturating_sub(earlier.0))
    }

    pub(crate) fn earliest(times: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        times.into_iter().flatten().min()
    }
}

impl From<Steady> for Span {
    fn from(time: Steady) -> Self {
        Self::from_nanos(time.0)
    }
}

impl std::ops::Sub<Span> for Steady {
    type Output = Self;

    fn sub(self, span: Span) -> Self {
        Self(self.0.saturating_sub(span.as_nanos()))
    }
}

impl std::ops::Add<Span> for Steady {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.as_nanos()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// Only for reports and their numbers.
    pub wall: Timestamp,
    pub steady: Steady,
}

/// One attempt to run a task. It is the handle by which a driver finds the task again, and is never used twice.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RunId {
    pub alloc: AllocId,
    pub task: TaskName,
    /// Starts at 1.
    pub number: u64,
}

impl RunId {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (alloc, rest) = text.split_once('.')?;
        let (task, number) = rest.rsplit_once('.')?;
        Some(Self { alloc: alloc.parse().ok()?, task: task.into(), number: number.parse().ok()? })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{}.{}", self.alloc, self.task, self.number)
    }
}

/// All that is needed to run an allocation while the cluster cannot be reached.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    pub job: JobKey,
    pub job_index: Index,
    pub job_name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<drayman_events::JobId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dispatch: Option<drayman_events::job::Dispatch>,
    pub job_meta: BTreeMap<String, String>,
    pub region: String,
    pub kind: JobKind,
    #[serde(default = "default_priority")]
    pub priority: u8,
    pub group: Group,
    pub name: String,
    pub slot: u32,
    pub ports: Vec<AssignedPort>,
    /// The allocation whose disk it is to get.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forerunner: Option<AllocId>,
    /// Where the disk may be if that one never took it, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier_disks: Vec<AllocId>,
}

fn default_priority() -> u8 {
    50
}

impl Assignment {
    pub(super) fn new(alloc: &Alloc, version: &JobVersion) -> Option<Self> {
        let job = &version.spec;
        let group = job.group(&alloc.group)?;
        Some(Self {
            job: job.key(),
            job_index: version.job_index,
            job_name: job.name.clone(),
            parent: job.parent.clone(),
            dispatch: job.dispatch.clone(),
            job_meta: job.meta.clone(),
            region: job.region.clone(),
            kind: job.kind,
            priority: job.priority,
            forerunner: alloc.replaces.filter(|_| group.disk_handover != DiskHandover::Nothing && !alloc.is_canary),
            earlier_disks: alloc.earlier_disks.clone(),
            group: group.clone(),
            name: alloc.name(),
            slot: alloc.slot,
            ports: alloc.ports.to_vec(),
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocRecord {
    pub(super) assignment: Arc<Assignment>,
    pub(super) tasks: BTreeMap<TaskName, TaskRecord>,
    /// The number of the report that told of its end.
    pub(super) end_report: Option<u64>,
    /// Where the log placed it.
    #[serde(default)]
    pub(super) placed: Option<SliceHead>,
    /// When the agent learned of it.
    #[serde(default)]
    pub(super) assigned: Steady,
    /// If it is evicted, the time at which what still runs of it is killed.
    #[serde(default)]
    pub(super) evict_by: Option<Steady>,
    /// It was evicted for using more than its `ephemeral_disk`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) outgrew_disk: bool,
    #[serde(default, skip_serializing_if = "Offers::is_blank")]
    pub(super) offers: Offers,
}

impl AllocRecord {
    pub(super) fn has_started(&self) -> bool {
        self.tasks.values().any(|task| task.runs > 0)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.tasks.values().all(|task| task.ending().is_some())
    }

    /// The worst of its tasks' endings, once they have all ended.
    pub(super) fn ending(&self) -> Option<Ending> {
        let ended = |ending| self.each().filter(move |(_, task)| task.ending() == Some(ending)).map(|(spec, _)| spec);
        // To stop what only served the work is no interruption of it.
        let is_cut_short = || {
            !ended(Ending::Succeeded).any(|spec| spec.leader)
                && ended(Ending::Stopped).any(|spec| !spec.is_sidecar() && !spec.is_poststop())
        };
        self.has_ended().then(|| match ended(Ending::Failed).next() {
            Some(_) => Ending::Failed,
            None if is_cut_short() => Ending::Stopped,
            None => Ending::Succeeded,
        })
    }

    /// Whether each of its tasks has ended, is being stopped for good, or is to run after the others.
    pub(super) fn is_stopping(&self) -> bool {
        self.each().all(|(spec, task)| task.is_leaving() || spec.is_poststop())
    }

    pub(super) fn each(&self) -> impl Iterator<Item = (&Task, &TaskRecord)> {
        self.assignment.group.tasks.iter().filter_map(|spec| Some((spec, self.tasks.get(&spec.name)?)))
    }
}

pub(super) fn kill_timeout(task: &Task, most: Option<Span>) -> Span {
    most.map_or(task.kill_timeout, |most| most.min(task.kill_timeout))
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct TaskRecord {
    /// The number of its latest run.
    pub runs: u64,
    pub restarts: Restarts,
    pub phase: TaskPhase,
    pub stop: Option<StopStage>,
    /// What follows the stop of this run, if not the task's end as stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequel: Option<Sequel>,
    /// Its next run takes its turn among the group's hooks, as its first does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_line: bool,
    /// When this run was first told to end, by both clocks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub halted: Option<(Timestamp, Steady)>,
    #[serde(default, skip_serializing_if = "TaskDampers::is_blank")]
    pub dampers: TaskDampers,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sequel {
    Restart(RestartCause),
    Failure(String),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TaskPhase {
    /// Has no process, and gets one at `until`.
    Waiting {
        until: Steady,
    },
    /// Its driver has been asked, and may or may not have started it.
    Starting {
        asked: Steady,
    },
    Running {
        asked: Steady,
    },
    Ended(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum StopStage {
    Delaying { until: Steady },
    Signalled { kill_at: Steady },
    Killed,
}

impl TaskRecord {
    pub fn ending(&self) -> Option<Ending> {
        match self.phase {
            TaskPhase::Ended(ending) => Some(ending),
            TaskPhase::Waiting { .. } | TaskPhase::Starting { .. } | TaskPhase::Running { .. } => None,
        }
    }

    /// Whether an exit at that time may have been the answer to a signal. News of one can be long on its way, as when
    /// no agent ran. Both clocks must put it first, so that a step of the wall clock passes nothing off as finished.
    pub fn was_signalled_by(&self, exit: Timestamp, now: Now) -> bool {
        let came_first = |(wall, steady)| exit < wall && now.steady - now.wall.since(exit) < steady;
        matches!(self.stop, Some(StopStage::Signalled { .. } | StopStage::Killed))
            && !self.halted.is_some_and(came_first)
    }

    pub fn is_restarting(&self) -> bool {
        matches!(self.sequel, Some(Sequel::Restart(_)))
    }

    /// Whether it has ended, or is being stopped for good.
    pub fn is_leaving(&self) -> bool {
        self.ending().is_some() || (self.stop.is_some() && !self.is_restarting())
    }

    /// Whether it has a process that nothing is about to end.
    pub fn is_up(&self) -> bool {
        matches!(self.phase, TaskPhase::Running { .. }) && self.stop.is_none()
    }

    /// When its driver was asked for the run that is under way, if one is.
    pub fn asked(&self) -> Option<Steady> {
        match self.phase {
            TaskPhase::Starting { asked } | TaskPhase::Running { asked } => Some(asked),
            TaskPhase::Waiting { .. } | TaskPhase::Ended(_) => None,
        }
    }

    /// When time alone will next move it on, unless it has to wait for other tasks.
    pub fn due(&self) -> Option<Steady> {
        match (self.phase, self.stop) {
            (TaskPhase::Waiting { .. }, Some(_)) => Some(Steady::default()),
            (TaskPhase::Waiting { until }, None) => Some(until),
            (TaskPhase::Running { .. }, Some(StopStage::Delaying { until })) => Some(until),
            (TaskPhase::Running { .. }, Some(StopStage::Signalled { kill_at })) => Some(kill_at),
            (TaskPhase::Running { .. }, Some(StopStage::Killed) | None)
            | (TaskPhase::Starting { .. } | TaskPhase::Ended(_), _) => None,
        }
    }
}
