//! The test plays the processes of a later release, which know one more format level.

use drayman_events::{
    Actor, Cause, ClusterId, Epoch, Incarnation, Index, Logged, Origin, Sender, Timestamp,
    event::{FORMAT_LEVEL, FormatLevelRaised},
    record::{Entry, Position, Reading, RecordWriter},
    wire::{self, SliceHead, SyncReply},
};
use drayman_harness::{Cluster, SERVICES, is_alive, shell_job, wait_for};
use serde_json::json;

use crate::{DRAYMAN, nats::Nats};

const NEXT: u32 = FORMAT_LEVEL + 1;

/// Appends what a later recorder would.
fn raise_behind_their_backs(nats: &Nats) {
    let messages = nats.log();
    let start = Position::start(ClusterId::from(u128::from_be_bytes(messages[0][6..22].try_into().unwrap())));
    let end = messages.iter().fold(start, |position, message| match position.read(message) {
        Ok(Reading::Next(record)) => record.position,
        other => panic!("{other:?}"),
    });
    let (time, actor) = (Timestamp::default(), Actor::anonymous());
    let origin = Origin { sender: Sender::Session(1.into()), number: 1 };
    let event = FormatLevelRaised { level: NEXT }.into();
    let logged = Logged { index: end.index.next(), time, actor: actor.clone(), cause: Cause::Request(origin), event };
    let mut record = RecordWriter::new(end, Epoch(2));
    record.push(&Entry { time, actor, origin, refused: None, events: [logged].into() }).unwrap();
    nats.publish_to_log(&record.seal().0);
}

#[test]
fn a_level_is_raised_only_for_those_who_know_it_and_stops_those_who_do_not() {
    let mut cluster = Cluster::new(DRAYMAN, "server { heartbeat_grace = \"5m\" }").with_agents(0);
    let node = cluster.add_agent("agent-1", "");
    cluster.start("scheduler-2");
    cluster.await_health("scheduler-2", "standby");
    cluster.submit(&shell_job("job", "service", "echo $$ > $TMPDIR/pid; exec sleep 1000", "", ""));
    cluster.await_allocs("job", "running", 1);
    let task: u32 = wait_for("the task's process ID", || cluster.read("pid").trim().parse().ok());

    let agents = json!([{"Level": FORMAT_LEVEL, "Count": 1}]);
    let status = wait_for("every service to answer", || {
        let status = cluster.api().get("/v1/drayman/status");
        (status["Services"].as_array().unwrap().len() == SERVICES.len() + 1).then_some(status)
    });
    assert_eq!(status["FormatLevel"], json!({"Log": FORMAT_LEVEL, "KnownByAll": FORMAT_LEVEL, "Agents": agents}));
    assert!(status["Services"].as_array().unwrap().iter().all(|service| service["FormatLevel"] == FORMAT_LEVEL));
    let text = cluster.drayman(&["status"]).stdout;
    assert!(
        text.contains(&format!("The log is at level {FORMAT_LEVEL}. 1 agent knows level {FORMAT_LEVEL}.")),
        "{text}"
    );

    let raise = |level: u32| cluster.drayman(&["operator", "raise-format-level", &level.to_string(), "--json"]);
    // A busy service may miss a roll call.
    let refusal = wait_for("every service to be named", || {
        Some(raise(NEXT).stderr).filter(|refusal| refusal.matches(" on ").count() == SERVICES.len() + 1)
    });
    assert!(SERVICES.iter().all(|service| refusal.contains(&format!("the {service} on "))), "{refusal}");
    assert!(refusal.contains("node agent-1") && refusal.contains("HTTP 409"), "{refusal}");
    let heard = |level| wait_for("every role", || Some(raise(level)).filter(|it| !it.stderr.contains("HTTP 503")));
    assert!(heard(FORMAT_LEVEL - 1).stderr.contains("never lowered"));
    assert_eq!(heard(FORMAT_LEVEL).json()["Level"], FORMAT_LEVEL);
    assert_eq!(cluster.events_of_type("FormatLevelRaised").len(), 1);

    let nats = Nats::connect(&cluster);
    cluster.kill("recorder");
    raise_behind_their_backs(&nats);
    cluster.start("recorder");
    let advice = format!("format level {NEXT}, and this build knows levels up to {FORMAT_LEVEL}; upgrade this process");
    let stops = |cluster: &mut Cluster, name: &str| {
        let output = cluster.await_exit(name);
        assert!(output.code == Some(1) && output.stderr.contains(&advice), "{name}: {output:?}");
        assert!(!output.stderr.contains("broken"), "{name}: {output:?}");
    };
    SERVICES.iter().chain(&["scheduler-2"]).for_each(|service| stops(&mut cluster, service));
    let verified = cluster.drayman(&["log", "verify", "--nats", &cluster.nats_url(), "--json"]);
    assert!(verified.stdout.is_empty() && verified.stderr.contains(&advice), "it is no damage: {verified:?}");

    // A later relay's events cannot be read, and neither can the slice, but for its level.
    let bytes = json!({"head": "in another form", "format_level": NEXT}).to_string().into_bytes();
    let slice =
        SyncReply::Chunk { head: SliceHead { incarnation: Incarnation::MIN, index: Index(1) }, bytes, last: true };
    let _relay = nats.serve("drayman.node.*.sync", wire::encode(&slice));
    nats.publish(&format!("drayman.feed.{node}"), "_INBOX.none", b"of a later build");
    stops(&mut cluster, "agent-1");
    assert!(is_alive(task));
}
