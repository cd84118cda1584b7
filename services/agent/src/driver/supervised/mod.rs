//! `raw_exec` and `exec`: a command under a supervisor, in a cgroup, and for `exec` isolated from the host.

mod attend;
mod capabilities;
mod enter;
mod launch;
mod limits;
mod nursery;
mod supervisors;

use std::{io, sync::Arc};

use drayman_config::Config;
use drayman_events::{DriverHealth, NodeId, Signal};
use futures_util::{FutureExt, future::BoxFuture};

use self::supervisors::Supervisors;
use super::{
    Driver, Fingerprint, Launch, Link, Usage,
    guest::{Guest, Visit},
};
use crate::{
    core::{Observation, RunId, StartError},
    layout::{DataDir, names_in},
    supervisor::isolation,
};

/// Marks a run's processes, so that they can be found if their supervisor is killed.
const MARKER: &str = "DRAYMAN_RUN";

/// In version 2 of cgroups this may move the agent, so call it before starting a child.
pub fn drivers(config: &Config, data: &DataDir, node: NodeId) -> [(&'static str, Arc<dyn Driver>); 2] {
    let supervisors = Arc::new(Supervisors::new(config, data, node));
    let unless = |enabled: bool| (!enabled).then(|| "disabled".to_owned());
    let raw_exec = unless(config.raw_exec.enabled == Some(true));
    let exec = unless(config.exec_enabled).or_else(|| isolation::probe().err().map(|error| error.to_string()));
    [("raw_exec", raw_exec), ("exec", exec)].map(|(name, obstacle)| {
        (name, Arc::new(Supervised { name, obstacle, supervisors: supervisors.clone() }) as Arc<dyn Driver>)
    })
}

#[derive(Debug)]
struct Supervised {
    name: &'static str,
    /// Why it starts no task. It still adopts those that run.
    obstacle: Option<String>,
    supervisors: Arc<Supervisors>,
}

impl Driver for Supervised {
    fn fingerprint(&self) -> BoxFuture<'_, Fingerprint> {
        let usable = self.obstacle.is_none();
        let description = self.obstacle.clone().unwrap_or_else(|| "Healthy".to_owned());
        let health = DriverHealth { detected: usable, healthy: usable, description };
        std::future::ready(Fingerprint { health, attributes: self.supervisors.limiter.attributes() }).boxed()
    }

    fn inherited(&self, task: &drayman_events::job::Task) -> crate::environment::Variables {
        self.supervisors.inherited_by(task)
    }

    fn start(self: Arc<Self>, launch: Launch, link: Link) -> BoxFuture<'static, Observation> {
        async move {
            if let Some(obstacle) = &self.obstacle {
                let message = format!("the {} driver is not available on this node: {obstacle}", self.name);
                return Observation::StartFailed(StartError::lasting(message));
            }
            let (supervisor, complaint) = match self.supervisors.launch(&link.run, launch).await {
                Ok(launched) => launched,
                Err(error) => return Observation::StartFailed(error),
            };
            let last = self.supervisors.attend(link, attend::Origin::Child).await;
            let status = crate::blocking(move || supervisor.wait()).await;
            match last {
                Observation::NeverStarted => Observation::StartFailed(launch::stillborn(&complaint, status)),
                last => last,
            }
        }
        .boxed()
    }

    fn adopt(self: Arc<Self>, link: Link, rebooted: bool) -> BoxFuture<'static, Observation> {
        let origin = if rebooted { attend::Origin::EarlierBoot } else { attend::Origin::EarlierAgent };
        async move { self.supervisors.attend(link, origin).await }.boxed()
    }

    fn signal<'a>(&'a self, run: &'a RunId, signal: Signal) -> BoxFuture<'a, Result<(), String>> {
        self.supervisors.signal(run, signal).boxed()
    }

    fn enter<'a>(&'a self, run: &'a RunId, visit: Visit) -> BoxFuture<'a, Result<Guest, String>> {
        self.supervisors.enter(run, visit).boxed()
    }

    fn forget(&self, run: &RunId) {
        self.supervisors.forget(run);
    }

    fn forget_all_but(&self, runs: &[RunId]) -> io::Result<()> {
        // The two drivers share their journals, so once is enough.
        if self.name == "exec" { self.supervisors.forget_all_but(runs) } else { Ok(()) }
    }

    fn kept_runs(&self) -> Vec<RunId> {
        let journals = names_in(&self.supervisors.data.runs()).filter(|_| self.name == "exec");
        journals.filter_map(|name| RunId::parse(&name)).collect()
    }

    fn may_run_from_here<'a>(&'a self, run: &'a RunId) -> BoxFuture<'a, bool> {
        std::future::ready(self.supervisors.may_run_from_here(run).unwrap_or(false)).boxed()
    }

    fn usage(&self, run: &RunId) -> io::Result<Option<Usage>> {
        self.supervisors.usage(run)
    }
}
