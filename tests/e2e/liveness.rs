//! Silence, outages and partitions. A frozen agent stands for a node that is cut off: its tasks run on.

use std::time::Duration;

use drayman_events::{
    NodeId, Span,
    subjects::{self, FromNode},
    wire::{self, Heartbeat, HeartbeatReply},
};
use drayman_harness::{Cluster, Signal, is_alive, wait_until};
use serde_json::Value;

use crate::{
    DRAYMAN, cluster,
    workload::{SMALL, assert_nothing_restarted, await_starts, starts, witness},
};

/// The default TTL and grace, with some to spare.
const BEYOND_THE_LIMIT: Duration = Duration::from_secs(10);
const WEB: &str = "web.main[0]";
const ONLY_ON_THE_FIRST: &str = "constraint {\n attribute = \"${node.unique.name}\"\n value = \"agent-1\"\n }";

/// Agents beat once a second by default, so this also measures time that the heartbeater was awake for.
fn await_heartbeats(cluster: &Cluster, more: u32) {
    let heard = || cluster.metric("heartbeater", "drayman_heartbeats_total");
    let goal = heard() + f64::from(more);
    wait_until("more heartbeats", || heard() >= goal);
}

#[track_caller]
fn assert_no_verdict(cluster: &Cluster) {
    assert_eq!(cluster.events_of_type("NodeDown"), [] as [Value; 0]);
    assert_nothing_restarted(cluster);
}

/// Runs one copy of `web` on `agent-1`, with `agent-2` standing by, and gives its allocation and its process.
fn web_on_the_first(group: &str) -> (Cluster, Value, u32) {
    let mut cluster = cluster(1);
    cluster.submit(&witness(&cluster, "web", "service", group, SMALL));
    let alloc = cluster.await_allocs("web", "running", 1).remove(0);
    let pid = await_starts(&cluster, WEB, 1)[0];
    cluster.add_agent("agent-2", "");
    (cluster, alloc["ID"].clone(), pid)
}

fn cut_off(cluster: &Cluster, agents: &[&str]) {
    agents.iter().for_each(|agent| cluster.process(agent).signal(Signal::STOP));
}

fn heal(cluster: &Cluster, agents: &[&str]) {
    agents.iter().for_each(|agent| cluster.process(agent).signal(Signal::CONT));
    agents.iter().for_each(|agent| _ = cluster.await_node(agent, "ready"));
}

/// The original runs as it always did, and nothing else ever started.
#[track_caller]
fn assert_only_the_original(cluster: &Cluster, original: &Value) {
    assert_eq!(&cluster.await_allocs("web", "running", 1)[0]["ID"], original);
    await_heartbeats(cluster, 4);
    assert_eq!(cluster.api().list("/v1/job/web/allocations").len(), 1);
    assert_nothing_restarted(cluster);
}

#[test]
fn the_ttl_and_grace_reach_agents() {
    let config = "server {\n min_heartbeat_ttl = \"90ms\"\n heartbeat_grace = \"7m\"\n }";
    let cluster = Cluster::new(DRAYMAN, config).with_agents(1);
    let ask = async {
        let options = async_nats::ConnectOptions::new().custom_inbox_prefix(subjects::inbox_prefix(NodeId::MAX));
        let client = options.request_timeout(Some(Duration::from_secs(60))).connect(cluster.nats_url()).await.unwrap();
        let heartbeat = wire::encode(&Heartbeat { unreported: false });
        client.request(FromNode::Heartbeat.subject(NodeId::MAX), heartbeat.into()).await.unwrap().payload
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let reply: HeartbeatReply = wire::decode(&runtime.block_on(ask)).unwrap();
    assert_eq!((reply.ttl, reply.grace), (Span::from_millis(90), Span::from_secs(420)));
    // At the default pace, this would take longer than a test waits.
    await_heartbeats(&cluster, 100);
}

fn outlasts_the_freezing_of(process: &str) {
    let cluster = cluster(2);
    cluster.submit(&witness(&cluster, "web", "system", "", SMALL));
    cluster.await_allocs("web", "running", 2);
    let pids = await_starts(&cluster, WEB, 2);
    cluster.process(process).signal(Signal::STOP);
    std::thread::sleep(BEYOND_THE_LIMIT);
    cluster.process(process).signal(Signal::CONT);

    await_heartbeats(&cluster, 2 * 10);
    cluster.await_allocs("web", "running", 2);
    assert_eq!(cluster.events_of_type("NodeDown"), [] as [Value; 0]);
    assert_eq!(starts(&cluster)[WEB], pids);
    assert!(pids.into_iter().all(is_alive));
}

#[test]
fn an_outage_of_the_bus_is_blamed_on_no_node() {
    outlasts_the_freezing_of("nats");
}

#[test]
fn an_outage_of_the_recorder_is_blamed_on_no_node() {
    outlasts_the_freezing_of("recorder");
}

#[test]
fn a_node_that_its_tasks_keep_busy_stays_ready() {
    let cluster = cluster(1);
    let cores = std::thread::available_parallelism().unwrap().get().min(4);
    let busy = format!(
        "echo $NOMAD_ALLOC_NAME $$ >> {0}; timeout 12 dd if=/dev/zero of=/dev/null bs=64M; echo >> {1}; exec sleep 600",
        cluster.path("starts").display(),
        cluster.path("done").display()
    );
    let resources = "resources {\n cpu = 10\n memory = 128\n }";
    cluster.submit(&drayman_harness::shell_job("busy", "service", &busy, &format!("count = {cores}"), resources));
    wait_until("the load to end", || cluster.read("done").len() == cores);
    assert_no_verdict(&cluster);
}

#[test]
fn a_reconnect_keeps_work_that_could_not_be_replaced() {
    let (cluster, original, _) = web_on_the_first(ONLY_ON_THE_FIRST);
    cut_off(&cluster, &["agent-1"]);
    cluster.await_node("agent-1", "down");
    cluster.await_allocs("web", "lost", 1);
    heal(&cluster, &["agent-1"]);
    assert_only_the_original(&cluster, &original);
}

#[test]
fn a_reconnect_within_the_window_starts_no_duplicate() {
    let (cluster, original, _) =
        web_on_the_first(&format!("{ONLY_ON_THE_FIRST}\ndisconnect {{ lost_after = \"1h\" }}"));
    cut_off(&cluster, &["agent-1"]);
    cluster.await_node("agent-1", "disconnected");
    cluster.await_allocs("web", "unknown", 1);
    heal(&cluster, &["agent-1"]);
    assert_only_the_original(&cluster, &original);
}

#[test]
fn a_disconnected_node_is_down_and_its_work_lost_once_the_window_ends() {
    let (cluster, original, pid) = web_on_the_first("disconnect { lost_after = \"2s\" }");
    cut_off(&cluster, &["agent-1"]);
    cluster.await_node("agent-1", "down");
    assert_eq!(cluster.await_allocs("web", "lost", 1)[0]["ID"], original);
    assert_eq!(cluster.await_allocs("web", "running", 1)[0]["NodeName"], "agent-2");
    let is_verdict = |event: &Value| event["type"] == "NodeDisconnected" || event["type"] == "NodeDown";
    let verdicts: Vec<_> = cluster.events().into_iter().filter(is_verdict).map(|event| event["type"].clone()).collect();
    assert_eq!(verdicts, ["NodeDisconnected", "NodeDown"]);

    heal(&cluster, &["agent-1"]);
    wait_until("the original to stop", || !is_alive(pid));
    assert!(is_alive(await_starts(&cluster, WEB, 2)[1]));
}

#[test]
fn work_that_forbids_it_is_not_replaced_even_after_its_window() {
    let (cluster, original, _) = web_on_the_first("disconnect {\n lost_after = \"1s\"\n replace = false\n }");
    cut_off(&cluster, &["agent-1"]);
    cluster.await_node("agent-1", "down");
    await_heartbeats(&cluster, 2);
    assert_eq!(cluster.await_allocs("web", "unknown", 1)[0]["ID"], original);
    heal(&cluster, &["agent-1"]);
    assert_only_the_original(&cluster, &original);
}

#[test]
fn keep_original_stops_the_replacement_when_the_node_returns() {
    let (cluster, original, _) =
        web_on_the_first("disconnect {\n lost_after = \"1h\"\n reconcile = \"keep_original\"\n }");
    cut_off(&cluster, &["agent-1"]);
    cluster.await_allocs("web", "unknown", 1);
    let pids = await_starts(&cluster, WEB, 2);
    heal(&cluster, &["agent-1"]);
    assert_eq!(cluster.await_allocs("web", "complete", 1)[0]["NodeName"], "agent-2");
    assert_eq!(cluster.await_allocs("web", "running", 1)[0]["ID"], original);
    assert!(is_alive(pids[0]) && !is_alive(pids[1]));
}

const THREE: [&str; 3] = ["agent-1", "agent-2", "agent-3"];

#[test]
fn the_brake_holds_verdicts_on_a_silent_fleet_until_it_is_back() {
    let cluster = cluster(3);
    cluster.submit(&witness(&cluster, "web", "service", "count = 3", SMALL));
    cluster.await_allocs("web", "running", 3);
    let brake = || cluster.api().get("/v1/drayman/membership")["Brake"].clone();
    cut_off(&cluster, &THREE);
    wait_until("the brake", || brake()["Silent"] == 3);
    wait_until("its gauge", || cluster.metric("heartbeater", "drayman_heartbeat_brake_engaged") == 1.0);

    heal(&cluster, &THREE);
    wait_until("its release", || brake().is_null());
    assert_no_verdict(&cluster);
    assert_eq!(cluster.events_of_type("BrakeEngaged").len(), 1);
}

#[test]
fn a_fleet_that_stays_silent_is_down_after_the_hold() {
    let cluster = Cluster::new(DRAYMAN, "server {\n heartbeat_brake {\n hold = \"1s\"\n }\n }").with_agents(3);
    cut_off(&cluster, &THREE);
    THREE.iter().for_each(|agent| _ = cluster.await_node(agent, "down"));
    let kinds: Vec<_> = cluster.events().into_iter().map(|event| event["type"].clone()).collect();
    let last = &kinds[kinds.iter().position(|kind| kind == "BrakeEngaged").unwrap()..];
    assert_eq!(last, ["BrakeEngaged", "BrakeReleased", "NodeDown", "NodeDown", "NodeDown"]);
}
