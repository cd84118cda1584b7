//! Two nodes that stay, and in each round a visitor with a new identity.

use std::fs;

use drayman_harness::{Api, Cluster, Signal, remove_cgroup, wait_until};
use serde_json::json;

use super::gauges::cgroups_of;

/// Its process lasts the whole run.
pub const STEADY: &str = "agent-1";
/// It is killed, drained and shut down in turn.
pub const SHAKEN: &str = "agent-2";
/// Always this name, on a wiped disk.
pub const VISITOR: &str = "agent-3";

pub struct Fleet {
    /// Of every node that there has been.
    pub ids: Vec<String>,
    config: String,
    /// A removed node stays in every state for good, as its tombstone.
    removes: bool,
}

impl Fleet {
    pub fn start(cluster: &mut Cluster) -> Self {
        fs::create_dir(cluster.path("volume")).unwrap();
        let volume = format!("host_volume \"data\" {{ path = {:?} }}", cluster.path("volume"));
        let config =
            format!("leave_on_terminate = true\nclient {{\n{volume}\ndrain_on_shutdown {{ force = true }}\n}}");
        let removes = std::env::var_os("BENCH_CHURN_NO_REMOVALS").is_none();
        Self { ids: [STEADY, SHAKEN].map(|name| cluster.add_agent(name, &config)).into(), config, removes }
    }

    pub fn welcome(&mut self, cluster: &mut Cluster, round: usize) {
        cluster.configure_agent(VISITOR, &format!("{}\nclient {{ meta {{ round = {round} }} }}", self.config));
        cluster.start(VISITOR);
        let (api, known) = (cluster.api(), self.ids.len());
        wait_until("a new node", || {
            let nodes = api.list("/v1/nodes");
            let mut ids = nodes.iter().map(|node| node["ID"].as_str().unwrap().to_owned());
            self.ids.extend(ids.find(|id| !self.ids.contains(id)));
            self.ids.len() > known
        });
    }

    /// While the round's work runs.
    pub fn shake(&self, cluster: &mut Cluster, round: usize) {
        match round % 6 {
            0 => cluster.kill(SHAKEN),
            2 => _ = cluster.end_with(SHAKEN, Signal::TERM).ok(),
            4 => {
                drain(&cluster.api(), &self.ids[1]);
                let body = json!({"Eligibility": "eligible"}).to_string();
                cluster.api().send("PUT", &format!("/v1/node/{}/eligibility", self.ids[1]), &body).json();
                return;
            }
            _ => return,
        }
        cluster.start(SHAKEN);
        cluster.await_health(SHAKEN, "active");
    }

    /// It still runs the system job. Only a machine that dies has its cgroups removed for it.
    pub fn see_off(&self, cluster: &mut Cluster, round: usize) {
        let (api, id) = (cluster.api(), self.ids.last().unwrap());
        match round % 4 {
            0 => drain(&api, id),
            1 if self.removes => _ = api.send("DELETE", &format!("/v1/nodes/{id}?force=true"), "").json(),
            _ => {}
        }
        if round % 4 == 2 {
            cluster.kill(VISITOR);
            cgroups_of(std::slice::from_ref(id)).iter().for_each(|cgroup| remove_cgroup(cgroup));
        } else {
            cluster.end_with(VISITOR, Signal::TERM).ok();
        }
        wait_until("the visitor's disk to be wiped", || fs::remove_dir_all(cluster.path(VISITOR)).is_ok());
    }
}

fn drain(api: &Api, node: &str) {
    api.send("PUT", &format!("/v1/node/{node}/drain"), &json!({"DrainSpec": {"Deadline": -1}}).to_string()).json();
    wait_until("a drain to end", || api.get(&format!("/v1/node/{node}"))["DrainStrategy"].is_null());
}
