//! The jobs of one round, and two that stay throughout.

use drayman_harness::{Api, Cluster, shell_job, wait_for, wait_until};
use serde_json::{Value, json};

use super::fleet::{STEADY, VISITOR};

const SERVE: &str = "echo serving; exec sleep 3600";
const SMALL: &str = "resources {\ncpu = 10\nmemory = 32\n}\n";
const VOLUME: &str = "volume \"data\" {\ntype = \"host\"\nsource = \"data\"\n}\n";
const MOUNT: &str = "volume_mount {\nvolume = \"data\"\ndestination = \"/data\"\n}\n";
const SERVICE: &str = "service {\nname = \"web\"\ncheck {\ntype = \"script\"\ncommand = \"/bin/true\"\n\
    interval = \"2s\"\ntimeout = \"30s\"\n}\n}\n";
const KINDS: [&str; 4] = ["web", "cell", "task", "retry"];

pub fn jobs_in(rounds: usize) -> usize {
    rounds * KINDS.len()
}

pub struct Work(Api);

impl Work {
    /// A system job, and a service that is updated in every round.
    pub fn start(cluster: &Cluster) -> Self {
        let work = Self(cluster.api());
        work.submit(&isolated(shell_job("everywhere", "system", SERVE, "", SMALL)));
        work
    }

    /// Returns once the services run and the batch jobs have ended.
    pub fn begin(&self, round: usize) {
        let [web, cell, task, retry] = KINDS.map(|kind| format!("{kind}-{round}"));
        self.set_variable(&web, "first");
        let variable = template(&format!("{{{{ (nomadVar \"nomad/jobs/{web}\").word }}}}"));
        let peers = template("{{ range nomadService \"web\" }}{{ .Address }}{{ end }}");
        let rollout = "update { min_healthy_time = \"100ms\" }\n";
        let on_steady = format!("constraint {{\nattribute = \"${{node.unique.name}}\"\nvalue = {STEADY:?}\n}}\n");
        let once_more = "restart {\nattempts = 1\ndelay = \"10ms\"\n}\nreschedule { attempts = 0 }";
        let jobs = [
            shell_job(&web, "service", SERVE, "count = 2", &[SMALL, SERVICE, &variable].concat()),
            isolated(shell_job(&cell, "service", SERVE, VOLUME, &[SMALL, MOUNT, &peers].concat())),
            shell_job(&task, "batch", "head -c 100000 /dev/zero | tee local/result", "", SMALL),
            isolated(shell_job(&retry, "batch", "exit 1", once_more, SMALL)),
            shell_job("rolling", "service", &format!("{SERVE} # {round}"), &[rollout, &on_steady].concat(), SMALL),
        ];
        jobs.iter().for_each(|job| self.submit(job));
        self.await_status(&task, "complete");
        self.await_status(&retry, "failed");
        self.await_status(&cell, "running");
        let alloc = self.await_status(&web, "running");
        self.set_variable(&web, "second");
        self.0.send("GET", &format!("/v1/client/fs/logs/{alloc}?task=main&type=stdout&plain=true"), "");
        self.0.get(&format!("/v1/client/allocation/{alloc}/stats"));
        assert_eq!(self.0.send("GET", &format!("/ui/jobs/{web}"), "").status, 200);
    }

    pub fn end(&self, round: usize, leaves_one: bool) {
        self.0.send("DELETE", &format!("/v1/job/web-{round}"), "").json();
        if !leaves_one {
            self.0.send("DELETE", &format!("/v1/job/cell-{round}?purge=true"), "").json();
        }
        assert!(self.0.send("DELETE", &format!("/v1/var/nomad/jobs/web-{round}"), "").status < 300);
    }

    /// Until no node that is ready has anything left to start or to stop.
    pub fn await_calm(&self) {
        wait_until("the round's work to end", || {
            let nodes = self.0.list("/v1/nodes");
            let is_in_reach =
                |alloc: &&Value| nodes.iter().any(|node| node["ID"] == alloc["NodeID"] && node["Name"] != VISITOR);
            let is_changing = |alloc: &Value| {
                let is_wanted = alloc["DesiredStatus"] == "run" && !alloc["JobID"].as_str().unwrap().starts_with("web");
                alloc["ClientStatus"] == "pending" || (alloc["ClientStatus"] == "running" && !is_wanted)
            };
            !self.0.list("/v1/allocations?task_states=false").iter().filter(is_in_reach).any(is_changing)
        });
    }

    fn submit(&self, job_file: &str) {
        let job = self.0.send("POST", "/v1/jobs/parse", &json!({"JobHCL": job_file}).to_string()).json();
        self.0.send("PUT", "/v1/jobs", &json!({"Job": job}).to_string()).json();
    }

    fn set_variable(&self, job: &str, word: &str) {
        self.0.send("PUT", &format!("/v1/var/nomad/jobs/{job}"), &json!({"Items": {"word": word}}).to_string()).json();
    }

    /// Gives the ID of such an allocation. A batch job that is gone has ended too.
    fn await_status(&self, job: &str, status: &str) -> String {
        wait_for(&format!("an allocation of {job} to be {status}"), || {
            let allocs = self.0.list(&format!("/v1/job/{job}/allocations"));
            let found = allocs.iter().find(|alloc| alloc["ClientStatus"] == status);
            let is_collected = || status != "running" && self.0.try_get(&format!("/v1/job/{job}")).is_none();
            found.map(|alloc| alloc["ID"].as_str().unwrap().to_owned()).or_else(|| is_collected().then(String::new))
        })
    }
}

fn isolated(job: String) -> String {
    job.replace("\"raw_exec\"", "\"exec\"")
}

fn template(text: &str) -> String {
    format!("template {{\ndata = {text:?}\ndestination = \"local/out\"\nsplay = \"0s\"\n}}\n")
}
