//! Membership that follows a discovery source.

use std::fs;

use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_harness::{Api, Cluster, is_alive, tool, wait_until};
use serde_json::{Value, json};

use crate::{
    DRAYMAN,
    workload::{SMALL, await_starts, witness},
};

const BOTH: &[&str] = &["agent-1", "agent-2"];
const FILE: &str = "file = \"nodes\"";
const COMMAND: &str = "command = \"/bin/cat\"\n args = [\"nodes\"]";

fn config(source: &str) -> String {
    format!("server {{\n heartbeat_grace = \"5m\"\n discovery {{\n interval = \"200ms\"\n {source}\n }}\n }}")
}

fn write_list(cluster: &mut Cluster, names: &[&str]) {
    let next = cluster.write("nodes.next", format!("\u{feff}# the fleet\r\n{}\r\n", names.join("\r\n")));
    fs::rename(next, cluster.path("nodes")).unwrap();
}

fn discovery(cluster: &Cluster) -> Value {
    cluster.api().get("/v1/drayman/membership")["Discovery"].clone()
}

/// Two agents, once the source's list of them is recorded.
fn with_both_listed(cluster: Cluster) -> Cluster {
    let cluster = cluster.with_agents(2);
    wait_until("the first list", || discovery(&cluster)["Listed"] == json!(BOTH));
    cluster
}

fn following(source: &str) -> Cluster {
    let mut cluster = Cluster::new(DRAYMAN, &config(source));
    write_list(&mut cluster, BOTH);
    with_both_listed(cluster)
}

fn await_more(cluster: &Cluster, metric: &str) {
    let goal = cluster.metric("heartbeater", metric) + 4.0;
    wait_until(metric, || cluster.metric("heartbeater", metric) >= goal);
}

fn restart_heartbeater(cluster: &mut Cluster, config: &str) {
    cluster.kill("heartbeater");
    cluster.write("cluster.hcl", config);
    cluster.start("heartbeater");
}

fn drains_leaves_and_returns(cluster: &mut Cluster, mut list: impl FnMut(&mut Cluster, &[&str])) {
    cluster.submit(&witness(cluster, "web", "service", "migrate { min_healthy_time = \"100ms\" }", SMALL));
    let original = cluster.await_allocs("web", "running", 1).remove(0);
    let pid = await_starts(cluster, "web.main[0]", 1)[0];
    let (host, other) = if original["NodeName"] == BOTH[0] { (BOTH[0], BOTH[1]) } else { (BOTH[1], BOTH[0]) };

    list(cluster, &[other]);
    assert_eq!(cluster.await_node(host, "left")["LastDrain"]["Status"], "complete");
    assert_eq!(cluster.await_allocs("web", "complete", 1)[0]["ID"], original["ID"]);
    assert_eq!(cluster.await_allocs("web", "running", 1)[0]["NodeName"], other);
    assert!(!is_alive(pid));

    list(cluster, BOTH);
    assert_eq!(cluster.await_node(host, "ready")["SchedulingEligibility"], "eligible");
    await_more(cluster, "drayman_discovery_fetches_total");
    assert_eq!(cluster.events_of_type("DiscoveryChanged").len(), 3);
}

#[test]
fn membership_follows_a_static_list() {
    let listing = |names: &[&str]| config(&format!("nodes = {names:?}"));
    let mut cluster = with_both_listed(Cluster::new(DRAYMAN, &listing(BOTH)));
    drains_leaves_and_returns(&mut cluster, |cluster, names| restart_heartbeater(cluster, &listing(names)));
}

#[test]
fn membership_follows_a_file() {
    drains_leaves_and_returns(&mut following(FILE), write_list);
}

#[test]
fn membership_follows_a_command() {
    drains_leaves_and_returns(&mut following(COMMAND), write_list);
}

#[test]
fn membership_follows_leases_in_etcd_and_outlasts_its_death() {
    let mut cluster = Cluster::new(DRAYMAN, "");
    let [absent, client, peer] = [2378, 2379, 2380].map(|port| format!("http://{}", cluster.address(port)));
    let args = [
        "--data-dir=etcd",
        &format!("--listen-client-urls={client}"),
        &format!("--advertise-client-urls={client}"),
        &format!("--listen-peer-urls={peer}"),
        &format!("--initial-advertise-peer-urls={peer}"),
        &format!("--initial-cluster=default={peer}"),
    ];
    let mut command = cluster.command(tool("DRAYMAN_TEST_ETCD", "etcd"), &args);
    command.env_clear();
    let (server, etcd) = (cluster.spawn("etcd", command), Api::new(cluster.address(2379)));
    wait_until("etcd", || etcd.try_get("/health").is_some());
    let call = |path: &str, body: Value| etcd.send("POST", &format!("/v3/{path}"), &body.to_string()).json();
    let put = |key: &str, seconds: u32| {
        let lease = call("lease/grant", json!({"TTL": seconds}))["ID"].clone();
        call("kv/put", json!({"key": BASE64_STANDARD.encode(key), "lease": lease}));
    };
    // A name that is no longer wanted gets a short lease, which nobody renews.
    let list = |_: &mut Cluster, names: &[&str]| {
        BOTH.iter().for_each(|name| put(&format!("/fleet/{name}"), if names.contains(name) { 3600 } else { 1 }));
    };
    put("/fleet0", 3600);
    list(&mut cluster, BOTH);
    cluster.write(
        "cluster.hcl",
        config(&format!("etcd {{\n endpoints = {:?}\n prefix = \"/fleet/\"\n }}", [absent, client])),
    );
    let mut cluster = with_both_listed(cluster);
    drains_leaves_and_returns(&mut cluster, list);

    drop(server);
    await_more(&cluster, "drayman_discovery_failures_total");
    assert_eq!(discovery(&cluster)["Listed"], json!(BOTH));
}

#[test]
fn a_failed_fetch_changes_nothing_and_is_logged_once() {
    let mut cluster = following(COMMAND);
    let before = cluster.events().len();
    fs::remove_file(cluster.path("nodes")).unwrap();
    await_more(&cluster, "drayman_discovery_failures_total");
    assert_eq!(cluster.events().len(), before);
    let log = cluster.process("heartbeater").stderr();
    assert_eq!(log.matches("ended with exit status: 1").count(), 1, "{log}");

    write_list(&mut cluster, &["agent-1"]);
    cluster.await_node("agent-2", "left");
}

#[test]
fn a_fetch_that_hangs_delays_no_heartbeat() {
    let source = "command = \"/bin/sh\"\n args = [\"-c\", \"touch asked; sleep 600\"]\n timeout = \"10m\"";
    let cluster = Cluster::new(DRAYMAN, &config(source)).with_agents(1);
    wait_until("the fetch", || cluster.path("asked").exists());
    await_more(&cluster, "drayman_heartbeats_total");
}

#[test]
fn a_list_that_drops_most_members_is_held_until_it_is_accepted() {
    let mut cluster = following(FILE);
    write_list(&mut cluster, &["agent-9"]);
    wait_until("the list to be held", || discovery(&cluster)["Held"]["WouldLeave"] == 2);
    wait_until("its gauge", || cluster.metric("heartbeater", "drayman_discovery_held") == 1.0);
    await_more(&cluster, "drayman_discovery_fetches_total");
    assert!(cluster.process("heartbeater").stderr().contains("would drop 2 of 2 members"));
    assert_eq!(cluster.events_of_type("DiscoveryHeld").len(), 1);
    BOTH.iter().for_each(|name| assert_eq!(cluster.await_node(name, "ready")["SchedulingEligibility"], "eligible"));

    assert_eq!(cluster.api().send("PUT", "/v1/drayman/membership/accept", "").status, 200);
    BOTH.iter().for_each(|name| _ = cluster.await_node(name, "left"));
}

#[test]
fn an_unlisted_agent_gets_no_work_until_discovery_is_turned_off() {
    let mut cluster = following(FILE);
    cluster.configure_agent("agent-3", "");
    cluster.start("agent-3");
    cluster.await_node("agent-3", "left");
    cluster.submit(&witness(&cluster, "everywhere", "system", "", SMALL));
    cluster.await_allocs("everywhere", "running", 2);
    await_more(&cluster, "drayman_heartbeats_total");
    assert_eq!(cluster.api().list("/v1/job/everywhere/allocations").len(), 2);

    restart_heartbeater(&mut cluster, "server { heartbeat_grace = \"5m\" }");
    cluster.await_allocs("everywhere", "running", 3);
    assert_eq!(discovery(&cluster), Value::Null);
}

#[test]
fn a_removed_node_stays_out_although_it_is_listed() {
    let mut cluster = following(FILE);
    let id = cluster.api().send("DELETE", "/v1/nodes/agent-2", "").json()["ID"].as_str().unwrap().to_owned();
    for names in [&["agent-1"], BOTH] {
        write_list(&mut cluster, names);
        wait_until("the list", || discovery(&cluster)["Listed"] == json!(names));
    }
    cluster.kill("agent-2");
    cluster.start("agent-2");
    cluster.submit(&witness(&cluster, "everywhere", "system", "", SMALL));
    await_more(&cluster, "drayman_heartbeats_total");
    assert_eq!(cluster.await_allocs("everywhere", "running", 1)[0]["NodeName"], "agent-1");
    assert_eq!(cluster.api().get(&format!("/v1/node/{id}"))["Status"], "removed");

    cluster.api().send("POST", "/v1/nodes/agent-2", "").json();
    cluster.await_allocs("everywhere", "running", 2);
}
