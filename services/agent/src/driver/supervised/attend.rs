//! Follows a run through its supervisor's journal, and passes on the orders to end it.

use std::{io, os::fd::OwnedFd, time::Duration};

use drayman_events::Exit;
use rustix::process::{Signal, pidfd_send_signal};
use tokio::io::unix::AsyncFd;
use tracing::warn;

use super::{MARKER, Supervisors};
use crate::{
    core::{Halt, Observation, RunId},
    driver::Link,
    pollable,
    procfs::{self, Identity, Stat},
    supervisor::{
        contract::{Journal, Order},
        send_order,
    },
};

/// Between looks at a supervisor that is found in the middle of starting its task.
const MID_START_PAUSE: Duration = Duration::from_millis(20);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Who started the supervisor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Child,
    EarlierAgent,
    EarlierBoot,
}

impl Supervisors {
    /// Trouble in looking, such as a lack of descriptors, never counts as the task's end.
    pub(super) async fn attend(&self, mut link: Link, origin: Origin) -> Observation {
        loop {
            match self.follow(&mut link, origin).await {
                Ok(last) => return last,
                Err(error) => warn!(run = %link.run, %error, "cannot follow a task; trying again"),
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    async fn follow(&self, link: &mut Link, origin: Origin) -> io::Result<Observation> {
        let opening = self.await_start(&link.run).await?;
        let started = opening.started.map(|at| (link.run.clone(), Observation::Started { at }));
        let tell = |link: &Link| started.into_iter().for_each(|started| _ = link.observations.send(started));
        if let Some(supervisor) = opening.supervisor.as_ref().map(Identity::open).transpose()?.flatten() {
            tell(link);
            relay_orders(&pollable(supervisor)?, link).await?;
            return self.last_observation(&link.run, origin, true).await;
        }
        // A run that is over must not pass for adopted and well while its end is being worked out.
        let last = self.last_observation(&link.run, origin, origin == Origin::Child).await?;
        tell(link);
        Ok(last)
    }

    /// `watched` if the supervisor was seen alive a moment ago.
    async fn last_observation(&self, run: &RunId, origin: Origin, watched: bool) -> io::Result<Observation> {
        let unknown = |why: &str| Observation::Exited { at: drayman_bus::now(), exit: Exit::Unknown(why.to_owned()) };
        let journal = self.journal(run)?;
        // A cgroup of an earlier boot is gone, and one that the journal lacks may be there if that was deleted.
        if let Some(cgroup) = journal.cgroup.clone().or_else(|| self.limiter.cgroup_of(run)) {
            match crate::blocking(move || cgroup.remove()).await {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Err(error),
                Err(error) => warn!(%run, %error, "cannot remove a task's cgroup"),
                Ok(()) => {}
            }
        }
        Ok(match journal {
            Journal { exit: Some((at, exit)), .. } => Observation::Exited { at, exit },
            Journal { failure: Some(error), .. } => Observation::StartFailed(error),
            // Even an empty journal proves nothing, since its entries may not have reached the disk.
            _ if origin == Origin::EarlierBoot => unknown("the machine was restarted"),
            Journal { supervisor: None, .. } => {
                // There is something to find only if the journal was deleted, but then a restart would make a twin.
                sweep(run, None).await?;
                Observation::NeverStarted
            }
            Journal { supervisor: Some(supervisor), .. } => {
                sweep(run, watched.then_some(supervisor)).await?;
                unknown("its supervisor was killed")
            }
        })
    }

    /// The journal, once it tells whether the task started or can no longer come to.
    async fn await_start(&self, run: &RunId) -> io::Result<Journal> {
        loop {
            let held = self.is_journal_held(run)?;
            let journal = self.journal(run)?;
            if !held || journal.started.is_some() || journal.failure.is_some() {
                return Ok(journal);
            }
            tokio::time::sleep(MID_START_PAUSE).await;
        }
    }
}

/// Returns when the supervisor has ended, which makes its descriptor readable.
async fn relay_orders(supervisor: &AsyncFd<OwnedFd>, link: &mut Link) -> io::Result<()> {
    link.halt.mark_changed();
    loop {
        tokio::select! {
            ended = supervisor.readable() => return ended.map(drop),
            Ok(()) = link.halt.changed() => match *link.halt.borrow_and_update() {
                None => {}
                Some(Halt::Abandon) => {}
                Some(Halt::Signal) => send_order(supervisor.get_ref(), Order::Stop)?,
                Some(Halt::Kill) => {
                    // A supervisor that somebody has suspended could not obey.
                    _ = pidfd_send_signal(supervisor, Signal::CONT);
                    send_order(supervisor.get_ref(), Order::Kill)?;
                }
            },
        }
    }
}

/// Kills what a killed supervisor left behind outside a cgroup. `just_ended` is given only if its end was seen a moment
/// ago, since its session's ID may otherwise have become another's.
async fn sweep(run: &RunId, just_ended: Option<Identity>) -> io::Result<()> {
    let mut session = just_ended.map(|supervisor| supervisor.pid);
    loop {
        let marker = format!("{MARKER}={run}");
        let left = crate::blocking(move || -> io::Result<Vec<Stat>> {
            let ours = |stat: &Stat| Some(stat.session) == session || procfs::has_variable(stat.pid, &marker);
            Ok(procfs::trees(&procfs::all()?, ours).into_iter().filter(|stat| !stat.is_zombie).collect())
        })
        .await?;
        if left.is_empty() {
            return Ok(());
        }
        session = session.filter(|session| left.iter().any(|stat| stat.session == *session));
        let handles: Vec<_> = left.iter().filter_map(|stat| stat.open().transpose()).collect::<io::Result<_>>()?;
        handles.iter().for_each(|process| _ = pidfd_send_signal(process, Signal::KILL));
        for process in handles {
            _ = pollable(process)?.readable().await?;
        }
    }
}
