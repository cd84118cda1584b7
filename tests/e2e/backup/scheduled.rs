//! The backups that gc writes.

use std::fs;

use drayman_harness::{Cluster, wait_for, wait_until};

use super::{log, submit_idle};
use crate::DRAYMAN;

fn backing_up(interval: &str) -> Cluster {
    let backup = format!("backup {{\n directory = \"backups\"\n interval = {interval:?}\n keep = 2\n }}");
    Cluster::new(DRAYMAN, &format!("server {{\n history {{\n {backup}\n }}\n }}"))
}

/// Oldest first.
fn files(cluster: &Cluster) -> Vec<String> {
    let entries = fs::read_dir(cluster.path("backups")).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

fn attempts(cluster: &Cluster, outcome: &str) -> u64 {
    let metrics = cluster.telemetry("gc").send("GET", "/metrics", "").body;
    let line = metrics.lines().find(|line| line.starts_with("drayman_backups_total") && line.contains(outcome));
    line.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

/// Gives the files once gc has twice found nothing to add.
fn settled(cluster: &Cluster) -> Vec<String> {
    let before = attempts(cluster, "unchanged");
    wait_until("gc to find nothing new", || attempts(cluster, "unchanged") >= before + 2);
    files(cluster)
}

#[test]
fn gc_keeps_the_newest_backups_writes_none_for_an_idle_log_and_touches_no_other_file() {
    let cluster = backing_up("100ms");
    cluster.write("backups", "a file is in the way");
    let cluster = cluster.with_agents(0);
    wait_until("a failure to be counted", || attempts(&cluster, "failed") > 0);
    assert!(cluster.process("gc").stderr().contains("the scheduled backup failed: cannot use backups"));

    fs::remove_file(cluster.path("backups")).unwrap();
    settled(&cluster);
    let others = ["drayman-00000000-20200101T000000.000Z.export", "a-note.txt"];
    others.into_iter().for_each(|name| _ = cluster.write(&format!("backups/{name}"), "not gc's"));
    for id in ["a", "b", "c"] {
        submit_idle(&cluster, id);
        wait_until("its evaluation", || cluster.events_of_type("EvalCompleted").iter().any(|event| event["job"] == id));
        settled(&cluster);
    }
    let names = settled(&cluster);
    assert_eq!((names.len(), &settled(&cluster)), (4, &names));
    assert!(others.iter().all(|name| cluster.read(&format!("backups/{name}")) == "not gc's"));
    let jobs_in = |name: &str| log(&cluster, &["verify", &format!("backups/{name}"), "--json"]).json()["jobs"].clone();
    assert_eq!(jobs_in(&names[3]), 3);

    cluster.write(&format!("backups/{}", names[3]), "rotted");
    let fresh = settled(&cluster).remove(3);
    assert!(fresh != names[3] && jobs_in(&fresh) == 3);
}

#[test]
fn a_restart_of_gc_does_not_move_the_schedule() {
    let mut cluster = backing_up("1h").with_agents(0);
    let current = |cluster: &Cluster| {
        wait_for("a backup", || {
            Some(cluster.metric("gc", "drayman_backup_current_timestamp_seconds")).filter(|at| *at > 0.0)
        })
    };
    current(&cluster);
    let first = files(&cluster);
    submit_idle(&cluster, "web");
    cluster.kill("gc");
    cluster.start("gc");
    cluster.await_health("gc", "active");
    current(&cluster);
    assert_eq!((files(&cluster), first.len()), (first, 1));

    // The same backup, had it been taken long ago.
    cluster.kill("gc");
    let name = files(&cluster).remove(0);
    let overdue = format!("{}-20200101T000000.000Z.export", name.rsplit_once('-').unwrap().0);
    fs::rename(cluster.path(&format!("backups/{name}")), cluster.path(&format!("backups/{overdue}"))).unwrap();
    cluster.start("gc");
    wait_until("the overdue backup", || files(&cluster).iter().filter(|name| name.ends_with(".export")).count() == 2);
}
