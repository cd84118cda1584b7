//! An operator's requests to restart, signal or enter tasks.

use drayman_events::{
    AllocId, SessionId, Signal, TaskName,
    intervention::{ExecStep, Restarted},
    wire::{self, NodeError},
};

use super::Answerer;
use crate::driver::guest::Visit;

fn not_running(task: &str) -> NodeError {
    NodeError::Invalid(format!("task {task:?} is not running"))
}

impl Answerer {
    pub(super) fn restart(
        &self,
        alloc: AllocId,
        which: &Restarted,
        skip_delay: bool,
    ) -> Result<Vec<TaskName>, NodeError> {
        let mut ending = Vec::new();
        self.shared.tell(|core, now| ending = core.restart_for_operator(alloc, which, skip_delay, now));
        match which {
            Restarted::Task(task) if ending.is_empty() => Err(not_running(task)),
            _ => Ok(ending),
        }
    }

    pub(super) fn signal(
        &self,
        alloc: AllocId,
        only: Option<TaskName>,
        signal: Signal,
    ) -> Result<Vec<TaskName>, NodeError> {
        let mut tasks = Vec::new();
        self.shared.tell(|core, _| {
            tasks.extend(core.runs(alloc).map(|run| run.task));
            tasks.retain(|task| only.as_ref().is_none_or(|only| only == task) && core.signal_task(alloc, task, signal));
        });
        match only {
            _ if !tasks.is_empty() => Ok(tasks),
            Some(task) => Err(not_running(&task)),
            None => Err(NodeError::Invalid(format!("no task of allocation {} is running", alloc.short()))),
        }
    }

    /// Gives the answer encoded, since each step has one of its own type.
    pub(super) async fn exec(&self, alloc: AllocId, id: SessionId, step: ExecStep) -> Result<Vec<u8>, NodeError> {
        fn answer(value: impl serde::Serialize) -> Vec<u8> {
            wire::encode(&Ok::<_, NodeError>(value))
        }
        match step {
            ExecStep::Start { task, program, tty } => {
                let found = {
                    let core = self.core.borrow();
                    let spec = core.assignment(alloc).and_then(|assignment| assignment.group.task(&task));
                    spec.map(|spec| self.drivers.of(spec)).zip(core.running(alloc, &task))
                };
                let ((driver, run), seat) = (found.ok_or_else(|| not_running(&task))?, self.sessions.seat()?);
                let guest = driver.enter(&run, Visit { program, tty }).await;
                let guest = guest.map_err(|why| NodeError::Failed(format!("cannot enter task {task:?}: {why}")))?;
                self.sessions.open(id, guest, tty, seat);
            }
            ExecStep::Input { number, input } => return Ok(answer(self.sessions.get(id)?.take(number, input).await?)),
            ExecStep::Output { number, wait } => {
                return Ok(answer(self.sessions.get(id)?.give(number, super::MAX_WAIT.min(wait.into())).await?));
            }
            ExecStep::Resize { rows, columns } => self.sessions.get(id)?.resize(rows, columns).await,
            ExecStep::KeepAlive => drop(self.sessions.get(id)?),
            ExecStep::Close => self.sessions.close(id),
        }
        Ok(answer(()))
    }
}
