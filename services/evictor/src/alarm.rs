//! Has the kernel say when memory should be measured, because a spike can be over within one interval.
//!
//! Memory in use can grow in two ways: into free memory, or by pushing out cache. cgroup v1 tells of both. v2 tells only
//! of the second, so there the evictor also looks again before the fastest task could have used up the margin.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    time::Duration,
};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};
use tracing::debug;

use crate::measure::{
    cgroups::Version,
    memory::{Pool, Source},
};

/// Bytes a second.
const FASTEST_GROWTH: f64 = (2_u64 << 30) as f64;
const SHORTEST_HUSH: Duration = Duration::from_millis(50);
const LONGEST_HUSH: Duration = Duration::from_secs(10);
/// `memory.stat` can be this far behind, so the measurement after the last ring may be too kind.
const STATISTICS_LAG: Duration = Duration::from_millis(2100);
/// Usage includes cache, so a threshold can be crossed at any usage between it and the limit.
const MARKS_PER_THRESHOLD: u64 = 8;
/// Tasks have waited for memory for 20 ms in 2 s, the shortest window that needs no privilege.
const STALL_TRIGGER: &[u8] = b"some 20000 2000000\0";

#[derive(Debug)]
enum Bell {
    /// Registered with cgroup v1.
    Counter(File),
    /// `memory.events`, which rings until it is read.
    Events(File),
    Stalls(File),
}

#[derive(Debug, Default)]
pub struct Alarm {
    /// With each one's capacity.
    armed_for: Vec<(Source, u64)>,
    bells: Vec<Bell>,
    /// Some pool can fill without a bell ringing.
    partly_deaf: bool,
    /// A busy cache rings all the time, so nothing is heard until a threshold could have been reached.
    hushed_until: Duration,
    look_again: bool,
    /// When the kernel will have counted all that it last rang for.
    settled_at: Option<Duration>,
}

impl Alarm {
    /// After each measurement. `thresholds` are amounts of available memory.
    pub fn set(&mut self, pools: &[Pool], thresholds: &[u64], now: Duration) {
        let available = pools.iter().map(|pool| pool.reading.available).min().unwrap_or(0);
        let margin =
            thresholds.iter().filter_map(|threshold| available.checked_sub(*threshold)).min().unwrap_or(u64::MAX);
        self.hushed_until =
            now + Duration::from_secs_f64(margin as f64 / FASTEST_GROWTH).clamp(SHORTEST_HUSH, LONGEST_HUSH);
        self.look_again = self.partly_deaf && margin < u64::MAX;
        self.settled_at = self.settled_at.filter(|at| now < *at);
        if margin == u64::MAX {
            // Every threshold is crossed, and the core measures by itself. They may be cleared at any moment.
            self.hushed_until = now + 10 * SHORTEST_HUSH;
        }

        let wanted = || pools.iter().filter(|_| !thresholds.is_empty());
        if !wanted().map(|pool| (&pool.source, pool.reading.capacity)).eq(self.armed_for.iter().map(|it| (&it.0, it.1)))
        {
            self.armed_for = wanted().map(|pool| (pool.source.clone(), pool.reading.capacity)).collect();
            (self.bells, self.partly_deaf, self.look_again) = (Vec::new(), false, true);
            wanted().for_each(|pool| self.arm(pool, thresholds));
        }
    }

    fn arm(&mut self, pool: &Pool, thresholds: &[u64]) {
        let bells = match &pool.source {
            Source::Machine { v1_root: Some(folder) } | Source::Cgroup(Version::V1, folder) => {
                vec![counter(folder, pool.free, thresholds)]
            }
            Source::Machine { v1_root: None } => vec![stalls(Path::new("/proc/pressure/memory"))],
            Source::Cgroup(Version::V2, folder) => {
                vec![
                    File::open(folder.join("memory.events")).map(Bell::Events),
                    stalls(&folder.join("memory.pressure")),
                ]
            }
        };
        self.partly_deaf |= !matches!(bells[..], [Ok(Bell::Counter(_))]);
        for bell in bells {
            match bell {
                Ok(bell) => self.bells.push(bell),
                Err(error) => debug!("a notification of memory is not to be had for {:?}: {error}", pool.source),
            }
        }
    }

    /// When there will be something to listen to, or a measurement to take.
    pub fn wakes_at(&self, now: Duration) -> Option<Duration> {
        let unhushed =
            (self.look_again || (now < self.hushed_until && !self.bells.is_empty())).then_some(self.hushed_until);
        unhushed.into_iter().chain(self.settled_at).min()
    }

    pub fn is_due(&self, now: Duration) -> bool {
        (self.look_again && now >= self.hushed_until) || self.settled_at.is_some_and(|at| now >= at)
    }

    pub fn listeners(&self, now: Duration) -> impl Iterator<Item = PollFd<'_>> {
        self.bells.iter().filter(move |_| now >= self.hushed_until).map(|bell| match bell {
            Bell::Counter(file) => PollFd::new(file, PollFlags::IN),
            Bell::Events(file) | Bell::Stalls(file) => PollFd::new(file, PollFlags::PRI),
        })
    }

    /// After a listener has woken.
    pub fn rang(&mut self, now: Duration) {
        for bell in &mut self.bells {
            match bell {
                Bell::Counter(file) => _ = file.read(&mut [0; 8]),
                Bell::Events(file) => _ = file.rewind().and_then(|()| file.read(&mut [0; 256])),
                Bell::Stalls(_) => {}
            }
        }
        (self.look_again, self.settled_at) = (true, Some(now + STATISTICS_LAG));
    }
}

/// Rings when the cgroup reclaims, and when its usage passes one of the marks.
fn counter(folder: &Path, free: u64, thresholds: &[u64]) -> io::Result<Bell> {
    let counter: OwnedFd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
    let mut control = File::options().write(true).open(folder.join("cgroup.event_control"))?;
    let mut register = |file: &File, argument: &str| {
        control.write_all(format!("{} {} {argument}", counter.as_raw_fd(), file.as_raw_fd()).as_bytes())
    };
    // A task that reclaims at a limit of its own takes nothing from the node.
    register(&File::open(folder.join("memory.pressure_level"))?, "low,local")?;

    let path = folder.join("memory.usage_in_bytes");
    let full = fs::read_to_string(&path)?.trim().parse::<u64>().map_err(io::Error::other)?.saturating_add(free);
    let usage = File::open(&path)?;
    for threshold in thresholds {
        // The first is just past the threshold, since one before it would ring while all is still well.
        let step = threshold / MARKS_PER_THRESHOLD;
        for below_full in (0..MARKS_PER_THRESHOLD).map(|mark| threshold - step / 8 - mark * step) {
            register(&usage, &full.saturating_sub(below_full).to_string())?;
        }
    }
    Ok(Bell::Counter(counter.into()))
}

fn stalls(path: &Path) -> io::Result<Bell> {
    let mut file = File::options().read(true).write(true).open(path)?;
    file.write_all(STALL_TRIGGER)?;
    Ok(Bell::Stalls(file))
}
