//! The order in which an allocation's tasks start and stop.
//!
//! Prestart tasks start first, then main tasks, then poststart tasks. The leader is signalled first and sidecars last.
//! Poststop tasks start when all the others have ended.

use drayman_events::{
    Ending, Span, TaskName, TaskStopCause,
    job::{Hook, Task},
};

use super::{
    AllocRecord, Steady,
    record::{StopStage, TaskPhase, TaskRecord, kill_timeout},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StopTurn {
    Leader,
    Ordinary,
    Sidecar,
    Poststop,
}

impl StopTurn {
    fn of(spec: &Task) -> Self {
        match spec {
            _ if spec.is_poststop() => Self::Poststop,
            _ if spec.leader => Self::Leader,
            _ if spec.is_sidecar() => Self::Sidecar,
            _ => Self::Ordinary,
        }
    }
}

impl AllocRecord {
    /// The tasks that time alone will move on, and when.
    pub(super) fn timetable(&self, max_kill_timeout: Option<Span>) -> impl Iterator<Item = (&TaskName, Steady)> {
        self.each().filter_map(move |(spec, task)| {
            let due = task.due()?;
            let due = match (task.phase, task.stop) {
                (TaskPhase::Running { .. }, Some(StopStage::Delaying { .. })) => {
                    due.max(self.withdrawal_ends(kill_timeout(spec, max_kill_timeout)))
                }
                _ => due,
            };
            let due = match (task.phase, task.stop) {
                (TaskPhase::Waiting { .. }, None) if task.in_line && !self.may_start(spec) => return None,
                // Under an eviction, it waits only as long as that leaves it its own time.
                (TaskPhase::Running { .. }, Some(StopStage::Delaying { .. })) if !self.may_signal(spec) => {
                    due.max(self.evict_by? - kill_timeout(spec, max_kill_timeout))
                }
                _ => due,
            };
            Some((&spec.name, due))
        })
    }

    pub(super) fn due(&self, max_kill_timeout: Option<Span>) -> Option<Steady> {
        let cut_off =
            self.evict_by.filter(|_| self.each().any(|(spec, task)| spec.is_poststop() && !task.is_leaving()));
        let held = self.tasks.values().filter_map(TaskRecord::held_until).chain(self.offers.held_until());
        self.timetable(max_kill_timeout).map(|(_, due)| due).chain(cut_off).chain(held).min()
    }

    fn may_start(&self, spec: &Task) -> bool {
        let of = |hook| self.each().filter(move |(spec, _)| spec.hook() == hook);
        let has_succeeded = |task: &TaskRecord| task.ending() == Some(Ending::Succeeded);
        let has_earlier_runs = self.tasks.values().any(|task| task.in_line && task.asked().is_some());
        !has_earlier_runs
            && match spec.hook() {
                Some(Hook::Prestart) => true,
                None => of(Some(Hook::Prestart))
                    .all(|(spec, task)| if spec.is_sidecar() { task.is_up() } else { has_succeeded(task) }),
                Some(Hook::Poststart) => of(None).all(|(_, task)| task.is_up() || has_succeeded(task)),
                Some(Hook::Poststop) => self.each().all(|(spec, task)| spec.is_poststop() || task.ending().is_some()),
            }
    }

    fn may_signal(&self, spec: &Task) -> bool {
        let is_being_stopped = |task: &TaskRecord| task.stop.is_some() && task.asked().is_some();
        !self.each().any(|(other, task)| StopTurn::of(other) < StopTurn::of(spec) && is_being_stopped(task))
    }

    /// Why the tasks that have ended mean that the others must stop.
    pub(super) fn reason_to_stop(&self) -> Option<TaskStopCause> {
        if self.is_stopping() {
            return None;
        }
        let ended = || self.each().filter_map(|(spec, task)| Some((spec, task.ending()?)));
        let failed = ended().find(|(_, ending)| *ending == Ending::Failed);
        let leader = ended().find(|(spec, _)| spec.leader);
        let is_done =
            self.each().all(|(spec, task)| spec.is_sidecar() || spec.is_poststop() || task.ending().is_some());
        (failed.map(|(spec, _)| TaskStopCause::SiblingFailed(spec.name.clone())))
            .or_else(|| leader.map(|(spec, _)| TaskStopCause::LeaderEnded(spec.name.clone())))
            .or(is_done.then_some(TaskStopCause::MainTasksEnded))
    }

    /// The longest that a stop can take, if poststop tasks need no more than their `kill_timeout`.
    pub(super) fn time_to_stop(&self, max_kill_timeout: Option<Span>) -> Span {
        let group = &self.assignment.group;
        let turns = [StopTurn::Leader, StopTurn::Ordinary, StopTurn::Sidecar, StopTurn::Poststop];
        // All delays run side by side, from the beginning.
        let all_ended = turns.into_iter().fold(Span::ZERO, |earlier_ended, turn| {
            let tasks = group.tasks.iter().filter(|spec| StopTurn::of(spec) == turn);
            let ends = tasks.map(|spec| earlier_ended.max(spec.shutdown_delay) + kill_timeout(spec, max_kill_timeout));
            ends.max().unwrap_or(earlier_ended)
        });
        group.shutdown_delay + all_ended
    }
}
