//! The cgroups that a killed supervisor cannot remove.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::Signal;
use serde_json::Value;

use crate::{Sandbox, signal};

/// How far beneath the sandbox an agent's journals may lie.
const DEPTH: usize = 6;

impl Sandbox {
    /// The directories of the cgroups that the journals of this sandbox's agents name. They may be gone already.
    pub fn task_cgroups(&self) -> Vec<PathBuf> {
        let mut journals = Vec::new();
        find_journals(&self.path(""), DEPTH, &mut journals);
        let text: Vec<_> = journals.iter().flat_map(fs::read_to_string).collect();
        let entries = text.iter().flat_map(|text| text.lines()).flat_map(serde_json::from_str::<Value>);
        let named = entries.filter_map(|entry| entry["cgroup"]["directories"].as_object().cloned()).flatten();
        let mut directories: Vec<_> = named.filter_map(|(_, path)| path.as_str().map(PathBuf::from)).collect();
        directories.sort();
        directories.dedup();
        directories
    }

    /// Each task's cgroup lies in one that is named for its node, and so is this sandbox's too.
    pub(crate) fn remove_task_cgroups(&self) {
        let tasks = self.task_cgroups();
        let is_a_nodes =
            |path: &&Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"drayman-"));
        tasks.iter().filter_map(|task| task.parent()).filter(is_a_nodes).for_each(remove_cgroup);
    }
}

fn subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn find_journals(directory: &Path, depth: usize, journals: &mut Vec<PathBuf>) {
    if directory.ends_with("agent/runs") {
        journals.extend(fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()));
    } else if depth > 0 && !directory.ends_with("alloc") {
        subdirectories(directory).for_each(|below| find_journals(&below, depth - 1, journals));
    }
}

/// Kills all that is in it or beneath it.
pub fn remove_cgroup(directory: &Path) {
    for _ in 0..2000 {
        subdirectories(directory).for_each(|below| remove_cgroup(&below));
        if !fs::remove_dir(directory).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            return;
        }
        let members = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
        members.lines().flat_map(str::parse).filter(|pid| *pid > 0).for_each(|pid| signal(pid, Signal::KILL));
        std::thread::sleep(Duration::from_millis(2));
    }
}
