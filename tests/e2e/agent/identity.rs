//! Copies of a data directory.

use std::fs;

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
