//! The ways to run a task.

mod raw_exec;

use std::{collections::BTreeMap, io, sync::Arc};

use drayman_config::Config;
use drayman_events::{DriverHealth, job::Task};
use drayman_state::Node;
use futures_util::future::BoxFuture;
use rustix::io::Errno;
use tokio::sync::{mpsc, watch};

use crate::{
    core::{Assignment, Halt, Observation, RunId, StartError},
    layout::{DataDir, TaskDirs},
};

/// A run outlives the agent, so a driver must be able to find it again from its [`RunId`] alone.
pub trait Driver: Send + Sync {
    fn health(&self) -> DriverHealth;

    /// Starts the run and attends to it. Gives the last observation, once none of its processes is left.
    fn start(self: Arc<Self>, launch: Launch, link: Link) -> BoxFuture<'static, Observation>;

    /// The same for a run that an earlier agent may have started, before the last boot if `rebooted`.
    fn adopt(self: Arc<Self>, link: Link, rebooted: bool) -> BoxFuture<'static, Observation>;

    /// Discards what is kept of a run whose end is stored.
    fn forget(&self, run: &RunId);

    /// The same for every ended run but these, in case an agent died before it could.
    fn forget_all_but(&self, runs: &[RunId]) -> io::Result<()>;

    /// `None` if it is not running. May block.
    fn usage(&self, run: &RunId) -> io::Result<Option<Usage>>;
}

/// What a run is started from. Its directories exist.
#[derive(Debug)]
pub struct Launch {
    pub assignment: Arc<Assignment>,
    pub task: Task,
    pub node: Arc<Node>,
    pub dirs: TaskDirs,
}

/// A run's connection to the core.
#[derive(Debug)]
pub struct Link {
    pub run: RunId,
    pub observations: mpsc::UnboundedSender<(RunId, Observation)>,
    pub halt: watch::Receiver<Option<Halt>>,
}

#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub memory_rss_bytes: u64,
    /// Since the run began.
    pub cpu_seconds: f64,
}

#[derive(Clone)]
pub struct Drivers {
    raw_exec: Arc<dyn Driver>,
}

impl Drivers {
    pub fn new(config: &Config, data: &DataDir) -> Self {
        Self { raw_exec: Arc::new(raw_exec::RawExec::new(config.raw_exec.enabled == Some(true), data.runs())) }
    }

    pub fn of(&self, task: &Task) -> Arc<dyn Driver> {
        match task.driver {
            drayman_events::job::Driver::RawExec(_) => self.raw_exec.clone(),
        }
    }

    pub fn all(&self) -> [(&'static str, &dyn Driver); 1] {
        [("raw_exec", &*self.raw_exec)]
    }

    pub fn health(&self) -> BTreeMap<String, DriverHealth> {
        self.all().into_iter().map(|(name, driver)| (name.to_owned(), driver.health())).collect()
    }
}

impl StartError {
    pub(crate) fn lasting(message: impl Into<String>) -> Self {
        Self { message: message.into(), transient: false }
    }

    /// A missing or unfit file stays so. A shortage may pass.
    pub(crate) fn from_io(what: &str, error: &io::Error) -> Self {
        const LASTING: &[Errno] = &[
            Errno::NOENT,
            Errno::ACCESS,
            Errno::PERM,
            Errno::NOEXEC,
            Errno::NOTDIR,
            Errno::ISDIR,
            Errno::LOOP,
            Errno::NAMETOOLONG,
            Errno::TOOBIG,
        ];
        let transient = Errno::from_io_error(error).is_some_and(|errno| !LASTING.contains(&errno));
        Self { message: format!("{what}: {error}"), transient }
    }
}
