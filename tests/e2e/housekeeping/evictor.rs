//! The evictor as a process.

use drayman_harness::{Signal, is_alive, signal};

use super::*;

/// Once it has shown a reading.
#[track_caller]
fn await_evictor(cluster: &Cluster, restarts: f64) -> u32 {
    wait_until("the agent's metrics", || !cluster.health(AGENT).is_empty());
    wait_until("a reading", || {
        cluster.metric(AGENT, "drayman_evictor_restarts_total") == restarts
            && cluster.metric(AGENT, "drayman_evictor_up") == 1.0
    });
    let is_evictor =
        |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"drayman\0evictor\0");
    let evictors: Vec<_> = cluster.processes().into_iter().filter(is_evictor).collect();
    assert_eq!(evictors.len(), 1);
    evictors[0]
}

#[test]
fn the_evictor_is_its_own_process_is_restarted_and_ends_with_its_agent_all_without_nats() {
    let mut cluster = Cluster::new(crate::DRAYMAN, "");
    cluster.configure_agent(AGENT, "client {\neviction { interval = \"100ms\" }\n}");
    cluster.start(AGENT);
    signal(await_evictor(&cluster, 0.0), Signal::KILL);
    let silent = await_evictor(&cluster, 1.0);
    signal(silent, Signal::STOP);
    let last = await_evictor(&cluster, 2.0);
    assert!(!is_alive(silent) && cluster.process(AGENT).stderr().contains("stopped speaking"));

    // Suspended, it cannot notice that its socket has closed.
    signal(last, Signal::STOP);
    cluster.kill(AGENT);
    wait_until("the evictor to end with its killed agent", || !is_alive(last));
    cluster.start_with(AGENT, &["--log-format", "json"]);
    let next = await_evictor(&cluster, 0.0);
    assert!(fs::read_to_string(format!("/proc/{next}/environ")).unwrap().contains("DRAYMAN_LOG_FORMAT=json"));
    cluster.end_with(AGENT, Signal::TERM).ok();
    wait_until("the evictor to end with its agent", || !is_alive(next));
}

#[test]
fn pressure_outlasts_the_evictor_the_agent_and_a_purge_and_ends_with_its_threshold() {
    let mut cluster = patient_cluster();
    let node = cluster.add_agent(AGENT, "client {\neviction {\nhard = { \"nodefs.available\" = \"1000Ti\" }\n}\n}");
    let await_count = |cluster: &Cluster, kind: &str, count| {
        wait_until(&format!("{count} {kind}"), || cluster.events_of_type(kind).len() == count)
    };
    await_count(&cluster, "NodeReclaimed", 1);
    signal(await_evictor(&cluster, 0.0), Signal::KILL);
    await_evictor(&cluster, 1.0);
    cluster.kill(AGENT);
    cluster.start(AGENT);
    await_evictor(&cluster, 0.0);
    cluster.await_health(AGENT, "active");
    assert_eq!(cluster.metric(AGENT, "drayman_evictor_pressure"), 1.0);
    let stats = cluster.api().get(&format!("/v1/client/stats?node_id={node}"));
    assert!(stats["Signals"]["nodefs.available"].is_object(), "{stats}");
    assert_eq!(cluster.events_of_type("NodePressureStarted").len(), 1);

    cluster.api().send("PUT", &format!("/v1/node/{node}/purge"), "").json();
    await_count(&cluster, "NodePressureStarted", 2);
    assert_eq!(cluster.events_of_type("NodePressureEnded").len(), 0);
    cluster.kill(AGENT);
    cluster.add_agent(AGENT, "");
    finish(&cluster, "job", "true");
    await_count(&cluster, "NodePressureEnded", 1);
}
