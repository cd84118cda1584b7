//! What is written after a restore outlasts a restart of NATS, on its old version too.

use drayman_harness::nats_servers;

use super::*;
use crate::nats::Nats;

/// Its export, `all.export`, has the job `exported`.
fn exported_from(nats_server: std::path::PathBuf) -> Cluster {
    let cluster = Cluster::new(DRAYMAN, "").with_nats_server(nats_server).with_agents(0);
    submit_idle(&cluster, "exported");
    log(&cluster, &["export", "all.export"]).ok();
    cluster
}

/// Reads NATS itself, since the services would remember what it has lost.
#[track_caller]
fn assert_jobs_after_restart(cluster: &mut Cluster, signal: Signal, jobs: u64) {
    cluster.end_with("nats", signal);
    cluster.start("nats");
    assert_eq!(direct(cluster, &["verify", "--json"]).json()["jobs"], jobs);
}

#[test]
fn records_that_follow_a_restore_outlast_restarts_of_nats() {
    for nats_server in nats_servers() {
        let mut cluster = exported_from(nats_server);
        for signal in [Signal::TERM, Signal::KILL] {
            log(&cluster, &["restore", "all.export", "--replace"]).ok();
            submit_idle(&cluster, "first");
            assert_jobs_after_restart(&mut cluster, signal, 2);
            submit_idle(&cluster, "second");
            assert_jobs_after_restart(&mut cluster, signal, 3);
        }
    }
}

#[test]
fn a_restored_log_that_no_recorder_has_seen_can_be_read_and_survives_a_restart_and_junk() {
    for nats_server in nats_servers() {
        let mut cluster = exported_from(nats_server);
        submit_idle(&cluster, "dropped");
        cluster.kill("recorder");
        direct(&cluster, &["restore", "all.export", "--replace"]).ok();
        assert_jobs_after_restart(&mut cluster, Signal::KILL, 1);
        wait_until("the restored jobs", || {
            let jobs = cluster.api().try_get("/v1/jobs");
            jobs.is_some_and(|jobs| jobs.as_array().is_some_and(|jobs| jobs.len() == 1))
        });

        // It takes the stream's first sequence, so the recorder's fence would not keep a record from following it.
        Nats::connect(&cluster).publish_to_log(b"junk");
        cluster.start("recorder");
        submit_idle(&cluster, "later");
        assert_jobs_after_restart(&mut cluster, Signal::TERM, 2);
        assert_eq!(cluster.events_of_type("LogRestored").len(), 1);
    }
}
