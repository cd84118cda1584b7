//! Nodes' metadata, through the API.

#[path = "../bench/checkpoint.rs"]
mod checkpoint;

use std::{ops::Range, thread};

use drayman_harness::{Api, Cluster, Response, SERVICES, wait_until};
use serde_json::{Map, Value, json};

use crate::{
    cluster,
    workload::{SMALL, assert_nothing_restarted, await_starts, witness},
};

const PATH: &str = "/v1/client/metadata";
const STATIC: &str = "client {\n meta {\n s = \"static\"\n rack = \"r1\"\n }\n}";
const NEEDS_EDGE: &str = "constraint {\n attribute = \"${meta.role}\"\n value = \"edge\"\n }";

/// One node's metadata.
struct Meta {
    api: Api,
    node: String,
}

impl Meta {
    fn of_new_agent(cluster: &mut Cluster, name: &str, config: &str) -> Self {
        Self { api: cluster.api(), node: cluster.add_agent(name, config) }
    }

    fn post(&self, body: Value) -> Response {
        self.api.send("POST", &format!("{PATH}?node_id={}", self.node), &body.to_string())
    }

    #[track_caller]
    fn apply(&self, meta: Value) -> Value {
        self.post(json!({"Meta": meta})).json()
    }

    fn get(&self) -> Response {
        self.api.send("GET", &format!("{PATH}?node_id={}", self.node), "")
    }

    #[track_caller]
    fn read(&self) -> Value {
        self.get().json()
    }

    #[track_caller]
    fn assert_refused(&self, complaint: &str, request: impl FnOnce() -> Response) {
        let (before, answer, after) = (self.get(), request(), self.get());
        assert!(answer.status == 400 && answer.body.contains(complaint), "{complaint}: {answer:?}");
        assert_eq!((after.index(), after.json()), (before.index(), before.json()), "{complaint}");
    }
}

fn keys(prefix: &str, numbers: Range<usize>, value: Value) -> Value {
    numbers.map(|number| (format!("{prefix}{number:04}"), value.clone())).collect::<Map<_, _>>().into()
}

/// Returns once the cluster has heard from the new process, which `mark` tells from the old.
fn restart_agent(cluster: &mut Cluster, meta: &Meta, config: &str, mark: &str) {
    cluster.kill("agent-1");
    cluster.configure_agent("agent-1", &format!("datacenter = {mark:?}\n{config}"));
    cluster.start("agent-1");
    wait_until("the agent to register", || meta.api.get(&format!("/v1/node/{}", meta.node))["Datacenter"] == mark);
}

#[test]
fn a_null_is_kept_only_to_hide_a_static_key_and_a_reset_brings_that_back() {
    let mut cluster = cluster(0);
    let meta = Meta::of_new_agent(&mut cluster, "agent-1", STATIC);
    let fixed = json!({"s": "static", "rack": "r1"});
    assert_eq!(meta.read(), json!({"Meta": fixed, "Dynamic": {}, "Static": fixed}));

    let body = json!({"NodeID": meta.node, "Meta": {"rack": "r2", "s": null, "a.b-c": "", "never": null}});
    let answer = meta.api.send("POST", PATH, &body.to_string()).json();
    let in_force = json!({"rack": "r2", "a.b-c": ""});
    assert_eq!(answer, json!({"Meta": in_force, "Dynamic": {"rack": "r2", "s": null, "a.b-c": ""}, "Static": fixed}));
    assert_eq!(meta.read(), answer);
    assert_eq!(meta.api.get(&format!("/v1/node/{}", meta.node))["Meta"], in_force);

    let reset = meta.post(json!({"Meta": {"a.b-c": null}, "Reset": ["rack", "s"]})).json();
    assert_eq!(reset, json!({"Meta": fixed, "Dynamic": {}, "Static": fixed}));
    assert_eq!(cluster.metric("gateway", "drayman_gateway_meta_apply_seconds_count"), 2.0);
    assert_eq!(cluster.metric("gateway", "drayman_gateway_meta_read_seconds_count"), 2.0);
    let resets = meta.api.send("GET", "/v1/drayman/log?type=NodeMetaReset", "");
    assert_eq!((resets.status, resets.body.lines().count()), (200, 2));

    meta.apply(json!({"s": null}));
    restart_agent(&mut cluster, &meta, "", "bare");
    assert_eq!(meta.read(), json!({"Meta": {}, "Dynamic": {}, "Static": {}}));
}

#[test]
fn unset_keys_leave_nothing_in_any_projection_or_checkpoint() {
    let mut cluster = cluster(0);
    let meta = Meta::of_new_agent(&mut cluster, "agent-1", STATIC);
    let assert_stored = |cluster: &Cluster, expected: bool| {
        for service in SERVICES {
            let entities = checkpoint::entities(cluster, service, meta.get().index());
            assert_eq!(entities.iter().any(|entity| entity.contains("passing.k")), expected, "{service}");
        }
    };
    meta.apply(keys("passing.k", 0..1000, json!("v")));
    assert_stored(&cluster, true);
    meta.apply(keys("passing.k", 0..1000, Value::Null));
    let left = meta.apply(json!({"s": null}));
    assert_eq!((&left["Dynamic"], &left["Meta"]), (&json!({"s": null}), &json!({"rack": "r1"})));
    assert_stored(&cluster, false);

    restart_agent(&mut cluster, &meta, STATIC, "again");
    assert_eq!(meta.read(), left);
}

#[test]
fn a_bad_update_is_a_400_that_changes_nothing() {
    let mut cluster = cluster(0);
    let meta = Meta::of_new_agent(&mut cluster, "agent-1", STATIC);
    for key in ["", ".", "a.", ".a", "a..b", "a b", "1a", "-a", "a/b", "${a}"] {
        meta.assert_refused("is not a metadata key", || {
            meta.post(json!({"Meta": {"A": "good", key: "v", "z": "good"}}))
        });
    }
    let stranger = "00000000-0000-4000-8000-000000000000";
    let bodies = [
        (json!({}), "names no key"),
        (json!({"Meta": null}), "names no key"),
        (json!({"Meta": {}, "Reset": []}), "names no key"),
        (json!({"Meta": ["a"]}), "\"Meta\" is invalid"),
        (json!({"Meta": {"a": "good", "n": 1}}), "\"n\" must be a string or null"),
        (json!({"Meta": {"a": "good", "n": {"b": "c"}}}), "\"n\" must be a string or null"),
        (json!({"Meta": {"a": "good", "n": "\0"}}), "NUL"),
        (json!({"Meta": {"rack": "r2"}, "Reset": ["rack"]}), "in both"),
        (json!({"Meta": {"a": "good"}, "Reset": ["a b"]}), "is not a metadata key"),
        (json!({"Meta": {"a": "good"}, "Static": {"a": "b"}}), "\"Static\" is not supported"),
        (json!({"Meta": {"a": "good"}, "NodeID": stranger}), "but \"NodeID\" names"),
        (json!({"Meta": {"a": "good"}, "NodeID": "agent-1"}), "\"NodeID\" is invalid"),
        (json!({"Meta": keys("k", 0..200, json!("v".repeat(8000)))}), "the update takes"),
    ];
    for (body, complaint) in bodies {
        meta.assert_refused(complaint, || meta.post(body));
    }
    meta.assert_refused("name the node", || meta.api.send("POST", PATH, r#"{"Meta": {"a": "good"}}"#));
    meta.assert_refused("\"node_id\" is required", || meta.api.send("GET", PATH, ""));

    let unknown = Meta { api: cluster.api(), node: stranger.to_owned() };
    assert_eq!((unknown.get().status, unknown.post(json!({"Meta": {"a": "b"}})).status), (404, 404));
}

#[test]
fn each_limit_may_be_reached_but_not_passed() {
    let mut cluster = cluster(0);
    let meta = Meta::of_new_agent(&mut cluster, "agent-1", "");
    let over = |complaint, changes: Value| meta.assert_refused(complaint, || meta.post(json!({"Meta": changes})));

    over("257 bytes in a key", json!({"k".repeat(257): "v"}));
    over("8193 bytes in a value", json!({"k": "v".repeat(8193)}));
    let largest = json!({"k".repeat(256): "v".repeat(8192)});
    assert_eq!(meta.apply(largest.clone())["Dynamic"], largest);
    meta.apply(json!({"k".repeat(256): null}));

    over("4097 keys in the update", keys("k", 0..4097, Value::Null));
    assert_eq!(meta.apply(keys("k", 0..4096, json!("")))["Dynamic"].as_object().unwrap().len(), 4096);
    over("4097 dynamic keys on the node", json!({"more": ""}));
    meta.apply(keys("k", 0..4096, Value::Null));

    let filling = "v".repeat(8192 - "k0000".len());
    assert_eq!(meta.apply(keys("k", 0..32, json!(filling)))["Dynamic"].as_object().unwrap().len(), 32);
    over("262145 bytes of dynamic metadata", json!({"k0000": filling + "v"}));
}

#[test]
fn concurrent_updates_never_mix() {
    let mut cluster = cluster(0);
    let meta = &Meta::of_new_agent(&mut cluster, "agent-1", "");
    let assert_whole = |answer: Value| {
        assert_eq!(answer["Dynamic"], keys("k", 0..50, answer["Dynamic"]["k0000"].clone()));
    };
    thread::scope(|scope| {
        for writer in 0..4 {
            scope.spawn(move || {
                for round in 0..15 {
                    assert_whole(meta.apply(keys("k", 0..50, json!(format!("{writer}/{round}")))));
                    assert_whole(meta.read());
                }
            });
        }
    });
    assert_eq!(cluster.events_of_type("NodeMetaSet").len(), 4 * 15 * 50);
}

#[test]
fn the_scheduler_sees_an_update_as_soon_as_it_returns() {
    let mut cluster = cluster(0);
    let meta = Meta::of_new_agent(&mut cluster, "agent-1", "");
    for round in 0..10 {
        let (id, role) = (format!("job-{round}"), format!("role-{round}"));
        let source = witness(&cluster, &id, "service", &NEEDS_EDGE.replace("edge", &role), SMALL);
        let job = meta.api.send("POST", "/v1/jobs/parse", &json!({"JobHCL": source}).to_string()).json();
        meta.apply(json!({"role": role}));
        meta.api.send("POST", "/v1/jobs", &json!({"Job": job}).to_string()).json();
        cluster.await_allocs(&id, "running", 1);
    }
    assert_eq!(cluster.events_of_type("EvalBlocked"), [] as [Value; 0]);
}

#[test]
fn an_offline_node_takes_an_update_and_its_work_sees_it_on_return() {
    let mut cluster = cluster(0);
    let meta = Meta::of_new_agent(&mut cluster, "agent-1", "");
    cluster.kill("agent-1");
    cluster.await_node("agent-1", "down");
    assert_eq!(meta.apply(json!({"role": "edge"}))["Meta"], json!({"role": "edge"}));

    let script = format!("echo $ROLE > {}; exec sleep 600", cluster.path("role").display());
    let env = "env {\n ROLE = \"${meta.role}\"\n }";
    cluster.submit(&drayman_harness::shell_job("web", "service", &script, NEEDS_EDGE, env));
    cluster.start("agent-1");
    wait_until("the task to see the value", || cluster.read("role") == "edge\n");
}

#[test]
fn running_work_stays_when_its_node_changes_and_shows_the_violation() {
    let mut cluster = cluster(0);
    let edge = "client {\n meta {\n role = \"edge\"\n }\n}";
    let [a, b] = ["agent-a", "agent-b"].map(|name| Meta::of_new_agent(&mut cluster, name, edge));
    let group = format!("count = 2\n{NEEDS_EDGE}\nconstraint {{\n distinct_hosts = true\n }}");
    cluster.submit(&witness(&cluster, "web", "service", &group, SMALL));
    let before = cluster.await_allocs("web", "running", 2);
    ["web.main[0]", "web.main[1]"].into_iter().for_each(|name| drop(await_starts(&cluster, name, 1)));
    cluster.add_agent("agent-c", edge);

    let (api, path) = (cluster.api(), "/v1/job/web/allocations");
    let violations = |allocs: Value| {
        let on = |meta: &Meta| allocs.as_array().unwrap().iter().find(|it| it["NodeID"] == meta.node.as_str()).cloned();
        [&a, &b].map(|meta| on(meta).unwrap()["Violation"].take())
    };
    let index = api.send("GET", path, "").index();
    let changed = thread::scope(|scope| {
        let waiting = scope.spawn(|| api.send("GET", &format!("{path}?index={index}"), ""));
        a.apply(json!({"role": "core"}));
        waiting.join().unwrap()
    });
    b.apply(json!({"other": "key"}));
    for [on_a, on_b] in [violations(changed.json()), violations(api.get(path))] {
        assert!(on_a.as_str().unwrap().contains("${meta.role} = edge") && on_b.is_null(), "{on_a} {on_b}");
    }

    a.post(json!({"Reset": ["role"]})).json();
    assert_eq!(violations(api.get(path)), [Value::Null, Value::Null]);
    assert_eq!(api.list(path).len(), before.len());
    assert_nothing_restarted(&cluster);
}
