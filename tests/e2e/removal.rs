//! Unhealthy, removed and purged nodes, through the API.

use std::thread;

use drayman_harness::{Cluster, SERVICES, is_alive, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{
    api::{column, pick, text},
    cluster,
    workload::{SMALL, await_starts, witness},
};

const STANDING: &[&str] = &["Status", "Membership", "SchedulingEligibility"];

fn id_of(cluster: &Cluster, name: &str) -> String {
    text(&cluster.await_node(name, "ready")["ID"]).to_owned()
}

fn node(cluster: &Cluster, id: &str) -> Value {
    cluster.api().get(&format!("/v1/node/{id}"))
}

#[track_caller]
fn put(cluster: &Cluster, path: &str, body: Value) -> Value {
    cluster.api().send("PUT", path, &body.to_string()).json()
}

#[track_caller]
fn remove(cluster: &Cluster, target: &str) -> Value {
    cluster.api().send("DELETE", &format!("/v1/nodes/{target}"), "").json()
}

#[track_caller]
fn collect(cluster: &Cluster) {
    let answer = cluster.api().send("PUT", "/v1/system/gc", "");
    assert_eq!((answer.status, answer.body.as_str()), (200, ""));
}

/// Submits a job, and checks that the only node is passed over for that reason.
#[track_caller]
fn assert_passed_over(cluster: &Cluster, job: &str, reason: &str) {
    cluster.submit(&witness(cluster, job, "service", "", SMALL));
    let path = format!("/v1/evaluations?job={job}&status=blocked");
    let blocked = wait_for("the job to be blocked", || cluster.api().list(&path).pop());
    assert_eq!(blocked["FailedTGAllocs"]["main"]["ConstraintFiltered"], json!({reason: 1}));
    assert_eq!(cluster.api().get(&format!("/v1/job/{job}/allocations")), json!([]));
}

#[test]
fn a_removed_node_gets_no_new_work_while_its_own_moves_or_finishes() {
    let mut cluster = cluster(1);
    let (api, old) = (cluster.api(), id_of(&cluster, "agent-1"));
    let script = format!("until [ -e {:?} ]; do sleep 0.05; done", cluster.path("gate"));
    cluster.submit(&shell_job("report", "batch", &script, "", SMALL));
    cluster.submit(&witness(&cluster, "web", "service", "", SMALL));
    let first = await_starts(&cluster, "web.main[0]", 1)[0];
    cluster.await_allocs("report", "running", 1);

    let removed = remove(&cluster, "agent-1?reason=bad%20disk");
    assert_eq!(pick(&removed, STANDING), json!(["removed", "removed", "ineligible"]));
    assert_passed_over(&cluster, "late", "node was removed");
    let strategy = node(&cluster, &old)["DrainStrategy"].take();
    assert_eq!(
        pick(&strategy, &["Purpose", "Reason", "Deadline"]),
        json!(["removal", "bad disk", 3_600_000_000_000u64])
    );

    let new = cluster.add_agent("agent-2", "");
    await_starts(&cluster, "web.main[0]", 2);
    let moved = cluster.await_allocs("web", "complete", 1).remove(0);
    assert!(moved["DesiredTransition"]["Migrate"] == true && !is_alive(first), "{moved}");
    assert_eq!(cluster.await_allocs("web", "running", 1)[0]["NodeID"], new.as_str());
    let waiting = node(&cluster, &old)["DrainStrategy"]["Waiting"].take();
    assert_eq!(pick(&waiting[0], &["Name", "Reason"]), json!(["report.main[0]", "finishing"]), "{waiting}");
    assert_eq!(api.list("/v1/nodes").len(), 2);

    cluster.write("gate", "");
    assert_eq!(cluster.await_allocs("report", "complete", 1)[0]["Ending"], "succeeded");
    assert_eq!(column(&api.list("/v1/nodes"), "ID"), json!([new]));
    wait_until("the drain to end", || node(&cluster, &old)["LastDrain"]["Status"] == "complete");

    let event = cluster.events_of_type("NodeRemoved").remove(0);
    let tombstone = json!({"By": event["actor"], "At": event["time"], "Reason": "bad disk"});
    assert_eq!(column(&api.list("/v1/nodes?removed=true"), "Removal"), json!([tombstone]));
    assert_eq!(remove(&cluster, &format!("{old}?reason=again"))["Removal"], tombstone);
}

#[test]
fn batch_work_on_a_removed_node_is_stopped_at_the_deadline_or_at_once_with_force() {
    for (terms, least) in [("deadline=2s", 2_000_000_000), ("deadline=1h&force=true", 0)] {
        let cluster = cluster(1);
        cluster.submit(&witness(&cluster, "long", "batch", "", SMALL));
        let pid = await_starts(&cluster, "long.main[0]", 1)[0];
        remove(&cluster, &format!("agent-1?{terms}"));
        assert_eq!(cluster.await_allocs("long", "complete", 1)[0]["Ending"], "stopped");
        assert!(!is_alive(pid));
        let time = |kind| text(&cluster.events_of_type(kind)[0]["time"]).parse::<jiff::Timestamp>().unwrap();
        assert!(time("AllocStopRequested").duration_since(time("NodeRemoved")).as_nanos() >= least, "{terms}");
    }
}

#[test]
fn a_tombstone_outlasts_restarts_a_purge_and_gc_until_the_node_is_readmitted() {
    let mut cluster = cluster(1);
    let (api, id) = (cluster.api(), id_of(&cluster, "agent-1"));
    let tombstone = remove(&cluster, "agent-1?reason=retired")["Removal"].take();
    put(&cluster, &format!("/v1/node/{id}/purge"), Value::Null);
    collect(&cluster);

    for service in SERVICES.iter().chain(&["agent-1"]) {
        cluster.kill(service);
    }
    SERVICES.iter().for_each(|service| cluster.start(service));
    SERVICES.iter().for_each(|service| cluster.await_health(service, "active"));
    cluster.configure_agent("agent-1", "datacenter = \"again\"");
    cluster.start("agent-1");
    wait_until("the agent to register", || node(&cluster, &id)["Datacenter"] == "again");
    collect(&cluster);
    assert_eq!(pick(&node(&cluster, &id), &["Status", "Removal"]), json!(["removed", tombstone]));
    assert_eq!(api.get("/v1/nodes"), json!([]));
    assert_passed_over(&cluster, "web", "node was removed");
    let refused = api.send("PUT", &format!("/v1/node/{id}/eligibility"), r#"{"Eligibility": "eligible"}"#);
    assert!(refused.status == 409 && refused.body.contains("readmit it first"), "{refused:?}");

    for target in ["agent-1", &id] {
        let back = api.send("POST", &format!("/v1/nodes/{target}"), "").json();
        assert_eq!(
            pick(&back, &["Membership", "SchedulingEligibility", "Removal"]),
            json!(["member", "eligible", null])
        );
    }
    cluster.await_allocs("web", "running", 1);
    assert_eq!(api.get("/v1/nodes?removed=true"), json!([]));
}

#[test]
fn readmission_restores_the_eligibility_from_before_and_ends_the_drain() {
    let cluster = cluster(1);
    let id = id_of(&cluster, "agent-1");
    cluster.submit(&witness(&cluster, "long", "batch", "", SMALL));
    let pid = await_starts(&cluster, "long.main[0]", 1)[0];
    for eligibility in ["eligible", "ineligible"] {
        put(&cluster, &format!("/v1/node/{id}/eligibility"), json!({"Eligibility": eligibility}));
        assert_eq!(remove(&cluster, &id)["Scheduling"], "draining");
        let back = put(&cluster, &format!("/v1/nodes/{id}"), json!({}));
        assert_eq!(pick(&back, STANDING), json!(["ready", "member", eligibility]));
        assert_eq!(back["LastDrain"]["Status"], "canceled");
    }
    assert!(is_alive(pid));
}

#[test]
fn a_name_must_belong_to_exactly_one_node() {
    let mut cluster = cluster(1);
    cluster.write("agent-2.hcl", format!("name = \"agent-1\"\ndata_dir = {:?}", cluster.path("agent-2")));
    cluster.start("agent-2");
    let api = cluster.api();
    let nodes = wait_for("the namesake", || Some(api.list("/v1/nodes")).filter(|nodes| nodes.len() == 2));
    for method in ["DELETE", "POST"] {
        let shared = api.send(method, "/v1/nodes/agent-1", "");
        assert!(shared.status == 409 && nodes.iter().all(|it| shared.body.contains(text(&it["ID"]))), "{shared:?}");
        assert_eq!(api.send(method, &format!("/v1/nodes/{}", &text(&nodes[0]["ID"])[..8]), "").status, 404);
    }
    assert_eq!(api.send("DELETE", &format!("/v1/nodes/{}?deadline=soon", text(&nodes[0]["ID"])), "").status, 400);
    let with_body = api.send("DELETE", &format!("/v1/nodes/{}", text(&nodes[0]["ID"])), r#"{"Force": true}"#);
    assert!(with_body.status == 400 && with_body.body.contains("Force"), "{with_body:?}");
    assert_eq!(api.get("/v1/nodes?removed=true"), json!([]));
}

#[test]
fn a_down_node_keeps_its_metadata_and_eligibility_until_it_is_purged() {
    let mut cluster = cluster(1);
    let (api, id) = (cluster.api(), id_of(&cluster, "agent-1"));
    put(&cluster, "/v1/client/metadata", json!({"NodeID": id, "Meta": {"rack": "r1"}}));
    put(&cluster, &format!("/v1/node/{id}/eligibility"), json!({"Eligibility": "ineligible"}));
    let assert_shows = |cluster: &Cluster, status, eligibility, meta: Value| {
        cluster.await_node("agent-1", status);
        let shown = node(cluster, &id);
        assert_eq!((pick(&shown, STANDING), &shown["Meta"]), (json!([status, "member", eligibility]), &meta));
    };
    cluster.kill("agent-1");
    assert_shows(&cluster, "down", "ineligible", json!({"rack": "r1"}));
    cluster.start("agent-1");
    assert_shows(&cluster, "ready", "ineligible", json!({"rack": "r1"}));

    cluster.kill("agent-1");
    let purged = put(&cluster, &format!("/v1/node/{id}/purge"), Value::Null)["NodeModifyIndex"].as_u64().unwrap();
    let (one, list) = (api.send("GET", &format!("/v1/node/{id}"), ""), api.send("GET", "/v1/nodes", ""));
    assert_eq!((one.status, one.index(), list.index(), list.json()), (404, purged, purged, json!([])));
    cluster.start("agent-1");
    assert_shows(&cluster, "ready", "eligible", json!({}));
}

#[test]
fn an_outside_verdict_holds_a_node_down_whatever_its_heartbeats_say() {
    let mut cluster = cluster(1);
    let path = format!("/v1/node/{}/health", id_of(&cluster, "agent-1"));
    assert_eq!(cluster.api().send("PUT", &path, r#"{"Reason": "no verdict"}"#).status, 400);
    cluster.submit(&witness(&cluster, "old", "service", "", SMALL));
    cluster.await_allocs("old", "running", 1);

    let held = put(&cluster, &path, json!({"Healthy": false, "Reason": "ECC errors"}));
    assert_eq!(pick(&held, &["Status", "StatusDescription", "HeldDown"]), json!(["down", "ECC errors", true]));
    assert_passed_over(&cluster, "new", "node is down");
    let other = cluster.add_agent("agent-2", "");
    await_starts(&cluster, "old.main[0]", 2);
    assert_eq!(cluster.await_allocs("new", "running", 1)[0]["NodeID"], other.as_str());
    // By the time another node is missed, the held one has sent several heartbeats.
    cluster.kill("agent-2");
    cluster.await_node("agent-2", "down");
    collect(&cluster);
    assert_eq!(column(&cluster.api().list("/v1/nodes"), "Status"), json!(["down"]));

    assert_eq!(put(&cluster, &path, json!({"Healthy": true}))["HeldDown"], false);
    assert_eq!(cluster.await_node("agent-1", "ready")["SchedulingEligibility"], "eligible");
}

#[test]
fn the_tasks_of_a_vanished_and_removed_node_end_and_are_collected() {
    let mut cluster = cluster(1);
    let (api, id) = (cluster.api(), id_of(&cluster, "agent-1"));
    cluster.submit(&witness(&cluster, "web", "service", "count = 2", SMALL));
    let alloc = cluster.await_allocs("web", "running", 2).remove(0);
    cluster.kill("agent-1");
    remove(&cluster, "agent-1");
    api.send("DELETE", "/v1/job/web", "").json();

    cluster.await_allocs("web", "lost", 2);
    let tally = api.get("/v1/job/web/summary")["Summary"]["main"].take();
    assert_eq!(pick(&tally, &["Running", "Starting", "Lost"]), json!([0, 0, 2]));
    wait_until("the scheduler to finish", || {
        api.list("/v1/evaluations").iter().all(|eval| eval["Status"] != "pending" && eval["Status"] != "blocked")
    });
    assert_eq!((api.get("/v1/nodes"), api.get("/v1/job/web")["Status"].take()), (json!([]), json!("dead")));

    let (of_node, one) = (format!("node/{id}/allocations"), format!("allocation/{}", text(&alloc["ID"])));
    let paths = ["jobs", "allocations", "evaluations", "job/web", "job/web/allocations", &of_node, &one];
    thread::scope(|scope| {
        let waiting = paths.map(|path| {
            let (api, mut index) = (&api, api.send("GET", &format!("/v1/{path}"), "").index());
            // Things may go in several steps, and each must raise the index.
            scope.spawn(move || {
                loop {
                    let answer = api.send("GET", &format!("/v1/{path}?index={index}"), "");
                    assert!(answer.index() > index, "{path}");
                    index = answer.index();
                    if answer.status == 404 || answer.json() == json!([]) {
                        return;
                    }
                }
            })
        });
        collect(&cluster);
        assert_eq!(api.get("/v1/allocations"), json!([]));
        waiting.into_iter().for_each(|waiting| waiting.join().unwrap());
    });
    assert_eq!(node(&cluster, &id)["Status"], "removed");
}
