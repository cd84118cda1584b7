//! Reloading, the health command, removal, and silence.

use std::fs;

use drayman_harness::{Signal, is_alive};
use serde_json::json;

use super::*;
use crate::workload::{await_starts, witness};

fn apply_meta(cluster: &Cluster, node: &str, meta: Value) -> Value {
    cluster.api().send("POST", "/v1/client/metadata", &json!({"NodeID": node, "Meta": meta}).to_string()).json()
}

fn with_meta(pairs: &str) -> String {
    format!("client {{\nmeta {{\n{pairs}\n}}\n}}")
}

#[test]
fn sighup_reloads_static_metadata_and_a_kept_null_goes_with_its_key() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent(AGENT, &with_meta("rack = \"r1\"\nzone = \"a\""));
    assert_eq!(apply_meta(&cluster, &node, json!({"rack": null}))["Dynamic"], json!({"rack": null}));

    cluster.configure_agent(AGENT, "client { meta = ");
    cluster.process(AGENT).signal(Signal::HUP);
    await_said(&cluster, AGENT, "nothing has changed");
    assert!(cluster.process(AGENT).stderr().contains("agent-1.hcl"));
    only_event(&cluster, "NodeRegistered");

    cluster.configure_agent(AGENT, &format!("datacenter = \"moved\"\n{}", with_meta("zone = \"b\"")));
    cluster.process(AGENT).signal(Signal::HUP);
    assert_eq!(await_field(&cluster, &node, "Meta", json!({"zone": "b"}))["Datacenter"], "dc1");
    assert_eq!(cluster.api().get(&format!("/v1/client/metadata?node_id={node}"))["Dynamic"], json!({}));
    await_said(&cluster, AGENT, "`datacenter` has changed");
}

#[test]
fn sighup_does_not_end_an_agent_that_is_still_reading_its_configuration() {
    let mut cluster = cluster(0);
    cluster.configure_agent(AGENT, "");
    let config = cluster.read("agent-1.hcl");
    fs::remove_file(cluster.path("agent-1.hcl")).unwrap();
    cluster.begin(cluster.command("mkfifo", &["agent-1.hcl"])).wait().ok();
    cluster.start(AGENT);
    // Opening a pipe waits for its reader.
    let mut pipe = fs::File::options().write(true).open(cluster.path("agent-1.hcl")).unwrap();
    cluster.process(AGENT).signal(Signal::HUP);
    fs::rename(cluster.write("plain.hcl", &config), cluster.path("agent-1.hcl")).unwrap();
    std::io::Write::write_all(&mut pipe, config.as_bytes()).unwrap();
    drop(pipe);
    await_said(&cluster, AGENT, "reloaded");
    cluster.await_node(AGENT, "ready");
}

#[test]
fn a_task_gets_dynamic_metadata_even_when_a_new_agent_restarts_it_without_nats() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent(AGENT, &with_meta("rack = \"static\""));
    apply_meta(&cluster, &node, json!({"rack": "dynamic"}));
    let script = format!("echo $RACK >> $TMPDIR/racks; [ -e $TMPDIR/go ] && exit 0; {AWAIT_GO}; exit 7");
    cluster.submit(&shell_job(
        "job",
        "batch",
        &script,
        "restart { delay = \"10ms\" }",
        "env { RACK = \"${meta.rack}\" }",
    ));
    wait_until("the first run", || cluster.read("racks").ends_with('\n'));
    cluster.kill("nats");
    cluster.kill(AGENT);
    cluster.start(AGENT);
    cluster.write("go", "");
    await_said(&cluster, AGENT, "task ended");
    assert_eq!(cluster.read("racks"), "dynamic\ndynamic\n");
}

fn checking(script: &str, timeout: &str) -> String {
    let terms = format!("interval = \"50ms\"\ntimeout = {timeout:?}\nfailures = 2");
    format!("client {{\nhealth_check {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", {script:?}]\n{terms}\n}}\n}}")
}

#[test]
fn a_failing_health_command_closes_the_node_until_it_passes_or_is_no_longer_configured() {
    let mut cluster = cluster(0);
    let script = "[ -e $TMPDIR/broken ] || exit 0; echo disk is full >&2; seq 100000; exit 3";
    let node = cluster.add_agent(AGENT, &checking(script, "1m"));
    cluster.write("broken", "");
    let closed = await_field(&cluster, &node, "SchedulingEligibility", "ineligible");
    let problem = closed["HealthProblem"].as_str().unwrap();
    assert!(problem.contains("3): disk is full 1 2") && problem.len() < 1024, "{problem}");
    fs::remove_file(cluster.path("broken")).unwrap();
    await_field(&cluster, &node, "SchedulingEligibility", "eligible");

    cluster.write("broken", "");
    await_field(&cluster, &node, "SchedulingEligibility", "ineligible");
    cluster.end_with(AGENT, Signal::TERM).ok();
    cluster.add_agent(AGENT, "");
    await_field(&cluster, &node, "SchedulingEligibility", "eligible");
    assert_eq!(cluster.events_of_type("NodeHealthChanged").len(), 4);
}

#[test]
fn a_health_command_that_hangs_fails_and_is_killed_with_its_children() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent(AGENT, &checking("sleep 600 & echo $! >> $TMPDIR/pids; wait", "200ms"));
    let closed = await_field(&cluster, &node, "SchedulingEligibility", "ineligible");
    assert!(closed["HealthProblem"].as_str().unwrap().contains("did not finish within 200ms"), "{closed}");
    wait_until("a child", || cluster.read("pids").contains('\n'));
    cluster.end_with(AGENT, Signal::TERM).ok();
    wait_until("every child to end", || !cluster.read("pids").lines().any(|pid| is_alive(pid.parse().unwrap())));
}

#[test]
fn a_purged_node_registers_again_but_a_removed_one_says_so_once_and_waits_to_be_readmitted() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent(AGENT, "");
    cluster.api().send("PUT", &format!("/v1/node/{node}/purge"), "").json();
    await_field(&cluster, &node, "Status", "ready");
    assert_eq!(cluster.events_of_type("NodeRegistered").len(), 2);

    cluster.submit(&witness(&cluster, "web", "service", "", ""));
    await_starts(&cluster, "web.main[0]", 1);
    cluster.api().send("DELETE", &format!("/v1/nodes/{node}?force=true&reason=retired"), "").json();
    cluster.await_allocs("web", "complete", 1);
    await_field(&cluster, &node, "Status", "removed");
    cluster.api().send("POST", &format!("/v1/nodes/{node}"), "").json();
    await_starts(&cluster, "web.main[0]", 2);

    let said = cluster.process(AGENT).stderr();
    assert_eq!(["was removed (\"retired\")", "was readmitted"].map(|words| said.matches(words).count()), [1, 1]);
    assert_eq!(cluster.events_of_type("NodeRegistered").len(), 2);
}

#[test]
fn an_agent_that_the_discovery_source_does_not_list_says_so() {
    let mut cluster = Cluster::new(crate::DRAYMAN, "server {\ndiscovery {\nnodes = [\"other\"]\n}\n}").with_agents(0);
    cluster.configure_agent(AGENT, "");
    cluster.start(AGENT);
    await_said(&cluster, AGENT, "does not list this node");
}

#[test]
fn work_that_the_cluster_collected_with_its_node_is_stopped_when_the_agent_returns() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent(AGENT, "");
    run_once(&cluster, "service", "echo $$ > $TMPDIR/pid; exec sleep 600", "");
    let pid = await_pids(&cluster, "pid", 1)[0];
    await_alloc(&cluster, "running");
    cluster.kill(AGENT);
    cluster.api().send("PUT", &format!("/v1/node/{node}/purge"), "").json();
    await_alloc(&cluster, "lost");
    stop_job(&cluster);
    wait_until("the allocation to be collected", || {
        cluster.api().send("PUT", "/v1/system/gc", "");
        !cluster.events_of_type("AllocCollected").is_empty()
    });
    assert!(is_alive(pid));
    cluster.start(AGENT);
    wait_until("the task to end", || !is_alive(pid));
    await_said(&cluster, AGENT, "has forgotten allocation");
}

#[test]
fn only_work_with_stop_on_client_after_stops_when_the_cluster_is_out_of_reach() {
    let mut cluster = cluster(1);
    let [shy, bold] = [("shy", "disconnect { stop_on_client_after = \"5s\" }"), ("bold", "")].map(|(job, group)| {
        cluster.submit(&witness(&cluster, job, "service", group, ""));
        await_starts(&cluster, &format!("{job}.main[0]"), 1)[0]
    });
    cluster.kill("nats");
    wait_until("the task to end", || !is_alive(shy));
    assert!(is_alive(bold));
    cluster.start("nats");
    cluster.await_allocs("shy", "complete", 1);
    assert_eq!(only_event(&cluster, "TaskStopping")["why"], "disconnected");
    await_starts(&cluster, "shy.main[0]", 2);
}
