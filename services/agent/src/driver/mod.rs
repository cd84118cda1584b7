//! The ways to run a task.

mod absent;
mod docker;
pub mod guest;
mod supervised;
mod volumes;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    path::PathBuf,
    sync::Arc,
};

use drayman_config::Config;
use drayman_events::{
    AllocId, Cleaned, DriverHealth, NodeId, Signal, Timestamp,
    job::{self, Task},
};
use drayman_state::Node;
use futures_util::future::BoxFuture;
use rustix::io::Errno;
use tokio::sync::{mpsc, watch};

use self::guest::{Guest, Visit};
use crate::{
    core::{Assignment, Halt, Observation, RunId, StartError},
    environment::{Environment, Variables},
    layout::{DataDir, TaskDirs},
};

/// A run outlives the agent, so a driver must be able to find it again from its [`RunId`] alone.
pub trait Driver: Send + Sync {
    /// Looks again each time, since an engine may come and go. Takes a few seconds at most.
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint>;

    /// Starts the run and attends to it. Gives the last observation, once none of its processes is left.
    fn start(self: Arc<Self>, launch: Launch, link: Link) -> BoxFuture<'static, Observation>;

    /// The same for a run that an earlier agent may have started, before the last boot if `rebooted`.
    fn adopt(self: Arc<Self>, link: Link, rebooted: bool) -> BoxFuture<'static, Observation>;

    /// Sends it to the run's first process.
    fn signal<'a>(&'a self, run: &'a RunId, signal: Signal) -> BoxFuture<'a, Result<(), String>>;

    /// Starts another program inside the run, with its environment, user, limits and isolation.
    fn enter<'a>(&'a self, run: &'a RunId, visit: Visit) -> BoxFuture<'a, Result<Guest, String>>;

    /// `None` if the run shares its node's.
    fn address<'a>(
        &'a self,
        _run: &'a RunId,
        _prefers_ipv6: bool,
    ) -> BoxFuture<'a, Result<Option<std::net::IpAddr>, String>> {
        Box::pin(async { Ok(None) })
    }

    /// The variables that the task has beneath its own. Call it where blocking is allowed.
    fn inherited(&self, _task: &Task) -> Variables {
        Variables::new()
    }

    /// Discards what is kept of a run whose end is stored.
    fn forget(&self, run: &RunId);

    /// The same for every ended run but these, in case an agent died before it could.
    fn forget_all_but(&self, runs: &[RunId]) -> io::Result<()>;

    /// The runs that it has not been told to forget.
    fn kept_runs(&self) -> Vec<RunId> {
        Vec::new()
    }

    /// False if the run has ended, or is that of a data directory of which this one is a copy.
    fn may_run_from_here<'a>(&'a self, _run: &'a RunId) -> BoxFuture<'a, bool> {
        Box::pin(async { false })
    }

    /// `None` if it is not running. Call it where blocking is allowed.
    fn usage(&self, run: &RunId) -> io::Result<Option<Usage>>;
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fingerprint {
    pub health: DriverHealth,
    /// Under their full names, such as `driver.docker.version`.
    pub attributes: BTreeMap<String, String>,
}

/// What a container engine keeps on disk for this agent. Nothing of any other program or agent is shown or touched.
pub trait Engine: Send + Sync {
    /// Where images and writable layers are, as of the last fingerprint, if this process can see that place.
    fn storage(&self) -> Option<PathBuf>;

    /// The writable layer of a run's container. Empty if it has no container.
    fn layer<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, Result<Layer, String>>;

    /// Spares those of runs that are being started or attended to, or whose end is not stored yet.
    fn remove_dead_containers(&self) -> BoxFuture<'_, Cleaned>;

    /// Least recently used first. An image is in use while any of `live` has ever run it, since its task may restart.
    fn unused_images<'a>(&'a self, live: &'a BTreeSet<AllocId>) -> BoxFuture<'a, Result<Vec<UnusedImage>, String>>;

    /// False if it has been taken into use since it was listed, and is kept.
    fn remove_image<'a>(&'a self, image: &'a UnusedImage) -> BoxFuture<'a, Result<bool, String>>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Layer {
    pub bytes: u64,
    pub inodes: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnusedImage {
    pub id: String,
    pub name: String,
    pub last_used: Timestamp,
}

/// What a run is started from. Its directories exist.
#[derive(Debug, Clone)]
pub struct Launch {
    pub assignment: Arc<Assignment>,
    pub task: Task,
    pub node: Arc<Node>,
    pub dirs: TaskDirs,
    /// What its preparation has added. They take precedence over `env`, and options may refer to them.
    pub variables: Variables,
}

impl Launch {
    /// Its directories are named as the task sees them.
    pub fn environment<'a>(&'a self, alloc: AllocId, inherited: &'a Variables) -> Result<Environment<'a>, String> {
        let mut environment =
            Environment::new(&self.node, inherited, (alloc, &self.assignment, &self.task), &self.seen_dirs())?;
        environment.variables.extend(self.variables.clone());
        Ok(environment)
    }

    pub fn seen_dirs(&self) -> TaskDirs {
        match self.task.driver {
            job::Driver::RawExec(_) => self.dirs.clone(),
            job::Driver::Exec(_) | job::Driver::Docker(_) => TaskDirs::from_inside(),
        }
    }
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
    /// All that it is charged for, less the file cache. This and the next are `None` without a cgroup.
    pub memory_used_bytes: Option<u64>,
    pub memory_cache_bytes: Option<u64>,
    /// Processes and threads.
    pub pids: u64,
    /// Since the run began.
    pub cpu_seconds: f64,
}

#[derive(Clone)]
pub struct Drivers {
    by_name: BTreeMap<&'static str, Arc<dyn Driver>>,
    engine: Option<Arc<dyn Engine>>,
}

impl Drivers {
    pub fn new(config: &Config, data: &DataDir, node: NodeId) -> Self {
        let (docker, engine) = docker::driver(config, data, node);
        let by_name = supervised::drivers(config, data, node).into_iter().chain([("docker", docker)]).collect();
        Self { by_name, engine: Some(engine) }
    }

    pub fn of(&self, task: &Task) -> Arc<dyn Driver> {
        let name = task.driver.name();
        self.by_name.get(name).cloned().unwrap_or_else(|| Arc::new(absent::Absent(name)))
    }

    pub fn all(&self) -> Vec<(&'static str, &dyn Driver)> {
        self.by_name.iter().map(|(name, driver)| (*name, &**driver)).collect()
    }

    pub fn kept_runs(&self) -> Vec<(RunId, Arc<dyn Driver>)> {
        let of =
            |driver: &Arc<dyn Driver>| Vec::from_iter(driver.kept_runs().into_iter().map(|run| (run, driver.clone())));
        self.by_name.values().flat_map(of).collect()
    }

    pub fn engine(&self) -> Option<Arc<dyn Engine>> {
        self.engine.clone()
    }
}

impl StartError {
    pub(crate) fn lasting(message: impl Into<String>) -> Self {
        Self { message: message.into(), transient: false }
    }

    /// For trouble with the node rather than the job.
    pub(crate) fn passing(what: &str, error: &io::Error) -> Self {
        Self { message: format!("{what}: {error}"), transient: true }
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
