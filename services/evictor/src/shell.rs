//! Does what the core says.

use std::{
    collections::{BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use anyhow::Context;
use drayman_events::{
    PressureSignal,
    evictor::{Ask, Briefing, Readings, Reply, Tenant},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use tracing::{info, warn};

use crate::{
    Evictor, Lane, Step, Survey,
    alarm::Alarm,
    link::{Closed, Link},
    measure::{Meter, disk},
    sizing::{self, Sizing},
};

/// Serves the agent on standard input until it closes that socket.
pub fn run() -> anyhow::Result<()> {
    let link = Link::on_standard_input()?;
    outlast_the_process_group();
    Shell::briefed(link).and_then(Shell::serve).or_else(|error| if error.is::<Closed>() { Ok(()) } else { Err(error) })
}

/// Ctrl-C and service managers signal the agent's whole group, and the node needs protecting while it drains.
#[allow(unsafe_code)]
fn outlast_the_process_group() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

struct Shell {
    core: Evictor,
    link: Link,
    meter: Meter,
    alarm: Alarm,
    started: Instant,
    /// Those whose tenants have been asked for, oldest first.
    surveys: VecDeque<Survey>,
    sizing: Option<Sizing>,
    /// An agent that is stuck is not sent one reading after another.
    showing: bool,
    unreadable: BTreeSet<PressureSignal>,
}

impl Shell {
    fn briefed(mut link: Link) -> anyhow::Result<Self> {
        let Briefing { policy, nodefs, surroundings, pressure } = link.receive()?;
        Ok(Self {
            core: Evictor::new(policy, &pressure).with_nodefs_in_memory(disk::is_in_memory(&nodefs)),
            link,
            meter: Meter::new("/proc".into(), nodefs, surroundings.imagefs).map_err(anyhow::Error::msg)?,
            alarm: Alarm::default(),
            started: Instant::now(),
            surveys: VecDeque::new(),
            sizing: None,
            showing: false,
            unreadable: BTreeSet::new(),
        })
    }

    fn now(&self) -> Duration {
        self.started.elapsed()
    }

    fn serve(mut self) -> anyhow::Result<()> {
        loop {
            match self.core.next(self.now()) {
                Step::Measure => self.measure(),
                Step::Tell(Ask::Show(_)) if self.showing => {}
                Step::Tell(ask) => {
                    self.showing |= matches!(ask, Ask::Show(_));
                    self.link.send(&ask)?;
                }
                Step::CleanUp(cleanup) => self.link.send(&Ask::CleanUp(cleanup))?,
                Step::SizeUp(survey) => {
                    self.surveys.push_back(survey);
                    self.link.send(&Ask::Tenants(survey.ask))?;
                }
                Step::SleepUntil(_) if self.alarm.is_due(self.now()) => self.measure(),
                Step::SleepUntil(until) => {
                    let walked = self.walk();
                    self.listen(if walked { Duration::ZERO } else { until })?;
                }
            }
        }
    }

    fn measure(&mut self) {
        let measurement = self.meter.measure();
        self.log_failures(&measurement.readings);
        self.core.measured(measurement, self.now());
        let capacity = self.meter.pools().iter().map(|pool| pool.reading.capacity).min();
        let thresholds = capacity.map(|capacity| self.core.memory_thresholds(capacity)).unwrap_or_default();
        self.alarm.set(self.meter.pools(), &thresholds, self.now());
    }

    fn log_failures(&mut self, readings: &Readings) {
        for (signal, reading) in readings {
            match reading {
                Err(error) if self.unreadable.insert(*signal) => warn!("{signal} is unknown: {error}"),
                Ok(_) if self.unreadable.remove(signal) => info!("{signal} can be measured again"),
                _ => {}
            }
        }
    }

    /// Gives whether there was anything to walk.
    fn walk(&mut self) -> bool {
        let Some(mut sizing) = self.sizing.take() else { return false };
        match sizing.go_on() {
            Some(holdings) => self.core.sized_up(sizing.lane, holdings, self.now()),
            None => self.sizing = Some(sizing),
        }
        true
    }

    fn listen(&mut self, until: Duration) -> anyhow::Result<()> {
        let now = self.now();
        let until = self.alarm.wakes_at(now).map_or(until, |alarm| alarm.min(until));
        let mut listeners = vec![PollFd::new(&self.link, PollFlags::IN)];
        listeners.extend(self.alarm.listeners(now));
        match poll(&mut listeners, Some(&Timespec::try_from(until.saturating_sub(now))?)) {
            Err(Errno::INTR) => return Ok(()),
            other => other.context("cannot wait for the agent")?,
        };
        let woke = |listener: &PollFd<'_>| !listener.revents().is_empty();
        let (answered, rang) = (woke(&listeners[0]), listeners[1..].iter().any(woke));
        if rang {
            self.alarm.rang(self.now());
        }
        if answered {
            match self.link.receive()? {
                Reply::Done => {}
                Reply::Surroundings(surroundings) => (self.meter.imagefs, self.showing) = (surroundings.imagefs, false),
                Reply::Cleaned(cleaned) => self.core.cleaned(cleaned, self.now()),
                Reply::Tenants(tenants) => self.size_up(Lane::Quick, tenants)?,
                Reply::Layers(tenants) => self.size_up(Lane::Disk, tenants)?,
            }
        }
        Ok(())
    }

    /// `asked` is the lane of the signal that was asked for, which need not be the survey's own.
    fn size_up(&mut self, asked: Lane, tenants: Vec<Tenant>) -> anyhow::Result<()> {
        let oldest = self.surveys.iter().position(|survey| Lane::of(survey.ask) == asked);
        let Survey { lane, directories, .. } =
            oldest.and_then(|place| self.surveys.remove(place)).context("the agent named its tenants unasked")?;
        match directories {
            Some(unit) => self.sizing = Some(Sizing::new(lane, unit, tenants)),
            None => self.core.sized_up(lane, sizing::unmeasured(tenants), self.now()),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use drayman_events::{
        Cleaned,
        PressureSignal::{Memory, NodefsBytes},
        evictor::{Policy, Quantity, Surroundings},
    };

    use super::*;

    #[test]
    fn memory_does_not_wait_for_the_sizes_of_layers() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let evictor = std::thread::spawn(|| Shell::briefed(Link(theirs)).and_then(Shell::serve));
        let (mut agent, folder) = (Link(ours), tempfile::tempdir().unwrap());
        let hard = [Memory, NodefsBytes].map(|signal| (signal, Quantity::Amount(1 << 60))).into();
        let surroundings = Surroundings { imagefs: Some(folder.path().into()) };
        let (policy, nodefs) = (Policy { hard, ..Policy::default() }, folder.path().into());
        agent.send(&Briefing { policy, nodefs, surroundings, pressure: BTreeSet::new() }).unwrap();

        let mut layers_asked = false;
        let victim = loop {
            match agent.receive().unwrap() {
                Ask::CleanUp(cleanup) => agent.send(&Reply::Cleaned(Cleaned::nothing(cleanup))).unwrap(),
                Ask::Tenants(NodefsBytes) => layers_asked = true,
                Ask::Tenants(_) => {
                    let tenant = Tenant {
                        alloc: 1.into(),
                        priority: 50,
                        stopping: false,
                        memory_request_bytes: 0,
                        disk_request_bytes: 0,
                        directory: folder.path().into(),
                        driver_usage: Some(1 << 60),
                    };
                    agent.send(&Reply::Tenants(Vec::from_iter(layers_asked.then_some(tenant)))).unwrap();
                }
                Ask::Evict(_, eviction) => break eviction,
                Ask::Show(_) | Ask::Report(_) => {}
            }
        };
        assert_eq!(victim.grounds.signal(), Memory);
        drop(agent);
        assert!(evictor.join().unwrap().unwrap_err().is::<Closed>());
    }
}
