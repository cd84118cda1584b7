//! What survives the death of a process, or the loss of its files.

use std::fs;

use drayman_harness::{Cluster, SERVICES, Signal, needs_root, shell_job, wait_until};
use serde_json::Value;

use crate::{
    DRAYMAN, cluster,
    nats::Nats,
    workload::{SMALL, Submitter, assert_nothing_restarted, await_starts, witness},
};

#[test]
fn killing_any_one_process_loses_no_acknowledged_job_and_restarts_no_task() {
    let mut cluster = cluster(3);
    cluster.submit(&witness(&cluster, "steady", "service", "count = 3", SMALL));
    cluster.await_allocs("steady", "running", 3);
    let submitter = Submitter::start(&cluster);
    for victim in SERVICES.iter().chain(&["nats", "agent-1", "agent-2", "agent-3"]) {
        submitter.interrupted_by(12, || {
            cluster.kill(victim);
            cluster.start(victim);
        });
        submitter.assert_nothing_lost(&cluster);
        assert_nothing_restarted(&cluster);
    }
    for harm in ["NodeDown", "AllocLost", "AllocStopRequested", "TaskExited"] {
        assert_eq!(cluster.events_of_type(harm), [] as [Value; 0]);
    }
}

/// All that the API says of the cluster.
fn picture(cluster: &Cluster) -> Vec<Value> {
    let lists = [("nodes", "node"), ("jobs", "job"), ("allocations", "allocation"), ("evaluations", "evaluation")];
    let mut picture = Vec::new();
    for (list, one) in lists {
        for stub in cluster.api().list(&format!("/v1/{list}")) {
            picture.push(cluster.api().get(&format!("/v1/{one}/{}", stub["ID"].as_str().unwrap())));
            picture.push(stub);
        }
    }
    picture
}

#[test]
fn the_same_state_comes_back_from_checkpoints_and_without_them() {
    let mut cluster = cluster(3);
    cluster.submit(&witness(&cluster, "web", "service", "count = 4", SMALL));
    cluster.submit(&shell_job("done", "batch", "true", "", SMALL));
    cluster.submit(&shell_job("huge", "service", "true", "", "resources { memory = 100000 }"));
    cluster.await_allocs("web", "running", 4);
    cluster.await_allocs("done", "complete", 1);
    wait_until("the large job to wait", || cluster.events_of_type("EvalCompleted").len() == 3);
    let before = picture(&cluster);

    let checkpoint = |cluster: &Cluster, service: &str| cluster.path(&format!("{service}/{service}.redb"));
    type Harm = fn(std::path::PathBuf);
    let harms: [(&str, Harm); 3] = [
        ("kept", |_| {}),
        ("deleted", |file| fs::remove_file(file).unwrap()),
        ("overwritten", |file| fs::write(&file, vec![0x55; fs::metadata(&file).unwrap().len() as usize]).unwrap()),
    ];
    for (what, harm) in harms {
        for service in SERVICES {
            wait_until("a checkpoint", || cluster.metric(service, "drayman_checkpoints_total") > 0.0);
        }
        let events = cluster.events().len();
        SERVICES.iter().for_each(|service| cluster.kill(service));
        SERVICES.iter().for_each(|service| harm(checkpoint(&cluster, service)));
        SERVICES.iter().for_each(|service| cluster.start(service));
        SERVICES.iter().for_each(|service| cluster.await_health(service, "active"));

        assert_eq!(picture(&cluster), before, "with checkpoints {what}");
        assert!(
            cluster.events()[events..].iter().all(|event| event["type"] == "EpochClaimed"),
            "with checkpoints {what}"
        );
        for service in SERVICES {
            assert_eq!(
                cluster.process(service).stderr().matches("loaded the checkpoint").count(),
                1,
                "{service}, {what}"
            );
        }
    }
    cluster.submit(&witness(&cluster, "later", "service", "", SMALL));
    await_starts(&cluster, "later.main[0]", 1);
    assert_nothing_restarted(&cluster);
}

#[test]
fn a_standby_takes_over_from_a_frozen_holder_which_then_stands_by() {
    let mut cluster = cluster(1);
    let roles = ["scheduler", "relay", "heartbeater"];
    roles.iter().for_each(|role| cluster.start(&format!("{role}-2")));
    roles.iter().for_each(|role| cluster.await_health(&format!("{role}-2"), "standby"));
    roles.iter().for_each(|role| cluster.process(role).signal(Signal::STOP));
    cluster.submit(&witness(&cluster, "web", "service", "", SMALL));
    await_starts(&cluster, "web.main[0]", 1);

    roles.iter().for_each(|role| cluster.await_health(&format!("{role}-2"), "active"));
    roles.iter().for_each(|role| cluster.process(role).signal(Signal::CONT));
    roles.iter().for_each(|role| cluster.await_health(role, "standby"));
    assert_eq!(cluster.events_of_type("AllocPlaced").len(), 1);
    assert_eq!(cluster.events_of_type("NodeDown").len(), 0);
}

#[test]
fn an_agent_that_has_missed_nothing_goes_on_with_its_feed_after_a_reconnection() {
    let config = "server {\nmin_heartbeat_ttl = \"1s\"\nheartbeat_grace = \"5m\"\n}";
    let mut cluster = Cluster::new(DRAYMAN, config).with_agents(1);
    let await_heartbeats = |cluster: &Cluster| {
        let heard = || cluster.metric("heartbeater", "drayman_heartbeats_total");
        let before = heard();
        wait_until("heartbeats", || heard() > before + 3.0);
    };
    await_heartbeats(&cluster);
    let fetches = cluster.metric("agent-1", "drayman_slice_fetches_total");
    cluster.kill("nats");
    cluster.start("nats");
    await_heartbeats(&cluster);

    cluster.submit(&witness(&cluster, "after", "service", "", SMALL));
    cluster.await_allocs("after", "running", 1);
    assert_eq!(cluster.metric("agent-1", "drayman_slice_fetches_total"), fetches);
}

#[test]
fn services_start_over_on_a_wiped_nats_and_tasks_run_on() {
    let mut cluster = cluster(1);
    cluster.submit(&witness(&cluster, "old", "service", "", SMALL));
    cluster.await_allocs("old", "running", 1);
    cluster.kill("nats");
    fs::remove_dir_all(cluster.path("nats")).unwrap();
    cluster.start("nats");

    wait_until("the old job to be forgotten", || {
        cluster.api().try_get("/v1/jobs").is_some_and(|jobs| jobs == serde_json::json!([]))
    });
    cluster.await_node("agent-1", "ready");
    cluster.submit(&witness(&cluster, "new", "service", "", SMALL));
    cluster.await_allocs("new", "running", 1);
    assert_nothing_restarted(&cluster);
}

#[test]
fn a_service_stops_with_a_clear_error_when_the_log_has_lost_its_beginning() {
    let mut cluster = Cluster::new(DRAYMAN, "").with_agents(0);
    Nats::connect(&cluster).purge_before(3);
    cluster.start("scheduler-2");
    let ended = cluster.await_exit("scheduler-2");
    assert_eq!(ended.code, Some(1));
    assert!(ended.stderr.contains("the stream starts at message 3"), "{}", ended.stderr);
}

#[test]
fn every_service_starts_and_serves_on_a_disk_that_has_no_room_for_a_checkpoint() {
    if !needs_root() {
        return;
    }
    let cluster = Cluster::new(DRAYMAN, "");
    for service in SERVICES {
        let filled = fs::write(cluster.tmpfs(service, 1, 100).join("filler"), vec![0; 2 << 20]);
        assert_eq!(filled.unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    }
    let cluster = cluster.with_agents(1);
    cluster.submit(&shell_job("job", "batch", "true", "", ""));
    cluster.await_allocs("job", "complete", 1);
    assert_eq!(cluster.metric("recorder", "drayman_checkpoint_failures_total"), 1.0);
}
