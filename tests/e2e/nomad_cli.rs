//! The stock `nomad` command line against Drayman.

use drayman_harness::{Cluster, shell_job, wait_until};

use crate::cluster;

/// The output of a command that must succeed without complaint, with each run of blanks as one.
#[track_caller]
fn nomad(cluster: &Cluster, args: &[&str]) -> String {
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
fn assert_says(text: &str, phrases: &[&str]) {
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
    let phrases = ["Driver Status = raw_exec", "100/8000 MHz 300 MiB/8.0 GiB", "Host Resource Utilization", short];
    assert_says(&nomad(&cluster, &["node", "status", &node[..8]]), &phrases);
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
