//! What a token sees of the history, the event stream and the pages.

use std::{
    io::{self, BufRead, BufReader},
    time::Duration,
};

use drayman_harness::{Api, Cluster, browser::Browser, shell_job, wait_for};
use serde_json::{Value, json};

const READS_BLUE: &str = "namespace \"blue\" { policy = \"read\"\ncapabilities = [\"read-logs\"] }";
const PORT: &str = "network {\nport \"http\" { static = 8099 }\n}";

/// The job `shop` runs in the namespace `blue`, and `shop-vault` in `crimson`.
struct World {
    cluster: Cluster,
    root: String,
    node: String,
    own: String,
    other: String,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

impl World {
    fn new() -> Self {
        let mut cluster = Cluster::new(crate::DRAYMAN, "acl { enabled = true }").with_agents(0);
        let root = text(&cluster.api().send("POST", "/v1/acl/bootstrap", "").json()["SecretID"]);
        cluster.configure_agent("agent-1", "");
        cluster.start("agent-1");
        let mut world = Self { cluster, root, node: String::new(), own: String::new(), other: String::new() };
        world.node = wait_for("the node", || Some(text(&world.admin().list("/v1/nodes").pop()?["ID"])));
        for name in ["blue", "crimson"] {
            world.put(&format!("/v1/namespace/{name}"), json!({}));
        }
        world.put("/v1/acl/policy/blue", json!({"Name": "blue", "Rules": READS_BLUE}));
        world.put("/v1/acl/policy/nodes", json!({"Name": "nodes", "Rules": "node { policy = \"read\" }"}));
        world.submit("crimson", "shop-vault", "batch", PORT);
        world.other = world.running("crimson", "shop-vault");
        world.submit("blue", "shop", "service", "");
        world.own = world.running("blue", "shop");
        world
    }

    fn admin(&self) -> Api {
        self.cluster.api().with_token(&self.root)
    }

    #[track_caller]
    fn put(&self, path: &str, body: Value) -> String {
        let answer = self.admin().send("PUT", path, &body.to_string());
        assert_eq!(answer.status, 200, "{path}: {}", answer.body);
        answer.body
    }

    fn submit(&self, namespace: &str, id: &str, kind: &str, group: &str) {
        self.cluster.write("job.hcl", shell_job(id, kind, "echo hello; exec sleep 600", group, ""));
        self.cluster
            .drayman(&["job", "run", "--detach", "--token", &self.root, "--namespace", namespace, "job.hcl"])
            .ok();
    }

    fn running(&self, namespace: &str, job: &str) -> String {
        wait_for(job, || {
            let alloc = self.admin().list(&format!("/v1/job/{job}/allocations?namespace={namespace}")).pop()?;
            (alloc["ClientStatus"] == "running").then(|| text(&alloc["ID"]))
        })
    }

    /// Its accessor and its secret.
    fn token(&self, name: &str, policies: &[&str]) -> [String; 2] {
        let token = self.put("/v1/acl/token", json!({"Name": name, "Type": "client", "Policies": policies}));
        let token: Value = serde_json::from_str(&token).unwrap();
        [text(&token["AccessorID"]), text(&token["SecretID"])]
    }

    fn await_event(&self, query: &str) -> u64 {
        let last = || self.admin().send("GET", &format!("/v1/drayman/log?{query}&reverse=true&limit=1"), "").body;
        wait_for(query, || serde_json::from_str::<Value>(&last()).ok()?["index"].as_u64())
    }

    fn stream(&self, secret: &str, path: &str) -> impl Iterator<Item = io::Result<String>> + use<> {
        let request =
            ureq::get(format!("http://{}{path}", self.cluster.http_address())).header("X-Nomad-Token", secret);
        let response = request.config().proxy(None).timeout_global(Some(Duration::from_secs(60))).build().call();
        BufReader::new(response.unwrap().into_body().into_reader()).lines()
    }
}

/// All up to the line that holds `last`.
fn until(lines: &mut impl Iterator<Item = io::Result<String>>, last: &str) -> String {
    let mut all = String::new();
    while !all.contains(last) {
        all += &lines.next().unwrap().unwrap();
    }
    all
}

#[track_caller]
fn assert_ends(mut lines: impl Iterator<Item = io::Result<String>>, unsent: &str) {
    let error = lines.find_map(|line| line.inspect(|line| assert!(!line.contains(unsent), "{line}")).err());
    assert!(error.is_some_and(|error| !error.to_string().contains("timeout")), "it was not cut off");
}

#[test]
fn a_token_for_one_namespace_finds_no_trace_of_another() {
    let world = World::new();
    let World { node, own, other, .. } = &world;
    let [[_, jobs], [_, both]] = [world.token("ada", &["blue"]), world.token("bob", &["blue", "nodes"])];
    let tokens = [&world.root, &both, &jobs];
    let topics = "/v1/event/stream?namespace=*&topic=Job&topic=Allocation&topic=Evaluation";
    let with_nodes = format!("{topics}&topic=Node&index=1");
    let mut live = [&world.root, &both].map(|secret| world.stream(secret, &with_nodes));

    // Work waits for the other's port, and then a drain waits for the other's batch.
    world.submit("crimson", "vault-2", "service", PORT);
    world.await_event("type=EvalBlocked&namespace=crimson");
    world.submit("blue", "late", "service", PORT);
    let blocked = world.await_event("type=EvalBlocked&namespace=blue");
    world.put(&format!("/v1/node/{node}/drain"), json!({"DrainSpec": {"Deadline": 3_600_000_000_000u64}}));
    let drained = world.await_event("type=NodeDrainStarted");
    world.submit("blue", "last", "service", "");

    let history = [
        "log?told=true",
        "log?namespace=*&reverse=true",
        "log?job=shop-vault&namespace=*",
        &format!("log?node={node}"),
        &format!("log?alloc={other}"),
        "audit",
        "replay",
        &format!("replay?node={node}"),
        &format!("replay?alloc={other}"),
        "replay?job=shop-vault&namespace=crimson",
        "diff",
        &format!("diff?node={node}"),
        "steps",
        &format!("steps?alloc={other}"),
        "find?prefix=sho&namespace=*",
        &format!("find?prefix={}", &other[..6]),
        "why?subject=agent-1",
        &format!("why?subject=agent-1&at={blocked}"),
        &format!("why?subject=late&namespace=blue&at={blocked}"),
        "why?subject=shop-v&namespace=blue",
        "why?subject=sho&namespace=*",
        &format!("why?subject={}", &other[..6]),
    ]
    .map(|question| format!("/v1/drayman/{question}"));
    let pages = ["?", "jobs?", "allocations?", "events?", "timeline?", "find?q=sho&", &format!("nodes/{node}?")]
        .map(|page| ["".to_owned(), format!("at={drained}")].map(|at| format!("/ui/{page}{at}")));
    let others = [format!("/ui/allocations/{other}"), "/ui/jobs/shop-vault@crimson".into(), "/v1/namespaces".into()];
    let traces = ["vault", "crimson", &other[..8]];
    for path in history.iter().chain(pages.iter().flatten()).chain(&others) {
        // What was asked for may be said back.
        let has_trace = |body: &str| traces.iter().any(|trace| body.contains(trace) && !path.contains(trace));
        let [all, some, few] = tokens.map(|secret| world.cluster.api().with_token(secret).send("GET", path, ""));
        assert!(has_trace(&all.body), "{path}: {}", all.body);
        for answer in [some, few] {
            assert!(answer.status < 500 && !has_trace(&answer.body), "{path}: {}", answer.body);
        }
        assert_eq!(world.cluster.api().send("GET", path, "").status, 403, "{path}");
    }

    let [all, some, few] = tokens.map(|secret| world.cluster.api().with_token(secret));
    let log = [&all, &some, &few].map(|api| api.send("GET", "/v1/drayman/log", "").body);
    for (kind, readers) in [("TaskStarted", 3), ("NodeDrainStarted", 2), ("TokenCreated", 1), ("EpochClaimed", 1)] {
        assert_eq!(log.each_ref().map(|log| log.contains(kind)), [0, 1, 2].map(|place| place < readers), "{kind}");
    }
    for route in ["log", "steps", "audit", "replay", "diff"] {
        let body = all.send("GET", &format!("/v1/drayman/{route}"), "").body;
        let hash = json!(drayman_events::SecretHash::of(&jobs));
        assert!(!body.contains(hash.as_str().unwrap()) && !body.contains(&jobs), "{route}");
    }
    let audit = world.cluster.drayman(&["audit", "--token", &world.root, "--type", "TokenCreated"]).ok();
    assert!(audit.lines().any(|row| row.contains("operator:Bootstrap Token") && row.contains("rights of blue, nodes")));

    let waiting = format!("/v1/drayman/why?subject=late&namespace=blue&at={blocked}");
    for (api, finding) in [(&some, "rules out agent-1 (taken)."), (&few, "rules out 1 node.")] {
        let told = api.get(&waiting);
        assert!(text(&told["findings"][0]["sentence"]).ends_with(finding), "{told}");
        assert!(text(told["notes"].as_array().unwrap().last().unwrap()).contains("hidden"), "{told}");
    }
    assert_eq!(few.get("/v1/drayman/why?subject=sho&namespace=*")["about"]["job"], "shop");
    assert_eq!(few.get("/v1/drayman/replay")["nodes"], json!([]));
    assert!(few.send("GET", &format!("/ui/allocations/{own}?at={blocked}"), "").body.contains("agent-1"));
    for (path, status) in [
        ("/v1/drayman/why?subject=agent-1", 404),
        (&format!("/v1/drayman/replay?node={node}"), 403),
        ("/v1/drayman/log?namespace=crimson", 403),
        (&format!("/ui/nodes/{node}"), 403),
        (&format!("/ui/allocations/{other}"), 404),
        ("/ui/jobs/shop-vault@crimson", 404),
        ("/v1/namespace/crimson", 403),
        ("/v1/event/stream?namespace=blue", 403),
        ("/v1/event/stream?namespace=blue&topic=Job&topic=Node", 403),
        ("/v1/event/stream?namespace=blue&topic=ACLToken", 403),
        ("/v1/event/stream?namespace=crimson&topic=Job", 403),
    ] {
        assert_eq!(few.send("GET", path, "").status, status, "{path}");
    }

    // Live from the shared window, and then from the history.
    let mut late = [&world.root, &both].map(|secret| world.stream(secret, &with_nodes));
    for streams in [&mut live, &mut late] {
        let [all, some] = streams.each_mut().map(|lines| until(lines, r#""Key":"last""#));
        assert!(all.contains(r#""Reason":"finishing""#), "{all}");
        assert!(some.contains("NodeDrain") && some.contains(own), "{some}");
        assert!(traces.iter().all(|trace| all.contains(trace) && !some.contains(trace)), "{some}");
    }

    let [accessor, brief] = world.token("cy", &["blue"]);
    let mut access = world.stream(&world.root, "/v1/event/stream?topic=ACLToken&topic=ACLPolicy");
    let open = |secret| [topics, "/v1/drayman/log?follow=true"].map(|path| world.stream(secret, path));
    let (deleted, demoted) = (open(&brief), open(&both));
    assert_eq!(all.send("DELETE", &format!("/v1/acl/token/{accessor}"), "").status, 200);
    world.submit("blue", "after-deletion", "service", "");
    deleted.into_iter().for_each(|lines| assert_ends(lines, "after-deletion"));
    assert_eq!(all.send("DELETE", "/v1/acl/policy/blue", "").status, 200);
    world.submit("blue", "after-demotion", "service", "");
    demoted.into_iter().for_each(|lines| assert_ends(lines, "after-demotion"));
    let access = until(&mut access, "ACLPolicyDeleted");
    assert!(access.contains("ACLTokenDeleted") && access.contains(&accessor) && !access.contains(&brief), "{access}");
    assert!(!some.send("GET", &format!("/ui/jobs?at={blocked}"), "").body.contains("shop"));
}

#[test]
fn a_browser_signs_in_sees_its_own_and_is_put_out_with_its_token() {
    let world = World::new();
    let [accessor, secret] = world.token("<b>ada</b>", &["blue"]);
    let form = format!("token={secret}&next=%2F%2Felsewhere.example");
    let answer = world.cluster.api().try_send("POST", "/ui/sign-in", &[("Origin", "null")], &form).unwrap();
    assert!(answer.status == 403 && !answer.headers.contains_key("set-cookie"), "{answer:?}");
    let shown = world.cluster.api().send("GET", "/ui/sign-in?next=%2F%2Felsewhere.example", "");
    assert!(shown.status == 200 && !shown.body.contains("elsewhere"), "{shown:?}");

    let Some(mut browser) = Browser::start(&world.cluster) else { return };
    let shoot = |browser: &mut Browser, name: &str| {
        if let Ok(folder) = std::env::var("DRAYMAN_SCREENSHOTS") {
            std::fs::write(format!("{folder}/{name}.png"), browser.screenshot()).unwrap();
        }
    };
    let sign_in = |browser: &mut Browser, token: &str| {
        browser.await_true("document.readyState === 'complete' && !!document.getElementById('token')");
        browser.focus("#token");
        browser.write(token);
        browser.click("#sign-in button");
    };
    browser.open("/ui/jobs?q=shop");
    sign_in(&mut browser, &accessor);
    browser.await_text("#sign-in", "That token is not known");
    shoot(&mut browser, "sign-in");
    sign_in(&mut browser, &secret);
    browser.await_text("#session", "<b>ada</b>");
    assert_eq!(browser.address(), "/ui/jobs?q=shop");
    assert_eq!((browser.count("tbody tr"), browser.eval("document.cookie")), (1, json!("")));
    world.submit("blue", "shop-2", "service", "");
    browser.await_text("tbody", "shop-2@blue");
    browser.open(&format!("/ui/allocations/{}", world.own));
    browser.await_text("#log", "hello");
    shoot(&mut browser, "signed-in");

    browser.click("#session button");
    sign_in(&mut browser, &secret);
    browser.await_text("h1", "Overview");
    assert_eq!(world.admin().send("DELETE", &format!("/v1/acl/token/{accessor}"), "").status, 200);
    browser.await_text("h1", "Sign in");
    assert!(browser.requests().iter().all(|url| !url.contains(&secret)));
    browser.assert_clean(&["Failed to load resource"]);
}
