//! Usage, measured when it is asked for so that an idle agent measures nothing.

use std::{
    collections::BTreeMap,
    fs, io,
    time::{Duration, Instant},
};

use drayman_events::{
    AllocId, Document,
    wire::{AllocStats, HostStats, NodeError, TaskStats},
};

use super::Answerer;
use crate::{clock, procfs};

/// CPU use is the difference between two readings this far apart.
const WINDOW: Duration = Duration::from_millis(200);

impl Answerer {
    pub(super) async fn host_stats(&self) -> Result<Document<HostStats>, NodeError> {
        let (busy_before, all_before) = self.off_thread(cpu_ticks).await?;
        tokio::time::sleep(WINDOW).await;
        let (allocs, capacity_mhz) = (self.data.allocs(), self.node.profile.capacity.cpu_mhz);
        let signals = self.readings.borrow().clone();
        self.off_thread(move || {
            let (busy, all) = cpu_ticks()?;
            let share = busy.saturating_sub(busy_before) as f64 / all.saturating_sub(all_before).max(1) as f64;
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
                },
            ))
        });
        Ok(stats.collect::<BTreeMap<_, _>>().into())
    }
}

/// The time that all processors have spent at work, and in all.
fn cpu_ticks() -> io::Result<(u64, u64)> {
    let stat = fs::read_to_string("/proc/stat")?;
    let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).map_while(|field| field.parse().ok()).collect();
    let [user, nice, system, idle, waiting, interrupts, soft_interrupts, stolen] = ticks[..] else {
        return Err(io::Error::other("/proc/stat has no line for all processors"));
    };
    let busy = user + nice + system + interrupts + soft_interrupts;
    Ok((busy, busy + idle + waiting + stolen))
}
