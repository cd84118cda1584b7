//! Files that have been deleted and are still open. No walk finds them, but they keep their blocks and their inode.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, ReadDir},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use crate::Unit;

/// Goes through the descriptors of every process that it may look at, one at a time.
#[derive(Debug)]
pub struct Search {
    processes: Option<ReadDir>,
    descriptors: Option<(PathBuf, ReadDir)>,
    /// By their names, which are allocations' IDs.
    directories: HashMap<OsString, Directory>,
}

#[derive(Debug)]
struct Directory {
    device: u64,
    /// The bytes of each inode, however many have it open.
    files: HashMap<u64, u64>,
}

impl Search {
    pub fn start<'a>(directories: impl Iterator<Item = &'a Path>) -> Self {
        let entry = |path: &Path| {
            let device = fs::metadata(path).ok()?.dev();
            Some((path.file_name()?.to_owned(), Directory { device, files: HashMap::new() }))
        };
        let directories: HashMap<_, _> = directories.filter_map(entry).collect();
        let processes = fs::read_dir("/proc").ok().filter(|_| !directories.is_empty());
        Self { processes, descriptors: None, directories }
    }

    /// Gives `false` once all is counted.
    pub fn step(&mut self) -> bool {
        if let Some((process, mut descriptors)) = self.descriptors.take() {
            if let Some(Ok(descriptor)) = descriptors.next() {
                self.note(&process, &descriptor.path());
                self.descriptors = Some((process, descriptors));
            }
        } else if let Some(Ok(process)) = self.processes.as_mut().and_then(Iterator::next) {
            let process = process.path();
            self.descriptors = fs::read_dir(process.join("fd")).ok().map(|descriptors| (process, descriptors));
        } else {
            self.processes = None;
        }
        self.processes.is_some()
    }

    pub fn total(&self, directory: &Path, unit: Unit) -> u64 {
        let Some(Directory { files, .. }) = directory.file_name().and_then(|name| self.directories.get(name)) else {
            return 0;
        };
        match unit {
            Unit::Bytes => files.values().copied().fold(0, u64::saturating_add),
            Unit::Inodes => files.len() as u64,
        }
    }

    fn note(&mut self, process: &Path, descriptor: &Path) -> Option<()> {
        // The file is looked at last, since one of another program's may be on a server that hangs.
        let path = fs::read_link(descriptor).ok().filter(|it| it.as_os_str().as_bytes().ends_with(b" (deleted)"))?;
        // An isolated task sees its directory under another name, but the mount tells where that really is.
        let mounted = mount_root(process, descriptor).unwrap_or_default();
        let name = mounted.iter().chain(&path).find(|name| self.directories.contains_key(*name))?;
        let directory = self.directories.get_mut(name)?;
        let file = fs::metadata(descriptor).ok().filter(|file| file.nlink() == 0 && file.dev() == directory.device)?;
        directory.files.insert(file.ino(), file.blocks().saturating_mul(512));
        Some(())
    }
}

/// The path, within its filesystem, of the mount through which the file was opened.
fn mount_root(process: &Path, descriptor: &Path) -> Option<PathBuf> {
    let info = super::read(&process.join("fdinfo").join(descriptor.file_name()?)).ok()?;
    let id = info.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mounts = super::read(&process.join("mountinfo")).ok()?;
    let mount = mounts.lines().find(|line| line.split(' ').next() == Some(id))?;
    mount.split(' ').nth(3).map(PathBuf::from)
}
