//! Real clusters for end-to-end tests and benchmarks.
//!
//! Each [`Sandbox`] has a loopback address and a folder of its own, and ends every process in it when it is dropped.

mod api;
pub mod browser;
mod cgroups;
mod cluster;
pub mod docker;
pub mod hosts;
mod mounts;
mod needs;
mod peer;
mod process;
mod sandbox;
pub mod surface;

use std::time::{Duration, Instant};

pub use self::{
    api::{Api, Response},
    cgroups::remove_cgroup,
    cluster::{Cluster, SERVICES},
    needs::{needs, needs_root},
    peer::{Enclosure, Peer, Role},
    process::{Output, Process, is_alive, signal},
    sandbox::{Sandbox, nats_servers, tool},
};
pub use rustix::process::Signal;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until there is an answer.
#[track_caller]
pub fn wait_for<T>(what: &str, mut answer: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = answer() {
            return answer;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// A job of one `raw_exec` task, `main`, that runs `script` in a shell. `group` and `task` go inside those blocks.
///
/// It has a deployment only if `group` has an `update` block. The default one would write to the log ten seconds later.
pub fn shell_job(id: &str, kind: &str, script: &str, group: &str, task: &str) -> String {
    let script = serde_json::Value::from(script).to_string().replace("${", "$${").replace("%{", "%%{");
    let rolls_out = matches!(kind, "service" | "system") && !group.contains("update");
    let update = if rolls_out { "  update {\n    max_parallel = 0\n  }\n" } else { "" };
    format!(
        r#"job "{id}" {{
  type = "{kind}"
  group "main" {{
    {group}
    task "main" {{
      driver = "raw_exec"
      config {{
        command = "/bin/sh"
        args    = ["-c", {script}]
      }}
      {task}
    }}
  }}
{update}}}
"#
    )
}
