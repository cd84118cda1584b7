//! The HTTP API, where a client could be misled without noticing.

use std::{
    io::{BufRead, BufReader, Read},
    net::TcpListener,
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_harness::{Api, Cluster, Sandbox, docker::docker_job, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{DRAYMAN, cluster};

fn job(api: &Api, id: &str, kind: &str, script: &str) -> Value {
    let request = json!({"JobHCL": shell_job(id, kind, script, "", ""), "Canonicalize": true});
    api.send("POST", "/v1/jobs/parse", &request.to_string()).json()
}

fn register(api: &Api, id: &str, kind: &str, script: &str) -> Value {
    api.send("POST", "/v1/jobs", &json!({"Job": job(api, id, kind, script)}).to_string()).json()
}

/// Registers a job, and waits until the scheduler has done with it.
fn settle(api: &Api, id: &str) {
    let eval = format!("/v1/evaluation/{}", text(&register(api, id, "batch", "true")["EvalID"]));
    wait_until("the evaluation to conclude", || api.get(&eval)["Status"] == "complete");
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn pick(object: &Value, names: &[&str]) -> Value {
    names.iter().map(|name| object[name].clone()).collect()
}

pub fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}

/// The body of an answer that is still being sent.
fn open(cluster: &Cluster, path: &str) -> impl BufRead + use<> {
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(std::time::Duration::from_secs(60)));
    let response = ureq::Agent::from(config.build()).get(format!("http://{}{path}", cluster.http_address())).call();
    BufReader::new(response.unwrap().into_body().into_reader())
}

#[test]
fn a_blocking_query_answers_only_for_its_own_result() {
    let cluster = cluster(0);
    let api = cluster.api();
    let missing = api.send("GET", "/v1/job/mine", "");
    assert_eq!((missing.status, missing.body.as_str(), missing.index()), (404, "job not found", 1));
    assert_eq!(missing.headers["x-nomad-knownleader"], "true");
    assert_eq!(missing.headers["x-nomad-lastcontact"], "0");

    settle(&api, "mine");
    for path in ["/v1/job/mine?", "/v1/jobs?prefix=mi&"] {
        let index = api.send("GET", path, "").index();
        let timed_out = api.send("GET", &format!("{path}index={}&wait=20ms", index + 1000), "");
        assert_eq!((timed_out.status, timed_out.index()), (200, index));
    }

    let index = api.send("GET", "/v1/job/mine", "").index();
    thread::scope(|scope| {
        let waiting = ["/v1/job/mine?", "/v1/jobs?prefix=mi&"].map(|path| {
            let api = &api;
            scope.spawn(move || api.send("GET", &format!("{path}index={index}&stale="), ""))
        });
        settle(&api, "other");
        assert_eq!(api.send("GET", "/v1/job/mine", "").index(), index);
        let purged = api.send("DELETE", "/v1/job/mine?purge=true", "").json()["JobModifyIndex"].as_u64().unwrap();
        let [one, list] = waiting.map(|waiting| waiting.join().unwrap());
        assert_eq!((one.status, one.index()), (404, purged));
        assert_eq!((list.index(), list.json()), (purged, json!([])));
    });
}

#[test]
fn lists_are_narrowed_by_prefix_and_paged_without_gaps() {
    let cluster = cluster(0);
    let api = cluster.api();
    ["b", "a?b", "a-é", "a", "a-gone"].into_iter().for_each(|id| settle(&api, id));
    api.send("DELETE", "/v1/job/a-gone?purge=true", "").json();
    let paged = |path: &str| {
        let (mut rows, mut token) = (Vec::new(), String::new());
        loop {
            let page = api.send("GET", &format!("{path}&per_page=2&next_token={token}"), "");
            let next = page.headers.get("x-nomad-nexttoken").map(|token| token.to_str().unwrap().to_owned());
            let page: Vec<Value> = serde_json::from_value(page.json()).unwrap();
            assert!(page.len() == 2 || (page.len() == 1 && next.is_none()), "{page:?}");
            rows.extend(page);
            let Some(next) = next else { return column(&rows, "ID") };
            token = next;
        }
    };
    assert_eq!(paged("/v1/jobs?prefix=a"), json!(["a", "a-é", "a?b"]));
    assert_eq!(paged("/v1/jobs?namespace=*"), json!(["a", "a-é", "a?b", "b"]));
    assert_eq!(paged("/v1/evaluations?"), column(&api.list("/v1/evaluations"), "ID"));
    for empty in ["jobs?namespace=other", "evaluations?namespace=other", "nodes?prefix=web", "job/none/allocations"] {
        assert_eq!(api.get(&format!("/v1/{empty}")), json!([]), "{empty}");
    }

    let eval = api.list("/v1/job/b/evaluations").remove(0);
    assert_eq!(api.list(&format!("/v1/evaluations?prefix={}", &text(&eval["ID"])[..10])), [eval]);
    assert_eq!(api.get("/v1/job/a%3Fb")["ID"], "a?b");
    assert_eq!(api.get("/v1/job/a-%C3%A9/summary")["JobID"], "a-é");
}

#[test]
fn a_purged_job_is_gone_but_its_history_can_be_read() {
    let cluster = cluster(1);
    let api = cluster.api();
    register(&api, "once", "batch", "echo first");
    let first = cluster.await_allocs("once", "complete", 1).remove(0);
    assert_eq!(first["Ending"], "succeeded");
    api.send("DELETE", "/v1/job/once?purge=true", "").json();
    for path in ["", "/summary", "/versions", "/submission?version=0"] {
        assert_eq!(api.send("GET", &format!("/v1/job/once{path}"), "").status, 404, "{path}");
    }
    assert_eq!(api.send("DELETE", "/v1/job/once", "").json()["EvalID"], "");
    assert_eq!(api.get(&format!("/v1/allocation/{}", text(&first["ID"])))["Job"]["ID"], "once");
    assert_eq!(api.list(&format!("/v1/evaluation/{}/allocations", text(&first["EvalID"])))[0]["ID"], first["ID"]);

    register(&api, "once", "batch", "echo second");
    assert_ne!(cluster.await_allocs("once", "complete", 1)[0]["ID"], first["ID"]);
    assert_eq!(api.list("/v1/job/once/allocations?all=true").len(), 2);
    assert_eq!(api.get("/v1/job/once/summary")["Summary"]["main"]["Complete"], 1);
    assert_eq!(column(api.get("/v1/job/once/versions")["Versions"].as_array().unwrap(), "Version"), json!([0]));
}

#[test]
fn a_mistake_is_named_and_changes_nothing() {
    let cluster = cluster(0);
    let api = cluster.api();
    let web = job(&api, "web", "service", "true");
    let with = |field: &str, value: Value| json!({"Job": web, field: value}).to_string();
    let (plain, nobody) = (with("Region", json!("")), "00000000-0000-0000-0000-000000000000");
    let enforced = json!({"Job": web, "EnforceIndex": true, "JobModifyIndex": 7}).to_string();
    let cases = [
        ("GET /v1/jobs?filter=x", "", 400, "\"filter\" is invalid: expected `==`"),
        ("GET /v1/jobs?prefx=x", "", 400, "did you mean \"prefix\""),
        ("GET /v1/jobs?region=mars", "", 400, "\"mars\" does not exist"),
        ("GET /v1/jobs?index=x", "", 400, "\"index\" is invalid"),
        ("GET /v1/jobs?index=1&wait=5", "", 400, "\"wait\" is invalid"),
        ("GET /v1/jobs?next_token=!", "", 400, "next_token"),
        ("GET /v1/allocation/abcd", "", 400, "\"abcd\" is not a UUID"),
        (&format!("GET /v1/allocation/{nobody}"), "", 404, "alloc not found"),
        (&format!("GET /v1/client/gc?node_id={nobody}"), "", 404, "node not found"),
        ("GET /v1/drayman/log?type=AllocPlacd", "", 400, "did you mean \"AllocPlaced\""),
        ("GET /v1/drayman/replay?to=9999", "", 400, "beyond the end"),
        ("GET /v1/drayman/replay?to=noon", "", 400, "RFC 3339"),
        ("DELETE /v1/jobs", "", 405, "takes GET, HEAD, PUT, POST"),
        ("DELETE /v1/job/web?purge", "", 400, "\"purge\" must be true or false"),
        ("PUT /v1/quota/web", &plain, 404, "\"/v1/quota/web\" is not supported"),
        ("PUT /v1/job/api/plan", &plain, 400, "the path names \"api\""),
        ("PUT /v1/job/api", &plain, 400, "the path names \"api\""),
        ("PUT /v1/jobs?namespace=prod", &plain, 404, "namespace \"prod\" not found"),
        ("PUT /v1/jobs", "{", 400, "not a JSON object"),
        ("PUT /v1/jobs", "{}", 400, "no \"Job\""),
        ("PUT /v1/jobs", &with("PreserveResources", json!(true)), 400, "\"PreserveResources\" is not supported"),
        ("PUT /v1/jobs", &plain.replace("\"command\"", "\"comand\""), 400, "did you mean \"command\""),
        ("PUT /v1/jobs", &enforced, 409, "Enforcing job modify index 7"),
        ("PUT /v1/jobs", &with("Submission", json!({"Source": "#".repeat(1 << 20)})), 400, "the limit is"),
        ("PUT /v1/jobs", &" ".repeat((4 << 20) + 1), 413, "4 MiB"),
        ("PUT /v1/jobs/parse", r#"{"JobHCL": "job \"x\" {\n tpye = 1\n}"}"#, 400, "input.hcl:2:"),
    ];
    for (request, body, status, phrase) in cases {
        let (method, path) = request.split_once(' ').unwrap();
        let answer = api.send(method, path, body);
        assert!(answer.status == status && answer.body.contains(phrase), "{request}: {answer:?}");
    }

    let foreign_page = api.try_send("POST", "/v1/jobs", &[("origin", "http://site.example")], &plain).unwrap();
    assert_eq!((foreign_page.status, foreign_page.body.as_str()), (403, "cross-origin writes are refused"));
    let status_as = |host| api.try_send("GET", "/v1/jobs", &[("host", host)], "").unwrap().status;
    assert_eq!((status_as("site.example"), status_as("localhost:4646")), (403, 200));
    assert_eq!(api.get("/v1/jobs"), json!([]));
    assert!(cluster.metric("gateway", "drayman_gateway_requests_total") > cases.len() as f64);
    assert!(!cluster.telemetry("gateway").send("GET", "/metrics", "").body.contains(nobody));
}

#[test]
fn a_gateway_is_neither_open_to_the_network_nor_answers_before_it_has_the_log() {
    let sandbox = Sandbox::new(DRAYMAN);
    let (nats, telemetry) = (sandbox.nats_url(), sandbox.address(4700).to_string());
    // The port is taken, so that nothing ever listens beyond loopback.
    let taken = TcpListener::bind(sandbox.address(0)).unwrap();
    let everywhere = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let gateway = ["gateway", "--nats", &nats, "--telemetry-addr", &telemetry, "--http-addr", &everywhere];
    let refused = sandbox.drayman(&gateway);
    assert!(refused.code == Some(1) && refused.stderr.contains("--allow-insecure"), "{refused:?}");
    let allowed = sandbox.drayman(&[&gateway[..], &["--allow-insecure"]].concat());
    assert!(allowed.stderr.contains("cannot serve the API on 0.0.0.0"), "{allowed:?}");

    let mut cluster = Cluster::new(DRAYMAN, "");
    cluster.start("gateway");
    let early = wait_for("an answer", || cluster.api().try_send("GET", "/v1/jobs", &[], ""));
    assert!(early.status == 503 && early.body.contains("not caught up"), "{early:?}");
    ["nats", "recorder"].into_iter().for_each(|name| cluster.start(name));
    cluster.await_health("gateway", "active");
    assert_eq!(cluster.api().get("/v1/agent/health")["server"]["ok"], true);
}

#[test]
fn the_log_is_filtered_and_replays_to_the_live_lists() {
    let cluster = cluster(1);
    let api = cluster.api();
    let before = register(&api, "first", "batch", "true")["JobModifyIndex"].as_u64().unwrap() - 1;
    let alloc = cluster.await_allocs("first", "complete", 1).remove(0);
    // Enough events that a late start is read from a bookmark.
    (0..100).for_each(|_| _ = register(&api, "second", "batch", "true"));
    wait_until("the scheduler to finish", || api.get("/v1/job/second")["Status"] == "dead");
    (0..100).for_each(|_| _ = api.send("DELETE", "/v1/job/second", "").json());
    wait_until("the scheduler to finish", || api.list("/v1/evaluations?status=pending").is_empty());

    let events = cluster.events();
    assert_eq!(column(&events, "index"), (1..=events.len()).collect::<Value>());
    let selected = |query: &str| -> Vec<Value> {
        open(&cluster, &format!("/v1/drayman/log?{query}")).lines().map(|line| line.unwrap().parse().unwrap()).collect()
    };
    assert_eq!(selected("from=390&to=400"), events[389..400]);
    assert_eq!(selected("from=3&to=4&follow=true"), events[2..4]);
    for (name, value) in [("job", "first"), ("alloc", text(&alloc["ID"])), ("node", text(&alloc["NodeID"]))] {
        let expected: Vec<_> = events.iter().filter(|event| event[name] == value).cloned().collect();
        assert_eq!(selected(&format!("{name}={value}")), expected, "{name}");
    }
    assert_eq!(column(&selected("type=JobRegistered,JobStopped"), "job"), json!(["first", "second", "second"]));

    let head = api.get("/v1/drayman/replay");
    assert_eq!(head["index"], events.len());
    for list in ["nodes", "jobs", "allocations", "evaluations"] {
        assert_eq!(head[list], api.get(&format!("/v1/{list}")), "{list}");
    }
    let past = api.get(&format!("/v1/drayman/replay?to={before}"));
    assert_eq!((&past["index"], &past["jobs"], &past["nodes"]), (&json!(before), &json!([]), &head["nodes"]));
    assert_eq!(api.get(&format!("/v1/drayman/replay?to={}", text(&past["time"]))), past);
}

#[test]
fn without_nats_nothing_passes_for_fresh_or_complete() {
    let mut cluster = cluster(0);
    let api = cluster.api();
    let mut lines = open(&cluster, "/v1/drayman/log?follow=true&type=JobRegistered").lines();
    let web = job(&api, "web", "service", "true");
    register(&api, "seen", "service", "true");
    let mut next = || lines.find(|line| !line.as_ref().is_ok_and(String::is_empty)).unwrap();
    assert_eq!(next().unwrap().parse::<Value>().unwrap()["job"], "seen");

    cluster.kill("nats");
    wait_until("the gateway to notice", || api.send("GET", "/v1/jobs", "").headers["x-nomad-knownleader"] == "false");
    assert_eq!(api.send("GET", "/v1/agent/health", "").status, 503);
    thread::scope(|scope| {
        let log = scope.spawn(|| api.send("GET", "/v1/drayman/log", ""));
        let write = api.send("PUT", "/v1/jobs", &json!({"Job": web}).to_string());
        assert!(write.status == 503 && write.body.contains("the outcome is unknown"), "{write:?}");
        assert_eq!(log.join().unwrap().status, 503);
    });
    assert_eq!(next().unwrap(), r#"{"error":"the log cannot be read: NATS cannot be reached","resumable":true}"#);
    assert!(next().is_err(), "the body must not end as a whole one does");
}

#[test]
fn a_followed_task_log_outlives_its_agent_and_ends_with_its_task() {
    let mut cluster = cluster(1);
    let (api, gate) = (cluster.api(), cluster.path("gate"));
    register(&api, "talk", "batch", &format!("echo one; until [ -e {gate:?} ]; do sleep 0.05; done; seq 100000"));
    let alloc = cluster.await_allocs("talk", "running", 1).remove(0);
    let path = format!("/v1/client/fs/logs/{}?task=main&type=stdout", text(&alloc["ID"]));
    let mut plain = open(&cluster, &format!("{path}&follow=true&plain=true"));
    let framed = open(&cluster, &format!("{path}&follow=true"));
    let mut frames = serde_json::Deserializer::from_reader(framed).into_iter::<Value>().map(Result::unwrap);
    let first = json!({"Data": BASE64_STANDARD.encode("one\n"), "File": "alloc/logs/main.stdout.0", "Offset": 4});
    assert_eq!(frames.find(|frame| *frame != json!({})), Some(first));

    cluster.kill("agent-1");
    assert_eq!(frames.next(), Some(json!({})), "a heartbeat");
    cluster.write("gate", "");
    cluster.start("agent-1");

    let rest: String = (1..=100_000).map(|number| format!("{number}\n")).collect();
    let data = frames.flat_map(|frame| BASE64_STANDARD.decode(frame["Data"].as_str().unwrap_or_default()).unwrap());
    assert!(data.eq(rest.bytes()));
    let mut whole = String::new();
    plain.read_to_string(&mut whole).unwrap();
    assert!(whole == format!("one\n{rest}"));
    assert_eq!(api.send("GET", &format!("{path}&plain=true&origin=end&offset=7"), "").body, "100000\n");
    let as_stock_cli = open(&cluster, &format!("{}&follow=true&origin=end&offset=0", path.replace("stdout", "stderr")));
    assert_eq!(std::io::read_to_string(as_stock_cli.take(4)).unwrap(), "{}{}", "it must stay open");
    let typo = api.send("GET", &path.replace("task=main", "task=mian"), "");
    assert!(typo.status == 400 && typo.body.contains("did you mean \"main\""), "{typo:?}");
}

#[test]
fn a_drain_is_previewed_and_tells_a_blocked_reader_what_it_waits_for() {
    let mut cluster = cluster(1);
    let (api, id) = (cluster.api(), cluster.await_node("agent-1", "ready")["ID"].take());
    let (path, drain) =
        (format!("/v1/node/{}", text(&id)), r#"{"DrainSpec": {"StartFirst": true}, "Reason": "kernel"}"#);
    cluster.submit(&shell_job(
        "web",
        "service",
        "exec sleep 600",
        "migrate {\n min_healthy_time = \"1h\"\n healthy_deadline = \"2h\"\n }",
        "",
    ));
    cluster.await_allocs("web", "running", 1);
    let preview = || {
        let moves = api.send("PUT", &format!("{path}/drain?dry_run=true"), drain).json()["Moves"].take();
        pick(&moves[0], &["Name", "Fate", "NodeName", "Excluded"])
    };
    assert_eq!(preview(), json!(["web.main[0]", "fits_nowhere", "", {"node is draining": 1}]));
    assert_eq!(pick(&api.get(&path), &["Scheduling", "LastDrain"]), json!(["eligible", null]));

    let mut index = api.send("PUT", &format!("{path}/drain"), drain).index() - 1;
    let mut await_wait = |reason: &str| loop {
        let answer = api.send("GET", &format!("{path}?index={index}"), "");
        assert!(answer.index() > index);
        index = answer.index();
        let strategy = answer.json()["DrainStrategy"].take();
        assert_eq!(pick(&strategy, &["Deadline", "Reason", "StartFirst"]), json!([0, "kernel", true]));
        if strategy["Waiting"][0]["Reason"] == reason {
            return text(&strategy["Waiting"][0]["Message"]).to_owned();
        }
    };
    assert_eq!(await_wait("room"), "no node can take a replica of its group: node is draining (1 node)");
    let message = thread::scope(|scope| {
        let waiting = scope.spawn(|| await_wait("replacement"));
        cluster.add_agent("agent-2", "");
        waiting.join().unwrap()
    });
    assert!(message.contains(text(&cluster.await_allocs("web", "running", 2)[1]["ID"])), "{message}");

    let other = cluster.await_node("agent-2", "ready")["ID"].take();
    let third = cluster.add_agent("agent-3", "");
    let moves = api.send("PUT", &format!("/v1/node/{}/drain?dry_run=true", text(&other)), drain).json();
    assert_eq!(pick(&moves["Moves"][0], &["Fate", "NodeID", "NodeName"]), json!(["moves", third, "agent-3"]));

    cluster.kill("scheduler");
    cluster.kill("gc");
    for (path, body, who) in
        [(format!("{path}/drain?dry_run=true"), drain, "the scheduler"), ("/v1/system/gc".to_owned(), "", "gc")]
    {
        let answer = api.send("PUT", &path, body);
        assert!(answer.status == 503 && answer.body.starts_with(&format!("{who} did not answer")), "{answer:?}");
    }
    assert_eq!(api.get("/v1/drayman/membership"), json!({"Brake": null, "Discovery": null}));
    assert_eq!(api.send("PUT", "/v1/drayman/membership/accept", "").status, 409);
}

#[test]
fn a_registry_password_is_kept_with_its_job_and_shown_in_no_event() {
    let cluster = cluster(0);
    let api = cluster.api();
    // The escape spells the password in a way that no search of the source would find.
    let auth = "auth {\nusername = \"ci\"\npassword = \"\\u006fpen-sesame\"\n}";
    cluster.write("private.hcl", docker_job("private", "service", "app:1", "true", "", "", auth));
    cluster.drayman(&["job", "run", "--detach", "private.hcl"]).ok();

    for command in [
        &["log", "--json"][..],
        &["log", "--verbose"],
        &["replay", "--json"],
        &["replay", "--json", "--job", "private"],
        &["replay", "--json", "--from", "0"],
        &["replay", "--step", "--verbose"],
    ] {
        let shown = cluster.drayman(command).ok();
        assert!(shown.contains("private") && !shown.contains("sesame"), "{shown}");
    }
    let registered = &cluster.events_of_type("JobRegistered")[0];
    let auth = &registered["spec"]["groups"][0]["tasks"][0]["driver"]["auth"];
    assert_eq!(pick(auth, &["username", "password"]), json!(["ci", "<redacted>"]));
    assert_eq!(api.get("/v1/job/private")["TaskGroups"][0]["Tasks"][0]["Config"]["auth"][0]["password"], "open-sesame");
    assert!(text(&api.get("/v1/job/private/submission?version=0")["Source"]).contains("pen-sesame"));
}

#[test]
fn a_node_cleans_up_when_asked_but_not_at_the_bidding_of_a_web_page() {
    let cluster = cluster(1);
    let api = cluster.api();
    let jobs = [("first", "true", "complete"), ("second", "true", "complete"), ("busy", "exec sleep 600", "running")];
    let [first, second, busy] = jobs.map(|(id, script, status)| {
        register(&api, id, "batch", &format!("echo output; {script}"));
        text(&cluster.await_allocs(id, status, 1)[0]["ID"]).to_owned()
    });
    let has_logs = |id: &str| {
        api.send("GET", &format!("/v1/client/fs/logs/{id}?task=main&type=stdout&plain=true"), "").body == "output\n"
    };
    wait_until("the output", || has_logs(&busy));
    let all = format!("/v1/client/gc?node_id={}", text(&api.list("/v1/nodes")[0]["ID"]));
    for header in [("sec-fetch-site", "cross-site"), ("origin", "http://site.example"), ("user-agent", "Mozilla/5.0")] {
        assert_eq!(api.try_send("GET", &all, &[header], "").unwrap().status, 403, "{header:?}");
    }
    assert_eq!(api.send("HEAD", &all, "").status, 405);

    let tidy = |id: &str| api.send("GET", &format!("/v1/client/allocation/{id}/gc"), "").status;
    assert_eq!([tidy(&busy), tidy(&first)], [400, 200]);
    assert_eq!([&first, &second, &busy].map(|id| has_logs(id)), [false, true, true]);
    assert_eq!(api.send("GET", &all, "").status, 200);
    assert_eq!([&second, &busy].map(|id| has_logs(id)), [false, true]);
}
