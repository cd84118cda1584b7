//! `drain_on_shutdown`.

use drayman_harness::{Signal, is_alive};
use serde_json::json;

use super::*;
use crate::workload::{await_starts, witness};

fn draining(terms: &str) -> String {
    format!("leave_on_interrupt = true\nclient {{\ndrain_on_shutdown {{\n{terms}\n}}\n}}")
}

/// Runs the service `web` and the system job `logs`, with these delays. Gives their process IDs.
fn run_both(cluster: &Cluster, delays: [&str; 2]) -> [u32; 2] {
    [("web", "service", delays[0]), ("logs", "system", delays[1])].map(|(job, kind, delay)| {
        let task = format!("shutdown_delay = {delay:?}\nkill_signal = \"SIGTERM\"\nkill_timeout = \"1s\"");
        cluster.submit(&witness(cluster, job, kind, "", &task));
        cluster.await_allocs(job, "running", 1);
        await_starts(cluster, &format!("{job}.main[0]"), 1)[0]
    })
}

/// When the job's task began to stop, and when it exited.
fn stop_times(cluster: &Cluster, job: &str) -> [i64; 2] {
    ["TaskStopping", "TaskExited"]
        .map(|kind| millis(cluster.events_of_type(kind).iter().find(|event| event["job"] == job).unwrap()))
}

fn shuts_down_cleanly(mut cluster: Cluster, delays: [i64; 2]) {
    let node = cluster.add_agent(AGENT, &draining("deadline = \"2s\""));
    let pids = run_both(&cluster, [&format!("{}ms", delays[0]), &format!("{}ms", delays[1])]);
    cluster.process(AGENT).signal(Signal::INT);
    // In steps, each within the harness's patience.
    let asked = std::time::Instant::now();
    wait_until("half of the first delay", || asked.elapsed().as_millis() as i64 > delays[0] / 2);
    wait_until("the service to end", || !is_alive(pids[0]));
    let exit = cluster.await_exit(AGENT);
    assert!(exit.code == Some(0) && exit.stderr.contains("has left the cluster"), "{exit:?}");

    assert!(!is_alive(pids[1]));
    assert_eq!(await_field(&cluster, &node, "Status", "left")["LastDrain"]["Status"], "complete");
    ["web", "logs"].iter().for_each(|job| _ = cluster.await_allocs(job, "complete", 1));
    let (web, logs) = (stop_times(&cluster, "web"), stop_times(&cluster, "logs"));
    assert!(web[1] - web[0] >= delays[0] - 1 && logs[1] - logs[0] >= delays[1] - 1, "{web:?} {logs:?}");
    assert!(logs[0] >= web[1], "{web:?} {logs:?}");
    for verdict in ["AllocLost", "NodeDown"] {
        assert_eq!(cluster.events_of_type(verdict), [] as [Value; 0]);
    }
}

#[test]
fn a_clean_shutdown_that_outlasts_the_heartbeat_grace_ends_complete_and_never_lost() {
    shuts_down_cleanly(Cluster::new(crate::DRAYMAN, "").with_agents(0), [6000, 3000]);
}

#[test]
#[ignore = "takes 90 s; run with ops/test -- --ignored"]
fn a_clean_shutdown_with_real_delays_ends_complete_and_never_lost() {
    shuts_down_cleanly(Cluster::new(crate::DRAYMAN, "").with_agents(0), [60_000, 30_000]);
}

#[test]
fn a_node_that_drained_itself_returns_eligible_unless_an_operator_said_otherwise() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent(AGENT, &draining(""));
    let leave_and_return = |cluster: &mut Cluster| {
        cluster.end_with(AGENT, Signal::INT).ok();
        cluster.await_node(AGENT, "left");
        cluster.start(AGENT);
        cluster.await_node(AGENT, "ready")["SchedulingEligibility"].clone()
    };
    cluster.submit(&witness(&cluster, "web", "service", "", ""));
    cluster.await_allocs("web", "running", 1);
    assert_eq!(leave_and_return(&mut cluster), "eligible");
    await_starts(&cluster, "web.main[0]", 2);

    let body = json!({"NodeID": node, "Eligibility": "ineligible"}).to_string();
    cluster.api().send("PUT", &format!("/v1/node/{node}/eligibility"), &body).json();
    assert_eq!(leave_and_return(&mut cluster), "ineligible");
}

#[test]
fn leaving_and_rejoining_leaves_no_phantoms() {
    let mut cluster = cluster(0);
    cluster.add_agent("agent-2", "");
    let node = cluster.add_agent(AGENT, &draining(""));
    let statuses = |cluster: &Cluster| {
        let mut statuses: Vec<_> = cluster.api().list("/v1/nodes").iter().map(|node| node["Status"].clone()).collect();
        statuses.sort_by_key(Value::to_string);
        statuses
    };
    for _ in 0..3 {
        cluster.end_with(AGENT, Signal::INT).ok();
        await_field(&cluster, &node, "Status", "left");
        assert_eq!(statuses(&cluster), ["left", "ready"]);
        cluster.start(AGENT);
        await_field(&cluster, &node, "Status", "ready");
        assert_eq!(statuses(&cluster), ["ready", "ready"]);
    }
    cluster.end_with(AGENT, Signal::INT).ok();
    cluster.api().send("PUT", &format!("/v1/node/{node}/purge"), "").json();
    assert_eq!(statuses(&cluster), ["ready"]);
    assert_eq!(cluster.events_of_type("NodeDown"), [] as [Value; 0]);
}

#[test]
fn without_nats_a_shutdown_still_stops_its_tasks_in_order_and_reports_at_the_next_start() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent(AGENT, &draining("deadline = \"3s\""));
    let pids = run_both(&cluster, ["200ms", "200ms"]);
    cluster.kill("nats");
    let exit = cluster.end_with(AGENT, Signal::INT);
    assert!(exit.code == Some(0) && exit.stderr.contains("will report at its next start"), "{exit:?}");
    assert!(!pids.into_iter().any(is_alive));

    cluster.start("nats");
    cluster.start(AGENT);
    for job in ["web", "logs"] {
        cluster.await_allocs(job, "complete", 1);
        cluster.await_allocs(job, "running", 1);
    }
    wait_until("the node to return", || cluster.events_of_type("NodeJoined").len() == 2);
    await_field(&cluster, &node, "SchedulingEligibility", "eligible");
    only_event(&cluster, "NodeLeft");
    assert!(stop_times(&cluster, "logs")[0] >= stop_times(&cluster, "web")[1]);
}

#[test]
fn a_second_signal_skips_the_delays_and_a_third_kills() {
    let mut cluster = cluster(0);
    cluster.add_agent(AGENT, &draining(""));
    let script = "trap 'touch $TMPDIR/signalled' INT; echo $$ > $TMPDIR/pid; while :; do sleep 0.02; done";
    run_once(&cluster, "service", script, "shutdown_delay = \"1h\"\nkill_timeout = \"1h\"");
    let pid = await_pids(&cluster, "pid", 1)[0];
    cluster.process(AGENT).signal(Signal::INT);
    wait_until("the drain", || !cluster.events_of_type("NodeDrainStarted").is_empty());
    assert!(!cluster.path("signalled").exists());

    cluster.process(AGENT).signal(Signal::TERM);
    wait_until("the kill signal", || cluster.path("signalled").exists());
    assert!(is_alive(pid));
    cluster.end_with(AGENT, Signal::INT).ok();
    assert!(!is_alive(pid));
    await_alloc(&cluster, "complete");
    cluster.await_node(AGENT, "left");
}

#[test]
fn ignored_system_jobs_outlive_a_shutdown_and_every_task_outlives_a_signal_that_is_not_set_to_drain() {
    let mut cluster = cluster(0);
    cluster.add_agent(AGENT, &draining("force = true\nignore_system_jobs = true"));
    let pids = run_both(&cluster, ["0s", "0s"]);
    assert!(cluster.end_with(AGENT, Signal::TERM).stderr.contains("tasks keep running"));
    assert_eq!(pids.map(is_alive), [true, true]);
    assert_eq!(cluster.events_of_type("NodeDrainStarted"), [] as [Value; 0]);

    cluster.start(AGENT);
    cluster.await_health(AGENT, "active");
    cluster.end_with(AGENT, Signal::INT).ok();
    assert_eq!(pids.map(is_alive), [false, true]);
    assert_eq!(cluster.await_node(AGENT, "left")["LastDrain"]["Status"], "complete");
}

#[test]
fn a_drain_on_shutdown_that_can_never_fire_gets_a_warning() {
    let mut cluster = cluster(0);
    cluster.add_agent(AGENT, "client {\ndrain_on_shutdown {}\n}");
    assert!(cluster.process(AGENT).stderr().contains("can never take effect"));
}
