//! The gateway's index of the history is a cache: whatever becomes of it, the answers are those of the log.

use std::{
    fs,
    io::{BufRead, BufReader},
};

use drayman_harness::{Cluster, SERVICES, shell_job, wait_until};
use serde_json::{Value, json};

use crate::cluster;

const INDEX: &str = "gateway/gateway.history";

fn log(cluster: &Cluster, query: &str) -> Vec<Value> {
    let answer = cluster.api().send("GET", &format!("/v1/drayman/log?{query}"), "");
    assert_eq!(answer.status, 200, "{query}: {}", answer.body);
    answer.body.lines().filter(|line| !line.is_empty()).map(|line| line.parse().unwrap()).collect()
}

/// The lines, less those that only keep the connection alive.
fn follow(cluster: &Cluster, query: &str) -> impl Iterator<Item = std::io::Result<Value>> + use<> {
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(std::time::Duration::from_secs(60)));
    let url = format!("http://{}/v1/drayman/log?follow=true&{query}", cluster.http_address());
    let body = ureq::Agent::from(config.build()).get(url).call().unwrap().into_body();
    let lines = BufReader::new(body.into_reader()).lines().filter(|line| !line.as_ref().is_ok_and(String::is_empty));
    lines.map(|line| line.map(|line| line.parse().unwrap()))
}

fn node(cluster: &Cluster) -> String {
    cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned()
}

fn set_meta(cluster: &Cluster, meta: Value) {
    let path = format!("/v1/client/metadata?node_id={}", node(cluster));
    cluster.api().send("POST", &path, &json!({"Meta": meta}).to_string()).json();
}

/// Sets and unsets enough to finish one of the index's files, which take 8 MiB of events. Little of it compresses.
fn fill_a_file(cluster: &Cluster) {
    for _ in 0..45 {
        let noise = || (0..110).map(|_| drayman_bus::random_id::<drayman_events::NodeId>().to_string()).collect();
        set_meta(cluster, (0..50).map(|key| (format!("key{key}"), Value::String(noise()))).collect());
    }
    set_meta(cluster, (0..50).map(|key| (format!("key{key}"), Value::Null)).collect());
}

fn restart_gateway(cluster: &mut Cluster, meanwhile: impl FnOnce(&Cluster)) {
    cluster.kill("gateway");
    meanwhile(cluster);
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
}

fn index_bytes(cluster: &Cluster) -> u64 {
    fs::read_dir(cluster.path(INDEX)).unwrap().filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
}

fn damage_first_file(cluster: &Cluster) {
    let file = fs::File::options().write(true).open(cluster.path(INDEX).join("1.pack")).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&file, b"not what was here", 100).unwrap();
}

#[test]
fn a_killed_gateway_resumes_its_index_and_builds_a_lost_or_damaged_one_again() {
    let mut cluster = cluster(1);
    fill_a_file(&cluster);
    let resumed = |cluster: &Cluster| cluster.metric("gateway", "drayman_history_resumed_index") > 0.0;
    let (before, query) = (cluster.events(), |count: usize| format!("to={count}"));

    restart_gateway(&mut cluster, |_| {});
    assert!(log(&cluster, &query(before.len())) == before && resumed(&cluster));
    restart_gateway(&mut cluster, damage_first_file);
    assert!(log(&cluster, &query(before.len())) == before && !resumed(&cluster));
    restart_gateway(&mut cluster, |cluster| fs::remove_dir_all(cluster.path(INDEX)).unwrap());
    assert!(log(&cluster, &query(before.len())) == before && !resumed(&cluster));

    damage_first_file(&cluster);
    let first = cluster.api().try_send("GET", "/v1/drayman/log?to=3", &[], "");
    assert!(first.is_none_or(|answer| answer.status == 503), "damage must not pass for an answer");
    assert_eq!(log(&cluster, "to=3"), before[..3]);
}

#[test]
fn what_has_expired_leaves_the_index_and_the_answers_are_a_fresh_gateways() {
    let mut cluster = cluster(1);
    cluster.drayman(&["node", "eligibility", "-disable", "agent-1"]).ok();
    fill_a_file(&cluster);
    let before = cluster.events();
    cluster.drayman(&["log", "compact"]).ok();
    restart_gateway(&mut cluster, |cluster| fs::remove_dir_all(cluster.path(INDEX)).unwrap());
    assert!(cluster.events().starts_with(&before), "the archive is a part of the log");
    assert!(index_bytes(&cluster) > 1 << 20);

    let (audit, mut follower) = (log(&cluster, "audit=true"), follow(&cluster, "type=NodeMetaReset,JobRegistered"));
    assert_eq!(audit.iter().map(|it| &it["type"]).collect::<Vec<_>>(), ["NodeJoined", "NodeEligibilityChanged"]);
    cluster.drayman(&["log", "compact", "--retention", "0s"]).ok();
    wait_until("the index to shrink with nobody asking", || index_bytes(&cluster) < 16 << 10);
    assert_eq!(cluster.events(), audit);
    cluster.submit(&shell_job("later", "batch", "true", "", ""));
    assert_eq!(follower.next().unwrap().unwrap()["job"], "later");

    set_meta(&cluster, json!({"rack": "r7"}));
    cluster.drayman(&["log", "compact", "--retention", "0s"]).ok();
    assert_eq!(log(&cluster, "type=NodeMetaSet"), [] as [Value; 0], "expiry shows at once");

    set_meta(&cluster, json!({"rack": "r8"}));
    let query = format!("told=true&node={}", node(&cluster));
    let told = log(&cluster, &query);
    assert_eq!((told.len(), &told[2]["node_name"]), (3, &json!("agent-1")));
    restart_gateway(&mut cluster, |_| {});
    assert_eq!(log(&cluster, &query), told);

    cluster.kill("gateway");
    let address = cluster.http_address().to_string();
    let command = cluster.drayman_command(&["gateway", "--nats", &cluster.nats_url(), "--http-addr", &address]);
    let _without_data_dir = cluster.begin(command);
    wait_until("the gateway", || cluster.api().try_get("/v1/jobs").is_some());
    assert_eq!(log(&cluster, &query), told);
}

#[test]
fn a_replaced_log_ends_its_followers_and_leaves_nothing_in_the_index() {
    let mut cluster = cluster(0);
    cluster.submit(&shell_job("old", "batch", "true", "", ""));
    let mut follower = follow(&cluster, "type=JobRegistered");
    assert_eq!(follower.next().unwrap().unwrap()["job"], "old");
    cluster.drayman(&["log", "export", "backup"]).ok();
    cluster.submit(&shell_job("undone", "batch", "true", "", ""));
    assert_eq!(follower.next().unwrap().unwrap()["job"], "undone");

    cluster.drayman(&["log", "restore", "--replace", "backup"]).ok();
    let ending = follower.next().unwrap().unwrap();
    assert!(ending["error"].as_str().unwrap().contains("the log was restored or replaced"), "{ending}");
    assert!(follower.next().unwrap().is_err(), "the body must not end as a whole one does");
    let jobs =
        |cluster: &Cluster| log(cluster, "type=JobRegistered").iter().map(|it| it["job"].clone()).collect::<Vec<_>>();
    assert_eq!(jobs(&cluster), ["old"]);

    // An index that is on disk, and then another cluster's log.
    cluster.drayman(&["log", "compact", "--retention", "0s"]).ok();
    wait_until("the index to be stored", || cluster.path(INDEX).join("manifest").exists());
    SERVICES.iter().chain(&["nats"]).for_each(|name| cluster.kill(name));
    fs::remove_dir_all(cluster.path("nats")).unwrap();
    let cluster = cluster.with_agents(0);
    cluster.submit(&shell_job("new", "batch", "true", "", ""));
    assert_eq!((jobs(&cluster), log(&cluster, "type=LogRestored")), (vec![json!("new")], vec![]));
}

#[test]
fn the_log_is_selected_by_time_and_count_in_either_order() {
    let cluster = cluster(1);
    for round in 0..3 {
        set_meta(&cluster, (0..100).map(|key| (format!("key{key}"), json!(round.to_string()))).collect());
    }
    let sets = log(&cluster, "type=NodeMetaSet");
    let selected = |query: &str| log(&cluster, &format!("type=NodeMetaSet&{query}"));
    let reversed = |events: &[Value]| events.iter().rev().cloned().collect::<Vec<_>>();
    let second = sets[100]["time"].as_str().unwrap();
    assert_eq!(sets.len(), 300);
    assert_eq!(selected("reverse=true"), reversed(&sets));
    assert_eq!(selected("reverse=true&limit=40"), reversed(&sets[260..]));
    assert_eq!(selected("limit=32&follow=true"), sets[..32]);
    assert_eq!(selected(&format!("since={second}")), sets[100..]);
    assert_eq!(selected(&format!("since={second}&until={second}&reverse=true")), reversed(&sets[100..200]));
    assert_eq!(selected(&format!("until={}&follow=true", sets[299]["time"].as_str().unwrap())), sets);
    assert_eq!(selected("since=2200-01-01T00:00:00Z"), [] as [Value; 0]);

    let told = selected("told=true&limit=1").remove(0);
    assert_eq!((&told["event"], &told["node_name"]), (&sets[0], &json!("agent-1")));
    assert!(told["sentence"].as_str().unwrap().contains("key0"), "{told}");

    let mut follower = follow(&cluster, &format!("type=NodeMetaSet&limit=1&since={}", drayman_bus::now()));
    set_meta(&cluster, json!({"late": "yes", "later": "yes"}));
    assert_eq!(follower.by_ref().map(|line| line.unwrap()["key"].clone()).collect::<Vec<_>>(), ["late"]);

    for (query, complaint) in [
        ("reverse=true&follow=true", "cannot be combined"),
        ("limit=0", "\"limit\" is invalid"),
        ("since=yesterday", "not an RFC 3339 time"),
        ("since=2027-01-02T00:00:00Z&until=2027-01-01T00:00:00Z", "is after until"),
    ] {
        let answer = cluster.api().send("GET", &format!("/v1/drayman/log?{query}"), "");
        assert!(answer.status == 400 && answer.body.contains(complaint), "{answer:?}");
    }
}
