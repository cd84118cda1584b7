//! Signals a supervised run, and starts programs inside it.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    process::Stdio,
    time::Duration,
};

use bytes::Bytes;
use drayman_events::{Exit, Signal, wire::LogStream};
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use rustix::{
    process::{self, pidfd_send_signal},
    pty::{self, OpenptFlags},
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::AsyncReadExt,
    net::unix::pipe::{Receiver, Sender},
    process::Command,
    sync::watch,
};

use super::Supervisors;
use crate::{
    SUPERVISOR_COMMAND,
    core::RunId,
    driver::guest::{Control, Guest, Visit},
    supervisor::usher,
};

const READ_BYTES: usize = 32 * 1024;
/// After the program's end, output that pauses for this long is held open only by a stranger.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

impl Supervisors {
    pub(super) async fn signal(&self, run: &RunId, signal: Signal) -> Result<(), String> {
        let number = process::Signal::from_named_raw(signal.number()).ok_or("this machine has no such signal")?;
        pidfd_send_signal(self.first_process(run)?, number).map_err(|error| error.to_string())
    }

    fn first_process(&self, run: &RunId) -> Result<OwnedFd, String> {
        let journal = self.journal(run).map_err(|error| format!("cannot read its journal: {error}"))?;
        let opened = journal.first_process.map(|process| process.open()).transpose();
        opened.map_err(|error| error.to_string())?.flatten().ok_or_else(|| "the task is not running".to_owned())
    }

    pub(super) async fn enter(&self, run: &RunId, visit: Visit) -> Result<Guest, String> {
        self.first_process(run)?;
        self.usher_in(run, &visit).map_err(|error| format!("cannot start a process: {error}"))
    }

    fn usher_in(&self, run: &RunId, Visit { program, tty }: &Visit) -> io::Result<Guest> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("drayman").args([SUPERVISOR_COMMAND, usher::FLAG]).arg(self.journal_path(run));
        command.arg(&program.command).args(&program.args);
        self.withheld.iter().for_each(|name| _ = command.env_remove(name));
        let terminal = tty.then(|| attach_terminal(&mut command)).transpose()?;
        let (stdin, outputs) = match &terminal {
            Some(terminal) => (terminal.try_clone()?, vec![(LogStream::Stdout, terminal.try_clone()?)]),
            None => {
                let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
                command.stdin(input.0).stdout(output.1).stderr(errors.1);
                (input.1.into(), vec![(LogStream::Stdout, output.0.into()), (LogStream::Stderr, errors.0.into())])
            }
        };
        let (tell, exit) = watch::channel(None);
        let outputs = outputs.into_iter().map(|(stream, source)| read(stream, source, exit.clone()));
        let output = stream::select_all(outputs.collect::<io::Result<Vec<_>>>()?).boxed();
        rustix::io::ioctl_fionbio(&stdin, true)?;
        let stdin = Box::pin(Sender::from_owned_fd_unchecked(stdin)?);

        let mut usher = command.spawn()?;
        let (alive, mut abandoned) = watch::channel(());
        tokio::spawn(async move {
            let status = tokio::select! {
                status = usher.wait() => status,
                _ = abandoned.changed() => {
                    // It has not been waited for, so the ID is still its own.
                    let pid = usher.id().and_then(|pid| process::Pid::from_raw(pid.try_into().ok()?));
                    _ = pid.map(|pid| process::kill_process(pid, process::Signal::TERM));
                    usher.wait().await
                }
            };
            let known =
                status.ok().and_then(|status| status.code().map(Exit::Code).or(status.signal().map(Exit::Signal)));
            tell.send_replace(Some(known.unwrap_or_else(|| Exit::Unknown("it was not seen to end".to_owned()))));
        });
        Ok(Guest { stdin, output, control: Box::new(Ushered { terminal, exit, _alive: alive }) })
    }
}

/// Gives the agent's end.
fn attach_terminal(command: &mut Command) -> io::Result<OwnedFd> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    tcsetwinsize(&ours, size(24, 80))?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    command.stdin(theirs.try_clone()?).stdout(theirs.try_clone()?).stderr(Stdio::from(theirs));
    Ok(ours)
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }
}

fn read(
    stream: LogStream,
    source: OwnedFd,
    exit: watch::Receiver<Option<Exit>>,
) -> io::Result<BoxStream<'static, (LogStream, Bytes)>> {
    rustix::io::ioctl_fionbio(&source, true)?;
    let next = move |(mut source, mut exit): (Receiver, watch::Receiver<Option<Exit>>)| async move {
        let mut data = Vec::with_capacity(READ_BYTES);
        let has_paused = async {
            _ = exit.wait_for(Option::is_some).await;
            tokio::time::sleep(LAST_OUTPUT).await;
        };
        // A terminal ends with an error.
        let length = tokio::select! {
            biased;
            length = source.read_buf(&mut data) => length.unwrap_or(0),
            () = has_paused => 0,
        };
        (length > 0).then(|| ((stream, data.into()), (source, exit)))
    };
    Ok(stream::unfold((Receiver::from_owned_fd_unchecked(source)?, exit), next).boxed())
}

struct Ushered {
    terminal: Option<OwnedFd>,
    exit: watch::Receiver<Option<Exit>>,
    _alive: watch::Sender<()>,
}

impl Control for Ushered {
    fn resize(&self, rows: u16, columns: u16) -> BoxFuture<'_, ()> {
        self.terminal.iter().for_each(|terminal| _ = tcsetwinsize(terminal, size(rows, columns)));
        std::future::ready(()).boxed()
    }

    fn wait(&self) -> BoxFuture<'_, Exit> {
        async {
            let exit = self.exit.clone().wait_for(Option::is_some).await.ok().and_then(|exit| exit.clone());
            exit.unwrap_or_else(|| Exit::Unknown("the agent is exiting".to_owned()))
        }
        .boxed()
    }
}
