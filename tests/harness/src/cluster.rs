use std::{collections::BTreeMap, ops::Deref, path::PathBuf};

use rustix::process::Signal;
use serde_json::Value;

use crate::{Api, Output, Process, Sandbox, tool, wait_for, wait_until};

pub const SERVICES: &[&str] = &["recorder", "relay", "scheduler", "heartbeater", "gc", "gateway"];

/// A cluster whose processes the test starts and kills one by one. Nothing restarts by itself.
///
/// A process is `nats`, or a subcommand with an optional suffix: `scheduler`, `recorder-2`, `agent-1`. Its name is
/// also its data folder and, for an agent, its node's name and its file `NAME.hcl`.
#[derive(Debug)]
pub struct Cluster {
    processes: BTreeMap<String, Process>,
    telemetry_ports: BTreeMap<String, u16>,
    nats_server: PathBuf,
    sandbox: Sandbox,
}

impl Deref for Cluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Cluster {
    /// Starts nothing yet. `config` is given to the heartbeater, gc, the gateway and every agent.
    pub fn new(drayman: impl Into<PathBuf>, config: &str) -> Self {
        let sandbox = Sandbox::new(drayman);
        // However full this machine is, nothing is evicted or cleaned up unless a test's own settings ask for it.
        let base = r#"
            client {
              cpu_total_compute = 8000
              memory_total_mb   = 8192
              disk_total_mb     = 100000
              network_interface = "lo"

              gc_disk_usage_threshold  = 100
              gc_inode_usage_threshold = 100
              eviction {
                hard = {
                  "memory.available"   = "0"
                  "nodefs.available"   = "0"
                  "nodefs.inodesFree"  = "0"
                  "imagefs.available"  = "0"
                  "imagefs.inodesFree" = "0"
                }
              }
            }
            plugin "docker" {
              config {
                enabled = false
              }
            }
            plugin "raw_exec" {
              config {
                enabled = true
              }
            }"#;
        sandbox.write("base.hcl", base);
        sandbox.write("cluster.hcl", config);
        let (listen, store) = (sandbox.nats_address(), sandbox.path("nats"));
        sandbox.write(
            "nats.conf",
            format!("listen: \"{listen}\"\njetstream {{ store_dir: {store:?}, sync_interval: always }}"),
        );
        let nats_server = tool("DRAYMAN_NATS_SERVER", "nats-server");
        Self { processes: BTreeMap::new(), telemetry_ports: BTreeMap::new(), nats_server, sandbox }
    }

    pub fn with_nats_server(self, nats_server: PathBuf) -> Self {
        Self { nats_server, ..self }
    }

    /// Starts NATS, every service and `agent-1` up to `agent-N`, and waits until all are ready.
    pub fn with_agents(mut self, agents: usize) -> Self {
        self.start("nats");
        SERVICES.iter().for_each(|service| self.start(service));
        SERVICES.iter().for_each(|service| self.await_health(service, "active"));
        (1..=agents).for_each(|number| _ = self.add_agent(&format!("agent-{number}"), ""));
        self
    }

    /// Gives the ID of its node, once that is ready.
    pub fn add_agent(&mut self, name: &str, config: &str) -> String {
        self.configure_agent(name, config);
        self.start(name);
        self.await_node(name, "ready")["ID"].as_str().unwrap().to_owned()
    }

    pub fn configure_agent(&self, name: &str, config: &str) {
        self.write(&format!("{name}.hcl"), format!("name = {name:?}\ndata_dir = {:?}\n{config}\n", self.path(name)));
    }

    pub fn start(&mut self, name: &str) {
        self.start_with(name, &[]);
    }

    pub fn start_with(&mut self, name: &str, extra_args: &[&str]) {
        let command = if name == "nats" {
            self.command(&self.nats_server, &["-c", "nats.conf"])
        } else {
            let next_port = 4700 + self.telemetry_ports.len() as u16;
            let port = *self.telemetry_ports.entry(name.to_owned()).or_insert(next_port);
            let kind = name.split('-').next().unwrap();
            let telemetry = self.address(port).to_string();
            let mut command = self.drayman_command(&[kind, "--nats", &self.nats_url(), "--telemetry-addr", &telemetry]);
            match kind {
                "agent" => command.args([
                    "--config",
                    "base.hcl",
                    "--config",
                    "cluster.hcl",
                    "--config",
                    &format!("{name}.hcl"),
                ]),
                "heartbeater" | "gc" => command.args(["--data-dir", name, "--config", "cluster.hcl"]),
                "gateway" => command
                    .args(["--data-dir", name, "--config", "cluster.hcl"])
                    .args(["--http-addr", &self.http_address().to_string()]),
                _ => command.args(["--data-dir", name]),
            };
            command.args(extra_args);
            command
        };
        let process = self.spawn(name, command);
        assert!(self.processes.insert(name.to_owned(), process).is_none(), "{name} was already running");
    }

    #[track_caller]
    pub fn process(&self, name: &str) -> &Process {
        &self.processes[name]
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn await_exit(&mut self, name: &str) -> Output {
        self.processes.remove(name).unwrap_or_else(|| panic!("{name} is not running")).wait()
    }

    #[track_caller]
    pub fn end_with(&mut self, name: &str, signal: Signal) -> Output {
        self.process(name).signal(signal);
        self.await_exit(name)
    }

    #[track_caller]
    pub fn kill(&mut self, name: &str) {
        self.end_with(name, Signal::KILL);
    }

    pub fn telemetry(&self, name: &str) -> Api {
        Api::new(self.address(self.telemetry_ports[name]))
    }

    /// What `/health` says, such as `active`. Empty if it does not answer.
    pub fn health(&self, name: &str) -> String {
        self.telemetry(name)
            .try_send("GET", "/health", &[], "")
            .map(|answer| answer.body.trim().to_owned())
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn await_health(&self, name: &str, condition: &str) {
        wait_until(&format!("{name} to be {condition}"), || self.health(name) == condition);
    }

    /// The sum of a metric over its labels.
    #[track_caller]
    pub fn metric(&self, name: &str, metric: &str) -> f64 {
        let text = self.telemetry(name).send("GET", "/metrics", "").body;
        let samples = text.lines().filter(|line| line.strip_prefix(metric).is_some_and(|rest| rest.starts_with('{')));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    /// The node's entry in the list, once it has that status.
    #[track_caller]
    pub fn await_node(&self, name: &str, status: &str) -> Value {
        wait_for(&format!("{name} to be {status}"), || {
            let nodes = self.api().try_get("/v1/nodes")?;
            nodes.as_array()?.iter().find(|node| node["Name"] == name && node["Status"] == status).cloned()
        })
    }
}

/// What tests ask of any cluster, however it was started.
impl Sandbox {
    /// Returns once the job is recorded.
    #[track_caller]
    pub fn submit(&self, job_file: &str) {
        self.write("job.nomad.hcl", job_file);
        self.drayman(&["job", "run", "--detach", "job.nomad.hcl"]).ok();
    }

    /// The job's allocations with that client status, once there are exactly `count`, oldest first.
    #[track_caller]
    pub fn await_allocs(&self, job: &str, status: &str, count: usize) -> Vec<Value> {
        wait_for(&format!("{count} {status} allocations of {job}"), || {
            let all = self.api().try_get(&format!("/v1/job/{job}/allocations"))?;
            let mut matching: Vec<_> =
                all.as_array()?.iter().filter(|alloc| alloc["ClientStatus"] == status).cloned().collect();
            matching.sort_by_key(|alloc| alloc["CreateIndex"].as_u64());
            (matching.len() == count).then_some(matching)
        })
    }

    /// The whole log.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let log = self.api().send("GET", "/v1/drayman/log", "");
        assert_eq!(log.status, 200, "{}", log.body);
        log.body.lines().filter(|line| !line.is_empty()).map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn events_of_type(&self, kind: &str) -> Vec<Value> {
        self.events().into_iter().filter(|event| event["type"] == kind).collect()
    }
}
