//! One process that `dev` or `server` keeps running.

use std::{
    ffi::OsString,
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{ChildStderr, Command},
    sync::watch,
};
use tracing::{debug, warn};

use super::settings::Format;

const LONGEST_RESTART_DELAY: Duration = Duration::from_secs(5);
/// For anything but an agent, whose tasks set their own limits.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

/// Each kind stops only when those before it have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Would replace the work that is being stopped.
    Decider,
    Agent,
    /// Records what the agents report.
    Carrier,
    Nats,
}

/// How far the whole has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// An exit is a failure to start, and ends everything.
    Starting,
    Running,
    /// Up to and including this kind.
    Stopping(Kind),
}

#[derive(Debug, Clone)]
pub struct Child {
    pub name: String,
    pub kind: Kind,
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub env: Vec<(&'static str, String)>,
    /// Holds `NAME.pid` and `NAME.addr`.
    pub run_dir: PathBuf,
    pub log_format: Format,
}

impl Child {
    pub fn address_file(run_dir: &Path, name: &str) -> PathBuf {
        run_dir.join(format!("{name}.addr"))
    }

    fn pid_file(&self) -> PathBuf {
        self.run_dir.join(format!("{}.pid", self.name))
    }

    /// nats-server has no check of its own here: the others are not healthy without it.
    pub async fn until_healthy(&self) {
        let file = Self::address_file(&self.run_dir, &self.name);
        let client: ureq::Agent =
            ureq::Agent::config_builder().proxy(None).timeout_global(Some(Duration::from_secs(1))).build().into();
        let check = move || {
            fs::read_to_string(&file)
                .is_ok_and(|address| client.get(format!("http://{}/health", address.trim())).call().is_ok())
        };
        while self.kind != Kind::Nats && !tokio::task::spawn_blocking(check.clone()).await.unwrap_or(false) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Returns once the process has been stopped for good. `hurry` counts the signals since stopping began.
    pub async fn keep_running(
        self,
        mut stage: watch::Receiver<Stage>,
        mut hurry: watch::Receiver<u32>,
        mut hangups: watch::Receiver<()>,
    ) -> anyhow::Result<()> {
        let mut delay = Duration::ZERO;
        let outcome = loop {
            let started = Instant::now();
            // A new process reads its files anyway.
            hangups.mark_unchanged();
            let problem = match self.spawn() {
                Ok(mut process) => {
                    let logs = process.stderr.take().map(|stderr| tokio::spawn(self.clone().pass_on_logs(stderr)));
                    let status = tokio::select! {
                        status = wait_passing_on(&mut process, &mut hangups, stage.clone()) => status?,
                        () = self.until_due_to_stop(&mut stage) => break self.stop(process, &mut hurry).await,
                    };
                    if let Some(logs) = logs {
                        _ = tokio::time::timeout(Duration::from_secs(1), logs).await;
                    }
                    status.to_string()
                }
                Err(error) if *stage.borrow() >= Stage::Stopping(self.kind) => break Err(error),
                Err(error) => format!("{error:#}"),
            };
            if *stage.borrow() == Stage::Starting {
                bail!("{} could not start ({problem})", self.name);
            }
            warn!("{} is not running ({problem}); starting it again", self.name);
            delay = if started.elapsed() > LONGEST_RESTART_DELAY {
                Duration::ZERO
            } else {
                (delay * 2).clamp(Duration::from_millis(50), LONGEST_RESTART_DELAY)
            };
            _ = tokio::time::timeout(delay, self.until_due_to_stop(&mut stage)).await;
        };
        _ = fs::remove_file(self.pid_file());
        _ = fs::remove_file(Self::address_file(&self.run_dir, &self.name));
        outcome.map(|status| debug!("{} ended ({status})", self.name))
    }

    async fn until_due_to_stop(&self, stage: &mut watch::Receiver<Stage>) {
        _ = stage.wait_for(|stage| *stage >= Stage::Stopping(self.kind)).await;
    }

    async fn stop(
        &self,
        mut process: tokio::process::Child,
        hurry: &mut watch::Receiver<u32>,
    ) -> anyhow::Result<ExitStatus> {
        if self.kind == Kind::Agent {
            // One that has only just been started must first adopt its tasks, or they would be left behind.
            _ = tokio::time::timeout(Duration::from_secs(2), self.until_healthy()).await;
        }
        let mut signal = Signal::TERM;
        loop {
            send(&process, signal);
            tokio::select! {
                status = process.wait() => return Ok(status?),
                Ok(()) = hurry.changed() => {}
                () = tokio::time::sleep(STOP_PATIENCE), if self.kind != Kind::Agent => signal = Signal::KILL,
            }
        }
    }

    #[allow(unsafe_code)]
    fn spawn(&self) -> anyhow::Result<tokio::process::Child> {
        _ = fs::remove_file(Self::address_file(&self.run_dir, &self.name));
        let mut command = Command::new(&self.program);
        command.envs(self.env.iter().cloned());
        // Its own process group keeps the terminal's Ctrl-C from it, so that things stop in order.
        command.args(&self.args).process_group(0).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped());
        // SAFETY: only the child itself can ask to be signalled when its parent dies, and between fork and exec this
        // makes one system call, with no allocation or lock.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
        let process = command.spawn().with_context(|| format!("cannot run {}", self.program.display()))?;
        if let Err(error) = fs::write(self.pid_file(), format!("{}\n", process.id().unwrap_or_default())) {
            warn!("cannot write {}: {error}", self.pid_file().display());
        }
        Ok(process)
    }

    async fn pass_on_logs(self, stderr: ChildStderr) {
        let mut lines = BufReader::new(stderr).split(b'\n');
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            match (self.kind, self.log_format) {
                (Kind::Nats, _) if line.contains("[INF]") => debug!(process = self.name, "{line}"),
                (_, Format::Json) if line.starts_with('{') => drop(writeln!(std::io::stderr(), "{line}")),
                (_, Format::Json) => warn!(process = self.name, "{line}"),
                (_, Format::Text) => drop(writeln!(std::io::stderr(), "{:<11} | {line}", self.name)),
            }
        }
    }
}

/// Waits for the process to end, and sends it each SIGHUP meanwhile.
async fn wait_passing_on(
    process: &mut tokio::process::Child,
    hangups: &mut watch::Receiver<()>,
    mut stage: watch::Receiver<Stage>,
) -> std::io::Result<ExitStatus> {
    loop {
        // A process that is starting would die of the signal, and take the whole with it.
        let due = async {
            stage.wait_for(|stage| *stage != Stage::Starting).await.map(drop)?;
            hangups.changed().await
        };
        tokio::select! {
            status = process.wait() => return status,
            Ok(()) = due => send(process, Signal::HUP),
        }
    }
}

fn send(process: &tokio::process::Child, signal: Signal) {
    _ = process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)).map(|pid| kill_process(pid, signal));
}
