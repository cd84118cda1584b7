//! What is put in place for a run before its driver is asked to start it.

mod artifact;
mod disk;
mod payload;
pub mod site;
mod tree;
mod user;

use std::sync::Arc;

use drayman_bus::Bus;
use drayman_config::{Config, Users};
use tokio::sync::Semaphore;

pub use self::disk::Departures;
use self::{artifact::Downloader, disk::Arrivals};
use crate::{
    core::{Observation, RunId, StartError},
    driver::{Driver, Drivers, Launch, Link},
    layout::{self, DataDir},
    runner::SharedCore,
    templates::Templater,
};

/// Their parent is locked for each, so more threads would only wait.
const FOLDERS_AT_ONCE: usize = 2;

/// Holds what the steps need of the agent.
pub struct Preparer {
    users: Users,
    making_folders: Semaphore,
    arrivals: Arrivals,
    downloader: Arc<Downloader>,
    pub templater: Templater,
}

/// Records a task event, so call it seldom.
pub type Tell<'a> = &'a (dyn Fn(String) + Sync);

impl Preparer {
    pub fn new(config: &Config, core: SharedCore, data: &DataDir, bus: Bus, drivers: Drivers) -> Self {
        let client = &config.client;
        Self {
            templater: Templater { bus: bus.clone(), core: core.clone(), drivers },
            users: client.users.clone(),
            making_folders: Semaphore::new(FOLDERS_AT_ONCE),
            arrivals: Arrivals::new(core, data.clone(), bus),
            downloader: Downloader::new(client.artifacts.clone(), data).into(),
        }
    }

    /// Gives the run's last observation, as [`Driver::start`] does.
    pub async fn start(self: Arc<Self>, driver: Arc<dyn Driver>, mut launch: Launch, mut link: Link) -> Observation {
        let Link { run, observations, halt, .. } = &mut link;
        let tell = |message| _ = observations.send((run.clone(), Observation::Preparing(message)));
        let prepared = match make_folders(run, &launch, &self.making_folders).await {
            Ok(()) => tokio::select! {
                biased;
                prepared = self.steps(run, &mut launch, &tell) => prepared,
                Ok(()) = async { halt.wait_for(Option::is_some).await.map(drop) } => return Observation::NeverStarted,
            },
            failed => failed,
        };
        match prepared {
            Ok(()) => self.templater.beside(link.run.clone(), launch.clone(), driver.start(launch, link)).await,
            Err(error) => Observation::StartFailed(error),
        }
    }

    /// Before every run, in this order: the forerunner's disk, the payload, artifacts, templates.
    ///
    /// A step may wait for as long as it likes, since a stop drops it. It may add to `launch.variables`. Its error is
    /// a task event, and if it is transient the task's `restart` block decides what follows.
    async fn steps(&self, run: &RunId, launch: &mut Launch, tell: Tell<'_>) -> Result<(), StartError> {
        self.arrivals.inherit(run.alloc, launch, tell).await?;
        user::check(&self.users, &launch.task).await?;
        payload::write(launch).await?;
        self.downloader.download_all(run.alloc, launch, tell).await?;
        self.templater.prepare(run, launch, tell).await
    }
}

async fn make_folders(run: &RunId, Launch { task, dirs, .. }: &Launch, turns: &Semaphore) -> Result<(), StartError> {
    if !layout::is_file_name(&task.name) || *task.name == *"alloc" {
        return Err(StartError::lasting("its name cannot be that of a directory"));
    }
    let (dirs, is_first_run) = (dirs.clone(), run.number == 1);
    let _turn = turns.acquire().await;
    crate::blocking(move || {
        // The store has lost all memory of it, and a slice from a log that went backwards lists it again.
        if is_first_run && dirs.task.exists() {
            return Err(StartError::lasting("it has already run on this node"));
        }
        dirs.create().map_err(|error| StartError::from_io("cannot make its directories", &error))
    })
    .await
}
