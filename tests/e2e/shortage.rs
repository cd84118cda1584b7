//! A node whose disk is at 100%.

use std::{
    fs::{self, File},
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use drayman_harness::{Cluster, Signal, is_alive, needs_root, shell_job, wait_until};
use serde_json::{Value, json};

use crate::{
    housekeeping::{AGENT, await_one, directory, finish, patient_cluster},
    workload::{SMALL, await_starts, witness},
};

fn on_a_small_disk(thresholds: &str) -> Cluster {
    let mut cluster = patient_cluster();
    cluster.tmpfs(AGENT, 16, 300);
    let policy = format!("hard = {{ {thresholds} }}\ninterval = \"100ms\"\npressure_transition = \"1s\"");
    cluster.add_agent(AGENT, &format!("client {{\neviction {{\n{policy}\n}}\n}}"));
    cluster
}

/// `keep` leaves a little behind. `eat` takes all that there is or comes free, and then makes the file `full`.
fn survives_without_nats(signal: &str, threshold: &str, keep: &str, eat: &str) {
    let mut cluster = on_a_small_disk(&format!("{signal:?} = {threshold:?}"));
    let finished = finish(&cluster, "finished", keep);
    cluster.submit(&witness(&cluster, "bystander", "service", "", SMALL));
    let script = format!(
        "echo $NOMAD_ALLOC_NAME $$ >> $TMPDIR/starts; [ -e $TMPDIR/full ] && exec sleep 600
         until [ -e $TMPDIR/go ]; do sleep 0.02; done
         while :; do {eat}; touch $TMPDIR/full; sleep 0.01; done 2> /dev/null"
    );
    cluster.submit(&shell_job("hog", "service", &script, "", ""));
    let [hog, bystander] = ["hog", "bystander"].map(|job| await_one(&cluster, job, "running"));
    let pids = ["hog", "bystander"].map(|job| await_starts(&cluster, &format!("{job}.main[0]"), 1)[0]);

    cluster.kill("nats");
    cluster.kill(AGENT);
    cluster.write("go", "");
    wait_until("the disk to fill", || cluster.path("full").exists());
    cluster.start(AGENT);
    wait_until("the hog's files to go", || !directory(&cluster, &hog).exists());
    wait_until("the pressure to end", || cluster.metric(AGENT, "drayman_evictor_pressure") == 0.0);
    assert_eq!(pids.map(is_alive), [false, true]);
    assert_eq!([&finished, &bystander].map(|alloc| directory(&cluster, alloc).exists()), [false, true]);
    assert_eq!(cluster.metric(AGENT, "drayman_evictor_evictions_total"), 1.0);

    // The story is told from the store, by another agent.
    cluster.end_with(AGENT, Signal::TERM).ok();
    cluster.start(AGENT);
    cluster.start("nats");
    await_starts(&cluster, "hog.main[0]", 2);
    wait_until("the gateway", || {
        cluster.api().try_get("/v1/job/hog/allocations").is_some_and(|all| all[1].is_object())
    });
    let events = cluster.events();
    let story: Vec<_> = events.iter().skip_while(|event| event["type"] != "NodePressureStarted").collect();
    let place = |what: &str, test: &dyn Fn(&Value) -> bool| {
        story.iter().position(|event| test(event)).unwrap_or_else(|| panic!("no {what} in {story:#?}"))
    };
    let removes = |event: &Value, alloc: &str| {
        event["cleanups"].as_array().into_iter().flatten().any(|cleaned| cleaned["removed"] == json!([alloc]))
    };
    let places = [
        place("start", &|event| event["breach"]["signal"] == signal && event["breach"]["available"] == 0),
        place("clean-up", &|event| removes(event, &finished) && event["after"]["too_little"].is_object()),
        place("eviction", &|event| event["type"] == "AllocEvicted" && event["alloc"] == hog),
        place("end", &|event| event["type"] == "AllocEnded" && event["alloc"] == hog),
        place("relief", &|event| removes(event, &hog) && event["after"]["enough"].is_object()),
        place("all-clear", &|event| event["type"] == "NodePressureEnded"),
    ];
    assert!(places.is_sorted(), "{story:#?}");
    assert!(is_alive(pids[1]));
}

#[test]
fn out_of_bytes_and_without_nats_an_agent_restarts_cleans_up_evicts_and_tells_it_all_later() {
    if needs_root() {
        survives_without_nats("nodefs.available", "2Mi", "head -c 1M /dev/zero > kept", "cat /dev/zero >> eaten");
    }
}

#[test]
fn out_of_inodes_and_without_nats_an_agent_restarts_cleans_up_evicts_and_tells_it_all_later() {
    if needs_root() {
        survives_without_nats(
            "nodefs.inodesFree",
            "50",
            "touch kept",
            "while true > eaten.$((n + 1)); do n=$((n + 1)); done",
        );
    }
}

/// Runs `test` while something that cannot be evicted takes every byte that comes free.
fn while_starved(cluster: &mut Cluster, test: impl FnOnce(&mut Cluster)) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (path, is_over) = (cluster.path(AGENT).join("filler"), AtomicBool::new(false));
    let mut filler = File::create(&path).unwrap();
    while filler.write_all(&[1; 4096]).is_ok() {}
    std::thread::scope(|threads| {
        let _stop = Stop(&is_over);
        threads.spawn(|| {
            let (mut filler, began) = (filler, Instant::now());
            while !is_over.load(Ordering::Relaxed) && began.elapsed() < Duration::from_secs(120) {
                _ = filler.write_all(&[1; 4096]).map_err(|_| std::thread::sleep(Duration::from_micros(100)));
            }
        });
        test(cluster);
    });
    fs::remove_file(path).unwrap();
}

#[test]
fn a_disk_that_another_program_keeps_full_stops_no_report_even_across_agent_restarts() {
    if !needs_root() {
        return;
    }
    let mut cluster = on_a_small_disk("\"nodefs.available\" = \"2Mi\"");
    let jobs = [("first", Signal::TERM), ("second", Signal::KILL)];
    for (job, _) in jobs {
        cluster.submit(&witness(&cluster, job, "service", "", SMALL));
        await_one(&cluster, job, "running");
    }
    while_starved(&mut cluster, |cluster| {
        wait_until("pressure", || cluster.events_of_type("NodePressureStarted").len() == 1);
        for (job, signal) in jobs {
            cluster.end_with(AGENT, signal);
            cluster.start(AGENT);
            cluster.api().send("DELETE", &format!("/v1/job/{job}"), "").json();
            await_one(cluster, job, "complete");
        }
    });
    assert_eq!(cluster.events_of_type("AllocEvicted"), [] as [Value; 0]);
    finish(&cluster, "after", "true");
}

#[test]
fn a_store_that_outgrows_its_room_draws_on_the_reserve_and_then_waits_and_the_reserve_is_taken_back() {
    if !needs_root() {
        return;
    }
    let mut cluster = on_a_small_disk("");
    let reserve = |cluster: &Cluster| cluster.metric(AGENT, "drayman_agent_reserve_bytes");
    let (whole, mut jobs) = (reserve(&cluster), Vec::new());
    assert_eq!(whole, f64::from(2 << 20));
    // Its tasks cannot start on a full disk, but the agent must store each allocation, with all its bulk.
    let bulky = format!("meta {{ bulk = {:?} }}\nrestart {{\nattempts = 100\ndelay = \"1s\"\n}}", "x".repeat(60_000));
    while_starved(&mut cluster, |cluster| {
        while cluster.metric(AGENT, "drayman_agent_commit_failures_total") == 0.0 {
            assert!(jobs.len() < 40, "the store never ran out of room");
            let job = format!("bulky-{}", jobs.len());
            cluster.submit(&shell_job(&job, "batch", "true", &format!("count = 2\n{bulky}"), SMALL));
            jobs.push(job);
            wait_until("its arrival", || cluster.metric(AGENT, "drayman_agent_allocations") == 2.0 * jobs.len() as f64);
        }
        assert_eq!(reserve(cluster), 0.0);
    });
    jobs.iter().for_each(|job| _ = cluster.await_allocs(job, "complete", 2));
    wait_until("the reserve to be whole", || reserve(&cluster) == whole);
    assert!(cluster.process(AGENT).stderr().contains("the store can be written again"));
}
