//! What a directory holds. A task owns it and may change it meanwhile.
//!
//! The walk goes one entry at a time, so that its caller can do other things. It follows no link, crosses no mount, and
//! needs neither a path nor a descriptor for each level, so that depth is no limit.

use std::{
    collections::HashSet,
    ffi::{CStr, CString},
    os::fd::{AsFd, OwnedFd},
    path::Path,
};

use rustix::{
    fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, Statx, StatxAttributes, StatxFlags, openat, statx},
    io::Result,
};

use crate::Unit;

const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

#[derive(Debug)]
pub struct Walk {
    root: OwnedFd,
    device: (u32, u32),
    /// The last of `levels`.
    here: Dir,
    listed: bool,
    levels: Vec<Level>,
    /// The inodes with several names that have been counted.
    linked: HashSet<u64>,
    bytes: u64,
    inodes: u64,
}

#[derive(Debug)]
struct Level {
    name: CString,
    inode: u64,
    to_visit: Vec<CString>,
}

fn status(directory: impl AsFd, name: &CStr) -> Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT | AtFlags::EMPTY_PATH;
    statx(directory, name, flags, StatxFlags::TYPE | StatxFlags::INO | StatxFlags::NLINK | StatxFlags::BLOCKS)
}

fn is_mount(status: &Statx) -> bool {
    status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT)
}

impl Walk {
    pub fn start(path: &Path) -> Result<Self> {
        let root = openat(CWD, path, DIRECTORY, Mode::empty())?;
        let top = status(&root, c"")?;
        let mut walk = Self {
            here: Dir::read_from(&root)?,
            root,
            device: (top.stx_dev_major, top.stx_dev_minor),
            listed: false,
            levels: vec![Level { name: c".".into(), inode: top.stx_ino, to_visit: Vec::new() }],
            linked: HashSet::new(),
            bytes: 0,
            inodes: 0,
        };
        walk.count(&top);
        Ok(walk)
    }

    pub fn total(&self, unit: Unit) -> u64 {
        match unit {
            Unit::Bytes => self.bytes,
            Unit::Inodes => self.inodes,
        }
    }

    /// Gives `false` once all is counted. What has vanished or may not be read is left out.
    pub fn step(&mut self) -> bool {
        let Some(level) = self.levels.last_mut() else { return false };
        if !self.listed {
            match self.here.read() {
                Some(Ok(entry)) => _ = self.note(entry.file_name()),
                None | Some(Err(_)) => self.listed = true,
            }
        } else if let Some(name) = level.to_visit.pop() {
            _ = self.descend(name);
        } else {
            self.levels.pop();
            self.ascend();
        }
        true
    }

    fn count(&mut self, status: &Statx) {
        self.bytes = self.bytes.saturating_add(status.stx_blocks.saturating_mul(512));
        self.inodes += 1;
    }

    fn note(&mut self, name: &CStr) -> Option<()> {
        if name == c"." || name == c".." {
            return None;
        }
        let status = status(self.here.fd().ok()?, name).ok().filter(|status| !is_mount(status))?;
        if FileType::from_raw_mode(status.stx_mode.into()) == FileType::Directory {
            self.levels.last_mut()?.to_visit.push(name.to_owned());
        } else if status.stx_nlink <= 1 || self.linked.insert(status.stx_ino) {
            self.count(&status);
        }
        Some(())
    }

    fn descend(&mut self, name: CString) -> Option<()> {
        let (directory, status) = self.open(self.here.fd().ok()?, &name).filter(|(_, status)| !is_mount(status))?;
        (self.here, self.listed) = (Dir::new(directory).ok()?, false);
        self.levels.push(Level { name, inode: status.stx_ino, to_visit: Vec::new() });
        self.count(&status);
        Some(())
    }

    /// If the directory has been moved, `..` leads somewhere else. Then the way is found again from the top.
    fn ascend(&mut self) {
        let Some(level) = self.levels.last() else { return };
        let parent = self.here.fd().ok().and_then(|here| self.open(here, c".."));
        let parent = parent.filter(|(_, status)| status.stx_ino == level.inode).map(|(parent, _)| parent);
        match parent.or_else(|| self.retrace()).and_then(|directory| Dir::new(directory).ok()) {
            Some(directory) => self.here = directory,
            None => self.levels.clear(),
        }
    }

    /// Goes down as far as the levels are still in place, and forgets the rest.
    fn retrace(&mut self) -> Option<OwnedFd> {
        let (mut directory, mut depth) = (self.root.try_clone().ok()?, 1);
        while let Some(level) = self.levels.get(depth)
            && let Some((below, status)) = self.open(&directory, &level.name)
            && status.stx_ino == level.inode
        {
            (directory, depth) = (below, depth + 1);
        }
        self.levels.truncate(depth);
        Some(directory)
    }

    /// Kernels before 5.8 do not mark mounts, so the device is checked too.
    fn open(&self, parent: impl AsFd, name: &CStr) -> Option<(OwnedFd, Statx)> {
        let directory = openat(parent, name, DIRECTORY, Mode::empty()).ok()?;
        let status = status(&directory, c"").ok()?;
        ((status.stx_dev_major, status.stx_dev_minor) == self.device).then_some((directory, status))
    }
}
