//! What the evictor costs on a busy node that is short of nothing.

use std::{fs, time::Duration};

use drayman_harness::Cluster;

use crate::{DRAYMAN, measure, tasks};

const TASKS: usize = 200;
const FILES: usize = 100_000;
const IDLE: Duration = Duration::from_secs(30);
/// The harness turns the defaults off.
const THRESHOLDS: &str = r#"client {
  eviction {
    hard = { "memory.available" = "100Mi", "nodefs.available" = "2Gi", "nodefs.inodesFree" = "5%" }
  }
}"#;

pub fn idle() {
    let cluster = Cluster::new(DRAYMAN, THRESHOLDS).with_agents(1);
    cluster.api().send("PUT", "/v1/jobs", &tasks::job("many", "service", TASKS, "exec sleep 600")).json();
    for alloc in cluster.await_allocs("many", "running", TASKS) {
        let directory = cluster.path("agent-1/alloc").join(alloc["ID"].as_str().unwrap()).join("main/local");
        (0..FILES / TASKS).for_each(|number| fs::write(directory.join(number.to_string()), "").unwrap());
    }

    // Start-up is not part of being idle.
    std::thread::sleep(Duration::from_secs(3));
    let [evictor] = measure::running(&cluster, "evictor")[..] else { panic!("there is not exactly one evictor") };
    let before = measure::cpu_by_thread(&[evictor]);
    std::thread::sleep(IDLE);
    let share = measure::cpu_since(&before, &[evictor]).div_duration_f64(IDLE) * 100.0;
    let (pss, rss) = (measure::pss_mib(evictor), measure::rss_mib(evictor));
    assert!(cluster.events_of_type("NodePressureStarted").is_empty(), "the node was not idle");
    println!("idle for {IDLE:?} with {TASKS} tasks and {FILES} files:");
    println!("  {share:.3}% of a core, {pss:.1} MiB PSS, {rss:.1} MiB RSS");
}
