//! Tells a task that the kernel killed for want of memory from one that lost a child that way and lived on.

use std::{
    fs::File,
    io::{self, Read},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::fs::FileExt,
    },
    time::{Duration, Instant},
};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd};

use super::{Cgroup, Controller, Version, files};

/// A task that is alive this long after a kill has survived it.
const SETTLE: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct OomWatch {
    /// Holds the count of kills. In version 2 it is also the alarm.
    counters: File,
    alarm: Option<(File, PollFlags)>,
    survived: u64,
    /// When to look again, and the count at the last look.
    settling: Option<(Instant, u64)>,
}

impl OomWatch {
    pub fn new(cgroup: &Cgroup) -> io::Result<Self> {
        let memory = cgroup.directory(Controller::Memory)?;
        let path = memory.join(if cgroup.version == Version::V1 { "memory.oom_control" } else { "memory.events" });
        let counters = File::open(&path).map_err(|error| files::about(&path, error))?;
        let alarm = match cgroup.version {
            Version::V1 => {
                let alarm: OwnedFd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
                let request = format!("{} {}", alarm.as_raw_fd(), counters.as_raw_fd());
                // Real-time kernels refuse.
                files::write(memory, "cgroup.event_control", request).ok().map(|()| (alarm.into(), PollFlags::IN))
            }
            Version::V2 => Some((counters.try_clone()?, PollFlags::PRI)),
        };
        let mut watch = Self { counters, alarm, survived: 0, settling: None };
        watch.survived = watch.kills();
        Ok(watch)
    }

    /// What to wait for besides [`Self::next_look`].
    pub fn alarm(&self) -> Option<PollFd<'_>> {
        self.alarm.as_ref().filter(|_| self.settling.is_none()).map(|(alarm, flags)| PollFd::new(alarm, *flags))
    }

    pub fn next_look(&self) -> Option<Instant> {
        self.settling.map(|(at, _)| at)
    }

    /// Call it after every wait. `alarmed` if [`Self::alarm`] ended that.
    pub fn look(&mut self, alarmed: bool, task_lives: impl FnOnce() -> bool) {
        let now = Instant::now();
        if !alarmed && self.next_look().is_none_or(|at| now < at) {
            return;
        }
        if let Some((alarm, _)) = self.alarm.as_mut().filter(|(_, flags)| *flags == PollFlags::IN) {
            _ = alarm.read(&mut [0; 8]);
        }
        // The alarm of version 1 comes before the kill is counted, so it takes two equal counts to settle.
        let kills = self.kills();
        if self.settling.is_some_and(|(_, before)| before == kills) && (kills == self.survived || task_lives()) {
            (self.survived, self.settling) = (kills, None);
        } else {
            self.settling = Some((now + SETTLE, kills));
        }
    }

    /// Whether the kernel has killed a process of the task, and the task was not seen to survive that.
    pub fn has_struck(&self) -> bool {
        self.kills() > self.survived
    }

    fn kills(&self) -> u64 {
        let mut text = [0; 512];
        let length = self.counters.read_at(&mut text, 0).unwrap_or(0);
        files::field(&String::from_utf8_lossy(&text[..length]), "oom_kill").unwrap_or(self.survived)
    }
}
