//! The stock `nomad` command line against Drayman.

use drayman_harness::{Cluster, shell_job, wait_until};
use serde_json::json;

use crate::{api::pick, cluster};

/// The output of a command that must succeed without complaint, with each run of blanks as one.
#[track_caller]
pub fn nomad(cluster: &Cluster, args: &[&str]) -> String {
    let output = cluster.nomad(args);
    assert_eq!(output.stderr, "", "{args:?}: {}", output.stdout);
    let text = squeeze(&output.ok());
    for noise in ["error", "couldn't", "unexpected response", "<nil>", "%!"] {
        assert!(!text.to_lowercase().contains(noise), "{args:?} says {noise:?}:\n{text}");
    }
    text
}

fn squeeze(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is missing from:\n{text}");
    }
}

fn only_alloc(cluster: &Cluster, job: &str, status: &str) -> String {
    cluster.await_allocs(job, status, 1)[0]["ID"].as_str().unwrap().to_owned()
}

#[test]
fn a_service_is_run_inspected_and_stopped() {
    let cluster = cluster(1);
    let source = shell_job("web", "service", "exec sleep 600", "network {\nport \"http\" {}\n}", "");
    cluster.write("web.hcl", &source);
    assert_says(&nomad(&cluster, &["job", "validate", "web.hcl"]), &["Job validation successful"]);
    let run = nomad(&cluster, &["job", "run", "web.hcl"]);
    let alloc = only_alloc(&cluster, "web", "running");
    let short = &alloc[..8];
    assert_says(&run, &[&format!("Allocation \"{short}\" created"), "finished with status \"complete\""]);

    assert_says(&nomad(&cluster, &["job", "status"]), &["web service 50 running"]);
    let status = nomad(&cluster, &["job", "status", "we"]);
    assert_says(&status, &["ID = web", "Status = running", "main 0 0 1 0 0 0 0", short, "main 0 run running"]);
    assert_says(&nomad(&cluster, &["job", "inspect", "web"]), &["\"ID\": \"web\"", "exec sleep 600"]);
    assert_says(&nomad(&cluster, &["job", "inspect", "-hcl", "web"]), &[&squeeze(&source)]);
    assert_says(&nomad(&cluster, &["job", "history", "web"]), &["Version = 0"]);

    let phrases = [
        "Name = web.main[0]",
        "Node Name = agent-1",
        "*http yes 127.0.0.1:",
        "Task \"main\" is \"running\"",
        "Started",
    ];
    assert_says(&nomad(&cluster, &["alloc", "status", short]), &phrases);
    let verbose = nomad(&cluster, &["alloc", "status", "-verbose", "-stats", short]);
    assert_says(&verbose, &[&alloc, "/100 MHz", "/300 MiB", "Memory Stats"]);

    let node = cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned();
    assert_says(&nomad(&cluster, &["node", "status"]), &[&node[..8], "agent-1 <none> false eligible ready"]);
    let phrases = ["100/8000 MHz 300 MiB/8.0 GiB", "Host Resource Utilization", short];
    let status = nomad(&cluster, &["node", "status", &node[..8]]);
    assert_says(&status, &phrases);
    // Which other drivers there are depends on the machine.
    let drivers = status.lines().find_map(|line| line.strip_prefix("Driver Status = ")).unwrap();
    assert!(drivers.split(',').any(|driver| driver == "raw_exec"), "{drivers}");
    assert_says(&nomad(&cluster, &["node", "status", "-verbose", &node]), &["kernel.name = linux", &alloc]);

    let conflict = cluster.nomad(&["job", "run", "-check-index", "1", "web.hcl"]);
    assert_eq!(conflict.code, Some(1));
    assert_says(&conflict.stderr, &["Enforcing job modify index 1", "Job not updated"]);

    assert_says(&nomad(&cluster, &["job", "stop", "web"]), &["finished with status \"complete\""]);
    cluster.await_allocs("web", "complete", 1);
    assert_says(&nomad(&cluster, &["job", "status", "web"]), &["Status = dead (stopped)", "stop complete"]);
    nomad(&cluster, &["job", "stop", "-purge", "web"]);
    assert_says(&nomad(&cluster, &["job", "status"]), &["No running jobs"]);
    assert_says(&nomad(&cluster, &["alloc", "status", short]), &["Stopped before its tasks finished", "Killed"]);
}

#[test]
fn a_job_that_is_wrong_or_does_not_fit_is_explained() {
    let mut cluster = cluster(1);
    cluster.add_agent("agent-2", "datacenter = \"far\"");
    let source = shell_job("big", "batch", "true", "count = 2", "resources {\nmemory = 100000\n}");
    cluster.write("typo.hcl", source.replace("command", "comand"));
    for verb in ["validate", "run"] {
        let refused = cluster.nomad(&["job", verb, "typo.hcl"]);
        assert_eq!(refused.code, Some(1));
        assert_says(&refused.stderr, &["comand", "did you mean \"command\""]);
    }

    cluster.write("big.hcl", source.replacen("type =", "datacenters = [\"dc1\"]\ntype =", 1));
    let run = cluster.nomad(&["job", "run", "big.hcl"]);
    assert_eq!(run.code, Some(2), "{run:?}");
    let why = ["\"not in the job's datacenters\": 1 nodes excluded", "Dimension \"memory\" exhausted on 1 nodes"];
    assert_says(&run.stdout, &why);
    assert_says(&run.stdout, &["failed to place 2 allocations", "waiting for additional capacity"]);

    let status = nomad(&cluster, &["job", "status", "big"]);
    assert_says(&status, &why);
    assert_says(&status, &["Status = pending", "main 2 0 0 0 0 0 0"]);
    assert_says(&nomad(&cluster, &["eval", "list"]), &["job-register big", "queued-allocs big"]);
    let eval = cluster.api().list("/v1/evaluations?job=big&status=complete")[0]["ID"].as_str().unwrap().to_owned();
    assert_says(&nomad(&cluster, &["eval", "status", &eval[..8]]), &why);
}

#[test]
fn logs_are_read_tailed_and_followed() {
    let cluster = cluster(1);
    let gate = cluster.path("gate");
    let script = format!("seq 3; echo grumble >&2; until [ -e {gate:?} ]; do sleep 0.05; done; echo later; exit 3");
    let once = "restart {\nattempts = 0\n}\nreschedule {\nattempts = 0\n}";
    cluster.write("talk.hcl", shell_job("talk", "batch", &script, once, ""));
    nomad(&cluster, &["job", "run", "-detach", "talk.hcl"]);
    let alloc = only_alloc(&cluster, "talk", "running");

    let both = cluster.begin(cluster.nomad_command(&["alloc", "logs", "-f", &alloc]));
    let stdout = cluster.begin(cluster.nomad_command(&["alloc", "logs", "-f", "-stdout", &alloc]));
    wait_until("the output so far", || {
        both.stdout().contains("1\n2\n3") && both.stderr().contains("grumble") && stdout.stdout() == "1\n2\n3\n"
    });
    assert_eq!(nomad(&cluster, &["alloc", "logs", &alloc[..8]]), "1\n2\n3\n");
    assert_eq!(nomad(&cluster, &["alloc", "logs", "-stderr", &alloc]), "grumble\n");
    assert_eq!(nomad(&cluster, &["alloc", "logs", "-tail", "-n", "2", &alloc]), "2\n3\n");

    cluster.write("gate", "");
    assert_eq!(stdout.wait().ok(), "1\n2\n3\nlater\n");
    wait_until("the later output", || both.stdout().contains("later"));
    cluster.await_allocs("talk", "failed", 1);
    assert_says(&nomad(&cluster, &["alloc", "status", &alloc]), &["Client Status = failed", "Terminated Exit Code: 3"]);
}

fn node_id(cluster: &Cluster) -> String {
    cluster.await_node("agent-1", "ready")["ID"].as_str().unwrap().to_owned()
}

#[test]
fn metadata_and_eligibility_are_changed_and_read() {
    let mut cluster = cluster(0);
    let node = cluster.add_agent("agent-1", "client {\n meta {\n rack = \"r1\"\n old = \"yes\"\n }\n}");
    nomad(&cluster, &["node", "meta", "apply", "-node-id", &node[..8], "-unset", "old", "role=edge"]);
    let read = cluster.nomad(&["node", "meta", "read", "-json", "-node-id", &node[..8]]).json();
    assert_eq!(read["Meta"], json!({"rack": "r1", "role": "edge"}));
    assert_eq!(read["Dynamic"], json!({"old": null, "role": "edge"}));
    let read = nomad(&cluster, &["node", "meta", "read", "-node-id", &node]);
    assert_says(&read, &["All Meta\nrack = r1\nrole = edge", "Static Meta\nold = yes\nrack = r1"]);

    assert_says(&nomad(&cluster, &["node", "eligibility", "-disable", &node[..8]]), &["ineligible for scheduling"]);
    let status = nomad(&cluster, &["node", "status", &node]);
    assert_says(&status, &["Eligibility = ineligible", "Node registered", "Node marked as ineligible"]);
    nomad(&cluster, &["node", "eligibility", "-enable", &node[..8]]);
    assert_says(&nomad(&cluster, &["node", "status"]), &["false eligible ready"]);
}

#[test]
fn the_drain_monitor_follows_work_off_a_node_and_ends() {
    let mut cluster = cluster(1);
    let node = node_id(&cluster);
    for (id, kind) in [("web", "service"), ("logs", "system")] {
        cluster.submit(&shell_job(id, kind, "exec sleep 600", "", ""));
    }
    let (web, logs) = (only_alloc(&cluster, "web", "running"), only_alloc(&cluster, "logs", "running"));
    cluster.add_agent("agent-2", "");
    let status = |alloc: &str| cluster.api().get(&format!("/v1/allocation/{alloc}"))["ClientStatus"].take();
    let ended = ["Drain complete for node", "All allocations on node"];

    assert_says(&nomad(&cluster, &["node", "drain", "-enable", "-ignore-system", "-m", "new kernel", &node]), &ended);
    assert_eq!((status(&web), status(&logs)), (json!("complete"), json!("running")));
    let shown = cluster.api().get(&format!("/v1/node/{node}"));
    assert_eq!(pick(&shown["LastDrain"], &["Status", "Meta"]), json!(["complete", {"message": "new kernel"}]));
    assert_eq!(cluster.events_of_type("NodeDrainStarted")[0]["reason"], "new kernel");
    assert_says(&nomad(&cluster, &["node", "status", &node]), &["Eligibility = ineligible", "Drain complete"]);

    assert_says(&nomad(&cluster, &["node", "drain", "-enable", "-no-deadline", &node]), &ended);
    assert_eq!(status(&logs), "complete");
    assert_says(&nomad(&cluster, &["node", "drain", "-enable", &node]), &ended);
}

#[test]
fn a_drain_is_canceled_and_then_forced() {
    let cluster = cluster(1);
    let node = node_id(&cluster);
    cluster.submit(&shell_job("long", "batch", "exec sleep 600", "", ""));
    let alloc = only_alloc(&cluster, "long", "running");
    let listed = |phrase| assert_says(&nomad(&cluster, &["node", "status"]), &[phrase]);

    let monitor = cluster.begin(cluster.nomad_command(&["node", "drain", "-enable", "-deadline", "2h", &node]));
    wait_until("the monitor to begin", || monitor.stdout().contains("drain strategy set"));
    listed("true ineligible ready");
    assert_says(&nomad(&cluster, &["node", "status", &node]), &["Drain = true; 20"]);
    nomad(&cluster, &["node", "drain", "-disable", "-keep-ineligible", &node]);
    listed("false ineligible ready");
    wait_until("the monitor to see the end", || monitor.stdout().contains("Drain complete"));
    assert_eq!(cluster.api().get(&format!("/v1/node/{node}"))["LastDrain"]["Status"], "canceled");

    nomad(&cluster, &["node", "drain", "-enable", "-detach", "-m", "why", &node]);
    nomad(&cluster, &["node", "drain", "-disable", "-m", "why not", &node]);
    assert_eq!(cluster.events_of_type("NodeDrainCanceled").pop().unwrap()["reason"], "why not");
    listed("false eligible ready");
    assert_eq!(only_alloc(&cluster, "long", "running"), alloc);

    assert_says(&nomad(&cluster, &["node", "drain", "-enable", "-force", &node]), &["Drain complete"]);
    assert_eq!(only_alloc(&cluster, "long", "complete"), alloc);
    // Whatever became of the drain, the stock monitor exits only when nothing runs on the node.
    assert_says(&monitor.wait().ok(), &[&format!("Alloc \"{alloc}\""), "All allocations on node"]);
}

#[test]
fn the_drain_monitor_ends_when_the_node_dies_or_is_dead_already() {
    let mut cluster = cluster(1);
    let node = node_id(&cluster);
    cluster.submit(&shell_job("long", "batch", "exec sleep 600", "", ""));
    only_alloc(&cluster, "long", "running");
    let monitor = cluster.begin(cluster.nomad_command(&["node", "drain", "-enable", &node]));
    wait_until("the monitor to begin", || monitor.stdout().contains("drain strategy set"));
    cluster.kill("agent-1");
    assert_says(&monitor.wait().ok(), &["Drain complete", "All allocations on node"]);
    assert_eq!(cluster.api().get(&format!("/v1/node/{node}"))["LastDrain"]["Status"], "abandoned");
    assert_says(&nomad(&cluster, &["node", "status", "-short", &node]), &["Status = down"]);
    assert_says(&nomad(&cluster, &["node", "drain", "-enable", &node]), &["Drain complete"]);
}

#[test]
fn system_gc_forgets_finished_work() {
    let cluster = cluster(1);
    cluster.submit(&shell_job("once", "batch", "true", "", ""));
    cluster.submit(&shell_job("web", "service", "exec sleep 600", "", ""));
    let (once, web) = (only_alloc(&cluster, "once", "complete"), only_alloc(&cluster, "web", "running"));
    wait_until("the batch job to be dead", || cluster.api().get("/v1/job/once")["Status"] == "dead");
    nomad(&cluster, &["system", "gc"]);
    assert!(!nomad(&cluster, &["job", "status"]).contains("once"));
    assert_says(&cluster.nomad(&["alloc", "status", &once]).stderr, &["No allocation"]);
    assert_says(&nomad(&cluster, &["job", "status", "web"]), &[&web[..8], "run running"]);
    assert_says(&nomad(&cluster, &["alloc", "status", "-verbose", &web]), &["Client Status = running"]);
}
