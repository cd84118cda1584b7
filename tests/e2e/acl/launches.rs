//! Rights that reach one job's dispatches, or one pool.

use std::io::{BufRead, BufReader};

use drayman_harness::shell_job;
use serde_json::{Value, json};

use super::Guarded;

#[test]
fn a_token_may_do_nothing_but_dispatch_or_keep_its_own_pools() {
    let guarded = Guarded::start();
    let source = shell_job("report", "batch", "true", "", "").replacen("{\n", "{\nparameterized {}\n", 1);
    guarded.cluster.write("report.hcl", source);
    guarded.drayman(&guarded.secret, &["job", "run", "report.hcl"]).ok();
    let sender = guarded.token("sender", r#"namespace "default" { capabilities = ["dispatch-job"] }"#);
    let told = guarded.drayman(&sender.secret, &["job", "dispatch", "--detach", "report"]).ok();
    assert!(told.contains("report/dispatch-"), "{told}");

    let keeper = guarded.token("keeper", r#"node_pool "team-*" { policy = "write" }"#);
    guarded.write("PUT", "/v1/node/pool/other", json!({}));
    for (method, path, body, status) in [
        ("PUT", "/v1/node/pools", r#"{"Name":"team-a"}"#, 200),
        ("PUT", "/v1/node/pools", r#"{"Name":"other"}"#, 403),
        ("GET", "/v1/node/pool/other", "", 403),
        ("GET", "/v1/node/pool/team-a/nodes", "", 403),
        ("DELETE", "/v1/node/pool/other", "", 403),
    ] {
        assert_eq!(keeper.api.send(method, path, body).status, status, "{method} {path} {body}");
    }
    let found = keeper.api.send("PUT", "/v1/search", r#"{"Context":"node_pools"}"#).json();
    assert_eq!((&found["Matches"]["node_pools"], keeper.api.list("/v1/node/pools").len()), (&json!(["team-a"]), 1));
    assert_eq!(keeper.api.send("DELETE", "/v1/node/pool/team-a", "").status, 200);

    let path = "/v1/event/stream?topic=NodePool:team-a&index=1";
    assert_eq!(guarded.open("GET", path, Some(&keeper.secret), "").status(), 403);
    let stream = BufReader::new(guarded.open("GET", path, Some(&guarded.secret), "").into_body().into_reader());
    let frames = stream.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()["Events"][0].take());
    let told = frames.filter(Value::is_object).take(2).map(|it| json!([it["Type"], it["Payload"]["NodePool"]["Name"]]));
    assert_eq!(told.collect::<Value>(), json!([["NodePoolUpserted", "team-a"], ["NodePoolDeleted", "team-a"]]));
}
