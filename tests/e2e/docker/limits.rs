//! A container's limits, and what it uses.

use super::*;

fn run_with(scene: &Scene, job: &str, image: &str, script: &str, resources: &str, config: &str) {
    let task = format!("resources {{\n{resources}\n}}");
    scene.cluster.submit(&docker_job(job, "batch", image, script, NO_RETRY, &task, config));
}

#[test]
fn a_container_that_outgrows_its_memory_is_reported_as_out_of_memory_unless_memory_max_covers_it() {
    let Some(scene) = Scene::new("") else { return };
    let (image, grow) = (scene.docker.image("app"), "dd if=/dev/zero of=/dev/null bs=64M count=1");
    // The engine may miss a kill that comes just after the container's start, or just before its end.
    let script = format!("{AWAIT_GO}; {grow}; code=$?; until [ -e /alloc/data/end ]; do sleep 0.05; done; exit $code");
    run_with(&scene, "small", &image, &script, "memory = 24", "");
    run_with(&scene, "roomy", &image, grow, "memory = 24\nmemory_max = 128", "");
    let small = scene.await_alloc("small", "running");
    scene.go(&small);
    let own = format!("container={}", container(&small));
    let kills = ["events", "--since", "1", "--until", "0s", "--filter", "event=oom", "--filter", &own];
    wait_until("the engine to see the kill", || !scene.docker.run(&kills).stdout.is_empty());
    std::fs::write(scene.path(&small, "alloc/data/end"), "").unwrap();
    scene.await_alloc("small", "failed");
    assert_eq!(scene.told("small", "TaskExited", "exit"), [json!("out_of_memory")]);
    scene.await_alloc("roomy", "complete");
}

#[test]
fn limits_reach_the_engine_and_usage_is_the_containers_own() {
    let Some(scene) = Scene::new("pids_limit = 40") else { return };
    let script = "dd if=/dev/zero bs=30M count=1 | sleep 600 & sleep 600 & while :; do :; done";
    let (image, resources) = (scene.docker.image("app"), "cpu = 400\nmemory = 64\nmemory_max = 96");
    run_with(&scene, "job", &image, script, resources, "cpu_hard_limit = true");
    let alloc = scene.await_alloc("job", "running");
    let host = &scene.docker.inspect(&container(&alloc))["HostConfig"];
    let cores: u64 = scene.await_driver(true, true)["Attributes"]["cpu.numcores"].as_str().unwrap().parse().unwrap();
    // The node has 8000 MHz.
    let cpu = [("CpuShares", 400), ("CpuPeriod", 100_000), ("CpuQuota", 5000 * cores), ("PidsLimit", 40)];
    let memory = [("Memory", 96 << 20), ("MemorySwap", 96 << 20), ("MemoryReservation", 64 << 20)];
    cpu.into_iter().chain(memory).for_each(|(limit, value)| assert_eq!(host[limit], value, "{limit}"));
    assert_eq!(host["LogConfig"]["Config"]["max-file"], "3");

    wait_until("its usage", || {
        let stats = scene.cluster.api().get(&format!("/v1/client/allocation/{alloc}/stats"));
        let usage = &stats["ResourceUsage"];
        let has_memory =
            |kind| usage["MemoryStats"][kind].as_u64().is_some_and(|bytes| (30..40).contains(&(bytes >> 20)));
        let is_busy = usage["CpuStats"]["TotalTicks"].as_f64() > Some(0.0);
        has_memory("RSS") && has_memory("WorkingSet") && usage["PidsStats"]["Current"] == 4 && is_busy
    });
}

#[test]
fn a_container_cannot_fork_beyond_its_pids_limit() {
    let Some(scene) = Scene::new("") else { return };
    let script = "for i in $(seq 30); do sleep 600 & echo $i; done";
    scene.run("job", &scene.docker.image("app"), script, "pids_limit = 20");
    let alloc = scene.await_alloc("job", "failed");
    assert_has(&scene.output(&alloc, "stderr"), "can't fork");
    assert_eq!(scene.output(&alloc, "stdout").lines().last(), Some("19"));
}
