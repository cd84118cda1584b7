//! An agent's supervisors, known by their journals.

use std::{collections::BTreeSet, ffi::OsString, fs, io, path::PathBuf, sync::Mutex};

use drayman_config::Config;
use drayman_events::NodeId;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Semaphore;
use tracing::warn;

use super::{limits::Limiter, nursery::Nursery};
use crate::{
    core::RunId,
    driver::Usage,
    environment::{self, Variables},
    layout::DataDir,
    procfs::{self, Identity},
    supervisor::{contract::Journal, isolation::User},
};

/// Keeps a burst of work from taking a thread and several descriptors for every task.
const STARTS_AT_ONCE: usize = 8;

#[derive(Debug)]
pub struct Supervisors {
    pub data: DataDir,
    pub limiter: Limiter,
    pub nobody: User,
    pub allow_caps: Vec<String>,
    pub allow_host_modes: bool,
    pub inherited: Variables,
    pub withheld: Vec<OsString>,
    pub open_files: Option<u64>,
    pub starts: Semaphore,
    /// Started for the first task.
    pub nursery: Mutex<Option<Nursery>>,
}

impl Supervisors {
    pub fn new(config: &Config, data: &DataDir, node: NodeId) -> Self {
        let (mut inherited, mut withheld) = (Variables::new(), Vec::new());
        for (name, value) in std::env::vars_os() {
            let is_denied = config.client.env_denylist.iter().any(|denied| name == denied.as_str());
            if !is_denied && environment::is_inherited(&name.to_string_lossy()) {
                inherited.insert(name.to_string_lossy().into(), value.to_string_lossy().into());
            } else {
                withheld.push(name);
            }
        }
        // The agent holds a descriptor for every task. Tasks get the limit back as it was.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Self {
            data: data.clone(),
            limiter: Limiter::new(node, config.client.pids_limit),
            nobody: User::nobody(),
            allow_caps: config.exec_allow_caps.clone(),
            allow_host_modes: config.exec_allow_host_modes,
            inherited,
            withheld,
            open_files: limit.current,
            starts: Semaphore::new(STARTS_AT_ONCE),
            nursery: Mutex::default(),
        }
    }

    pub fn journal_path(&self, run: &RunId) -> PathBuf {
        self.data.runs().join(run.to_string())
    }

    pub fn journal(&self, run: &RunId) -> io::Result<Journal> {
        match fs::read(self.journal_path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Journal::default()),
            bytes => Ok(Journal::parse(&bytes?)),
        }
    }

    /// Whether a supervisor can still write to this very file.
    pub fn is_journal_held(&self, run: &RunId) -> io::Result<bool> {
        match fs::File::open(self.journal_path(run)).map(|file| file.try_lock()) {
            Ok(Ok(())) => Ok(false),
            Ok(Err(fs::TryLockError::WouldBlock)) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) | Ok(Err(fs::TryLockError::Error(error))) => Err(error),
        }
    }

    /// A copy of a journal names a live supervisor too, but is not held. One that was killed may have left its task.
    pub fn may_run_from_here(&self, run: &RunId) -> io::Result<bool> {
        Ok(match self.journal(run)? {
            _ if self.is_journal_held(run)? => true,
            Journal { supervisor: Some(supervisor), exit: None, failure: None, .. } => supervisor.open()?.is_none(),
            _ => false,
        })
    }

    pub fn forget(&self, run: &RunId) {
        match fs::remove_file(self.journal_path(run)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => warn!(%run, %error, "cannot delete a journal"),
            _ => {}
        }
    }

    pub fn forget_all_but(&self, runs: &[RunId]) -> io::Result<()> {
        let kept: BTreeSet<_> = runs.iter().map(|run| self.journal_path(run)).collect();
        for entry in fs::read_dir(self.data.runs())? {
            let path = entry?.path();
            if kept.contains(&path) {
                continue;
            }
            let Journal { supervisor, cgroup, .. } = Journal::parse(&fs::read(&path)?);
            match supervisor {
                Some(supervisor) if supervisor.open()?.is_some() => {
                    let journal = path.display();
                    warn!(%journal, supervisor = supervisor.pid, "leaving a task running that another data directory has started");
                }
                _ => {
                    cgroup.map_or(Ok(()), |cgroup| cgroup.remove())?;
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }

    pub fn usage(&self, run: &RunId) -> io::Result<Option<Usage>> {
        match self.journal(run)? {
            Journal { started: None, .. } | Journal { exit: Some(_), .. } => Ok(None),
            Journal { cgroup: Some(cgroup), .. } => match cgroup.usage() {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                usage => usage.map(Some),
            },
            Journal { supervisor, .. } => supervisor.as_ref().map_or(Ok(None), usage_of_tree),
        }
    }
}

fn usage_of_tree(identity: &Identity) -> io::Result<Option<Usage>> {
    let all = procfs::all()?;
    let Some(supervisor) = all.iter().find(|stat| (stat.pid, stat.started) == (identity.pid, identity.started)) else {
        return Ok(None);
    };
    let tree = procfs::trees(&all, |stat| stat.parent == supervisor.pid);
    let ticks = supervisor.reaped_ticks + tree.iter().map(|stat| stat.own_ticks + stat.reaped_ticks).sum::<u64>();
    let pages: u64 = tree.iter().map(|stat| stat.resident_pages).sum();
    Ok(Some(Usage {
        memory_rss_bytes: pages * rustix::param::page_size() as u64,
        memory_used_bytes: None,
        memory_cache_bytes: None,
        pids: tree.len() as u64,
        cpu_seconds: ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
    }))
}
