//! `memory.available`. File cache can be reclaimed, active or not. Shared memory and tmpfs cannot, and the kernel keeps
//! them off the lists of file pages.

use std::path::{Path, PathBuf};

use drayman_events::evictor::Reading;

use super::{
    Table,
    cgroups::{Lineage, Version},
    limit, number,
};

/// Memory that the node can run out of: the machine's, or what a cgroup is limited to.
#[derive(Debug, Clone)]
pub struct Pool {
    pub source: Source,
    pub reading: Reading,
    /// What is available without reclaiming anything.
    pub free: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Source {
    Machine { v1_root: Option<PathBuf> },
    Cgroup(Version, PathBuf),
}

pub fn pools(proc: &Path, Lineage { version, folders }: &Lineage) -> Result<Vec<Pool>, String> {
    let meminfo = Table::read(proc.join("meminfo"))?;
    let bytes = |name| meminfo.get(name).map(|kibibytes| kibibytes.saturating_mul(1024));
    let machine = Reading { available: bytes("MemAvailable")?, capacity: bytes("MemTotal")? };
    // Only the real root has this file, and not what a container sees as its root.
    let v1_root = folders.last().filter(|top| *version == Version::V1 && top.join("release_agent").exists());
    let source = Source::Machine { v1_root: v1_root.cloned() };
    let mut pools = vec![Pool { source, reading: machine, free: bytes("MemFree")? }];

    for folder in folders.iter().filter(|folder| Some(*folder) != v1_root) {
        let capacity = match version {
            // This takes in the limits of the ancestors that are hidden from a container.
            Version::V1 if Some(folder) == folders.last() => {
                Table::read(folder.join("memory.stat"))?.get("hierarchical_memory_limit")?
            }
            Version::V1 => limit(&folder.join("memory.limit_in_bytes"))?,
            Version::V2 => limit(&folder.join("memory.max"))?.min(limit(&folder.join("memory.high"))?),
        };
        if capacity < machine.capacity {
            pools.push(limited(*version, folder, capacity)?);
        }
    }
    Ok(pools)
}

fn limited(version: Version, folder: &Path, capacity: u64) -> Result<Pool, String> {
    let (usage, reclaimable): (_, &[_]) = match version {
        Version::V1 => ("memory.usage_in_bytes", &["total_active_file", "total_inactive_file"]),
        Version::V2 => ("memory.current", &["active_file", "inactive_file", "slab_reclaimable"]),
    };
    // Cache that comes or goes between two reads must not look like memory in use.
    let before = number(&folder.join(usage))?;
    let stat = Table::read(folder.join("memory.stat"))?;
    let usage = before.min(number(&folder.join(usage))?);
    let in_use = reclaimable.iter().try_fold(usage, |rest, name| stat.get(name).map(|it| rest.saturating_sub(it)))?;
    Ok(Pool {
        source: Source::Cgroup(version, folder.to_owned()),
        reading: Reading { available: capacity.saturating_sub(in_use), capacity },
        free: capacity.saturating_sub(usage),
    })
}
