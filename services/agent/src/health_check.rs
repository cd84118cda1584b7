//! Runs the node's health command. The core decides what its outcomes mean.

use std::{
    convert::Infallible,
    io,
    os::fd::OwnedFd,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use drayman_config::HealthCheck;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe,
    process::{Child, Command},
    time::{Instant, sleep_until, timeout},
};

use crate::runner::{Inbox, Input};

const KEPT_OUTPUT_BYTES: u64 = 512;
/// For a process that cannot be killed, or that has left the group and still holds the output open.
const AFTERMATH: Duration = Duration::from_millis(250);

/// Dropping it kills a run that is under way.
pub async fn keep_checking(check: Option<HealthCheck>, inbox: Inbox) -> Infallible {
    let Some(check) = check else { return std::future::pending().await };
    loop {
        let began = Instant::now();
        let outcome = run(&check).await.unwrap_or_else(|error| Err(format!("cannot be run: {error}")));
        _ = inbox.send(Input::Checked(outcome.map_err(|problem| format!("{} {problem}", check.command))));
        sleep_until(began + Duration::from(check.interval)).await;
    }
}

async fn run(check: &HealthCheck) -> io::Result<Result<(), String>> {
    let (reader, writer) = io::pipe()?;
    let mut reader = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
    let child = Command::new(&check.command)
        .args(&check.args)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;

    let mut output = Vec::new();
    let status = {
        let mut reading = std::pin::pin!(async {
            (&mut reader).take(KEPT_OUTPUT_BYTES).read_to_end(&mut output).await?;
            tokio::io::copy(&mut reader, &mut tokio::io::sink()).await
        });
        let mut ending = std::pin::pin!(Group(child).end_within(check.timeout.into()));
        tokio::select! {
            status = &mut ending => {
                _ = timeout(AFTERMATH, reading).await;
                status?
            }
            _ = &mut reading => ending.await?,
        }
    };
    let how = match status {
        Some(status) if status.success() => return Ok(Ok(())),
        Some(status) => format!("failed ({status})"),
        None => format!("did not finish within {}", check.timeout),
    };
    let output = String::from_utf8_lossy(&output);
    let words: Vec<_> = output.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    Ok(Err(if words.is_empty() { how } else { format!("{how}: {}", words.join(" ")) }))
}

/// A child that leads a process group. The group's ID is safe to signal only until the child is reaped.
struct Group(Child);

impl Group {
    /// `None` if its time ran out. Either way, nothing is left of the group.
    async fn end_within(mut self, allowed: Duration) -> io::Result<Option<ExitStatus>> {
        let leader = crate::pollable(pidfd_open(self.id().ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?)?;
        let in_time = timeout(allowed, leader.readable()).await.is_ok();
        self.kill();
        if in_time {
            return self.0.wait().await.map(Some);
        }
        _ = timeout(AFTERMATH, self.0.wait()).await;
        Ok(None)
    }

    fn id(&self) -> Option<Pid> {
        Pid::from_raw(self.0.id()?.try_into().ok()?)
    }

    fn kill(&self) {
        _ = self.id().map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}
