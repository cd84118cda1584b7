//! `drayman log compact`, `verify`, `export` and `restore`, and scheduled backups.

mod damage;
mod restarts;
mod running;
mod scheduled;

use std::{fs, os::unix::fs::PermissionsExt};

use drayman_harness::{Cluster, Output, SERVICES, Sandbox, Signal, wait_until};
use serde_json::{Value, json};

use crate::{
    DRAYMAN, cluster,
    workload::{SMALL, Submitter, witness},
};

#[track_caller]
fn assert_refused(output: Output, reason: &str) {
    assert!(output.code == Some(1) && output.stderr.contains(reason), "{output:?}");
}

fn log(sandbox: &Sandbox, args: &[&str]) -> Output {
    sandbox.drayman(&[&["log"], args].concat())
}

/// The same, straight against NATS.
fn direct(sandbox: &Sandbox, args: &[&str]) -> Output {
    log(sandbox, &[args, &["--nats", &sandbox.nats_url()]].concat())
}

/// A job that is never placed.
fn submit_idle(sandbox: &Sandbox, id: &str) {
    sandbox.submit(&witness(sandbox, id, "service", "count = 0", SMALL));
}

fn job_ids(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.api().list("/v1/jobs").iter().map(|job| job["ID"].clone()).collect()
}

/// Has a base, kept audit events, a segment, a snapshot and a tail in the stream.
fn with_layered_history() -> Cluster {
    let cluster = cluster(1);
    submit_idle(&cluster, "expired");
    let expiry = log(&cluster, &["compact", "--retention", "0s", "--json"]).json();
    assert!(expiry["expired_events"].as_u64().unwrap() > 0, "{expiry}");
    submit_idle(&cluster, "archived");
    assert!(log(&cluster, &["compact"]).ok().contains("events archived, 0 expired"));
    submit_idle(&cluster, "streamed");
    cluster
}

#[test]
fn an_export_restores_all_retained_history_into_a_new_dev_cluster() {
    let source = with_layered_history();
    let summary = log(&source, &["export", "all.export", "--json"]).json();
    let file = source.path("all.export");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(summary["base_index"] != 0 && summary["kept_audit_events"] != 0 && summary["jobs"] == 3, "{summary}");
    assert_eq!(log(&source, &["verify", "all.export", "--json"]).json()["last_index"], summary["last_index"]);
    let report = log(&source, &["verify", "--json"]).json();
    assert_eq!([&report["damage"], &report["snapshots"], &report["segments"]], [&json!(null), &json!(2), &json!(1)]);

    let target = Sandbox::new(DRAYMAN);
    let (http, nats) = (target.http_address().to_string(), target.nats_address().to_string());
    let dev = target.begin(target.drayman_command(&["dev", "--http-addr", &http, "--nats-addr", &nats]));
    wait_until("the cluster to be ready", || dev.stdout().contains("Drayman is ready"));
    assert_eq!(log(&target, &["restore", file.to_str().unwrap(), "--json"]).json(), summary);

    assert_eq!(job_ids(&target), ["archived", "expired", "streamed"]);
    let exported = |sandbox: &Sandbox| -> Vec<_> {
        sandbox.events().into_iter().filter(|event| event["index"].as_u64() <= summary["last_index"].as_u64()).collect()
    };
    assert_eq!(exported(&target), exported(&source));
    assert_eq!(target.events_of_type("LogRestored")[0]["to"], summary["last_index"]);
    submit_idle(&target, "later");
    log(&target, &["compact"]).ok();
    assert_eq!(log(&target, &["verify", "--json"]).json()["kept_audit_events"], summary["kept_audit_events"]);
    dev.signal(Signal::INT);
    dev.wait().ok();
}

#[test]
fn an_export_is_piped_into_a_bare_nats_server_and_services_start_from_it() {
    let (source, mut target) = (cluster(0), Cluster::new(DRAYMAN, ""));
    submit_idle(&source, "web");
    target.start("nats");
    let pipe = r#""$0" log export - --nats "$1" | "$0" log restore - --nats "$2""#;
    let piped = source.command("/bin/sh", &["-c", pipe, DRAYMAN, &source.nats_url(), &target.nats_url()]);
    assert!(source.begin(piped).wait().ok().starts_with("Restored standard input"));
    direct(&target, &["verify"]).ok();
    SERVICES.iter().for_each(|service| target.start(service));
    SERVICES.iter().for_each(|service| target.await_health(service, "active"));
    assert_eq!(job_ids(&target), ["web"]);
}

#[test]
fn a_cluster_that_has_had_a_job_is_replaced_only_on_request() {
    let cluster = cluster(0);
    submit_idle(&cluster, "kept");
    log(&cluster, &["export", "old.export"]).ok();
    submit_idle(&cluster, "dropped");
    assert_refused(log(&cluster, &["restore", "old.export"]), "job \"kept\" was registered there");
    log(&cluster, &["compact", "--retention", "0s"]).ok();
    assert_refused(direct(&cluster, &["restore", "old.export"]), "--replace");
    assert_eq!(job_ids(&cluster), ["dropped", "kept"]);

    for _ in 0..2 {
        log(&cluster, &["restore", "old.export", "--replace"]).ok();
        assert_eq!(job_ids(&cluster), ["kept"]);
        submit_idle(&cluster, "dropped");
    }
}

#[test]
fn exports_and_checks_hold_while_the_log_is_written_and_compacted() {
    let cluster = cluster(0);
    let submitter = Submitter::start(&cluster);
    for retention in ["1h", "0s", "1h", "0s"] {
        submitter.interrupted_by(12, || {
            let before = job_ids(&cluster).len() as u64;
            let begin = |args: &[&str]| cluster.begin(cluster.drayman_command(args));
            let compaction = begin(&["log", "compact", "--retention", retention]);
            let (export, check) = (begin(&["log", "export", "busy.export", "--json"]), begin(&["log", "verify"]));
            assert!(export.wait().json()["jobs"].as_u64().unwrap() >= before);
            check.wait().ok();
            compaction.wait().ok();
        });
    }
}

#[test]
fn a_restore_that_is_killed_leaves_the_old_log_and_can_be_run_again() {
    let (source, target) = (with_layered_history(), cluster(0));
    log(&source, &["export", "all.export"]).ok();
    let file = source.path("all.export");
    let args = ["log", "restore", file.to_str().unwrap(), "--replace", "--nats", &target.nats_url()];
    submit_idle(&target, "old");

    let nats = crate::nats::Nats::connect(&target);
    let mut labels = nats.subscribe("$O.DRAYMAN.M.>");
    let restore = target.begin(target.drayman_command(&args));
    labels.next_json();
    restore.signal(Signal::KILL);
    restore.wait();
    // The signal races with the rest of the upload.
    let jobs = direct(&target, &["verify", "--json"]).json()["jobs"].clone();
    assert!(jobs == 1 || jobs == 3, "{jobs}");

    target.drayman(&args).ok();
    wait_until("the restored jobs", || target.api().try_get("/v1/job/streamed").is_some());
    log(&target, &["verify"]).ok();
}
