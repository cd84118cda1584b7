//! An older backup is restored under agents that carry on.

use std::fs;

use drayman_harness::{Cluster, SERVICES, is_alive, shell_job, wait_until};

use super::log;
use crate::{
    cluster,
    workload::{SMALL, await_starts, starts, witness},
};

fn service(cluster: &Cluster, id: &str, count: u32) -> String {
    witness(cluster, id, "service", &format!("count = {count}"), SMALL)
}

fn run(cluster: &Cluster, id: &str, count: u32) {
    cluster.submit(&service(cluster, id, count));
    cluster.await_allocs(id, "running", count as usize);
    await_starts(cluster, &format!("{id}.main[{}]", count - 1), 1);
}

/// Notes each run in `ID.runs`, and ends once `go` exists.
fn batch(cluster: &Cluster, id: &str, group: &str) -> String {
    let (runs, go) = (cluster.path(&format!("{id}.runs")), cluster.path("go"));
    let script = format!("echo run >> {}; until [ -e {} ]; do sleep 0.05; done", runs.display(), go.display());
    shell_job(id, "batch", &script, group, SMALL)
}

/// Whether each of its starts is still alive.
fn alive(cluster: &Cluster, name: &str) -> Vec<bool> {
    starts(cluster)[name].iter().map(|pid| is_alive(*pid)).collect()
}

#[test]
fn restoring_an_older_backup_keeps_what_runs_and_repeats_nothing_that_has_finished() {
    let mut cluster = cluster(1);
    ["steady", "moved", "scaled", "stopped", "changed"].into_iter().for_each(|id| run(&cluster, id, 1));
    cluster.submit(&batch(&cluster, "begun", ""));
    cluster.await_allocs("begun", "running", 1);
    let on_late = "constraint {\n attribute = \"${node.unique.name}\"\n value = \"agent-2\"\n }";
    cluster.submit(&batch(&cluster, "waiting", on_late));
    log(&cluster, &["export", "old.export"]).ok();

    // After the backup: a node joins, batch work ends, and a job is replaced, scaled, stopped, changed or added.
    cluster.add_agent("agent-2", "");
    cluster.write("go", "");
    ["begun", "waiting"].into_iter().for_each(|id| _ = cluster.await_allocs(id, "complete", 1));
    cluster.drayman(&["job", "stop", "moved"]).ok();
    cluster.await_allocs("moved", "complete", 1);
    cluster.submit(&service(&cluster, "moved", 1));
    await_starts(&cluster, "moved.main[0]", 2);
    run(&cluster, "scaled", 2);
    cluster.drayman(&["job", "stop", "stopped"]).ok();
    cluster.await_allocs("stopped", "complete", 1);
    cluster.submit(&witness(&cluster, "changed", "service", "", &format!("{SMALL}\n env {{\n NEW = \"1\"\n }}")));
    await_starts(&cluster, "changed.main[0]", 2);
    ["added", "unwanted"].into_iter().for_each(|id| run(&cluster, id, 1));

    log(&cluster, &["restore", "old.export", "--replace"]).ok();
    await_starts(&cluster, "stopped.main[0]", 2);
    await_starts(&cluster, "changed.main[0]", 3);
    wait_until("the extra replica to end", || alive(&cluster, "scaled.main[1]") == [false]);
    for id in ["steady", "moved", "scaled", "stopped", "changed", "added", "unwanted"] {
        cluster.await_allocs(id, "running", 1);
    }
    for id in ["begun", "waiting"] {
        cluster.await_allocs(id, "complete", 1);
        wait_until("the batch job to be dead", || cluster.api().get(&format!("/v1/job/{id}"))["Status"] == "dead");
        assert_eq!(cluster.read(&format!("{id}.runs")), "run\n", "{id}");
    }

    let added = cluster.api().get("/v1/job/added");
    assert!(added["StatusDescription"].as_str().unwrap().contains("the log had lost it"), "{added}");
    assert!(cluster.drayman(&["job", "status"]).ok().contains("unwanted"));
    cluster.drayman(&["job", "stop", "unwanted"]).ok();
    cluster.await_allocs("unwanted", "complete", 1);
    run(&cluster, "added", 2);

    let expected: [(&str, &[bool]); 7] = [
        ("steady", &[true]),
        ("scaled", &[true]),
        ("added", &[true]),
        ("unwanted", &[false]),
        ("moved", &[false, true]),
        ("stopped", &[false, true]),
        ("changed", &[false, false, true]),
    ];
    for (id, lives) in expected {
        assert_eq!(alive(&cluster, &format!("{id}.main[0]")), lives, "{id}");
    }
    assert_eq!((cluster.events_of_type("NodeDown"), cluster.events_of_type("AllocLost")), (vec![], vec![]));
    log(&cluster, &["verify"]).ok();
}

#[test]
fn after_nats_loses_its_disk_the_new_cluster_counts_as_empty_and_no_task_is_restarted() {
    let mut cluster = cluster(1);
    run(&cluster, "web", 2);
    let before = cluster.await_allocs("web", "running", 2);
    log(&cluster, &["export", "web.export"]).ok();

    cluster.kill("nats");
    fs::remove_dir_all(cluster.path("nats")).unwrap();
    cluster.start("nats");
    wait_until("the agent's work to be listed in the new log", || {
        cluster.api().try_get("/v1/job/web").is_some_and(|job| job["StatusDescription"] != "")
    });
    cluster.await_allocs("web", "running", 2);

    log(&cluster, &["restore", "web.export"]).ok();
    SERVICES.iter().for_each(|service| cluster.await_health(service, "active"));
    assert_eq!(cluster.api().get("/v1/job/web")["StatusDescription"], "");
    run(&cluster, "web", 3);
    let after = cluster.await_allocs("web", "running", 3);
    assert_eq!([&after[0]["ID"], &after[1]["ID"]], [&before[0]["ID"], &before[1]["ID"]]);
    crate::workload::assert_nothing_restarted(&cluster);
}
