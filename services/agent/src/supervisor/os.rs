//! The calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::{
    fs::File,
    io::{self, Read},
    mem::{MaybeUninit, offset_of},
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
};

use rustix::{
    io::Errno,
    process::{Pid, WaitOptions, wait},
    thread::UnshareFlags,
};

use super::contract::{ORDER_SIGNAL, Order};

/// Call this before opening anything, or in a child that will use and drop nothing that it has inherited.
pub fn close_descriptors_from(first: i32) -> io::Result<()> {
    for descriptor in crate::procfs::numbered("/proc/self/fd")?.into_iter().filter(|descriptor| *descriptor >= first) {
        // SAFETY: nothing in this process will use the descriptor again.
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

    /// Discards the pending signals, and says whether this one was among them.
    pub fn has_come(&mut self, signal: i32) -> bool {
        let (mut info, mut has_come) = ([0; size_of::<libc::signalfd_siginfo>()], false);
        while self.0.read_exact(&mut info).is_ok() {
            has_come |= info[offset_of!(libc::signalfd_siginfo, ssi_signo)..].starts_with(&signal.to_ne_bytes());
        }
        has_come
    }

    /// Discards the pending signals up to the next that is an order.
    pub fn next_order(&mut self) -> Option<Order> {
        use libc::signalfd_siginfo as Info;
        loop {
            let mut info = [0; size_of::<Info>()];
            self.0.read_exact(&mut info).ok()?;
            let fields = [offset_of!(Info, ssi_signo), offset_of!(Info, ssi_code), offset_of!(Info, ssi_int)]
                .map(|offset| info[offset..].first_chunk().copied().map(i32::from_ne_bytes));
            let is_sent = |order: &Order| fields == [ORDER_SIGNAL, libc::SI_QUEUE, *order as i32].map(Some);
            if let Some(order) = [Order::Stop, Order::Kill].into_iter().find(is_sent) {
                return Some(order);
            }
        }
    }
}

/// `sigqueue` for a process's descriptor. A supervisor that has ended needs no order.
pub fn send_order(supervisor: &OwnedFd, order: Order) -> io::Result<()> {
    /// After three integers and padding to a pointer's alignment come the sender's process and user, then the value.
    const VALUE_OFFSET: usize = 12usize.next_multiple_of(align_of::<usize>()) + 8;
    // SAFETY: all zeros is a valid `siginfo_t`, the value's place is aligned and within it, and the kernel only reads.
    let sent = unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (info.si_signo, info.si_code) = (ORDER_SIGNAL, libc::SI_QUEUE);
        (&raw mut info).byte_add(VALUE_OFFSET).cast::<i32>().write(order as i32);
        libc::syscall(libc::SYS_pidfd_send_signal, supervisor.as_raw_fd(), ORDER_SIGNAL, &raw const info, 0u32)
    };
    let failure = (sent == -1).then(io::Error::last_os_error);
    failure.filter(|error| error.raw_os_error() != Some(libc::ESRCH)).map_or(Ok(()), Err)
}

pub fn unblock_signals() {
    block_only(&signal_set(libc::sigemptyset));
}

/// Runs `child` in a copy of this process, which must have only one thread. The copy exits if that returns.
///
/// `child` is told whether it was born in `cgroup`, which takes Linux 5.7 and a sandbox that allows `clone3`.
pub fn fork(cgroup: Option<File>, child: impl FnOnce(bool)) -> io::Result<Pid> {
    const CLONE_INTO_CGROUP: u64 = 1 << 33;
    let born_inside = cgroup.and_then(|cgroup| {
        // `struct clone_args`: the flags come first, the exit signal fifth and the cgroup last.
        let arguments = [CLONE_INTO_CGROUP, 0, 0, 0, libc::SIGCHLD as u64, 0, 0, 0, 0, 0, cgroup.as_raw_fd() as u64];
        // SAFETY: the kernel only reads the arguments. Without a stack or shared memory this is a fork, as below.
        let pid = unsafe { libc::syscall(libc::SYS_clone3, &raw const arguments, size_of_val(&arguments)) };
        (pid >= 0).then_some(pid as i32)
    });
    // SAFETY: with one thread, no lock is held that the copy could not take.
    let forked = born_inside.unwrap_or_else(|| unsafe { libc::fork() });
    Ok(part_ways(forked, || child(born_inside.is_some()))?)
}

/// As [`fork`], but the copy is a child of this process's parent.
pub fn fork_sibling(child: impl FnOnce()) -> Result<Pid, Errno> {
    let (flags, none) = ((libc::CLONE_PARENT | libc::SIGCHLD) as usize, 0usize);
    // SAFETY: without a stack or shared memory this is a fork. With one thread, no lock is held.
    part_ways(unsafe { libc::syscall(libc::SYS_clone, flags, none, none, none, none) } as i32, child)
}

/// `forked` is what the call has just returned.
fn part_ways(forked: i32, child: impl FnOnce()) -> Result<Pid, Errno> {
    if forked == 0 {
        _ = catch_unwind(AssertUnwindSafe(child));
        // SAFETY: it runs nothing of the parent's on the way out.
        unsafe { libc::_exit(1) }
    }
    Pid::from_raw(forked.max(0))
        .ok_or_else(|| Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::AGAIN))
}

pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only a table of descriptors is unsafe to unshare.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Children that end from now on leave no zombie.
pub fn leave_reaping_to_kernel() {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// Returns when this process has no child.
pub fn await_children() {
    while matches!(wait(WaitOptions::empty()), Ok(_) | Err(Errno::INTR)) {}
}

/// Whoever holds the agent's session keyring can read its keys, as any user. A kernel without keyrings refuses.
pub fn leave_session_keyring() {
    // SAFETY: a null name asks for a new, empty keyring.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, ptr::null::<u8>()) };
}
