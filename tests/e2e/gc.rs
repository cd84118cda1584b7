//! What gc retires, and what it must leave alone.

use std::collections::BTreeSet;

use drayman_harness::{Cluster, is_alive, shell_job, wait_until};
use serde_json::{Value, json};

use crate::{
    DRAYMAN, cluster,
    nats::Nats,
    workload::{SMALL, assert_nothing_restarted, await_starts, witness},
};

/// Whose gc runs all the time, and finds things old at once by these of its thresholds.
fn eager_cluster(thresholds: &[&str], agents: usize) -> Cluster {
    let keys: String = thresholds.iter().map(|kind| format!("{kind}_gc_threshold = \"50ms\"\n")).collect();
    Cluster::new(DRAYMAN, &format!("server {{\n job_gc_interval = \"50ms\"\n {keys} }}")).with_agents(agents)
}

#[track_caller]
fn collect_now(cluster: &Cluster) {
    let answer = cluster.api().send("PUT", "/v1/system/gc", "");
    assert_eq!(answer.status, 200, "{}", answer.body);
}

fn await_runs(cluster: &Cluster, more: u8) {
    let runs = || cluster.metric("gc", "drayman_gc_runs_total");
    let before = runs();
    wait_until("gc to run", || runs() >= before + f64::from(more));
}

/// One field of everything in a list, sorted.
fn column(cluster: &Cluster, list: &str, field: &str) -> Vec<String> {
    let rows = cluster.api().list(&format!("/v1/{list}"));
    let mut column: Vec<_> = rows.iter().map(|row| row[field].as_str().unwrap().to_owned()).collect();
    column.sort();
    column
}

fn stop(cluster: &Cluster, job: &str) {
    cluster.api().send("DELETE", &format!("/v1/job/{job}"), "").json();
}

fn await_dead(cluster: &Cluster, job: &str) {
    wait_until("the job to be dead", || cluster.api().get(&format!("/v1/job/{job}"))["Status"] == "dead");
}

/// A job whose group `once` adds a line to the file `ID.runs` and ends. If `lingers`, a second group keeps it alive.
fn counted(cluster: &Cluster, id: &str, kind: &str, lingers: bool, revision: usize) -> String {
    let group = |name: &str, script: &str| {
        let config = json!({"command": "/bin/sh", "args": ["-c", script]});
        let task =
            json!({"Name": "main", "Driver": "raw_exec", "Config": config, "Resources": {"CPU": 10, "MemoryMB": 10}});
        json!({"Name": name, "Tasks": [task]})
    };
    let mut groups =
        vec![group("once", &format!("echo {revision} >> {}", cluster.path(&format!("{id}.runs")).display()))];
    groups.extend(lingers.then(|| group("lingers", "exec sleep 600")));
    json!({"Job": {"ID": id, "Type": kind, "TaskGroups": groups}}).to_string()
}

fn register(cluster: &Cluster, body: &str) {
    cluster.api().send("PUT", "/v1/jobs", body).json();
}

fn runs(cluster: &Cluster, id: &str) -> usize {
    cluster.read(&format!("{id}.runs")).lines().count()
}

fn await_evals_done(cluster: &Cluster) {
    wait_until("the scheduler", || !column(cluster, "evaluations", "Status").contains(&"pending".to_owned()));
}

#[test]
fn thresholds_retire_what_is_finished_and_leave_running_and_waiting_work_alone() {
    let cluster = eager_cluster(&["job", "eval"], 1);
    cluster.submit(&witness(&cluster, "web", "service", "", SMALL));
    cluster.submit(&shell_job("huge", "batch", "true", "", "resources { memory = 100000 }"));
    cluster.submit(&shell_job("zero", "service", "true", "count = 0", SMALL));
    cluster.submit(&shell_job("done", "batch", "true", "", SMALL));
    for job in ["stopped", "updated"] {
        cluster.submit(&shell_job(job, "service", "exec sleep 600", "", SMALL));
        cluster.await_allocs(job, "running", 1);
    }
    stop(&cluster, "stopped");
    cluster.submit(&shell_job("updated", "service", "exec sleep 601", "", SMALL));

    wait_until("the dead jobs to go", || column(&cluster, "jobs", "ID") == ["huge", "updated", "web", "zero"]);
    wait_until("the replaced allocation to go", || {
        let allocs = cluster.api().list("/v1/job/updated/allocations");
        matches!(&allocs[..], [only] if only["JobVersion"] == 1 && only["ClientStatus"] == "running")
    });
    cluster.await_allocs("web", "running", 1);
    await_starts(&cluster, "web.main[0]", 1);
    // The waiting job's two are younger than `batch_eval_gc_threshold`, and the others placed what runs.
    wait_until("evaluations to go", || column(&cluster, "evaluations", "JobID") == ["huge", "huge", "updated", "web"]);
    assert!(column(&cluster, "evaluations", "Status").contains(&"blocked".to_owned()));
    assert_nothing_restarted(&cluster);

    await_runs(&cluster, 2);
    let metrics = cluster.telemetry("gc").send("GET", "/metrics", "").body;
    let counts_jobs = |line: &&str| line.starts_with("drayman_gc_collected_total") && line.contains("kind=\"job\"");
    assert!(metrics.lines().find(counts_jobs).is_some_and(|line| line.ends_with(" 2")), "{metrics}");
    let nats = Nats::connect(&cluster);
    let sequence = nats.last_sequence();
    await_runs(&cluster, 5);
    assert_eq!(nats.last_sequence(), sequence, "gc appended with nothing to collect");
}

#[test]
fn a_long_dead_node_is_forgotten_with_its_lost_work_and_registers_again_if_it_returns() {
    let mut cluster = eager_cluster(&["node", "eval"], 1);
    let node = column(&cluster, "nodes", "ID");
    cluster.submit(&witness(&cluster, "web", "service", "", SMALL));
    cluster.await_allocs("web", "running", 1);
    let old = await_starts(&cluster, "web.main[0]", 1)[0];

    cluster.kill("agent-1");
    wait_until("the node to go", || cluster.api().list("/v1/nodes").is_empty());
    wait_until("its work to go", || cluster.api().list("/v1/allocations").is_empty());
    assert_eq!(cluster.events_of_type("AllocLost").len(), 1);

    cluster.start("agent-1");
    assert_eq!(cluster.await_node("agent-1", "ready")["ID"], node[0].as_str());
    cluster.await_allocs("web", "running", 1);
    wait_until("the forgotten copy to be stopped", || !is_alive(old));
}

#[test]
fn system_gc_ignores_age_wakes_blocking_queries_and_leaves_the_log_readable() {
    let cluster = cluster(1);
    cluster.submit(&witness(&cluster, "web", "service", "", SMALL));
    cluster.submit(&shell_job("done", "batch", "true", "", SMALL));
    cluster.await_allocs("web", "running", 1);
    await_starts(&cluster, "web.main[0]", 1);
    let alloc = cluster.await_allocs("done", "complete", 1)[0]["ID"].as_str().unwrap().to_owned();
    await_dead(&cluster, "done");

    let lists = ["jobs", "allocations", "evaluations", "job/done/allocations"];
    let watchers = lists.map(|list| {
        let (api, path) = (cluster.api(), format!("/v1/{list}"));
        let index = api.send("GET", &path, "").index();
        (index, std::thread::spawn(move || api.send("GET", &format!("{path}?index={index}&wait=5m"), "")))
    });
    collect_now(&cluster);
    assert_eq!(column(&cluster, "jobs", "ID"), ["web"]);
    for gone in ["/v1/job/done".to_owned(), format!("/v1/allocation/{alloc}")] {
        assert_eq!(cluster.api().send("GET", &gone, "").status, 404, "{gone}");
    }
    for (list, (index, watcher)) in lists.into_iter().zip(watchers) {
        let answer = watcher.join().unwrap();
        assert!(answer.index() > index && !answer.body.contains("\"done\""), "{list}: {}", answer.body);
    }
    assert_nothing_restarted(&cluster);

    let log = cluster.drayman(&["log", "--job", "done", "--json"]).ok();
    let types: Vec<_> = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["type"].clone()).collect();
    assert_eq!((types.first(), types.last()), (Some(&json!("JobRegistered")), Some(&json!("JobCollected"))));
    let before = cluster.events().len();
    collect_now(&cluster);
    assert_eq!(cluster.events().len(), before);
}

#[test]
fn collected_batch_work_never_runs_again_whatever_the_scheduler_remembers() {
    let mut cluster = cluster(1);
    let jobs = [
        ("gone", "batch", false),
        ("sysgone", "sysbatch", false),
        ("half", "batch", true),
        ("syshalf", "sysbatch", true),
    ];
    for (id, kind, lingers) in jobs {
        register(&cluster, &counted(&cluster, id, kind, lingers, 0));
        cluster.await_allocs(id, "complete", 1);
        cluster.await_allocs(id, "running", lingers.into());
    }
    for keeps_checkpoint in [true, false] {
        collect_now(&cluster);
        assert_eq!(column(&cluster, "jobs", "ID"), ["half", "syshalf"]);
        cluster.kill("scheduler");
        if !keeps_checkpoint {
            std::fs::remove_dir_all(cluster.path("scheduler")).unwrap();
        }
        cluster.start("scheduler");
        for (id, kind, lingers) in &jobs[2..] {
            register(&cluster, &counted(&cluster, id, kind, *lingers, 0));
        }
        await_evals_done(&cluster);
    }
    assert_eq!(cluster.events_of_type("AllocPlaced").len(), 6);
    assert_eq!(jobs.map(|(id, ..)| runs(&cluster, id)), [1; 4]);
}

#[test]
fn the_history_of_a_batch_job_that_is_submitted_again_and_again_levels_off() {
    const UNCHANGED: usize = 100;
    const CHANGED: usize = 15;
    let cluster = eager_cluster(&["batch_eval"], 1);
    let count = |list: &str| cluster.api().list(&format!("/v1/job/again/{list}")).len();
    let levels_off = || wait_until("one run to be left", || (count("evaluations"), count("allocations")) == (1, 1));

    let unchanged = counted(&cluster, "again", "batch", false, 0);
    (0..UNCHANGED).for_each(|_| register(&cluster, &unchanged));
    await_dead(&cluster, "again");
    levels_off();
    assert_eq!(runs(&cluster, "again"), 1);

    for revision in 1..=CHANGED {
        register(&cluster, &counted(&cluster, "again", "batch", false, revision));
        await_dead(&cluster, "again");
    }
    levels_off();
    wait_until("old versions to go", || {
        cluster.api().get("/v1/job/again/versions")["Versions"].as_array().unwrap().len() == 6
    });
    register(&cluster, &counted(&cluster, "again", "batch", false, CHANGED));
    await_evals_done(&cluster);
    levels_off();
    let revisions: BTreeSet<_> = cluster.read("again.runs").lines().map(str::to_owned).collect();
    assert_eq!((revisions.len(), runs(&cluster, "again")), (CHANGED + 1, CHANGED + 1));
    assert_eq!(cluster.events_of_type("AllocPlaced").len(), CHANGED + 1);
}
