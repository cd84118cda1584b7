//! The rarer things that job files ask for, each carried out.

use drayman_harness::{Api, Cluster, needs_root, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{
    DRAYMAN,
    api::pick,
    exec::{AGENT, AWAIT_GO, NO_RETRY, Task, cluster},
    nomad_cli::{assert_says, nomad},
    volumes::{mount, volume},
    workload::SMALL,
};

/// Adds a line to the `job` block.
fn with(line: &str, job: &str) -> String {
    job.replacen("{\n", &format!("{{\n{line}\n"), 1)
}

/// Adds lines to the task's `config`.
fn configured(lines: &str, job: &str) -> String {
    job.replacen("config {", &format!("config {{\n{lines}"), 1)
}

#[test]
fn a_cluster_takes_the_jobs_of_its_region_and_says_how_to_take_others() {
    let mut cluster = Cluster::new(DRAYMAN, "region = \"eu\"").with_agents(1);
    assert_eq!(cluster.api().get("/v1/regions?region=eu"), json!(["eu"]));
    assert_says(&nomad(&cluster, &["server", "members", "-region", "eu"]), &[".eu"]);
    let here = "constraint {\nattribute = \"${node.region}\"\nvalue = \"eu\"\n}";
    let job = |id, region: &str| {
        let job = shell_job(id, "batch", "echo $NOMAD_REGION", here, SMALL);
        cluster.write("job.hcl", with(&format!("region = {region:?}"), &job));
    };
    for (id, region) in [("named", "eu"), ("usual", "global"), ("silent", "")] {
        job(id, region);
        nomad(&cluster, &["job", "run", "-detach", "job.hcl"]);
        assert_eq!(Task::of(&cluster, id).output(&cluster), "eu\n");
        assert_eq!(cluster.api().get(&format!("/v1/job/{id}"))["Region"], "eu");
    }

    job("far", "us");
    let body = cluster.drayman(&["job", "run", "--output", "job.hcl"]).ok();
    let mut listing = cluster.drayman_command(&["job", "status"]);
    listing.env("NOMAD_REGION", "us");
    for refusal in [
        cluster.nomad(&["job", "run", "-detach", "job.hcl"]).stderr,
        cluster.drayman(&["job", "run", "--region", "eu", "job.hcl"]).stderr,
        cluster.api().send("PUT", "/v1/jobs", &body).body,
        cluster.begin(listing).wait().stderr,
    ] {
        assert_says(&refusal, &["this cluster is \"eu\"", "`region = \"us\"`"]);
    }
    assert_eq!(cluster.api().list("/v1/jobs").len(), 3);
    // As in Nomad, a request's region beats its job's.
    assert_eq!(cluster.api().send("PUT", "/v1/jobs?region=eu", &body).status, 200);

    cluster.add_agent("agent-2", "region = \"us\"");
    assert_says(&cluster.drayman(&["status"]).stdout, &["another `region` than this gateway: agent-2"]);
}

#[test]
fn odd_names_hooks_alone_and_rare_options_run_as_in_nomad() {
    let cluster = cluster(1);
    let ports = "network {\nport \"53/udp\" { to = 53 }\nport \"a b\" { to = 1 }\nport \"A b\" { to = 2 }\n}";
    let script = "echo $NOMAD_ALLOC_NAME $NOMAD_PORT_53_udp $NOMAD_PORT_a_b $NOMAD_PORT_A_b ${env[\"WORD\"]}";
    let job = shell_job("odd", "batch", script, ports, "env { WORD = \"indexed\" }");
    cluster.submit(&job.replace("group \"main\"", "group \"../a/b\""));

    for hook in ["prestart", "poststart", "poststop"] {
        cluster.submit(&shell_job(hook, "service", "echo ran", "", &format!("lifecycle {{ hook = {hook:?} }}")));
    }
    let sidecar = "lifecycle {\nhook = \"prestart\"\nsidecar = true\n}";
    cluster.submit(&shell_job("sidecar", "service", "exec sleep 600", "", sidecar));

    let script = "cat /proc/self/oom_score_adj; echo \"$KEPT,$LOST_1,$TMPDIR\"";
    let job = shell_job("bare", "batch", script, "", "env {\nKEPT = 1\nLOST_1 = 1\n}");
    cluster.submit(&configured("oom_score_adj = 999\ndenied_envvars = [\"LOST_*\", \"TMPDIR\"]", &job));
    let program = "template {\ndata = \"#!/bin/sh\\necho own\"\ndestination = \"local/run\"\n}";
    cluster.submit(&shell_job("rooted", "batch", "", "", program).replace("\"/bin/sh\"", "\"/local/run\""));

    let output = |job| Task::of(&cluster, job).output(&cluster);
    assert_eq!(output("odd"), "odd.../a/b[0] 53 1 2 indexed\n");
    assert_says(&nomad(&cluster, &["job", "status", "odd"]), &["../a/b"]);
    assert_eq!([output("bare"), output("rooted")], ["999\n1,,\n", "own\n"]);
    assert_eq!(["prestart", "poststart", "poststop"].map(output), ["ran\n"; 3]);
    cluster.await_allocs("sidecar", "complete", 1);
    // Once the scheduler has placed a later job, it has seen those end. It must not run them over and over.
    Task::submit(&cluster, "later", "raw_exec", "true", "", "").output(&cluster);
    assert_eq!(cluster.events_of_type("AllocPlaced").len(), 8);
}

#[test]
fn ports_go_to_nodes_on_their_host_networks_and_may_be_shared() {
    let mut cluster = cluster(1);
    let config = "client {\nhost_network \"inner\" { cidr = \"127.0.0.0/8\" }\n\
        host_network \"away\" { interface = \"nonesuch\" }\n}";
    let node = cluster.add_agent("agent-2", config);
    let job = |id, count: u32, keys: &str| {
        let group = format!("count = {count}\nnetwork {{\nport \"a\" {{\n{keys}\n}}\n}}");
        cluster.submit(&shell_job(id, "service", "exec sleep 600", &group, SMALL));
    };
    job("shared", 2, "static = 8053\nhost_network = \"inner\"\nignore_collision = true");
    job("away", 1, "host_network = \"away\"");
    for alloc in cluster.await_allocs("shared", "running", 2) {
        let whole = cluster.api().get(&format!("/v1/allocation/{}", alloc["ID"].as_str().unwrap()));
        let port = pick(&whole["AllocatedResources"]["Shared"]["Ports"][0], &["Value", "HostIP", "HostNetwork"]);
        assert_eq!((&alloc["NodeID"], port), (&json!(node), json!([8053, "127.0.0.1", "inner"])));
    }
    let words = "\"host_network = away\": 2 nodes excluded";
    wait_until(words, || cluster.nomad(&["job", "status", "away"]).ok().contains(words));
    cluster.drayman(&["node", "meta", "apply", AGENT, "host_networks=other,away"]).ok();
    assert_eq!(cluster.await_allocs("away", "running", 1)[0]["NodeName"], AGENT);
}

#[test]
fn a_local_schedule_keeps_its_gateways_zone_and_a_job_can_go_back_to_being_stopped() {
    let cluster = cluster(1);
    let [http, telemetry] = [4660, 4661].map(|port| cluster.address(port).to_string());
    let nats = cluster.nats_url();
    let mut gateway =
        cluster.drayman_command(&["gateway", "--nats", &nats, "--http-addr", &http, "--telemetry-addr", &telemetry]);
    gateway.env("TZ", "Asia/Kolkata");
    let _gateway = cluster.spawn("gateway-2", gateway);
    wait_until("the gateway", || Api::new(cluster.address(4660)).try_get("/v1/status/leader").is_some());
    let periodic = "periodic {\ncron = \"0 23-1 1 1 * 2090\"\ntime_zone = \"Local\"\n}";
    cluster.write("cron.hcl", with(periodic, &shell_job("cron", "batch", "true", "", "")));
    cluster.drayman(&["job", "run", "--address", &http, "cron.hcl"]).ok();
    let stored = cluster.api().get("/v1/job/cron");
    assert_eq!(stored["Periodic"]["TimeZone"], "Asia/Kolkata");
    let plan = cluster.api().send("PUT", "/v1/job/cron/plan", &json!({"Job": stored}).to_string()).json();
    assert_eq!(plan["NextPeriodicLaunch"], "2089-12-31T18:30:00Z");

    let run = |word: &str| {
        cluster.submit(&with(
            &format!("meta {{ word = {word:?} }}"),
            &shell_job("web", "service", "exec sleep 600", "", ""),
        ));
        cluster.await_allocs("web", "running", 1);
    };
    let shown = || pick(&cluster.api().get("/v1/job/web"), &["Version", "Stop", "Meta"]);
    run("old");
    cluster.drayman(&["job", "stop", "web"]).ok();
    run("new");
    cluster.drayman(&["job", "revert", "web", "1"]).ok();
    assert_eq!(shown(), json!([4, true, {"word": "old"}]));
    cluster.await_allocs("web", "complete", 2);
    nomad(&cluster, &["job", "revert", "-detach", "web", "1"]);
    assert_eq!((&shown()[0], cluster.events_of_type("AllocPlaced").len()), (&Value::from(4), 2));
}

#[test]
fn an_exec_task_shares_its_hosts_namespaces_if_the_node_consents_and_follows_its_mounts_if_it_asks() {
    if !needs_root() {
        return;
    }
    let mut cluster = cluster(0);
    let disks = cluster.tmpfs("disks", 1, 100);
    cluster.begin(cluster.command("mount", &["--make-shared", "disks"])).wait().ok();
    let offer = format!("client {{\nhost_volume \"disks\" {{ path = {disks:?} }}\n}}");
    cluster.add_agent(AGENT, &format!("{offer}\nplugin \"exec\" {{\nconfig {{ allow_host_modes = true }}\n}}"));
    cluster.add_agent("agent-2", "datacenter = \"strict\"");
    let submit = |id, datacenter: &str, modes, script: &str, group: &str, task: &str| {
        let job = shell_job(id, "batch", script, &format!("{NO_RETRY}\n{group}"), task).replace("raw_exec", "exec");
        cluster.submit(&with(&format!("datacenters = [{datacenter:?}]"), &configured(modes, &job)));
        Task::of(&cluster, id)
    };

    let own = ["pid", "ipc"].map(|kind| std::fs::read_link(format!("/proc/self/ns/{kind}")).unwrap());
    for (id, mode, expected) in
        [("pid", "pid_mode = \"host\"", [true, false]), ("ipc", "ipc_mode = \"host\"", [false, true])]
    {
        let seen = submit(id, "dc1", mode, "readlink /proc/self/ns/pid /proc/self/ns/ipc", "", "").output(&cluster);
        assert_eq!(own.each_ref().map(|link| seen.contains(link.to_str().unwrap())), expected, "{seen}");
    }
    let refused = submit("refused", "strict", "pid_mode = \"host\"", "true", "", "");
    cluster.await_allocs("refused", "failed", 1);
    assert_says(&cluster.drayman(&["alloc", "status", &refused.alloc]).ok(), &["`allow_host_modes = true`"]);

    let mounts =
        mount("disks", "/fixed") + &mount("disks", "/live").replace('}', "propagation_mode = \"host-to-task\"\n}");
    let script = format!("echo ready; {AWAIT_GO}; ls /*/new/file");
    let follower = submit("follower", "dc1", "pid_mode = \"host\"", &script, &volume("disks", ""), &mounts);
    follower.await_said("ready");
    cluster.tmpfs("disks/new", 1, 100);
    cluster.write("disks/new/file", "");
    let inside = wait_for("a session", || {
        Some(cluster.drayman(&["alloc", "exec", &follower.alloc, "id", "-un"])).filter(|it| it.code == Some(0))
    });
    assert_eq!(inside.stdout, "nobody\n");
    follower.go();
    assert_eq!(follower.output(&cluster), "ready\n/live/new/file\n");
}
