//! Memory and PIDs.

use serde_json::json;

use super::{cgroup::Confined, *};

const LIMIT: u64 = 400 * MEBIBYTE;
const HARD: &str = r#"hard = { "memory.available" = "150Mi" }"#;
const SOFT: &str = r#"soft = { "memory.available" = "250Mi" }
                      soft_grace = { "memory.available" = "2s" }"#;

/// `dd` keeps its buffer for as long as nobody reads from it.
fn hold(mebibytes: u64) -> String {
    format!("(dd if=/dev/zero bs={mebibytes}M count=1 | sleep 600 &)")
}

/// Reading a sparse file fills the cache and writes nothing.
fn reread(mebibytes: u64) -> String {
    format!("truncate -s {mebibytes}M file; cat file file file > /dev/null")
}

#[test]
fn under_memory_pressure_the_task_over_its_request_goes_and_is_replaced_elsewhere() {
    let Some(mut small) = Confined::in_memory(LIMIT, HARD) else { return };
    let cluster = &mut small.cluster;
    settled_service(cluster, "modest", 10, "true");
    service(cluster, "greedy", 90, &hold(280));
    let other = cluster.add_agent("agent-other", "");
    go(cluster, "greedy");

    let eviction = &await_event(cluster, "AllocEvicted")["eviction"];
    let breach = &eviction["grounds"]["pressure"];
    assert_eq!((&breach["signal"], &breach["capacity"]), (&json!("memory.available"), &json!(LIMIT)));
    assert_eq!((&eviction["choice"], &eviction["request"]), (&json!("over_request"), &json!(20 * MEBIBYTE)));
    let on_tmpfs = rustix::fs::statfs(cluster.path(SMALL)).unwrap().f_type == 0x0102_1994;
    assert_eq!(cleanups(&await_relief(cluster, "too_little")), Vec::from_iter(on_tmpfs.then_some("alloc_dirs")));
    wait_until("the replacement", || cluster.await_allocs("greedy", "running", 1)[0]["NodeID"] == other.as_str());
    await_reading(cluster, &small.node, "memory.available", |available| available > 300 * MEBIBYTE);
    assert_eq!(victims(cluster), ["greedy"]);
}

#[test]
fn a_spike_is_noticed_between_measurements_whether_it_takes_free_memory_or_pushes_out_cache() {
    for before in ["true".to_owned(), reread(450)] {
        let Some(small) = Confined::in_memory(LIMIT, &format!("{HARD}\ninterval = \"1h\"")) else { return };
        let cluster = &small.cluster;
        await_reading(cluster, &small.node, "memory.available", |available| available > 300 * MEBIBYTE);
        // On cgroup v1, an evictor with a counter for the machine and one for the limit looks only when it is told to.
        let open = fs::read_dir(format!("/proc/{}/fd", evictor(cluster))).unwrap().flatten();
        let counters = open.flat_map(|it| fs::read_link(it.path())).filter(|it| it.ends_with("anon_inode:[eventfd]"));
        assert!(counters.count() >= 2 || !fs::exists("/sys/fs/cgroup/memory").unwrap());
        settled_service(cluster, "reader", 50, &before);
        service(cluster, "spike", 50, &hold(300));
        go(cluster, "spike");
        assert_eq!(await_event(cluster, "AllocEvicted")["job"], "spike");
    }
}

#[test]
fn cache_that_is_read_again_and_again_is_available_but_tmpfs_is_not() {
    let Some(small) = Confined::in_memory(LIMIT, HARD) else { return };
    let cluster = &small.cluster;
    settled_service(cluster, "reader", 50, &reread(280));
    assert!(small.cgroup.active_cache() > 250 * MEBIBYTE);

    let file = cluster.tmpfs("shared", 100, 10).join("file");
    settled_service(cluster, "writer", 50, &format!("head -c 80M /dev/zero > {}", file.display()));
    let available = await_reading(cluster, &small.node, "memory.available", |left| left < LIMIT - 80 * MEBIBYTE);
    assert!(available > 200 * MEBIBYTE, "{available}");
    assert_eq!(cluster.events_of_type("NodePressureStarted"), [Value::Null; 0]);
}

#[test]
fn a_soft_threshold_evicts_after_its_grace_and_gives_the_victim_time_to_stop() {
    let Some(small) = Confined::in_memory(LIMIT, SOFT) else { return };
    let cluster = &small.cluster;
    let farewell = cluster.path("farewell");
    let script =
        format!("trap 'sleep 0.2; touch {}; exit' INT TERM; {}; sleep 600 & wait", farewell.display(), hold(180));
    service(cluster, "greedy", 50, &script);
    go(cluster, "greedy");

    let (evicted, started) = (await_event(cluster, "AllocEvicted"), await_event(cluster, "NodePressureStarted"));
    assert_eq!(evicted["eviction"]["grounds"]["pressure"]["severity"], "soft");
    let at = |event: &Value| event["at"].as_str().unwrap().parse::<drayman_events::Timestamp>().unwrap();
    // The agent stamps both, a moment after the evictor has decided.
    assert!(at(&evicted).since(at(&started)) > drayman_events::Span::from_secs(1), "{started} {evicted}");
    wait_until("the victim's farewell", || farewell.exists());
}

#[test]
fn under_pid_pressure_the_task_with_the_most_processes_goes() {
    let Some(small) = Confined::in_pids(400, r#"hard = { "pid.available" = "50%" }"#) else { return };
    let cluster = &small.cluster;
    let fork = |count| format!("for _ in $(seq {count}); do sleep 600 & done");
    settled_service(cluster, "few", 50, &fork(20));
    service(cluster, "many", 50, &fork(200));
    go(cluster, "many");

    let eviction = &await_event(cluster, "AllocEvicted")["eviction"];
    assert_eq!((&eviction["grounds"]["pressure"]["threshold"], &eviction["request"]), (&json!(200), &Value::Null));
    await_reading(cluster, &small.node, "pid.available", |available| available > 280);
    assert_eq!(victims(cluster), ["many"]);
}

#[test]
fn on_tmpfs_a_finished_jobs_files_are_removed_for_memory_and_nobody_is_evicted() {
    let Some(small) = Confined::on_tmpfs(LIMIT, HARD) else { return };
    let cluster = &small.cluster;
    let (litter, resources) = ("head -c 150M /dev/zero > $NOMAD_TASK_DIR/file", "resources { memory = 300 }");
    cluster.submit(&shell_job("finished", "batch", litter, "", resources));
    let finished = cluster.await_allocs("finished", "complete", 1)[0]["ID"].clone();
    settled_service(cluster, "growing", 50, &hold(120));

    let cycle = await_relief(cluster, "enough");
    assert_eq!(cycle["before"]["signal"], "memory.available");
    assert_eq!(cycle["cleanups"][0]["removed"], json!([finished]));
    assert_eq!(victims(cluster), [""; 0]);
}
