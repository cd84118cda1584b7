//! The core's shell: feeds it, stores what it decides, and only then acts.
//!
//! Whatever arrives during one commit shares the next.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drayman_events::{Command, Span, TaskChange};
use drayman_state::{Node, slice::Slice};
use tokio::sync::{mpsc, watch};
use tracing::{debug, error, info, warn};

use crate::{
    clock::Clock,
    core::{Action, Core, Effects, Halt, Observation, RunId, StartError, Steady},
    driver::{Driver, Drivers, Launch, Link},
    layout::{self, DataDir, TaskDirs},
    signals::Signals,
    store::Store,
};

const COMMIT_RETRY_DELAY: Span = Span::from_secs(1);
/// How long a leaving agent waits for its last reports to be recorded. They stay in the outbox otherwise.
const PARTING_PATIENCE: Span = Span::from_secs(2);

pub struct Inputs {
    pub slice: watch::Receiver<Option<Slice>>,
    pub acknowledged: watch::Receiver<u64>,
    pub signals: Signals,
    pub stop_tasks_on_exit: bool,
}

pub struct Runner {
    /// Others read it, and are woken when a record changes.
    pub core: watch::Sender<Core>,
    pub clock: Clock,
    pub node: Arc<Node>,
    pub data: DataDir,
    pub drivers: Drivers,
    pub outbox: mpsc::UnboundedSender<(u64, Command)>,
}

/// The runs that drivers are attending to.
struct Runs {
    attended: BTreeMap<RunId, Attended>,
    observations: mpsc::UnboundedSender<(RunId, Observation)>,
}

struct Attended {
    driver: Arc<dyn Driver>,
    order: watch::Sender<Option<Halt>>,
}

impl Runner {
    /// Returns when the agent is to exit.
    pub async fn run(self, mut store: Store, mut inputs: Inputs) {
        let (observations, mut observed) = mpsc::unbounded_channel();
        let mut runs = Runs { attended: BTreeMap::new(), observations };
        let mut pending = Effects::default();
        let (mut leaving, mut give_up_at, mut retry_at) = (false, None, None);
        inputs.slice.mark_changed();
        loop {
            let now = self.clock.now();
            pending.append(self.tell(|core| {
                while let Ok((run, observation)) = observed.try_recv() {
                    core.observe(&run, observation, now);
                }
                core.acknowledge(*inputs.acknowledged.borrow_and_update());
                if inputs.slice.has_changed().unwrap_or(false)
                    && let Some(slice) = &*inputs.slice.borrow_and_update()
                {
                    core.follow(slice, now);
                }
                core.advance(now)
            }));
            if retry_at.is_none_or(|at| at <= now.steady) {
                let stored;
                (store, pending, stored) = self.commit(store, pending, now.steady, retry_at.is_some()).await;
                retry_at = (!stored).then(|| now.steady + COMMIT_RETRY_DELAY);
            }
            if retry_at.is_none() {
                self.release(std::mem::take(&mut pending), &mut runs);
            } else {
                // Tasks can be found and stopped on a full disk. Only starting one has to wait for the store.
                let urgent = |action: &mut Action| matches!(action, Action::Adopt(..) | Action::Halt(..));
                pending.actions.extract_if(.., urgent).for_each(|action| self.act(action, &mut runs));
            }

            let (live, unacknowledged, due) = self.survey();
            if leaving && live == 0 {
                let by = *give_up_at.get_or_insert(now.steady + PARTING_PATIENCE);
                if unacknowledged == 0 || by <= now.steady {
                    return;
                }
            }
            let wake = [due, retry_at, give_up_at].into_iter().flatten().min();
            let nap = wake.map(|wake| Duration::from(wake.since(self.clock.now().steady)));
            tokio::select! {
                biased;
                () = inputs.signals.exit_requested() => {
                    if !inputs.stop_tasks_on_exit {
                        return info!("exiting; tasks keep running");
                    }
                    info!("{} every task before exiting", if leaving { "killing" } else { "stopping" });
                    leaving = true;
                    self.tell(|core| core.leave(self.clock.now()));
                }
                Some((run, seen)) = observed.recv() => self.tell(|core| core.observe(&run, seen, self.clock.now())),
                Ok(()) = inputs.slice.changed() => inputs.slice.mark_changed(),
                Ok(()) = inputs.acknowledged.changed() => {}
                () = tokio::time::sleep(nap.unwrap_or_default()), if nap.is_some() => {}
            }
        }
    }

    fn tell<T: Default>(&self, input: impl FnOnce(&mut Core) -> T) -> T {
        let mut output = T::default();
        self.core.send_if_modified(|core| {
            output = input(core);
            false
        });
        output
    }

    /// Gives back what it took, and whether the effects are stored.
    async fn commit(&self, mut store: Store, effects: Effects, at: Steady, failing: bool) -> (Store, Effects, bool) {
        if effects.records.is_empty() && effects.reports.is_empty() {
            return (store, effects, true);
        }
        self.core.send_modify(|_| {});
        let acknowledged = self.core.borrow().acknowledged();
        crate::blocking(move || {
            let began = std::time::Instant::now();
            let outcome = store.commit(&effects, acknowledged, at);
            metrics::histogram!("drayman_agent_commit_seconds").record(began.elapsed());
            metrics::counter!("drayman_agent_commit_failures_total").increment(outcome.is_err().into());
            match &outcome {
                Err(problem) if !failing => error!("no task starts and no report is sent for now: {problem:#}"),
                Ok(()) if failing => info!("the store can be written again"),
                _ => {}
            }
            (store, effects, outcome.is_ok())
        })
        .await
    }

    fn release(&self, effects: Effects, runs: &mut Runs) {
        effects.actions.into_iter().for_each(|action| self.act(action, runs));
        for (number, report) in effects.reports {
            narrate(&report);
            _ = self.outbox.send((number, report));
        }
    }

    fn act(&self, action: Action, runs: &mut Runs) {
        match action {
            Action::Start(run, assignment) => {
                let Some(task) = assignment.group.task(&run.task).cloned() else { return };
                let (driver, first) = (self.drivers.of(&task), run.number == 1);
                let dirs = TaskDirs::new(self.data.alloc(run.alloc), &task.name);
                let launch = Launch { dirs, assignment, task, node: self.node.clone() };
                runs.attend(run, driver, async move |driver, link| {
                    match crate::blocking(move || prepare(&launch, first).map(|()| launch)).await {
                        Ok(launch) => driver.start(launch, link).await,
                        Err(error) => Observation::StartFailed(error),
                    }
                });
            }
            Action::Adopt(run, assignment, asked) => {
                let Some(task) = assignment.group.task(&run.task) else { return };
                let rebooted = self.clock.rebooted_since(asked);
                runs.attend(run, self.drivers.of(task), move |driver, link| driver.adopt(link, rebooted));
            }
            Action::Halt(run, halt) => _ = runs.attended.get(&run).map(|run| run.order.send_replace(Some(halt))),
            Action::Forget(run) => {
                if let Some(Attended { driver, .. }) = runs.attended.remove(&run) {
                    tokio::task::spawn_blocking(move || driver.forget(&run));
                }
            }
            Action::WarnUnlisted(alloc) => {
                warn!(%alloc, "the cluster does not list this allocation; leaving it running")
            }
        }
    }

    /// Updates the gauges. Gives the live allocations, the unacknowledged reports and the core's next wake-up.
    fn survey(&self) -> (usize, u64, Option<Steady>) {
        let core = self.core.borrow();
        let (live, unacknowledged) = (core.live_allocs(), core.unacknowledged_reports());
        metrics::gauge!("drayman_agent_allocations").set(live as f64);
        metrics::gauge!("drayman_agent_running_tasks").set(core.running_tasks() as f64);
        metrics::gauge!("drayman_agent_outbox_reports").set(unacknowledged as f64);
        (live, unacknowledged, core.next_wake())
    }
}

impl Runs {
    fn attend<F>(&mut self, run: RunId, driver: Arc<dyn Driver>, work: impl FnOnce(Arc<dyn Driver>, Link) -> F)
    where
        F: Future<Output = Observation> + Send + 'static,
    {
        let (order, halt) = watch::channel(None);
        let observations = self.observations.clone();
        let work = work(driver.clone(), Link { run: run.clone(), observations: observations.clone(), halt });
        self.attended.insert(run.clone(), Attended { driver, order });
        tokio::spawn(async move { _ = observations.send((run, work.await)) });
    }
}

fn prepare(Launch { task, dirs, .. }: &Launch, first_run: bool) -> Result<(), StartError> {
    if !layout::is_file_name(&task.name) || *task.name == *"alloc" {
        return Err(StartError::lasting("its name cannot be that of a directory"));
    }
    // Its record was dropped when it ended, and a slice from a log that went backwards lists it again.
    if first_run && dirs.task.exists() {
        return Err(StartError::lasting("it has already run on this node"));
    }
    dirs.create().map_err(|error| StartError::from_io("cannot make its directories", &error))
}

fn narrate(report: &Command) {
    let Command::ReportTask { alloc, task, change, .. } = report else { return };
    let (alloc, task) = (alloc.short(), task.as_str());
    match change {
        TaskChange::Started => {
            metrics::counter!("drayman_agent_task_starts_total").increment(1);
            info!(%alloc, task, "task started");
        }
        TaskChange::StartFailed { error } => warn!(%alloc, task, error, "task cannot start"),
        TaskChange::Restarting { delay } => {
            metrics::counter!("drayman_agent_task_restarts_total").increment(1);
            info!(%alloc, task, %delay, "task will restart");
        }
        TaskChange::Ended { ending, reason } => info!(%alloc, task, ?ending, reason, "task ended"),
        TaskChange::Exited { .. } | TaskChange::Stopping { .. } => debug!(%alloc, task, ?change, "task changed"),
    }
}
