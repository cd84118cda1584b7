//! Periodic and parameterized jobs, through both command lines.

use drayman_harness::{Cluster, shell_job, wait_until};
use serde_json::{Value, json};

use crate::{
    cluster,
    nomad_cli::{assert_says, nomad},
    workload::SMALL,
};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// A batch job with `block` at its top.
fn parent(id: &str, block: &str, script: &str, task: &str) -> String {
    shell_job(id, "batch", script, "", &format!("{SMALL}\n{task}")).replacen("{\n", &format!("{{\n{block}\n"), 1)
}

fn children(cluster: &Cluster, parent: &str) -> Vec<String> {
    let listed = cluster.api().list(&format!("/v1/jobs?prefix={parent}%2F"));
    assert!(listed.iter().all(|job| job["ParentID"] == parent), "{listed:?}");
    listed.iter().map(|job| job["ID"].as_str().unwrap().to_owned()).collect()
}

fn output_of(cluster: &Cluster, child: &str) -> String {
    let alloc = cluster.await_allocs(child, "complete", 1).remove(0);
    cluster.drayman(&["alloc", "logs", alloc["ID"].as_str().unwrap()]).ok()
}

fn counts(cluster: &Cluster, parent: &str) -> Value {
    cluster.api().get(&format!("/v1/job/{parent}/summary"))["Children"].clone()
}

#[test]
fn every_second_is_launched_once_across_a_failover() {
    let mut cluster = cluster(1);
    cluster.start("scheduler-2");
    cluster.await_health("scheduler-2", "standby");
    let script = format!("echo $NOMAD_JOB_ID $NOMAD_JOB_PARENT_ID >> {}", cluster.path("ran").display());
    cluster.write("tick.hcl", parent("tick", r#"periodic { cron = "* * * * * * *" }"#, &script, ""));
    assert_says(&nomad(&cluster, &words("job run tick.hcl")), &["Approximate next launch time"]);
    wait_until("two launches", || children(&cluster, "tick").len() >= 2);
    cluster.kill("scheduler");
    cluster.await_health("scheduler-2", "active");
    let before = children(&cluster, "tick").len();
    wait_until("more launches", || children(&cluster, "tick").len() >= before + 3);
    assert_says(
        &nomad(&cluster, &words("job status tick")),
        &["Periodic = true", "Next Periodic Launch", "tick/periodic-"],
    );
    nomad(&cluster, &words("job stop tick"));

    let launched = children(&cluster, "tick");
    let seconds: Vec<u64> =
        launched.iter().map(|id| id.strip_prefix("tick/periodic-").unwrap().parse().unwrap()).collect();
    assert!(seconds.windows(2).all(|pair| pair[1] == pair[0] + 1), "{seconds:?}");
    let all_dead = json!({"Pending": 0, "Running": 0, "Dead": launched.len()});
    wait_until("the children to end", || counts(&cluster, "tick") == all_dead);
    let mut ran: Vec<_> = cluster.read("ran").lines().map(str::to_owned).collect();
    ran.sort();
    assert_eq!(ran, launched.iter().map(|id| format!("{id} tick")).collect::<Vec<_>>());
    assert_eq!(cluster.api().list(&format!("/v1/job/{}/evaluations", launched[0]))[0]["JobID"], launched[0]);

    wait_until("gc to take the parent and its children", || {
        cluster.api().send("PUT", "/v1/system/gc", "");
        cluster.api().list("/v1/jobs").is_empty()
    });
    assert_says(&cluster.drayman(&["why", &launched[0]]).ok(), &["as its schedule says"]);
}

#[test]
fn a_running_child_holds_back_the_schedule_but_not_a_forced_launch() {
    let cluster = cluster(1);
    let block = "periodic {\ncrons = [\"* * * * * * *\"]\nprohibit_overlap = true\n}";
    cluster.submit(&parent("slow", block, "exec sleep 600", ""));
    cluster.submit(&parent("off", "periodic {\ncron = \"* * * * * * *\"\nenabled = false\n}", "true", ""));
    wait_until("two skipped launches", || cluster.events_of_type("JobLaunchSkipped").len() >= 2);
    let [first] = &children(&cluster, "slow")[..] else { panic!("one child should run") };
    assert_says(
        &cluster.drayman(&words("why slow")).ok(),
        &["on a schedule", &format!("because {first} had not ended")],
    );
    assert_says(&cluster.api().send("GET", "/ui/jobs/slow", "").body, &[first, "* * * * * * * (UTC)"]);

    assert_says(&nomad(&cluster, &words("job periodic force slo")), &["finished with status \"complete\""]);
    wait_until("both to run", || counts(&cluster, "slow")["Running"] == 2);
    assert_says(&cluster.drayman(&words("job status slow")).ok(), &["batch/periodic", "Next launch", first]);
    assert_says(&cluster.drayman(&words("job periodic force off")).stderr, &["disabled"]);
    for line in ["job stop off", "job start off", "job scale off 2"] {
        cluster.drayman(&words(line)).ok();
    }
    let off = cluster.api().get("/v1/job/off");
    assert_eq!(json!([off["Status"], off["TaskGroups"][0]["Count"]]), json!(["running", 2]));
    assert!(children(&cluster, "off").is_empty() && cluster.api().list("/v1/job/off/allocations").is_empty());

    assert_says(&cluster.drayman(&words("job stop --purge slow")).ok(), &["left to finish"]);
    let left = children(&cluster, "slow");
    assert_eq!(left.len(), 2);
    for child in &left {
        cluster.await_allocs(child, "running", 1);
        cluster.drayman(&["job", "stop", child]).ok();
    }
}

#[test]
fn a_dispatch_brings_its_metadata_and_payload_to_the_task() {
    let cluster = cluster(1);
    let block = "parameterized {\nmeta_required = [\"day\"]\nmeta_optional = [\"format\"]\n}";
    let script = "echo $NOMAD_META_day [${NOMAD_META_format-unset}]; od -An -tx1 $NOMAD_TASK_DIR/in/put";
    cluster.write("report.hcl", parent("report", block, script, "dispatch_payload {\nfile = \"in/put\"\n}"));
    cluster.write("payload", [0, 255, 10]);
    nomad(&cluster, &words("job run report.hcl"));
    let known = cluster.api().send("GET", "/v1/job/report/summary", "").index();

    let line = "job dispatch -meta day=monday -idempotency-token once -id-prefix-template eu -priority 70 rep payload";
    let told = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| cluster.api().get(&format!("/v1/job/report/summary?index={known}")));
        let told = nomad(&cluster, &words(line));
        assert_ne!(waiting.join().unwrap()["Children"], json!({"Pending": 0, "Running": 0, "Dead": 0}));
        told
    });
    let [child] = &children(&cluster, "report")[..] else { panic!("one child should exist") };
    assert!(child.starts_with("report/dispatch-eu-") && told.contains(child), "{told}");
    assert_eq!(output_of(&cluster, child), "monday []\n 00 ff 0a\n");
    let job = cluster.api().get(&format!("/v1/job/{child}"));
    let shown = ["Payload", "Dispatched", "DispatchIdempotencyToken", "Priority", "Meta"].map(|key| job[key].clone());
    assert_eq!(json!(shown), json!(["AP8K", true, "once", 70, {"day": "monday"}]));

    assert_says(&nomad(&cluster, &words(line)), &[child]);
    let again =
        cluster.drayman(&words("job dispatch --json --wait --meta day=x --idempotency-token once report")).json();
    assert_eq!([&again["job"], &again["outcome"]], [child.as_str(), "succeeded"]);
    assert_says(&nomad(&cluster, &words("job status report")), &["Required Metadata = day", "Dispatched Jobs", child]);
    assert_says(&nomad(&cluster, &["job", "status", child]), &["Status = dead"]);

    for (path, body, status, reason) in [
        ("report/dispatch", "{}", 400, "required meta keys: [day]"),
        ("report/dispatch", r#"{"Meta":{"day":"x","hour":"1"}}"#, 400, "unpermitted metadata keys: [hour]"),
        ("report/dispatch", r#"{"Payload":"?"}"#, 400, "not base64"),
        ("report/dispatch/payload", &"x".repeat(16 * 1024 + 1), 400, "exceeds maximum size"),
        ("report/periodic/force", "", 400, "is not periodic"),
        ("report/evaluate", "", 400, "runs nothing itself"),
        (&format!("{child}/dispatch"), "{}", 400, "is not parameterized"),
        ("absent/dispatch", "{}", 404, "not found"),
    ] {
        let answer = cluster.api().send("PUT", &format!("/v1/job/{path}"), body);
        assert!(answer.status == status && answer.body.contains(reason), "{path}: {answer:?}");
    }
    assert_eq!(counts(&cluster, "report"), json!({"Pending": 0, "Running": 0, "Dead": 1}));

    cluster.submit(&parent(
        "echo",
        "parameterized {}",
        "cat $NOMAD_TASK_DIR/in",
        "dispatch_payload {\nfile = \"in\"\n}",
    ));
    let answer = cluster.api().send("PUT", "/v1/job/echo/dispatch/payload", "{not json").json();
    assert_eq!(output_of(&cluster, answer["DispatchedJobID"].as_str().unwrap()), "{not json");
}

#[test]
fn the_batch_and_cron_examples_run_as_their_comments_say() {
    let cluster = cluster(1);
    cluster.submit(include_str!("../../ops/examples/batch.nomad.hcl"));
    cluster.submit(include_str!("../../ops/examples/cron.nomad.hcl"));
    cluster.write("text", "to be or not to be\n");
    for (line, output) in [
        ("job dispatch --json --wait --meta title=hamlet count-words text", "hamlet has 6 words\n"),
        ("job periodic force --json --wait disk-report", " on agent-1\nFilesystem"),
    ] {
        let result = cluster.drayman(&words(line)).json();
        assert_eq!(result["outcome"], "succeeded");
        assert_says(&output_of(&cluster, result["job"].as_str().unwrap()), &[output]);
    }
    assert!(cluster.api().list("/v1/evaluations").iter().any(|eval| eval["TriggeredBy"] == "periodic-job"));
}
