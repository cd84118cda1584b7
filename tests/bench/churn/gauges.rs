//! What a cluster holds of its machine.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use drayman_harness::{Cluster, SERVICES};

use super::fleet::{Fleet, SHAKEN, STEADY};
use crate::measure;

const MIB: f64 = (1 << 20) as f64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Memory,
    Descriptors,
    Disk,
    /// What NATS is asked to keep, apart from audit events, which stay for good.
    Log,
    Processes,
    Cgroups,
    Mounts,
}

/// What is measured, and of whom.
pub type Gauge = (Kind, &'static str);

pub fn read(cluster: &Cluster, fleet: &Fleet) -> Vec<(Gauge, f64)> {
    let parent_is_steady = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.lines().any(|line| line == format!("PPid:\t{}", cluster.process(STEADY).pid()))
    };
    let evictor = measure::running(cluster, "evictor").into_iter().find(parent_is_steady).expect("an evictor");
    let named = SERVICES.iter().chain(&[STEADY, "nats"]).map(|name| (*name, cluster.process(name).pid()));

    let mut readings = Vec::new();
    for (name, pid) in named.chain([("evictor", evictor)]) {
        readings.push(((Kind::Memory, name), measure::anonymous_mib(pid)));
        readings.push(((Kind::Descriptors, name), entries(Path::new(&format!("/proc/{pid}/fd"))).count() as f64));
    }
    for name in SERVICES.iter().chain(&[STEADY, SHAKEN, "nats"]) {
        readings.push(((Kind::Disk, *name), bytes_on_disk(&cluster.path(name)) as f64 / MIB));
    }
    let kept = ["stream", "archive", "snapshot"].map(|part| cluster.metric("gc", &format!("drayman_log_{part}_bytes")));
    readings.push(((Kind::Log, "all"), kept.iter().sum::<f64>() / 1024.0));
    let processes = cluster.processes();
    let cgroups = cgroups_of(&fleet.ids).iter().map(|node| 1 + directories(node).count()).sum::<usize>();
    let counts =
        [(Kind::Processes, processes.len()), (Kind::Cgroups, cgroups), (Kind::Mounts, mounts(cluster, &processes))];
    readings.extend(counts.map(|(kind, count)| ((kind, "all"), count as f64)));
    readings
}

/// In each hierarchy, the cgroup that holds the tasks of each of these nodes.
pub fn cgroups_of(nodes: &[String]) -> Vec<PathBuf> {
    let is_theirs = |path: &PathBuf| {
        let node = path.file_name().and_then(|name| name.to_str()?.strip_prefix("drayman-"));
        node.is_some_and(|node| nodes.iter().any(|id| id == node))
    };
    let (mut found, mut unseen) = (Vec::new(), vec![PathBuf::from("/sys/fs/cgroup")]);
    while let Some(directory) = unseen.pop() {
        if is_theirs(&directory) { found.push(directory) } else { unseen.extend(directories(&directory)) }
    }
    found
}

/// Those beneath the sandbox, and all in the namespaces that its processes have made.
fn mounts(cluster: &Cluster, processes: &[u32]) -> usize {
    let table = |process: &str| fs::read_to_string(format!("/proc/{process}/mountinfo")).unwrap_or_default();
    let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
    let (folder, mut seen) = (cluster.path("").display().to_string(), BTreeSet::from([namespace("self")]));
    let apart = processes.iter().map(u32::to_string).filter(|process| seen.insert(namespace(process)));
    let in_tasks: usize = apart.map(|process| table(&process).lines().count()).sum();
    in_tasks + table("self").lines().filter(|line| line.contains(&folder)).count()
}

fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

fn directories(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(directory).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn bytes_on_disk(path: &Path) -> u64 {
    let Ok(about) = path.symlink_metadata() else { return 0 };
    let within = if about.is_dir() { entries(path).map(|entry| bytes_on_disk(&entry.path())).sum() } else { 0 };
    about.blocks() * 512 + within
}
