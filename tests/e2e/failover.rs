//! Three hosts in containers, under a steady stream of writes. `ops/bench failover` times the interruptions.

use std::time::Duration;

use drayman_harness::{
    docker::needs_docker,
    hosts::{HOSTS, Hosts, Writers, others},
    shell_job, wait_for, wait_until,
};
use serde_json::Value;

use crate::{DRAYMAN, workload::SMALL};

/// The default TTL and grace, with some to spare.
const BEYOND_THE_LIMIT: Duration = Duration::from_secs(10);

/// Runs a job of one task, and gives the host that it started on. Each start is noted in the file `starts`.
fn run(hosts: &Hosts, id: &str, group: &str) -> &'static str {
    let (script, earlier) = ("echo $(hostname) $$ >> /work/starts; exec sleep 600", starts(hosts).len());
    hosts.files().write("job.hcl", shell_job(id, "service", script, group, SMALL));
    hosts.shell(HOSTS[0], "drayman job run --detach job.hcl").ok();
    let (at, _) = wait_for(&format!("{id} to start"), || starts(hosts).into_iter().nth(earlier));
    HOSTS.into_iter().find(|host| *host == at).unwrap()
}

/// Gives the allocations.
fn run_on_each(hosts: &Hosts, on: &[&str]) -> Vec<Value> {
    for host in on {
        let only = format!("constraint {{\n attribute = \"${{node.unique.name}}\"\n value = {host:?}\n }}");
        assert_eq!(run(hosts, &format!("web-{host}"), &only), *host);
    }
    await_running(hosts, on[0], on.len())
}

/// The host and the process ID of every start.
fn starts(hosts: &Hosts) -> Vec<(String, String)> {
    let noted = hosts.files().read("starts");
    noted.lines().filter_map(|line| line.split_once(' ')).map(|(host, pid)| (host.into(), pid.into())).collect()
}

/// The IDs of the running allocations, once there are `count`.
#[track_caller]
fn await_running(hosts: &Hosts, asked: &str, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} running allocations"), || {
        let all = hosts.api(asked).try_get("/v1/allocations")?;
        let running = all.as_array()?.iter().filter(|alloc| alloc["ClientStatus"] == "running");
        Some(running.map(|alloc| alloc["ID"].clone()).collect::<Vec<_>>()).filter(|ids| ids.len() == count)
    })
}

#[track_caller]
fn assert_undisturbed(hosts: &Hosts, allocs: &[Value]) {
    assert_eq!(await_running(hosts, HOSTS[0], allocs.len()), allocs);
    assert_eq!(hosts.api(HOSTS[0]).list("/v1/allocations").len(), allocs.len());
    assert_eq!(starts(hosts).len(), allocs.len());
    starts(hosts).iter().for_each(|(host, pid)| _ = hosts.shell(host, &format!("kill -0 {pid}")).ok());
}

fn nodes_marked_down(hosts: &Hosts, asked: &str) -> Vec<Value> {
    hosts.events(asked).iter().filter(|event| event["type"] == "NodeDown").map(|event| event["node"].clone()).collect()
}

#[test]
fn agents_leave_a_frozen_leader_within_their_grace_and_no_write_is_lost() {
    if !needs_docker() {
        return;
    }
    let hosts = Hosts::start(DRAYMAN);
    let (leader, survivors) = (HOSTS[2], others(HOSTS[2]));
    let allocs = run_on_each(&hosts, &survivors);
    let writers = Writers::start(&hosts);
    hosts.put_in_charge(leader);
    for host in &survivors {
        hosts.stop(host, "agent");
        hosts.start_agent(host, &[leader]);
    }
    let usage = |alloc: &Value| format!("/v1/client/allocation/{}/stats", alloc.as_str().unwrap());
    wait_until("the agents to answer", || {
        allocs.iter().all(|alloc| hosts.api(leader).try_get(&usage(alloc)).is_some())
    });

    hosts.freeze(leader);
    writers.await_writes(&survivors);
    // Whoever had clung to the leader would be down by then too.
    let frozen = hosts.await_node(survivors[0], leader, "down");
    hosts.thaw(leader);
    hosts.await_whole();

    writers.assert_each_recorded_once(&hosts, leader);
    assert_eq!(nodes_marked_down(&hosts, leader), [frozen["ID"].clone()]);
    assert_undisturbed(&hosts, &allocs);
}

#[test]
fn a_dead_leaders_work_is_replaced_and_its_disk_is_not_missed() {
    if !needs_docker() {
        return;
    }
    let hosts = Hosts::start(DRAYMAN);
    let leader = run(&hosts, "roaming", "");
    let survivors = others(leader);
    let writers = Writers::start(&hosts);
    hosts.put_in_charge(leader);
    hosts.shell(leader, "drayman log compact").ok();

    hosts.kill(leader);
    hosts.erase_disk(leader);
    writers.await_writes(&survivors);
    let dead = hosts.await_node(survivors[0], leader, "down");
    wait_until("its work to start elsewhere", || starts(&hosts).len() == 2);
    assert_eq!(nodes_marked_down(&hosts, survivors[0]), [dead["ID"].clone()]);

    let replay: Value = hosts.shell(survivors[0], "drayman replay --json").json();
    assert!(replay.to_string().contains("roaming"));
    hosts.shell(survivors[1], "drayman log compact && drayman log verify").ok();

    // The new host has no checkpoint and no index, so all that it shows has come from the replicas.
    hosts.boot(leader);
    hosts.await_whole();
    writers.assert_each_recorded_once(&hosts, leader);
    await_running(&hosts, leader, 1);
    assert_eq!(starts(&hosts).len(), 2);
}

#[test]
fn neither_a_rolling_restart_nor_a_lost_quorum_disturbs_a_task() {
    if !needs_docker() {
        return;
    }
    let hosts = Hosts::start(DRAYMAN);
    let allocs = run_on_each(&hosts, &HOSTS);
    let writers = Writers::start(&hosts);
    for host in HOSTS {
        hosts.stop(host, "server");
        writers.await_writes(&others(host));
        hosts.start_server(host);
        hosts.stop(host, "agent");
        hosts.start_agent(host, &HOSTS);
        hosts.await_whole();
    }

    // The last host's recorder and heartbeater run on, beside a log that refuses every write.
    others(HOSTS[0]).iter().for_each(|host| hosts.stop(host, "server"));
    std::thread::sleep(BEYOND_THE_LIMIT);
    others(HOSTS[0]).iter().for_each(|host| hosts.start_server(host));
    hosts.await_whole();

    writers.await_writes(&HOSTS);
    writers.assert_each_recorded_once(&hosts, HOSTS[1]);
    assert_eq!(nodes_marked_down(&hosts, HOSTS[1]), [] as [Value; 0]);
    assert_undisturbed(&hosts, &allocs);
}
