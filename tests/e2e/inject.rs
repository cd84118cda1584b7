//! `drayman.inject` and the mirror, over a plain NATS connection.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use drayman_harness::{Cluster, Signal, shell_job, wait_until};
use serde_json::{Value, json};

use crate::{
    cluster,
    nats::{Nats, Subscription},
};

const INJECT: &str = "drayman.inject";
const REFUSED: &str = "drayman.events.refused";
const INBOX: &str = "_INBOX.test";

struct Injector<'a> {
    nats: &'a Nats,
    replies: Subscription<'a>,
}

impl<'a> Injector<'a> {
    fn new(nats: &'a Nats) -> Self {
        Self { nats, replies: nats.subscribe(INBOX) }
    }

    fn send(&self, message: impl ToString) {
        self.nats.publish(INJECT, INBOX, message.to_string().as_bytes());
    }

    fn reply(&mut self) -> Value {
        self.replies.next_json().1
    }

    #[track_caller]
    fn accepted(&mut self, message: impl ToString) -> u64 {
        self.send(message);
        let reply = self.reply();
        reply["index"].as_u64().unwrap_or_else(|| panic!("{reply}"))
    }
}

/// Without a reply subject, as `nats pub` does.
fn publish(cluster: &Cluster, subject: &str, message: &str) {
    let mut socket = TcpStream::connect(cluster.nats_address()).unwrap();
    write!(socket, "CONNECT {{}}\r\nPUB {subject} {}\r\n{message}\r\nPING\r\n", message.len()).unwrap();
    assert!(BufReader::new(socket).lines().any(|line| line.unwrap() == "PONG"));
}

fn injected(cluster: &Cluster) -> Vec<Value> {
    cluster.events().into_iter().filter(|event| event["actor"] == "injection").collect()
}

fn set(node: &str, key: &str, value: impl ToString) -> Value {
    json!({"type": "NodeMetaSet", "node": node, "key": key, "value": value.to_string()})
}

#[test]
fn the_documented_payloads_are_recorded_and_mirrored() {
    let mut cluster = cluster(0);
    let ids = ["agent-1", "agent-2"].map(|process| {
        let name = process.replace("agent", "web");
        cluster.write(&format!("{process}.hcl"), format!("name = {name:?}\ndata_dir = {:?}", cluster.path(process)));
        cluster.start(process);
        cluster.await_node(&name, "ready")["ID"].clone()
    });
    cluster.submit(&shell_job("report", "batch", "true", "", ""));
    let nats = Nats::connect(&cluster);
    let (mut injector, mut mirror) = (Injector::new(&nats), nats.subscribe("drayman.events.>"));

    let examples = include_str!("../../docs/events.md").lines().filter_map(|line| {
        let (verb, payload) = line.strip_prefix("nats ")?.split_once(" drayman.inject '")?;
        Some((verb, payload.strip_suffix('\'')?))
    });
    let examples: Vec<_> = examples.collect();
    assert!(["req", "pub"].iter().all(|verb| examples.iter().any(|(used, _)| used == verb)));
    for (verb, payload) in examples {
        let index = (verb == "req").then(|| injector.accepted(payload));
        if index.is_none() {
            publish(&cluster, INJECT, payload);
        }
        let mut sent: Value = serde_json::from_str(payload).unwrap();
        let subject = format!("drayman.events.{}", sent["type"].as_str().unwrap());
        let mut mirrored = std::iter::repeat_with(|| mirror.next_json());
        let (found, event) = mirrored.find(|(on, _)| *on == subject || on == REFUSED).unwrap();
        assert_eq!((found, &event["actor"]), (subject, &json!("injection")), "{event}");
        assert!(index.is_none_or(|index| event["index"] == index), "{event}");
        assert!(injected(&cluster).contains(&event));
        if let Some(node) = sent.get_mut("node") {
            *node = ids[usize::from(node == "web-2")].clone();
        }
        sent.as_object().unwrap().iter().for_each(|(name, value)| assert_eq!(event[name], *value, "{name}"));
    }
    cluster.await_node("web-2", "ready");
}

#[test]
fn a_refusal_names_its_cause_is_published_and_changes_nothing() {
    let cluster = cluster(1);
    let nats = Nats::connect(&cluster);
    let (mut injector, mut refusals) = (Injector::new(&nats), nats.subscribe(REFUSED));
    let about = |kind: &str, more: &str| format!(r#"{{"type":"{kind}","node":"agent-1"{more}}}"#);
    let huge = "x".repeat(500_000);
    let cases = [
        (String::new(), "not valid JSON"),
        ("{\"type\":".to_owned(), "not valid JSON"),
        ("[".repeat(10_000), "not valid JSON"),
        ("[1]".to_owned(), "not a JSON object"),
        ("{}".to_owned(), "\"type\" is missing"),
        ("{\"type\":7}".to_owned(), "\"type\" must be a string"),
        (about("NodePurged", r#","node":"agent-2""#), "\"node\" is given twice"),
        (about("NodeDrainStarted", r#","meta":{"a":"1","a":"2"}"#), "\"a\" is given twice"),
        (about("NodeMetaSett", ""), "\"NodeMetaSett\"; did you mean \"NodeMetaSet\"?"),
        (about(&huge, ""), "no event has the type"),
        (about("AllocLost", ""), "AllocLost cannot be injected"),
        (about("NodeMetaSet", r#","key":"a","valeu":"1""#), "\"valeu\"; did you mean \"value\"?"),
        (about("NodeMetaSet", r#","key":"a""#), "missing field \"value\""),
        (about("NodeMetaSet", r#","key":"a","value":1"#), "\"value\" of NodeMetaSet is wrong"),
        (about("NodeEligibilityChanged", &format!(r#","eligible":"{huge}""#)), "\"eligible\""),
        (about("NodeDrainStarted", r#","deadline":"5 minutes""#), "\"5 minutes\" is not a duration"),
        (set("agent-7", "a", 1).to_string(), "\"agent-7\" not found; did you mean \"agent-1\"?"),
        (set("agent-1", "a b", 1).to_string(), "\"a b\" is not a metadata key"),
        (set("agent-1", "a", &huge).to_string(), "the limit is 8192"),
        (about("NodeMetaUnset", r#","key":"a b""#), "\"a b\" is not a metadata key"),
        (about("NodeDrainCanceled", ""), "\"agent-1\" is not draining"),
        (about("NodeReadmitted", ""), "\"agent-1\" is not removed"),
        (about("NodeVerdictLifted", ""), "under no outside verdict"),
        (r#"{"type":"JobStopped","job":"web"}"#.to_owned(), "has no job \"web\""),
    ];
    for (message, cause) in cases {
        injector.send(message);
        let (reply, (_, notice)) = (injector.reply(), refusals.next_json());
        assert!(reply["error"].as_str().is_some_and(|error| error.contains(cause)), "{cause}: {reply}");
        assert_eq!(reply, json!({"error": notice["error"]}));
        assert!(notice.to_string().len() < 2048);
    }

    let mut elsewhere = nats.subscribe("elsewhere");
    nats.publish(INJECT, "elsewhere", set("agent-1", "a", 1).to_string().as_bytes());
    let (_, notice) = refusals.next_json();
    assert!(notice["error"].as_str().unwrap().contains("_INBOX."));
    assert_eq!(notice["injected"], json!({"type": "NodeMetaSet", "node": "agent-1", "key": "a"}));
    // The relay's messages arrive in order, so any stray reply is out before this one.
    injector.send("{}");
    injector.reply();
    publish(&cluster, "elsewhere", "0");
    assert_eq!(elsewhere.next_json().1, 0);
    assert_eq!(injected(&cluster), [] as [Value; 0]);
}

#[test]
fn a_change_of_metadata_can_be_sent_again_and_is_recorded_once() {
    let cluster = cluster(1);
    let nats = Nats::connect(&cluster);
    let mut injector = Injector::new(&nats);
    let about = |kind: &str| json!({"type": kind, "node": "agent-1", "key": "a"});
    let messages = [set("agent-1", "a", 1), about("NodeMetaUnset"), set("agent-1", "a", 2), about("NodeMetaReset")];
    for message in &messages {
        let first = injector.accepted(message);
        assert!(injector.accepted(message) >= first);
    }
    let kinds: Vec<_> = injected(&cluster).iter().map(|event| event["type"].clone()).collect();
    assert_eq!(kinds, messages.map(|message| message["type"].clone()));
}

#[test]
fn injections_in_a_row_are_each_judged_on_the_last_ones_outcome() {
    let cluster = cluster(1);
    let nats = Nats::connect(&cluster);
    let mut injector = Injector::new(&nats);
    let kinds =
        ["NodeRemoved", "NodeRemoved", "NodeReadmitted", "NodeDown", "NodeDown", "NodeVerdictLifted"].repeat(10);
    kinds.iter().for_each(|kind| injector.send(json!({"type": kind, "node": "agent-1"})));
    let replies: Vec<_> = kinds.iter().map(|_| injector.reply()).collect();
    let events = cluster.events();
    for (at, (kind, reply)) in kinds.iter().zip(replies).enumerate() {
        if at % 3 == 1 {
            assert!(reply["error"].as_str().unwrap().contains("is already"), "{reply}");
        } else {
            assert_eq!(events[reply["index"].as_u64().unwrap() as usize - 1]["type"], *kind);
        }
    }
}

#[test]
fn a_relay_that_is_behind_catches_up_before_it_judges() {
    let cluster = cluster(1);
    let (id, nats) = (cluster.await_node("agent-1", "ready")["ID"].clone(), Nats::connect(&cluster));
    let mut injector = Injector::new(&nats);
    for _ in 0..5 {
        cluster.process("relay").signal(Signal::STOP);
        let verdict = json!({"Healthy": false, "Reason": "ECC errors"});
        cluster.api().send("PUT", &format!("/v1/node/{}/health", id.as_str().unwrap()), &verdict.to_string()).json();
        nats.publish_to_log(b"junk at the end of the stream");
        injector.send(json!({"type": "NodeVerdictLifted", "node": id}));
        cluster.process("relay").signal(Signal::CONT);
        let reply = injector.reply();
        assert!(reply["index"].is_u64(), "{reply}");
    }
}

#[test]
fn a_request_that_has_waited_for_20_seconds_is_turned_away() {
    let cluster = cluster(1);
    let nats = Nats::connect(&cluster);
    let (mut injector, mut commands, mut notices) =
        (Injector::new(&nats), nats.subscribe("drayman.commands"), nats.subscribe(REFUSED));
    cluster.process("recorder").signal(Signal::STOP);
    injector.send(set("agent-1", "first", 1));
    commands.next_message();
    injector.send(set("agent-1", "late", 2));
    // This is refused at the door, so the one before it is in the queue by then.
    nats.publish(INJECT, "elsewhere", b"{}");
    notices.next_json();
    cluster.process("relay").signal(Signal::STOP);
    cluster.process("recorder").signal(Signal::CONT);
    std::thread::sleep(std::time::Duration::from_secs(20));
    cluster.process("relay").signal(Signal::CONT);
    let replies = [injector.reply(), injector.reply()];
    assert_eq!(replies[1]["busy"], true, "{replies:?}");
    assert!(injected(&cluster).iter().all(|event| event["key"] != "late"));
}

#[test]
fn a_logged_job_can_be_sent_back_and_runs() {
    let cluster = cluster(1);
    cluster.submit(&shell_job("web", "service", "exec sleep 600", "", ""));
    cluster.await_allocs("web", "running", 1);
    let nats = Nats::connect(&cluster);
    let mut injector = Injector::new(&nats);
    injector.accepted(json!({"type": "JobStopped", "job": "web"}));
    cluster.await_allocs("web", "complete", 1);
    let log = cluster.drayman(&["log", "--json"]).ok();
    injector.accepted(log.lines().find(|line| line.contains(r#""type":"JobRegistered""#)).unwrap());
    assert_eq!(cluster.await_allocs("web", "running", 1)[0]["JobVersion"], 2);
}

#[test]
fn a_standby_relay_leaves_injections_alone_until_it_takes_over() {
    let mut cluster = cluster(1);
    cluster.start("relay-2");
    cluster.await_health("relay-2", "standby");
    let nats = Nats::connect(&cluster);
    let mut injector = Injector::new(&nats);
    let first = injector.accepted(set("agent-1", "a", 1));
    assert!(injector.accepted(set("agent-1", "a", 1)) >= first, "a value may be stated again");
    cluster.kill("relay");
    cluster.await_health("relay-2", "active");
    wait_until("the new relay to listen", || {
        publish(&cluster, INJECT, "{}");
        cluster.metric("relay-2", "drayman_relay_injections_total") > 0.0
    });
    injector.accepted(set("agent-1", "a", 2));
    assert_eq!(injected(&cluster).iter().map(|event| &event["value"]).collect::<Vec<_>>(), ["1", "2"]);
}
