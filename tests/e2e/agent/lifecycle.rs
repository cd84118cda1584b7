//! How tasks stop, restart and fail.

use drayman_harness::{Signal, is_alive, wait_until};
use serde_json::json;

use super::*;

#[test]
fn a_stop_waits_out_both_delays_then_sends_the_kill_signal_once_then_kills_even_across_an_agent_restart() {
    let mut cluster = cluster(1);
    let script = "trap 'date +%s%3N >> $TMPDIR/signalled' USR1; echo $$ > $TMPDIR/pid; while :; do sleep 0.02; done";
    let task = "kill_signal = \"SIGUSR1\"\nkill_timeout = \"1500ms\"\nshutdown_delay = \"300ms\"";
    cluster.submit(&shell_job("job", "service", script, "shutdown_delay = \"200ms\"", task));
    await_pids(&cluster, "pid", 1);
    stop_job(&cluster);
    wait_until("the kill signal", || cluster.read("signalled").ends_with('\n'));
    cluster.end_with(AGENT, Signal::KILL);
    cluster.start(AGENT);
    await_alloc(&cluster, "complete");

    let (asked, exited) = (millis(&only_event(&cluster, "TaskStopping")), only_event(&cluster, "TaskExited"));
    let signalled: i64 = cluster.read("signalled").trim().parse().expect("one signal");
    assert!(signalled - asked >= 499 && millis(&exited) - asked >= 1999, "{asked} {signalled} {exited}");
    assert_eq!(exited["exit"], json!({"signal": 9}));
}

#[test]
fn a_stop_may_skip_the_shutdown_delay() {
    let cluster = cluster(1);
    run_once(&cluster, "service", "exec sleep 600", "shutdown_delay = \"1h\"");
    await_alloc(&cluster, "running");
    cluster.api().send("DELETE", "/v1/job/job?no_shutdown_delay=true", "").json();
    await_alloc(&cluster, "complete");
}

#[test]
fn a_service_is_restarted_until_its_attempts_are_used_up_and_its_log_goes_on() {
    let cluster = cluster(1);
    run_once(&cluster, "service", "echo run", "restart {\nattempts = 2\ndelay = \"20ms\"\n}");
    let alloc = await_alloc(&cluster, "failed");
    assert_eq!(output(&cluster, &alloc, "stdout"), "run\nrun\nrun\n");
    assert_eq!(cluster.events_of_type("TaskRestarting").len(), 2);
    assert_eq!(cluster.metric(AGENT, "drayman_agent_task_starts_total"), 3.0);
}

#[test]
fn a_command_that_does_not_exist_fails_at_once_by_name() {
    let cluster = cluster(1);
    cluster.submit(&shell_job("job", "batch", "", NO_RETRY, "restart { attempts = 3 }").replace("/bin/sh", "nonesuch"));
    await_alloc(&cluster, "failed");
    let error = only_event(&cluster, "TaskStartFailed")["error"].to_string();
    assert!(error.contains("nonesuch") && error.contains("No such file"), "{error}");
}

#[test]
fn a_task_that_fails_stops_its_sibling_and_fails_the_allocation() {
    let cluster = cluster(1);
    let sibling = r#"task "sibling" {
        driver = "raw_exec"
        config {
          command = "sh"
          args    = ["-c", "echo $$ > $TMPDIR/pid; exec sleep 600"]
        }
      }"#;
    cluster.submit(&shell_job("job", "service", &format!("{AWAIT_GO}; exit 1"), &format!("{NO_RETRY}\n{sibling}"), ""));
    let pid = await_pids(&cluster, "pid", 1)[0];
    cluster.write("go", "");
    await_alloc(&cluster, "failed");
    assert!(!is_alive(pid));
    assert_eq!(only_event(&cluster, "TaskStopping")["why"], json!({"sibling_failed": "main"}));
    let endings: Vec<_> =
        cluster.events_of_type("TaskEnded").iter().map(|end| json!([end["task"], end["ending"]])).collect();
    assert_eq!(endings, [json!(["main", "failed"]), json!(["sibling", "stopped"])]);
}
