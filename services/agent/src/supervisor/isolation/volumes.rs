//! Mounts host volumes in a task's root.

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, StatVfsMountFlags, fstat, mkdirat, mknodat, openat, statvfs},
    io::Errno,
    mount::{self, MountFlags, MoveMountFlags, OpenTreeFlags},
};
use serde::{Deserialize, Serialize};

use super::failed;
use crate::procfs;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bind {
    pub source: PathBuf,
    /// Absolute, as the task sees it.
    pub target: PathBuf,
    pub read_only: bool,
    /// What the host mounts beneath the source later shows in the task too.
    #[serde(default)]
    pub follows_host: bool,
}

impl Bind {
    /// While the host's root is still in reach.
    pub(super) fn detach(&self) -> io::Result<OwnedFd> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_RECURSIVE;
        mount::open_tree(CWD, &self.source, flags).map_err(failed(format_args!("mount {}", self.source.display())))
    }

    /// Once the task's root is the caller's.
    pub(super) fn attach(&self, tree: &OwnedFd) -> io::Result<()> {
        let attach = || -> io::Result<()> {
            let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
            mount::move_mount(tree, "", self.mount_point(kind(tree)? == FileType::Directory)?, "", flags)?;
            // By its descriptor, since another task may be renaming what leads there.
            self.restrict(format!("/proc/self/fd/{}", tree.as_raw_fd()).as_ref())?;
            let mut inner = procfs::mounts()?.into_iter().filter(|mount| mount.point != self.target);
            inner.try_for_each(|it| if it.point.starts_with(&self.target) { self.restrict(&it.point) } else { Ok(()) })
        };
        attach().map_err(failed(format_args!("mount a host volume at {}", self.target.display())))
    }

    /// Makes what is missing. It follows no link, since the task may have laid one in an earlier run.
    fn mount_point(&self, is_directory: bool) -> io::Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let (mut here, mut names) = (openat(CWD, "/", flags, Mode::empty())?, self.target.iter().skip(1).peekable());
        while let Some(name) = names.next() {
            let made = match is_directory || names.peek().is_some() {
                true => mkdirat(&here, name, Mode::from_raw_mode(0o755)),
                false => mknodat(&here, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0),
            };
            match made {
                Ok(()) | Err(Errno::EXIST) => here = openat(&here, name, flags, Mode::empty())?,
                Err(Errno::ROFS) => {
                    return Err(io::Error::other("that is in a read-only directory, and does not exist"));
                }
                Err(errno) => return Err(errno.into()),
            }
            if kind(&here)? == FileType::Symlink {
                return Err(io::Error::other(format!("{name:?} is a link")));
            }
        }
        Ok(here)
    }

    fn restrict(&self, point: &Path) -> io::Result<()> {
        let (had, mut flags) = (statvfs(point)?.f_flag, MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV);
        flags.set(MountFlags::RDONLY, self.read_only || had.contains(StatVfsMountFlags::RDONLY));
        flags.set(MountFlags::NOEXEC, had.contains(StatVfsMountFlags::NOEXEC));
        Ok(mount::mount_remount(point, flags, "")?)
    }
}

fn kind(place: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(fstat(place)?.st_mode))
}
