//! Process 1 of a task's PID namespace.
//!
//! The kernel spares that process every signal for which it has no handler, so it must not be the task. The task is
//! its sibling, and stays the supervisor's own child. Its death kills everything in the namespace.

use std::io::{self, PipeWriter, Read};

use rustix::{
    process::{Signal, set_parent_process_death_signal},
    thread::UnshareFlags,
};

use super::failed;
use crate::supervisor::os;

/// Once this is dropped, the process ends as soon as no orphan of the task is left.
#[derive(Debug)]
pub struct Init {
    _held: PipeWriter,
}

impl Init {
    /// The caller's later children are born in the new namespace.
    pub fn start() -> io::Result<Self> {
        os::unshare(UnshareFlags::NEWPID).map_err(failed("make a PID namespace"))?;
        let (released, _held) = io::pipe()?;
        os::fork(None, |_| {
            let ready = set_parent_process_death_signal(Some(Signal::KILL))
                .and_then(|()| rustix::stdio::dup2_stdin(&released))
                .map_err(io::Error::from)
                .and_then(|()| os::close_descriptors_from(1));
            if ready.is_ok() {
                _ = rustix::thread::set_name(c"drayman-init");
                os::leave_reaping_to_kernel();
                _ = io::stdin().read(&mut [0]);
                os::await_children();
            }
        })?;
        Ok(Self { _held })
    }
}
