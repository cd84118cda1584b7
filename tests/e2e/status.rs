//! `drayman status`, as the parts of a cluster on three NATS servers fail one by one.

use drayman_harness::{Cluster, Process, SERVICES, tool, wait_for};
use serde_json::{Value, json};

fn start_nats(cluster: &Cluster, number: u16) -> Process {
    let name = format!("nats-{number}");
    let routes: Vec<_> = (6222..6225).map(|port| format!("nats://{}", cluster.address(port))).collect();
    let config = json!({
        "server_name": name,
        "listen": cluster.address(4221 + number),
        "jetstream": {"store_dir": cluster.path(&name), "sync_interval": "always"},
        "cluster": {"name": "test", "listen": cluster.address(6221 + number), "routes": routes},
    });
    cluster.write(&format!("{name}.conf"), format!("{config:#}"));
    cluster.spawn(&name, cluster.command(tool("DRAYMAN_NATS_SERVER", "nats-server"), &["-c", &format!("{name}.conf")]))
}

/// Waits until there is one problem for each of `parts`, which holds it, and no other. Gives the report.
#[track_caller]
fn await_problems(cluster: &Cluster, parts: &[&str]) -> Value {
    await_report(cluster, |problems| {
        problems.len() == parts.len() && problems.iter().zip(parts).all(|(problem, part)| problem.contains(part))
    })
}

#[track_caller]
fn await_report(cluster: &Cluster, is_awaited: impl Fn(&[String]) -> bool) -> Value {
    wait_for("the expected problems", || {
        let output = cluster.drayman(&["status", "--json"]);
        let report: Value = serde_json::from_str(&output.stdout).ok()?;
        let problems: Vec<String> = serde_json::from_value(report["Problems"].clone()).unwrap();
        eprintln!("{problems:?}");
        assert_eq!(output.code, Some(if problems.is_empty() { 0 } else { 2 }), "{output:?}");
        is_awaited(&problems).then_some(report)
    })
}

#[test]
fn status_shows_who_is_active_and_says_what_has_failed() {
    let mut cluster = Cluster::new(crate::DRAYMAN, "server { heartbeat_grace = \"5m\" }");
    let [first, second, third] = [1, 2, 3].map(|number| start_nats(&cluster, number));
    cluster.start_with("recorder", &["--replicas", "3"]);
    SERVICES[1..].iter().for_each(|service| cluster.start(service));
    SERVICES.iter().for_each(|service| cluster.await_health(service, "active"));
    cluster.start("scheduler-2");
    cluster.add_agent("agent-1", "");
    cluster.await_health("scheduler-2", "standby");
    cluster.drayman(&["log", "compact"]).ok();

    let report = await_problems(&cluster, &[]);
    let services = report["Services"].as_array().unwrap();
    let schedulers: Vec<_> = services.iter().filter(|service| service["Kind"] == "scheduler").collect();
    assert_eq!(schedulers.iter().map(|it| &it["Condition"]).collect::<Vec<_>>(), ["active", "standby"]);
    assert_eq!((services.len(), &report["Nodes"]["ready"]), (7, &json!(1)));
    assert_eq!(report["Index"], cluster.events().last().unwrap()["index"]);
    for store in report["Stores"].as_array().unwrap() {
        let mut standings: Vec<_> = (0..3).map(|at| store["Replicas"][at]["Standing"].as_str().unwrap()).collect();
        standings.sort_unstable();
        assert_eq!(standings, ["current", "current", "leader"], "{store}");
    }
    let text = cluster.drayman(&["status"]).stdout;
    eprintln!("{text}");
    assert!(["standby", "nats-3", "leader", "1 ready"].iter().all(|part| text.contains(part)), "{text}");
    let members = cluster.nomad(&["server", "members"]).ok();
    assert!(SERVICES.iter().all(|service| members.contains(&format!("{service}."))), "{members}");

    cluster.kill("recorder");
    await_problems(&cluster, &["No recorder answers, so nothing can be recorded"]);
    cluster.start("recorder");
    drop(third);
    await_problems(&cluster, &["log's replica on nats-3 is offline", "archive's replica on nats-3 is offline"]);
    drop(second);
    await_report(&cluster, |problems| problems.iter().any(|it| it.contains("no quorum") && it.contains("recorded")));
    drop(first);
    assert_eq!(await_problems(&cluster, &["cannot reach NATS"])["Nodes"]["ready"], 1);
    // Prometheus then keeps the targets that it has.
    assert_eq!(cluster.api().send("GET", "/v1/drayman/targets", "").status, 503);
}
