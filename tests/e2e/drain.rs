//! What a drain promises, shown by the order of the log's events and by real processes.

use drayman_harness::{Cluster, Process, is_alive, shell_job, wait_for, wait_until};
use serde_json::Value;

use crate::{
    cli::{assert_exits, assert_has, await_output, begin, drayman, in_sandbox},
    cluster,
};

const PACED: &str = "migrate {\n max_parallel = 1\n min_healthy_time = \"500ms\"\n}";
const MIN_HEALTHY_MILLIS: u64 = 500;
const RUNS: &str = "await finish-$NOMAD_JOB_ID";
const STOPS_SLOWLY: &str = "trap 'touch signalled; await release; exit' INT TERM";

/// One allocation that has started.
struct Replica {
    id: String,
    node: String,
    pid: u32,
}

/// Submits a job whose tasks do `setup`, note their process IDs, and run until the file `finish-ID` exists.
fn submit(cluster: &Cluster, id: &str, kind: &str, setup: &str, group: &str, task: &str) {
    let script = in_sandbox(cluster, &format!("{setup}\necho $$ > pid-$NOMAD_ALLOC_ID; {RUNS}"));
    let task = format!("kill_timeout = \"30s\"\n{task}");
    cluster.submit(&shell_job(id, kind, &script, group, &task));
}

/// Oldest first, once exactly that many run.
#[track_caller]
fn running<const N: usize>(cluster: &Cluster, job: &str) -> [Replica; N] {
    let allocs = cluster.await_allocs(job, "running", N);
    std::array::from_fn(|at| {
        let [id, node] = ["ID", "NodeName"].map(|key| allocs[at][key].as_str().unwrap().to_owned());
        let pid = wait_for("a process ID", || cluster.read(&format!("pid-{id}")).trim().parse().ok());
        Replica { id, node, pid }
    })
}

#[track_caller]
fn start<const N: usize>(cluster: &Cluster, id: &str, kind: &str, setup: &str, group: &str) -> [Replica; N] {
    submit(cluster, id, kind, setup, group, "");
    running(cluster, id)
}

/// The first event of that type about the allocation, or about the node of that name.
#[track_caller]
fn event(cluster: &Cluster, kind: &str, about: &str) -> Value {
    let mut events = cluster.events_of_type(kind).into_iter();
    events.find(|event| event["alloc"] == about || event["name"] == about).unwrap_or_else(|| panic!("no {kind}"))
}

#[track_caller]
fn assert_in_order(cluster: &Cluster, story: &[(&str, &str)]) {
    let indexes: Vec<_> = story.iter().map(|(kind, about)| event(cluster, kind, about)["index"].as_u64()).collect();
    assert!(indexes.is_sorted(), "{story:?} are at {indexes:?}");
}

/// By the recorder's clock.
pub fn millis_between(earlier: &Value, later: &Value) -> u64 {
    let time = |event: &Value| event["time"].as_str().unwrap().parse::<drayman_events::Timestamp>().unwrap();
    time(later).since(time(earlier)).as_nanos() / 1_000_000
}

fn node(cluster: &Cluster, name: &str) -> Value {
    drayman(cluster, &format!("node status -json {name}")).json()
}

/// Starts draining `agent-1`, and gives the command once it has said that it waits for that allocation.
#[track_caller]
fn drain_until_waiting(cluster: &Cluster, flags: &str, name: &str) -> Process {
    let drain = begin(cluster, &format!("node drain -enable {flags} agent-1"));
    await_output(&drain, &format!("Waiting for {name}"));
    drain
}

#[test]
fn a_drain_is_not_complete_until_its_last_process_is_dead() {
    let mut cluster = cluster(1);
    let [old] = start(&cluster, "web", "service", STOPS_SLOWLY, PACED);
    cluster.add_agent("agent-2", "");

    let mut drain = drain_until_waiting(&cluster, "-yes", "web.main[0]");
    wait_until("the stop signal", || cluster.path("signalled").exists());
    assert!(is_alive(old.pid) && drain.exited().is_none());
    assert_eq!(node(&cluster, "agent-1")["LastDrain"]["Status"], "draining");
    cluster.write("release", "");
    wait_until("the drain to complete", || !cluster.events_of_type("NodeDrainCompleted").is_empty());
    assert!(!is_alive(old.pid));

    let [new] = running(&cluster, "web");
    let said = [
        "is draining: deadline 1h",
        &format!("{:.8} web.main[0] stopped", old.id),
        &format!("replacement {:.8} runs on agent-2", new.id),
        "is drained: 1 allocation moved",
    ];
    assert_has(&drain.wait().ok(), &said);
    assert_in_order(&cluster, &[("AllocEnded", &old.id), ("NodeDrainCompleted", "agent-1")]);
    assert_in_order(&cluster, &[("AllocEnded", &old.id), ("AllocPlaced", &new.id)]);
    assert_eq!(node(&cluster, "agent-1")["SchedulingEligibility"], "ineligible");
    assert_has(&drayman(&cluster, "node drain -monitor agent-1").ok(), &["is drained"]);
    assert_exits(&drayman(&cluster, "node drain -monitor agent-2"), 1, &["no drain to follow"]);
}

#[test]
fn with_start_first_the_only_replica_runs_until_its_replacement_is_healthy() {
    let mut cluster = cluster(1);
    let [old] = start(&cluster, "web", "service", "", PACED);

    let drain = drain_until_waiting(&cluster, "--start-first --json", "web.main[0]");
    assert!(is_alive(old.pid), "it was stopped with nowhere to go");
    cluster.add_agent("agent-2", "");
    let result = drain.wait().json();

    let [new] = running(&cluster, "web");
    assert_eq!((is_alive(old.pid), is_alive(new.pid), new.node.as_str()), (false, true, "agent-2"));
    let overlap =
        millis_between(&event(&cluster, "TaskStarted", &new.id), &event(&cluster, "AllocStopRequested", &old.id));
    assert!(overlap >= MIN_HEALTHY_MILLIS, "{overlap} ms");
    assert_eq!(result["outcome"], "complete");
    assert_eq!(result["allocations"][0]["replacement"]["id"], new.id);
}

#[test]
fn two_drains_together_move_no_more_than_max_parallel_replicas() {
    let mut cluster = cluster(2);
    let group = format!("count = 2\n{PACED}\nnetwork {{\n port \"one_a_node\" {{ static = 8080 }}\n}}");
    let old: [_; 2] = start(&cluster, "web", "service", "", &group);
    // Otherwise a replacement could land on the node that is drained next.
    old.iter().for_each(|old| _ = drayman(&cluster, &format!("node eligibility -disable {}", old.node)).ok());
    ["agent-3", "agent-4"].into_iter().for_each(|name| _ = cluster.add_agent(name, ""));

    let drains = old.each_ref().map(|old| begin(&cluster, &format!("node drain -enable {}", old.node)));
    drains.into_iter().for_each(|drain| _ = drain.wait().ok());

    let [first, _] = running(&cluster, "web");
    let stops = cluster.events_of_type("AllocStopRequested");
    assert_eq!(stops.len(), 2);
    let proven_for = millis_between(&event(&cluster, "TaskStarted", &first.id), &stops[1]);
    assert!(proven_for >= MIN_HEALTHY_MILLIS, "{proven_for} ms");
    assert!(old.iter().all(|old| !is_alive(old.pid)));
}

#[test]
fn a_forced_drain_with_no_capacity_stops_the_work_which_starts_when_a_node_is_eligible() {
    let mut cluster = cluster(1);
    let [old] = start(&cluster, "web", "service", "", "");
    cluster.add_agent("agent-2", "");
    drayman(&cluster, "node drain -enable agent-2").ok();

    let drain = drayman(&cluster, "node drain -enable -force agent-1");
    assert!(!is_alive(old.pid));
    assert_exits(
        &drain,
        0,
        &["job \"web\" has work that starts only when a node can take it", "excluded: node is ineligible"],
    );
    assert_has(&drain.stdout, &["is drained: 1 allocation stopped"]);
    assert_in_order(&cluster, &[("AllocEnded", &old.id), ("NodeDrainCompleted", "agent-1")]);
    assert!(cluster.api().list("/v1/job/web/evaluations").iter().any(|eval| eval["Status"] == "blocked"));

    assert_has(&drayman(&cluster, "node eligibility -enable agent-2").ok(), &["It takes new work"]);
    assert_eq!(running::<1>(&cluster, "web")[0].node, "agent-2");
}

#[test]
fn the_deadline_ends_pacing_but_cuts_neither_shutdown_delay_nor_kill_timeout() {
    let cluster = cluster(1);
    let script = in_sandbox(&cluster, &format!("trap '' INT TERM; echo $$ > pid-$NOMAD_ALLOC_ID; {RUNS}"));
    let task = "shutdown_delay = \"1s\"\nkill_timeout = \"1s\"";
    cluster.submit(&shell_job("deaf", "service", &script, &format!("count = 2\n{PACED}"), task));
    let replicas: [_; 2] = running(&cluster, "deaf");

    // With nowhere to go, only the deadline can stop the second.
    drayman(&cluster, "node drain -enable -deadline 300ms agent-1").ok();
    let (started, stops) =
        (event(&cluster, "NodeDrainStarted", "agent-1"), cluster.events_of_type("AllocStopRequested"));
    assert!(millis_between(&started, &stops[1]) >= 300);
    for Replica { id, pid, .. } in &replicas {
        assert!(!is_alive(*pid));
        let exited = event(&cluster, "TaskExited", id);
        assert_eq!(exited["exit"]["signal"], 9, "{exited}");
        let grace = millis_between(&event(&cluster, "AllocStopRequested", id), &exited);
        assert!(grace >= 2000, "{grace} ms");
        assert_in_order(&cluster, &[("TaskExited", id), ("AllocEnded", id), ("NodeDrainCompleted", "agent-1")]);
    }
}

#[test]
fn drained_batch_work_is_no_success_and_runs_again_if_it_has_attempts() {
    let cluster = cluster(1);
    let polite = "trap 'exit 0' INT TERM";
    let [again] = start(&cluster, "again", "batch", polite, "");
    let [once] = start(&cluster, "once", "batch", polite, "reschedule {\n attempts = 0\n unlimited = false\n}");

    let drain = drayman(&cluster, "node drain -enable -force agent-1");
    assert_exits(&drain, 0, &["once.main[0] will not run again", "job \"again\" has work that starts only when"]);
    for Replica { id, pid, .. } in [&again, &once] {
        assert!(!is_alive(*pid));
        assert_eq!(event(&cluster, "AllocEnded", id)["ending"], "stopped");
    }
    assert_has(&drayman(&cluster, "job status once").ok(), &["once.main[0] agent-1 0 stop stopped"]);

    drayman(&cluster, "node drain -disable agent-1").ok();
    let [rerun] = running(&cluster, "again");
    cluster.write("finish-again", "");
    cluster.await_allocs("again", "complete", 2);
    assert_eq!(event(&cluster, "AllocEnded", &rerun.id)["ending"], "succeeded");
    assert_eq!(cluster.api().list("/v1/job/once/allocations").len(), 1);
}

#[test]
fn batch_work_may_finish_before_the_deadline() {
    let mut cluster = cluster(1);
    let [batch] = start(&cluster, "report", "batch", "", "");
    cluster.add_agent("agent-2", "");

    let drain = drain_until_waiting(&cluster, "-no-deadline", "report.main[0]");
    assert!(is_alive(batch.pid));
    cluster.write("finish-report", "");
    assert_has(&drain.wait().ok(), &["no deadline", "report.main[0] succeeded", "is drained: 1 allocation finished"]);
    assert!(cluster.events_of_type("AllocStopRequested").is_empty());
    assert_eq!(cluster.events_of_type("AllocPlaced").len(), 1);
}

#[test]
fn a_system_job_is_stopped_only_after_the_others_have_ended_even_by_force() {
    let cluster = cluster(1);
    let [web] = start(&cluster, "web", "service", STOPS_SLOWLY, "");
    let [shipper] = start(&cluster, "shipper", "system", "", "");

    let drain = drain_until_waiting(&cluster, "-force", "shipper.main[0]");
    assert!(is_alive(web.pid) && is_alive(shipper.pid));
    cluster.write("release", "");
    drain.wait().ok();
    assert!(!is_alive(web.pid) && !is_alive(shipper.pid));
    let (web, shipper) = (web.id.as_str(), shipper.id.as_str());
    let story = [
        ("AllocEnded", web),
        ("AllocStopRequested", shipper),
        ("AllocEnded", shipper),
        ("NodeDrainCompleted", "agent-1"),
    ];
    assert_in_order(&cluster, &story);
}

#[test]
fn a_system_job_is_never_stopped_with_ignore_system() {
    let mut cluster = cluster(1);
    let [web] = start(&cluster, "web", "service", "", "");
    let [shipper] = start(&cluster, "shipper", "system", "", "");
    let drained = drayman(&cluster, "node drain -enable -ignore-system agent-1").ok();
    assert_has(&drained, &["1 allocation stopped, 1 left running"]);

    // The job is looked at again, now that the drain and its terms are gone.
    cluster.add_agent("agent-2", "");
    assert_eq!(running::<2>(&cluster, "shipper")[0].id, shipper.id);
    assert_eq!((is_alive(web.pid), is_alive(shipper.pid)), (false, true));
    assert!(cluster.events_of_type("AllocStopRequested").iter().all(|stop| stop["job"] == "web"));
}

#[test]
fn a_canceled_drain_stops_nothing_more_and_may_leave_the_node_ineligible() {
    let cluster = cluster(1);
    let [batch] = start(&cluster, "report", "batch", "", "");
    let standing = || ["Drain", "SchedulingEligibility"].map(|key| node(&cluster, "agent-1")[key].to_string());

    let drain = drain_until_waiting(&cluster, "-m upgrade -meta ticket=7", "report.main[0]");
    assert_has(&drayman(&cluster, "node status").ok(), &["draining ready"]);
    assert_has(&drayman(&cluster, "node status agent-1").ok(), &["Reason = upgrade", "ticket=7", "Still here because"]);
    assert_exits(&drayman(&cluster, "node eligibility -enable agent-1"), 1, &["cancel the drain first"]);
    assert_has(
        &drayman(&cluster, "node drain -disable -keep-ineligible -m later agent-1").ok(),
        &["marked ineligible"],
    );
    assert_eq!(cluster.events_of_type("NodeDrainCanceled")[0]["reason"], "later");
    assert_exits(&drain.wait(), 1, &["somebody canceled its drain"]);
    assert_eq!(standing(), ["false", "\"ineligible\""]);

    assert_eq!(drayman(&cluster, "node drain -enable -detach -json agent-1").json()["outcome"], "draining");
    assert_has(&drayman(&cluster, "node drain -disable agent-1").ok(), &["no longer draining. It takes new work"]);
    assert_eq!(standing(), ["false", "\"eligible\""]);
    assert!(is_alive(batch.pid) && cluster.events_of_type("AllocStopRequested").is_empty());
    let log = drayman(&cluster, "log --node agent-1").ok();
    assert_has(&log, &["Node agent-1 began to drain, because an anonymous operator asked (\"upgrade\"); deadline 1h"]);
}

#[test]
fn a_drain_whose_node_dies_is_abandoned_and_never_complete() {
    let mut cluster = cluster(1);
    let [batch] = start(&cluster, "report", "batch", "", "");
    let drain = drain_until_waiting(&cluster, "-json", "report.main[0]");

    cluster.kill("agent-1");
    let drain = drain.wait();
    assert_exits(&drain, 1, &["is not drained: it went out of reach", "report.main[0] may still run"]);
    assert_eq!(serde_json::from_str::<Value>(&drain.stdout).unwrap()["outcome"], "abandoned");
    assert!(is_alive(batch.pid));
    assert_eq!(node(&cluster, "agent-1")["LastDrain"]["Status"], "abandoned");
    assert_exits(&drayman(&cluster, "node drain -enable -detach agent-1"), 1, &["is not drained"]);
    assert!(cluster.events_of_type("NodeDrainCompleted").is_empty());
}

#[test]
fn a_dry_run_says_where_everything_would_go_and_changes_nothing() {
    let mut cluster = cluster(1);
    submit(&cluster, "big", "service", "", "count = 2", "resources {\n memory = 3000\n}");
    running::<2>(&cluster, "big");
    start::<1>(&cluster, "shipper", "system", "", "");
    cluster.add_agent("agent-2", "client {\n memory_total_mb = 4000\n}");

    let tight = drayman(&cluster, "node drain -enable -dry-run agent-1");
    assert_exits(&tight, 2, &["1 allocation would fit nowhere"]);
    assert_has(&tight.stdout, &["move to agent-2", "fit nowhere (", "memory exhausted", "shipper.main[0] stop"]);
    cluster.add_agent("agent-3", "");
    let roomy = drayman(&cluster, "node drain --dry-run --ignore-system --json agent-1").json();
    let mut fates: Vec<_> = roomy["Moves"].as_array().unwrap().iter().map(|it| it["Fate"].as_str().unwrap()).collect();
    fates.sort_unstable();
    assert_eq!(fates, ["moves", "moves", "stays"]);

    assert!(cluster.events_of_type("NodeDrainStarted").is_empty());
    assert_eq!(node(&cluster, "agent-1")["SchedulingEligibility"], "eligible");
}

#[test]
fn a_stalled_drain_says_once_what_it_waits_for_and_goes_on_when_there_is_room() {
    let mut cluster = cluster(1);
    let old: [_; 3] = start(&cluster, "web", "service", "", &format!("count = 3\n{PACED}"));

    let drain = begin(&cluster, "node drain -enable agent-1");
    await_output(&drain, "no node can take a replica of its group");
    assert_eq!(old.iter().filter(|old| is_alive(old.pid)).count(), 2);
    let waiting = node(&cluster, "agent-1")["DrainStrategy"]["Waiting"].clone();
    assert_eq!((&waiting[0]["Reason"], &waiting[1]["Reason"]), (&"room".into(), &"room".into()));
    let message = waiting[0]["Message"].as_str().unwrap();
    assert_has(&drayman(&cluster, "node status agent-1").ok(), &[message]);

    cluster.kill("gateway");
    await_output(&drain, "Trying again");
    cluster.start("gateway");
    cluster.add_agent("agent-2", "");
    let said = drain.wait().ok();
    assert_eq!((said.matches(message).count(), said.matches("runs on agent-2").count()), (1, 3), "{said}");
    assert_has(&said, &["is drained: 3 allocations moved"]);
}
