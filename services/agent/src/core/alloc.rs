//! The life of one allocation and its tasks.

use drayman_events::{
    AllocId, Command, Ending, Exit, RestartCause, Span, TaskChange, TaskName, TaskStopCause, Timestamp,
    job::{DiskHandover, Task},
    wire::SliceHead,
};
use drayman_state::Alloc;

use super::{
    Action, AllocRecord, Assignment, Context, Finished, Halt, Now, Observation, RunId, Steady,
    record::{Sequel, StopStage, TaskPhase, TaskRecord, kill_timeout},
    restart::Restarts,
};

/// Keeps a report small whatever a job's command is called.
const MAX_TEXT_BYTES: usize = 1024;

impl AllocRecord {
    pub(super) fn new(assignment: Assignment, placed: SliceHead, now: Steady) -> Self {
        let fresh = TaskRecord {
            runs: 0,
            restarts: Restarts::starting(now),
            phase: TaskPhase::Waiting { until: now },
            stop: None,
            sequel: None,
            in_line: true,
            halted: None,
            dampers: Default::default(),
        };
        let tasks = assignment.group.tasks.iter().map(|task| (task.name.clone(), fresh.clone())).collect();
        let assignment = assignment.into();
        Self {
            assignment,
            tasks,
            end_report: None,
            placed: Some(placed),
            assigned: now,
            evict_by: None,
            outgrew_disk: false,
            offers: Default::default(),
        }
    }
}

/// One allocation at one moment.
pub(super) struct Step<'a> {
    pub id: AllocId,
    pub record: &'a mut AllocRecord,
    pub now: Now,
    pub context: &'a mut Context,
}

impl Step<'_> {
    pub fn observe(&mut self, run: &RunId, observation: Observation) {
        self.each_task(|step| {
            if step.spec.name == run.task && step.task.runs == run.number {
                step.observe(observation.clone());
            }
        });
        self.follow_ended_tasks();
    }

    fn follow_ended_tasks(&mut self) {
        if let Some(why) = self.record.reason_to_stop() {
            self.stop(&why, false);
        }
    }

    /// Poststop tasks still run, if there is anything to clean up after.
    pub fn stop(&mut self, why: &TaskStopCause, skip_delay: bool) {
        let has_started = self.record.has_started();
        self.each_task(|step| {
            if !(has_started && step.spec.is_poststop()) {
                step.stop(why, skip_delay);
            }
        });
    }

    fn stop_poststops(&mut self) {
        self.each_task(|step| {
            if step.spec.is_poststop() {
                step.stop(&TaskStopCause::OutOfTime, true);
            }
        });
    }

    /// Past `deadline`, a poststop task has one run, of its `kill_timeout`. Gives the time of the next such stop.
    pub fn hurry_poststops(&mut self, deadline: Steady) -> Option<Steady> {
        let mut wake = None;
        self.each_task(|step| {
            let due = match step.task.asked() {
                _ if !step.spec.is_poststop() || step.task.stop.is_some() || step.task.in_line => return,
                Some(asked) => asked.max(deadline) + step.kill_timeout(),
                None => deadline,
            };
            if due <= step.now.steady {
                step.stop(&TaskStopCause::OutOfTime, true);
            } else {
                wake = Steady::earliest([wake, Some(due)]);
            }
        });
        wake
    }

    pub fn kill(&mut self) {
        self.stop_poststops();
        self.each_task(|step| {
            if step.task.asked().is_some() && step.task.stop != Some(StopStage::Killed) {
                step.halt(Halt::Kill);
            }
        });
    }

    /// Ends an allocation that has run here although there is no record of its tasks: as it ended then, if that is known.
    pub fn disown(&mut self, alloc: &Alloc) {
        let (ending, reason) = match self.context.finished.get(self.id) {
            Some(finished) => (finished.ending, "it has already run on this node"),
            None => (Ending::Failed, "its agent has no record of it"),
        };
        self.each_task(|step| match alloc.tasks.get(&step.spec.name).and_then(|task| task.ending) {
            Some(ending) => step.task.phase = TaskPhase::Ended(ending),
            None => step.end(ending, reason.to_owned()),
        });
    }

    pub fn advance(&mut self) {
        if self.record.end_report.is_some() {
            return;
        }
        let now = self.now.steady;
        if self.record.evict_by.is_some_and(|deadline| deadline <= now) {
            self.stop_poststops();
        }
        self.release_what_was_held();
        self.advance_due(|_| true);
        // A task that ends without a process may be all that others were waiting for.
        while self.advance_due(|task| task.asked().is_none()) {}
        if let Some(ending) = self.record.ending() {
            let report = Command::ReportAllocEnded { alloc: self.id, at: self.now.wall, ending };
            self.record.end_report = Some(self.context.outbox.put(report));
            self.context.changed.insert(self.id);
            // One that was disowned has not started under this record, and its tasks may still be using its directory.
            if self.record.has_started() {
                self.context.finished.set(self.id, Finished::new(self.record, now, ending));
                let Assignment { group, kind, .. } = &*self.record.assignment;
                let may_move = ending != Ending::Succeeded && !kind.runs_on_every_node();
                if may_move && group.disk_handover == DiskHandover::Migrate {
                    self.context.finished.expect_heir(self.id, now);
                }
            }
        }
    }

    /// Says whether any of those tasks was due.
    fn advance_due(&mut self, among: fn(&TaskRecord) -> bool) -> bool {
        self.follow_ended_tasks();
        self.review_offers();
        let timetable = self.record.timetable(self.context.max_kill_timeout);
        let due = timetable.filter(|(name, due)| *due <= self.now.steady && among(&self.record.tasks[*name]));
        let due: Vec<_> = due.map(|(name, _)| name.clone()).collect();
        if due.is_empty() {
            return false;
        }
        self.each_task(|step| {
            if due.contains(&step.spec.name) {
                step.advance();
            }
        });
        true
    }

    /// Visits the tasks that have not ended, and notes whether the record changed.
    pub fn each_task(&mut self, mut visit: impl FnMut(&mut TaskStep<'_>)) {
        self.each_task_ended_or_not(|step| {
            if step.task.ending().is_none() {
                visit(step);
            }
        });
    }

    pub fn each_task_ended_or_not(&mut self, mut visit: impl FnMut(&mut TaskStep<'_>)) {
        let AllocRecord { assignment, tasks, evict_by, .. } = &mut *self.record;
        let (alloc, evict_by, now) = (self.id, *evict_by, self.now);
        for spec in &assignment.group.tasks {
            let Some(task) = tasks.get_mut(&spec.name) else { continue };
            let before = task.clone();
            visit(&mut TaskStep { alloc, assignment, evict_by, spec, task, now, context: self.context });
            if *task != before {
                self.context.changed.insert(self.id);
            }
        }
    }
}

pub(super) struct TaskStep<'a> {
    alloc: AllocId,
    assignment: &'a std::sync::Arc<Assignment>,
    evict_by: Option<Steady>,
    pub spec: &'a Task,
    pub task: &'a mut TaskRecord,
    pub now: Now,
    context: &'a mut Context,
}

impl TaskStep<'_> {
    fn advance(&mut self) {
        match (self.task.phase, self.task.stop) {
            (TaskPhase::Waiting { .. }, Some(_)) => self.end_stopped(self.stopped_while_waiting()),
            (TaskPhase::Waiting { .. }, None) => {
                self.task.runs += 1;
                (self.task.in_line, self.task.halted) = (false, None);
                self.task.dampers.owes_restart = false;
                self.task.phase = TaskPhase::Starting { asked: self.now.steady };
                self.context.actions.push(Action::Start(self.run(), self.assignment.clone()));
            }
            (TaskPhase::Running { .. }, Some(StopStage::Delaying { .. })) => {
                self.halt(if self.grace() == Some(Span::ZERO) { Halt::Kill } else { Halt::Signal })
            }
            (TaskPhase::Running { .. }, Some(StopStage::Signalled { .. })) => self.halt(Halt::Kill),
            (TaskPhase::Running { .. }, Some(StopStage::Killed) | None)
            | (TaskPhase::Starting { .. } | TaskPhase::Ended(_), _) => {}
        }
    }

    fn stopped_while_waiting(&self) -> String {
        let when = if self.task.runs == 0 { "before it started" } else { "while it had no process" };
        format!("it was stopped {when}")
    }

    fn observe(&mut self, observation: Observation) {
        let Some(asked) = self.task.asked() else { return };
        let forget = Action::Forget(self.run());
        match observation {
            Observation::Preparing(message) => return self.note(TaskChange::Preparing { message: bounded(message) }),
            Observation::Templated(message) => return self.note(TaskChange::Templated { message: bounded(message) }),
            Observation::Signalled(signal) => return self.note(TaskChange::Signalled { signal }),
            Observation::Started { at } => {
                if self.task.phase == (TaskPhase::Starting { asked }) {
                    self.task.phase = TaskPhase::Running { asked };
                    self.report_at(at, TaskChange::Started);
                    if let Some(Sequel::Restart(cause)) = self.task.sequel.clone() {
                        self.restart(cause, false);
                    }
                }
                return;
            }
            Observation::NeverStarted if self.task.phase == (TaskPhase::Starting { asked }) => {
                self.task.phase = TaskPhase::Waiting { until: self.now.steady };
                self.task.sequel.take_if(|sequel| matches!(sequel, Sequel::Restart(_)));
            }
            // It was seen to start, so what is missing is the driver's memory of it.
            Observation::NeverStarted => self.exited(self.now.wall, Exit::Unknown("no trace of it is left".to_owned())),
            Observation::StartFailed(error) => {
                let text = bounded(error.message);
                self.report(TaskChange::StartFailed { error: text.clone() });
                if error.transient || self.task.stop.is_some() {
                    self.restart_or_end(text);
                } else {
                    self.end(Ending::Failed, text);
                }
            }
            Observation::Exited { at, exit } => self.exited(at, exit),
        }
        self.context.actions.push(forget);
    }

    fn exited(&mut self, at: Timestamp, exit: Exit) {
        let signalled = self.task.was_signalled_by(at, self.now);
        let is_overruled = self.task.in_line || matches!(self.task.sequel, Some(Sequel::Failure(_)));
        let finished =
            exit == Exit::Code(0) && self.spec.runs_once(self.assignment.kind) && !signalled && !is_overruled;
        let how = exit.to_string();
        self.report_at(at, TaskChange::Exited { exit });
        if finished { self.end(Ending::Succeeded, how) } else { self.restart_or_end(how) }
    }

    fn restart_or_end(&mut self, how: String) {
        if self.task.is_leaving() {
            return self.end_stopped(how);
        }
        let how = match (self.task.stop.take(), self.task.sequel.take()) {
            (Some(_), Some(Sequel::Restart(cause @ RestartCause::Check(_)))) => cause.to_string(),
            (Some(_), _) => return self.wait_for_restart(Span::ZERO),
            (None, _) => how,
        };
        let policy = self.spec.restart;
        match self.task.restarts.next(policy, self.now.steady, &mut self.context.random) {
            Some(delay) => {
                let delay = self.damp_restart(delay);
                self.wait_for_restart(delay);
            }
            None if policy.attempts == 0 => {
                self.end(Ending::Failed, format!("{how}, and its policy allows no restart"))
            }
            None => {
                let used = format!("its restarts ({} in {}) are used up", policy.attempts, policy.interval);
                self.end(Ending::Failed, format!("{how}, and {used}"));
            }
        }
    }

    fn end_stopped(&mut self, how: String) {
        match self.task.sequel.take() {
            Some(Sequel::Failure(reason)) => self.end(Ending::Failed, reason),
            Some(Sequel::Restart(_)) | None => self.end(Ending::Stopped, how),
        }
    }

    pub fn stop(&mut self, why: &TaskStopCause, skip_delay: bool) {
        // The stop that a restart has begun goes on as it is, but for good.
        if self.task.sequel.take_if(|sequel| matches!(sequel, Sequel::Restart(_))).is_some()
            && let Some(stage) = self.task.stop
        {
            let delay = match stage {
                StopStage::Delaying { until } if !skip_delay => until.since(self.now.steady),
                _ => Span::ZERO,
            };
            self.report(TaskChange::Stopping { why: why.clone(), delay, kill_timeout: self.kill_timeout() });
        }
        let delay = if skip_delay || self.task.asked().is_none() {
            Span::ZERO
        } else {
            self.assignment.group.shutdown_delay + self.spec.shutdown_delay
        };
        // A task that is short of time needs its signal more than its delay.
        let spare = |grace: Span| Span::from_nanos(grace.as_nanos() - self.kill_timeout().as_nanos());
        let delay = self.grace().map_or(delay, |grace| delay.min(spare(grace)));
        let until = self.now.steady + delay;
        match self.task.stop {
            None => self.report(TaskChange::Stopping { why: why.clone(), delay, kill_timeout: self.kill_timeout() }),
            Some(StopStage::Delaying { until: planned })
                if (skip_delay || self.evict_by.is_some()) && until < planned => {}
            Some(StopStage::Signalled { kill_at }) => {
                let kill_at = self.evict_by.map_or(kill_at, |deadline| deadline.min(kill_at));
                self.task.stop = Some(StopStage::Signalled { kill_at });
                return;
            }
            Some(_) => return,
        }
        self.task.stop = Some(StopStage::Delaying { until });
        if matches!(self.task.phase, TaskPhase::Starting { .. }) {
            self.halt(Halt::Abandon);
        }
    }

    fn halt(&mut self, halt: Halt) {
        self.task.stop = match halt {
            Halt::Abandon => self.task.stop,
            Halt::Signal => Some(StopStage::Signalled { kill_at: self.now.steady + self.kill_timeout() }),
            Halt::Kill => Some(StopStage::Killed),
        };
        if halt != Halt::Abandon {
            self.task.halted.get_or_insert((self.now.wall, self.now.steady));
        }
        self.context.actions.push(Action::Halt(self.run(), halt));
    }

    fn kill_timeout(&self) -> Span {
        let usual = kill_timeout(self.spec, self.context.max_kill_timeout);
        self.grace().map_or(usual, |grace| grace.min(usual))
    }

    /// The time that an eviction has left it.
    fn grace(&self) -> Option<Span> {
        self.evict_by.map(|deadline| deadline.since(self.now.steady))
    }

    fn end(&mut self, ending: Ending, reason: String) {
        self.task.phase = TaskPhase::Ended(ending);
        self.report(TaskChange::Ended { ending, reason });
    }

    pub fn run(&self) -> RunId {
        RunId { alloc: self.alloc, task: self.name(), number: self.task.runs }
    }

    fn name(&self) -> TaskName {
        self.spec.name.clone()
    }

    pub fn report(&mut self, change: TaskChange) {
        self.report_at(self.now.wall, change);
    }

    pub fn report_at(&mut self, at: Timestamp, change: TaskChange) {
        self.release_note();
        self.context.outbox.put(Command::ReportTask { alloc: self.alloc, task: self.name(), at, change });
    }
}

pub(super) fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
    text
}
