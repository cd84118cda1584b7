//! Rollouts, versions and scaling, through both command lines.

use drayman_harness::{Api, Cluster, is_alive, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{
    api::pick,
    cli::{assert_exits, assert_has, await_output, begin, drayman, json_lines},
    cluster,
    exec::NO_RETRY,
    nomad_cli::{assert_says, nomad},
    workload::{SMALL, starts, witness},
};

/// Writes `web.hcl`. Each `build` restarts the tasks.
fn write_web(cluster: &Cluster, build: &str, group: &str, update: &str) -> String {
    let group = format!("{group}\nupdate {{\n min_healthy_time = \"200ms\"\n {update}\n}}");
    let source = witness(cluster, "web", "service", &group, &format!("{SMALL}\nenv {{\n BUILD = {build:?}\n}}"));
    cluster.write("web.hcl", &source);
    source
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[track_caller]
fn await_deployment(cluster: &Cluster, job: &str, version: u64, holds: impl Fn(&Value) -> bool) -> Value {
    wait_for(&format!("the deployment of version {version}"), || {
        let all = cluster.api().list(&format!("/v1/job/{job}/deployments"));
        all.into_iter().find(|it| it["JobVersion"] == version && holds(it))
    })
}

fn succeeded(deployment: &Value) -> bool {
    deployment["Status"] == "successful"
}

/// The versions that run, once there are that many allocations.
fn versions(cluster: &Cluster, job: &str, count: usize) -> Vec<u64> {
    cluster.await_allocs(job, "running", count).iter().map(|alloc| alloc["JobVersion"].as_u64().unwrap()).collect()
}

/// One letter for each event of these types from `from` on.
fn course(cluster: &Cluster, from: &Value, letters: &[(&str, char)]) -> String {
    let events = cluster.events().into_iter().filter(|event| event["index"].as_u64() >= from.as_u64());
    events.filter_map(|event| Some(letters.iter().find(|(kind, _)| event["type"] == *kind)?.1)).collect()
}

const PACE: &[(&str, char)] = &[("AllocStopRequested", 's'), ("AllocPlaced", 'p'), ("AllocHealthy", 'h')];

#[test]
fn the_stock_cli_rolls_out_promotes_reverts_scales_and_starts() {
    let cluster = cluster(1);
    let (api, group) = (cluster.api(), "count = 2\nscaling {\n min = 1\n max = 3\n}");
    write_web(&cluster, "a", group, "");
    assert_says(
        &nomad(&cluster, &["job", "run", "web.hcl"]),
        &["Monitoring deployment", "Deployment completed successfully"],
    );
    write_web(&cluster, "b", group, "");
    assert_says(
        &nomad(&cluster, &["job", "run", "web.hcl"]),
        &["Job Version = 1", "Status = successful", "main 2 2 2 0"],
    );
    let rolled = api.get("/v1/job/web/deployment");
    assert_eq!(course(&cluster, &rolled["CreateIndex"], PACE), "sphsph");

    write_web(&cluster, "c", group, "canary = 1");
    let run = cluster.begin(cluster.nomad_command(&["job", "run", "web.hcl"]));
    let trial = await_deployment(&cluster, "web", 2, |it| it["TaskGroups"]["main"]["HealthyAllocs"] == 1);
    let (id, canary) = (text(&trial["ID"]), text(&trial["TaskGroups"]["main"]["PlacedCanaries"][0]));
    assert_eq!(versions(&cluster, "web", 3), [1, 1, 2]);
    assert_says(&nomad(&cluster, &["job", "status", "web"]), &["Latest Deployment", "requires manual promotion"]);
    assert_says(
        &nomad(&cluster, &["alloc", "status", canary]),
        &["Deployment Health = healthy", "Canary = true", &id[..8]],
    );
    assert_says(&nomad(&cluster, &["status", &id[..8]]), &["Job ID = web", "Status = running"]);
    assert_eq!(api.list(&format!("/v1/deployment/allocations/{id}"))[0]["ID"], canary);
    assert_says(&cluster.nomad(&["job", "scale", "web", "3"]).stderr, &["blocked due to active deployment"]);
    nomad(&cluster, &["deployment", "pause", &id[..8]]);
    assert_says(&nomad(&cluster, &["deployment", "list"]), &["web 2 paused", "web 1 successful"]);
    nomad(&cluster, &["deployment", "resume", "-detach", &id[..8]]);
    assert_says(&nomad(&cluster, &["deployment", "promote", &id[..8]]), &["Status = successful"]);
    assert_has(&run.wait().ok(), &["Deployment completed successfully"]);
    assert_eq!(versions(&cluster, "web", 2), [2, 2]);
    assert_says(&cluster.nomad(&["deployment", "promote", id]).stderr, &["can't promote terminal deployment"]);

    assert_says(&nomad(&cluster, &["job", "revert", "web", "0"]), &["Job Version = 3", "Status = successful"]);
    assert_says(&nomad(&cluster, &["job", "inspect", "-hcl", "web"]), &["BUILD = \"a\""]);
    let before = starts(&cluster);
    assert_says(&nomad(&cluster, &["job", "scale", "web", "3"]), &["Status = successful"]);
    assert_eq!((versions(&cluster, "web", 3), &starts(&cluster)["web.main[0]"]), (vec![4; 3], &before["web.main[0]"]));
    assert_says(&cluster.nomad(&["job", "scale", "web", "4"]).stderr, &["from 1 to 3"]);
    assert_says(&nomad(&cluster, &["job", "scaling-events", "web"]), &["main 3 2"]);
    let policy = api.list("/v1/scaling/policies?job=web").remove(0);
    assert_says(&nomad(&cluster, &["scaling", "policy", "list"]), &["true horizontal", "Group:main"]);
    assert_says(&nomad(&cluster, &["scaling", "policy", "info", &text(&policy["ID"])[..8]]), &["Min = 1", "Max = 3"]);
    write_web(&cluster, "a", group, "");
    nomad(&cluster, &["job", "run", "-preserve-counts", "web.hcl"]);
    assert_eq!(pick(&api.get("/v1/job/web"), &["Version", "Stable"]), json!([4, true]));

    nomad(&cluster, &["job", "stop", "web"]);
    cluster.await_allocs("web", "running", 0);
    assert_says(&nomad(&cluster, &["job", "start", "web"]), &["Job Version = 6", "Status = successful"]);
    assert_says(
        &nomad(&cluster, &["job", "history", "web"]),
        &["Version = 6\nStable = true", "Version = 5\nStable = false"],
    );
    assert_says(&nomad(&cluster, &["job", "deployments", "web"]), &["web 6 successful", "web 0 successful"]);
    nomad(&cluster, &["system", "gc"]);
    assert_eq!(api.list("/v1/deployments").len(), 1);
}

#[test]
fn a_canary_that_can_never_start_fails_by_the_progress_deadline_and_the_old_replicas_are_untouched() {
    let cluster = cluster(1);
    let update = "canary = 1\n auto_revert = true";
    write_web(&cluster, "a", "count = 2", update);
    drayman(&cluster, "job run --wait web.hcl").ok();
    let old = starts(&cluster);

    let hasty = format!("{update}\n healthy_deadline = \"1s\"\n progress_deadline = \"2s\"");
    cluster.write("web.hcl", write_web(&cluster, "a", "count = 2", &hasty).replace("/bin/sh", "/no/such/program"));
    let run = cluster.nomad(&["job", "run", "web.hcl"]);
    assert_eq!(run.code, Some(1), "{run:?}");
    assert_has(&run.stdout, &["Failed due to progress deadline - rolling back to job version 0", "Job Version = 2"]);

    await_deployment(&cluster, "web", 2, succeeded);
    assert_eq!((versions(&cluster, "web", 2), starts(&cluster)), (vec![2, 2], old.clone()));
    assert!(old.values().flatten().all(|pid| is_alive(*pid)));
    let failed = await_deployment(&cluster, "web", 1, |it| it["Status"] == "failed");
    let canary = text(&failed["TaskGroups"]["main"]["PlacedCanaries"][0]);
    wait_until("the canary to end", || !cluster.api().get(&format!("/v1/allocation/{canary}"))["Ending"].is_null());
    assert_has(
        &drayman(&cluster, "why web").ok(),
        &["went back to version 0", "made no progress by its progress_deadline"],
    );
    assert_has(&drayman(&cluster, &format!("why {canary}")).ok(), &["could not start", "was placed as a canary"]);
}

#[test]
fn why_names_the_check_that_failed_a_deployment_and_replay_shows_how_it_went() {
    let mut cluster = cluster(1);
    let check = |name: &str, script: &str, on_update: &str| {
        let program =
            format!("command = \"/bin/sh\"\nargs = [\"-c\", {script:?}]\ninterval = \"1s\"\ntimeout = \"20s\"");
        format!("check {{\nname = {name:?}\ntype = \"script\"\n{program}\non_update = {on_update:?}\n}}\n")
    };
    let checks = check("ready", "echo no database; exit 2", "require_healthy") + &check("spare", "exit 2", "ignore");
    let service = format!("service {{\nname = \"web\"\n{checks}}}\n{SMALL}");
    let update = "update {\nhealthy_deadline = \"1h\"\nprogress_deadline = \"0\"\n}\n".to_owned() + NO_RETRY;
    cluster.submit(&witness(&cluster, "web", "service", &update, &service));
    wait_until("both checks to fail", || cluster.events_of_type("ServiceCheckChanged").len() == 2);
    let alloc = cluster.await_allocs("web", "running", 1).remove(0);
    let before = cluster.events().len();
    // The task's failure, unlike a deadline, takes no time.
    drayman(&cluster, &format!("alloc signal -s SIGKILL {}", text(&alloc["ID"]))).ok();
    await_deployment(&cluster, "web", 0, |it| it["Status"] == "failed");
    let why = drayman(&cluster, "why web").ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(&why, &["the check \"ready\" of service web was critical in allocation", "no database"]);

    drayman(&cluster, "var put nomad/jobs/web password=hunter2").ok();
    let written = cluster.events_of_type("VariableWritten")[0]["index"].clone();
    drayman(&cluster, "var put --force nomad/jobs/web password=hunter3").ok();
    ["heartbeater", "scheduler", "gc", "agent-1"].into_iter().for_each(|name| cluster.kill(name));
    let replay = |flags: &str| drayman(&cluster, &format!("replay {flags}")).ok();
    assert_has(
        &replay(&format!("--from 0 --to {before}")),
        &["+ deployment", "+ service web of allocation", "Health: critical"],
    );
    assert_has(
        &replay(&format!("--job web --from {before}")),
        &["Status: running -> failed", "- service web of allocation"],
    );
    assert_has(
        &replay(&format!("--from {written}")),
        &["~ variable nomad/jobs/web", &format!("ModifyIndex: {written} -> ")],
    );
    let steps = replay("--step --verbose");
    assert_has(&steps, &["Checks.ready.Status: pending -> critical", "TaskGroups.main.PlacedAllocs: 0 -> 1"]);
    assert!(!steps.contains("hunter") && !steps.contains("password"), "{steps}");
    // A step looks only where its event can reach, and a difference looks everywhere.
    for (from, step) in json_lines(&replay("--step --json")).iter().enumerate() {
        let difference = cluster.api().get(&format!("/v1/drayman/diff?from={from}&to={}", from + 1));
        assert_eq!(step["changes"], difference["changes"], "{}", step["event"]);
    }
}

#[test]
fn our_cli_steers_a_rollout_that_outlives_its_scheduler() {
    let mut cluster = cluster(1);
    let (api, group) = (cluster.api(), "count = 2\nscaling {\n min = 0\n max = 5\n}");
    write_web(&cluster, "a", group, "");
    assert_has(&drayman(&cluster, "job run --wait web.hcl").ok(), &["is running: 2 allocations"]);

    write_web(&cluster, "b", group, "health_check = \"manual\"");
    let run = begin(&cluster, "job run web.hcl");
    let unjudged = || {
        let is_it =
            |it: &Value| it["JobVersion"] == 1 && it["ClientStatus"] == "running" && it["DeploymentStatus"].is_null();
        wait_for("an allocation to judge", || api.list("/v1/job/web/allocations").into_iter().find(is_it))
    };
    let first = unjudged();
    assert_has(&drayman(&cluster, "why web").ok(), &["is under way: group main has 0 of 2 healthy"]);
    drayman(&cluster, "deployment pause web").ok();
    await_output(&run, "is paused");
    drayman(&cluster, &format!("deployment health web --healthy {}", &text(&first["ID"])[..8])).ok();
    cluster.kill("scheduler");
    cluster.start("scheduler");
    cluster.await_health("scheduler", "active");
    assert_has(&drayman(&cluster, "deployment status web").ok(), &["paused", "main 2 0 1 1 0", "web.main[0]"]);
    assert_eq!(versions(&cluster, "web", 2), [0, 1]);
    drayman(&cluster, "deployment resume web").ok();
    drayman(&cluster, &format!("deployment health web --healthy {}", text(&unjudged()["ID"]))).ok();
    assert_has(&run.wait().ok(), &["main has 1 of 2 healthy", "is running: 2 allocations"]);

    assert_has(&drayman(&cluster, "job stable web 1 --unset").ok(), &["is not stable"]);
    write_web(&cluster, "c", group, "canary = 1\n auto_revert = true");
    assert_eq!(drayman(&cluster, "job run --json web.hcl").json()["outcome"], "awaits_promotion");
    let monitor = begin(&cluster, "deployment status --monitor web");
    await_output(&monitor, "healthy canaries");
    assert_exits(&drayman(&cluster, "deployment promote --group nope web"), 1, &["no group \"nope\""]);
    assert_has(&drayman(&cluster, "deployment fail web").ok(), &["goes back to version 0"]);
    assert_exits(&monitor.wait(), 1, &["marked as failed"]);
    drayman(&cluster, "deployment status --monitor web").ok();
    assert_eq!(versions(&cluster, "web", 2), [3, 3]);
    let canary = await_deployment(&cluster, "web", 2, |_| true)["TaskGroups"]["main"]["PlacedCanaries"][0].take();
    assert_has(&drayman(&cluster, &format!("alloc status {}", text(&canary))).ok(), &["healthy canary"]);
    assert_has(
        &drayman(&cluster, &format!("why {}", text(&canary))).ok(),
        &["it is a canary, and its deployment failed"],
    );

    assert_exits(&drayman(&cluster, "job scale web many"), 1, &["\"many\" is not a count"]);
    assert_has(&drayman(&cluster, "job scale --wait --message quiet web main 1").ok(), &["is running: 1 allocation"]);
    assert_has(&drayman(&cluster, "job scaling-events web").ok(), &["main 1 1 1 1 0", "main 2 1", "quiet"]);
    let policy = drayman(&cluster, "scaling policy list --json").json()[0]["ID"].take();
    assert_has(&drayman(&cluster, &format!("scaling policy info {}", text(&policy))).ok(), &["web", "main", "5"]);
    assert_exits(&drayman(&cluster, "job revert web 9"), 1, &["version 9 not found"]);
    assert_has(&drayman(&cluster, "job revert --wait web 0").ok(), &["is running: 2 allocations"]);
    assert_exits(&drayman(&cluster, "job start web"), 1, &["is not stopped"]);
    drayman(&cluster, "job stop web").ok();
    assert_has(&drayman(&cluster, "job start --wait web").ok(), &["is running: 2 allocations"]);
    assert_has(&drayman(&cluster, "job history web").ok(), &["7 true", "6 false", "stopped", "2 false", "main 1"]);
    assert_has(&drayman(&cluster, "job deployments web").ok(), &["web 2 failed"]);
    assert_has(&drayman(&cluster, "deployment list").ok(), &["web 7 successful"]);
    assert_has(&drayman(&cluster, "log --job web").ok(), &["was scaled from 2 to 1", "was placed as a canary"]);
}

#[test]
fn a_request_that_makes_no_sense_is_refused_with_its_cause() {
    let cluster = cluster(0);
    cluster.submit(&shell_job("web", "service", "true", "update {}", ""));
    let id = await_deployment(&cluster, "web", 0, |_| true)["ID"].take();
    let (id, unknown) = (text(&id), "00000000-0000-4000-8000-000000000000");
    let (target, steer) = (json!({"Group": "main"}), |verb| format!("/v1/deployment/{verb}/{id}"));
    for (path, body, status, cause) in [
        (steer("promote"), json!({}), 400, "All"),
        (steer("promote"), json!({"All": true}), 409, "no canaries"),
        (steer("pause"), json!({"DeploymentID": unknown, "Pause": true}), 400, "different deployments"),
        (steer("allocation-health"), json!({"HealthyAllocationIDs": [unknown]}), 404, "not found"),
        (format!("/v1/deployment/fail/{unknown}"), json!({}), 404, "deployment not found"),
        ("/v1/job/web/revert".into(), json!({"JobVersion": 0}), 400, "current version"),
        ("/v1/job/web/revert".into(), json!({"JobVersion": 0, "EnforcePriorVersion": 3}), 409, "enforcing version 3"),
        ("/v1/job/web/stable".into(), json!({"Stable": true}), 400, "JobVersion"),
        ("/v1/job/web/scale".into(), json!({"Count": -1, "Target": target}), 400, "Count"),
        ("/v1/job/web/scale".into(), json!({"Count": 1, "Error": true, "Target": target}), 400, "Error"),
        ("/v1/job/web/scale".into(), json!({"Count": 1, "Target": {"Group": "x"}}), 400, "no group"),
        ("/v1/job/other/scale".into(), json!({"Count": 1, "Target": target}), 404, "not found"),
    ] {
        let answer = cluster.api().send("PUT", &path, &body.to_string());
        assert!(answer.status == status && answer.body.contains(cause), "{path} {body}: {answer:?}");
    }
    // An autoscaler's remark changes nothing, so it needs no turn.
    let remark = json!({"Error": true, "Message": "no metrics", "Target": target}).to_string();
    assert_eq!(cluster.api().send("PUT", "/v1/job/web/scale", &remark).json()["EvalID"], "");
    let events = cluster.api().get("/v1/job/web/scale")["TaskGroups"]["main"]["Events"].take();
    assert_eq!(pick(&events[0], &["Count", "Error", "Message"]), json!([null, true, "no metrics"]));
}

#[test]
fn the_web_example_serves_its_canary_beside_the_old_version_until_it_is_promoted() {
    let (cluster, source) = (cluster(1), include_str!("../../ops/examples/web.nomad.hcl"));
    let greetings = |count| -> Vec<String> {
        let greeting = |alloc: &Value| {
            let alloc = cluster.api().get(&format!("/v1/allocation/{}", text(&alloc["ID"])));
            let port = &alloc["AllocatedResources"]["Shared"]["Ports"][0];
            let server = Api::new(format!("{}:{}", text(&port["HostIP"]), port["Value"]).parse().unwrap());
            wait_for("the page", || server.try_send("GET", "/", &[], "")).body.split(' ').next().unwrap().to_owned()
        };
        cluster.await_allocs("web", "running", count).iter().map(greeting).collect()
    };
    cluster.write("web.hcl", source);
    drayman(&cluster, "job run --wait web.hcl").ok();
    cluster.write("web.hcl", source.replace("\"Hello\"", "\"Ahoy\""));
    assert_has(&drayman(&cluster, "job run web.hcl").ok(), &["drayman deployment promote"]);
    assert_eq!(greetings(3), ["Hello", "Hello", "Ahoy"]);
    assert_has(&drayman(&cluster, "deployment promote web").ok(), &["succeeded"]);
    assert_eq!(greetings(2), ["Ahoy", "Ahoy"]);
}

#[test]
fn the_system_example_is_updated_one_node_at_a_time() {
    let (cluster, source) = (cluster(2), include_str!("../../ops/examples/load.nomad.hcl"));
    cluster.write("load.hcl", source);
    assert_says(&nomad(&cluster, &["job", "run", "load.hcl"]), &["Status = successful", "load 2 2 2 0"]);
    cluster.write("load.hcl", source.replace("\"10\"", "\"20\""));
    assert_has(&drayman(&cluster, "job run load.hcl").ok(), &["is running: 2 allocations"]);
    assert_eq!(course(&cluster, &await_deployment(&cluster, "load", 1, succeeded)["CreateIndex"], PACE), "sphsph");
    let allocs = cluster.await_allocs("load", "running", 2);
    let [first, second] = [0, 1].map(|place| allocs[place]["CreateTime"].as_u64().unwrap());
    assert!(second - first >= 3_000_000_000, "the stagger was not kept");
    assert_has(
        &drayman(&cluster, &format!("alloc logs {}", text(&allocs[0]["ID"]))).ok(),
        &[text(&allocs[0]["NodeName"])],
    );
}
