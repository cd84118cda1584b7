//! The process that takes another program into a task, and sees to it that nothing of that program is left behind.
//!
//! Its standard streams are the program's, and it exits with the program's code as a shell would. It kills the program
//! when the task or the agent ends, or on SIGTERM. It stays outside the task's cgroup and namespaces.

use std::{
    convert::Infallible,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, IsTerminal, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::fchown, process::CommandExt},
    },
    process::Command,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{self, Pid, PidfdFlags, Signal, WaitOptions},
    thread::move_into_link_name_space,
};

use super::{
    contract::{Journal, Spec},
    isolation::User,
    os::{self, Signals},
    spawn,
};
use crate::procfs;

/// After this argument come the path of the run's journal, the command and its arguments.
pub const FLAG: &str = "--enter";

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
const KILLED: u8 = 128 + libc::SIGKILL as u8;

/// What a running task was started with.
struct Host {
    spec: Spec,
    /// Its supervisor's environment, as `/proc` has it.
    inherited: Vec<u8>,
    first_process: OwnedFd,
    /// These two only if it is isolated.
    pid_namespace: Option<File>,
    other_namespaces: Vec<File>,
}

/// Gives the code to exit with.
pub fn usher(arguments: &[OsString]) -> u8 {
    attend(arguments).unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "drayman: cannot enter the task: {error}");
        CANNOT_RUN
    })
}

fn attend(arguments: &[OsString]) -> io::Result<u8> {
    let [journal, command, args @ ..] = arguments else { return Err(io::ErrorKind::InvalidInput.into()) };
    os::close_descriptors_from(3)?;
    let mut signals = Signals::take_over()?;
    let agent = process::pidfd_open(process::getppid().ok_or(io::ErrorKind::NotFound)?, PidfdFlags::empty())?;
    process::setsid()?;
    process::set_child_subreaper(Some(process::getpid()))?;
    let host = Host::find(journal)?;
    host.pid_namespace.iter().try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?;
    let birthplace = host.spec.cgroup.as_ref().and_then(|(cgroup, _)| cgroup.birthplace());
    let guest = os::fork(birthplace, |born_inside| {
        let Err(error) = host.admit(command, args, born_inside);
        _ = writeln!(io::stderr(), "drayman: cannot run {command:.200?}: {error}", command = command.to_string_lossy());
        std::process::exit(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }.into());
    })?;

    let code = loop {
        let mut sources = [signals.0.as_fd(), agent.as_fd(), host.first_process.as_fd()]
            .map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        _ = poll(&mut sources, None);
        let is_orphaned = sources[1..].iter().any(|source| !source.revents().is_empty());
        let is_dismissed = signals.has_come(libc::SIGTERM) || is_orphaned;
        match reap(guest) {
            None if !is_dismissed => {}
            code => break code,
        }
    };
    kill_remains(guest, code.is_none() || io::stdin().is_terminal());
    Ok(code.unwrap_or(KILLED))
}

/// Gives the guest's code, if it is among the children that have ended.
fn reap(guest: Pid) -> Option<u8> {
    let mut ended = std::iter::from_fn(|| process::wait(WaitOptions::NOHANG).ok().flatten());
    let (_, status) = ended.find(|(pid, _)| *pid == guest)?;
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal))?.try_into().ok()
}

/// A shell with a terminal puts each job in a group of its own, and finding those takes a look at every process.
fn kill_remains(guest: Pid, thoroughly: bool) {
    if thoroughly {
        let all = procfs::all().unwrap_or_default();
        let session = procfs::trees(&all, |stat| stat.session == guest.as_raw_pid());
        let handles = session.iter().filter_map(|stat| stat.open().ok().flatten());
        handles.for_each(|process| _ = process::pidfd_send_signal(process, Signal::KILL));
    }
    _ = process::kill_process_group(guest, Signal::KILL);
    // Each death hands over the next generation.
    loop {
        let children = procfs::own_children().unwrap_or_default().into_iter().filter_map(Pid::from_raw);
        let killed = children.filter(|child| process::kill_process(*child, Signal::KILL).is_ok()).count();
        if killed == 0 || process::wait(WaitOptions::empty()).is_err() {
            return;
        }
    }
}

impl Host {
    fn find(journal: &OsStr) -> io::Result<Self> {
        let gone = || io::Error::other("it is not running");
        let Journal { supervisor: Some(supervisor), first_process: Some(first), .. } =
            Journal::parse(&fs::read(journal)?)
        else {
            return Err(gone());
        };
        let spec: Spec = serde_json::from_slice(&fs::read(format!("/proc/{}/fd/0", supervisor.pid))?)?;
        let inherited = fs::read(format!("/proc/{}/environ", supervisor.pid))?;
        let open = |kind| spec.isolation.as_ref().map(|_| File::open(format!("/proc/{}/ns/{kind}", first.pid)));
        let pid_namespace = open("pid").transpose()?;
        let other_namespaces = ["ipc", "mnt"].into_iter().filter_map(open).collect::<io::Result<_>>()?;
        // Last, which proves that both IDs were still theirs above.
        supervisor.open()?.ok_or_else(gone)?;
        let first_process = first.open()?.ok_or_else(gone)?;
        Ok(Self { spec, inherited, first_process, pid_namespace, other_namespaces })
    }

    fn admit(&self, command: &OsStr, args: &[OsString], is_in_cgroup: bool) -> io::Result<Infallible> {
        let spec = &self.spec;
        process::setsid()?;
        if io::stdin().is_terminal() {
            process::ioctl_tiocsctty(io::stdin())?;
        }
        spec.cgroup.iter().filter(|_| !is_in_cgroup).try_for_each(|(cgroup, _)| cgroup.join())?;
        spawn::take_limits(spec);
        self.other_namespaces.iter().try_for_each(|namespace| move_into_link_name_space(namespace.as_fd(), None))?;
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        // Only its owner can open a stream again, as `> /dev/stderr` does.
        let give_streams = |user: User| streams.iter().try_for_each(|it| fchown(it, Some(user.uid), Some(user.gid)));
        match (&spec.isolation, &spec.user) {
            (Some(isolation), _) => give_streams(isolation.user).and_then(|()| isolation.drop_privileges())?,
            (None, Some((user, groups))) => give_streams(*user).and_then(|()| user.switch_to(groups))?,
            (None, None) => {}
        }
        env::set_current_dir(&spec.work_dir)?;
        let inherited = self.inherited.split(|byte| *byte == 0).filter_map(|entry| {
            let (name, value) = entry.split_at(entry.iter().position(|byte| *byte == b'=')?);
            Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
        });
        let mut program = Command::new(spawn::locate(spec, command.as_ref()));
        let terminal = io::stdin().is_terminal().then_some(("TERM", "xterm"));
        program.args(args).env_clear().envs(inherited).envs(terminal).envs(spec.env.iter().cloned());
        os::unblock_signals();
        Err(program.exec())
    }
}
