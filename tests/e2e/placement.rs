//! Plans, preferences, preemption and rebalancing, through both command lines.

use drayman_harness::{Cluster, is_alive, wait_until};
use serde_json::{Value, json};

use crate::{
    cluster,
    nomad_cli::{assert_says, nomad},
    workload::{SMALL, await_starts, witness},
};

const QUICK: &str = "migrate {\n min_healthy_time = \"100ms\"\n }\n update {\n max_parallel = 0\n }\n";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn nodes(allocs: &[Value]) -> Vec<&str> {
    let mut nodes: Vec<_> = allocs.iter().map(|alloc| text(&alloc["NodeName"])).collect();
    nodes.sort_unstable();
    nodes
}

/// Both command lines must exit with `code`, and say all that they have in common.
#[track_caller]
fn plan(cluster: &Cluster, source: &str, code: i32, common: &[&str]) -> [String; 2] {
    cluster.write("job.hcl", source);
    [cluster.nomad(&["job", "plan", "job.hcl"]), cluster.drayman(&["job", "plan", "job.hcl"])].map(|output| {
        let said = format!("{}{}", output.stdout, output.stderr).split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(output.code, Some(code), "{said}");
        assert_says(&said, common);
        said
    })
}

#[test]
fn a_plan_shows_the_difference_and_what_would_follow_and_records_nothing() {
    let cluster = cluster(1);
    let web = |count: u32, task: &str| witness(&cluster, "web", "service", &format!("count = {count}\n{QUICK}"), task);
    let [stock, own] =
        plan(&cluster, &web(2, SMALL), 1, &["+ Job: \"web\"", "(2 create)", "(forces create)", "check-index 0"]);
    assert_says(&stock, &["All tasks successfully allocated"]);
    assert_says(&own, &["Everything fits"]);
    assert!(cluster.events_of_type("JobRegistered").is_empty());

    cluster.submit(&web(2, SMALL));
    cluster.await_allocs("web", "running", 2);
    let index = format!("check-index {}", cluster.api().get("/v1/job/web")["JobModifyIndex"]);
    plan(&cluster, &web(2, SMALL), 0, &["(2 ignore)", &index]);
    plan(&cluster, &web(3, SMALL), 1, &["(1 create, 2 in-place update)", "Count: \"2\" => \"3\" (forces create)"]);
    let picky = format!("{SMALL}\nconstraint {{\n attribute = \"${{attr.kernel.name}}\"\n value = \"linux\"\n }}");
    plan(&cluster, &web(2, &picky), 0, &["(2 in-place update)", "(forces in-place update)", "+ RTarget: \"linux\""]);
    let changed = web(2, &format!("{SMALL}\nenv {{\n MODE = \"new\"\n }}"));
    plan(
        &cluster,
        &changed,
        1,
        &["(2 create/destroy update)", "(forces create/destroy update)", "+ Env[MODE]: \"new\""],
    );
    let [stock, own] =
        plan(&cluster, &web(2, "resources {\n memory = 99999\n }"), 1, &["MemoryMB: \"10\" => \"99999\""]);
    assert_says(&stock, &["failed to place 2 allocations", "Dimension \"memory\" exhausted on 1 nodes"]);
    assert_says(&own, &["cannot place 2 allocations", "memory exhausted"]);
    let cron = "periodic {\n crons = [\"0 0 1 1 * 2099\"]\n }\n type =";
    plan(
        &cluster,
        &witness(&cluster, "cron", "batch", "", SMALL).replacen("type =", cron, 1),
        1,
        &["(1 create)", "2099-01-01"],
    );
    plan(&cluster, &witness(&cluster, "web", "batch", "", SMALL), 255, &["service"]);
    assert_eq!((cluster.events_of_type("JobRegistered").len(), cluster.events_of_type("AllocPlaced").len()), (1, 2));

    cluster.submit(&changed);
    let history = ["job", "history", "-p", "web"];
    for said in [nomad(&cluster, &history), cluster.drayman(&history).ok()] {
        assert_says(&said, &["Task: \"main\"", "Env[MODE]: \"new\""]);
    }
    let against_first = cluster.api().get("/v1/job/web/versions?diffs=true&diff_version=0");
    assert_eq!([0, 1].map(|at| text(&against_first["Diffs"][at]["Type"])), ["Edited", "None"]);
}

#[test]
fn important_work_preempts_once_the_scheduler_is_configured_to_let_it() {
    let mut cluster = cluster(1);
    let job = |cluster: &Cluster, id: &str, priority: u8| {
        let source = witness(cluster, id, "service", QUICK, "resources {\n memory = 5000\n }");
        source.replacen("type =", &format!("priority = {priority}\n type ="), 1)
    };
    cluster.submit(&job(&cluster, "low", 20));
    let (victim, pid) =
        (cluster.await_allocs("low", "running", 1).remove(0), await_starts(&cluster, "low.main[0]", 1)[0]);
    let (high, short) = (job(&cluster, "high", 80), &text(&victim["ID"])[..8]);
    plan(&cluster, &high, 1, &["exhausted"]);

    nomad(&cluster, &["operator", "scheduler", "set-config", "-preempt-service-scheduler=true"]);
    let set = cluster.drayman(&["operator", "scheduler", "set-config", "-preempt-batch-scheduler=true"]).ok();
    assert_eq!(set.matches("= true").count(), 3, "{set}");
    let shown = nomad(&cluster, &["operator", "scheduler", "get-config"]);
    assert_says(&shown, &["Preemption Service Scheduler = true", "Preemption Batch Scheduler = true"]);
    let put = |query: &str, body: Value| {
        cluster.api().send("PUT", &format!("/v1/operator/scheduler/configuration{query}"), &body.to_string())
    };
    assert_eq!(put("?cas=1", json!({})).json()["Updated"], false);
    for (body, name) in
        [(json!({"SchedulerAlgorithm": "spread"}), "spread"), (json!({"PauseEvalBroker": true}), "Pause")]
    {
        let refused = put("", body);
        assert!(refused.status == 400 && refused.body.contains(name), "{refused:?}");
    }

    plan(&cluster, &high, 1, &["Preempt", short]);
    nomad(&cluster, &["job", "run", "job.hcl"]);
    let successor = cluster.await_allocs("high", "running", 1).remove(0);
    let ended = cluster.api().get(&format!("/v1/allocation/{}", text(&victim["ID"])));
    assert!(!is_alive(pid));
    assert_eq!((text(&ended["DesiredStatus"]), &ended["PreemptedByAllocation"]), ("evict", &successor["ID"]));
    assert_eq!(successor["PreemptedAllocations"], json!([victim["ID"]]));
    assert_says(&cluster.drayman(&["why", short]).ok(), &["was preempted on agent-1 for job high, of priority 80"]);
    assert_says(&cluster.drayman(&["audit"]).ok(), &["preempted for job high"]);

    cluster.add_agent("agent-2", "");
    assert_eq!(nodes(&cluster.await_allocs("low", "running", 1)), ["agent-2"]);
}

#[test]
fn a_rebalance_moves_only_what_no_longer_meets_its_constraints_or_its_spread() {
    let mut cluster = cluster(0);
    let meta = |rack: &str| format!("client {{\n meta {{\n role = \"edge\"\n rack = \"{rack}\"\n }}\n }}");
    cluster.add_agent("agent-a", &meta("r1"));
    cluster.add_agent("agent-b", &meta("r1"));
    let submit = |cluster: &Cluster, id: &str, block: &str, rule: &str| {
        cluster.submit(&witness(cluster, id, "service", &format!("count = 2\n{QUICK}{block} {{\n{rule}\n}}"), SMALL));
        cluster.await_allocs(id, "running", 2)
    };
    let edge = submit(&cluster, "edge", "constraint", "attribute = \"${meta.role}\"\n value = \"edge\"");
    assert_eq!(nodes(&edge), ["agent-a", "agent-b"]);
    let [on_a, on_b] = ["agent-a", "agent-b"].map(|node| edge.iter().find(|alloc| alloc["NodeName"] == node).unwrap());
    submit(&cluster, "wide", "spread", "attribute = \"${meta.rack}\"");
    cluster.add_agent("agent-c", &meta("r2"));
    let fond = submit(&cluster, "fond", "affinity", "attribute = \"${meta.rack}\"\n value = \"r2\"");
    assert_eq!(nodes(&fond), ["agent-c", "agent-c"]);

    cluster.drayman(&["node", "meta", "apply", "agent-a", "role=core"]).ok();
    let short = &text(&on_a["ID"])[..8];
    assert_says(&cluster.drayman(&["job", "status", "edge"]).ok(), &["Violations", "${meta.role} = edge"]);
    let dry = cluster.drayman(&["job", "rebalance", "--dry-run", "edge"]).ok();
    assert_says(&dry, &[short, "agent-c", "${meta.role} = edge", "1 allocation would move"]);
    assert!(cluster.events_of_type("JobRebalanceStarted").is_empty());

    assert_says(&cluster.drayman(&["job", "rebalance", "edge"]).ok(), &["has moved from agent-a to agent-c"]);
    let after = cluster.await_allocs("edge", "running", 2);
    assert_eq!(nodes(&after), ["agent-b", "agent-c"]);
    assert!(after.iter().any(|alloc| alloc["ID"] == on_b["ID"]));
    assert_says(
        &cluster.drayman(&["why", short]).ok(),
        &["rebalanced its job, and it no longer met: ${meta.role} = edge"],
    );
    assert_says(
        &cluster.drayman(&["job", "rebalance", "edge"]).ok(),
        &["No allocation of job \"edge\" is out of place"],
    );

    assert_says(&cluster.drayman(&["job", "rebalance", "--detach", "wide"]).ok(), &["spread over ${meta.rack}"]);
    wait_until("the rebalance to end", || cluster.api().get("/v1/job/wide/rebalance")["Left"] == 0);
    assert_eq!(nodes(&cluster.await_allocs("wide", "running", 2))[1], "agent-c");

    for node in ["agent-b", "agent-c"] {
        cluster.drayman(&["node", "meta", "apply", node, "role=core"]).ok();
    }
    let stuck = cluster.drayman(&["job", "rebalance", "edge"]);
    assert_eq!((stuck.code, stuck.stdout.matches("(fits nowhere)").count()), (Some(2), 2), "{}", stuck.stdout);
}
