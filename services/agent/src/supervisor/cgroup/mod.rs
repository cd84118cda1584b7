//! The cgroup of one run: its limits, its usage and its end.
//!
//! An agent's runs share one parent, so that their CPU weights count against each other and not against the agent.
//! The parent exists only while it holds a run.

mod files;
mod home;
mod oom;
mod removal;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use self::files::{field, number, read, write, write_if_present};
pub use self::{home::Home, oom::OomWatch};
use crate::driver::Usage;

/// Another run's end may remove the parent just after it was made.
const CREATE_TRIES: usize = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    V1,
    V2,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Controller {
    Cpu,
    /// Only in version 1.
    Cpuacct,
    Memory,
    Pids,
}

impl Controller {
    const ALL: [Self; 4] = [Self::Cpu, Self::Cpuacct, Self::Memory, Self::Pids];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cpuacct => "cpuacct",
            Self::Memory => "memory",
            Self::Pids => "pids",
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Limits {
    pub cpu_mhz: u64,
    pub memory_mb: u64,
    pub memory_limit_mb: Option<u64>,
    pub pids: Option<u64>,
}

/// Part of the journal, so that an agent in another cgroup still finds it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup {
    version: Version,
    /// Controllers may share one, and in version 2 all do.
    directories: BTreeMap<Controller, PathBuf>,
}

impl Cgroup {
    pub fn create(&self, limits: &Limits) -> io::Result<()> {
        self.distinct().into_iter().try_for_each(make_with_parent)?;
        match self.version {
            Version::V1 => self.limit_v1(limits)?,
            Version::V2 => self.limit_v2(limits)?,
        }
        match (self.directories.get(&Controller::Pids), limits.pids) {
            // The kernel refuses more than there can be process IDs.
            (Some(pids), Some(most)) => write(pids, "pids.max", most.min(1 << 22)),
            _ => Ok(()),
        }
    }

    fn limit_v1(&self, limits: &Limits) -> io::Result<()> {
        let memory = self.directory(Controller::Memory)?;
        if let Some(limit) = limits.memory_limit_mb.map(bytes) {
            write(memory, "memory.limit_in_bytes", limit)?;
            write_if_present(memory, "memory.memsw.limit_in_bytes", limit)?;
        }
        write_if_present(memory, "memory.swappiness", 0)?;
        if limits.memory_limit_mb != Some(limits.memory_mb) {
            write(memory, "memory.soft_limit_in_bytes", bytes(limits.memory_mb))?;
        }
        let shares = limits.cpu_mhz.clamp(2, 262_144);
        self.directories.get(&Controller::Cpu).map_or(Ok(()), |cpu| write(cpu, "cpu.shares", shares))
    }

    fn limit_v2(&self, limits: &Limits) -> io::Result<()> {
        let own = self.directory(Controller::Memory)?;
        // Only now is the parent sure to stay.
        let parent = own.parent().ok_or(io::ErrorKind::NotFound)?;
        files::enable(parent, self.directories.keys().copied())?;
        if let Some(limit) = limits.memory_limit_mb {
            write(own, "memory.max", bytes(limit))?;
        }
        write_if_present(own, "memory.swap.max", 0)?;
        if limits.memory_limit_mb != Some(limits.memory_mb) {
            // A cgroup is protected no further than its parent.
            write(parent, "memory.low", "max")?;
            write(own, "memory.low", bytes(limits.memory_mb))?;
        }
        let weight = limits.cpu_mhz.div_ceil(10).clamp(1, 10_000);
        self.directories.get(&Controller::Cpu).map_or(Ok(()), |cpu| write(cpu, "cpu.weight", weight))
    }

    /// What a process can be born into, which spares it the wait of [`Self::join`]. Version 1 has no such thing.
    pub fn birthplace(&self) -> Option<File> {
        File::open(self.directory(Controller::Memory).ok().filter(|_| self.version == Version::V2)?).ok()
    }

    /// Moves the caller in, which must have only one thread.
    pub fn join(&self) -> io::Result<()> {
        // Moving a whole process takes a machine-wide lock, and many milliseconds. Moving one's own thread does not.
        let file = if self.version == Version::V1 { "tasks" } else { "cgroup.procs" };
        self.distinct().into_iter().try_for_each(|directory| write(directory, file, 0))
    }

    pub fn usage(&self) -> io::Result<Usage> {
        let memory = self.directory(Controller::Memory)?;
        let stat = read(memory, "memory.stat")?;
        let (charged, [anonymous, active, inactive], cpu_seconds, threads) = match self.version {
            Version::V1 => (
                number(memory, "memory.usage_in_bytes")?,
                ["total_rss", "total_active_file", "total_inactive_file"],
                number(self.directory(Controller::Cpuacct)?, "cpuacct.usage")? as f64 / 1e9,
                "tasks",
            ),
            Version::V2 => (
                number(memory, "memory.current")?,
                ["anon", "active_file", "inactive_file"],
                field(&read(memory, "cpu.stat")?, "usage_usec")? as f64 / 1e6,
                "cgroup.threads",
            ),
        };
        // The kernel's own total for the cache includes shared memory, which it cannot drop.
        let cache = field(&stat, active)? + field(&stat, inactive)?;
        Ok(Usage {
            memory_rss_bytes: field(&stat, anonymous)?,
            memory_used_bytes: Some(charged.saturating_sub(cache)),
            memory_cache_bytes: Some(cache),
            pids: match self.directories.get(&Controller::Pids) {
                Some(pids) => number(pids, "pids.current")?,
                None => read(memory, threads)?.lines().count() as u64,
            },
            cpu_seconds,
        })
    }

    fn directory(&self, controller: Controller) -> io::Result<&Path> {
        let lacking = || io::Error::other(format!("its cgroup has no {} controller", controller.name()));
        self.directories.get(&controller).map(PathBuf::as_path).ok_or_else(lacking)
    }

    fn distinct(&self) -> BTreeSet<&Path> {
        self.directories.values().map(PathBuf::as_path).collect()
    }
}

fn bytes(mebibytes: u64) -> u64 {
    mebibytes.min(1 << 42) << 20
}

fn make_with_parent(directory: &Path) -> io::Result<()> {
    for _ in 0..CREATE_TRIES {
        match fs::create_dir(directory) {
            Err(error) if files::is_gone(&error) => directory.parent().map_or(Ok(()), files::make)?,
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(files::about(directory, error)),
            _ => return Ok(()),
        }
    }
    files::make(directory)
}
