//! `drayman audit`.

use drayman_harness::{Cluster, shell_job};
use serde_json::Value;

use crate::{
    cli::{assert_exits, assert_has, drayman},
    cluster,
};

fn rows(cluster: &Cluster, filters: &str) -> Vec<Value> {
    let lines = drayman(cluster, format!("audit --json {filters}").trim()).ok();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn types(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|row| row["type"].as_str().unwrap()).collect()
}

#[test]
fn the_audit_says_who_asked_and_why_even_when_the_node_is_purged() {
    let mut cluster = cluster(1);
    cluster.submit(&shell_job("web", "service", "exec sleep 600", "", ""));
    cluster.await_allocs("web", "running", 1);
    cluster.add_agent("agent-2", "");
    drayman(&cluster, "node drain -enable -m upgrade agent-1").ok();
    let id = cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned();
    for method in ["DELETE", "POST"] {
        cluster.api().send(method, &format!("/v1/nodes/{id}"), "").json();
    }
    cluster.kill("agent-1");
    cluster.api().send("POST", &format!("/v1/node/{id}/purge"), "").json();

    let all = rows(&cluster, "--node agent-1");
    let expected = [
        "NodeJoined",
        "NodeEligibilityChanged",
        "NodeDrainStarted",
        "NodeDrainCompleted",
        "NodeRemoved",
        "NodeReadmitted",
        "NodePurged",
    ];
    assert_eq!(types(&all), expected);
    let log = cluster.events();
    for row in &all {
        assert!(row["reason"].as_str().is_some_and(|reason| !reason.is_empty()), "{row}");
        let event = log.iter().find(|event| event["index"] == row["index"]).unwrap().as_object().unwrap();
        assert!(event.iter().all(|(key, value)| key == "reason" || row[key] == *value), "{row}");
    }
    let table = drayman(&cluster, "audit").ok();
    println!("{table}");
    let completed =
        "NodeDrainCompleted agent-1 scheduler for operator:anonymous all the work that had to go has ended: upgrade";
    assert_has(&table, &[completed, "NodeJoined agent-2 node:agent-2 its agent registered"]);

    assert_eq!(types(&rows(&cluster, "--type NodeRemoved,NodePurged")), ["NodeRemoved", "NodePurged"]);
    let (since, to) = (all[4]["time"].as_str().unwrap(), &all[5]["index"]);
    assert_eq!(rows(&cluster, &format!("--since {since} --to {to}")), all[4..6]);
    assert_eq!(drayman(&cluster, "audit --job web").ok(), "No audit events\n");
    assert_exits(&drayman(&cluster, "audit --type TaskExited"), 1, &["no audit event has the type"]);
    assert_exits(&drayman(&cluster, "audit --node agent"), 1, &["could mean several", "agent-2"]);
    assert_exits(&drayman(&cluster, "audit --node nobody --csv"), 1, &["knows no node"]);
}

#[test]
fn a_hostile_reason_stays_text_in_the_table_and_in_a_spreadsheet() {
    let cluster = cluster(1);
    let reason = " =HYPERLINK(\"x\",1)\n@A1\u{1b}[2J\u{202e}";
    cluster.drayman(&["node", "drain", "-enable", "-m", reason, "agent-1"]).ok();
    assert_eq!(rows(&cluster, "--type NodeDrainStarted")[0]["reason"], reason);

    let table = drayman(&cluster, "audit --type NodeDrainStarted").ok();
    assert!(table.lines().count() == 2 && !table.contains(['\u{1b}', '\u{202e}']), "{table}");
    let csv = drayman(&cluster, "audit --csv --type NodeDrainStarted").ok();
    assert!(csv.starts_with("index,time,type,node_name,") && csv.matches("\r\n").count() == 2, "{csv}");
    assert!(csv.ends_with(",\"' =HYPERLINK(\"\"x\"\",1)\n'@A1\\u{1b}[2J\\u{202e}\"\r\n"), "{csv}");
}

#[test]
fn an_audit_longer_than_a_page_has_every_event_once() {
    let cluster = cluster(1);
    let id = cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned();
    // Each round is a drain's four events.
    for _ in 0..135 {
        let drain = r#"{"DrainSpec": {"Deadline": 1000000000000}}"#;
        cluster.api().send("POST", &format!("/v1/node/{id}/drain"), drain).json();
        cluster.api().send("POST", &format!("/v1/node/{id}/drain"), r#"{"MarkEligible": true}"#).json();
    }
    let is_audited = |event: &Value| event["name"] == "agent-1";
    let logged: Vec<_> = cluster.events().into_iter().filter(is_audited).map(|event| event["index"].clone()).collect();
    assert!(logged.len() > 512);
    assert_eq!(rows(&cluster, "").iter().map(|row| row["index"].clone()).collect::<Vec<_>>(), logged);
}
