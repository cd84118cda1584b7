//! Tasks outlive their agent, and no process outlives its task.

use std::fs;

use drayman_harness::{Signal, is_alive, shell_job, signal, wait_until};
use serde_json::{Value, json};

use super::*;

const LINGER: &str = "echo $$ > $TMPDIR/pid; exec sleep 600";
/// The shell, its child, one in a session of its own, and one that has also lost its parent.
const FAMILY: &str = "echo $$ >> $TMPDIR/pids
    sleep 600 & echo $! >> $TMPDIR/pids
    setsid sleep 600 & echo $! >> $TMPDIR/pids
    (setsid sleep 600 & echo $! >> $TMPDIR/pids)";

fn restart_agent(cluster: &mut Cluster, signal: Signal) {
    cluster.end_with(AGENT, signal);
    cluster.start(AGENT);
    cluster.await_health(AGENT, "active");
}

/// The journal of the one run that is under way.
fn journal(cluster: &Cluster) -> PathBuf {
    fs::read_dir(cluster.path(AGENT).join("agent/runs")).unwrap().next().unwrap().unwrap().path()
}

fn supervisor(cluster: &Cluster) -> u32 {
    let first: Value =
        serde_json::from_str(fs::read_to_string(journal(cluster)).unwrap().lines().next().unwrap()).unwrap();
    first["supervisor"]["pid"].as_u64().unwrap() as u32
}

#[test]
fn a_task_keeps_its_process_across_agent_restarts_and_is_gone_after_its_stop() {
    let mut cluster = cluster(1);
    run_once(&cluster, "service", LINGER, "");
    let pid = await_pids(&cluster, "pid", 1)[0];
    await_alloc(&cluster, "running");
    let supervisor = supervisor(&cluster);
    cluster.process(AGENT).signal(Signal::HUP);
    assert_eq!(cluster.end_with(AGENT, Signal::TERM).code, Some(0));
    cluster.start(AGENT);
    cluster.await_health(AGENT, "active");
    restart_agent(&mut cluster, Signal::KILL);
    assert!(is_alive(pid));

    stop_job(&cluster);
    await_alloc(&cluster, "complete");
    assert!(!is_alive(pid) && !is_alive(supervisor));
    assert_eq!(await_pids(&cluster, "pid", 1), [pid]);
    assert_eq!(only_event(&cluster, "TaskExited")["exit"], json!({"signal": 2}));
    only_event(&cluster, "TaskStarted");
    only_event(&cluster, "NodeRegistered");
}

#[test]
fn a_finished_batch_task_does_not_run_again_and_its_logs_stay() {
    let mut cluster = cluster(1);
    run_once(&cluster, "batch", "echo ran | tee -a $TMPDIR/runs", "");
    let alloc = await_alloc(&cluster, "complete");
    restart_agent(&mut cluster, Signal::KILL);
    // Work that comes later shows that the agent has been through its slice.
    cluster.submit(&shell_job("later", "batch", "true", "", ""));
    cluster.await_allocs("later", "complete", 1);
    assert_eq!((cluster.read("runs"), output(&cluster, &alloc, "stdout")), ("ran\n".to_owned(), "ran\n".to_owned()));
    assert_eq!(await_alloc(&cluster, "complete"), alloc);
}

#[test]
fn a_bystander_that_holds_a_saved_process_id_gets_no_signal() {
    let mut cluster = cluster(0);
    // It leads a session, as the supervisor did, and any signal that the agent sends would end it.
    let mut bystander = cluster.spawn("bystander", cluster.command("setsid", &["sleep", "600"]));
    cluster.add_agent(AGENT, "");
    run_once(&cluster, "service", LINGER, "");
    let pid = await_pids(&cluster, "pid", 1)[0];
    await_alloc(&cluster, "running");
    cluster.kill(AGENT);
    let supervisor = supervisor(&cluster);
    signal(supervisor, Signal::KILL);
    wait_until("the task to die with its supervisor", || !is_alive(pid));
    stop_job(&cluster);

    let saved = fs::read_to_string(journal(&cluster)).unwrap();
    let forged = saved.replace(&format!("\"pid\":{supervisor},"), &format!("\"pid\":{},", bystander.pid()));
    assert_ne!(saved, forged);
    fs::write(journal(&cluster), forged).unwrap();
    cluster.start(AGENT);

    wait_until("the allocation to end", || !cluster.events_of_type("AllocEnded").is_empty());
    assert!(only_event(&cluster, "TaskExited")["exit"]["unknown"].is_string());
    assert_eq!(bystander.exited(), None);
}

#[test]
fn the_exit_code_and_output_of_a_task_that_ends_without_its_agent_are_kept() {
    let mut cluster = cluster(1);
    run_once(&cluster, "batch", &format!("{AWAIT_GO}; echo last words; exit 42"), "");
    let alloc = await_alloc(&cluster, "running");
    cluster.kill(AGENT);
    cluster.write("go", "");
    let supervisor = supervisor(&cluster);
    wait_until("the supervisor to end", || !is_alive(supervisor));
    cluster.start(AGENT);
    await_alloc(&cluster, "failed");
    assert_eq!(only_event(&cluster, "TaskExited")["exit"], json!({"code": 42}));
    assert_eq!(output(&cluster, &alloc, "stdout"), "last words\n");
}

#[test]
fn every_task_runs_exactly_once_though_the_agent_is_killed_while_starting_them() {
    const COUNT: usize = 60;
    let mut cluster = cluster(1);
    let (group, small) = (format!("count = {COUNT}\n{NO_RETRY}"), "resources { memory = 10 }");
    cluster.kill(AGENT);
    cluster.submit(&shell_job("job", "batch", "echo $NOMAD_ALLOC_INDEX >> $TMPDIR/runs", &group, small));
    let runs =
        |cluster: &Cluster| cluster.read("runs").lines().map(|line| line.parse().unwrap()).collect::<Vec<usize>>();
    for _ in 0..4 {
        let before = runs(&cluster).len();
        cluster.start(AGENT);
        wait_until("another task to run", || runs(&cluster).len() > before.min(COUNT - 1));
        cluster.kill(AGENT);
    }
    cluster.start(AGENT);
    cluster.await_allocs("job", "complete", COUNT);
    let mut runs = runs(&cluster);
    runs.sort_unstable();
    assert_eq!(runs, Vec::from_iter(0..COUNT));
    assert_eq!(cluster.events_of_type("TaskStarted").len(), COUNT);
}

#[test]
fn a_stop_ends_the_whole_process_tree() {
    let cluster = cluster(1);
    run_once(&cluster, "service", &format!("trap '' INT; {FAMILY}; wait"), "kill_timeout = \"100ms\"");
    let pids = await_pids(&cluster, "pids", 4);
    stop_job(&cluster);
    await_alloc(&cluster, "complete");
    assert!(!pids.into_iter().any(is_alive));
}

#[test]
fn a_task_that_exits_takes_its_process_tree_with_it() {
    let cluster = cluster(1);
    run_once(&cluster, "batch", FAMILY, "");
    await_alloc(&cluster, "complete");
    assert!(!await_pids(&cluster, "pids", 4).into_iter().any(is_alive));
}

#[test]
fn a_killed_supervisor_leaves_no_orphan() {
    let cluster = cluster(1);
    let unmarked = "env -i sleep 600 & echo $! >> $TMPDIR/pids";
    run_once(&cluster, "service", &format!("{FAMILY}; {unmarked}; wait"), "");
    let pids = await_pids(&cluster, "pids", 5);
    signal(supervisor(&cluster), Signal::KILL);
    await_alloc(&cluster, "failed");
    assert!(!pids.into_iter().any(is_alive));
}

/// The processes that are `drayman supervise` with an argument that starts so.
fn supervising(cluster: &Cluster, argument: &str) -> Vec<u32> {
    let start = format!("drayman\0supervise\0{argument}");
    let has_it =
        |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.starts_with(start.as_bytes()));
    cluster.processes().into_iter().filter(has_it).collect()
}

#[test]
fn the_nursery_of_supervisors_is_replaced_when_killed_and_ends_with_its_agent_while_tasks_run_on() {
    let mut cluster = cluster(1);
    run_once(&cluster, "service", LINGER, "");
    let (pid, alloc) = (await_pids(&cluster, "pid", 1)[0], await_alloc(&cluster, "running"));
    assert_eq!(supervising(&cluster, &alloc), [supervisor(&cluster)]);
    let [nursery] = supervising(&cluster, "--nursery")[..] else { panic!("there should be one") };
    signal(nursery, Signal::KILL);
    wait_until("the nursery to end", || !is_alive(nursery));

    cluster.submit(&shell_job("next", "batch", "true", &format!("count = 3\n{NO_RETRY}"), ""));
    cluster.await_allocs("next", "complete", 3);
    let [nursery] = supervising(&cluster, "--nursery")[..] else { panic!("there should be one again") };
    cluster.kill(AGENT);
    wait_until("the nursery to end with its agent", || !is_alive(nursery));
    assert!(is_alive(pid));
}

#[test]
fn an_agent_without_nats_adopts_and_restarts_tasks_and_reports_later() {
    let mut cluster = cluster(1);
    let script = format!("echo $$ >> $TMPDIR/pids; [ -e $TMPDIR/go ] && exit 0; {AWAIT_GO}; exit 7");
    cluster.submit(&shell_job("job", "batch", &script, "restart { delay = \"10ms\" }", ""));
    await_pids(&cluster, "pids", 1);
    await_alloc(&cluster, "running");
    cluster.kill("nats");
    cluster.kill(AGENT);
    cluster.start(AGENT);
    cluster.write("go", "");
    await_pids(&cluster, "pids", 2);
    wait_until("the agent to see the end", || cluster.process(AGENT).stderr().contains("task ended"));
    cluster.kill(AGENT);
    cluster.start(AGENT);

    cluster.start("nats");
    await_alloc(&cluster, "complete");
    let exits: Vec<_> = cluster.events_of_type("TaskExited").iter().map(|event| event["exit"].clone()).collect();
    assert_eq!(exits, [json!({"code": 7}), json!({"code": 0})]);
}
