//! Routine clean-up, and the agent's watch over its evictor and its drivers.

mod engine;
mod evictor;

use std::{fs, path::PathBuf, process::Command};

use drayman_harness::{Cluster, Response, needs_root, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use crate::workload::SMALL;

pub const AGENT: &str = "agent-1";

/// Without its agent, which is not declared dead while a test keeps it away.
pub fn patient_cluster() -> Cluster {
    Cluster::new(crate::DRAYMAN, "server { heartbeat_grace = \"5m\" }").with_agents(0)
}

fn often(rules: &str) -> String {
    format!("client {{\ngc_interval = \"50ms\"\n{rules}\n}}")
}

/// Gives the ID of its allocation, once that has ended. It has plenty of memory, since files on a tmpfs count as that.
#[track_caller]
pub fn finish(cluster: &Cluster, job: &str, script: &str) -> String {
    cluster.submit(&shell_job(job, "batch", script, "", ""));
    await_one(cluster, job, "complete")
}

#[track_caller]
pub fn await_one(cluster: &Cluster, job: &str, status: &str) -> String {
    cluster.await_allocs(job, status, 1)[0]["ID"].as_str().unwrap().to_owned()
}

pub fn directory(cluster: &Cluster, alloc: &str) -> PathBuf {
    cluster.path(AGENT).join("alloc").join(alloc)
}

fn logs(cluster: &Cluster, alloc: &str) -> Response {
    cluster.api().send("GET", &format!("/v1/client/fs/logs/{alloc}?task=main&type=stdout&plain=true"), "")
}

#[track_caller]
fn await_tidied(cluster: &Cluster, count: usize) -> Vec<Value> {
    wait_for(&format!("{count} clean-ups"), || {
        Some(cluster.events_of_type("NodeTidied")).filter(|all| all.len() == count)
    })
}

fn tidy(cluster: &Cluster, node: &str) -> Response {
    cluster.api().send("PUT", &format!("/v1/client/gc?node_id={node}"), "")
}

#[test]
fn old_logs_stay_until_a_rule_fires_and_their_removal_records_its_reason() {
    let mut cluster = patient_cluster();
    cluster.add_agent(AGENT, &often("gc_max_allocs = 3"));
    cluster.submit(&shell_job("service", "service", "exec sleep 600", "", SMALL));
    let live = await_one(&cluster, "service", "running");
    let [first, second] = ["first", "second"].map(|job| finish(&cluster, job, "echo $NOMAD_JOB_ID"));
    cluster.kill(AGENT);
    cluster.start(AGENT);
    cluster.await_health(AGENT, "active");
    assert_eq!(logs(&cluster, &first).body, "first\n");

    finish(&cluster, "third", "true");
    let tidied = await_tidied(&cluster, 1).remove(0);
    assert_eq!(tidied["rule"], json!({"max_allocs": {"count": 4, "limit": 3}}));
    assert_eq!(tidied["cleaned"]["removed"], json!([first]));
    let gone = logs(&cluster, &first);
    assert!(gone.status == 404 && gone.body.contains("were cleaned up"), "{gone:?}");
    assert_eq!(logs(&cluster, &second).body, "second\n");
    assert!(!directory(&cluster, &first).exists() && directory(&cluster, &live).exists());
}

/// Three jobs leave so much each that the third takes the filesystem over the limit, and removing one is enough.
fn only_the_oldest_goes(limit: &str, script: &str, rule: &str) {
    let mut cluster = patient_cluster();
    cluster.tmpfs(AGENT, 32, 400);
    cluster.add_agent(AGENT, &often(limit));
    let allocs = ["a", "b", "c"].map(|job| finish(&cluster, job, script));
    let tidied = await_tidied(&cluster, 1).remove(0);
    assert!(tidied["rule"][rule]["percent"].as_u64().unwrap() > 70, "{tidied}");
    assert_eq!(tidied["cleaned"]["removed"], json!([allocs[0]]));
    assert_eq!(allocs.map(|alloc| directory(&cluster, &alloc).exists()), [false, true, true]);
}

#[test]
fn directories_go_oldest_first_and_only_until_the_disk_is_under_its_limit() {
    if needs_root() {
        only_the_oldest_goes("gc_disk_usage_threshold = 70", "head -c 7M /dev/zero > data", "disk_usage");
    }
}

#[test]
fn directories_go_oldest_first_and_only_until_the_inodes_are_under_their_limit() {
    if needs_root() {
        only_the_oldest_goes("gc_inode_usage_threshold = 70", "touch $(seq 90)", "inode_usage");
    }
}

#[test]
fn nothing_behind_a_link_or_a_mount_is_removed_and_the_clean_up_goes_on_past_it() {
    if !needs_root() {
        return;
    }
    let mut cluster = patient_cluster();
    let node = cluster.add_agent(AGENT, "");
    fs::create_dir(cluster.path("outside")).unwrap();
    let precious = cluster.write("outside/precious", "kept");
    let links = "ln -s $TMPDIR/outside link; ln $TMPDIR/outside/precious hard; mkdir -p ro/ro; chmod 0 ro/ro ro";
    let [mounted, linked] =
        ["mounted", "linked"].map(|job| finish(&cluster, job, &format!("{links}; mkdir bind; touch file")));
    let task = directory(&cluster, &mounted).join("main");
    let points = [task.join("bind"), task.join("file"), cluster.tmpfs(task.join("own").to_str().unwrap(), 1, 10)];
    for (source, point) in [cluster.path("outside"), precious].iter().zip(&points) {
        assert!(Command::new("mount").arg("--bind").args([source, point]).status().unwrap().success());
    }
    fs::write(points[2].join("precious"), "").unwrap();

    let answer = tidy(&cluster, &node);
    assert!(answer.status == 502 && answer.body.contains(&format!("{mounted}/main/")), "{answer:?}");
    let tidied = await_tidied(&cluster, 1).remove(0);
    assert_eq!((&tidied["rule"], &tidied["cleaned"]["removed"]), (&json!("requested"), &json!([linked])));
    assert!(cluster.read("outside/precious") == "kept" && points[2].join("precious").exists());
    assert_eq!(fs::read_dir(&task).unwrap().count(), points.len());
    assert!(logs(&cluster, &mounted).body.contains("were cleaned up"));

    assert!(Command::new("umount").args(&points).status().unwrap().success());
    assert_eq!(tidy(&cluster, &node).status, 200);
    assert!(!directory(&cluster, &mounted).exists() && cluster.read("outside/precious") == "kept");
}

#[test]
fn a_directory_that_cannot_be_removed_is_tried_again_but_told_of_once() {
    if !needs_root() {
        return;
    }
    let mut cluster = patient_cluster();
    cluster.add_agent(AGENT, &often("gc_max_allocs = 1"));
    let stuck = finish(&cluster, "stuck", "true");
    cluster.tmpfs(directory(&cluster, &stuck).join("mount").to_str().unwrap(), 1, 10);
    cluster.submit(&shell_job("service", "service", "exec sleep 600", "", SMALL));
    wait_until("several tries", || cluster.metric(AGENT, "drayman_agent_cleanup_failures_total") >= 5.0);
    assert_eq!(cluster.process(AGENT).stderr().matches("something is mounted there").count(), 1);
    assert_eq!(cluster.events_of_type("NodeTidied"), [] as [Value; 0]);
}

#[test]
fn an_operator_may_remove_a_finished_allocations_files_but_not_a_live_or_unknown_ones() {
    let mut cluster = patient_cluster();
    let node = cluster.add_agent(AGENT, "");
    cluster.submit(&shell_job("service", "service", "exec sleep 600", "", SMALL));
    let live = await_one(&cluster, "service", "running");
    let [asked, other] = ["asked", "other"].map(|job| finish(&cluster, job, "true"));
    let unknown = "01234567-0000-4000-8000-000000000000".to_owned();
    fs::create_dir(directory(&cluster, &unknown)).unwrap();
    let left = || [&live, &unknown, &asked, &other].map(|alloc| directory(&cluster, alloc).exists());
    let remove = |alloc| cluster.api().send("PUT", &format!("/v1/client/allocation/{alloc}/gc"), "").status;

    assert_eq!([remove(&live), remove(&asked), remove(&asked)], [400, 200, 200]);
    assert_eq!(left(), [true, true, false, true]);
    assert_eq!((tidy(&cluster, &node).status, left()), (200, [true, true, false, false]));
    assert!(await_tidied(&cluster, 2).iter().all(|tidied| tidied["rule"] == "requested"));
}

#[test]
fn a_batch_job_that_is_submitted_again_and_again_leaves_few_directories_and_never_reruns() {
    const REVISIONS: usize = 8;
    let mut cluster = patient_cluster();
    cluster.add_agent(AGENT, &often("gc_max_allocs = 2"));
    let job = |revision| shell_job("again", "batch", &format!("echo {revision} >> $TMPDIR/runs"), "", SMALL);
    for revision in 1..=REVISIONS {
        cluster.submit(&job(revision));
        cluster.await_allocs("again", "complete", revision);
    }
    wait_until("two directories", || fs::read_dir(directory(&cluster, "")).unwrap().count() == 2);

    cluster.kill(AGENT);
    cluster.start(AGENT);
    cluster.submit(&job(REVISIONS));
    finish(&cluster, "later", "true");
    assert_eq!(cluster.read("runs").lines().count(), REVISIONS);
}
