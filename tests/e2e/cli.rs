//! The client commands, as people and scripts use them.

use std::{
    io::{Read, Write},
    process::Stdio,
};

use drayman_harness::{Cluster, Output, Process, Sandbox, is_alive, needs_root, shell_job, wait_for, wait_until};
use serde_json::Value;

use crate::{DRAYMAN, cluster};

const NO_RESTART: &str = "restart {\n attempts = 0\n}";

/// Runs a command line whose words hold no spaces.
#[track_caller]
pub fn drayman(sandbox: &Sandbox, line: &str) -> Output {
    begin(sandbox, line).wait()
}

pub fn begin(sandbox: &Sandbox, line: &str) -> Process {
    sandbox.begin(sandbox.drayman_command(&line.split(' ').collect::<Vec<_>>()))
}

/// The script runs in the sandbox's folder, and may call `await NAME`, which waits for that file.
pub fn in_sandbox(sandbox: &Sandbox, script: &str) -> String {
    format!("cd {:?}; await() {{ until [ -e $1 ]; do sleep 0.02; done; }}; {script}", sandbox.path(""))
}

/// Writes `ID.hcl`.
pub fn write_job(sandbox: &Sandbox, id: &str, kind: &str, script: &str, group: &str) {
    sandbox.write(&format!("{id}.hcl"), shell_job(id, kind, &in_sandbox(sandbox, script), group, ""));
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    let squeezed = text.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(squeezed.contains(part), "{part:?} is not in:\n{text}"));
}

#[track_caller]
pub fn assert_exits(output: &Output, code: i32, on_stderr: &[&str]) {
    assert_eq!(output.code, Some(code), "{}{}", output.stdout, output.stderr);
    assert_has(&output.stderr, on_stderr);
}

#[track_caller]
pub fn await_output(process: &Process, text: &str) {
    wait_until(&format!("{text:?} in the output"), || (process.stdout() + &process.stderr()).contains(text));
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn job_files_are_checked_and_converted_without_a_cluster() {
    let sandbox = Sandbox::new(DRAYMAN);
    write_job(&sandbox, "good", "batch", "true", "");
    write_job(&sandbox, "bad", "batch", "true", "cuont = 2");

    assert_has(&drayman(&sandbox, "job validate good.hcl").ok(), &["job \"good\" is valid"]);
    let mixed = drayman(&sandbox, "job validate -json bad.hcl missing.hcl good.hcl");
    assert_exits(&mixed, 1, &["bad.hcl:4", "cuont = 2", "did you mean \"count\"", "cannot read missing.hcl"]);
    let findings: Vec<Value> = serde_json::from_str(&mixed.stdout).unwrap();
    assert_eq!(findings.iter().map(|file| file["valid"] == true).collect::<Vec<_>>(), [false, false, true]);
    assert_exits(&drayman(&sandbox, "job run bad.hcl"), 1, &["bad.hcl:4", "did you mean \"count\""]);

    let converted = drayman(&sandbox, "job run -output good.hcl").ok();
    let mut command = sandbox.drayman_command(&["job", "run", "-json", "-output", "-"]);
    let mut again = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    again.stdin.take().unwrap().write_all(converted.as_bytes()).unwrap();
    let again: Value = serde_json::from_slice(&again.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(again["Job"]["ID"], "good");
    assert_eq!(again, serde_json::from_str::<Value>(&converted).unwrap());
}

#[test]
fn mistakes_in_a_command_are_named_and_exit_1() {
    let sandbox = Sandbox::new(DRAYMAN);
    let address = sandbox.http_address().to_string();
    assert_exits(&drayman(&sandbox, "job status"), 1, &[&address, "drayman dev"]);
    assert_exits(&drayman(&sandbox, "node status -ca-cert=ca.pem"), 1, &["TLS", "https://"]);
    assert_exits(&drayman(&sandbox, "job run --detahc a.hcl"), 1, &["--detach"]);
    assert_exits(&drayman(&sandbox, "replay --to teatime"), 1, &["an event's index, or a time"]);
    write_job(&sandbox, "web", "service", "true", "update {\n max_parallel = 0\n}");
    assert_exits(&drayman(&sandbox, "job run --wait web.hcl"), 1, &["--wait is for batch"]);

    let [ours, flag] = [4647, 4648].map(|port| sandbox.address(port).to_string());
    for (args, chosen) in [(&["log"][..], &ours), (&["log", "-address", &flag], &flag)] {
        let mut command = sandbox.drayman_command(args);
        command.env("DRAYMAN_ADDR", &ours);
        assert_exits(&sandbox.begin(command).wait(), 1, &[chosen]);
    }
}

#[test]
fn completions_work_in_bash() {
    let sandbox = Sandbox::new(DRAYMAN);
    sandbox.write("completions", drayman(&sandbox, "completions bash").ok());
    let script = "source completions; COMP_WORDS=(drayman job run --det); COMP_CWORD=3
        _drayman drayman --det run; echo ${COMPREPLY[@]}";
    assert_eq!(sandbox.begin(sandbox.command("bash", &["-c", script])).wait().ok(), "--detach\n");
}

#[test]
fn a_service_is_run_inspected_changed_and_stopped() {
    let cluster = cluster(1);
    let script = "trap 'await release; exit' INT TERM; echo $$ > pid; await never";
    write_job(&cluster, "web", "service", script, "network {\n port \"http\" {}\n}");
    let started = drayman(&cluster, "job run -check-index 0 web.hcl").ok();
    assert_has(&started, &["submitted", "placed on agent-1", "is running: 1 allocation"]);
    assert_has(&drayman(&cluster, "job run web.hcl").ok(), &["is unchanged", "is running: 1 allocation"]);
    assert_exits(&drayman(&cluster, "job run -check-index=0 web.hcl"), 1, &["modify index"]);
    assert_has(&cluster.api().get("/v1/job/web/submission?version=0")["Source"].to_string(), &["await never"]);

    let alloc = cluster.await_allocs("web", "running", 1).remove(0);
    let [id, node] = ["ID", "NodeID"].map(|key| alloc[key].as_str().unwrap());
    let row = format!("{id:.8} web.main[0] agent-1 0 run running");
    assert_has(&drayman(&cluster, "job status").ok(), &["web service 50 running"]);
    assert_has(&drayman(&cluster, "job status we").ok(), &["main 0 0 1 0 0 0", &row]);
    assert_has(&drayman(&cluster, "job status -verbose web").ok(), &[id, "Evaluations"]);
    assert_has(&drayman(&cluster, &format!("alloc status {id:.3}")).ok(), &[id, "http 127.", "\"main\": running"]);
    assert_has(&drayman(&cluster, "node status").ok(), &[&format!("{node:.8} agent-1 dc1 default - eligible ready")]);
    assert_has(&drayman(&cluster, "node status agent-1").ok(), &["CPU 100 MHz 7900 MHz 8000 MHz", &row]);
    assert_eq!(drayman(&cluster, "job status -json web").json(), cluster.api().get("/v1/job/web"));
    assert_eq!(drayman(&cluster, &format!("alloc status -json {id}")).json()["ID"], id);
    assert_eq!(drayman(&cluster, &format!("node status -json {node:.5}")).json()["Name"], "agent-1");
    assert_exits(&drayman(&cluster, "node status agent-9"), 1, &["no node is named \"agent-9\""]);
    assert_exits(&drayman(&cluster, "alloc status web"), 1, &["allocation's ID"]);

    write_job(&cluster, "web-2", "service", "await never", "count = 0");
    assert_eq!(drayman(&cluster, "job run --json web-2.hcl").json()["outcome"], "idle");
    assert_exits(&drayman(&cluster, "job stop we"), 1, &["matches 2 jobs", "web-2"]);
    write_job(&cluster, "web-2", "service", "await never", "count = 2");
    let changed = drayman(&cluster, "job run --json web-2.hcl").json();
    assert_eq!((&changed["outcome"], &changed["changed"]), (&"running".into(), &true.into()));
    assert_eq!(changed["allocations"].as_array().unwrap().len(), 2);
    assert_exits(&drayman(&cluster, "job stop web-"), 1, &["give its whole ID or --yes"]);
    assert_eq!(drayman(&cluster, "job stop -detach -json -yes web-2").json()["outcome"], "stopping");

    let pid = wait_for("the task's trap", || cluster.read("pid").trim().parse().ok());
    let mut stop = begin(&cluster, "job stop -purge web");
    await_output(&stop, "stopping on agent-1");
    assert!(stop.exited().is_none() && is_alive(pid));
    cluster.write("release", "");
    assert_has(&stop.wait().ok(), &["is purged"]);
    assert!(!is_alive(pid));
    assert_has(
        &drayman(&cluster, "log --job web --type JobStopped").ok(),
        &["Job web was stopped", "version 1, purged"],
    );
}

#[test]
fn job_run_exits_1_for_a_failing_task_and_2_for_work_that_does_not_fit() {
    let cluster = cluster(1);
    write_job(&cluster, "crash", "service", "printf 'no \\033[2Jdatabase\\n' >&2; exit 3", NO_RESTART);
    let crash = drayman(&cluster, "job run crash.hcl");
    assert_exits(&crash, 1, &["task \"main\" of allocation", "exited with code 3", "no \\u{1b}[2Jdatabase"]);
    wait_until("the replacement to be announced", || {
        drayman(&cluster, "job status crash").ok().contains("failed, and will be replaced in")
    });

    write_job(&cluster, "quits", "service", "true", "");
    assert_exits(&drayman(&cluster, "job run quits.hcl"), 1, &["exited with code 0"]);
    cluster.write("absent.hcl", shell_job("absent", "batch", "", "", "").replace("/bin/sh", "/no/such/program"));
    assert_exits(&drayman(&cluster, "job run absent.hcl"), 1, &["/no/such/program"]);

    cluster.write("big.hcl", shell_job("big", "service", "sleep 600", "count = 3", "resources {\n memory = 5000\n}"));
    let why = ["cannot place 2 allocations", "1 node excluded: memory exhausted"];
    assert_exits(&drayman(&cluster, "job run big.hcl"), 2, &why);
    assert_has(&drayman(&cluster, "job status big").ok(), &why);
    cluster.write("big.hcl", shell_job("big", "service", "sleep 600", "", "resources {\n memory = 9000\n}"));
    assert_exits(&drayman(&cluster, "job run big.hcl"), 2, &["an earlier version runs on in 1 allocation"]);
    let picky = "constraint {\n attribute = \"${meta.rack}\"\n value = \"r7\"\n}";
    write_job(&cluster, "picky", "batch", "true", picky);
    assert_exits(&drayman(&cluster, "job run --wait picky.hcl"), 2, &["1 node excluded: ${meta.rack} = r7"]);
    write_job(&cluster, "nowhere", "system", "true", picky);
    assert_exits(&drayman(&cluster, "job run nowhere.hcl"), 2, &["stays queued"]);
}

#[test]
fn job_run_follows_a_batch_through_reschedules_and_queues_to_its_end() {
    let cluster = cluster(1);
    let retry_once = format!("{NO_RESTART}\nreschedule {{\n attempts = 1\n delay = \"50ms\"\n}}");
    write_job(&cluster, "flaky", "batch", "[ -e tried ] || { touch tried; exit 1; }", &retry_once);
    assert_has(&drayman(&cluster, "job run --wait flaky.hcl").ok(), &["failed", "succeeded: 1 allocation"]);
    write_job(&cluster, "doomed", "batch", "echo hopeless >&2; exit 1", &retry_once);
    assert_exits(&drayman(&cluster, "job run --wait doomed.hcl"), 1, &["hopeless"]);
    assert_eq!(cluster.api().list("/v1/job/doomed/allocations").len(), 2);

    cluster.write("queue.hcl", shell_job("queue", "batch", "true", "count = 3", "resources {\n memory = 5000\n}"));
    assert_has(&drayman(&cluster, "job run --wait queue.hcl").ok(), &["succeeded: 3 allocations"]);
    write_job(&cluster, "each", "sysbatch", "true", "");
    assert_eq!(drayman(&cluster, "job run --wait --json each.hcl").json()["outcome"], "succeeded");
}

/// Starts `job run --wait` on a job that runs until the file `ID-done` exists.
fn begin_waiting(cluster: &Cluster, id: &str) -> Process {
    write_job(cluster, id, "batch", &format!("await {id}-done"), "");
    let run = begin(cluster, &format!("job run --wait {id}.hcl"));
    await_output(&run, "task main started");
    run
}

#[test]
fn job_run_ends_when_overtaken_and_rides_out_a_gateway_restart() {
    let mut cluster = cluster(1);
    let [stopped, purged, changed, patient] = ["a", "b", "c", "d"].map(|id| begin_waiting(&cluster, id));
    drayman(&cluster, "job stop a").ok();
    assert_exits(&stopped.wait(), 1, &["was stopped by somebody else"]);
    drayman(&cluster, "job stop --purge --detach b").ok();
    assert_exits(&purged.wait(), 1, &["was purged by somebody else"]);
    cluster.submit(&shell_job("c", "batch", "true", "", ""));
    assert_exits(&changed.wait(), 1, &["was changed by somebody else"]);

    cluster.kill("gateway");
    await_output(&patient, "Trying again");
    cluster.write("d-done", "");
    cluster.start("gateway");
    assert_has(&patient.wait().ok(), &["succeeded: 1 allocation"]);
}

#[test]
fn job_run_and_job_stop_end_when_their_node_goes_down() {
    let config = "server {\n heartbeat_grace = \"1s\"\n min_heartbeat_ttl = \"1s\"\n}";
    let mut cluster = Cluster::new(DRAYMAN, config).with_agents(1);
    write_job(&cluster, "each", "sysbatch", "await never", "");
    let run = begin(&cluster, "job run --wait each.hcl");
    cluster.submit(&shell_job("web", "service", "sleep 600", "", ""));
    await_output(&run, "task main started");
    cluster.await_allocs("web", "running", 1);

    cluster.kill("agent-1");
    assert_exits(&drayman(&cluster, "job stop web"), 1, &["may still run on agent-1"]);
    assert_exits(&run.wait(), 1, &["its node went down"]);
    assert_exits(&drayman(&cluster, "job stop each"), 0, &["may still run on agent-1"]);
}

#[test]
fn alloc_logs_prints_tails_and_follows_a_task_byte_for_byte() {
    let mut cluster = cluster(1);
    let script = "seq 100000; printf '\\033[1mwarn\\n' >&2; await more; echo more; await last; printf last";
    write_job(&cluster, "talk", "batch", script, "");
    drayman(&cluster, "job run -detach talk.hcl").ok();
    let id = wait_for("a placement", || cluster.api().list("/v1/job/talk/allocations").pop())["ID"].clone();
    let id = &id.as_str().unwrap()[..8];
    let numbers = |first: u32| (first..=100_000).map(|number| format!("{number}\n")).collect::<String>();

    let whole = begin(&cluster, &format!("alloc logs -f {id}"));
    await_output(&whole, "warn");
    assert!(drayman(&cluster, &format!("alloc logs {id} main")).ok() == numbers(1));
    assert_eq!(drayman(&cluster, "alloc logs -stderr -task main -job talk").ok(), "\x1b[1mwarn\n");
    assert_eq!(drayman(&cluster, &format!("alloc logs -tail {id}")).ok(), numbers(99_991));
    assert!(drayman(&cluster, &format!("alloc logs -tail -n 50000 {id}")).ok() == numbers(50_001));
    assert_eq!(drayman(&cluster, &format!("alloc logs --json -n 1 {id}")).json()["data"], "MTAwMDAwCg==");
    assert_exits(&drayman(&cluster, &format!("alloc logs {id} other")), 1, &["no task \"other\"", "main"]);

    let mut command = cluster.drayman_command(&["alloc", "logs", id]);
    let mut head = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    head.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let head = head.wait_with_output().unwrap();
    assert_eq!((head.status.code(), head.stderr), (Some(0), Vec::new()));

    let tail = begin(&cluster, &format!("alloc logs -f -stdout -n 1 {id}"));
    await_output(&tail, "100000");
    cluster.write("more", "");
    await_output(&tail, "more");
    cluster.kill("gateway");
    cluster.write("last", "");
    cluster.start("gateway");
    assert_eq!(tail.wait().ok(), "100000\nmore\nlast");
    assert!(whole.wait().ok() == numbers(1) + "more\nlast");
}

#[test]
fn the_log_is_filtered_followed_and_replayed() {
    let mut cluster = cluster(1);
    let follower = begin(&cluster, "log -follow -json");
    write_job(&cluster, "first", "batch", "true", "");
    let alloc = drayman(&cluster, "job run --wait --json first.hcl").json()["allocations"][0]["id"].clone();
    let id = alloc.as_str().unwrap();
    await_output(&follower, "AllocEnded");
    cluster.kill("gateway");
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
    write_job(&cluster, "second", "batch", "true", "");
    drayman(&cluster, "job run --wait second.hcl").ok();

    let events = json_lines(&drayman(&cluster, "log --json").ok());
    wait_until("the follower to catch up", || follower.stdout().matches('\n').count() >= events.len());
    assert_eq!(json_lines(&follower.stdout())[..events.len()], events);
    assert_eq!(cluster.events()[..events.len()], events);

    let readable = drayman(&cluster, "log --job fir --node agent-1").ok();
    assert_has(&readable, &[&format!("TaskExited Task main of first ({id:.8} on agent-1) ended with exit code 0")]);
    assert!(!readable.contains("second") && !readable.contains("JobRegistered"), "{readable}");
    let started = drayman(&cluster, &format!("log --json --alloc {id:.8} --type TaskStarted")).json();
    let index = started["index"].as_u64().unwrap();
    assert_eq!(json_lines(&drayman(&cluster, &format!("log --json --from {index}")).ok())[0], started);
    assert_exits(&drayman(&cluster, "log --job third"), 1, &["no job"]);

    let then = drayman(&cluster, &format!("replay --to {index}")).ok();
    assert_has(&then, &[&format!("after event {index},"), "first.main[0] agent-1 0 run running"]);
    assert!(!then.contains("second"), "{then}");
    let by_time = drayman(&cluster, &format!("replay -json -to {}", started["time"].as_str().unwrap())).json();
    assert_eq!(by_time["jobs"].as_array().unwrap().len(), 1);
    assert_eq!(drayman(&cluster, "replay --json").json()["allocations"], cluster.api().get("/v1/allocations"));
}

#[test]
fn an_eviction_fails_the_run_and_is_explained_wherever_it_shows() {
    let mut cluster = cluster(0);
    cluster.add_agent("agent-1", "client { eviction { enforce_ephemeral_disk = true } }");
    let group = "ephemeral_disk { size = 10 }\nreschedule { attempts = 0 }";
    let script = "head -c 12582912 /dev/zero > big; exec sleep 600";
    cluster.write("hog.hcl", shell_job("hog", "batch", script, group, "logs { disabled = true }"));
    let why = "for outgrowing its ephemeral disk: it used";
    assert_exits(&drayman(&cluster, "job run --wait hog.hcl"), 1, &[&format!("was evicted {why}")]);

    let id = cluster.await_allocs("hog", "failed", 1)[0]["ID"].as_str().unwrap().to_owned();
    let status = drayman(&cluster, &format!("alloc status {id}")).ok();
    assert_has(&status, &["Status = evicted, and will not be replaced", why, "had asked for 10.0 MiB"]);
    assert_has(&drayman(&cluster, "job status hog").ok(), &["Failures", why]);
    assert_has(&drayman(&cluster, "log --type AllocEvicted").ok(), &["on agent-1, main[0], was evicted", why]);
    let stock = cluster.nomad(&["alloc", "status", &id]).ok();
    assert_has(&stock, &["Client Status = failed", "Desired Status = evict", why]);
}

#[test]
fn usage_shows_against_the_limit_and_a_kill_for_memory_is_called_one() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let script = in_sandbox(&cluster, "await grow; exec dd if=/dev/zero of=/dev/null bs=100M count=1");
    let limits = "resources {\nmemory = 16\nmemory_max = 32\n}";
    cluster.submit(&shell_job(
        "hog",
        "batch",
        &script,
        &format!("{NO_RESTART}\nreschedule {{ attempts = 0 }}"),
        limits,
    ));
    let id = cluster.await_allocs("hog", "running", 1)[0]["ID"].as_str().unwrap().to_owned();
    let ours = || drayman(&cluster, &format!("alloc status {id}")).ok();
    let stock = || cluster.nomad(&["alloc", "status", "-stats", &id]).ok();
    assert_has(&ours(), &["Memory = 16 MB", "Memory limit = 32 MB", "Memory used =", "Processes and threads ="]);
    assert_has(&stock(), &["iB/16 MiB", "Max: 32 MiB", "Cache RSS Usage"]);

    cluster.write("grow", "");
    cluster.await_allocs("hog", "failed", 1);
    assert_has(&ours(), &["Last run = was killed for running out of memory"]);
    assert_has(&stock(), &["Exit Code: 137, Exit Message: \"OOM Killed\""]);
}
