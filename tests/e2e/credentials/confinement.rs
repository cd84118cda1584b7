//! What each credential cannot do. Every refusal is paired with the same act by the control plane, which succeeds.

use async_nats::{ConnectErrorKind, ConnectOptions, HeaderMap, Message, Subscriber};
use drayman_events::{
    Actor, Command, Sender,
    subjects::{self, FromNode, INJECT, LOG},
    wire::{self, Heartbeat, Reply, Request, SyncRequest},
};
use serde_json::Value;

use super::{
    raw::{Raw, next, run, with_tls},
    *,
};

const MARK: &[u8] = b"from the test";

#[test]
fn a_credential_reaches_only_its_own_subjects() {
    let sandbox = with_credentials();
    let _server = ready(begin(&sandbox, "server", &["--credentials", FOLDER]));
    let (own, other) = (enrol(&sandbox, "own"), enrol(&sandbox, "other"));
    let agent = begin_agent(&sandbox, &sandbox.nats_url(), "other", "other.creds", &[]);
    await_registration(&agent);
    run(async {
        let control = Raw::connect(&sandbox, CONTROL, "_INBOX").await;
        let mut node = Raw::connect(&sandbox, "own.creds", &subjects::inbox_prefix(own)).await;
        let (inbox, answers) = (subjects::inbox_prefix(other), subjects::answer_prefix(other));
        let mut private =
            vec![subjects::feed(other), subjects::ask(other), format!("{inbox}.x"), format!("{answers}.x")];
        private.extend(FromNode::ALL.map(|kind| kind.subject(other)));
        private.extend([LOG, subjects::COMMANDS, "drayman.inbox.control.x"].map(str::to_owned));
        private.extend(["$JS.API.STREAM.INFO.DRAYMAN", "$JS.API.CONSUMER.CREATE.DRAYMAN"].map(str::to_owned));
        let public = ["drayman.events.NodeDown", INJECT, "_INBOX.x"].map(str::to_owned);
        for subject in private.iter().chain(&public) {
            cannot_hear(&mut node, &control, subject).await;
            cannot_send(&mut node, &control, subject).await;
        }
        cannot_send(&mut node, &control, &subjects::feed(own)).await;
        for wide in [">", "drayman.>", "drayman.feed.*", "drayman.ask.*", "drayman.inbox.*.>"] {
            let _refused = node.subscribe(wide).await;
            node.await_violation("Subscription", wide).await;
        }
        cannot_speak_for_another(&node, &control, own, other).await;
        cannot_have_others_write_for_it(&mut node, &control, own, other).await;
        people_only_watch_and_inject(&sandbox, &control, &private).await;

        let anonymous = with_tls(&sandbox).connect(sandbox.nats_url()).await.unwrap_err();
        assert_eq!(anonymous.kind(), ConnectErrorKind::AuthorizationViolation);
        let without_ca = ConnectOptions::with_credentials(&sandbox.read(CONTROL)).unwrap();
        assert!(without_ca.connect(sandbox.nats_url()).await.is_err());
    });
}

async fn next_marked(subscriber: &mut Subscriber) -> Message {
    loop {
        let message = next(subscriber).await;
        if message.payload.starts_with(MARK) {
            return message;
        }
    }
}

async fn cannot_hear(user: &mut Raw, control: &Raw, subject: &str) {
    let (_refused, mut allowed) = (user.subscribe(subject).await, control.subscribe(subject).await);
    user.await_violation("Subscription", subject).await;
    control.publish(subject, "_INBOX.nobody", MARK).await;
    next_marked(&mut allowed).await;
}

async fn cannot_send(user: &mut Raw, control: &Raw, subject: &str) {
    let mut witness = control.subscribe(subject).await;
    control.request("$JS.API.INFO", b"").await;
    user.publish(subject, "_INBOX.nobody", &[MARK, b", by the user"].concat()).await;
    user.await_violation("Publish", subject).await;
    control.publish(subject, "_INBOX.nobody", MARK).await;
    assert_eq!(next_marked(&mut witness).await.payload, MARK, "{subject}");
}

fn health_report(node: NodeId) -> Vec<u8> {
    let commands = vec![(Actor::Node(node), Command::ReportHealth { problem: Some("said so".to_owned()) })];
    wire::encode(&Request { sender: Sender::Session(drayman_bus::random_id()), first_number: 1, commands })
}

/// On its own subject, with the other's name in the payload.
async fn cannot_speak_for_another(node: &Raw, control: &Raw, own: NodeId, other: NodeId) {
    let reply = node.request(&FromNode::Commands.subject(own), &health_report(other)).await;
    assert!(matches!(wire::decode(&reply).unwrap(), Reply::Rejected(_)));

    let inbox = format!("{}.test", subjects::inbox_prefix(other));
    let mut replies = control.subscribe(&inbox).await;
    control.publish(&FromNode::Commands.subject(other), &inbox, &health_report(other)).await;
    let reply = wire::decode(&next(&mut replies).await.payload).unwrap();
    assert!(matches!(&reply, Reply::Answers(answers) if answers[0].refused.is_none()), "{reply:?}");
}

/// The recorder fences every append with a header, so a message without one is somebody else's.
async fn next_stray(witness: &mut Subscriber) -> Message {
    loop {
        let message = next(witness).await;
        if message.headers.as_ref().is_none_or(|headers| headers.get("Nats-Expected-Last-Sequence").is_none()) {
            return message;
        }
    }
}

async fn cannot_have_others_write_for_it(node: &mut Raw, control: &Raw, own: NodeId, other: NodeId) {
    let requests = [
        (FromNode::Commands, health_report(own)),
        (FromNode::Heartbeat, wire::encode(&Heartbeat { unreported: false })),
        (FromNode::Sync, wire::encode(&SyncRequest::Begin)),
    ];
    let mut twins = node.subscribe(&FromNode::Twin.subject(own)).await;
    for target in [LOG, INJECT, "drayman.inbox.control.x", &format!("{}.x", subjects::inbox_prefix(other))] {
        let mut witness = control.subscribe(target).await;
        control.request("$JS.API.INFO", b"").await;
        // Asking itself gives it no right to answer.
        node.publish(&FromNode::Twin.subject(own), target, MARK).await;
        assert_eq!(next(&mut twins).await.reply.as_deref(), Some(target));
        node.publish(target, "_INBOX.nobody", MARK).await;
        node.await_violation("Publish", target).await;
        // From 2.11 on, a server reports a message's path wherever this header says.
        let mut trace = HeaderMap::new();
        trace.insert("Nats-Trace-Dest", target);
        node.client.publish_with_headers(FromNode::Heartbeat.subject(own), trace, MARK.into()).await.unwrap();
        for (kind, request) in &requests {
            node.publish(&kind.subject(own), target, request).await;
            // A service answers in order, so by now it has dealt with the first.
            node.request(&kind.subject(own), request).await;
        }
        // With the right to ask JetStream, the same trick works, and that answer is the first to arrive.
        control.publish("$JS.API.INFO", target, b"").await;
        let stray = next_stray(&mut witness).await;
        assert!(String::from_utf8_lossy(&stray.payload).contains("account_info_response"), "{target}: {stray:?}");
    }
}

async fn people_only_watch_and_inject(sandbox: &Sandbox, control: &Raw, private: &[String]) {
    let mut watcher = Raw::connect(sandbox, "keys/watch.creds", "_INBOX").await;
    let mut injector = Raw::connect(sandbox, "keys/inject.creds", "_INBOX").await;
    let mut events = watcher.subscribe("drayman.events.>").await;
    for subject in private {
        for person in [&mut watcher, &mut injector] {
            cannot_hear(person, control, subject).await;
            cannot_send(person, control, subject).await;
        }
    }
    cannot_send(&mut watcher, control, INJECT).await;
    cannot_send(&mut injector, control, "drayman.events.NodeDown").await;

    let mut witness = control.subscribe("drayman.inbox.control.x").await;
    control.request("$JS.API.INFO", b"").await;
    let injection = br#"{"type":"NodeMetaSet","node":"other","key":"rack","value":"r7"}"#;
    injector.publish(INJECT, "drayman.inbox.control.x", injection).await;
    let answer: Value = serde_json::from_slice(&injector.request(INJECT, injection).await).unwrap();
    assert!(answer["index"].is_u64(), "{answer}");
    while next(&mut events).await.subject.as_str() != "drayman.events.NodeMetaSet" {}
    control.publish("drayman.inbox.control.x", "_INBOX.nobody", MARK).await;
    assert_eq!(next(&mut witness).await.payload, MARK);
}
