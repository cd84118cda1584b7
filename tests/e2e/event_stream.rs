//! Nomad's `/v1/event/stream`.

use std::{
    io::{BufRead, BufReader, Lines},
    time::Duration,
};

use drayman_harness::{Cluster, shell_job, wait_for};
use serde_json::{Value, json};

use crate::cluster;

pub struct Stream(Lines<BufReader<ureq::BodyReader<'static>>>);

impl Stream {
    pub fn open(cluster: &Cluster, query: &str) -> Self {
        let request = ureq::get(format!("http://{}/v1/event/stream?{query}", cluster.http_address())).config();
        let response = request.proxy(None).timeout_global(Some(Duration::from_secs(120))).build().call().unwrap();
        Self(BufReader::new(response.into_body().into_reader()).lines())
    }

    fn line(&mut self) -> Value {
        serde_json::from_str(&self.0.next().unwrap().unwrap()).unwrap()
    }

    pub fn event(&mut self) -> Value {
        let mut frame = std::iter::repeat_with(|| self.line()).find(|line| *line != json!({})).unwrap();
        assert!(frame["Index"].is_u64() && frame["Index"] == frame["Events"][0]["Index"], "{frame}");
        frame["Events"][0].take()
    }

    /// Up to and including the first that is `last`.
    fn until(&mut self, last: impl Fn(&Value) -> bool) -> Vec<Value> {
        let mut events = vec![self.event()];
        while !last(&events[events.len() - 1]) {
            events.push(self.event());
        }
        events
    }

    fn through(&mut self, index: u64) -> Vec<Value> {
        self.until(|event| event["Index"] == index)
    }
}

/// Gives the index of the change.
fn set_meta(cluster: &Cluster, meta: Value) -> u64 {
    let update = json!({"NodeID": cluster.await_node("agent-1", "ready")["ID"], "Meta": meta});
    cluster.api().send("PUT", "/v1/client/metadata", &update.to_string()).index()
}

fn counts(events: &[Value]) -> Vec<u64> {
    events.iter().filter_map(|event| event["Payload"]["Node"]["Meta"]["count"].as_str()?.parse().ok()).collect()
}

#[test]
fn the_past_is_streamed_just_as_it_was_live_from_any_index() {
    let cluster = cluster(1);
    let mut live = Stream::open(&cluster, "index=1");
    cluster.submit(&shell_job("web", "service", "exec sleep 600", "", ""));
    let alloc = cluster.await_allocs("web", "running", 1).remove(0);
    let mut running = cluster.api().get(&format!("/v1/allocation/{}", alloc["ID"].as_str().unwrap()));
    cluster.drayman(&["job", "stop", "--detach", "web"]).ok();
    cluster.await_allocs("web", "complete", 1);
    let last = set_meta(&cluster, json!({"done": "yes"}));
    let events = live.through(last);

    let of = |topic: &'static str| events.iter().filter(move |event| event["Topic"] == topic);
    assert_eq!(of("Job").map(|event| &event["Type"]).collect::<Vec<_>>(), ["JobRegistered", "JobDeregistered"]);
    assert_eq!(of("Job").map(|event| &event["Payload"]["Job"]["Stop"]).collect::<Vec<_>>(), [false, true]);
    assert_eq!(of("Evaluation").next().unwrap()["Payload"]["Evaluation"]["Status"], "pending");
    let mut statuses: Vec<_> = of("Allocation").map(|event| &event["Payload"]["Allocation"]["ClientStatus"]).collect();
    statuses.dedup();
    assert_eq!(statuses, ["pending", "running", "complete"]);
    running["Job"] = Value::Null;
    let index = running["ModifyIndex"].clone();
    let expected = json!({
        "Topic": "Allocation", "Type": "AllocationUpdated", "Key": alloc["ID"], "Namespace": "default",
        "FilterKeys": ["web"], "Index": index, "Payload": {"Allocation": running},
    });
    assert_eq!(events.iter().find(|event| event["Index"] == index), Some(&expected));

    // From the shared window, and then, after a restart, from the history.
    let assert_resumes = |cluster: &Cluster| {
        for from in 1..=last {
            let rest: Vec<_> = events.iter().filter(|event| event["Index"].as_u64() >= Some(from)).cloned().collect();
            assert_eq!(Stream::open(cluster, &format!("index={from}")).through(last), rest, "from {from}");
        }
    };
    assert_resumes(&cluster);
    let mut cluster = cluster;
    cluster.kill("gateway");
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
    assert_resumes(&cluster);
}

#[test]
fn topics_keys_and_the_namespace_choose_the_events() {
    let cluster = cluster(1);
    for job in ["web", "api:v2"] {
        cluster.submit(&shell_job(job, "service", "exec sleep 600", "update {}", ""));
        cluster.await_allocs(job, "running", 1);
    }
    let node = cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned();
    let drain = json!({"DrainSpec": {"Deadline": -1}}).to_string();
    let last = cluster.api().send("PUT", &format!("/v1/node/{node}/drain"), &drain).index();
    let seen = |query: &str| {
        let events = Stream::open(&cluster, &format!("{query}&topic=NodeDrain&index=1")).through(last);
        let name = |event: &Value| {
            let owner = event["FilterKeys"][0].as_str().or(event["Key"].as_str()).unwrap();
            format!("{}:{}", event["Topic"].as_str().unwrap(), owner.replace(&node, "agent-1"))
        };
        let names: std::collections::BTreeSet<_> = events[..events.len() - 1].iter().map(name).collect();
        Vec::from_iter(names).join(" ")
    };
    assert_eq!(seen("topic=Deployment:web&topic=CSIVolume"), "Deployment:web");
    assert_eq!(seen("topic=Job"), "Job:api:v2 Job:web");
    assert_eq!(seen("topic=Job:api:v2&topic=Allocation:web"), "Allocation:web Job:api:v2");
    assert_eq!(seen("topic=*:web&namespace=*"), "Allocation:web Deployment:web Evaluation:web Job:web");
    assert_eq!(seen(&format!("topic=Node:{node}&topic=Job:we")), "Node:agent-1");
    assert_eq!(seen("topic=*:*&namespace=other"), "Node:agent-1");

    for (query, cause) in [
        ("topic=Alocation", "did you mean \"Allocation\"?"),
        ("topic=Job:", "has no key"),
        ("topics=Job", "did you mean \"topic\"?"),
        ("index=soon", "\"index\" is invalid"),
    ] {
        let answer = cluster.api().send("GET", &format!("/v1/event/stream?{query}"), "");
        assert!(answer.status == 400 && answer.body.contains(cause), "{answer:?}");
    }
}

#[test]
fn an_index_beyond_the_end_gives_heartbeats_and_then_only_what_is_new() {
    let cluster = cluster(1);
    let mut stream = Stream::open(&cluster, &format!("index={}", i64::MAX));
    assert_eq!(stream.line(), json!({}));
    let index = set_meta(&cluster, json!({"count": "1"}));
    assert_eq!(stream.event()["Index"], index);
}

#[test]
fn a_client_that_stops_reading_holds_up_nobody_and_misses_nothing() {
    let cluster = cluster(1);
    // 160 frames of 200 KB outgrow the window and the socket's buffers together.
    let ballast = (0..25).map(|key| (format!("ballast{key}"), json!("x".repeat(8000))));
    let first = set_meta(&cluster, ballast.collect()) + 1;
    let [slow, quick] = [(); 2].map(|()| Stream::open(&cluster, &format!("topic=Node&index={first}")));
    let last = set_meta(&cluster, (0..160).map(|key| (format!("key{key}"), json!(""))).collect());
    assert_eq!(last - first, 159);
    for stream in [quick, slow] {
        let mut lines = stream.0.map(Result::unwrap).filter(|line| line != "{}");
        for index in first..=last {
            let line = lines.next().unwrap();
            assert!(line.starts_with(&format!("{{\"Index\":{index},")) && line.len() > 200_000, "{line:.80}");
        }
    }
}

#[test]
fn a_stream_resumes_across_a_compaction_until_its_index_expires() {
    let mut cluster = cluster(1);
    let count = |cluster: &Cluster, count: u64| set_meta(cluster, json!({"count": count.to_string()}));
    let (first, mut open) = (count(&cluster, 0), Stream::open(&cluster, "topic=Node"));
    count(&cluster, 1);
    cluster.drayman(&["log", "compact"]).ok();
    let last = count(&cluster, 2);
    assert_eq!(counts(&open.through(last)), [0, 1, 2]);

    // A gateway that has never seen those events in the stream.
    cluster.kill("gateway");
    std::fs::remove_dir_all(cluster.path("gateway")).unwrap();
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
    let from = |index: u64| format!("topic=Node&index={index}");
    assert_eq!(counts(&Stream::open(&cluster, &from(first + 1)).through(last)), [1, 2]);

    cluster.drayman(&["log", "compact", "--retention", "0s"]).ok();
    let last = count(&cluster, 3);
    let refusal = wait_for("the gateway to learn of the expiry", || {
        let path = format!("/v1/event/stream?{}", from(first));
        (cluster.api().send("HEAD", &path, "").status == 400).then(|| cluster.api().send("GET", &path, "").body)
    });
    let oldest = refusal.strip_prefix(&format!("index {first} has expired; the stream can start at ")).expect(&refusal);
    let oldest = oldest.strip_suffix(" or later").unwrap().parse().unwrap();
    for query in [from(oldest), "topic=Node".to_owned()] {
        assert_eq!(counts(&Stream::open(&cluster, &query).through(last)).last(), Some(&3));
    }
}

#[test]
fn the_stock_cli_follows_the_stream() {
    let cluster = cluster(1);
    let nomad = cluster.begin(cluster.nomad_command(&["operator", "api", "/v1/event/stream?topic=Job:web&topic=Node"]));
    cluster.submit(&shell_job("web", "batch", "true", "", ""));
    let job = wait_for("the job's event", || {
        let mut frames =
            nomad.stdout().lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>();
        frames.iter_mut().map(|frame| frame["Events"][0].take()).find(|event| event["Topic"] == "Job")
    });
    assert_eq!([&job["Type"], &job["Payload"]["Job"]["ID"]], ["JobRegistered", "web"]);
    assert!(nomad.stdout().contains("NodeRegistration"), "the backlog comes first");
}
