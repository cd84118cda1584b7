//! The ACL API, through both command lines.

use drayman_harness::{Cluster, Output};
use serde_json::{Value, json};

use super::{CONFIG, Guarded, UNKNOWN_SECRET, assert_denied, text};
use crate::{DRAYMAN, nats::Nats};

const RULES: &str = "namespace \"default\" {\n  policy = \"write\"\n}\n";

#[track_caller]
fn assert_fails(output: Output, expected: &str) {
    assert!(output.code == Some(1) && output.stderr.contains(expected), "{output:?}");
}

#[test]
fn nomads_commands_manage_access_and_a_lost_token_is_replaced() {
    const CHOSEN: &str = "2b778dd9-f5f1-6f29-b4b4-9a5fa948757a";
    let cluster = Cluster::new(DRAYMAN, CONFIG).with_agents(0);
    let guarded = Guarded { root: cluster.api().with_token(CHOSEN), secret: CHOSEN.to_owned(), cluster };
    let (cluster, acl) = (&guarded.cluster, |args: &[&str]| guarded.nomad(CHOSEN, &[&["acl"], args].concat()));
    cluster.write("secret", CHOSEN);
    cluster.write("dev.hcl", RULES);
    assert_fails(cluster.nomad(&["job", "status"]), "403 (Permission denied)");
    let first = cluster.nomad(&["acl", "bootstrap", "-json", "secret"]).json();
    assert_eq!((&first["SecretID"], &first["Type"]), (&json!(CHOSEN), &json!("management")));

    acl(&["policy", "apply", "-description=Developers", "dev", "dev.hcl"]).ok();
    assert!(acl(&["policy", "list"]).ok().contains("Developers"));
    assert!(acl(&["policy", "info", "dev"]).ok().contains(RULES.trim()));
    let made = acl(&["token", "create", "-name=ci", "-policy=dev", "-ttl=8h", "-json"]).json();
    let (id, secret) = (text(&made["AccessorID"]), text(&made["SecretID"]));
    acl(&["token", "update", "-name=builds", &id]).ok();
    let shown = acl(&["token", "info", &id]).ok() + &acl(&["token", "list"]).ok();
    assert!(shown.matches("builds").count() == 2 && !shown.contains(&secret), "{shown}");
    assert!(guarded.nomad(&secret, &["acl", "token", "self"]).ok().contains(&secret));
    assert!(guarded.nomad(&secret, &["acl", "policy", "self"]).ok().contains("\ndev "));
    assert_fails(guarded.nomad(&secret, &["acl", "token", "list"]), "Permission denied");
    assert_fails(acl(&["role", "list"]), "ACL roles are not supported");
    assert_fails(acl(&["auth-method", "list"]), "auth methods are not supported");
    assert_fails(acl(&["policy", "apply", "-namespace=default", "-job=web", "dev", "dev.hcl"]), "JobACL");
    acl(&["token", "delete", &id]).ok();
    acl(&["policy", "delete", "dev"]).ok();
    assert_fails(guarded.nomad(&secret, &["job", "status"]), "Permission denied");

    let index = first["CreateIndex"].to_string();
    let done = format!("ACL bootstrap already done (reset index: {index})");
    assert_fails(cluster.nomad(&["acl", "bootstrap"]), &done);
    cluster.write("gateway/acl-bootstrap-reset", "0\n");
    assert_fails(cluster.drayman(&["acl", "bootstrap"]), "holds another index");
    let reset_file = cluster.write("gateway/acl-bootstrap-reset", format!("{index}\n"));
    let second = text(&cluster.drayman(&["acl", "bootstrap", "--json"]).json()["SecretID"]);
    assert_eq!(cluster.api().with_token(&second).list("/v1/acl/tokens").len(), 2);
    assert_fails(cluster.drayman(&["acl", "bootstrap"]), "already done");
    // After a restore, its index could be the right one again.
    assert!(!reset_file.exists());
}

#[test]
fn the_audit_names_each_token_and_nothing_stored_holds_a_secret() {
    let guarded = Guarded::start();
    let (cluster, nats) = (&guarded.cluster, Nats::connect(&guarded.cluster));
    let mut mirror = nats.subscribe("drayman.events.TokenCreated");
    let acl = |args: &[&str]| guarded.drayman(&guarded.secret, &[&["acl"], args].concat());
    cluster.write("dev.hcl", RULES.replace("write", "wirte"));
    assert_fails(acl(&["policy", "apply", "dev", "dev.hcl"]), "dev.hcl:2");
    cluster.write("dev.hcl", RULES);
    acl(&["policy", "apply", "dev", "dev.hcl", "--description", "Developers"]).ok();
    assert_eq!(acl(&["policy", "apply", "dev", "dev.hcl", "--json"]).json()["Description"], "Developers");
    assert!(acl(&["policy", "info", "dev"]).ok().contains(RULES) && acl(&["policy", "list"]).ok().contains("dev"));

    let mut secrets = vec![guarded.secret.clone()];
    let mut actors = Vec::new();
    for name in ["release-robot", "", "anonymous"] {
        let made = acl(&["token", "create", "--name", name, "--policy", "dev", "--ttl", "1h", "--json"]).json();
        let (id, secret) = (text(&made["AccessorID"]), text(&made["SecretID"]));
        let job = json!({"Job": guarded.job(&format!("job-{}", actors.len()))});
        cluster.api().with_token(&secret).send("PUT", "/v1/jobs", &job.to_string()).json();
        assert_eq!(cluster.drayman(&["acl", "token", "self", "--json", "--token", &secret]).json(), made);
        actors.push(match name {
            "" => format!("operator:{id}"),
            "anonymous" => format!("operator:anonymous (token {id})"),
            name => format!("operator:{name}"),
        });
        secrets.push(secret);
    }
    let log = guarded.root.send("GET", "/v1/drayman/log", "").body;
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    assert_eq!(Vec::from_iter(events.filter(|it| it["type"] == "JobRegistered").map(|it| text(&it["actor"]))), actors);

    guarded.drayman(&guarded.secret, &["log", "export", "all.export"]).ok();
    let stored = [
        log,
        String::from_utf8_lossy(&nats.log().concat()).into_owned(),
        (0..3).map(|_| mirror.next_json().1.to_string()).collect(),
        cluster.drayman(&["log", "--file", "all.export", "--json"]).ok(),
        acl(&["token", "list", "--json"]).ok(),
    ];
    for place in stored {
        assert!(place.contains("release-robot") && !secrets.iter().any(|secret| place.contains(secret)), "{place}");
    }

    // A client token reads itself and its own policies, and no others.
    let (robot, other) = (cluster.api().with_token(&secrets[1]), guarded.token("other", RULES));
    let id = text(&robot.get("/v1/acl/token/self")["AccessorID"]);
    assert_eq!(robot.get(&format!("/v1/acl/token/{id}"))["SecretID"], "");
    assert_eq!(robot.list("/v1/acl/policies").len(), 1);
    assert_eq!(guarded.root.list("/v1/acl/policies?prefix=ot")[0]["Name"], "other");
    assert_denied(robot.send("GET", "/v1/acl/policy/other", ""));
    assert_denied(robot.send("GET", &format!("/v1/acl/token/{}", other.id), ""));

    let updated = acl(&["token", "update", &id[..8], "--policy", "other", "--json"]).json();
    assert_eq!((&updated["Name"], &updated["Policies"]), (&json!("release-robot"), &json!(["other"])));
    let index = guarded.root.send("GET", "/v1/acl/tokens", "").index();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| guarded.root.list(&format!("/v1/acl/tokens?index={index}")));
        acl(&["token", "delete", &id[..8]]).ok();
        assert_eq!(waiting.join().unwrap().len(), 4);
    });
    assert_fails(acl(&["token", "info", &id]), "not found");
    assert_fails(acl(&["policy", "delete", "deev"]), "no policy is named");

    for (token, expected) in [
        (json!({"Policies": ["dev"]}), "\"Type\""),
        (json!({"Type": "client"}), "at least one policy"),
        (json!({"Type": "management", "Policies": ["dev"]}), "has no policies"),
        (json!({"Type": "client", "Roles": [{"Name": "ops"}]}), "roles are not supported"),
        (json!({"Type": "management", "ExpirationTTL": "25h"}), "must last from 1s"),
        (json!({"Type": "management", "ExpirationTime": "2001-01-01T00:00:00Z"}), "must last from 1s"),
        (json!({"Type": "management", "SecretID": UNKNOWN_SECRET}), "the gateway chooses"),
        (json!({"Type": "management", "AccessorID": other.id, "ExpirationTTL": "1h"}), "cannot be changed"),
    ] {
        let answer = guarded.root.send("PUT", "/v1/acl/token", &token.to_string());
        assert!(answer.status == 400 && answer.body.contains(expected), "{token}: {answer:?}");
    }
    let answer = guarded.root.send("PUT", "/v1/acl/policy/bad", r#"{"Rules": "node {}"}"#);
    assert!(answer.status == 400 && answer.body.contains("needs a \"policy\""), "{answer:?}");
}
