//! Whether this node can hold tasks to their resources, and to what.

use std::collections::BTreeMap;

use drayman_events::{NodeId, job::Task};
use tracing::{info, warn};

use crate::{
    core::RunId,
    supervisor::cgroup::{Cgroup, Controller, Home, Limits, Version},
};

#[derive(Debug)]
pub struct Limiter {
    home: Option<Home>,
    pids: Option<u64>,
}

impl Limiter {
    /// Logs what it cannot enforce.
    pub fn new(node: NodeId, pids: Option<u64>) -> Self {
        let home = Home::claim(node);
        match &home {
            Err(why) => warn!("limits are not enforced for exec and raw_exec tasks: {why}"),
            Ok(home) => {
                if !home.has(Controller::Cpu) {
                    info!("CPU weights are not enforced: the agent's cgroup has no cpu controller");
                }
                if pids.is_some() && !home.has(Controller::Pids) {
                    warn!("`pids_limit` is not enforced: the agent's cgroup has no pids controller");
                }
            }
        }
        Self { home: home.ok(), pids }
    }

    pub fn attributes(&self) -> BTreeMap<String, String> {
        let mut attributes = vec![("enforced", self.home.is_some().to_string())];
        if let Some(home) = &self.home {
            let limiting = [Controller::Cpu, Controller::Memory, Controller::Pids].into_iter();
            let names: Vec<_> = limiting.filter(|controller| home.has(*controller)).map(Controller::name).collect();
            let version = if home.version() == Version::V1 { "1" } else { "2" };
            attributes.extend([("version", version.to_owned()), ("controllers", names.join(","))]);
        }
        attributes.into_iter().map(|(name, value)| (format!("os.cgroups.{name}"), value)).collect()
    }

    /// Where this agent would put it.
    pub fn cgroup_of(&self, run: &RunId) -> Option<Cgroup> {
        self.home.as_ref().map(|home| home.cgroup_of(run))
    }

    pub fn limits_of(&self, task: &Task) -> Limits {
        let memory_limit_mb = task.memory_limit_mb();
        Limits { cpu_mhz: task.cpu_mhz, memory_mb: task.memory_mb, memory_limit_mb, pids: self.pids }
    }
}
