//! The commands about nodes, but for drains.

use drayman_harness::{Cluster, Sandbox, is_alive, wait_until};
use serde_json::json;

use crate::{
    DRAYMAN,
    cli::{assert_exits, assert_has, await_output, begin, drayman, write_job},
    cluster,
    workload::{await_starts, witness},
};

#[test]
fn flags_that_cannot_go_together_are_refused_before_anything_is_sent() {
    let sandbox = Sandbox::new(DRAYMAN);
    for (line, complaint) in [
        ("node drain a", "--enable"),
        ("node drain -enable -disable a", "cannot be used with"),
        ("node drain -enable -force -deadline 5m a", "cannot be used with"),
        ("node drain -enable -deadline 0 a", "--force and --no-deadline"),
        ("node drain -enable -deadline 5 a", "is not a duration"),
        ("node drain -enable -meta ticket a", "is not KEY=VALUE"),
        ("node drain -enable -monitr a", "--monitor"),
        ("node drain -disable -force a", "go with --enable"),
        ("node eligibility a", "--enable"),
        ("node health -healthy -reason fine a", "cannot be used with"),
        ("node meta apply a", "nothing to change"),
        ("node meta apply a=1 b", "\"b\" is not KEY=VALUE"),
        ("node meta apply -unset a,b a=1", "\"a\" is given twice"),
    ] {
        assert_exits(&drayman(&sandbox, line), 1, &[complaint]);
    }
}

#[test]
fn metadata_is_set_unset_and_reset_and_running_work_shows_what_it_no_longer_meets() {
    let mut cluster = cluster(0);
    let id = cluster.add_agent("agent-1", "client {\n meta {\n role = \"edge\"\n rack = \"r1\"\n}\n}");
    let on_edge = "constraint {\n attribute = \"${meta.role}\"\n value = \"edge\"\n}";
    cluster.submit(&witness(&cluster, "proxy", "service", on_edge, ""));
    let alloc = cluster.await_allocs("proxy", "running", 1)[0]["ID"].as_str().unwrap().to_owned();

    let applied = drayman(&cluster, "node meta apply -unset rack role=core note=a=\x1b[2J").ok();
    assert_has(&applied, &["note a=\\u{1b}[2J dynamic", "rack - unset", "role core dynamic, over static \"edge\""]);
    assert_has(&drayman(&cluster, "job status proxy").ok(), &["Violations", "${meta.role} = edge"]);
    assert_has(&drayman(&cluster, &format!("alloc status {alloc}")).ok(), &["Violation =", "${meta.role} = edge"]);
    assert_exits(&drayman(&cluster, "node meta apply good=1 9bad=2"), 1, &["\"9bad\" is not a metadata key"]);

    cluster.add_agent("agent-2", "");
    assert_exits(&drayman(&cluster, "node meta read"), 1, &["choose one with --node-id", "agent-2"]);
    drayman(&cluster, "node meta apply agent-1 --reset role --unset note").ok();
    assert_has(&drayman(&cluster, "node meta read --node agent-1").ok(), &["role edge static"]);
    assert_eq!(
        drayman(&cluster, &format!("node meta read -json -node-id {id:.8}")).json()["Dynamic"],
        json!({"rack": null})
    );
    assert!(!drayman(&cluster, "job status proxy").ok().contains("Violations"));
    let log = drayman(&cluster, "log --node agent-1").ok();
    assert_has(
        &log,
        &["agent-1 was given the metadata role = core", "rack of node agent-1 was unset", "hiding its static value"],
    );
}

#[test]
fn a_removed_node_is_drained_listed_readmitted_and_purged_by_name() {
    let mut cluster = cluster(1);
    cluster.submit(&witness(&cluster, "web", "service", "", ""));
    let pid = await_starts(&cluster, "web.main[0]", 1)[0];
    cluster.add_agent("agent-2", "");

    let removed = drayman(&cluster, "node remove -deadline 5m -reason retired agent-1").ok();
    assert!(!is_alive(pid));
    assert_has(&removed, &["runs on agent-2", "is removed: 1 allocation moved"]);
    assert!(!drayman(&cluster, "node status").ok().contains("agent-1"));
    assert_has(&drayman(&cluster, "node status -removed").ok(), &["agent-1", "ago operator", "retired"]);
    assert_has(&drayman(&cluster, "node status agent-1").ok(), &["Status = removed", "retired"]);
    assert_has(
        &drayman(&cluster, "log --node agent-1").ok(),
        &["agent-1 was removed by an anonymous operator", "retired"],
    );
    assert_exits(&drayman(&cluster, "node eligibility -enable agent-1"), 1, &["readmit it first"]);

    assert_has(&drayman(&cluster, "node readmit agent-1").ok(), &["is readmitted"]);
    let id = cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned();
    cluster.kill("agent-1");
    assert_eq!(drayman(&cluster, "node purge -json agent-1").json()["outcome"], "purged");
    assert_exits(&drayman(&cluster, "node status agent-1"), 1, &["no node is named"]);
    assert_has(&drayman(&cluster, &format!("log --node {id}")).ok(), &["NodePurged Node agent-1 was forgotten"]);
}

#[test]
fn a_name_that_two_nodes_share_serves_for_reading_but_not_for_writing() {
    let mut cluster = cluster(1);
    drayman(&cluster, "node remove -force -detach agent-1").ok();
    cluster.kill("agent-1");
    std::fs::remove_dir_all(cluster.path("agent-1")).unwrap();
    let new = cluster.add_agent("agent-1", "");

    assert_eq!(drayman(&cluster, "node status -json agent-1").json()["ID"], new);
    assert_exits(&drayman(&cluster, "node drain -enable agent-1"), 1, &["give the ID of one", &new, "removed"]);
    assert_has(&drayman(&cluster, &format!("node eligibility -disable {new:.8}")).ok(), &["marked ineligible"]);
}

#[test]
fn an_outside_verdict_holds_a_node_down_until_it_is_lifted() {
    let cluster = cluster(1);
    assert_has(&drayman(&cluster, "node health -unhealthy -reason overheating agent-1").ok(), &["is held down"]);
    assert_has(&drayman(&cluster, "node status").ok(), &["eligible down", "overheating"]);
    assert_has(&drayman(&cluster, "node status agent-1").ok(), &["Liveness = down, held"]);
    assert_has(&drayman(&cluster, "node eligibility -enable agent-1").ok(), &["no new work, because it is down"]);
    assert_has(&drayman(&cluster, "node health -healthy agent-1").ok(), &["no longer held down"]);
    cluster.await_node("agent-1", "ready");
}

#[test]
fn unknown_allocations_are_shown_and_no_command_hangs_on_them() {
    let mut cluster = cluster(1);
    let patient = "disconnect {\n lost_after = \"1h\"\n replace = false\n}";
    write_job(&cluster, "web", "service", "await never", patient);
    write_job(&cluster, "report", "batch", "await never", patient);
    drayman(&cluster, "job run web.hcl").ok();
    let waiting = begin(&cluster, "job run --wait report.hcl");
    await_output(&waiting, "task main started");

    cluster.kill("agent-1");
    let id = cluster.await_allocs("web", "unknown", 1)[0]["ID"].as_str().unwrap().to_owned();
    assert_has(&drayman(&cluster, "node status").ok(), &["disconnected"]);
    assert_has(&drayman(&cluster, "job status web").ok(), &["main 0 0 0 0 0 0 1", "run unknown"]);
    assert_has(&drayman(&cluster, &format!("alloc status {id}")).ok(), &["Status = unknown (its node is out of reach"]);
    assert_exits(&drayman(&cluster, "job run web.hcl"), 1, &["is unknown, because its node is out of reach"]);
    assert_exits(&waiting.wait(), 1, &["is unknown"]);
    assert_exits(&drayman(&cluster, "job stop web"), 0, &["may still run on agent-1"]);
    assert_exits(&drayman(&cluster, "node remove agent-1"), 0, &["report.main[0] may still run there"]);
}

#[test]
fn a_held_discovery_list_is_shown_warned_of_and_accepted() {
    let mut cluster = Cluster::new(DRAYMAN, "").with_agents(1);
    assert_has(&drayman(&cluster, "node discovery").ok(), &["agents register themselves"]);
    assert_exits(&drayman(&cluster, "node discovery -accept"), 1, &["no discovery result is being held"]);
    cluster.kill("heartbeater");
    cluster.write("cluster.hcl", "server {\n discovery {\n nodes = [\"spare\"]\n}\n}");
    cluster.start("heartbeater");

    wait_until("the list to be held", || !cluster.events_of_type("DiscoveryHeld").is_empty());
    assert_exits(&drayman(&cluster, "node status"), 0, &["discovery is holding a list that would drop 1 of 1 member"]);
    assert_has(&drayman(&cluster, "node discovery").ok(), &["--accept applies it", "Held list\nspare"]);
    assert_has(&drayman(&cluster, "node discovery --accept").ok(), &["Listed, but not registered\nspare"]);
    cluster.await_node("agent-1", "left");
    let list = drayman(&cluster, "node status");
    assert_eq!(list.stderr, "");
    assert_has(&list.ok(), &["ineligible left", "discovery source"]);
    assert_has(&drayman(&cluster, "log").ok(), &["adds spare; not applied, because 1 of 1 members would leave"]);
}

#[test]
fn the_list_of_nodes_warns_while_the_brake_is_on() {
    let mut cluster = cluster(3);
    (1..=3).for_each(|number| cluster.kill(&format!("agent-{number}")));
    wait_until("the brake", || !cluster.events_of_type("BrakeEngaged").is_empty());
    assert_exits(&drayman(&cluster, "node status"), 0, &["the brake is on", "of 3 nodes fell silent"]);
}

#[test]
fn system_gc_collects_finished_work() {
    let cluster = cluster(1);
    write_job(&cluster, "done", "batch", "true", "");
    drayman(&cluster, "job run --wait done.hcl").ok();
    wait_until("the last evaluation", || cluster.api().get("/v1/job/done")["Status"] == "dead");
    drayman(&cluster, "system gc").ok();
    assert_eq!(drayman(&cluster, "job status").ok(), "No jobs\n");
}

#[test]
fn a_bad_threshold_stops_the_agent_with_its_line() {
    let sandbox = Sandbox::new(DRAYMAN);
    let eviction = "eviction {\nhard = { \"memory.available\" = \"100MB\" }\n}";
    sandbox.write("bad.hcl", format!("data_dir = {:?}\nclient {{\n{eviction}\n}}", sandbox.path("data")));
    let refused = drayman(&sandbox, &format!("agent --config bad.hcl --nats {}", sandbox.nats_url()));
    assert_exits(&refused, 1, &["bad.hcl:4:", "must be a quantity such as \"100Mi\""]);
    assert!(!sandbox.path("data").exists());
}

#[test]
fn pressure_shows_on_the_node_and_on_the_work_that_waits_for_it() {
    let mut cluster = cluster(0);
    let id = cluster.add_agent("agent-1", "client { eviction { hard = { \"nodefs.available\" = \"1Ei\" } } }");
    let reading = || cluster.api().get(&format!("/v1/client/stats?node_id={id}"))["Signals"].is_object();
    wait_until("a clean-up", || !cluster.events_of_type("NodeReclaimed").is_empty() && reading());

    assert_has(&drayman(&cluster, "node status").ok(), &["ready under disk pressure"]);
    let parts = [
        "Pressure = nodefs.available",
        "given no work because it is under disk pressure",
        "below the hard threshold of",
        "Last clean-up = measured again",
        "Signal Available Capacity\nmemory.available",
        "raw_exec healthy",
    ];
    assert_has(&drayman(&cluster, "node status agent-1").ok(), &parts);
    assert_has(&cluster.nomad(&["node", "status", &id]).ok(), &["Eviction Node is under disk pressure"]);
    assert_has(&drayman(&cluster, "log").ok(), &["agent-1 came under disk pressure", "so nothing is evicted"]);

    write_job(&cluster, "web", "service", "await never", "");
    let (run, excluded) = (drayman(&cluster, "job run web.hcl"), "1 node excluded: node is under disk pressure");
    assert_eq!(run.code, Some(2));
    assert_has(&(run.stdout + &run.stderr), &[excluded]);
    assert_has(&drayman(&cluster, "job status web").ok(), &[excluded]);
}
