//! Bytes are really changed: in an export, in the archive and in the stream.

use std::{fs, path::Path};

use async_nats::jetstream;
use drayman_archive::Snapshot;
use drayman_bus::{Archive, Bus, Kind, LogStream};
use drayman_harness::{Cluster, SERVICES, Sandbox, Signal};
use drayman_state::{Entity, Scope, State};

use super::{assert_refused, direct, job_ids, log, submit_idle, with_layered_history};
use crate::{cluster, nats::Nats};

type Messages = Vec<(String, Vec<u8>)>;

fn on_bus(sandbox: &Sandbox, work: impl AsyncFnOnce(&Bus)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async { work(&Bus::connect(&sandbox.nats_url(), "test", None).await.unwrap()).await });
}

/// Stores a stream's messages anew, so that NATS's own checksums agree with the edit.
fn rewrite(sandbox: &Sandbox, name: &str, edit: impl FnOnce(&mut Messages)) {
    on_bus(sandbox, async |bus| {
        let jetstream = jetstream::new(bus.client().clone());
        let stream = jetstream.get_stream(name).await.unwrap();
        let (info, mut messages) = (stream.cached_info().clone(), Vec::new());
        for sequence in info.state.first_sequence..=info.state.last_sequence {
            let message = stream.get_raw_message(sequence).await.ok();
            messages.extend(message.map(|message| (message.subject.to_string(), message.payload.to_vec())));
        }
        edit(&mut messages);
        // Some time after its last stream goes, nats-server removes the folder that the next is being made in.
        jetstream.get_or_create_stream("placeholder").await.unwrap();
        jetstream.delete_stream(name).await.unwrap();
        jetstream.create_stream(info.config).await.unwrap();
        for (subject, payload) in messages {
            jetstream.publish(subject, payload.into()).await.unwrap().await.unwrap();
        }
    });
}

fn flip_middle(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 0x10;
}

fn stop_services(cluster: &mut Cluster) {
    SERVICES.iter().for_each(|service| cluster.kill(service));
}

fn names_in(folder: &Path) -> Vec<std::ffi::OsString> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

#[test]
fn a_damaged_export_is_refused_before_anything_is_written() {
    let cluster = cluster(0);
    submit_idle(&cluster, "web");
    log(&cluster, &["export", "good.export"]).ok();
    submit_idle(&cluster, "later");
    let good = fs::read(cluster.path("good.export")).unwrap();
    let mut flipped = good.clone();
    flip_middle(&mut flipped);
    let cases =
        [(&flipped[..], "checksum"), (&good[..good.len() - 1], "cut short"), (b"job {}", "not a Drayman export")];
    for (bytes, reason) in cases {
        cluster.write("bad.export", bytes);
        assert_refused(log(&cluster, &["verify", "--file", "bad.export"]), reason);
        assert_refused(log(&cluster, &["restore", "--replace", "bad.export"]), reason);
        assert_refused(direct(&cluster, &["restore", "--replace", "bad.export"]), reason);
        // The gateway does not rely on the client's check.
        let url = format!("http://{}/v1/drayman/log/restore?replace=true", cluster.http_address());
        let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).build().into();
        assert!(matches!(agent.put(url).send(bytes), Err(ureq::Error::StatusCode(400))));
    }
    assert_eq!(job_ids(&cluster), ["later", "web"]);
    on_bus(&cluster, async |bus| {
        assert!(jetstream::new(bus.client().clone()).get_stream("OBJ_DRAYMAN").await.is_err())
    });
}

#[test]
fn verify_names_the_damaged_record_wherever_it_is_and_tells_of_junk() {
    let mut cluster = cluster(0);
    submit_idle(&cluster, "web");
    fs::create_dir(cluster.path("out")).unwrap();
    log(&cluster, &["export", "out/good.export"]).ok();
    stop_services(&mut cluster);
    assert_refused(log(&cluster, &["verify"]), "--nats");

    let nats = Nats::connect(&cluster);
    let records = nats.log();
    for junk in [b"hello", &records[1][..], &records[records.len() - 1][..100]] {
        nats.publish_to_log(junk);
    }
    assert!(direct(&cluster, &["verify"]).ok().contains("Skipped 3 junk or repeated messages"));

    for serial in [records.len(), 3] {
        rewrite(&cluster, "DRAYMAN", |messages| flip_middle(&mut messages[serial - 1].1));
        let output = direct(&cluster, &["verify"]);
        assert!(output.stderr.contains(&format!("record {serial}, which follows index")), "{output:?}");
        assert_refused(output, &format!("is damaged: message {serial} "));
    }
    rewrite(&cluster, "DRAYMAN", |messages| {
        *messages = records.iter().map(|record| ("drayman.log".to_owned(), record.clone())).collect();
        messages.remove(1);
    });
    let output = direct(&cluster, &["verify", "--json"]);
    assert!(output.stdout.contains("\"damage\": \"record 2,") && output.code == Some(1), "{output:?}");

    let good = fs::read(cluster.path("out/good.export")).unwrap();
    assert_refused(direct(&cluster, &["export", "out/good.export"]), "the log is broken");
    assert_refused(direct(&cluster, &["export", "out/new.export"]), "the log is broken");
    assert_refused(direct(&cluster, &["export", "out"]), "not a regular file");
    assert_eq!((names_in(&cluster.path("out")).len(), fs::read(cluster.path("out/good.export")).unwrap()), (1, good));

    assert_refused(direct(&cluster, &["restore", "out/good.export"]), "cannot be read");
    direct(&cluster, &["restore", "out/good.export", "--replace"]).ok();
    assert_eq!(direct(&cluster, &["verify", "--json"]).json()["jobs"], 1);
}

#[test]
fn verify_notices_a_last_record_that_has_rotted_on_the_servers_disk() {
    let mut cluster = cluster(0);
    submit_idle(&cluster, "web");
    stop_services(&mut cluster);
    let records = Nats::connect(&cluster).log();
    let path = cluster.path("nats/jetstream/$G/streams/DRAYMAN/msgs/1.blk");
    cluster.end_with("nats", Signal::TERM);
    let (mut block, last) = (fs::read(&path).unwrap(), &records[records.len() - 1]);
    let at = block.windows(last.len()).position(|window| window == last).unwrap();
    flip_middle(&mut block[at..at + last.len()]);
    fs::write(path, block).unwrap();
    cluster.start("nats");
    assert_refused(direct(&cluster, &["verify"]), &format!("record {}, which follows", records.len()));
}

#[test]
fn verify_names_a_damaged_or_missing_object_and_a_snapshot_that_lies() {
    let mut cluster = with_layered_history();
    stop_services(&mut cluster);
    let label_of = |messages: &Messages, kind: &str| {
        let name = format!("/{kind}-");
        let is_label = |(subject, payload): &(String, Vec<u8>)| {
            subject.contains(".M.") && String::from_utf8_lossy(payload).contains(&name)
        };
        messages.iter().position(is_label).unwrap()
    };
    for kind in ["base", "audit", "segment", "snapshot"] {
        let flip = |messages: &mut Messages| {
            let last_chunk = label_of(messages, kind) - 1;
            flip_middle(&mut messages[last_chunk].1);
        };
        rewrite(&cluster, "OBJ_DRAYMAN", flip);
        assert_refused(direct(&cluster, &["verify"]), &format!("/{kind}-"));
        rewrite(&cluster, "OBJ_DRAYMAN", flip);
        direct(&cluster, &["verify"]).ok();
    }

    on_bus(&cluster, async |bus| {
        let incarnation = LogStream::new(bus).extent().await.unwrap().unwrap().incarnation.unwrap();
        let archive = Archive::new(bus);
        let newest = archive.list(incarnation).await.unwrap().newest_snapshot().unwrap().clone();
        let Snapshot { state, position } = archive.snapshot(&newest, Scope::Everything).await.unwrap();
        let nodeless = state.entities().filter(|entity| !matches!(entity, Entity::Node(_)));
        let lie = Snapshot::encode(&State::from_entities(Scope::Everything, nodeless), position);
        archive.put(incarnation, Kind::Snapshot, lie, newest.sequence).await.unwrap();
    });
    assert_refused(direct(&cluster, &["verify"]), "differs from a replay");

    rewrite(&cluster, "OBJ_DRAYMAN", |messages| _ = messages.remove(label_of(messages, "segment")));
    assert_refused(direct(&cluster, &["verify"]), "is in neither the archive nor the stream");
}
