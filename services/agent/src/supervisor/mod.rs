//! The process that holds one run of a task, its output and its exit status, so that they outlive the agent.
//!
//! It has one thread, and sleeps until the task writes or a signal comes. As a child subreaper it becomes the parent
//! of every process that the task leaves behind, so the task is gone exactly when it has no children.

pub mod contract;
mod os;
pub mod rotation;

use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    os::{fd::AsFd, unix::process::CommandExt},
    process::{Command, ExitCode, Stdio},
    time::{Duration, Instant},
};

use drayman_events::{Exit, wire::LogStream};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{self, Pid, Resource, Rlimit, Signal, WaitOptions},
};

pub use self::os::send_order;
use self::{
    contract::{Entry, Order, Spec},
    os::Signals,
    rotation::RotatingLog,
};
use crate::{core::StartError, procfs};

const BUFFER_BYTES: usize = 32 * 1024;
/// Enough reads to empty the largest pipe. A stranger that holds its other end cannot keep the supervisor for longer.
const FINAL_READS: usize = 64;
/// How long what the first process leaves behind, such as a `tee`, has to pass on its output.
const GRACE: Duration = Duration::from_secs(1);

/// The whole life of a supervisor. Call it before anything opens a file or starts a thread.
pub fn supervise() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            _ = writeln!(io::stderr(), "{error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> io::Result<()> {
    if !rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(io::stdin())?.st_mode).is_file() {
        return Err(io::Error::other("this command is for the agent's own use"));
    }
    os::close_inherited_descriptors()?;
    let signals = Signals::take_over()?;
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    rustix::thread::set_name(c"drayman-task")?;
    let spec: Spec = serde_json::from_slice(io::read_to_string(io::stdin())?.as_bytes())?;
    let mut journal = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let null = File::options().read(true).write(true).open("/dev/null")?;

    // This also takes the disk block that the later entries fit in, so they can be written on a full disk.
    note(&mut journal, &Entry::Supervisor(procfs::Identity::own()?))?;
    let task = match Task::spawn(spec) {
        Ok(task) => task,
        Err(error) => return note(&mut journal, &Entry::StartFailed(error)),
    };
    _ = note(&mut journal, &Entry::Started { at: drayman_bus::now() });
    _ = rustix::stdio::dup2_stdin(&null);
    _ = rustix::stdio::dup2_stderr(&null);

    let exit = task.attend(signals);
    note(&mut journal, &Entry::Exited { at: drayman_bus::now(), exit })?;
    journal.sync_all()?;
    // The journal's directory.
    File::open(".")?.sync_all()
}

fn note(journal: &mut File, entry: &Entry) -> io::Result<()> {
    journal.write_all((serde_json::to_string(entry)? + "\n").as_bytes())
}

struct Task {
    main: Pid,
    /// Taken when it is sent.
    kill_signal: Option<Signal>,
    /// How the main process ended, after which its ID may be another's.
    exit: Option<Exit>,
    killing: bool,
    outputs: Vec<(PipeReader, RotatingLog)>,
}

impl Task {
    fn spawn(spec: Spec) -> Result<Self, StartError> {
        let mut command = Command::new(&spec.command);
        command.args(spec.args).envs(spec.env).current_dir(&spec.work_dir).process_group(0).stdin(Stdio::null());
        os::tie_to_supervisor(&mut command);
        let mut outputs = Vec::new();
        let mut output = |stream| -> io::Result<Stdio> {
            let Some(logs) = &spec.logs else { return Ok(Stdio::null()) };
            let (reader, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&reader, true)?;
            outputs.push((reader, RotatingLog::open(logs.clone(), stream)));
            Ok(writer.into())
        };
        let unpiped = |error| StartError::from_io("cannot make a pipe for its output", &error);
        command.stdout(output(LogStream::Stdout).map_err(unpiped)?).stderr(output(LogStream::Stderr).map_err(unpiped)?);
        _ = process::setrlimit(
            Resource::Nofile,
            Rlimit { current: spec.open_files, ..process::getrlimit(Resource::Nofile) },
        );
        let child = command.spawn().map_err(|error| {
            if spec.work_dir.is_dir() {
                StartError::from_io(&format!("cannot run {:.200?}", spec.command.to_string_lossy()), &error)
            } else {
                StartError::from_io(&format!("cannot enter {:.200?}", spec.work_dir.to_string_lossy()), &error)
            }
        })?;
        let kill_signal = Signal::from_named_raw(spec.kill_signal);
        Ok(Self { main: Pid::from_child(&child), kill_signal, exit: None, killing: false, outputs })
    }

    /// Returns when no process of the task is left.
    fn attend(mut self, mut signals: Signals) -> Exit {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut grace_ends: Option<Instant> = None;
        loop {
            let pipes = self.outputs.iter().map(|(pipe, _)| pipe.as_fd());
            let mut sources: Vec<_> =
                pipes.chain([signals.0.as_fd()]).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let grace_left =
                grace_ends.filter(|_| !self.killing).map(|end| end.saturating_duration_since(Instant::now()));
            _ = poll(&mut sources, grace_left.and_then(|left| Timespec::try_from(left).ok()).as_ref());
            let signalled = sources.last().is_some_and(|signals| !signals.revents().is_empty());
            self.copy_output(&mut buffer);
            if grace_left == Some(Duration::ZERO) {
                self.killing = true;
            } else if !signalled {
                continue;
            }
            while let Some(order) = signals.next_order() {
                self.obey(order);
            }
            if !self.reap() {
                break;
            }
            if self.killing {
                self.kill_children();
            } else if self.exit.is_some() {
                grace_ends.get_or_insert_with(|| Instant::now() + GRACE);
            }
        }
        _ = (0..FINAL_READS).all(|_| self.copy_output(&mut buffer));
        self.exit.unwrap_or_else(|| Exit::Unknown("its supervisor did not see it end".to_owned()))
    }

    fn obey(&mut self, order: Order) {
        self.killing |= order == Order::Kill;
        if self.exit.is_some() {
            return;
        }
        match order {
            Order::Kill => _ = process::kill_process_group(self.main, Signal::KILL),
            Order::Stop => _ = self.kill_signal.take().map(|signal| process::kill_process(self.main, signal)),
        }
    }

    /// Says whether any child is left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.main && self.exit.is_none() => {
                    self.exit = status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal));
                }
                Ok(Some(_)) => {}
                Err(Errno::CHILD) => return false,
                Ok(None) | Err(_) => return true,
            }
        }
    }

    /// Each death hands over the next generation, and brings the signal that leads here again.
    fn kill_children(&self) {
        for child in procfs::own_children().unwrap_or_default().into_iter().filter_map(Pid::from_raw) {
            // A child keeps its ID until it is reaped, so a group with that ID can only be one that it made.
            _ = process::kill_process_group(child, Signal::KILL);
            _ = process::kill_process(child, Signal::KILL);
        }
    }

    /// Reads each pipe once, and says whether there was anything.
    fn copy_output(&mut self, buffer: &mut [u8]) -> bool {
        let mut copied = false;
        self.outputs.retain_mut(|(pipe, log)| match pipe.read(buffer) {
            Ok(0) => false,
            Ok(length) => {
                log.write(&buffer[..length]);
                copied = true;
                true
            }
            Err(_) => true,
        });
        copied
    }
}
