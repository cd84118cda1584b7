//! Limits and usage of `exec` and `raw_exec` tasks, on whichever version of cgroups this machine has.

use std::{
    fs,
    path::{Path, PathBuf},
};

use drayman_harness::{Cluster, Signal, is_alive, needs_root, remove_cgroup, signal, wait_for, wait_until};
use serde_json::json;

use crate::exec::{AGENT, AWAIT_GO, NO_RETRY, NOBODY, Task, cluster, node, start_agent_after, start_restricted_agent};

const DRIVERS: [&str; 2] = ["raw_exec", "exec"];
const SMALL: &str = "resources { memory = 32 }";
const MIB: u64 = 1 << 20;

/// A command that fills that many MiB, and ends.
fn fill(mebibytes: u64) -> String {
    format!("dd if=/dev/zero of=/dev/null bs={mebibytes}M count=1")
}

#[track_caller]
fn run(cluster: &Cluster, job: &str, driver: &str, script: &str, resources: &str) -> Task {
    Task::submit(cluster, &format!("{job}-{driver}"), driver, script, NO_RETRY, resources)
}

/// Those that exist, in any hierarchy, where an agent that this process started would make them.
pub fn cgroups_of_node(cluster: &Cluster) -> Vec<PathBuf> {
    let name = format!("drayman-{}", node(cluster)["ID"].as_str().unwrap());
    let own = fs::read_to_string("/proc/self/cgroup").unwrap();
    let places = own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
    let place = |(hierarchy, path): (_, &str)| {
        PathBuf::from(format!("/sys/fs/cgroup/{hierarchy}{}/{name}", path.trim_end_matches("/drayman-agent")))
    };
    places.map(place).filter(|path| path.exists()).collect()
}

/// The first of these files that the cgroup of the one running task has.
fn setting(cluster: &Cluster, names: [&str; 2]) -> (usize, u64) {
    let cgroups = cluster.task_cgroups();
    let read = |name| cgroups.iter().find_map(|cgroup| fs::read_to_string(cgroup.join(name)).ok()?.trim().parse().ok());
    names.into_iter().enumerate().find_map(|(place, name)| Some((place, read(name)?))).unwrap()
}

#[test]
fn a_task_over_its_memory_is_reported_out_of_memory_unless_memory_max_allows_it() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    for driver in DRIVERS {
        let greedy = run(&cluster, "greedy", driver, &format!("exec {}", fill(64)), SMALL);
        let wrapped = run(&cluster, "wrapped", driver, &format!("{}; exit $?", fill(64)), SMALL);
        let script = format!("{} && echo $NOMAD_MEMORY_MAX_LIMIT", fill(64));
        let allowed = run(&cluster, "allowed", driver, &script, "resources {\nmemory = 32\nmemory_max = 128\n}");
        assert_eq!([greedy.exit(&cluster), wrapped.exit(&cluster)], ["out_of_memory"; 2], "{driver}");
        assert_eq!(allowed.output(&cluster), "128\n");
    }
    wait_until("the cgroups to go", || cgroups_of_node(&cluster).is_empty());
}

#[test]
fn an_ordinary_kill_is_not_out_of_memory_even_after_the_task_lost_a_child_that_way() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let plain = run(&cluster, "plain", "raw_exec", "kill -9 $$", SMALL);
    let bereaved = run(&cluster, "bereaved", "exec", &format!("{}; echo $?; sleep 3; kill -9 $$", fill(64)), SMALL);
    bereaved.await_said("137");
    assert_eq!([plain.exit(&cluster), bereaved.exit(&cluster)], [json!({"signal": 9}), json!({"signal": 9})]);
}

#[test]
fn running_out_of_memory_while_the_agent_is_down_is_reported_later() {
    if !needs_root() {
        return;
    }
    let mut cluster = cluster(1);
    let task = run(&cluster, "job", "exec", &format!("echo up; {AWAIT_GO}; exec {}", fill(64)), SMALL);
    task.await_said("up");
    cluster.kill(AGENT);
    let supervisor = task.supervisor(&cluster);
    task.go();
    wait_until("the supervisor to end", || !is_alive(supervisor));
    assert_eq!(cgroups_of_node(&cluster), [] as [PathBuf; 0]);
    cluster.start(AGENT);
    assert_eq!(task.exit(&cluster), "out_of_memory");
}

#[test]
fn a_task_gets_its_weight_and_reservation_and_is_killed_before_its_supervisor_which_stays_outside() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let resources = "resources {\ncpu = 250\nmemory = 32\nmemory_max = 64\n}";
    let task = run(&cluster, "job", "raw_exec", "echo up; exec sleep 600", resources);
    task.await_said("up");
    assert!(matches!(setting(&cluster, ["cpu.shares", "cpu.weight"]), (0, 250) | (1, 25)));
    let reservation = || setting(&cluster, ["memory.soft_limit_in_bytes", "memory.low"]).1;
    if reservation() != 32 * MIB {
        // Recent kernels accept a soft limit on version 1, and drop it. Then the test's own is dropped too.
        let mut files = cluster.task_cgroups().into_iter().map(|cgroup| cgroup.join("memory.soft_limit_in_bytes"));
        fs::write(files.find(|file| file.exists()).unwrap(), (32 * MIB).to_string()).unwrap();
        assert!(reservation() > 64 * MIB, "this kernel keeps a soft limit, but the task had none");
    }
    assert_eq!(setting(&cluster, ["memory.limit_in_bytes", "memory.max"]).1, 64 * MIB);

    let pid = wait_for("the task's process", || task.processes(&cluster).pop());
    let parents = cgroups_of_node(&cluster);
    for cgroup in cluster.task_cgroups() {
        assert_eq!(fs::read_to_string(cgroup.join("cgroup.procs")).unwrap(), format!("{pid}\n"));
        assert!(parents.iter().any(|parent| cgroup.parent() == Some(parent)), "{cgroup:?} {parents:?}");
    }
    let score = |pid| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap().trim().parse::<i32>().unwrap();
    assert!(score(pid) > score(task.supervisor(&cluster)) && score(pid) > score(cluster.process(AGENT).pid()));
    assert_eq!(node(&cluster)["Attributes"]["os.cgroups.enforced"], "true");
    drop(cluster);
    assert!(!parents.iter().any(|parent| parent.exists()), "the sandbox left {parents:?}");
}

#[test]
fn a_task_cannot_pass_the_pids_limit() {
    if !needs_root() {
        return;
    }
    let mut cluster = cluster(0);
    cluster.add_agent(AGENT, "client { pids_limit = 5 }");
    // The inner shell gives up at the first refusal.
    let script = "sh -c 'for n in 1 2 3 4 5 6; do sleep 600 & echo $n; done'; echo end; exec sleep 600";
    let task = run(&cluster, "job", "exec", script, SMALL);
    task.await_said("1\n2\n3\nend\n");
}

#[test]
fn usage_tells_memory_from_cache() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    // `dd` keeps its buffer while nobody reads the pipe. A tmpfs would hold no cache.
    let on_disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let script = format!(
        "dd if=/dev/zero of={:?} bs=1M count=40; dd if=/dev/zero bs=20M count=1 | sleep 600",
        on_disk.path().join("file")
    );
    let task = run(&cluster, "job", "raw_exec", &script, "resources { memory = 128 }");
    wait_until("20 MiB in use and 40 MiB of cache", || {
        let Some(stats) = cluster.api().try_get(&format!("/v1/client/allocation/{}/stats", task.alloc)) else {
            return false;
        };
        let memory = &stats["Tasks"]["main"]["ResourceUsage"]["MemoryStats"];
        let is_about =
            |name: &str, amount| memory[name].as_u64().is_some_and(|bytes| (bytes / MIB).abs_diff(amount) < 8);
        is_about("RSS", 20) && is_about("Usage", 60) && is_about("Cache", 40)
    });
}

/// A cgroup beside the task's parent, in each hierarchy.
struct Elsewhere(Vec<PathBuf>);

impl Drop for Elsewhere {
    fn drop(&mut self) {
        self.0.iter().map(PathBuf::as_path).for_each(remove_cgroup);
    }
}

#[test]
fn an_agent_in_another_cgroup_measures_its_task_and_kills_what_a_killed_supervisor_left() {
    if !needs_root() {
        return;
    }
    let mut cluster = cluster(1);
    // It has shed its parent, its session and its environment.
    let script = "(setsid env -i sh -c 'echo $$ > stray; echo up; exec sleep 600' &); exec sleep 600";
    let task = run(&cluster, "job", "raw_exec", script, SMALL);
    task.await_said("up");
    let stray = fs::read_to_string(task.alloc_dir.join("main/stray")).unwrap().trim().parse().unwrap();
    cluster.kill(AGENT);

    let parents = cgroups_of_node(&cluster);
    let elsewhere = Elsewhere(parents.iter().map(|parent| parent.with_extension("elsewhere")).collect());
    let join = |cgroup: &PathBuf| format!("mkdir {cgroup:?}; echo $$ > {cgroup:?}/cgroup.procs; ");
    let _agent = start_agent_after(&cluster, &["sh"], &(elsewhere.0.iter().map(join).collect::<String>() + "exec"));
    wait_until("the task's usage", || {
        let stats = cluster.api().try_get(&format!("/v1/client/allocation/{}/stats", task.alloc));
        stats.is_some_and(|stats| stats["Tasks"]["main"]["ResourceUsage"]["MemoryStats"]["Usage"].as_u64() > Some(0))
    });
    signal(task.supervisor(&cluster), Signal::KILL);
    assert!(task.exit(&cluster)["unknown"].is_string());
    wait_until("the stray to die", || !is_alive(stray));
    assert!(!parents.iter().map(PathBuf::as_path).any(Path::exists));
}

#[test]
fn without_cgroups_a_task_runs_unlimited_and_the_node_says_so() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(0);
    let agent = start_restricted_agent(&cluster, &format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"));
    run(&cluster, "job", "raw_exec", &fill(64), SMALL).output(&cluster);
    cluster.submit(&drayman_harness::shell_job("idle", "service", "exec sleep 600", "", ""));
    let idle = cluster.await_allocs("idle", "running", 1).remove(0);
    let status = cluster.drayman(&["alloc", "status", idle["ID"].as_str().unwrap()]).ok();
    assert!(status.contains("none: its node has no cgroups"), "{status}");
    let attributes = &node(&cluster)["Attributes"];
    assert!(attributes["os.cgroups.enforced"] == "false" && attributes["os.cgroups.version"].is_null(), "{attributes}");
    assert_eq!(agent.stderr().matches("limits are not enforced").count(), 1);
}
