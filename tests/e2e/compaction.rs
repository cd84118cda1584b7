//! Compaction loses nothing, disturbs nobody and leaves nothing behind.

mod lost_stream;
mod probe;
mod tripwire;

use drayman_bus::{Archive, Kind, LogReader, LogStream, ReadError, Step};
use drayman_events::{Event, Incarnation, Logged, Role};
use drayman_harness::{Cluster, SERVICES, Signal, wait_for, wait_until};
use serde_json::json;

use self::{probe::Probe, tripwire::Tripwire};
use crate::{
    DRAYMAN, cluster,
    nats::Nats,
    workload::{SMALL, Submitter, assert_nothing_restarted, await_starts, witness},
};

const ROLES: [Role; 5] = [Role::Recorder, Role::Relay, Role::Scheduler, Role::Heartbeater, Role::Gc];

/// Slow heartbeats, so that no verdict comes between two looks at the log.
fn cluster_with(history: &str) -> Cluster {
    Cluster::new(DRAYMAN, &format!("server {{\n heartbeat_grace = \"60s\"\n history {{ {history} }}\n }}"))
        .with_agents(1)
}

fn run_job(cluster: &Cluster, id: &str) {
    cluster.submit(&witness(cluster, id, "service", "", SMALL));
    cluster.await_allocs(id, "running", 1);
    await_starts(cluster, &format!("{id}.main[0]"), 1);
}

fn node_id(cluster: &Cluster) -> String {
    cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned()
}

fn set_meta(cluster: &Cluster, value: impl ToString) {
    let path = format!("/v1/client/metadata?node_id={}", node_id(cluster));
    cluster.api().send("POST", &path, &json!({"Meta": {"churn": value.to_string()}}).to_string()).json();
}

/// Records two audit events.
fn close_and_open(cluster: &Cluster) {
    let path = format!("/v1/node/{}/eligibility", node_id(cluster));
    for eligibility in ["ineligible", "eligible"] {
        cluster.api().send("PUT", &path, &json!({"Eligibility": eligibility}).to_string()).json();
    }
}

fn names(events: &[Logged]) -> Vec<&'static str> {
    events.iter().map(|logged| logged.event.name()).collect()
}

fn epochs(probe: &Probe) -> [u64; 5] {
    let state = probe.retained().state;
    ROLES.map(|role| state.epoch(role).0)
}

#[test]
fn a_trim_up_to_the_head_keeps_every_event_and_deposes_nobody() {
    let mut cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    run_job(&cluster, "web");
    let done = probe.compact();
    assert_eq!((done.stream_bytes, done.base_index.0, done.archived_events), (0, 0, done.snapshot_index.0));
    assert_eq!(cluster.metric("gc", "drayman_log_archive_bytes"), done.archive_bytes as f64);

    // Everyone checks their position against a stream that is now empty.
    cluster.kill("nats");
    cluster.start("nats");
    run_job(&cluster, "api");
    assert_eq!(probe.assert_intact().base.0, 0);
    assert_eq!(epochs(&probe), [1; 5]);
    assert!(SERVICES.iter().all(|service| !cluster.process(service).stderr().contains("loaded a snapshot")));
    assert_nothing_restarted(&cluster);
}

#[test]
fn an_idle_cluster_is_compacted_once_and_keeps_one_snapshot() {
    let cluster = cluster_with("compaction_interval = \"50ms\"");
    let (probe, runs) = (Probe::connect(&cluster), || cluster.metric("gc", "drayman_compactions_total"));
    for value in 0..3 {
        set_meta(&cluster, value);
        wait_until("a scheduled compaction", || probe.extent().bytes == 0);
    }
    Nats::connect(&cluster).publish_to_log(b"junk");
    probe.compact();
    let written = || (probe.extent().last_sequence, probe.store().cached_info().state.last_sequence);
    let (before, runs_before) = (written(), runs());
    wait_until("more runs", || runs() >= runs_before + 3.0);
    assert_eq!(written(), before);
    probe.assert_no_litter(probe.listing().segments().len() as u64 + 1);
    probe.assert_intact();
}

#[test]
fn the_end_of_the_log_is_found_behind_any_amount_of_junk() {
    let cluster = cluster_with("");
    let (probe, nats) = (Probe::connect(&cluster), Nats::connect(&cluster));
    let compacted = probe.compact().snapshot_index;
    (0..300).for_each(|_| nats.publish_to_log(b"junk"));
    let last = probe.run(drayman_bus::last_index(&probe.bus)).unwrap();
    assert!((compacted..=probe.retained().state.index()).contains(&last));
}

#[test]
fn events_expire_on_schedule_and_audit_events_stay() {
    let cluster = cluster_with("compaction_interval = \"100ms\", retention = \"4s\"");
    let probe = Probe::connect(&cluster);
    close_and_open(&cluster);
    let last = probe.retained().state.cluster().clone();
    let retained = wait_for("expiry", || Some(probe.assert_intact()).filter(|retained| retained.base >= last.index));
    assert!(drayman_bus::now().since(last.time) >= "4s".parse().unwrap());
    assert_eq!(names(&retained.audit), ["NodeJoined", "NodeEligibilityChanged", "NodeEligibilityChanged"]);
    probe.compact();
    probe.assert_no_litter(2);
}

#[test]
fn gc_killed_at_any_step_loses_nothing_even_if_its_last_message_lands_late() {
    let mut cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    run_job(&cluster, "web");
    probe.expire_all();
    let mut steps = Vec::new();
    loop {
        close_and_open(&cluster);
        probe.compact();
        cluster.kill("gc");
        close_and_open(&cluster);

        let tripwire = Tripwire::after(steps.len(), &cluster);
        let url = format!("nats://{}", tripwire.address);
        let doomed = cluster.begin(cluster.drayman_command(&["gc", "--nats", &url]));
        wait_until("gc to be active", || doomed.stderr().contains("active epoch"));
        probe.assert_intact();
        let request = probe.begin_to_expire_all();
        wait_until("the next step", || tripwire.has_tripped() || request.is_finished());
        request.abort();
        doomed.signal(Signal::KILL);
        doomed.wait();
        let Some(held) = tripwire.held() else { break };
        steps.push(held.subject.clone());
        probe.assert_intact();

        cluster.start("gc");
        cluster.await_health("gc", "active");
        close_and_open(&cluster);
        probe.compact();
        held.deliver();
        probe.assert_intact();
        probe.expire_all();
        assert_eq!(probe.assert_intact().events, []);
        probe.assert_no_litter(2);
    }
    let kinds = ["$O.DRAYMAN.C.", "$O.DRAYMAN.M.", "$JS.API.STREAM.PURGE.DRAYMAN", "$JS.API.STREAM.PURGE.OBJ_DRAYMAN"];
    let counts = kinds.map(|kind| steps.iter().filter(|step| step.starts_with(kind)).count());
    assert!(counts[0] >= 4 && counts[1] >= 4 && counts[2] >= 1 && counts[3] >= 10, "{steps:#?}");
    assert_nothing_restarted(&cluster);
}

#[test]
fn two_gcs_that_compact_under_continuous_writes_lose_nothing_and_disturb_no_work() {
    let mut cluster = cluster_with("compaction_interval = \"10ms\"");
    cluster.start("gc-2");
    cluster.await_health("gc-2", "standby");
    let (probe, submitter) = (Probe::connect(&cluster), Submitter::start(&cluster));
    for [active, standby] in [["gc", "gc-2"], ["gc-2", "gc"]] {
        // It wakes in the middle of a run that its successor has overtaken.
        submitter.interrupted_by(15, || {
            cluster.process(active).signal(Signal::STOP);
            cluster.await_health(standby, "active");
        });
        submitter.interrupted_by(15, || cluster.process(active).signal(Signal::CONT));
        cluster.await_health(active, "standby");
        probe.assert_intact();
    }
    submitter.assert_nothing_lost(&cluster);
    assert_nothing_restarted(&cluster);
    assert_eq!(epochs(&probe), [1, 1, 1, 1, 3]);
    probe.compact();
    probe.assert_no_litter(probe.listing().segments().len() as u64 + 1);
}

#[test]
fn every_service_recovers_by_itself_from_an_absence_longer_than_the_retention_and_from_nothing() {
    let mut cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    run_job(&cluster, "web");
    let substitutes: Vec<_> = SERVICES.iter().map(|service| format!("{service}-2")).collect();
    let originals: Vec<_> = SERVICES.iter().map(|service| service.to_string()).collect();
    for (round, (leaving, coming)) in [(&originals, &substitutes), (&substitutes, &originals)].into_iter().enumerate() {
        set_meta(&cluster, round);
        probe.expire_all();
        leaving.iter().for_each(|service| cluster.kill(service));
        coming.iter().for_each(|service| cluster.start(service));
        for service in coming {
            cluster.await_health(service, "active");
            assert!(cluster.process(service).stderr().contains("loaded a snapshot"), "{service}");
        }
        run_job(&cluster, &format!("job-{round}"));
    }

    // The checkpoint that follows a snapshot holds all of it.
    wait_until("a checkpoint", || cluster.metric("gateway", "drayman_checkpoints_total") > 0.0);
    cluster.kill("gateway");
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
    assert_eq!(cluster.process("gateway").stderr().matches("loaded a snapshot").count(), 1);
    assert_eq!(cluster.api().list("/v1/jobs").len(), 3);
    assert_eq!(cluster.api().list("/v1/allocations").len(), 3);
    probe.assert_intact();
    assert_nothing_restarted(&cluster);
}

#[test]
fn a_reader_that_is_overtaken_reads_on_from_the_archive_or_is_given_the_base() {
    let cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    // More than a reader takes in ahead of its caller, in two segments.
    for _ in 0..2 {
        (0..40).for_each(|value| set_meta(&cluster, value));
        probe.compact();
    }
    let [first, second] = [(); 2].map(|()| {
        probe.run(async {
            let mut reader = LogReader::retained(&probe.bus, None);
            assert!(matches!(reader.step().await, Ok(Step::Record(..))));
            reader
        })
    });
    close_and_open(&cluster);
    probe.compact();
    let whole = probe.assert_intact();
    let read_on = probe.read_to(whole.state.index(), |_| first);
    assert!(whole.events.ends_with(&read_on.events) && read_on.events[0].index.0 == 3 && read_on.base.0 == 0);

    let base = probe.expire_all().base_index;
    let given = probe.read(|_| second);
    assert_eq!((given.base, names(&given.audit).len()), (base, 3));
    assert!(given.state.entities().eq(whole.state.entities()));
}

#[test]
fn a_damaged_snapshot_is_replaced_and_a_damaged_segment_is_named() {
    let cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    probe.compact();
    // The messages are each object's one chunk and its label, oldest first.
    let lose_chunk = |sequence| assert!(probe.run(probe.store().delete_message(sequence)).unwrap());
    lose_chunk(probe.store().cached_info().state.last_sequence - 1);
    probe.assert_intact();
    set_meta(&cluster, 1);
    probe.compact();
    assert!(probe.read(|bus| LogReader::start(bus, None)).base.0 > 0);

    lose_chunk(1);
    let name = probe.listing().segments()[0].name().to_owned();
    let error = probe.run(async { LogReader::retained(&probe.bus, None).step().await }).unwrap_err();
    assert!(matches!(&error, ReadError::Archive { name: named, .. } if *named == name), "{error}");
    assert!(probe.try_compact(Some(Default::default())).unwrap_err().contains(&name));
}

#[test]
fn a_purge_that_the_archive_does_not_cover_stops_a_reader_with_a_clear_error() {
    let cluster = cluster(1);
    let (probe, nats) = (Probe::connect(&cluster), Nats::connect(&cluster));
    probe.compact();
    close_and_open(&cluster);
    nats.purge_before(nats.last_sequence() + 1);
    let error = probe.run(async {
        let mut reader = LogReader::start(&probe.bus, None);
        assert!(matches!(reader.step().await, Ok(Step::Snapshot { .. })));
        reader.step().await.unwrap_err()
    });
    assert!(matches!(error, ReadError::Purged(_)), "{error}");
}

#[test]
fn a_switch_to_an_uploaded_history_is_recorded_once_and_the_old_archive_goes() {
    let mut cluster = cluster_with("");
    let probe = Probe::connect(&cluster);
    run_job(&cluster, "web");
    probe.expire_all();
    set_meta(&cluster, "kept");
    let head = probe.compact().snapshot_index;
    let (listing, incarnation) = (probe.listing(), Incarnation::from(7));
    probe.run(async {
        let archive = Archive::new(&probe.bus);
        for object in
            [Kind::Audit, Kind::Base, Kind::Segment, Kind::Snapshot].iter().flat_map(|kind| listing.of_kind(*kind))
        {
            archive.put(incarnation, object.kind, archive.get(object).await.unwrap(), 0).await.unwrap();
        }
    });
    set_meta(&cluster, "lost");
    // It must leave the upload alone.
    probe.compact();
    probe.run(async { LogStream::new(&probe.bus).switch_to(incarnation, 1).await }).unwrap();

    let meta =
        || cluster.api().try_get(&format!("/v1/node/{}", node_id(&cluster))).map(|node| node["Meta"]["churn"].clone());
    wait_until("the older value", || meta() == Some(json!("kept")));
    wait_until("every role to be claimed again", || epochs(&probe).iter().all(|epoch| *epoch > 1));
    run_job(&cluster, "api");
    probe.compact();
    cluster.kill("recorder");
    cluster.start("recorder");
    set_meta(&cluster, "new");

    let retained = probe.retained();
    let restores: Vec<_> =
        retained.events.iter().filter(|logged| matches!(logged.event, Event::LogRestored(_))).collect();
    assert!(
        matches!(restores[..], [Logged { index, event: Event::LogRestored(it), .. }] if it.to == head && *index == head.next())
    );
    assert_eq!(names(&retained.audit), ["NodeJoined"]);
    assert_eq!(retained.cursor.position.incarnation, incarnation);
    probe.assert_no_litter(probe.listing().segments().len() as u64 + 3);
    assert_nothing_restarted(&cluster);
}
