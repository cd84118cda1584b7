//! Runs a command on the host, as the agent's user, under a supervisor.

mod attend;
mod launch;

use std::{ffi::OsString, fs, io, path::PathBuf, sync::Arc};

use drayman_events::DriverHealth;
use futures_util::{FutureExt, future::BoxFuture};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::Semaphore;
use tracing::warn;

use super::{Driver, Fingerprint, Launch, Link, Usage};
use crate::{
    core::{Observation, RunId},
    environment::{self, Variables},
    procfs,
    supervisor::contract::Journal,
};

/// Marks a run's processes, so that they can be found if their supervisor is killed.
const MARKER: &str = "DRAYMAN_RUN";
/// Keeps a burst of work from taking a thread and several descriptors for every task.
const STARTS_AT_ONCE: usize = 8;

#[derive(Debug)]
pub struct RawExec {
    enabled: bool,
    journals: PathBuf,
    inherited: Variables,
    withheld: Vec<OsString>,
    open_files: Option<u64>,
    starts: Semaphore,
}

impl RawExec {
    pub fn new(enabled: bool, journals: PathBuf) -> Self {
        let (mut inherited, mut withheld) = (Variables::new(), Vec::new());
        for (name, value) in std::env::vars_os() {
            if environment::is_inherited(&name.to_string_lossy()) {
                inherited.insert(name.to_string_lossy().into(), value.to_string_lossy().into());
            } else {
                withheld.push(name);
            }
        }
        // The agent holds a descriptor for every task. Tasks get the limit back as it was.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Self {
            enabled,
            journals,
            inherited,
            withheld,
            open_files: limit.current,
            starts: Semaphore::new(STARTS_AT_ONCE),
        }
    }

    fn journal_path(&self, run: &RunId) -> PathBuf {
        self.journals.join(run.to_string())
    }

    fn journal(&self, run: &RunId) -> io::Result<Journal> {
        match fs::read(self.journal_path(run)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Journal::default()),
            bytes => Ok(Journal::parse(&bytes?)),
        }
    }
}

impl Driver for RawExec {
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint> {
        let description = if self.enabled { "Healthy" } else { "disabled" };
        let health =
            DriverHealth { detected: self.enabled, healthy: self.enabled, description: description.to_owned() };
        std::future::ready(Fingerprint { health, attributes: Default::default() }).boxed()
    }

    fn start(self: Arc<Self>, launch: Launch, link: Link) -> BoxFuture<'static, Observation> {
        async move {
            let (mut supervisor, complaint) = match self.launch(&link.run, launch).await {
                Ok(launched) => launched,
                Err(error) => return Observation::StartFailed(error),
            };
            let last = self.attend(link, attend::Origin::Child).await;
            let status = crate::blocking(move || supervisor.wait()).await;
            match last {
                Observation::NeverStarted => Observation::StartFailed(launch::stillborn(&complaint, status)),
                last => last,
            }
        }
        .boxed()
    }

    fn adopt(self: Arc<Self>, link: Link, rebooted: bool) -> BoxFuture<'static, Observation> {
        let origin = if rebooted { attend::Origin::EarlierBoot } else { attend::Origin::EarlierAgent };
        async move { self.attend(link, origin).await }.boxed()
    }

    fn forget(&self, run: &RunId) {
        match fs::remove_file(self.journal_path(run)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => warn!(%run, %error, "cannot delete a journal"),
            _ => {}
        }
    }

    fn forget_all_but(&self, runs: &[RunId]) -> io::Result<()> {
        let kept: std::collections::BTreeSet<_> = runs.iter().map(|run| self.journal_path(run)).collect();
        for entry in fs::read_dir(&self.journals)? {
            let path = entry?.path();
            if kept.contains(&path) {
                continue;
            }
            match Journal::parse(&fs::read(&path)?).supervisor {
                Some(supervisor) if supervisor.open()?.is_some() => {
                    let journal = path.display();
                    warn!(%journal, supervisor = supervisor.pid, "leaving a task running that is not in the store");
                }
                _ => fs::remove_file(path)?,
            }
        }
        Ok(())
    }

    fn usage(&self, run: &RunId) -> io::Result<Option<Usage>> {
        let Some(identity) = self.journal(run)?.supervisor else { return Ok(None) };
        let all = procfs::all()?;
        let Some(supervisor) = all.iter().find(|stat| (stat.pid, stat.started) == (identity.pid, identity.started))
        else {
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
}
