//! The log stays one unbroken chain, and says nothing when nothing happens.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use drayman_events::{
    ClusterId,
    record::{Position, Reading},
};
use drayman_harness::{Cluster, SERVICES, Signal, shell_job, wait_until};
use serde_json::{Value, json};

use crate::{
    DRAYMAN, cluster,
    nats::Nats,
    workload::{SMALL, Submitter, assert_nothing_restarted, await_starts, witness},
};

#[test]
fn two_recorders_racing_never_fork_the_log() {
    let mut cluster = cluster(1);
    cluster.start("recorder-2");
    cluster.await_health("recorder-2", "standby");
    let (submitter, nats) = (Submitter::start(&cluster), Nats::connect(&cluster));
    for pair in [["recorder", "recorder-2"], ["recorder-2", "recorder"]].iter().cycle().take(3) {
        let [first, second] = *pair;
        let (active, standby) = if cluster.health(first) == "active" { (first, second) } else { (second, first) };
        // It wakes with commands in hand, still believing that it is the recorder, while its successor is writing.
        submitter.interrupted_by(25, || {
            cluster.process(active).signal(Signal::STOP);
            cluster.await_health(standby, "active");
            cluster.process(active).signal(Signal::CONT);
        });
        submitter.interrupted_by(3, || {});
        cluster.await_health(active, "standby");
    }
    submitter.assert_nothing_lost(&cluster);
    assert_nothing_restarted(&cluster);

    let messages = nats.log();
    let id = ClusterId::from(u128::from_be_bytes(messages[0][6..22].try_into().unwrap()));
    let (mut position, mut writers) = (Position::start(id), Vec::new());
    for (number, message) in messages.iter().enumerate() {
        let Ok(Reading::Next(record)) = position.read(message) else { panic!("message {number} is off the chain") };
        position = record.position;
        writers.push(record.writer);
    }
    assert!(writers.is_sorted() && writers.iter().collect::<BTreeSet<_>>().len() >= 4, "{writers:?}");
}

#[test]
fn recorders_that_start_together_agree_on_one_cluster() {
    let (mut cluster, recorders) = (Cluster::new(DRAYMAN, ""), ["recorder", "recorder-2", "recorder-3"]);
    recorders.iter().chain(&["gateway", "nats"]).for_each(|name| cluster.start(name));
    cluster.await_health("gateway", "active");
    cluster.submit(&shell_job("first", "batch", "true", "", ""));
    assert_eq!(cluster.events_of_type("FormatLevelRaised").len(), 1);
    assert_eq!(cluster.events_of_type("JobRegistered").len(), 1);
}

/// By hand, because no client would send it.
fn publish_with_header(cluster: &Cluster, header: &[u8]) {
    let mut connection = TcpStream::connect(cluster.nats_address()).unwrap();
    let length = header.len() + 4;
    write!(connection, "CONNECT {{\"headers\":true}}\r\nHPUB drayman.log {length} {}\r\n", length + 4).unwrap();
    connection.write_all(&[header, b"\r\n\r\njunk\r\nPING\r\n"].concat()).unwrap();
    assert!(BufReader::new(connection).lines().any(|line| line.unwrap() == "PONG"));
}

#[test]
fn junk_in_the_stream_and_on_any_subject_harms_nothing() {
    let other_cluster = Nats::connect(&cluster(0)).log();
    let mut cluster = cluster(1);
    let (submitter, nats) = (Submitter::start(&cluster), Nats::connect(&cluster));
    let own = nats.log();
    let mut altered = own[1].clone();
    altered[100] ^= 1;
    let junk = [
        &b""[..],
        b"hello",
        br#"{"type":"NodeDown"}"#,
        &[0xff; 100_000],
        &altered,
        &own[1][..100],
        &other_cluster[0],
        &own[0],
        own.last().unwrap(),
    ];
    submitter.interrupted_by(20, || {
        junk.iter().cycle().take(3 * junk.len()).for_each(|message| nats.publish_to_log(message))
    });

    // Headers that the client library cannot parse, or takes for the server's own.
    let headers: [&[u8]; 4] = [b"NATS/1.0\r\nMy Header: x", b"NATS/1.0\r\nA: \xff", b"NATS/1.0 503", b"NATS/1.0 100"];
    submitter.interrupted_by(10, || headers.iter().for_each(|header| publish_with_header(&cluster, header)));

    let node = cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned();
    let of_node = ["commands", "heartbeat", "sync"].map(|kind| format!("drayman.node.{node}.{kind}"));
    let others = [
        "drayman.commands".to_owned(),
        format!("drayman.feed.{node}"),
        format!("drayman.ask.{node}"),
        "drayman.node.x.commands".to_owned(),
    ];
    for subject in of_node.iter().chain(&others) {
        for reply in ["_INBOX.junk".to_owned(), format!("drayman.inbox.{node}.junk"), "drayman.log".to_owned()] {
            junk.iter().for_each(|message| nats.publish(subject, &reply, message));
        }
    }
    submitter.interrupted_by(3, || {});
    submitter.assert_nothing_lost(&cluster);

    // With junk at the very end, and no checkpoint to skip any of it.
    nats.publish_to_log(b"the last word");
    for service in SERVICES {
        cluster.kill(service);
        std::fs::remove_dir_all(cluster.path(service)).unwrap();
    }
    SERVICES.iter().for_each(|service| cluster.start(service));
    SERVICES.iter().for_each(|service| cluster.await_health(service, "active"));
    submitter.interrupted_by(3, || {});
    submitter.assert_nothing_lost(&cluster);
    assert_nothing_restarted(&cluster);
    assert_eq!(cluster.metric("scheduler", "drayman_log_skipped_total"), (3 * junk.len() + headers.len() + 1) as f64);
}

#[test]
fn every_step_of_a_job_is_an_event_with_its_cause_and_is_mirrored_as_json() {
    let cluster = cluster(1);
    let nats = Nats::connect(&cluster);
    let mut mirror = nats.subscribe("drayman.events.>");
    cluster.submit(&shell_job("hello", "batch", "echo hello", "", ""));
    cluster.await_allocs("hello", "complete", 1);

    let events: Vec<_> = cluster.events().into_iter().filter(|event| event["job"] == "hello").collect();
    let types: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
    let expected = [
        "JobRegistered",
        "EvalRequested",
        "AllocPlaced",
        "EvalCompleted",
        "TaskStarted",
        "TaskExited",
        "TaskEnded",
        "AllocEnded",
    ];
    assert_eq!(types, expected);
    assert!(events[0]["cause"]["request"].is_string());
    for (effect, cause) in [(1, 0), (2, 1), (3, 1), (4, 2), (7, 2)] {
        assert_eq!(events[effect]["cause"]["event"], events[cause]["index"], "{}", events[effect]);
    }
    let mut mirrored = std::iter::repeat_with(|| mirror.next_json()).filter(|(_, event)| event["job"] == "hello");
    for (event, kind) in events.iter().zip(expected) {
        assert_eq!(mirrored.next(), Some((format!("drayman.events.{kind}"), event.clone())));
    }
}

#[test]
fn a_burst_is_mirrored_whole_to_a_listener_that_came_after_one_that_nobody_heard() {
    let cluster = cluster(1);
    let (nats, node) = (Nats::connect(&cluster), cluster.await_node("agent-1", "ready")["ID"].clone());
    let change_all = |prefix: &str, value: Value| {
        let meta: serde_json::Map<_, _> = (0..200).map(|number| (format!("{prefix}{number}"), value.clone())).collect();
        cluster.api().send("POST", "/v1/client/metadata", &json!({"NodeID": node, "Meta": meta}).to_string()).json();
    };
    let mut unsets = nats.subscribe("drayman.events.NodeMetaUnset");
    change_all("a", json!("x"));
    change_all("a", Value::Null);
    let unset = cluster.events_of_type("NodeMetaUnset");
    assert_eq!(unset.len(), 200);
    unset.iter().for_each(|event| assert_eq!(unsets.next_json().1, *event));

    let mut sets = nats.subscribe("drayman.events.NodeMetaSet");
    change_all("b", json!("x"));
    let set = cluster.events_of_type("NodeMetaSet");
    assert_eq!(set.len(), 400);
    set[200..].iter().for_each(|event| assert_eq!(sets.next_json().1, *event));
}

#[test]
fn an_idle_cluster_appends_nothing() {
    let cluster = Cluster::new(DRAYMAN, "server {\n min_heartbeat_ttl = \"300ms\"\n }").with_agents(2);
    cluster.submit(&shell_job("huge", "service", "true", "", "resources { memory = 100000 }"));
    cluster.submit(&witness(&cluster, "web", "service", "", SMALL));
    cluster.await_allocs("web", "running", 1);
    await_starts(&cluster, "web.main[0]", 1);

    let (nats, heartbeats) = (Nats::connect(&cluster), || cluster.metric("heartbeater", "drayman_heartbeats_total"));
    let (sequence, heard) = (nats.last_sequence(), heartbeats());
    wait_until("many more heartbeats", || heartbeats() > heard + 60.0);
    assert_eq!(nats.last_sequence(), sequence);
}

#[test]
fn a_service_says_when_nats_is_away_and_uses_the_password_in_its_url() {
    let mut cluster = Cluster::new(DRAYMAN, "");
    let url = format!("nats://drayman:p%40ss@{}", cluster.nats_address());
    let recorder = cluster.begin(cluster.drayman_command(&["recorder", "--nats", &url]));
    let warning = format!("cannot reach NATS at {}", cluster.nats_address());
    wait_until("a warning", || recorder.stderr().contains(&warning));

    cluster.write("nats.conf", cluster.read("nats.conf") + "\nauthorization { user: drayman, password: \"p@ss\" }");
    cluster.start("nats");
    wait_until("the recorder to be active", || recorder.stderr().contains("active epoch=1"));
    assert!(!recorder.stderr().contains("p%40ss"));
}
