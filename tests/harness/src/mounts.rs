//! Small filesystems that a test can fill.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::Sandbox;

impl Sandbox {
    /// Mounts a tmpfs at `name`, until the sandbox ends. Needs root.
    #[track_caller]
    pub fn tmpfs(&self, name: &str, mebibytes: u64, inodes: u64) -> PathBuf {
        let (path, options) = (self.path(name), format!("size={mebibytes}m,nr_inodes={inodes},mode=755"));
        fs::create_dir_all(&path).unwrap();
        assert!(
            Command::new("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(&path).status().unwrap().success()
        );
        path
    }
}

pub(crate) fn unmount_all_beneath(folder: &Path) {
    let table = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    for point in table
        .lines()
        .rev()
        .filter_map(|line| line.split(' ').nth(1))
        .filter(|point| Path::new(point).starts_with(folder))
    {
        _ = Command::new("umount").args(["--lazy", point]).status();
    }
}
