//! A running task: its output, its orders and its end.

use std::{
    io::{self, PipeReader, Read},
    os::fd::AsFd,
    time::{Duration, Instant},
};

use drayman_events::{Exit, wire::LogStream};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
    process::{self, Pid, Signal, WaitOptions},
};

use super::{
    cgroup::OomWatch,
    contract::{Order, Spec},
    isolation::Init,
    os::Signals,
    rotation::RotatingLog,
    spawn,
};
use crate::{core::StartError, procfs};

const SHELL_KILLED: i32 = 128 + libc::SIGKILL;
const BUFFER_BYTES: usize = 32 * 1024;
/// Enough reads to empty the largest pipe. A stranger that holds its other end cannot keep the supervisor for longer.
const FINAL_READS: usize = 64;
/// How long what the first process leaves behind, such as a `tee`, has to pass on its output.
const GRACE: Duration = Duration::from_secs(1);

pub struct Task {
    main: Pid,
    /// Taken when it is sent.
    kill_signal: Option<Signal>,
    /// How the main process ended, after which its ID may be another's.
    exit: Option<Exit>,
    killing: bool,
    outputs: Vec<(PipeReader, RotatingLog)>,
    /// This and the next are kept until the main process ends.
    init: Option<Init>,
    oom: Option<OomWatch>,
}

impl Task {
    /// After a failure, children that are about to end may be left to wait for.
    pub fn spawn(spec: Spec) -> Result<Self, StartError> {
        let init = spec.has_own_pids().then(Init::start).transpose();
        let init = init.map_err(|error| StartError::passing("cannot isolate it", &error))?;
        let oom =
            spec.cgroup.as_ref().map(|(cgroup, limits)| cgroup.create(limits).and_then(|()| OomWatch::new(cgroup)));
        let oom = oom.transpose().map_err(|error| StartError::passing("cannot make its cgroup", &error))?;
        let mut outputs = Vec::new();
        let pipes = spec.logs.as_ref().map(|logs| -> io::Result<_> {
            let mut pipe = |stream| -> io::Result<_> {
                let (reader, writer) = io::pipe()?;
                rustix::io::ioctl_fionbio(&reader, true)?;
                outputs.push((reader, RotatingLog::open(logs.clone(), stream)));
                Ok(writer)
            };
            Ok([pipe(LogStream::Stdout)?, pipe(LogStream::Stderr)?])
        });
        let pipes =
            pipes.transpose().map_err(|error| StartError::from_io("cannot make a pipe for its output", &error))?;
        let (main, kill_signal) = (spawn::first_process(&spec, pipes)?, Signal::from_named_raw(spec.kill_signal));
        Ok(Self { main, kill_signal, exit: None, killing: false, outputs, init, oom })
    }

    pub fn first_process(&self) -> io::Result<procfs::Identity> {
        procfs::Identity::of(self.main.as_raw_pid())
    }

    /// Returns when no process of the task is left.
    pub fn attend(mut self, mut signals: Signals) -> Exit {
        let mut buffer = vec![0; BUFFER_BYTES];
        let mut grace_ends: Option<Instant> = None;
        loop {
            let grace_end = grace_ends.filter(|_| !self.killing);
            let signalled = self.wait(&signals, grace_end);
            self.copy_output(&mut buffer);
            if grace_end.is_some_and(|end| end <= Instant::now()) {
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

    /// Sleeps until there is something to do, and says whether a signal has come.
    fn wait(&mut self, signals: &Signals, until: Option<Instant>) -> bool {
        let inputs = [signals.0.as_fd()].into_iter().chain(self.outputs.iter().map(|(pipe, _)| pipe.as_fd()));
        let mut sources: Vec<_> = inputs.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let alarm_place = sources.len();
        sources.extend(self.oom.as_ref().and_then(OomWatch::alarm));
        let wake = until.into_iter().chain(self.oom.as_ref().and_then(OomWatch::next_look)).min();
        let nap = wake.and_then(|wake| Timespec::try_from(wake.saturating_duration_since(Instant::now())).ok());
        _ = poll(&mut sources, nap.as_ref());
        let is_ready = |place: usize| sources.get(place).is_some_and(|source| !source.revents().is_empty());
        let (signalled, alarmed) = (is_ready(0), is_ready(alarm_place));
        if let Some(oom) = &mut self.oom {
            oom.look(alarmed, || matches!(procfs::Stat::of(self.main.as_raw_pid()), Ok(Some(main)) if !main.is_ending));
        }
        signalled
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
                    let exit = status.exit_status().map(Exit::Code).or(status.terminating_signal().map(Exit::Signal));
                    // The second is how a shell passes on that its command was killed.
                    let killed = matches!(exit, Some(Exit::Signal(libc::SIGKILL) | Exit::Code(SHELL_KILLED)));
                    let starved = self.oom.take().is_some_and(|oom| killed && !self.killing && oom.has_struck());
                    self.exit = if starved { Some(Exit::OutOfMemory) } else { exit };
                    self.init = None;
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
