mod fortunes;
mod stored;

use std::sync::Arc;

use drayman_events::{
    AllocId, AssignedPort, Ending, Event, Index, JobKey, Logged, NodeId, Span, StopReason, TaskChange, Timestamp,
    event::AllocPlaced,
};
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

pub(crate) use self::fortunes::Kin;
pub use self::fortunes::{Commission, Fortunes};
use crate::{Probation, Registration, Stamp, Tasks};

/// The log has all of a task's changes; a projection keeps the last few.
const KEPT_TASK_CHANGES: usize = 16;
const KEPT_RESCHEDULES: usize = 1024;
/// One that lasts this long was not evicted merely for being what it is.
const SETTLED: Span = Span::from_secs(3600);

/// One replica of a group on one node. Intent (`stop`), observation (`phase`) and verdict are kept apart.
///
/// Most services hold every one, so its size sets their memory. The fields of its [`Fortunes`] and its [`Commission`]
/// read like its own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Alloc {
    pub id: AllocId,
    pub node: NodeId,
    pub job_index: Index,
    pub slot: u32,
    pub ports: ThinVec<AssignedPort>,
    /// It tries out a new version beside the old one, and has not been promoted.
    pub is_canary: bool,
    pub probation: Option<Probation>,
    pub phase: Phase,
    /// A task is here once its agent has reported on it.
    pub tasks: Tasks,
    /// What its node has registered, in order of key.
    pub services: ThinVec<Arc<Registration>>,
    pub created: Stamp,
    pub modified: Stamp,
    fortunes: Arc<Fortunes>,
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
    pub changes: ThinVec<(Timestamp, TaskChange)>,
}

impl Alloc {
    /// It shares what it can with its `forerunner`, or with a `neighbour` that was placed just before.
    pub(crate) fn placed(
        event: &AllocPlaced,
        at: Stamp,
        [forerunner, neighbour]: [Option<&Self>; 2],
        earlier_disks: Vec<AllocId>,
    ) -> Self {
        let job = JobKey::new(&event.namespace, &event.job);
        let commission = Commission { job, group: event.group.clone(), resources: event.resources };
        let sibling = neighbour.into_iter().chain(forerunner).find(|other| *other.commission == commission);
        let commission = sibling.map_or_else(|| commission.into(), |sibling| Arc::clone(&sibling.commission));
        let mut fortunes =
            Fortunes { replaces: event.replaces, earlier_disks, ..Fortunes::uneventful(commission, event.eval) };
        if let Some(forerunner) = forerunner.filter(|forerunner| forerunner.job_index == event.job_index) {
            fortunes.evicted_forerunners = forerunner.evictions_in_a_row();
            fortunes.reschedules.extend(forerunner.reschedules.iter().rev().take(KEPT_RESCHEDULES - 1).rev());
            fortunes.reschedules.extend((forerunner.ending() == Some(Ending::Failed)).then_some(at.time));
        }
        let twin = sibling.filter(|sibling| *sibling.fortunes == fortunes);
        Self {
            id: event.alloc,
            node: event.node,
            job_index: event.job_index,
            slot: event.slot,
            ports: event.ports.as_slice().into(),
            is_canary: event.is_canary,
            probation: Probation::begin(event.deployment, at),
            phase: Phase::Placed,
            tasks: Tasks::default(),
            services: ThinVec::new(),
            created: at,
            modified: at,
            fortunes: twin.map_or_else(|| fortunes.into(), |twin| Arc::clone(&twin.fortunes)),
        }
    }

    /// Applies an event about this allocation.
    pub(crate) fn evolve(&mut self, logged: &Logged, keep_changes: bool) {
        let at = Stamp::from(logged);
        self.modified = at;
        let stop = |reason, skip_shutdown_delay| Stop { reason, skip_shutdown_delay, index: at.index };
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
                self.befall(|it| it.stop = Some(stop(event.reason, event.skip_shutdown_delay)));
            }
            Event::AllocEvicted(event) => self.befall(|it| {
                it.eviction = Some((event.eviction.clone().into(), at));
                it.stop.get_or_insert(stop(StopReason::Evicted, event.eviction.grounds.is_urgent()));
            }),
            Event::AllocPreempted(event) => self.befall(|it| {
                (it.preempted_by, it.stop) = (Some(event.by.clone().into()), Some(stop(StopReason::Preempted, false)));
            }),
            Event::AllocMoveStarted(_) => self.befall(|it| it.moved = Some(at.index)),
            Event::AllocEnded(event) => self.phase = Phase::Ended { ending: event.ending, recorded: at },
            Event::AllocLost(_) => self.befall(|it| it.verdict = Some(Verdict::Lost)),
            Event::AllocUnknown(event) => self.befall(|it| it.verdict = Some(Verdict::Unknown(event.until))),
            Event::AllocFound(_) => self.befall(|it| (it.verdict, it.replaced_by) = (None, None)),
            Event::AllocRescheduleDelayed(event) => self.befall(|it| it.follow_up = Some(FollowUp::At(event.until))),
            Event::AllocRescheduleDenied(_) => self.befall(|it| it.follow_up = Some(FollowUp::Never)),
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

    fn befall(&mut self, change: impl FnOnce(&mut Fortunes)) {
        change(Arc::make_mut(&mut self.fortunes));
    }

    pub(crate) fn note_successor(&mut self, successor: AllocId, at: Stamp) {
        self.befall(|it| it.replaced_by = Some(successor));
        self.note_vacancy(at);
    }

    fn note_vacancy(&mut self, at: Stamp) {
        let is_vacant = !self.fills_slot();
        if is_vacant != self.vacated.is_some() {
            self.befall(|it| it.vacated = is_vacant.then_some(at));
        }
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
            // Most tasks start and then just run.
            if self.changes.is_empty() {
                self.changes.reserve_exact(1);
            }
            self.changes.push((time, change));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_stays_small() {
        assert!(
            size_of::<Alloc>() <= 256,
            "{} bytes; what siblings have in common belongs in Fortunes",
            size_of::<Alloc>()
        );
    }
}
