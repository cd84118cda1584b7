//! The core's shell: feeds it, stores what it decides, and only then acts.
//!
//! Whatever arrives during one commit shares the next.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use drayman_bus::{Condition, Health};
use drayman_events::{
    Command, Refused, Span,
    wire::{Answer, HeartbeatReply},
};
use drayman_state::slice::Slice;
use tokio::sync::{Notify, mpsc, watch};
use tracing::{error, info, warn};

use crate::{
    burst::Burst,
    clock::Clock,
    core::{Action, Core, Effects, ExitSignal, Halt, Now, Observation, Parting, RunId, Steady},
    driver::{Driver, Drivers, Launch, Link},
    layout::{DataDir, TaskDirs},
    narration::narrate,
    prepare::Preparer,
    store::Store,
};

const COMMIT_RETRY_DELAY: Span = Span::from_secs(1);

/// What the agent's other tasks have for the core.
#[derive(Debug)]
pub enum Input {
    Acknowledged(u64),
    ReportRefused(Box<Command>, Refused),
    Answered(Answer),
    Heard(Option<HeartbeatReply>),
    Checked(Result<(), String>),
    Reloaded(BTreeMap<String, String>),
    Signalled(ExitSignal),
    /// Something has been said to the [`SharedCore`].
    Told,
}

pub type Inbox = mpsc::UnboundedSender<Input>;

/// For those who must read back at once what they have told the core, even while a commit hangs.
#[derive(Clone)]
pub struct SharedCore {
    pub core: watch::Sender<Core>,
    pub clock: Clock,
    pub inbox: Inbox,
}

impl SharedCore {
    pub fn read(&self) -> watch::Ref<'_, Core> {
        self.core.borrow()
    }

    pub fn tell(&self, input: impl FnOnce(&mut Core, Now)) {
        self.core.send_if_modified(|core| {
            input(core, self.clock.now());
            false
        });
        _ = self.inbox.send(Input::Told);
    }
}

pub struct Inputs {
    pub slice: watch::Receiver<Option<Slice>>,
    /// The slice is followed only while no twin can be following it too.
    pub alone: watch::Receiver<bool>,
    pub inbox: mpsc::UnboundedReceiver<Input>,
}

pub struct Runner {
    /// Others read it, and are woken when a record changes.
    pub core: watch::Sender<Core>,
    pub clock: Clock,
    pub data: DataDir,
    pub drivers: Drivers,
    pub preparer: Arc<Preparer>,
    pub health: Health,
    pub outbox: mpsc::UnboundedSender<(u64, Command)>,
    pub requests: mpsc::UnboundedSender<Command>,
    pub heartbeat_now: Arc<Notify>,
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
    pub async fn run(self, mut store: Store, mut inputs: Inputs) -> Parting {
        let (observations, mut observed) = mpsc::unbounded_channel();
        let mut runs = Runs { attended: BTreeMap::new(), observations };
        let (mut pending, mut retry_at, mut active) = (Effects::default(), None, false);
        let mut burst = Burst::default();
        inputs.slice.mark_changed();
        loop {
            let (now, alone) = (self.clock.now(), *inputs.alone.borrow_and_update());
            let effects = self.tell(|core| {
                while let Ok(input) = inputs.inbox.try_recv() {
                    input.apply(core, now);
                }
                if core.parting().is_some() {
                    return Effects::default();
                }
                while let Ok((run, observation)) = observed.try_recv() {
                    core.observe(&run, observation, now);
                }
                if alone
                    && inputs.slice.has_changed().unwrap_or(false)
                    && let Some(slice) = &*inputs.slice.borrow_and_update()
                {
                    core.follow(slice, now);
                }
                core.advance(now)
            });
            effects.reports.iter().for_each(|(_, report)| narrate(report));
            pending.append(effects);
            let put_off = burst.puts_off(&pending, now.steady).filter(|_| self.core.borrow().parting().is_none());
            if put_off.is_none() && retry_at.is_none_or(|at| at <= now.steady) {
                burst.note_commit(&pending, now.steady);
                let stored;
                (store, pending, stored) = self.commit(store, pending, now.steady, retry_at.is_some()).await;
                retry_at = (!stored).then(|| now.steady + COMMIT_RETRY_DELAY);
            }
            if retry_at.or(put_off).is_none() {
                self.release(std::mem::take(&mut pending), &mut runs);
            } else {
                pending.take_urgent_actions().into_iter().for_each(|action| self.act(action, &mut runs));
            }

            if let Some(parting) = self.core.borrow().parting() {
                return parting.clone();
            }
            if !active && self.core.borrow().is_active() {
                active = true;
                self.health.set(Condition::Active);
            }
            let wake = Steady::earliest([self.survey(), retry_at.max(put_off)]);
            let nap = wake.map(|wake| Duration::from(wake.since(self.clock.now().steady)));
            tokio::select! {
                biased;
                Some(input) = inputs.inbox.recv() => self.tell(|core| input.apply(core, self.clock.now())),
                Some((run, seen)) = observed.recv() => self.tell(|core| core.observe(&run, seen, self.clock.now())),
                Ok(()) = inputs.slice.changed(), if alone => inputs.slice.mark_changed(),
                Ok(()) = inputs.alone.changed() => {}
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
        if effects.has_nothing_to_store() {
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
        effects.reports.into_iter().for_each(|report| _ = self.outbox.send(report));
    }

    fn act(&self, action: Action, runs: &mut Runs) {
        match action {
            Action::Start(run, assignment) => {
                let Some(launch) = self.launch(&run, assignment) else { return };
                let (driver, preparer) = (self.drivers.of(&launch.task), self.preparer.clone());
                runs.attend(run, driver, move |driver, link| preparer.start(driver, launch, link));
            }
            Action::Adopt(run, assignment, asked) => {
                let Some(launch) = self.launch(&run, assignment) else { return };
                let (rebooted, preparer) = (self.clock.rebooted_since(asked), self.preparer.clone());
                runs.attend(run, self.drivers.of(&launch.task), async move |driver, link| {
                    preparer.templater.beside(link.run.clone(), launch, driver.adopt(link, rebooted)).await
                });
            }
            Action::Halt(run, halt) => _ = runs.attended.get(&run).map(|run| run.order.send_replace(Some(halt))),
            Action::Signal(run, signal) => {
                let Some(driver) = runs.attended.get(&run).map(|run| run.driver.clone()) else { return };
                tokio::spawn(async move {
                    if let Err(error) = driver.signal(&run, signal).await {
                        warn!(%run, error, "cannot send {signal}");
                    }
                });
            }
            Action::Forget(run) => {
                if let Some(Attended { driver, .. }) = runs.attended.remove(&run) {
                    tokio::task::spawn_blocking(move || driver.forget(&run));
                }
            }
            Action::Ask(request) => _ = self.requests.send(request),
            Action::Heartbeat => self.heartbeat_now.notify_one(),
            Action::Say(notice) if notice.is_warning() => warn!("{notice}"),
            Action::Say(notice) => info!("{notice}"),
        }
    }

    fn launch(&self, run: &RunId, assignment: Arc<crate::core::Assignment>) -> Option<Launch> {
        let task = assignment.group.task(&run.task)?.clone();
        let (dirs, node) = (TaskDirs::new(self.data.alloc(run.alloc), &task.name), self.core.borrow().node().clone());
        Some(Launch { dirs, assignment, task, node, variables: BTreeMap::new() })
    }

    /// Updates the gauges. Gives the core's next wake-up.
    fn survey(&self) -> Option<Steady> {
        let core = self.core.borrow();
        metrics::gauge!("drayman_agent_allocations").set(core.live_allocs() as f64);
        metrics::gauge!("drayman_agent_running_tasks").set(core.running_tasks() as f64);
        metrics::gauge!("drayman_agent_outbox_reports").set(core.unacknowledged_reports() as f64);
        core.next_wake()
    }
}

impl Input {
    fn apply(self, core: &mut Core, now: Now) {
        match self {
            Self::Acknowledged(number) => core.acknowledge(number),
            Self::ReportRefused(report, refused) => core.report_refused(&report, &refused, now),
            Self::Answered(answer) => core.answered(answer, now),
            Self::Heard(reply) => core.heard(reply, now),
            Self::Checked(outcome) => core.checked(outcome),
            Self::Reloaded(static_meta) => core.reload(static_meta),
            Self::Signalled(signal) => core.signal(signal, now),
            Self::Told => {}
        }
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
