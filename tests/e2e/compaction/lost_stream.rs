//! The archive is all that there is while there is no stream.

use async_nats::jetstream;
use drayman_bus::{Archive, LogStream};
use drayman_events::Span;
use drayman_harness::{Cluster, SERVICES, Signal, wait_until};

use super::{cluster_with, probe::Probe, run_job, tripwire::Tripwire};
use crate::{DRAYMAN, cluster, workload::assert_nothing_restarted};

fn sweep_next_week(probe: &Probe) {
    let (extent, later) = (probe.extent(), drayman_bus::now() + Span::from_secs(7 * 24 * 3600));
    probe.run(async { Archive::new(&probe.bus).sweep(extent, later).await }).unwrap();
}

fn kill_restore_at(request: &'static [&'static str], cluster: &Cluster) {
    let tripwire = Tripwire::among(request, 0, cluster);
    let url = format!("nats://{}", tripwire.address);
    let args = ["log", "restore", "all.export", "--replace", "--nats", &url];
    let restore = cluster.begin(cluster.drayman_command(&args));
    wait_until("the request", || tripwire.has_tripped());
    restore.signal(Signal::KILL);
    restore.wait();
    assert!(tripwire.held().is_some());
}

fn await_restore(cluster: &Cluster) {
    wait_until("the restore to be recorded", || {
        cluster.drayman(&["log", "--json"]).stdout.contains(r#""LogRestored""#)
    });
}

#[test]
fn a_restore_that_is_killed_once_it_has_deleted_the_stream_is_finished_by_the_recorder() {
    let mut cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    run_job(&cluster, "web");
    cluster.drayman(&["log", "export", "all.export"]).ok();
    let before = probe.extent();
    cluster.kill("recorder");
    kill_restore_at(&["$JS.API.STREAM.CREATE.DRAYMAN"], &cluster);
    assert!(probe.run(async { LogStream::new(&probe.bus).extent().await }).unwrap().is_none());

    cluster.start("recorder");
    await_restore(&cluster);
    assert_eq!(probe.extent().cluster, before.cluster);
    run_job(&cluster, "api");
    cluster.drayman(&["log", "verify"]).ok();
    probe.assert_no_litter(2);
    assert_nothing_restarted(&cluster);
}

#[test]
fn a_restore_that_is_killed_before_it_deletes_the_stream_leaves_the_old_log_and_in_the_end_no_litter() {
    let cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    cluster.drayman(&["log", "export", "all.export"]).ok();
    kill_restore_at(&["$JS.API.STREAM.DELETE.DRAYMAN"], &cluster);
    run_job(&cluster, "web");
    probe.expire_all();
    sweep_next_week(&probe);
    probe.assert_intact();
    probe.assert_no_litter(2);
}

#[test]
fn the_archive_of_a_deleted_stream_is_kept_for_good_and_can_be_restored() {
    let cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    probe.expire_all();
    run_job(&cluster, "web");
    let archived = probe.compact().snapshot_index;
    let lost = probe.extent().incarnation.unwrap();
    probe.run(async { jetstream::new(probe.bus.client().clone()).delete_stream("DRAYMAN").await }).unwrap();
    wait_until("a warning", || cluster.process("recorder").stderr().contains(&format!("--archive {lost}")));

    let (id, url) = (lost.to_string(), cluster.nats_url());
    let salvage = || cluster.drayman(&["log", "export", "saved.export", "--json", "--nats", &url, "--archive", &id]);
    sweep_next_week(&probe);
    assert_eq!(salvage().json()["last_index"], archived.0);
    cluster.drayman(&["log", "restore", "saved.export", "--nats", &url]).ok();
    await_restore(&cluster);
    run_job(&cluster, "api");
    cluster.drayman(&["log", "verify"]).ok();
    assert_nothing_restarted(&cluster);

    sweep_next_week(&probe);
    assert_eq!(salvage().json()["last_index"], archived.0);
}

#[test]
fn a_restore_gives_the_log_the_replicas_that_were_asked_for_or_changes_nothing() {
    let (source, mut bare) = (cluster(0), Cluster::new(DRAYMAN, ""));
    source.drayman(&["log", "export", "all.export"]).ok();
    let restore =
        |url: &str, count| source.drayman(&["log", "restore", "all.export", "--nats", url, "--replicas", count]);
    let refused = restore(&source.nats_url(), "3");
    assert!(refused.stderr.contains("number of replicas, which is 1"), "{refused:?}");

    bare.start("nats");
    let refused = restore(&bare.nats_url(), "3");
    assert_eq!(refused.stderr.matches("NATS cannot keep 3 replicas").count(), 1, "{refused:?}");
    restore(&bare.nats_url(), "1").ok();
    SERVICES.iter().for_each(|service| bare.start(service));
    await_restore(&bare);
}
