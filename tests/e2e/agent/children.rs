//! The processes that a task starts.

use drayman_harness::is_alive;

use super::*;

#[test]
fn a_child_may_pass_on_the_last_output_and_one_that_stays_is_killed() {
    let cluster = cluster(1);
    let after_exit = "(while [ -e /proc/$$ ]; do sleep 0.01; done; echo last) &";
    run_once(&cluster, "batch", &format!("sleep 600 & echo $! > $TMPDIR/pid; {after_exit} echo first"), "");
    let alloc = await_alloc(&cluster, "complete");
    assert_eq!(output(&cluster, &alloc, "stdout"), "first\nlast\n");
    assert!(!is_alive(await_pids(&cluster, "pid", 1)[0]));
}

#[test]
fn a_child_that_signals_the_supervisor_gives_no_order() {
    let cluster = cluster(1);
    let signals = "(for signal in USR1 USR2 40; do kill -$signal $PPID; done)";
    // The supervisor copies this much only after it has looked at its signals.
    run_once(&cluster, "batch", &format!("{signals}; seq 200000"), "");
    let exit = wait_for("the exit", || cluster.events_of_type("TaskExited").pop());
    assert_eq!(exit["exit"], serde_json::json!({"code": 0}));
}
