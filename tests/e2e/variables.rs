//! Variables, through the API and both command lines.

use drayman_harness::{Cluster, Output, wait_until};
use serde_json::{Value, json};

use crate::DRAYMAN;

const SECRET: &str = "open-sesame";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn paths(rows: Vec<Value>) -> Value {
    rows.iter().map(|row| row["Path"].clone()).collect()
}

#[track_caller]
fn assert_refused(output: Output, phrase: &str) {
    let said = output.stdout + &output.stderr;
    assert!(output.code != Some(0) && said.contains(phrase) && !said.contains(SECRET), "{said}");
}

#[test]
fn variables_are_checked_and_set_and_only_their_key_shows_them() {
    let mut cluster = crate::cluster(0);
    let api = cluster.api();
    let (nomad, drayman) = (|line: &str| cluster.nomad(&words(line)), |line: &str| cluster.drayman(&words(line)));
    nomad(&format!("var put app/db user=ada password={SECRET}")).ok();
    assert_eq!(nomad("var get -item password app/db").ok().trim(), SECRET);
    assert_refused(nomad("var put app/db user=bob"), "Check-and-Set conflict");
    assert_refused(drayman("var put app/db user=bob"), "--force");
    assert_refused(drayman("var purge --check-index 1 app/db"), "is not at index 1");
    cluster.write("pem", "two\nlines\n");
    drayman("namespace apply prod").ok();
    drayman("var put --namespace prod app/tls pem=@pem").ok();
    assert_eq!(drayman("var get --namespace prod --item pem app/tls").ok(), "two\nlines\n");
    assert_refused(drayman("namespace delete prod"), "still has the variable");
    nomad("var put -force other a=b").ok();
    assert_eq!(nomad("var list -out terse app").ok(), "app/db\n");
    assert_eq!(paths(api.list("/v1/vars?namespace=*&prefix=app")), json!(["app/db", "app/tls"]));
    assert_eq!(paths(api.list("/v1/vars?namespace=*&per_page=1&next_token=default.b")), json!(["other"]));

    let large = json!({"Items": {"a": "x".repeat(65_536)}}).to_string();
    for (path, body, status, phrase) in [
        ("a.b", r#"{"Items":{"a":"b"}}"#, 400, "letters, digits"),
        ("nomad/x", r#"{"Items":{"a":"b"}}"#, 400, "nomad/jobs"),
        ("a?namespace=none", r#"{"Items":{"a":"b"}}"#, 404, "not found"),
        ("a?cas=7", r#"{"Items":{"a":"b"}}"#, 409, r#""ModifyIndex":0"#),
        ("a?lock-acquire", "{}", 400, "lock-acquire"),
        ("a", r#"{"Items":{}}"#, 400, "at least one item"),
        ("a", large.as_str(), 400, "the limit is 65536"),
    ] {
        let answer = api.send("PUT", &format!("/v1/var/{path}"), body);
        assert!(answer.status == status && answer.body.contains(phrase), "{path}: {answer:?}");
    }
    let known = api.send("GET", "/v1/var/other", "").index();
    std::thread::scope(|threads| {
        let blocked = threads.spawn(|| api.send("GET", &format!("/v1/var/other?index={known}"), "").status);
        nomad("var purge other").ok();
        assert_eq!(blocked.join().unwrap(), 404);
    });

    assert_eq!(cluster.events_of_type("VariableWritten")[0]["items"]["data"], "<redacted>");
    assert!(drayman("log").ok().contains("Variable app/db in default was written"));
    let holders = cluster.command("grep", &["-rl", SECRET, "nats", "gateway", "recorder", "logs/gateway.err"]);
    assert_eq!(cluster.begin(holders).wait().code, Some(1));

    let key = cluster.read("gateway/variables.key");
    cluster.kill("gateway");
    std::fs::remove_file(cluster.path("gateway/variables.key")).unwrap();
    cluster.start("gateway");
    wait_until("a complaint", || cluster.process("gateway").stderr().contains("key for variables is missing"));
    assert_refused(cluster.drayman(&words("var get app/db")), "key for variables is missing");
    cluster.write("gateway/variables.key", "A".repeat(43) + "=");
    assert_refused(cluster.drayman(&words("var get app/db")), "wrong key");
    assert_refused(cluster.drayman(&words("var put new a=b")), "wrong key");
    cluster.write("gateway/variables.key", key);
    assert_eq!(cluster.drayman(&words("var get --json app/db")).json()["Items"]["password"], SECRET);
}

#[test]
fn a_token_reaches_only_the_paths_that_its_policy_names() {
    let cluster = Cluster::new(DRAYMAN, "acl { enabled = true }").with_agents(0);
    let holder = |token: Value| cluster.api().with_token(token["SecretID"].as_str().unwrap());
    let root = holder(cluster.api().send("POST", "/v1/acl/bootstrap", "").json());
    let rules = r#"namespace "default" {
      capabilities = ["read-job"]
      variables {
        path "read/*" { capabilities = ["read"] }
        path "drop/*" { capabilities = ["write", "list", "destroy"] }
      }
    }"#;
    assert_eq!(root.send("PUT", "/v1/acl/policy/p", &json!({"Rules": rules}).to_string()).status, 200);
    let token = holder(root.send("PUT", "/v1/acl/token", r#"{"Type":"client","Policies":["p"]}"#).json());
    let body = json!({"Items": {"a": SECRET}}).to_string();
    for path in ["read/a", "drop/a", "hidden"] {
        root.send("PUT", &format!("/v1/var/{path}"), &body).json();
    }
    assert_eq!(paths(token.list("/v1/vars")), json!(["drop/a", "read/a"]));
    let found = token.send("PUT", "/v1/search", r#"{"Context":"vars","Prefix":""}"#).json();
    assert_eq!(found["Matches"]["vars"], json!(["drop/a", "read/a"]));
    let log = token.send("GET", "/v1/drayman/log", "").body;
    assert!(log.contains("read/a") && !log.contains("hidden"), "{log}");
    for (method, path, body, status, shows) in [
        ("GET", "read/a", "", 200, true),
        ("GET", "read/a?namespace=prod", "", 403, false),
        ("GET", "drop/a", "", 403, false),
        ("PUT", "read/a", body.as_str(), 403, false),
        ("PUT", "drop/a", r#"{"Namespace":"prod","Items":{"a":"b"}}"#, 403, false),
        ("PUT", "drop/a?cas=0", body.as_str(), 409, false),
        ("PUT", "drop/b", body.as_str(), 200, false),
        ("DELETE", "read/a", "", 403, false),
        ("DELETE", "drop/a?cas=1", "", 409, false),
        ("DELETE", "drop/a", "", 204, false),
    ] {
        let answer = token.send(method, &format!("/v1/var/{path}"), body);
        assert_eq!((answer.status, answer.body.contains(SECRET)), (status, shows), "{method} {path}: {answer:?}");
    }
}
