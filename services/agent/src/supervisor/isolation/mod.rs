//! What sets an `exec` task apart from its host: namespaces, a root of its own, and a user without privileges.

mod init;
mod root;
mod user;
mod volumes;

use std::{io, path::PathBuf};

use rustix::{
    mount::{MountPropagationFlags, mount_change},
    thread::{CapabilitySet, UnshareFlags, capabilities},
};
use serde::{Deserialize, Serialize};

pub use self::{init::Init, user::User, volumes::Bind};
use super::os;

#[derive(Debug, Serialize, Deserialize)]
pub struct Isolation {
    /// Becomes `/`.
    pub task_dir: PathBuf,
    /// Becomes `/alloc`.
    pub shared_dir: PathBuf,
    /// Kept out of sight even if they lie in a system directory.
    pub hidden: Vec<PathBuf>,
    pub user: User,
    #[serde(default)]
    pub groups: Vec<u32>,
    /// The bits of those that it keeps.
    #[serde(default)]
    pub capabilities: u64,
    #[serde(default)]
    pub volumes: Vec<Bind>,
    /// The namespaces that it shares with its host.
    #[serde(default)]
    pub host_pids: bool,
    #[serde(default)]
    pub host_ipc: bool,
}

impl Isolation {
    /// For a process with one thread, which is in the namespace of an [`Init`] unless it shares its host's.
    pub fn enter(&self) -> io::Result<()> {
        leave_host(self.host_ipc)?;
        // A copy follows the host's mounts if its original does.
        let following = self.volumes.iter().map(|volume| volume.follows_host.then(|| volume.detach()).transpose());
        let following: Vec<_> = following.collect::<io::Result<_>>()?;
        propagate(MountPropagationFlags::PRIVATE)?;
        let trees = self.volumes.iter().zip(following).map(|(volume, tree)| tree.map_or_else(|| volume.detach(), Ok));
        let trees: Vec<_> = trees.collect::<io::Result<_>>()?;
        root::enter(self)?;
        self.volumes.iter().zip(&trees).try_for_each(|(volume, tree)| volume.attach(tree))?;
        self.drop_privileges()
    }

    pub(super) fn drop_privileges(&self) -> io::Result<()> {
        let kept = CapabilitySet::from_bits_retain(self.capabilities);
        self.user.assume(&self.groups, kept).map_err(failed("become its user"))
    }
}

/// The error says why this process cannot isolate a task.
pub fn probe() -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Err(io::Error::other("the agent is not running as root"));
    }
    let needed = [
        CapabilitySet::SYS_ADMIN,
        CapabilitySet::SETUID,
        CapabilitySet::SETGID,
        CapabilitySet::SETPCAP,
        CapabilitySet::CHOWN,
        CapabilitySet::KILL,
    ];
    let lacking = CapabilitySet::from_iter(needed) - capabilities(None)?.effective;
    if let Some((name, _)) = lacking.iter_names().next() {
        return Err(io::Error::other(format!("the agent lacks CAP_{name}")));
    }
    // The namespaces are the thread's alone, and end with it.
    let trial = || {
        leave_host(false)?;
        os::unshare(UnshareFlags::NEWPID).map_err(failed("make a PID namespace"))
    };
    std::thread::Builder::new().spawn(trial)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// From here on no mount passes to the host.
fn leave_host(shares_ipc: bool) -> io::Result<()> {
    let ipc = if shares_ipc { UnshareFlags::empty() } else { UnshareFlags::NEWIPC };
    os::unshare(UnshareFlags::NEWNS | ipc).map_err(failed("make mount and IPC namespaces"))?;
    propagate(MountPropagationFlags::DOWNSTREAM)
}

fn propagate(kind: MountPropagationFlags) -> io::Result<()> {
    mount_change("/", kind | MountPropagationFlags::REC).map_err(failed("make mounts private"))
}

fn failed<E: Into<io::Error>>(step: impl std::fmt::Display) -> impl FnOnce(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(error.kind(), format!("cannot {step}: {error}"))
    }
}
