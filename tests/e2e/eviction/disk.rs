//! The agent's data directory is a tmpfs of 100 MiB and 3,000 inodes.

use std::fs;

use drayman_harness::needs_root;
use serde_json::json;

use super::*;

const HARD: &str = r#"hard = { "nodefs.available" = "30Mi", "nodefs.inodesFree" = "600" }
                      pressure_transition = "1s""#;

/// With the node's ID.
pub fn small_node(eviction: &str) -> Option<(Cluster, String)> {
    let mut cluster = needs_root().then(control_plane)?;
    cluster.tmpfs(SMALL, 100, 3000);
    let node = cluster.add_agent(SMALL, &config(eviction));
    Some((cluster, node))
}

fn write(mebibytes: u64) -> String {
    format!("head -c {mebibytes}M /dev/zero > $NOMAD_TASK_DIR/file")
}

fn touch(files: u64) -> String {
    format!("(cd $NOMAD_TASK_DIR; touch $(seq {files}))")
}

/// As another program would.
pub fn fill(cluster: &Cluster, mebibytes: u64) {
    cluster.write(&format!("{SMALL}/outside"), vec![0; (mebibytes * MEBIBYTE) as usize]);
}

fn clean_up_is_enough(signal: &str, litter: &str, growth: &str) {
    let Some((cluster, _)) = small_node(HARD) else { return };
    cluster.submit(&shell_job("finished", "batch", litter, "", ""));
    let finished = cluster.await_allocs("finished", "complete", 1)[0]["ID"].clone();
    settled_service(&cluster, "growing", 50, growth);

    let cycle = await_relief(&cluster, "enough");
    assert_eq!(cycle["before"]["signal"], signal);
    let directories = cycle["cleanups"].as_array().unwrap().iter().find(|it| it["cleanup"] == "alloc_dirs").unwrap();
    assert_eq!(directories["removed"], json!([finished]));
    assert!(cycle["after"]["enough"]["available"].as_u64() > cycle["before"]["threshold"].as_u64());
    await_event(&cluster, "NodePressureEnded");
    assert_eq!(victims(&cluster), [""; 0]);
}

#[test]
fn when_clean_up_frees_enough_bytes_nothing_is_evicted() {
    clean_up_is_enough("nodefs.available", &write(40), &write(35));
}

#[test]
fn when_clean_up_frees_enough_inodes_nothing_is_evicted() {
    clean_up_is_enough("nodefs.inodesFree", &touch(1500), &touch(1100));
}

#[test]
fn when_clean_up_is_not_enough_exactly_the_right_one_goes_and_the_events_say_why() {
    let Some((mut cluster, _)) = small_node("") else { return };
    cluster.submit(&shell_job("finished", "batch", &write(1), "", ""));
    cluster.await_allocs("finished", "complete", 1);
    let modest = settled_service(&cluster, "modest", 10, &write(2));
    settled_service(&cluster, "important", 90, &write(30));
    let greedy = settled_service(&cluster, "greedy", 50, &write(15));
    // What lies on another filesystem is not held against anybody.
    let mounted = cluster.tmpfs(&format!("{SMALL}/alloc/{modest}/mounted"), 30, 10);
    fs::write(mounted.join("file"), vec![0; 25 << 20]).unwrap();
    let other = cluster.add_agent("agent-other", "");
    fill(&cluster, 26);
    restart(&mut cluster, HARD);

    await_event(&cluster, "NodePressureEnded");
    let kinds = ["NodePressureStarted", "NodeReclaimed", "AllocEvicted", "NodePressureEnded"];
    let story: Vec<_> =
        cluster.events().into_iter().filter(|it| kinds.iter().any(|kind| it["type"] == *kind)).collect();
    let [started, first, evicted, second, _ended] = &story[..] else { panic!("{story:#?}") };
    assert_eq!(started["breach"]["threshold"], 30 * MEBIBYTE);
    assert_eq!((&first["cause"]["event"], &evicted["cause"]["event"]), (&started["index"], &first["index"]));
    assert_eq!(first["after"]["too_little"]["available"], evicted["eviction"]["grounds"]["pressure"]["available"]);
    assert_eq!(evicted["alloc"], greedy);
    let eviction = &evicted["eviction"];
    assert_eq!((&eviction["choice"], &eviction["candidates"]), (&json!("lowest_priority"), &json!(3)));
    assert_eq!(eviction["usage"].as_u64().unwrap() / MEBIBYTE, 15);
    assert!(second["cleanups"].to_string().contains(&greedy) && second["after"].get("enough").is_some(), "{second}");
    assert_eq!(cluster.await_allocs("greedy", "running", 1)[0]["NodeID"], other);
}

#[test]
fn victims_go_one_at_a_time_and_no_more_of_them_than_the_target_needs() {
    let Some((mut cluster, _)) = small_node(HARD) else { return };
    (0..10).for_each(|number| _ = settled_service(&cluster, &format!("job-{number}"), 60 - number, &touch(200)));
    let free = rustix::fs::statvfs(cluster.path(SMALL)).unwrap().f_favail;
    let eviction = format!(
        r#"hard = {{ "nodefs.inodesFree" = "{}" }}
           minimum_reclaim = {{ "nodefs.inodesFree" = "200" }}"#,
        free + 120
    );
    restart(&mut cluster, &eviction);

    await_relief(&cluster, "enough");
    assert_eq!(victims(&cluster), ["job-9", "job-8"]);
    let readings: Vec<_> = cluster.events_of_type("NodeReclaimed").iter().map(|it| it["after"].clone()).collect();
    let available = |cycle: usize| readings[cycle]["too_little"]["available"].as_u64().unwrap();
    assert!(readings.len() == 3 && available(1) > available(0) + 180, "{readings:?}");
}

#[test]
fn critical_work_is_never_evicted_and_nobody_goes_in_its_place_if_that_would_not_help() {
    let Some((mut cluster, _)) = small_node("") else { return };
    settled_service(&cluster, "modest", 10, "true");
    settled_service(&cluster, "critical", 100, &write(76));
    restart(&mut cluster, HARD);
    let cycle = await_relief(&cluster, "out_of_reach");
    assert!(cycle["after"]["out_of_reach"]["evictable"].as_u64().unwrap() < MEBIBYTE, "{cycle}");
    assert_eq!(victims(&cluster), [""; 0]);
}

#[test]
fn pressure_from_outside_evicts_nothing_and_keeps_work_waiting_quietly_until_it_ends() {
    let Some((mut cluster, _)) = small_node("") else { return };
    settled_service(&cluster, "innocent", 50, &write(2));
    fill(&cluster, 78);
    let node = restart(&mut cluster, HARD);
    let cycle = await_relief(&cluster, "out_of_reach");
    assert_eq!(cycle["after"]["out_of_reach"]["evictable"].as_u64().unwrap() / MEBIBYTE, 2);

    cluster.submit(&shell_job("waiting", "service", "exec sleep 600", "", ""));
    let blocked =
        || cluster.api().list("/v1/job/waiting/evaluations").iter().filter(|it| it["Status"] == "blocked").count();
    wait_until("the job to be blocked", || blocked() == 1);
    let events = cluster.events().len();
    for mebibytes in [82, 86] {
        let file = fs::File::options().write(true).open(cluster.path(SMALL).join("outside")).unwrap();
        rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, mebibytes * MEBIBYTE).unwrap();
        await_reading(&cluster, &node, "nodefs.available", |available| available < (98 - mebibytes) * MEBIBYTE);
    }
    assert_eq!((cluster.events().len(), blocked()), (events, 1));
    assert_eq!(cluster.api().list("/v1/job/waiting/allocations").len(), 0);

    fs::remove_file(cluster.path(SMALL).join("outside")).unwrap();
    cluster.await_allocs("waiting", "running", 1);
    assert_eq!(victims(&cluster), [""; 0]);
}

#[test]
fn crossing_the_threshold_again_and_again_is_one_spell_of_pressure() {
    let Some((cluster, node)) = small_node(r#"hard = { "nodefs.available" = "30Mi" }"#) else { return };
    for _ in 0..3 {
        fill(&cluster, 75);
        await_reading(&cluster, &node, "nodefs.available", |available| available < 30 * MEBIBYTE);
        fill(&cluster, 0);
        await_reading(&cluster, &node, "nodefs.available", |available| available > 80 * MEBIBYTE);
    }
    await_event(&cluster, "NodePressureStarted");
    assert_eq!(["NodePressureStarted", "NodePressureEnded"].map(|kind| cluster.events_of_type(kind).len()), [1, 0]);
}

#[test]
fn a_task_that_outgrows_its_ephemeral_disk_is_evicted_if_the_node_enforces_that() {
    let Some((mut cluster, _)) = small_node("") else { return };
    settled_service(&cluster, "within", 10, &write(9));
    settled_service(&cluster, "beyond", 90, &write(11));
    assert_eq!(victims(&cluster), [""; 0]);
    restart(&mut cluster, "enforce_ephemeral_disk = true");
    assert_eq!(await_event(&cluster, "AllocEvicted")["eviction"]["grounds"], "ephemeral_disk");
    cluster.await_allocs("beyond", "failed", 1);
    assert_eq!((victims(&cluster), cluster.events_of_type("NodePressureStarted").len()), (vec!["beyond".into()], 0));
}

#[test]
fn a_deleted_file_counts_against_the_task_that_keeps_it_open() {
    let Some((cluster, _)) = small_node(HARD) else { return };
    settled_service(&cluster, "innocent", 10, &write(9));
    service(&cluster, "hiding", 90, "exec 3> hidden 4>&3; rm hidden; fallocate -l 62M /proc/self/fd/3");
    go(&cluster, "hiding");
    await_relief(&cluster, "enough");
    assert_eq!(victims(&cluster), ["hiding"]);
    // It may have been measured while it grew. Its two descriptors count once.
    let usage = await_event(&cluster, "AllocEvicted")["eviction"]["usage"].as_u64().unwrap() / MEBIBYTE;
    assert!((50..=62).contains(&usage), "{usage}");
}

#[test]
fn a_node_that_joins_with_a_full_disk_is_given_no_work() {
    let Some(mut cluster) = needs_root().then(control_plane) else { return };
    cluster.submit(&shell_job("waiting", "service", "exec sleep 600", "", ""));
    cluster.tmpfs(SMALL, 100, 3000);
    fill(&cluster, 78);
    cluster.add_agent(SMALL, &config(HARD));
    await_relief(&cluster, "out_of_reach");
    let index = |kind| await_event(&cluster, kind)["index"].as_u64().unwrap();
    assert_eq!(["NodeJoined", "NodePressureStarted"].map(index), [1, 2].map(|later| index("NodeRegistered") + later));
    assert_eq!(cluster.api().list("/v1/job/waiting/allocations").len(), 0);

    fill(&cluster, 0);
    cluster.await_allocs("waiting", "running", 1);
}
