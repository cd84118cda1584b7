//! The agent's end of the process that makes its supervisors.

use std::{
    ffi::OsStr,
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::{
    io::retry_on_intr,
    net::{
        self, AddressFamily, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
    },
    process::{Pid, WaitOptions, waitpid},
};

use crate::{SUPERVISOR_COMMAND, core::RunId, supervisor::nursery};

/// Its supervisors outlive it.
#[derive(Debug)]
pub struct Nursery {
    socket: OwnedFd,
    process: Child,
}

/// Without an ID if the nursery died before it answered. Only the run's journal then tells whether there is one.
#[derive(Debug)]
pub struct Supervisor(Option<Pid>);

impl Nursery {
    /// Its supervisors run in `directory`, with the agent's variables but for those `withheld`.
    pub fn start<'a>(directory: &Path, withheld: impl Iterator<Item = &'a OsStr>) -> io::Result<Self> {
        let (socket, theirs) = net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        // This name still leads to the running program after its file has been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("drayman").args([SUPERVISOR_COMMAND, &nursery::argument()]).current_dir(directory);
        withheld.for_each(|name| _ = command.env_remove(name));
        // Ctrl-C may begin a long drain, during which tasks are still restarted.
        command.process_group(0).stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
        Ok(Self { socket, process: command.spawn()? })
    }

    /// `files` are the supervisor's standard input, output and error. After an error, none has been made.
    pub fn make_supervisor(&mut self, run: &RunId, files: [BorrowedFd<'_>; 3]) -> io::Result<Supervisor> {
        let (name, mut room) = (run.to_string(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))]);
        let mut attached = SendAncillaryBuffer::new(&mut room);
        attached.push(SendAncillaryMessage::ScmRights(&files));
        let request = [IoSlice::new(name.as_bytes())];
        retry_on_intr(|| net::sendmsg(&self.socket, &request, &mut attached, SendFlags::NOSIGNAL))?;

        let mut answer = [0; size_of::<i32>()];
        _ = retry_on_intr(|| net::recv(&self.socket, &mut answer, RecvFlags::empty()));
        match i32::from_ne_bytes(answer) {
            errno @ ..0 => Err(io::Error::from_raw_os_error(-errno)),
            pid => Ok(Supervisor(Pid::from_raw(pid))),
        }
    }
}

impl Drop for Nursery {
    fn drop(&mut self) {
        _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

impl Supervisor {
    pub fn wait(self) -> io::Result<ExitStatus> {
        let pid = self.0.ok_or_else(|| io::Error::other("the process that makes supervisors has died"))?;
        let ended = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
        Ok(ExitStatus::from_raw(ended.ok_or(io::ErrorKind::WouldBlock)?.1.as_raw()))
    }
}
