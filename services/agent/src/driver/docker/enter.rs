//! Starts programs inside a container.

use std::{fs, future::ready, sync::OnceLock, time::Duration};

use bollard::{
    container::LogOutput,
    exec::{ResizeExecOptions, StartExecOptions, StartExecResults},
    models::ExecConfig,
};
use drayman_events::{Exit, wire::LogStream};
use futures_util::{FutureExt, StreamExt, future::BoxFuture};
use rustix::process::{Signal, pidfd_send_signal};
use tracing::warn;

use super::{Docker, client::Failure};
use crate::{
    driver::guest::{Control, Guest, Visit},
    procfs,
};

/// Marks the program's processes, since an engine has no request that kills them.
const MARKER: &str = "DRAYMAN_GUEST";
/// For an agent that cannot signal them itself. Its argument is the mark.
const KILL_MARKED: &str =
    r#"for p in /proc/[0-9]*; do tr '\0' '\n' <$p/environ | grep -qx "$0" && kill -9 ${p#/proc/}; done"#;
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

impl Docker {
    pub(super) async fn exec(&self, container: &str, Visit { program, tty }: Visit) -> Result<Guest, Failure> {
        let (api, mark) = (self.client.api()?.clone(), format!("{MARKER}={:x}", fastrand::u128(..)));
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            tty: Some(tty),
            env: Some(vec![mark.clone()]),
            cmd: Some([program.command].into_iter().chain(program.args).collect()),
            ..ExecConfig::default()
        };
        let id = api.create_exec(container, config).await?.id;
        // Made first, so that a start that is given up half way is undone too.
        let exec = Exec { api, id, container: container.to_owned(), mark };
        let control = Box::new(Attached { exec, has_ended: OnceLock::new() });
        // This `tty` decides only whether the output comes in frames, which the client would otherwise have to guess.
        let options = StartExecOptions { detach: false, tty: false, output_capacity: None };
        let started = control.exec.api.start_exec(&control.exec.id, Some(options)).await?;
        let StartExecResults::Attached { output, input } = started else {
            return Err(Failure::Silent("it gave no connection to the program".to_owned()));
        };
        let output = output.scan((), |(), frame| {
            ready(frame.ok().map(|frame| match frame {
                LogOutput::StdErr { message } => (LogStream::Stderr, message),
                other => (LogStream::Stdout, other.into_bytes()),
            }))
        });
        Ok(Guest { stdin: input, output: output.boxed(), control })
    }
}

#[derive(Clone)]
struct Exec {
    api: bollard::Docker,
    id: String,
    container: String,
    mark: String,
}

impl Exec {
    async fn kill(self) -> Result<(), Failure> {
        let state = self.api.inspect_exec(&self.id).await?;
        let (container, mark) = (state.container_id.unwrap_or_default(), self.mark.clone());
        if state.running != Some(true) || crate::blocking(move || kill_directly(&container, &mark)).await {
            return Ok(());
        }
        let command = ["sh", "-c", KILL_MARKED, &self.mark].map(str::to_owned).into();
        let config = ExecConfig { cmd: Some(command), ..ExecConfig::default() };
        let killer = self.api.create_exec(&self.container, config).await?;
        self.api.start_exec(&killer.id, Some(StartExecOptions { detach: true, ..Default::default() })).await?;
        Ok(())
    }
}

/// Says whether the agent could see and signal them.
fn kill_directly(container: &str, mark: &str) -> bool {
    let is_inside =
        |pid| fs::read_to_string(format!("/proc/{pid}/cgroup")).is_ok_and(|table| table.contains(container));
    let is_marked = |stat: &procfs::Stat| is_inside(stat.pid) && procfs::has_variable(stat.pid, mark);
    let marked = procfs::trees(&procfs::all().unwrap_or_default(), is_marked);
    let handles = marked.iter().filter_map(|stat| stat.open().ok().flatten());
    handles.filter(|process| pidfd_send_signal(process, Signal::KILL).is_ok()).count() > 0
}

struct Attached {
    exec: Exec,
    has_ended: OnceLock<()>,
}

impl Control for Attached {
    fn resize(&self, height: u16, width: u16) -> BoxFuture<'_, ()> {
        self.exec.api.resize_exec(&self.exec.id, ResizeExecOptions { height, width }).map(drop).boxed()
    }

    fn wait(&self) -> BoxFuture<'_, Exit> {
        async {
            let mut pause = FIRST_PAUSE;
            // An engine has no request that waits for it.
            let code = loop {
                match self.exec.api.inspect_exec(&self.exec.id).await {
                    Ok(state) if state.running == Some(true) => tokio::time::sleep(pause).await,
                    Ok(state) => break state.exit_code.and_then(|code| code.try_into().ok()),
                    Err(error) => return Exit::Unknown(Failure::from(error).to_string()),
                }
                pause = LONGEST_PAUSE.min(pause * 2);
            };
            _ = self.has_ended.set(());
            code.map_or_else(|| Exit::Unknown("the Docker engine kept no status".to_owned()), Exit::Code)
        }
        .boxed()
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let (None, Ok(runtime)) = (self.has_ended.get(), tokio::runtime::Handle::try_current()) {
            runtime.spawn(self.exec.clone().kill().map(|killed| {
                _ = killed.inspect_err(|failure| warn!(%failure, "cannot kill a program inside a container"));
            }));
        }
    }
}
