//! The agent, with real tasks. Their scripts leave files in `$TMPDIR`, which is the test's folder.

mod children;
mod dev;
mod identity;
mod lifecycle;
mod logs;
mod node;
mod presence;
mod recovery;
mod shutdown;
mod surroundings;

use std::path::PathBuf;

use drayman_harness::{Cluster, shell_job, wait_for, wait_until};
use serde_json::Value;

const AGENT: &str = "agent-1";
const NO_RETRY: &str = "restart { attempts = 0 }\nreschedule {\nattempts = 0\nunlimited = false\n}";
/// Waits until the test creates the file `go`.
const AWAIT_GO: &str = "until [ -e $TMPDIR/go ]; do sleep 0.02; done";

/// An agent that a test keeps down for a while is not declared dead.
fn cluster(agents: usize) -> Cluster {
    Cluster::new(crate::DRAYMAN, "server { heartbeat_grace = \"5m\" }").with_agents(agents)
}

/// Submits the job `job`, which is neither restarted nor replaced.
fn run_once(cluster: &Cluster, kind: &str, script: &str, task: &str) {
    cluster.submit(&shell_job("job", kind, script, NO_RETRY, task));
}

/// The ID of the job's one allocation, once it has that status.
#[track_caller]
fn await_alloc(cluster: &Cluster, status: &str) -> String {
    cluster.await_allocs("job", status, 1)[0]["ID"].as_str().unwrap().to_owned()
}

fn stop_job(cluster: &Cluster) {
    cluster.api().send("DELETE", "/v1/job/job", "").json();
}

/// The process IDs in a file, once there are `count`.
#[track_caller]
fn await_pids(cluster: &Cluster, file: &str, count: usize) -> Vec<u32> {
    wait_for(&format!("{count} process IDs in {file}"), || {
        let pids: Vec<u32> = cluster.read(file).lines().map(|line| line.parse().unwrap()).collect();
        (pids.len() == count).then_some(pids)
    })
}

#[track_caller]
fn only_event(cluster: &Cluster, kind: &str) -> Value {
    let mut events = cluster.events_of_type(kind);
    assert_eq!(events.len(), 1, "{events:#?}");
    events.remove(0)
}

fn alloc_dir(cluster: &Cluster, alloc: &str) -> PathBuf {
    cluster.path(AGENT).join("alloc").join(alloc)
}

#[track_caller]
fn output(cluster: &Cluster, alloc: &str, stream: &str) -> String {
    let answer =
        cluster.api().send("GET", &format!("/v1/client/fs/logs/{alloc}?task=main&type={stream}&plain=true"), "");
    assert_eq!(answer.status, 200, "{}", answer.body);
    answer.body
}

fn millis(event: &Value) -> i64 {
    event["at"].as_str().unwrap().parse::<drayman_events::Timestamp>().unwrap().unix_nanos() / 1_000_000
}

#[track_caller]
fn await_said(cluster: &Cluster, agent: &str, words: &str) {
    wait_until(&format!("{agent} to say {words:?}"), || cluster.process(agent).stderr().contains(words));
}

/// The node, once `field` has that value.
#[track_caller]
fn await_field(cluster: &Cluster, node: &str, field: &str, value: impl Into<Value>) -> Value {
    let value = value.into();
    wait_for(&format!("{field} to be {value}"), || {
        cluster.api().try_get(&format!("/v1/node/{node}")).filter(|node| node[field] == value)
    })
}
