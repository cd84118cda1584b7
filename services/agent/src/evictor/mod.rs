//! Keeps an evictor running, and does what it asks. See [`drayman_events::evictor`] for what they say.

mod meters;
mod process;
mod usage;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, bail};
use drayman_events::{
    Cleanup, PressureSignal,
    evictor::{Ask, Briefing, Policy, Reading, Readings, Reply, Report, Surroundings},
};
use futures_util::future::join5;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, timeout},
};
use tracing::warn;

pub use self::meters::eviction as count_eviction;
use self::process::Process;
use crate::{driver::Drivers, housekeeping::Housekeeper, layout::DataDir, narration, runner::SharedCore};

const FIRST_RESTART_DELAY: Duration = Duration::from_millis(100);
/// One that has run for this long is restarted as promptly as the first.
const MAX_RESTART_DELAY: Duration = Duration::from_secs(10);
/// How late its next message may be.
const PATIENCE: Duration = Duration::from_secs(10);

/// Empty while no evictor is running.
pub type LatestReadings = BTreeMap<PressureSignal, Reading>;

pub struct Link {
    pub policy: Policy,
    pub core: SharedCore,
    pub data: DataDir,
    pub drivers: Drivers,
    pub housekeeper: Arc<Housekeeper>,
    pub readings: watch::Sender<LatestReadings>,
}

impl Link {
    /// Poll this on the main thread. Dropping it kills the evictor.
    pub async fn keep_running(self) -> Infallible {
        meters::begin();
        let mut delay = FIRST_RESTART_DELAY;
        loop {
            let began = Instant::now();
            let problem = match Process::start() {
                Ok(mut evictor) => {
                    let Err(problem) = self.converse(&mut evictor).await;
                    problem.context(format!("the evictor is gone ({})", evictor.end().await))
                }
                Err(error) => anyhow::Error::new(error).context("cannot start the evictor"),
            };
            if began.elapsed() > MAX_RESTART_DELAY {
                delay = FIRST_RESTART_DELAY;
            }
            self.readings.send_replace(LatestReadings::new());
            meters::lost();
            warn!("{problem:#}; starting another in {delay:?}");
            sleep(delay).await;
            delay = MAX_RESTART_DELAY.min(delay * 2);
        }
    }

    /// What needs the container engine has queues of its own, so that it holds up nothing else. An eviction has none.
    async fn converse(&self, Process { asks, replies, .. }: &mut Process) -> anyhow::Result<Infallible> {
        let (policy, pressure) = (self.policy.clone(), self.core.read().pressure());
        meters::pressure(&pressure);
        let briefing = Briefing { policy, nodefs: self.data.allocs(), surroundings: self.surroundings(), pressure };
        replies.send(&briefing).await?;

        let (answer, mut answers) = mpsc::unbounded_channel();
        let (clean_up, mut cleanups) = mpsc::unbounded_channel();
        let (clean_up_engine, mut engine_cleanups) = mpsc::unbounded_channel();
        let (size_up, mut surveys) = mpsc::unbounded_channel();
        let (size_layers, mut layer_surveys) = mpsc::unbounded_channel();
        let silence = PATIENCE + Duration::from(self.policy.interval).saturating_mul(2);
        let listen = async {
            loop {
                match timeout(silence, asks.receive()).await.context("it had stopped speaking")?? {
                    Ask::Show(readings) => answer.send(self.show(readings))?,
                    Ask::Report(report) => answer.send(self.report(report))?,
                    Ask::Evict(alloc, eviction) => {
                        self.core.tell(|core, now| core.evict(alloc, eviction, now));
                        answer.send(Reply::Done)?;
                    }
                    Ask::CleanUp(cleanup @ Cleanup::AllocDirs) => clean_up.send(cleanup)?,
                    Ask::CleanUp(cleanup) => clean_up_engine.send(cleanup)?,
                    Ask::Tenants(signal @ (PressureSignal::Memory | PressureSignal::Pids)) => size_up.send(signal)?,
                    Ask::Tenants(signal) => size_layers.send(signal)?,
                }
            }
        };
        let clean = async {
            while let Some(cleanup) = cleanups.recv().await {
                _ = answer.send(Reply::Cleaned(self.housekeeper.clean_all(cleanup).await));
            }
        };
        let clean_engine = async {
            while let Some(cleanup) = engine_cleanups.recv().await {
                _ = answer.send(Reply::Cleaned(self.housekeeper.clean_all(cleanup).await));
            }
        };
        let survey = async {
            while let Some(signal) = surveys.recv().await {
                _ = answer.send(Reply::Tenants(self.tenants(signal).await));
            }
        };
        let survey_layers = async {
            while let Some(signal) = layer_surveys.recv().await {
                _ = answer.send(Reply::Layers(self.tenants(signal).await));
            }
        };
        let speak = async {
            // If this fails, listening is about to.
            while let Some(reply) = answers.recv().await
                && replies.send(&reply).await.is_ok()
            {}
        };
        tokio::select! {
            ended = listen => ended,
            _ = join5(clean, clean_engine, survey, survey_layers, speak) => bail!("nothing is left to answer it"),
        }
    }

    fn show(&self, readings: Readings) -> Reply {
        meters::readings(&readings);
        let taken = readings.into_iter().filter_map(|(signal, reading)| Some((signal, reading.ok()?)));
        if self.readings.send_replace(taken.collect()).is_empty() {
            self.core.tell(|core, _| core.measured());
        }
        Reply::Surroundings(self.surroundings())
    }

    fn report(&self, report: Report) -> Reply {
        meters::report(&report);
        narration::pressure_changed(&report);
        self.core.tell(|core, now| core.report(report, now));
        meters::pressure(&self.core.read().pressure());
        Reply::Done
    }

    fn surroundings(&self) -> Surroundings {
        Surroundings { imagefs: self.drivers.engine().and_then(|engine| engine.storage()) }
    }
}
