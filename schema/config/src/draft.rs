//! The settings while files are still being read, and the rules between keys, which may be in different files.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use drayman_events::{HostVolume, Span};
use drayman_hcl::Place;

use crate::{Backup, Config, Discovery, DiscoverySource, DrainOnShutdown, HealthCheck, HostNetwork, Tls, eviction};

/// A place in one of the files, which are numbered in the order in which they were read.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Origin {
    pub file: usize,
    pub place: Place,
}

pub(crate) type Problems = Vec<(Origin, String)>;

/// The optional blocks are kept beside `config`, and join it if some file has them.
pub(crate) struct Draft {
    pub config: Config,
    pub drain: DrainOnShutdown,
    pub health: HealthCheck,
    pub backup: Backup,
    pub discovery: DiscoveryKeys,
    pub tls: TlsKeys,
    /// This and the next are the ones that are being read.
    pub volume: HostVolume,
    pub network: HostNetwork,
    pub soft: eviction::SoftKeys,
    /// If it is empty, all are allowed.
    pub allowed_drivers: Vec<String>,
    pub denied_drivers: Vec<String>,
    /// Where each key and block was last given, by its path in lower case.
    pub given: BTreeMap<String, Origin>,
    /// A key that such a block lacks is likely the misspelt one, which has its error already.
    pub has_unknown_keys_in: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct DiscoveryKeys {
    pub nodes: Vec<String>,
    pub file: PathBuf,
    pub endpoints: Vec<String>,
    pub prefix: String,
    pub command: String,
    pub args: Vec<String>,
    pub interval: Option<Span>,
    pub timeout: Option<Span>,
    pub drain_deadline: Option<Span>,
}

#[derive(Default)]
pub(crate) struct TlsKeys {
    pub http: bool,
    pub ca_file: Option<PathBuf>,
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub verify_client: bool,
    pub only_tls13: bool,
}

const HOUR: Span = Span::from_secs(3600);

impl Default for Draft {
    fn default() -> Self {
        Self {
            config: Config::default(),
            drain: DrainOnShutdown { deadline: HOUR, force: false, ignore_system_jobs: false },
            health: HealthCheck {
                command: String::new(),
                args: Vec::new(),
                interval: Span::from_secs(10),
                timeout: Span::from_secs(5),
                failures: 3,
            },
            backup: Backup { directory: PathBuf::new(), interval: HOUR.times(24), keep: 7 },
            discovery: DiscoveryKeys::default(),
            tls: TlsKeys::default(),
            volume: HostVolume::default(),
            network: HostNetwork::default(),
            soft: eviction::SoftKeys::default(),
            allowed_drivers: Vec::new(),
            denied_drivers: Vec::new(),
            given: BTreeMap::new(),
            has_unknown_keys_in: BTreeSet::new(),
        }
    }
}

impl Draft {
    /// The configuration is of use only if there are no problems.
    pub fn finish(mut self) -> (Config, Problems) {
        let mut problems = Problems::new();
        self.check_ports(&mut problems);
        self.turn_off_unlisted_drivers();
        eviction::pair_soft_keys(&mut self, &mut problems);
        self.require("client.health_check", "command", &mut problems);
        for name in self.config.client.host_volumes.keys() {
            self.require(&format!("client.host_volume.{}", name.to_lowercase()), "path", &mut problems);
        }
        for name in self.config.client.host_networks.keys() {
            let block = format!("client.host_network.{}", name.to_lowercase());
            if ["cidr", "interface"].iter().all(|key| self.origin(&format!("{block}.{key}")).is_none()) {
                problems.extend(self.lacks(&block, "`cidr` or `interface`"));
            }
        }
        self.require("server.history.backup", "directory", &mut problems);
        self.config.server.discovery = self.discovery(&mut problems);
        self.config.tls = self.tls(&mut problems);
        self.config.client.drain_on_shutdown = self.origin("client.drain_on_shutdown").map(|_| self.drain);
        self.config.server.history.backup = self.origin("server.history.backup").map(|_| self.backup.clone());
        self.config.client.health_check = self.origin("client.health_check").map(|_| self.health);
        (self.config, problems)
    }

    pub fn origin(&self, path: &str) -> Option<Origin> {
        self.given.get(path).copied()
    }

    fn require(&self, block: &str, key: &str, problems: &mut Problems) {
        if self.origin(&format!("{block}.{key}")).is_none() {
            problems.extend(self.lacks(block, &format!("`{key}`")));
        }
    }

    fn lacks(&self, block: &str, what: &str) -> Option<(Origin, String)> {
        let origin = self.origin(block).filter(|_| !self.has_unknown_keys_in.contains(block))?;
        Some((origin, format!("`{block}` needs {what}")))
    }

    fn allows_driver(&self, driver: &str) -> bool {
        let holds = |list: &[String]| list.iter().any(|name| name == driver);
        (self.allowed_drivers.is_empty() || holds(&self.allowed_drivers)) && !holds(&self.denied_drivers)
    }

    fn turn_off_unlisted_drivers(&mut self) {
        self.config.exec_enabled = self.allows_driver("exec");
        self.config.docker.enabled &= self.allows_driver("docker");
        if !self.allows_driver("raw_exec") {
            self.config.raw_exec.enabled = Some(false);
        }
    }

    fn check_ports(&self, problems: &mut Problems) {
        let ports = self.config.client.dynamic_ports;
        let ends =
            ["client.min_dynamic_port", "client.max_dynamic_port"].into_iter().filter_map(|key| self.origin(key));
        if let Some(origin) = ends.max_by_key(|origin| origin.file).filter(|_| ports.first > ports.last) {
            let problem = format!("`min_dynamic_port` ({}) is above `max_dynamic_port` ({})", ports.first, ports.last);
            problems.push((origin, problem));
        }
    }

    fn tls(&mut self, problems: &mut Problems) -> Option<Tls> {
        let keys = std::mem::take(&mut self.tls);
        let needs = [
            (keys.verify_client && !keys.http, "`http = true` for `verify_https_client` to protect anything"),
            (keys.http && keys.cert_file.is_none(), "`cert_file`"),
            (keys.http && keys.key_file.is_none(), "`key_file`"),
            (keys.http && keys.verify_client && keys.ca_file.is_none(), "`ca_file` for `verify_https_client`"),
        ];
        problems.extend(needs.into_iter().filter(|(unmet, _)| *unmet).filter_map(|(_, what)| self.lacks("tls", what)));
        keys.http.then_some(Tls {
            cert_file: keys.cert_file?,
            key_file: keys.key_file?,
            client_ca_file: keys.ca_file.filter(|_| keys.verify_client),
            allow_tls12: !keys.only_tls13,
        })
    }

    fn discovery(&mut self, problems: &mut Problems) -> Option<Discovery> {
        let keys = std::mem::take(&mut self.discovery);
        let origin = |key: &str| self.origin(&format!("server.discovery.{key}"));
        let sources = [
            ("nodes", DiscoverySource::Static(keys.nodes)),
            ("file", DiscoverySource::File(keys.file)),
            ("etcd", DiscoverySource::Etcd { endpoints: keys.endpoints, prefix: keys.prefix }),
            ("command", DiscoverySource::Command { command: keys.command, args: keys.args }),
        ];
        // A later file's source replaces an earlier file's.
        let last_file = sources.iter().filter_map(|(key, _)| Some(origin(key)?.file)).max();
        let mut chosen = sources
            .into_iter()
            .filter_map(|(key, source)| Some((key, origin(key).filter(|at| Some(at.file) == last_file)?, source)));
        let Some((key, chosen_at, source)) = chosen.next() else {
            problems.extend(self.lacks("server.discovery", "one of `nodes`, `file`, `etcd` and `command`"));
            return None;
        };
        for (other, at, _) in chosen {
            problems.push((at, format!("`server.discovery` takes one source, but has both `{key}` and `{other}`")));
        }
        if let Some(at) = origin("args").filter(|at| key != "command" && at.file >= chosen_at.file) {
            problems.push((at, format!("`server.discovery.args` belongs to `command`, but the source is `{key}`")));
        }
        if key == "etcd" {
            self.require("server.discovery.etcd", "endpoints", problems);
            self.require("server.discovery.etcd", "prefix", problems);
        }
        Some(Discovery {
            source,
            interval: keys.interval.unwrap_or(Span::from_secs(if key == "file" { 1 } else { 5 })),
            timeout: keys.timeout.unwrap_or(Span::from_secs(10)),
            drain_deadline: keys.drain_deadline.unwrap_or(HOUR),
        })
    }
}
