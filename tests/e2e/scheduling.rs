//! The scheduler's decisions, carried out by real agents.

use std::collections::BTreeSet;

use drayman_harness::{Cluster, Signal, is_alive, shell_job, wait_until};
use serde_json::{Value, json};

use crate::{
    DRAYMAN, cluster,
    workload::{SMALL, await_starts, starts, witness},
};

fn nodes(allocs: &[Value]) -> BTreeSet<&str> {
    allocs.iter().map(|alloc| alloc["NodeName"].as_str().unwrap()).collect()
}

#[test]
fn every_type_of_job_runs_where_it_should_and_waiting_work_starts_on_a_new_node() {
    let mut cluster = cluster(2);
    let on_gpu = "constraint {\n attribute = \"${meta.gpu}\"\n operator = \">=\"\n value = \"2\"\n }";
    cluster.submit(&witness(&cluster, "web", "service", "count = 2", SMALL));
    cluster.submit(&witness(&cluster, "logs", "system", "", SMALL));
    cluster.submit(&shell_job("once", "sysbatch", "true", "", SMALL));
    cluster.submit(&shell_job("train", "batch", "true", on_gpu, SMALL));
    for (job, status) in [("web", "running"), ("logs", "running"), ("once", "complete")] {
        assert_eq!(nodes(&cluster.await_allocs(job, status, 2)), ["agent-1", "agent-2"].into());
    }
    wait_until("the training to wait", || !cluster.events_of_type("EvalBlocked").is_empty());

    cluster.add_agent("agent-gpu", "client {\n meta {\n gpu = \"10\"\n }\n }");
    assert_eq!(nodes(&cluster.await_allocs("train", "complete", 1)), ["agent-gpu"].into());
    assert_eq!(nodes(&cluster.await_allocs("logs", "running", 3)).len(), 3);
    let blocked = cluster.events_of_type("EvalBlocked");
    assert_eq!(blocked.len(), 1);
    assert_eq!(blocked[0]["shortfalls"][0]["excluded"], json!([[{"constraint": "${meta.gpu} >= 2"}, 2]]));
}

#[test]
fn a_changed_job_is_replaced_on_its_static_port_and_a_new_count_restarts_nothing() {
    let cluster = cluster(1);
    let fixed = |task: &str| witness(&cluster, "db", "service", "network {\n port \"db\" { static = 5432 }\n }", task);
    cluster.submit(&fixed(SMALL));
    await_starts(&cluster, "db.main[0]", 1);
    cluster.submit(&fixed("env { NEW = \"yes\" }"));
    let pids = await_starts(&cluster, "db.main[0]", 2);
    assert_eq!((is_alive(pids[0]), is_alive(pids[1])), (false, true));

    for count in [1, 3, 1] {
        cluster.submit(&witness(&cluster, "web", "service", &format!("count = {count}"), SMALL));
        cluster.await_allocs("web", "running", count);
    }
    assert!(is_alive(await_starts(&cluster, "web.main[0]", 1)[0]));
}

#[test]
fn failed_work_is_rescheduled_on_another_node_until_its_attempts_are_used() {
    let cluster = cluster(2);
    let policies =
        "restart {\n attempts = 0\n }\n reschedule {\n attempts = 1\n interval = \"1h\"\n delay = \"200ms\"\n }";
    cluster.submit(&shell_job("flaky", "batch", "exit 3", policies, SMALL));
    assert_eq!(nodes(&cluster.await_allocs("flaky", "failed", 2)).len(), 2);
    wait_until("the job to be dead", || cluster.api().get("/v1/job/flaky")["Status"] == "dead");
    assert_eq!(cluster.events_of_type("AllocPlaced").len(), 2);
}

#[test]
fn a_silent_nodes_work_is_replaced_and_its_copy_is_stopped_when_it_returns() {
    let cluster =
        Cluster::new(DRAYMAN, "server {\n min_heartbeat_ttl = \"1s\"\n heartbeat_grace = \"1s\"\n }").with_agents(2);
    cluster.submit(&witness(&cluster, "web", "service", "", SMALL));
    let old = cluster.await_allocs("web", "running", 1).remove(0);
    let agent = old["NodeName"].as_str().unwrap();

    cluster.process(agent).signal(Signal::STOP);
    cluster.await_node(agent, "down");
    assert_eq!(cluster.await_allocs("web", "lost", 1)[0]["ID"], old["ID"]);
    let pids = await_starts(&cluster, "web.main[0]", 2);

    cluster.process(agent).signal(Signal::CONT);
    cluster.await_node(agent, "ready");
    assert_eq!(cluster.await_allocs("web", "complete", 1)[0]["ID"], old["ID"]);
    assert_eq!((is_alive(pids[0]), is_alive(pids[1]), starts(&cluster)["web.main[0]"].len()), (false, true, 2));
}

#[test]
fn a_job_too_large_for_one_chunk_reaches_an_agent_that_was_away() {
    let mut cluster = cluster(1);
    cluster.kill("agent-1");
    let meta: String = (0..8).map(|key| format!("k{key} = \"{}\"\n", "x".repeat(20_000))).collect();
    for id in ["a", "b"] {
        cluster.submit(&witness(&cluster, id, "service", "", &format!("meta {{\n{meta}}}")));
        cluster.await_allocs(id, "pending", 1);
    }
    cluster.start("agent-1");
    await_starts(&cluster, "a.main[0]", 1);
    await_starts(&cluster, "b.main[0]", 1);
}
