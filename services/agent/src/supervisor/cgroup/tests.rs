//! Plain directories stand in for hierarchies, so that both versions are read and written on any machine.

use super::*;
use crate::{core::RunId, procfs};

fn run() -> RunId {
    RunId { alloc: 7.into(), task: "web".into(), number: 1 }
}

fn fill(directory: &Path, files: &[(&str, &str)]) {
    fs::create_dir_all(directory).unwrap();
    files.iter().for_each(|(name, text)| fs::write(directory.join(name), text).unwrap());
}

fn claim_v2(root: &Path, own: &str, offered: &str) -> io::Result<Home> {
    let home = root.join(own.trim_end_matches("/drayman-agent"));
    fill(&home, &[("cgroup.controllers", offered), ("cgroup.subtree_control", "")]);
    let mounts = procfs::parse_mounts(format!("1 0 0:1 / {} rw - cgroup2 cgroup2 rw", root.display()).as_bytes());
    Home::claim_in(&format!("0::/{own}\n"), &mounts, 1.into())
}

#[test]
fn version_2_gets_its_limits_and_gives_its_usage() {
    let root = tempfile::tempdir().unwrap();
    let cgroup = claim_v2(root.path(), "a.service/drayman-agent", "cpuset cpu io memory pids\n").unwrap();
    let cgroup = cgroup.cgroup_of(&run());
    let own = cgroup.directory(Controller::Memory).unwrap();
    let (parent, home) = (own.parent().unwrap(), root.path().join("a.service"));
    assert_eq!((parent.parent().unwrap(), cgroup.distinct().len()), (&*home, 1));

    let limits = ["memory.max", "memory.low", "memory.swap.max", "cpu.weight", "pids.max"];
    fill(own, &limits.map(|name| (name, "")));
    fill(parent, &[("cgroup.subtree_control", ""), ("memory.low", "")]);
    cgroup.create(&Limits { cpu_mhz: 250, memory_mb: 1, memory_limit_mb: Some(2), pids: Some(9) }).unwrap();
    assert_eq!(limits.map(|name| read(own, name).unwrap()), ["2097152", "1048576", "0", "25", "9"]);
    for above in [parent, &home] {
        assert_eq!(read(above, "cgroup.subtree_control").unwrap(), "+cpu +memory +pids");
    }

    let stat = "anon_thp 1\nanon 300\nfile 650\nshmem 150\ninactive_file 400\nactive_file 100\n";
    fill(own, &[("memory.stat", stat), ("memory.current", "1000\n"), ("pids.current", "3\n")]);
    fill(own, &[("cpu.stat", "usage_usec 1500000\nuser_usec 1\n")]);
    let Usage { memory_rss_bytes, memory_used_bytes, memory_cache_bytes, pids, cpu_seconds } = cgroup.usage().unwrap();
    assert_eq!((memory_rss_bytes, memory_used_bytes, memory_cache_bytes), (300, Some(500), Some(500)));
    assert_eq!((pids, cpu_seconds), (3, 1.5));

    fill(own, &[("memory.events", "oom 1\noom_kill 0\noom_group_kill 0\n")]);
    let watch = OomWatch::new(&cgroup).unwrap();
    assert!(!watch.has_struck());
    fill(own, &[("memory.events", "oom 1\noom_kill 1\noom_group_kill 0\n")]);
    assert!(watch.has_struck());
}

#[test]
fn version_2_is_left_alone_without_the_memory_controller_or_systemds_consent() {
    let root = tempfile::tempdir().unwrap();
    for (own, offered, why) in [("a.scope", "cpu pids", "no memory"), ("b.service", "memory", "Delegate=yes")] {
        let error = claim_v2(root.path(), own, offered).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        assert_eq!(read(&root.path().join(own), "cgroup.subtree_control").unwrap(), "");
    }
}

#[test]
fn version_1_is_found_where_controllers_share_a_mount_and_a_container_sees_only_its_part() {
    let root = tempfile::tempdir().unwrap();
    let (both, memory) = (root.path().join("cpu,cpuacct"), root.path().join("mem ory/inner"));
    [&both, &memory].into_iter().for_each(|directory| fill(directory, &[]));
    let table = "1 0 0:1 /box ROOT/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct
2 0 0:2 /box ROOT/mem\\040ory rw - cgroup cgroup rw,memory
3 0 0:3 / ROOT/unified rw - cgroup2 cgroup2 rw";
    let mounts = procfs::parse_mounts(table.replace("ROOT", root.path().to_str().unwrap()).as_bytes());
    let home =
        Home::claim_in("3:cpuset:/\n2:memory:/box/inner\n1:cpu,cpuacct:/box\n0::/\n", &mounts, 1.into()).unwrap();
    assert!(home.version() == Version::V1 && home.has(Controller::Cpu) && !home.has(Controller::Pids));
    let cgroup = home.cgroup_of(&run());
    let homes: Vec<_> = cgroup.distinct().into_iter().filter_map(|own| own.ancestors().nth(2)).collect();
    assert_eq!(homes, [&both, &memory]);
}
