//! The agents of `drayman dev`.

use drayman_harness::{Sandbox, Signal};

use super::*;

#[test]
fn dev_waits_for_the_agents_of_a_killed_dev_to_stop_their_tasks() {
    let sandbox = Sandbox::new(crate::DRAYMAN);
    let (http, nats) = (sandbox.http_address().to_string(), sandbox.nats_address().to_string());
    let args = ["dev", "--data-dir", "data", "--http-addr", &http, "--nats-addr", &nats];
    let first = sandbox.begin(sandbox.drayman_command(&args));
    wait_until("the cluster", || first.stdout().contains("Drayman is ready"));
    let script = format!("trap '' INT; echo up > $TMPDIR/up; {AWAIT_GO}");
    sandbox.submit(&shell_job("job", "batch", &script, NO_RETRY, "kill_timeout = \"30s\""));
    wait_until("the task", || !sandbox.read("up").is_empty());
    let pid = |name: &str| sandbox.read(&format!("data/run/{name}.pid")).trim().parse().unwrap();
    let listeners = ["nats-server", "gateway"].map(pid);
    first.signal(Signal::KILL);
    first.wait();

    let second = sandbox.begin(sandbox.drayman_command(&args));
    wait_until("dev to say that it waits", || second.stdout().contains("Waiting for the earlier agent"));
    wait_until("the ports to be free", || !listeners.into_iter().any(drayman_harness::is_alive));
    sandbox.write("go", "");
    wait_until("the cluster again", || second.stdout().contains("Drayman is ready"));
    second.signal(Signal::INT);
    second.wait().ok();
}
