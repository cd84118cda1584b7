//! Turns a task into the container that the engine is asked for, or says why this node will not run it.

mod host;

use std::collections::{BTreeMap, HashMap};

use bollard::models::{
    ContainerCreateBody, EndpointIpamConfig, EndpointSettings, HealthConfig, HostConfig, HostConfigLogConfig,
    NetworkingConfig, PortBinding, PortMap, ResourcesUlimits,
};
use drayman_config::DockerPlugin;
use drayman_events::job::{Docker as Options, Driver, RegistryAuth};

use super::{
    capabilities,
    container::{self, LABEL_PREFIX, LOGS_LABEL, NAME_LABEL, NODE_LABEL},
    images::{Reference, Wanted},
    logs,
    mounts::Mounts,
};
use crate::{
    core::RunId,
    driver::Launch,
    environment::{Environment, Variables, address_for},
    prepare::site::Site,
};

const CPU_PERIOD_MICROS: u64 = 100_000;

/// It looks at the disk, so call it where blocking is allowed.
pub fn of(plugin: &DockerPlugin, run: &RunId, launch: &Launch) -> Result<(Wanted, ContainerCreateBody), String> {
    let Driver::Docker(options) = &launch.task.driver else { return Err("it is not a docker task".to_owned()) };
    let nothing = Variables::new();
    let environment = launch.environment(run.alloc, &nothing)?;
    let spec = Spec { plugin, run, launch, options, environment };
    Ok((spec.image()?, spec.container()?))
}

struct Spec<'a> {
    plugin: &'a DockerPlugin,
    run: &'a RunId,
    launch: &'a Launch,
    options: &'a Options,
    environment: Environment<'a>,
}

impl Spec<'_> {
    fn image(&self) -> Result<Wanted, String> {
        let auth = |auth: &RegistryAuth| -> Result<_, String> {
            let (username, password) = (self.fill(&auth.username)?, self.fill(&auth.password)?);
            Ok(RegistryAuth { username, password, server_address: self.fill_some(&auth.server_address)? })
        };
        Ok(Wanted {
            reference: Reference::parse(&self.fill(&self.options.image)?)?,
            archive: self
                .fill_some(&self.options.load)?
                .map(|name| Site::of(self.launch, &format!("local/{name}")))
                .transpose()?,
            force_pull: self.options.force_pull,
            timeout: self.options.image_pull_timeout.unwrap_or(self.plugin.image_pull_timeout),
            auth: self.options.auth.as_ref().map(auth).transpose()?,
            auth_soft_fail: self.options.auth_soft_fail,
        })
    }

    fn container(&self) -> Result<ContainerCreateBody, String> {
        let (options, variables, host) = (self.options, &self.environment.variables, self.host()?);
        if let Some(name) = variables.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            return Err(format!("{name:?} cannot be the name of an environment variable"));
        }
        Ok(ContainerCreateBody {
            entrypoint: self.fill_all(&options.entrypoint)?,
            cmd: self.fill_all(options.command.iter().chain(&options.args))?,
            working_dir: self.fill_some(&options.work_dir)?,
            hostname: self.fill_some(&options.hostname)?,
            env: Some(variables.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            labels: Some(self.labels()?),
            stop_signal: self.launch.task.kill_signal.map(|signal| signal.number().to_string()),
            exposed_ports: host.port_bindings.as_ref().map(|ports| ports.keys().cloned().collect()),
            user: self.fill_some(&self.launch.task.user)?,
            tty: Some(options.tty),
            open_stdin: Some(options.interactive),
            healthcheck: options
                .no_healthchecks
                .then(|| HealthConfig { test: Some(vec!["NONE".to_owned()]), ..Default::default() }),
            networking_config: self.endpoint(host.network_mode.as_ref())?,
            host_config: Some(host),
            ..Default::default()
        })
    }

    fn endpoint(&self, network: Option<&String>) -> Result<Option<NetworkingConfig>, String> {
        let (ipv4_address, ipv6_address) =
            (self.fill_some(&self.options.ipv4_address)?, self.fill_some(&self.options.ipv6_address)?);
        let addresses = EndpointIpamConfig { ipv4_address, ipv6_address, ..Default::default() };
        let settings = EndpointSettings {
            aliases: self.fill_all(&self.options.network_aliases)?,
            mac_address: self.fill_some(&self.options.mac_address)?,
            ipam_config: Some(addresses).filter(|addresses| *addresses != EndpointIpamConfig::default()),
            ..Default::default()
        };
        let (name, is_needed) = (network.map_or("default", String::as_str), settings != EndpointSettings::default());
        Ok(is_needed.then(|| NetworkingConfig { endpoints_config: Some([(name.to_owned(), settings)].into()) }))
    }

    /// Whichever driver it is, an engine keeps a copy that the task's log files are fed from.
    fn log_config(&self) -> Result<HostConfigLogConfig, String> {
        let Some(logging) = &self.options.logging else { return Ok(logs::engine_config(self.launch.task.logs)) };
        Ok(HostConfigLogConfig { typ: Some(self.fill(&logging.name)?), config: Some(self.fill_map(&logging.options)?) })
    }

    fn labels(&self) -> Result<HashMap<String, String>, String> {
        let mut labels = self.fill_map(&self.options.labels)?;
        if let Some(name) = labels.keys().find(|name| name.starts_with(LABEL_PREFIX)) {
            return Err(format!("the label {name:?} begins with {LABEL_PREFIX:?}, which is kept for the agent's own"));
        }
        let own = [
            (NODE_LABEL, self.launch.node.id.to_string()),
            (NAME_LABEL, container::name(self.run)),
            (LOGS_LABEL, logs::label(self.launch)?),
            ("drayman.alloc_id", self.run.alloc.to_string()),
            ("drayman.namespace", self.launch.assignment.job.namespace.to_string()),
            ("drayman.job_id", self.launch.assignment.job.id.to_string()),
            ("drayman.task_name", self.run.task.to_string()),
        ];
        labels.extend(own.map(|(name, value)| (name.to_owned(), value)));
        Ok(labels)
    }

    fn host(&self) -> Result<HostConfig, String> {
        let Self { plugin, options, environment, launch, .. } = self;
        if options.privileged && !plugin.allow_privileged {
            return Err("`privileged` needs `allow_privileged = true` in this node's docker plugin".to_owned());
        }
        let (add, drop) = (self.fill_all(&options.cap_add)?, self.fill_all(&options.cap_drop)?);
        let granted = capabilities::grant(&plugin.allow_caps, &add.unwrap_or_default(), &drop.unwrap_or_default())?;
        let files = Mounts { dirs: &launch.dirs, environment, allow_volumes: plugin.allow_volumes };
        let mounts = files.standard()?.into_iter().map(Ok).chain(options.mounts.iter().map(|one| files.mount(one)));
        let volumes = options.volumes.iter().map(|entry| files.volume(entry, options.volume_driver.is_some()));
        Ok(HostConfig {
            init: options.init.then_some(true),
            privileged: Some(options.privileged),
            cap_add: Some(granted.add),
            cap_drop: Some(granted.drop),
            binds: Some(volumes.chain(self.host_volumes()?.into_iter().map(Ok)).collect::<Result<_, _>>()?),
            volume_driver: self.fill_some(&options.volume_driver)?,
            mounts: Some(mounts.collect::<Result<_, _>>()?),
            readonly_rootfs: Some(options.readonly_rootfs),
            network_mode: self.fill_some(&options.network_mode)?,
            port_bindings: Some(self.ports()?),
            extra_hosts: self.fill_all(&options.extra_hosts)?,
            dns: self.fill_all(&options.dns_servers)?,
            dns_search: self.fill_all(&options.dns_search_domains)?,
            dns_options: self.fill_all(&options.dns_options)?,
            sysctls: Some(self.fill_map(&options.sysctl)?),
            log_config: Some(self.log_config()?),
            ..self.reach(self.limits()?)?
        })
    }

    fn ports(&self) -> Result<PortMap, String> {
        let Launch { assignment, node, .. } = self.launch;
        let mut ports = PortMap::new();
        for label in self.fill_all(&self.options.ports)?.unwrap_or_default() {
            let found = assignment.group.numbered_ports(&assignment.ports).find(|(port, _)| port.label == label);
            let (port, outer) = found.ok_or_else(|| format!("`ports` names {label:?}, which its group lacks"))?;
            let (address, inner) = (address_for(node, port)?, port.to.unwrap_or(outer));
            let binding = PortBinding { host_ip: Some(address.to_string()), host_port: Some(outer.to_string()) };
            for protocol in ["tcp", "udp"] {
                let bindings = ports.entry(format!("{inner}/{protocol}")).or_default().get_or_insert_default();
                bindings.extend((!bindings.contains(&binding)).then(|| binding.clone()));
            }
        }
        Ok(ports)
    }

    fn limits(&self) -> Result<HostConfig, String> {
        let (task, options) = (&self.launch.task, self.options);
        let bytes = |mebibytes: u64| signed(mebibytes.saturating_mul(1 << 20));
        let limit = task.memory_limit_mb().map(|limit| limit.max(options.memory_hard_limit.unwrap_or(0)));
        if let Some((asked, most)) = options.pids_limit.zip(self.plugin.pids_limit).filter(|(asked, most)| asked > most)
        {
            return Err(format!("`pids_limit` is {asked}, but that of this node's docker plugin is {most}"));
        }
        let pids_limit = options.pids_limit.filter(|limit| *limit > 0).or(self.plugin.pids_limit);
        let ulimits = self.fill_map(&options.ulimit)?.into_iter().map(|(name, value)| ulimit(name, &value));
        Ok(HostConfig {
            memory: limit.map(bytes),
            memory_reservation: (limit != Some(task.memory_mb)).then(|| bytes(task.memory_mb)),
            // Memory and swap together.
            memory_swap: limit.map(bytes),
            // The kernel's range.
            cpu_shares: Some(signed(task.cpu_mhz.clamp(2, 262_144))),
            cpu_period: options.cpu_hard_limit.then_some(signed(self.cpu_period())),
            cpuset_cpus: self.fill_some(&options.cpuset_cpus)?,
            oom_score_adj: options.oom_score_adj.map(signed),
            cpu_quota: options.cpu_hard_limit.then(|| self.cpu_quota()).transpose()?,
            pids_limit: pids_limit.map(signed),
            shm_size: options.shm_size.map(signed),
            ulimits: Some(ulimits.collect::<Result<_, _>>()?),
            ..Default::default()
        })
    }

    fn cpu_period(&self) -> u64 {
        self.options.cpu_cfs_period.map_or(CPU_PERIOD_MICROS, |period| period.max(1000))
    }

    /// The task's share of the node's compute, as time on all of its cores.
    fn cpu_quota(&self) -> Result<i64, String> {
        let Launch { task, node, .. } = self.launch;
        let cores = node.property("attr.cpu.numcores").and_then(|cores| cores.parse::<u64>().ok());
        let all = cores.map(|cores| task.cpu_mhz.saturating_mul(cores).saturating_mul(self.cpu_period()));
        let quota = all.and_then(|all| all.checked_div(node.profile.capacity.cpu_mhz));
        // The kernel takes no less than a millisecond.
        Ok(signed(quota.ok_or("`cpu_hard_limit` needs the node's processors, which are unknown")?.max(1000)))
    }

    fn fill(&self, text: &str) -> Result<String, String> {
        self.environment.fill_option(text)
    }

    fn fill_some(&self, text: &Option<String>) -> Result<Option<String>, String> {
        text.as_deref().map(|text| self.fill(text)).transpose()
    }

    /// `None` for none, which leaves it to the image or the engine.
    fn fill_all<'t>(&self, texts: impl IntoIterator<Item = &'t String>) -> Result<Option<Vec<String>>, String> {
        let filled: Vec<_> = texts.into_iter().map(|text| self.fill(text)).collect::<Result<_, _>>()?;
        Ok(Some(filled).filter(|filled| !filled.is_empty()))
    }

    fn fill_map(&self, map: &BTreeMap<String, String>) -> Result<HashMap<String, String>, String> {
        map.iter().map(|(name, value)| Ok((self.fill(name)?, self.fill(value)?))).collect()
    }
}

fn ulimit(name: String, value: &str) -> Result<ResourcesUlimits, String> {
    let (soft, hard) = value.split_once(':').unwrap_or((value, value));
    let number = |text: &str| text.parse().map_err(|_| format!("`ulimit` {name:?} is {value:?}, not SOFT[:HARD]"));
    Ok(ResourcesUlimits { soft: Some(number(soft)?), hard: Some(number(hard)?), name: Some(name) })
}

pub fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
