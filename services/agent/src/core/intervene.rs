//! What operators, templates and checks do to tasks that are under way.

use drayman_events::{
    AllocId, Command, Ending, RestartCause, Signal, Span, TaskChange, TaskName, TaskStopCause, intervention::Restarted,
};

use super::{
    Action, Core, Now, RunId,
    alloc::{TaskStep, bounded},
    record::{Sequel, TaskPhase},
};

impl Core {
    /// Stops these tasks' runs as gracefully as any, and starts new ones. Gives the runs that are to end.
    ///
    /// A task that has no process, or is being stopped already, is left alone.
    pub fn restart_tasks(&mut self, alloc: AllocId, tasks: &[TaskName], cause: RestartCause, now: Now) -> Vec<RunId> {
        let mut ending = Vec::new();
        let Some(mut step) = self.step(alloc, now) else { return ending };
        let cause = match cause {
            RestartCause::Check(name) => RestartCause::Check(bounded(name)),
            other => other,
        };
        step.each_task(|step| {
            if tasks.contains(&step.spec.name) && step.restart(cause.clone(), false) {
                ending.push(step.run());
            }
        });
        ending
    }

    /// Gives the tasks whose runs are to end.
    pub fn restart_for_operator(
        &mut self,
        alloc: AllocId,
        which: &Restarted,
        skip_delay: bool,
        now: Now,
    ) -> Vec<TaskName> {
        let mut ending = Vec::new();
        let Some(mut step) = self.step(alloc, now).filter(|step| !step.record.is_stopping()) else { return ending };
        let is_all = *which == Restarted::All;
        step.each_task_ended_or_not(|step| {
            if matches!(which, Restarted::Task(name) if *name != step.spec.name) {
                return;
            }
            match step.task.ending() {
                Some(Ending::Succeeded) if is_all => {
                    step.task.stop = None;
                    step.wait_for_restart(Span::ZERO);
                }
                None if step.restart(RestartCause::Operator, skip_delay) => ending.push(step.spec.name.clone()),
                _ => {}
            }
            let runs_again = step.task.is_restarting() || matches!(step.task.phase, TaskPhase::Waiting { .. });
            step.task.in_line |= is_all && runs_again;
        });
        ending
    }

    /// Says whether the task has a process to signal.
    pub fn signal_task(&mut self, alloc: AllocId, task: &str, signal: Signal) -> bool {
        let Some(run) = self.running(alloc, task) else { return false };
        self.context.actions.push(Action::Signal(run, signal));
        true
    }

    pub(super) fn report_signals(&mut self, now: Now) {
        for action in &self.context.actions {
            if let Action::Signal(RunId { alloc, task, .. }, signal) = action {
                let change = TaskChange::Signalled { signal: *signal };
                self.context.outbox.put(Command::ReportTask {
                    alloc: *alloc,
                    task: task.clone(),
                    at: now.wall,
                    change,
                });
            }
        }
    }

    /// Stops the task gracefully and ends it as failed, whatever its restart policy. That fails its allocation.
    pub fn fail_task(&mut self, alloc: AllocId, task: &str, reason: String, now: Now) {
        let (Some(mut step), reason) = (self.step(alloc, now), bounded(reason)) else { return };
        step.each_task(|step| {
            if step.spec.name.as_str() == task && !step.task.is_leaving() {
                step.stop(&TaskStopCause::Failed(reason.clone()), false);
                step.task.sequel = Some(Sequel::Failure(reason.clone()));
            }
        });
    }

    /// The task's run, if it has a process.
    pub fn running(&self, alloc: AllocId, task: &str) -> Option<RunId> {
        let (name, record) = self.records.get(&alloc)?.tasks.get_key_value(task)?;
        let is_running = matches!(record.phase, TaskPhase::Running { .. });
        is_running.then(|| RunId { alloc, task: name.clone(), number: record.runs })
    }
}

impl TaskStep<'_> {
    /// Says whether the present run is to end.
    pub(super) fn restart(&mut self, cause: RestartCause, skip_delay: bool) -> bool {
        let phase = self.task.phase;
        match phase {
            _ if self.task.stop.is_some() => return self.task.is_restarting(),
            TaskPhase::Running { .. } if cause == RestartCause::Template && self.defer_restart() => {
                self.task.sequel = None;
                return false;
            }
            TaskPhase::Running { .. } => self.stop(&TaskStopCause::Restart(cause.clone()), skip_delay),
            // It may have read the file already, so it is restarted once it is seen to run.
            TaskPhase::Starting { .. } if cause == RestartCause::Template => {}
            TaskPhase::Starting { .. } | TaskPhase::Waiting { .. } | TaskPhase::Ended(_) => return false,
        }
        self.task.sequel = Some(Sequel::Restart(cause));
        true
    }

    pub(super) fn wait_for_restart(&mut self, delay: Span) {
        self.task.phase = TaskPhase::Waiting { until: self.now.steady + delay };
        self.report(TaskChange::Restarting { delay });
    }
}
