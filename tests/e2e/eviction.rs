//! Nodes that run short, on real small filesystems, in real cgroups and with the real Docker engine.

mod cgroup;
mod disk;
mod images;
mod memory;
mod process;

use std::fs;

use drayman_harness::{Cluster, shell_job, wait_for, wait_until};
use serde_json::Value;

/// The node that runs short.
const SMALL: &str = "agent-small";
const MEBIBYTE: u64 = 1 << 20;

fn control_plane() -> Cluster {
    control_plane_with("")
}

fn control_plane_with(config: &str) -> Cluster {
    Cluster::new(crate::DRAYMAN, &format!("server {{ heartbeat_grace = \"5m\" }}\n{config}")).with_agents(0)
}

/// The harness turns routine clean-up off, so all that is removed is the evictor's doing.
fn config(eviction: &str) -> String {
    let interval = if eviction.contains("interval") { "" } else { "interval = \"100ms\"" };
    format!("client {{\neviction {{\n{interval}\n{eviction}\n}}\n}}")
}

/// Gives the node's ID.
fn restart(cluster: &mut Cluster, eviction: &str) -> String {
    cluster.kill(SMALL);
    cluster.add_agent(SMALL, &config(eviction))
}

/// A service that requests 10 MiB of disk and 20 of memory, and may use more. Its first allocation runs `script` once
/// the test calls [`go`]; a replacement only sleeps.
fn service(cluster: &Cluster, id: &str, priority: u8, script: &str) -> String {
    let file = cluster.path(id).display().to_string();
    let script = format!(
        "if mkdir {file}.once; then until [ -e {file}.go ]; do sleep 0.05; done; {script}; touch {file}.done; fi; exec sleep 600"
    );
    let task = "resources {\ncpu = 10\nmemory = 20\nmemory_max = 1000\n}\nlogs {\nmax_files = 1\nmax_file_size = 1\n}";
    let job = shell_job(id, "service", &script, "ephemeral_disk { size = 10 }", task);
    cluster.submit(&job.replacen("  type =", &format!("  priority = {priority}\n  type ="), 1));
    let alloc = cluster.await_allocs(id, "running", 1)[0]["ID"].as_str().unwrap().to_owned();
    wait_until("the task to begin", || cluster.path(&format!("{id}.once")).exists());
    alloc
}

fn go(cluster: &Cluster, id: &str) {
    cluster.write(&format!("{id}.go"), "");
}

/// Returns once the script has run.
fn settled_service(cluster: &Cluster, id: &str, priority: u8, script: &str) -> String {
    go(cluster, id);
    let alloc = service(cluster, id, priority, script);
    wait_until("the task's script to end", || cluster.path(&format!("{id}.done")).exists());
    alloc
}

#[track_caller]
fn await_event(cluster: &Cluster, kind: &str) -> Value {
    wait_for(kind, || cluster.events_of_type(kind).into_iter().next())
}

/// The first cycle that ended so.
#[track_caller]
fn await_relief(cluster: &Cluster, relief: &str) -> Value {
    let ended_so = |cycle: &Value| cycle["after"].get(relief).is_some();
    wait_for(relief, || cluster.events_of_type("NodeReclaimed").into_iter().find(ended_so))
}

fn cleanups(cycle: &Value) -> Vec<&str> {
    cycle["cleanups"].as_array().unwrap().iter().map(|cleaned| cleaned["cleanup"].as_str().unwrap()).collect()
}

fn victims(cluster: &Cluster) -> Vec<String> {
    cluster.events_of_type("AllocEvicted").iter().map(|event| event["job"].as_str().unwrap().to_owned()).collect()
}

fn evictor(cluster: &Cluster) -> u32 {
    let is_evictor = |line: Vec<u8>| line.split(|byte| *byte == 0).nth(1) == Some(b"evictor");
    cluster.processes().into_iter().find(|pid| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(is_evictor)).unwrap()
}

/// What the evictor last showed its agent, once `is_awaited` says so.
#[track_caller]
fn await_reading(cluster: &Cluster, node: &str, signal: &str, is_awaited: impl Fn(u64) -> bool) -> u64 {
    wait_for(&format!("a reading of {signal}"), || {
        let stats = cluster.api().try_get(&format!("/v1/client/stats?node_id={node}"))?;
        stats["Signals"][signal]["Available"].as_u64().filter(|available| is_awaited(*available))
    })
}
