//! Makes supervisors as copies of itself, which is much cheaper than loading this program afresh.
//!
//! Its standard input is a socket to the agent, and it ends with that. A request is a run's name with the supervisor's
//! three standard files. The answer is the new process's ID, or an error number below zero. A supervisor is the agent's
//! own child, so its ID cannot become another's before the agent has waited for it.

use std::{
    fs::File,
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::fs::FileExt},
};

use rustix::{
    io::{Errno, retry_on_intr},
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, recvmsg, send},
    process::Pid,
    stdio,
};

use super::os;
use crate::procfs;

const FLAG: &str = "--nursery";
/// A longer name is cut.
const NAME_BYTES: usize = 128;

/// Padded, since each supervisor writes its run's name over it for `ps` to show.
pub fn argument() -> String {
    format!("{FLAG:NAME_BYTES$}")
}

/// Each copy exits with the code that `supervise` gives.
pub fn serve(supervise: fn() -> u8) -> io::Result<()> {
    rustix::net::sockopt::socket_type(io::stdin()).map_err(|_| super::not_for_people())?;
    os::close_descriptors_from(3)?;
    rustix::thread::set_name(c"drayman-nursery")?;
    let argument_at = procfs::own_arguments_end().and_then(|end| end.checked_sub(NAME_BYTES as u64 + 1));
    while let Some((name, files)) = receive()? {
        let become_supervisor = |[spec, journal, complaints]: [OwnedFd; 3]| {
            let taken = stdio::dup2_stdin(spec).and(stdio::dup2_stdout(journal)).and(stdio::dup2_stderr(complaints));
            _ = argument_at.map(|at| File::options().write(true).open("/proc/self/mem")?.write_all_at(&name, at));
            std::process::exit(taken.map_or(1, |()| supervise().into()))
        };
        // The kernel drops the files for which there is no room.
        let files = files.try_into().map_err(|_| Errno::MFILE);
        let born = files.and_then(|files| os::fork_sibling(|| become_supervisor(files)));
        let answer = born.map_or_else(|errno| -errno.raw_os_error(), Pid::as_raw_pid);
        // If the agent has died, the next request shows it.
        _ = send(io::stdin(), &answer.to_ne_bytes(), SendFlags::NOSIGNAL);
    }
    Ok(())
}

/// `None` once the agent has gone.
fn receive() -> io::Result<Option<([u8; NAME_BYTES], Vec<OwnedFd>)>> {
    let (mut name, mut room) = ([0; NAME_BYTES], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))]);
    let mut attached = RecvAncillaryBuffer::new(&mut room);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let received = retry_on_intr(|| recvmsg(io::stdin(), &mut [IoSliceMut::new(&mut name)], &mut attached, flags))?;
    let files = attached
        .drain()
        .filter_map(|it| if let RecvAncillaryMessage::ScmRights(files) = it { Some(files) } else { None });
    let files = files.flatten().collect();
    Ok((received.bytes > 0).then_some((name, files)))
}
