//! Namespaces, through the API and both command lines.

use drayman_harness::{Cluster, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use crate::cluster;

#[track_caller]
fn run(cluster: &Cluster, line: &str) -> String {
    cluster.drayman(&line.split(' ').collect::<Vec<_>>()).ok()
}

#[track_caller]
fn refusal(cluster: &Cluster, line: &str) -> String {
    let output = cluster.drayman(&line.split(' ').collect::<Vec<_>>());
    assert!(output.stderr.starts_with("error: "), "{line}: {output:?}");
    output.stderr
}

#[track_caller]
fn alloc_of_web(cluster: &Cluster, namespace: &str, status: &str) -> String {
    wait_for(&format!("web to be {status} in {namespace}"), || {
        let allocs = cluster.api().list(&format!("/v1/job/web/allocations?namespace={namespace}"));
        let [alloc] = &allocs[..] else { return None };
        (alloc["ClientStatus"] == status).then(|| alloc["ID"].as_str().unwrap().to_owned())
    })
}

fn names(rows: Vec<Value>, field: &str) -> Value {
    rows.iter().map(|row| row[field].clone()).collect()
}

#[test]
fn namespaces_are_written_read_and_deleted_and_what_cannot_be_enforced_is_refused() {
    let cluster = cluster(0);
    let (api, nomad) = (cluster.api(), |line: &str| cluster.nomad(&line.split(' ').collect::<Vec<_>>()).ok());
    run(&cluster, "namespace apply prod --description live --meta owner=ada --meta tier=1");
    assert_eq!(run(&cluster, "namespace apply prod --meta tier="), "Namespace \"prod\" updated\n");
    assert!(run(&cluster, "namespace status prod").ends_with("Description  = live\n\nMetadata\nowner  = ada\n"));
    nomad("namespace apply -description paying prod");
    nomad("namespace apply qa");
    let prod = api.get("/v1/namespace/prod");
    assert_eq!([&prod["Description"], &prod["Meta"]], [&json!("paying"), &json!({"owner": "ada"})]);
    assert!(nomad("namespace status prod").contains("paying") && nomad("namespace list").contains("qa"));
    assert_eq!(names(api.list("/v1/namespaces"), "Name"), json!(["default", "prod", "qa"]));
    assert_eq!(names(api.list("/v1/namespaces?next_token=e&per_page=1"), "Name"), json!(["prod"]));

    let written = cluster.events().len();
    for (path, body, status, words) in [
        (
            "/prod",
            r#"{"Description":"paying","Meta":{"owner":"ada"},"Capabilities":{"EnabledTaskDrivers":[]}}"#,
            200,
            "",
        ),
        ("", r#"{"Name":"a b"}"#, 400, "is not a name for a namespace"),
        ("", r#"{"Name":"*"}"#, 400, "is not a name for a namespace"),
        ("", "{}", 400, "is not a name for a namespace"),
        ("/a", r#"{"Name":"b"}"#, 400, "the path names"),
        ("/a", r#"{"Quota":"small"}"#, 400, "\"Quota\""),
        ("/a", r#"{"Capabilities":{"EnabledDrivers":["docker"]}}"#, 400, "\"EnabledDrivers\""),
        ("/a", r#"{"NodePoolConfiguration":{"Default":"gpu"}}"#, 400, "\"NodePoolConfiguration\""),
    ] {
        let answer = api.send("PUT", &format!("/v1/namespace{path}"), body);
        assert!(answer.status == status && answer.body.contains(words), "{body}: {answer:?}");
    }
    assert_eq!(cluster.events().len(), written);

    assert!(refusal(&cluster, "namespace delete default").contains("cannot be deleted"));
    let known = api.send("GET", "/v1/namespaces", "").index();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| api.list(&format!("/v1/namespaces?index={known}")));
        nomad("namespace delete qa");
        assert_eq!(names(waiting.join().unwrap(), "Name"), json!(["default", "prod"]));
    });
    assert!(refusal(&cluster, "namespace delete qa").contains("not found"));
    assert!(run(&cluster, "audit").contains("Namespace qa was deleted"));
}

#[test]
fn two_jobs_with_one_id_stay_apart() {
    let cluster = cluster(1);
    let source = shell_job("web", "service", "echo in $NOMAD_NAMESPACE; exec sleep 600", "", "");
    cluster.write("web.hcl", source.replacen("{\n", "{\n  namespace = \"prod\"\n", 1));
    assert!(refusal(&cluster, "job run --detach web.hcl").contains("namespace \"prod\" not found"));
    for name in ["prod", "qa"] {
        run(&cluster, &format!("namespace apply {name}"));
    }
    // In both command lines the file beats the flag, and in the API the query beats the file.
    let listed = || names(cluster.api().list("/v1/jobs?namespace=*"), "Namespace");
    cluster.nomad(&["job", "run", "-detach", "-namespace", "qa", "web.hcl"]).ok();
    let overruled = cluster.drayman(&["job", "run", "--namespace", "qa", "web.hcl"]);
    assert!(overruled.stderr.contains("as its file says") && overruled.code == Some(0), "{overruled:?}");
    assert_eq!(listed(), json!(["prod"]));
    cluster.api().send("PUT", "/v1/jobs?namespace=default", &run(&cluster, "job run --output web.hcl")).json();
    cluster.write("plain.hcl", source);
    run(&cluster, "job run --namespace qa plain.hcl");
    assert_eq!(listed(), json!(["default", "prod", "qa"]));
    let spaces = ["default", "prod", "qa"].map(|name| (name, alloc_of_web(&cluster, name, "running")));

    for (name, own) in &spaces {
        wait_until("its output", || run(&cluster, &format!("alloc logs {own}")) == format!("in {name}\n"));
        let mut by_variable = cluster.drayman_command(&["log", "--job", "web"]);
        by_variable.env("NOMAD_NAMESPACE", name);
        let commands = ["job status web", "log --job web", "why web", "replay --job web", "replay --step --job web"];
        let mut texts = commands.map(|line| run(&cluster, &format!("{line} --namespace {name}"))).to_vec();
        texts.push(cluster.begin(by_variable).wait().ok());
        texts.push(cluster.nomad(&["job", "status", "-namespace", name, "web"]).ok());
        texts.push(cluster.api().send("GET", &format!("/ui/jobs/web@{name}"), "").body);
        texts.push(cluster.api().send("GET", &format!("/ui/events?job=web&namespace={name}"), "").body);
        for text in texts {
            assert!(spaces.iter().all(|(_, id)| text.contains(&id[..8]) == (id == own)), "{name}: {text}");
        }
    }
    assert!(refusal(&cluster, "job stop --namespace * web").contains("matches 3 jobs"));
    assert!(run(&cluster, "why agent-1").contains("web, web (namespace prod) and web (namespace qa)"));

    assert!(refusal(&cluster, "namespace delete qa").contains("still has the job \"web\""));
    run(&cluster, "job stop --namespace qa web");
    run(&cluster, "namespace delete qa");
    for (name, status) in [("qa", "complete"), ("prod", "running"), ("default", "running")] {
        alloc_of_web(&cluster, name, status);
    }
    assert!(refusal(&cluster, "job run --namespace qa plain.hcl").contains("not found"));
}
