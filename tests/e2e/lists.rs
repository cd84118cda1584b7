//! Filters, paging, search and evaluations on request, from the API and from both command lines.

use drayman_harness::{Api, shell_job, wait_until};
use serde_json::{Value, json};

use crate::{
    cluster,
    nomad_cli::{assert_says, nomad},
};

/// One field of each row, from pages of two.
fn paged(api: &Api, path: &str, field: &str) -> Vec<Value> {
    let (mut rows, mut token) = (Vec::new(), String::new());
    loop {
        let page = api.send("GET", &format!("{path}&per_page=2&next_token={token}"), "");
        let next = page.headers.get("x-nomad-nexttoken").map(|token| token.to_str().unwrap().to_owned());
        let found = page.json().as_array().unwrap().clone();
        assert!(found.len() == 2 || next.is_none(), "{found:?}");
        rows.extend(found.iter().map(|row| row[field].clone()));
        let Some(next) = next else { return rows };
        token = next;
    }
}

#[test]
fn lists_are_filtered_reversed_paged_and_searched() {
    let cluster = cluster(1);
    let api = cluster.api();
    for (id, team) in [("e", "red"), ("b", "blue"), ("web", "red"), ("a", "red"), ("d", "blue"), ("c", "red")] {
        cluster.submit(&shell_job(id, "batch", "true", &format!("count = 0\nmeta {{ team = {team:?} }}"), ""));
    }
    let red = "filter=TaskGroups.0.Meta.team%3D%3Dred";
    assert_eq!(paged(&api, &format!("/v1/jobs?{red}"), "ID"), ["a", "c", "e", "web"]);
    assert_eq!(paged(&api, &format!("/v1/jobs?{red}&reverse=true"), "ID"), ["c", "a", "web", "e"]);
    assert_eq!(paged(&api, "/v1/evaluations?reverse=true", "JobID"), ["c", "d", "a", "web", "b", "e"]);
    assert_eq!(api.get("/v1/evaluations/count?filter=JobID!%3Dweb"), json!({"Count": 5}));
    let wrong = api.send("GET", "/v1/nodes?filter=Nmae%3D%3Dx", "");
    assert!(wrong.status == 400 && wrong.body.contains("did you mean \"Name\""), "{wrong:?}");

    let linux = r#"Attributes["kernel.name"] == "linux""#;
    assert_says(&nomad(&cluster, &["node", "status", "-filter", linux]), &["agent-1"]);
    let listed = nomad(&cluster, &["eval", "list", "-filter", "JobID == web"]);
    assert_eq!(listed.matches("job-register").count(), 1, "{listed}");
    let eval =
        cluster.drayman(&["eval", "list", "--job", "web", "--json"]).json()[0]["ID"].as_str().unwrap().to_owned();
    assert_says(&nomad(&cluster, &["status", &eval[..8]]), &["Job ID = web"]);
    assert_says(&nomad(&cluster, &["status", "web"]), &["Type = batch"]);
    assert_says(&cluster.drayman(&["eval", "status", &eval[..8]]).ok(), &["web", "job-register", "complete"]);
    assert_eq!(cluster.drayman(&["search", "we", "--json"]).json()["Matches"]["jobs"], json!(["web"]));
    let fuzzy = api.send("PUT", "/v1/search/fuzzy", r#"{"Text": "GENT-", "Context": "all"}"#).json();
    assert_eq!(fuzzy["Matches"]["nodes"][0]["ID"], "agent-1");

    assert_says(&nomad(&cluster, &["operator", "raft", "list-peers"]), &[&cluster.http_address().to_string()]);
    assert_says(&nomad(&cluster, &["agent-info"]), &["drayman", "index = "]);
    assert_says(&nomad(&cluster, &["server", "members"]), &["alive", "global"]);
    assert_says(&nomad(&cluster, &["operator", "api", "/v1/regions"]), &["global"]);
    assert_eq!(cluster.drayman(&["api", "/v1/regions"]).json(), json!(["global"]));
    assert_eq!(api.send("PUT", "/v1/agent/join?address=absent", "").json()["num_joined"], 0);
    assert_says(&api.send("PUT", "/v1/agent/force-leave?node=absent", "").body, &["nothing was done"]);
    assert!(api.get("/v1/client/stats")["Memory"]["Total"].as_u64() > Some(0), "the only node needs no name");
    let metrics = api.get("/v1/metrics");
    let is_listing = |it: &&Value| it["Labels"]["route"] == "/v1/evaluations/count";
    let counted = |kind: &str| metrics[kind].as_array().unwrap().iter().find(is_listing).unwrap()["Count"].clone();
    assert_eq!([counted("Counters"), counted("Samples")], [1, 1]);
}

#[test]
fn an_evaluation_on_request_retries_failed_work_only_if_forced() {
    let cluster = cluster(1);
    let never = "restart { attempts = 0 }\nreschedule {\nattempts = 0\nunlimited = false\n}";
    let source = shell_job("flop", "batch", "exit 1", never, "");
    cluster.submit(&source);
    wait_until("the verdict", || cluster.events_of_type("AllocRescheduleDenied").len() == 1);
    assert_says(&nomad(&cluster, &["job", "eval", "flop"]), &["finished with status \"complete\""]);
    assert_eq!(cluster.events_of_type("AllocPlaced").len(), 1);

    assert_says(&nomad(&cluster, &["job", "eval", "-force-reschedule", "flop"]), &["created"]);
    cluster.await_allocs("flop", "failed", 2);
    cluster.drayman(&["job", "eval", "--force-reschedule", "flop"]).ok();
    cluster.await_allocs("flop", "failed", 3);
    assert_eq!(cluster.drayman(&["job", "allocs", "flop"]).ok().matches("failed").count(), 3);
    assert_eq!(cluster.drayman(&["job", "inspect", "--hcl", "fl"]).ok(), source);
    cluster.submit(&cluster.drayman(&["job", "inspect", "flop"]).ok());
    assert_eq!(cluster.events_of_type("JobRegistered").len(), 1);
}
