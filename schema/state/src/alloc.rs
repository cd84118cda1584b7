use std::sync::Arc;

use drayman_events::{
    AllocId, AssignedPort, Ending, EvalId, Event, Eviction, GroupName, Index, JobKey, Logged, NodeId, Resources, Span,
    StopReason, TaskChange, Timestamp, event::AllocPlaced,
};
use serde::{Deserialize, Serialize};

use crate::{Probation, Registration, Stamp, Tasks};

/// The log has all of a task's changes; a projection keeps the last few.
const KEPT_TASK_CHANGES: usize = 16;
const KEPT_RESCHEDULES: usize = 1024;
/// One that lasts this long was not evicted merely for being what it is.
const SETTLED: Span = Span::from_secs(3600);

/// One replica of a group on one node. Intent (`stop`), observation (`phase`) and verdict are kept apart.
///
/// Checkpoints and the gateway's index hold it in bincode, so no field may be skipped.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alloc {
    pub id: AllocId,
    pub node: NodeId,
    pub job: JobKey,
    pub job_index: Index,
    pub group: GroupName,
    pub slot: u32,
    pub eval: EvalId,
    pub resources: Resources,
    pub ports: Vec<AssignedPort>,
    pub replaces: Option<AllocId>,
    pub replaced_by: Option<AllocId>,
    /// If its disk is sticky, and the one that it replaces had not started: where that one was to look for it.
    #[serde(default)]
    pub earlier_disks: Vec<AllocId>,
    /// It tries out a new version beside the old one, and has not been promoted.
    #[serde(default)]
    pub is_canary: bool,
    #[serde(default)]
    pub probation: Option<Probation>,
    /// When each failed forerunner under this job version was replaced, oldest first.
    pub reschedules: Vec<Timestamp>,
    pub stop: Option<Stop>,
    pub eviction: Option<(Box<Eviction>, Stamp)>,
    /// How many of its forerunners in a row were evicted soon after they were placed.
    pub evicted_forerunners: u32,
    #[serde(default)]
    pub preempted_by: Option<Box<drayman_events::Preemptor>>,
    /// The event at which a rebalance last began to move it.
    #[serde(default)]
    pub moved: Option<Index>,
    pub phase: Phase,
    pub verdict: Option<Verdict>,
    /// The event at which it last ceased to fill its slot.
    pub vacated: Option<Stamp>,
    pub follow_up: Option<FollowUp>,
    /// A task is here once its agent has reported on it.
    pub tasks: Tasks,
    /// What its node has registered, in order of key.
    #[serde(default)]
    pub services: Vec<Arc<Registration>>,
    pub created: Stamp,
    pub modified: Stamp,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: StopReason,
    pub skip_shutdown_delay: bool,
    /// The event that asked.
    pub index: Index,
}

/// What is made of an allocation whose node is out of reach.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It is waited for until then, or without end.
    Unknown(Option<Timestamp>),
    Lost,
}

/// What the node has reported. It only moves forward.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Placed,
    Running,
    Ended { ending: Ending, recorded: Stamp },
}

/// What the scheduler decided about a failed allocation that it did not replace at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FollowUp {
    At(Timestamp),
    Never,
}

/// Observation and verdict in one word. A report of how it ended outranks any verdict.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AllocStatus {
    Pending,
    Running,
    Ended(Ending),
    Unknown,
    Lost,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskState {
    pub running: bool,
    /// When the start of its present run was recorded.
    pub running_since: Option<Timestamp>,
    pub ending: Option<Ending>,
    pub restarts: u32,
    pub started_at: Option<Timestamp>,
    pub restarted_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// Only in [`crate::Scope::Everything`].
    pub changes: Vec<(Timestamp, TaskChange)>,
}

impl Alloc {
    pub(crate) fn placed(event: &AllocPlaced, at: Stamp, forerunner: Option<&Self>) -> Self {
        let (mut reschedules, mut evicted_forerunners) = (Vec::new(), 0);
        if let Some(forerunner) = forerunner.filter(|forerunner| forerunner.job_index == event.job_index) {
            evicted_forerunners = forerunner.evictions_in_a_row();
            reschedules.extend(forerunner.reschedules.iter().rev().take(KEPT_RESCHEDULES - 1).rev());
            reschedules.extend((forerunner.ending() == Some(Ending::Failed)).then_some(at.time));
        }
        Self {
            id: event.alloc,
            node: event.node,
            job: JobKey::new(&event.namespace, &event.job),
            job_index: event.job_index,
            group: event.group.clone(),
            slot: event.slot,
            eval: event.eval,
            resources: event.resources,
            ports: event.ports.clone(),
            replaces: event.replaces,
            replaced_by: None,
            earlier_disks: Vec::new(),
            is_canary: event.is_canary,
            probation: Probation::begin(event.deployment, at),
            reschedules,
            stop: None,
            eviction: None,
            preempted_by: None,
            moved: None,
            evicted_forerunners,
            phase: Phase::Placed,
            verdict: None,
            vacated: None,
            follow_up: None,
            tasks: Tasks::default(),
            services: Vec::new(),
            created: at,
            modified: at,
        }
    }

    /// Applies an event about this allocation.
    pub(crate) fn evolve(&mut self, logged: &Logged, keep_changes: bool) {
        let at = Stamp::from(logged);
        self.modified = at;
        match &logged.event {
            Event::AllocUpdated(event) => {
                (self.job_index, self.is_canary) = (event.job_index, false);
                self.probation = Probation::begin(event.deployment, at);
            }
            Event::AllocHealthy(_) => self.probation.iter_mut().for_each(|it| it.judged = Some((None, at))),
            Event::AllocUnhealthy(event) => {
                self.probation.iter_mut().for_each(|it| it.judged = Some((Some(event.ailment), at)))
            }
            Event::AllocPromoted(_) => self.is_canary = false,
            Event::AllocStopRequested(event) => {
                self.stop = Some(Stop {
                    reason: event.reason,
                    skip_shutdown_delay: event.skip_shutdown_delay,
                    index: at.index,
                });
            }
            Event::AllocEvicted(event) => {
                self.eviction = Some((event.eviction.clone().into(), at));
                let skip_shutdown_delay = event.eviction.grounds.is_urgent();
                self.stop.get_or_insert(Stop { reason: StopReason::Evicted, skip_shutdown_delay, index: at.index });
            }
            Event::AllocPreempted(event) => {
                self.preempted_by = Some(event.by.clone().into());
                self.stop = Some(Stop { reason: StopReason::Preempted, skip_shutdown_delay: false, index: at.index });
            }
            Event::AllocMoveStarted(_) => self.moved = Some(at.index),
            Event::AllocEnded(event) => self.phase = Phase::Ended { ending: event.ending, recorded: at },
            Event::AllocLost(_) => self.verdict = Some(Verdict::Lost),
            Event::AllocUnknown(event) => self.verdict = Some(Verdict::Unknown(event.until)),
            Event::AllocFound(_) => (self.verdict, self.replaced_by) = (None, None),
            Event::AllocRescheduleDelayed(event) => self.follow_up = Some(FollowUp::At(event.until)),
            Event::AllocRescheduleDenied(_) => self.follow_up = Some(FollowUp::Never),
            other => {
                let Some((task, time, change)) = other.task_change() else { return self.evolve_services(other, at) };
                if (self.phase, &change) == (Phase::Placed, &TaskChange::Started) {
                    self.phase = Phase::Running;
                }
                self.tasks.get_or_add(task).evolve(time, at.time, change, keep_changes);
            }
        }
        self.note_vacancy(at);
    }

    pub(crate) fn note_vacancy(&mut self, at: Stamp) {
        self.vacated = (!self.fills_slot()).then(|| self.vacated.unwrap_or(at));
    }

    /// Counting this one, if it was evicted.
    pub fn evictions_in_a_row(&self) -> u32 {
        match &self.eviction {
            Some((_, at)) if at.time.since(self.created.time) < SETTLED => self.evicted_forerunners.saturating_add(1),
            Some(_) => 1,
            None => 0,
        }
    }

    /// Whether its job, as far as this allocation knows, still wants its work done.
    pub fn is_wanted(&self) -> bool {
        self.stop.is_none_or(|stop| stop.reason.is_displacement())
    }

    /// Nomad's form, such as `web.api[2]`.
    pub fn name(&self) -> String {
        format!("{}.{}[{}]", self.job.id, self.group, self.slot)
    }

    pub fn ending(&self) -> Option<Ending> {
        match self.phase {
            Phase::Ended { ending, .. } => Some(ending),
            Phase::Placed | Phase::Running => None,
        }
    }

    /// Until then it holds its resources, whatever is wished or feared.
    pub fn has_ended(&self) -> bool {
        self.ending().is_some()
    }

    /// Whether it counts as its slot's replica. A slot of a service may have a canary as well.
    pub fn fills_slot(&self) -> bool {
        !self.has_ended() && self.stop.is_none() && self.verdict.is_none() && self.replaced_by.is_none()
    }

    pub fn status(&self) -> AllocStatus {
        match (self.phase, self.verdict) {
            (Phase::Ended { ending, .. }, _) => AllocStatus::Ended(ending),
            (_, Some(Verdict::Unknown(_))) => AllocStatus::Unknown,
            (_, Some(Verdict::Lost)) => AllocStatus::Lost,
            (Phase::Placed, None) => AllocStatus::Pending,
            (Phase::Running, None) => AllocStatus::Running,
        }
    }
}

impl TaskState {
    fn evolve(&mut self, time: Timestamp, recorded: Timestamp, change: TaskChange, keep_changes: bool) {
        match &change {
            TaskChange::Started => (self.running, self.started_at) = (true, Some(time)),
            TaskChange::StartFailed { .. } | TaskChange::Exited { .. } => self.running = false,
            TaskChange::Restarting { .. } => {
                (self.restarts, self.restarted_at) = (self.restarts.saturating_add(1), Some(time));
                (self.ending, self.ended_at) = (None, None);
            }
            TaskChange::Stopping { .. }
            | TaskChange::Preparing { .. }
            | TaskChange::Signalled { .. }
            | TaskChange::Templated { .. } => {}
            TaskChange::Ended { ending, .. } => {
                (self.running, self.ending, self.ended_at) = (false, Some(*ending), Some(time))
            }
        }
        self.running_since = self.running.then(|| self.running_since.unwrap_or(recorded));
        if keep_changes {
            if self.changes.len() == KEPT_TASK_CHANGES {
                self.changes.remove(0);
            }
            self.changes.push((time, change));
        }
    }
}
