//! The kernel's files are written out here, since a machine has only one version of cgroups.

use std::{fs, os::unix::fs::symlink, path::Path};

use drayman_events::{PressureSignal, evictor::Reading};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, mkdirat, openat, unlinkat};
use tempfile::TempDir;

use super::{Meter, walk::Walk};
use crate::{Layout, Unit};

fn write(root: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text.replace("ROOT", root.to_str().unwrap())).unwrap();
    }
}

/// It has 10,240 bytes, of which 8,192 are available, and 900 of its 1,000 PIDs.
fn machine(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    let common = [
        ("meminfo", "MemTotal:  10 kB\nMemFree:  1 kB\nMemAvailable:  8 kB\n"),
        ("loadavg", "0.20 0.18 0.12 1/100 11206\n"),
        ("sys/kernel/pid_max", "32768\n"),
        ("sys/kernel/threads-max", "1000\n"),
    ];
    write(root.path(), &[&common, files].concat());
    root
}

fn read(machine: &TempDir, signal: PressureSignal) -> Result<(u64, u64), String> {
    let mut meter = Meter::new(machine.path().into(), machine.path().into(), None).unwrap();
    meter.measure().readings.remove(&signal).unwrap().map(|Reading { available, capacity }| (available, capacity))
}

#[test]
fn on_v2_the_tightest_ancestor_wins_and_cache_is_available_but_shared_memory_is_not() {
    let machine = machine(&[
        ("self/mountinfo", "30 20 0:26 / ROOT/c\\040g rw shared:4 - cgroup2 cgroup2 rw\n"),
        ("self/cgroup", "0::/outer/inner\n"),
        ("c g/outer/memory.max", "5000\n"),
        ("c g/outer/memory.current", "4900\n"),
        ("c g/outer/memory.stat", "file 1300\nshmem 1000\ninactive_file 100\nactive_file 200\nslab_reclaimable 50\n"),
        ("c g/outer/pids.max", "max\n"),
        ("c g/outer/inner/memory.max", "max\n"),
        ("c g/outer/inner/memory.high", "4000\n"),
        ("c g/outer/inner/memory.current", "1000\n"),
        ("c g/outer/inner/memory.stat", "inactive_file 0\nactive_file 0\nslab_reclaimable 0\n"),
        ("c g/outer/inner/pids.max", "50\n"),
        ("c g/outer/inner/pids.current", "60\n"),
    ]);
    assert_eq!(read(&machine, PressureSignal::Memory), Ok((450, 4000)));
    assert_eq!(read(&machine, PressureSignal::Pids), Ok((0, 50)));

    write(machine.path(), &[("c g/outer/memory.current", "")]);
    assert!(read(&machine, PressureSignal::Memory).unwrap_err().contains("memory.current"));
    write(machine.path(), &[("self/cgroup", "0::/\n")]);
    assert_eq!(read(&machine, PressureSignal::Memory), Ok((8192, 10240)));
    assert_eq!(read(&machine, PressureSignal::Pids), Ok((900, 1000)));
}

#[test]
fn on_v1_a_container_is_held_to_a_limit_that_it_cannot_see() {
    let machine = machine(&[
        ("self/mountinfo", "30 20 0:26 /docker/abc ROOT/memory ro - cgroup cgroup rw,memory\n"),
        ("self/cgroup", "4:memory:/docker/abc\n0::/\n"),
        ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
        ("memory/memory.usage_in_bytes", "2500\n"),
        ("memory/memory.stat", "hierarchical_memory_limit 3000\ntotal_inactive_file 100\ntotal_active_file 900\n"),
    ]);
    assert_eq!(read(&machine, PressureSignal::Memory), Ok((1500, 3000)));
}

#[test]
fn the_layout_is_detected_and_a_filesystem_that_counts_nothing_has_no_signals() {
    let folder = tempfile::tempdir().unwrap();
    let measure =
        |imagefs: &Path| Meter::new("/proc".into(), folder.path().into(), Some(imagefs.into())).unwrap().measure();
    assert_eq!(measure(folder.path().parent().unwrap()).layout, Layout::OneFilesystem);
    let separate = measure(Path::new("/proc"));
    assert_eq!(separate.layout, Layout::SeparateImagefs);
    assert_eq!(separate.readings.keys().max(), Some(&PressureSignal::NodefsInodes));
}

fn finish(mut walk: Walk) -> (u64, u64) {
    while walk.step() {}
    (walk.total(Unit::Bytes), walk.total(Unit::Inodes))
}

#[test]
fn a_walk_counts_blocks_once_and_follows_no_link() {
    const MEBIBYTE: usize = 1 << 20;
    let folder = tempfile::tempdir().unwrap();
    let (task, text) = (folder.path().join("task"), "x".repeat(MEBIBYTE));
    write(folder.path(), &[("task/a/file", &text), ("elsewhere/file", &text)]);
    fs::hard_link(task.join("a/file"), task.join("again")).unwrap();
    symlink("../elsewhere", task.join("folder")).unwrap();
    symlink("../elsewhere/file", task.join("link")).unwrap();
    fs::File::create(task.join("sparse")).unwrap().set_len(1 << 30).unwrap();
    let (bytes, inodes) = finish(Walk::start(&task).unwrap());
    assert_eq!((bytes as usize / MEBIBYTE, inodes), (1, 6));
}

#[test]
fn a_walk_goes_deeper_than_any_path_or_stack() {
    const DEPTH: u64 = 20_000;
    let folder = tempfile::tempdir().unwrap();
    let mut here = openat(CWD, folder.path(), OFlags::DIRECTORY, Mode::empty()).unwrap();
    for _ in 0..DEPTH {
        mkdirat(&here, "d", Mode::RWXU).unwrap();
        here = openat(&here, "d", OFlags::DIRECTORY, Mode::empty()).unwrap();
    }
    let (_, inodes) = finish(Walk::start(folder.path()).unwrap());
    for _ in 0..DEPTH {
        here = openat(&here, "..", OFlags::DIRECTORY, Mode::empty()).unwrap();
        unlinkat(&here, "d", AtFlags::REMOVEDIR).unwrap();
    }
    assert_eq!(inodes, DEPTH + 1);
}

#[test]
fn a_walk_counts_the_rest_and_stays_inside_when_a_directory_is_moved_or_removed_under_it() {
    for (steps, remove) in (0..40).flat_map(|steps| [(steps, false), (steps, true)]) {
        let folder = tempfile::tempdir().unwrap();
        let (task, large) = (folder.path().join("task"), "x".repeat(1 << 20));
        let others = [("task/a/file", &large[..]), ("task/z/file", &large), ("a/file", ""), ("z/file", "")];
        write(folder.path(), &[&[("task/m/deep/file", "")], &others[..]].concat());
        let mut walk = Walk::start(&task).unwrap();
        (0..steps).for_each(|_| _ = walk.step());
        if remove { fs::remove_dir_all(task.join("m")) } else { fs::rename(task.join("m"), folder.path().join("m")) }
            .unwrap();
        assert_eq!(finish(walk).0 >> 20, 2, "after {steps} steps");
    }
}
