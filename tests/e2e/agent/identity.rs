//! Copies of a data directory, and stores that are lost.

use std::fs;

use drayman_harness::is_alive;

use super::*;
use crate::workload::{assert_nothing_restarted, await_starts, witness};

const CLONE: &str = "agent-clone";

fn copy(cluster: &Cluster, from: &str, to: &str) {
    cluster.begin(cluster.command("cp", &["-a", from, to])).wait().ok();
}

#[test]
fn a_cloned_machine_is_refused_and_touches_nothing_of_the_first() {
    let mut cluster = cluster(1);
    cluster.submit(&witness(&cluster, "job", "service", "", ""));
    await_starts(&cluster, "job.main[0]", 1);
    let alloc = await_alloc(&cluster, "running");
    cluster.kill(AGENT);
    copy(&cluster, AGENT, CLONE);
    cluster.start(AGENT);
    cluster.await_health(AGENT, "active");
    // Between agents of nearly one age, chance decides.
    let started = std::time::Instant::now();
    wait_until("the first agent to age", || started.elapsed().as_millis() > 500);

    cluster.configure_agent(CLONE, "");
    cluster.start(CLONE);
    let exit = cluster.await_exit(CLONE);
    let place = cluster.path(AGENT).display().to_string();
    assert!(exit.code == Some(1) && exit.stderr.contains("another agent") && exit.stderr.contains(&place), "{exit:?}");
    assert_nothing_restarted(&cluster);
    assert_eq!((await_alloc(&cluster, "running"), cluster.health(AGENT)), (alloc, "active".to_owned()));
    only_event(&cluster, "NodeRegistered");
    cluster.await_node(AGENT, "ready");
}

#[test]
fn a_clone_that_started_without_nats_exits_when_it_connects() {
    let mut cluster = cluster(1);
    cluster.kill(AGENT);
    copy(&cluster, AGENT, CLONE);
    cluster.start(AGENT);
    cluster.await_health(AGENT, "active");
    cluster.kill("nats");
    await_said(&cluster, AGENT, "cannot reach NATS");
    // Both have the one name, since whichever connects first may register.
    cluster.write(&format!("{CLONE}.hcl"), format!("name = {AGENT:?}\ndata_dir = {:?}", cluster.path(CLONE)));
    cluster.start(CLONE);
    await_said(&cluster, CLONE, "cannot reach NATS");

    cluster.start("nats");
    let exit = cluster.await_exit(CLONE);
    assert!(exit.code == Some(1) && exit.stderr.contains("another agent"), "{exit:?}");
    cluster.await_health(AGENT, "active");
}

#[test]
fn an_agent_that_is_killed_and_restarted_at_once_is_not_refused() {
    let mut cluster = cluster(1);
    cluster.submit(&witness(&cluster, "web", "service", "", ""));
    await_starts(&cluster, "web.main[0]", 1);
    for _ in 0..5 {
        cluster.kill(AGENT);
        cluster.start(AGENT);
        cluster.await_health(AGENT, "active");
    }
    assert_nothing_restarted(&cluster);
}

#[test]
fn a_data_directory_restored_from_an_older_copy_has_its_new_reports_recorded() {
    let mut cluster = cluster(1);
    let run = |cluster: &mut Cluster, job: &str| {
        cluster.start(AGENT);
        cluster.submit(&shell_job(job, "batch", "true", "", ""));
        cluster.await_allocs(job, "complete", 1);
        cluster.kill(AGENT);
    };
    cluster.kill(AGENT);
    copy(&cluster, AGENT, "backup");
    run(&mut cluster, "first");
    fs::remove_dir_all(cluster.path(AGENT)).unwrap();
    copy(&cluster, "backup", AGENT);
    run(&mut cluster, "second");
}

fn store_of(cluster: &Cluster, agent: &str) -> PathBuf {
    cluster.path(agent).join("agent/state.redb")
}

#[test]
fn an_agent_whose_store_is_deleted_stops_the_tasks_before_it_joins_as_a_new_node() {
    let mut cluster = cluster(0);
    cluster.add_agent(AGENT, "client { max_kill_timeout = \"1s\" }");
    let script = "trap 'echo asked >> $TMPDIR/signals' INT; echo $$ >> $TMPDIR/pids; while :; do sleep 0.1; done";
    run_once(&cluster, "service", script, "");
    let pid = await_pids(&cluster, "pids", 1)[0];
    cluster.kill(AGENT);
    fs::remove_file(store_of(&cluster, AGENT)).unwrap();
    cluster.start(AGENT);

    wait_until("a second node", || cluster.api().list("/v1/nodes").len() == 2);
    assert_eq!((is_alive(pid), cluster.read("signals")), (false, "asked\n".to_owned()));
}

#[test]
fn a_task_that_an_older_store_does_not_know_has_ended_by_the_time_that_it_is_reported_failed() {
    let mut cluster = cluster(1);
    let (store, backup) = (store_of(&cluster, AGENT), cluster.path("backup"));
    let restart_after_copy = |cluster: &mut Cluster, from: &PathBuf, to: &PathBuf| {
        cluster.kill(AGENT);
        fs::copy(from, to).unwrap();
        cluster.start(AGENT);
    };
    restart_after_copy(&mut cluster, &store, &backup);
    run_once(&cluster, "service", "echo $$ >> $TMPDIR/pids; exec sleep 600", "");
    let (pid, alloc) = (await_pids(&cluster, "pids", 1)[0], await_alloc(&cluster, "running"));
    restart_after_copy(&mut cluster, &backup, &store);

    assert_eq!((await_alloc(&cluster, "failed"), is_alive(pid)), (alloc, false));
}

#[test]
fn a_clone_that_is_made_a_new_node_leaves_the_tasks_of_the_first_alone() {
    let mut cluster = cluster(1);
    cluster.submit(&witness(&cluster, "job", "service", "", ""));
    await_starts(&cluster, "job.main[0]", 1);
    let alloc = await_alloc(&cluster, "running");
    copy(&cluster, AGENT, CLONE);
    fs::remove_file(store_of(&cluster, CLONE)).unwrap();
    let clone = cluster.add_agent(CLONE, "");

    assert_eq!(cluster.api().send("PUT", &format!("/v1/client/gc?node_id={clone}"), "").status, 200);
    assert!(cluster.path(CLONE).join("alloc").join(alloc).join("main/local").exists());
    assert_nothing_restarted(&cluster);
}
