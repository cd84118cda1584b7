//! The docker driver, against this machine's engine.

mod cleanup;
mod consent;
mod containers;
mod limits;
mod options;
mod pulls;
mod recovery;
mod relay;
mod sessions;

use std::path::PathBuf;

use drayman_harness::{
    Cluster,
    docker::{Docker, docker_job, needs_docker},
    wait_for, wait_until,
};
use serde_json::{Value, json};

use self::relay::Relay;

const AGENT: &str = "agent-1";
const NO_RETRY: &str = "restart { attempts = 0 }\nreschedule {\nattempts = 0\nunlimited = false\n}";
/// Waits for [`Scene::go`].
const AWAIT_GO: &str = "until [ -e /alloc/data/go ]; do sleep 0.05; done";

/// A cluster of one agent. The fields are dropped in this order.
struct Scene {
    docker: Docker,
    cluster: Cluster,
    node: String,
}

impl Scene {
    /// `None` if the test is skipped. `plugin` goes inside the plugin's `config`.
    fn new(plugin: &str) -> Option<Self> {
        let mut scene = Self::without_agent()?;
        scene.start_agent(plugin);
        Some(scene)
    }

    fn without_agent() -> Option<Self> {
        let config = r#"
            server { heartbeat_grace = "5m" }
            client {
              gc_interval = "200ms"
              # However full this machine's disk is, only a test's own rules remove anything.
              gc_disk_usage_threshold  = 100
              gc_inode_usage_threshold = 100
            }
            plugin "docker" {
              config { enabled = true }
            }"#;
        let cluster = needs_docker().then(|| Cluster::new(crate::DRAYMAN, config).with_agents(0))?;
        Some(Self { docker: Docker::new(), cluster, node: String::new() })
    }

    fn start_agent(&mut self, plugin: &str) {
        self.node = self.cluster.add_agent(AGENT, &format!("plugin \"docker\" {{\nconfig {{\n{plugin}\n}}\n}}"));
    }

    fn restart_agent(&mut self, plugin: &str) {
        self.cluster.kill(AGENT);
        self.start_agent(plugin);
        self.cluster.await_health(AGENT, "active");
    }

    /// Submits a batch job that is neither restarted nor replaced.
    fn run(&self, job: &str, image: &str, script: &str, config: &str) {
        self.cluster.submit(&docker_job(job, "batch", image, script, NO_RETRY, "", config));
    }

    fn stop(&self, job: &str) {
        self.cluster.api().send("DELETE", &format!("/v1/job/{job}"), "").json();
    }

    /// The ID of the job's one allocation, once it has that status.
    #[track_caller]
    fn await_alloc(&self, job: &str, status: &str) -> String {
        wait_for(&format!("{job} to be {status}"), || {
            let allocs = self.cluster.api().try_get(&format!("/v1/job/{job}/allocations"))?;
            let alloc = allocs.get(0)?;
            let has_ended = ["complete", "failed"].iter().any(|end| alloc["ClientStatus"] == *end);
            assert!(!has_ended || alloc["ClientStatus"] == status, "{job} is not {status}: {alloc:#}");
            (alloc["ClientStatus"] == status).then(|| alloc["ID"].as_str().unwrap().to_owned())
        })
    }

    /// Its standard output, once it has succeeded.
    #[track_caller]
    fn result(&self, job: &str) -> String {
        self.output(&self.await_alloc(job, "complete"), "stdout")
    }

    /// Why it could not start.
    #[track_caller]
    fn refusal(&self, job: &str) -> String {
        self.await_alloc(job, "failed");
        self.told(job, "TaskStartFailed", "error")[0].as_str().unwrap().to_owned()
    }

    /// One field of each of the job's events of that type.
    fn told(&self, job: &str, kind: &str, field: &str) -> Vec<Value> {
        let events = self.cluster.events_of_type(kind).into_iter();
        events.filter(|event| event["job"] == job).map(|event| event[field].clone()).collect()
    }

    fn output(&self, alloc: &str, stream: &str) -> String {
        let path = format!("/v1/client/fs/logs/{alloc}?task=main&type={stream}&plain=true");
        self.cluster.api().send("GET", &path, "").body
    }

    #[track_caller]
    fn await_output(&self, alloc: &str, words: &str) {
        wait_until(&format!("the task to say {words:?}"), || self.output(alloc, "stdout").contains(words));
    }

    fn path(&self, alloc: &str, inside: &str) -> PathBuf {
        self.cluster.path(AGENT).join("alloc").join(alloc).join(inside)
    }

    fn go(&self, alloc: &str) {
        std::fs::write(self.path(alloc, "alloc/data/go"), "").unwrap();
    }

    /// The node, once its docker driver is so.
    #[track_caller]
    fn await_driver(&self, detected: bool, healthy: bool) -> Value {
        wait_for(&format!("a driver with detected={detected} and healthy={healthy}"), || {
            let node = self.cluster.api().try_get(&format!("/v1/node/{}", self.node))?;
            let driver = &node["Drivers"]["docker"];
            (driver["Detected"] == detected && driver["Healthy"] == healthy).then_some(node)
        })
    }

    #[track_caller]
    fn await_no_container(&self) {
        wait_until("the containers to be removed", || self.docker.containers().is_empty());
    }
}

fn container(alloc: &str) -> String {
    format!("drayman-main-{alloc}-1")
}

#[track_caller]
fn assert_has(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in {text:?}");
}
