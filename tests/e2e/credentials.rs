//! Clusters whose NATS demands credentials and TLS.

mod confinement;
mod hosts;
mod raw;
mod refusals;
mod renewal;

use drayman_events::NodeId;
use drayman_harness::{Process, Sandbox, wait_until};

const FOLDER: &str = "keys";
const CONTROL: &str = "keys/control.creds";
/// However full this machine is, nothing is evicted.
const AGENT: &str = r#"
    client {
      network_interface = "lo"
      eviction { hard = { "memory.available" = "0", "nodefs.available" = "0", "nodefs.inodesFree" = "0" } }
    }
    plugin "docker" {
      config { enabled = false }
    }
    plugin "raw_exec" {
      config { enabled = true }
    }"#;

fn with_credentials() -> Sandbox {
    let sandbox = Sandbox::new(crate::DRAYMAN);
    sandbox.drayman(&["credentials", "init", FOLDER, "--host", &sandbox.nats_address().ip().to_string()]).ok();
    sandbox.write("agent.hcl", AGENT);
    sandbox
}

/// `dev` or `server`, on the sandbox's addresses.
fn begin(sandbox: &Sandbox, command: &str, more: &[&str]) -> Process {
    let (http, nats) = (sandbox.http_address().to_string(), sandbox.nats_address().to_string());
    let args = [command, "--data-dir", "server", "--http-addr", &http, "--nats-addr", &nats];
    sandbox.begin(sandbox.drayman_command(&[&args, more].concat()))
}

fn ready(mut process: Process) -> Process {
    wait_until("the server", || {
        assert_eq!(process.exited(), None, "{}", process.stderr());
        process.stdout().contains("Drayman is ready")
    });
    process
}

/// Writes `NAME.creds`.
fn enrol(sandbox: &Sandbox, name: &str) -> NodeId {
    let enrolled = sandbox.drayman(&["node", "enrol", name, "--out", &format!("{name}.creds"), "--json"]).json();
    enrolled["node"].as_str().unwrap().parse().unwrap()
}

fn begin_agent(sandbox: &Sandbox, nats: &str, data_dir: &str, file: &str, more: &[&str]) -> Process {
    let args = ["agent", "--config", "agent.hcl", "--nats", nats, "--data-dir", data_dir];
    let mut command = sandbox.drayman_command(&[&args, more].concat());
    command.env("DRAYMAN_CREDENTIALS", file).env("DRAYMAN_TOKEN", "not for tasks");
    sandbox.begin(command)
}

fn await_registration(agent: &Process) {
    wait_until("the agent to register", || agent.stderr().contains("registered"));
}
