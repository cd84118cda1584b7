//! The calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::{
    fs::File,
    io::{self, Read},
    mem::{MaybeUninit, offset_of},
    os::{fd::FromRawFd, unix::process::CommandExt},
    process::Command,
    ptr,
};

use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Call this before opening anything.
pub fn close_inherited_descriptors() -> io::Result<()> {
    for descriptor in crate::procfs::numbered("/proc/self/fd")?.into_iter().filter(|descriptor| *descriptor > 2) {
        // SAFETY: nothing in this process owns a descriptor yet.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

fn signal_set(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> i32) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: all zeros is a valid set, and `fill` only writes within it.
    unsafe {
        fill(set.as_mut_ptr());
        set.assume_init()
    }
}

fn block_only(set: &libc::sigset_t) {
    // SAFETY: the set is valid, and the old one is not asked for.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, set, ptr::null_mut()) };
}

/// Every signal that this process is sent. None but SIGKILL ends it.
#[derive(Debug)]
pub struct Signals(pub File);

impl Signals {
    /// Also gives every signal its default action, since an ignored one would stay ignored in the task.
    pub fn take_over() -> io::Result<Self> {
        let all = signal_set(libc::sigfillset);
        block_only(&all);
        let default_action = [0u64; 4];
        for number in 1..=64 {
            // SAFETY: the kernel reads an action of at most 32 bytes, and zeros mean the default. The C library's
            // wrapper would refuse the two signals that it keeps for itself, and leaves ignored in a child.
            unsafe { libc::syscall(libc::SYS_rt_sigaction, number, &default_action, ptr::null::<u8>(), 8usize) };
        }
        // SAFETY: the set is valid.
        match unsafe { libc::signalfd(-1, &all, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) } {
            -1 => Err(io::Error::last_os_error()),
            // SAFETY: the descriptor is new, so nothing else owns it.
            descriptor => Ok(Self(unsafe { File::from_raw_fd(descriptor) })),
        }
    }

    /// The number of a pending signal, and the process that sent it.
    pub fn next_pending(&mut self) -> Option<(i32, i32)> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        self.0.read_exact(&mut info).ok()?;
        let field = |offset: usize| info[offset..].first_chunk().copied().map(i32::from_ne_bytes);
        field(offset_of!(libc::signalfd_siginfo, ssi_signo)).zip(field(offset_of!(libc::signalfd_siginfo, ssi_pid)))
    }
}

/// The child starts with no signal blocked, and dies with this process.
pub fn tie_to_supervisor(command: &mut Command) {
    let (supervisor, none) = (getpid(), signal_set(libc::sigemptyset));
    let prepare = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(supervisor) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        block_only(&none);
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}
