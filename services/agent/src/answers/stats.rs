//! Usage, measured when it is asked for so that an idle agent measures nothing.

use std::{
    collections::BTreeMap,
    fs, io,
    time::{Duration, Instant},
};

use drayman_events::{
    AllocId, Document,
    wire::{AllocStats, HostStats, NodeError, ProcessorUse, TaskStats},
};

use super::Answerer;
use crate::{clock, procfs};

/// CPU use is the difference between two readings this far apart.
const WINDOW: Duration = Duration::from_millis(200);

impl Answerer {
    pub(super) async fn host_stats(&self) -> Result<Document<HostStats>, NodeError> {
        let before = self.off_thread(cpu_ticks).await?;
        tokio::time::sleep(WINDOW).await;
        let (allocs, capacity_mhz) = (self.data.allocs(), self.node.profile.capacity.cpu_mhz);
        let signals = self.readings.borrow().clone();
        self.off_thread(move || {
            let mut processors = before.iter().zip(cpu_ticks()?).map(|(before, now)| now.since(before));
            let whole = processors.next().ok_or_else(|| io::Error::other("/proc/stat names no processor"))?;
            let share = (whole.user_percent + whole.system_percent) / 100.0;
            let (meminfo, disk) = (fs::read_to_string("/proc/meminfo")?, rustix::fs::statvfs(allocs)?);
            Ok(Document::from(HostStats {
                at: drayman_bus::now(),
                uptime: clock::uptime(),
                memory_total_bytes: procfs::memory_bytes(&meminfo, "MemTotal")?,
                memory_available_bytes: procfs::memory_bytes(&meminfo, "MemAvailable")?,
                memory_free_bytes: procfs::memory_bytes(&meminfo, "MemFree")?,
                cpu_used_mhz: share.min(1.0) * capacity_mhz as f64,
                disk_total_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
                disk_available_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
                signals,
                processors: processors.collect(),
                inodes_used_percent: 100.0 * disk.f_files.saturating_sub(disk.f_ffree) as f64
                    / disk.f_files.max(1) as f64,
            }))
        })
        .await
    }

    pub(super) async fn alloc_stats(&self, alloc: AllocId) -> Result<AllocStats, NodeError> {
        let runs: Vec<_> = {
            let core = self.core.borrow();
            let driver = |task: &str| Some(self.drivers.of(core.assignment(alloc)?.group.task(task)?));
            if core.assignment(alloc).is_none() && !self.data.alloc(alloc).exists() {
                return Err(NodeError::NotFound(format!("this node has no allocation {}", alloc.short())));
            }
            core.runs(alloc).filter_map(|run| Some((driver(&run.task)?, run))).collect()
        };
        let sample = move || -> io::Result<BTreeMap<_, _>> {
            let mut readings = BTreeMap::new();
            for (driver, run) in runs {
                readings.extend(driver.usage(&run)?.map(|usage| (run.task, (Instant::now(), usage))));
            }
            Ok(readings)
        };
        let before = self.off_thread(sample.clone()).await?;
        if !before.is_empty() {
            tokio::time::sleep(WINDOW).await;
        }
        let stats = self.off_thread(sample).await?.into_iter().filter_map(|(task, (at, usage))| {
            let (began, earlier) = before.get(&task)?;
            let cores = (usage.cpu_seconds - earlier.cpu_seconds).max(0.0) / (at - *began).as_secs_f64();
            let (memory_rss_bytes, cpu_used_mhz) = (usage.memory_rss_bytes, cores * self.core_mhz as f64);
            Some((
                task,
                TaskStats {
                    at: drayman_bus::now(),
                    memory_rss_bytes,
                    memory_used_bytes: usage.memory_used_bytes,
                    memory_cache_bytes: usage.memory_cache_bytes,
                    pids: usage.pids,
                    cpu_used_mhz,
                    cpu_percent: 100.0 * cores,
                },
            ))
        });
        Ok(stats.collect::<BTreeMap<_, _>>().into())
    }
}

/// The time that a processor has spent so far.
struct Ticks {
    name: String,
    user: u64,
    system: u64,
    all: u64,
}

impl Ticks {
    fn parse(line: &str) -> Option<Self> {
        let (name, rest) = line.split_once(' ').filter(|(name, _)| name.starts_with("cpu"))?;
        let ticks: Vec<u64> = rest.split_whitespace().take(8).map_while(|field| field.parse().ok()).collect();
        let [user, nice, system, _idle, _waiting, interrupts, soft_interrupts, _stolen] = ticks[..] else {
            return None;
        };
        let (user, system) = (user + nice, system + interrupts + soft_interrupts);
        Some(Self { name: name.to_owned(), user, system, all: ticks.iter().sum() })
    }

    fn since(self, before: &Self) -> ProcessorUse {
        let all = self.all.saturating_sub(before.all).max(1) as f64;
        let percent = |now: u64, before| (100.0 * now.saturating_sub(before) as f64 / all).min(100.0);
        let (user_percent, system_percent) = (percent(self.user, before.user), percent(self.system, before.system));
        ProcessorUse { name: self.name, user_percent, system_percent }
    }
}

/// Of all processors together, and then of each.
fn cpu_ticks() -> io::Result<Vec<Ticks>> {
    Ok(fs::read_to_string("/proc/stat")?.lines().map_while(Ticks::parse).collect())
}
