//! Whether there is an engine, and what it is.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    time::{Duration, Instant},
};

use bollard::models::NetworkInspect;
use drayman_events::DriverHealth;

use super::{
    Docker,
    client::{Failure, within},
    lock,
};
use crate::driver::Fingerprint;

const PATIENCE: Duration = Duration::from_secs(4);
/// An engine runs several programs to describe itself, so in between it is only pinged.
const FACTS_LAST: Duration = Duration::from_secs(600);

#[derive(Debug, Clone)]
pub struct Facts {
    attributes: BTreeMap<String, String>,
    pub storage: Option<PathBuf>,
    /// `None` once the engine has been away, since it may come back as another version.
    learned: Option<Instant>,
}

impl Docker {
    pub(super) async fn look(&self) -> Fingerprint {
        let asked = match self.plugin.enabled {
            true => within(PATIENCE, self.ask_facts()).await,
            false => Err(Failure::Missing("disabled".to_owned())),
        };
        let (detected, healthy) = (!matches!(asked, Err(Failure::Missing(_))), asked.is_ok());
        let description = asked.as_ref().map_or_else(Failure::to_string, |_| "Healthy".to_owned());
        let mut facts = lock(&self.facts);
        *facts = asked.ok().or_else(|| facts.take().filter(|_| detected).map(|old| Facts { learned: None, ..old }));
        let attributes = facts.as_ref().map(|facts| facts.attributes.clone()).unwrap_or_default();
        Fingerprint { health: DriverHealth { detected, healthy, description }, attributes }
    }

    async fn ask_facts(&self) -> Result<Facts, Failure> {
        self.client.socket()?;
        let (api, known) = (self.client.api()?, lock(&self.facts).clone());
        if let Some(facts) = known.filter(|facts| facts.learned.is_some_and(|at| at.elapsed() < FACTS_LAST)) {
            api.ping().await?;
            return Ok(facts);
        }
        let (info, bridge) = tokio::join!(api.info(), api.inspect_network("bridge", None));
        let info = info?;
        let mut runtimes: Vec<_> = info.runtimes.unwrap_or_default().into_keys().collect();
        runtimes.sort();
        let consent = |given: bool| given.then(|| "true".to_owned());
        let attributes = [
            ("version", info.server_version),
            ("os_type", info.os_type),
            ("runtimes", Some(runtimes.join(","))),
            ("bridge_ip", bridge.ok().and_then(gateway)),
            ("privileged.enabled", consent(self.plugin.allow_privileged)),
            ("volumes.enabled", consent(self.plugin.allow_volumes)),
        ];
        let named = attributes.into_iter().filter_map(|(name, value)| Some((format!("driver.docker.{name}"), value?)));
        let storage = info.docker_root_dir.map(PathBuf::from);
        let storage = crate::blocking(|| storage.filter(|path| path.is_dir())).await;
        Ok(Facts { attributes: named.collect(), storage, learned: Some(Instant::now()) })
    }
}

fn gateway(bridge: NetworkInspect) -> Option<String> {
    bridge.ipam?.config?.into_iter().find_map(|range| range.gateway.filter(|address| !address.is_empty()))
}
