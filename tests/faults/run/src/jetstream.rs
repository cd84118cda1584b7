//! What the NATS servers say of their replicas.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{
    host::Host,
    http::{Endpoint, MONITOR_PORT, items},
};

const LOG: &str = "DRAYMAN";
const ARCHIVE: &str = "OBJ_DRAYMAN";

#[derive(Debug)]
pub struct Replicas(Vec<(String, Value)>);

impl Replicas {
    pub fn on(servers: &[Host]) -> Result<Self> {
        let ask = |&host: &Host| {
            let monitor = Endpoint { host, port: MONITOR_PORT, patience: Duration::from_secs(2) };
            Ok((host.to_string(), monitor.json("/jsz?accounts=true&streams=true")?))
        };
        Ok(Self(servers.iter().map(ask).collect::<Result<_>>()?))
    }

    fn streams(&self, name: &str) -> Result<Vec<(&String, &Value)>> {
        let mut streams = Vec::new();
        for (server, report) in &self.0 {
            let mut held = items(&report["account_details"]).iter().flat_map(|it| items(&it["stream_detail"]));
            let stream = held.find(|stream| stream["name"] == name);
            streams.push((server, stream.with_context(|| format!("{server} has no replica of {name}"))?));
        }
        Ok(streams)
    }

    /// Whether one of these servers leads the cluster, and counts all the others as its members.
    pub fn has_all_members(&self) -> bool {
        self.0.iter().any(|(server, report)| {
            let group = &report["meta_cluster"];
            group["leader"] == *server && items(&group["replicas"]).len() + 1 == self.0.len()
        })
    }

    /// Whether these servers lead the cluster and both streams among themselves, and are all current.
    pub fn check_leaders(&self) -> Result<()> {
        let leads = |(server, report): &(String, Value)| report["meta_cluster"]["leader"] == *server;
        ensure!(self.0.iter().any(leads), "JetStream has no leader");
        for name in [LOG, ARCHIVE] {
            let streams = self.streams(name)?;
            let leader = streams.iter().find(|(server, stream)| stream["cluster"]["leader"] == **server);
            let (leader, stream) = leader.with_context(|| format!("{name} has no leader"))?;
            for (server, _) in streams.iter().filter(|(server, _)| server != leader) {
                let is_current = |replica: &Value| replica["name"] == **server && replica["current"] == true;
                let followers = items(&stream["cluster"]["replicas"]);
                ensure!(followers.iter().any(is_current), "the replica of {name} on {server} is not current");
            }
        }
        Ok(())
    }

    /// The log's last sequence, if the replicas of each stream end alike.
    pub fn agreed_end(&self) -> Result<u64> {
        let end = |name| {
            let ends = self.streams(name)?.into_iter().map(|(_, stream)| stream["state"]["last_seq"].as_u64());
            let ends: Vec<_> = ends.collect();
            ensure!(ends.iter().all(|end| *end == ends[0]), "the replicas of {name} end at {ends:?}");
            ends[0].context("NATS gives no last sequence")
        };
        end(ARCHIVE).and(end(LOG))
    }
}
