//! Describes this machine. An unchanged machine gives an unchanged profile, and nothing is asked of the network.

use std::{
    collections::BTreeMap,
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::Path,
};

use anyhow::{Context, ensure};
use drayman_bus::telemetry::{ADDRESS_ATTRIBUTE, advertised, default_interface};
use drayman_config::Config;
use drayman_events::{FORMAT_LEVEL_ATTRIBUTE, NodeProfile, Resources, event::FORMAT_LEVEL, job::DEFAULT_REGION};
use if_addrs::Interface;
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::{core::DriverState, procfs};

/// The release of Nomad whose API and job files are understood.
const NOMAD_VERSION: &str = "1.11.3";
/// Many Arm machines do not tell their speed.
const ASSUMED_MHZ: u64 = 1000;
const MEBIBYTE: u64 = 1 << 20;

/// The figures that can wander on an unchanged machine, and so are remembered.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub cpu_model: String,
    pub cpu_mhz: u64,
    pub disk_bytes: u64,
}

impl Hardware {
    pub fn measure(allocs: &Path) -> anyhow::Result<Self> {
        let cpuinfo = read("/proc/cpuinfo");
        let rated = read("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq").trim().parse::<u64>().ok();
        let momentary = || procfs::value(&cpuinfo, "cpu MHz")?.split('.').next()?.parse().ok();
        let cpu_mhz = rated.map(|khz| khz / 1000).or_else(momentary).filter(|mhz| *mhz > 0);
        let disk = rustix::fs::statvfs(allocs).with_context(|| format!("cannot measure {}", allocs.display()))?;
        Ok(Self {
            cpu_model: procfs::value(&cpuinfo, "model name").unwrap_or_default().to_owned(),
            cpu_mhz: cpu_mhz.unwrap_or(ASSUMED_MHZ),
            disk_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
        })
    }

    /// Keeps the earlier figures unless the processor is another, or the disk differs by more than a hundredth.
    pub fn steadied(mut self, earlier: Option<&Self>) -> Self {
        let Some(earlier) = earlier else { return self };
        if self.cpu_model == earlier.cpu_model {
            self.cpu_mhz = earlier.cpu_mhz;
        }
        if self.disk_bytes.abs_diff(earlier.disk_bytes) <= earlier.disk_bytes / 100 {
            self.disk_bytes = earlier.disk_bytes;
        }
        self
    }
}

pub fn profile(
    config: &Config,
    hardware: &Hardware,
    allocs: &Path,
    drivers: &BTreeMap<String, DriverState>,
    telemetry: Option<SocketAddr>,
) -> anyhow::Result<NodeProfile> {
    let client = &config.client;
    let uname = rustix::system::uname();
    let text = |name: &std::ffi::CStr| name.to_string_lossy().into_owned();
    let cores = u64::from(rustix::thread::sched_getaffinity(None).context("cannot count the processors")?.count());
    let memory_bytes = match client.memory_total_mb {
        Some(mebibytes) => mebibytes.saturating_mul(MEBIBYTE),
        None => procfs::memory_bytes(&read("/proc/meminfo"), "MemTotal")?,
    };
    let capacity = Resources {
        cpu_mhz: client.cpu_total_compute.unwrap_or(cores * hardware.cpu_mhz),
        memory_mb: memory_bytes / MEBIBYTE,
        disk_mb: client.disk_total_mb.unwrap_or(hardware.disk_bytes / MEBIBYTE),
    };
    if let Some(dimension) = capacity.lacks(client.reserved) {
        warn!(?dimension, "`reserved` is more than this node has, so it can take no work");
    }
    let interfaces = if_addrs::get_if_addrs().context("cannot list the network interfaces")?;
    let (network_interface, address) = network(&interfaces, client.network_interface.as_deref())?;
    let release = fs::read_to_string("/etc/os-release").unwrap_or_else(|_| read("/usr/lib/os-release"));
    let (os_name, os_version) = operating_system(&release, &read("/etc/debian_version"));
    let cpu_arch = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        other => other,
    };
    let telemetry = telemetry.map(|bound| advertised(bound, Some(&network_interface)).to_string());
    let facts = [
        ("kernel.name", "linux".to_owned()),
        ("kernel.version", text(uname.release())),
        ("kernel.arch", text(uname.machine())),
        ("os.name", os_name),
        ("os.version", os_version),
        ("cpu.arch", cpu_arch.to_owned()),
        ("cpu.numcores", cores.to_string()),
        ("cpu.frequency", hardware.cpu_mhz.to_string()),
        ("cpu.modelname", hardware.cpu_model.clone()),
        ("cpu.totalcompute", capacity.cpu_mhz.to_string()),
        ("cpu.usablecompute", (capacity - client.reserved).cpu_mhz.to_string()),
        ("memory.totalbytes", memory_bytes.to_string()),
        ("unique.hostname", text(uname.nodename())),
        ("unique.network.ip-address", address.to_string()),
        ("unique.storage.volume", volume(&read("/proc/self/mounts"), allocs)),
        ("unique.storage.bytestotal", capacity.disk_mb.saturating_mul(MEBIBYTE).to_string()),
        ("nomad.version", NOMAD_VERSION.to_owned()),
        ("drayman.version", env!("CARGO_PKG_VERSION").to_owned()),
        (FORMAT_LEVEL_ATTRIBUTE, FORMAT_LEVEL.to_string()),
        (ADDRESS_ATTRIBUTE, telemetry.unwrap_or_default()),
    ];
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.to_owned(), value));
    let mut profile = NodeProfile {
        name: config.name.clone().unwrap_or_else(|| text(uname.nodename())),
        datacenter: config.datacenter.clone(),
        class: client.node_class.clone(),
        pool: client.node_pool.clone(),
        attributes: known.collect(),
        static_meta: client.meta.clone(),
        drivers: BTreeMap::new(),
        capacity,
        reserved: client.reserved,
        reserved_ports: client.reserved_ports.clone(),
        dynamic_ports: client.dynamic_ports,
        address,
        network_interface,
        host_volumes: client.host_volumes.clone(),
        host_networks: BTreeMap::new(),
        region: Some(config.region.clone()).filter(|region| region != DEFAULT_REGION),
    };
    for (name, network) in &client.host_networks {
        let Some(address) = best_address(&interfaces, |it| network.covers(&it.name, it.ip())) else {
            warn!(name, "a host network is not offered, since no address of this machine is on it");
            continue;
        };
        profile.host_networks.insert(name.clone(), address);
        profile.reserved_ports.extend(&network.reserved_ports);
    }
    // Refusing to start would leave the tasks that need none of it without an agent.
    profile.host_volumes.retain(|name, volume| {
        let found = fs::metadata(&volume.path);
        found.inspect_err(|error| warn!(name, path = volume.path, %error, "a host volume is not offered")).is_ok()
    });
    drivers.iter().for_each(|(name, state)| state.enter(name, &mut profile));
    Ok(profile)
}

/// Empty if this machine has no such file.
fn read(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

fn operating_system(release: &str, debian_version: &str) -> (String, String) {
    let field = |name: &str| release.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
    let [name, version] = ["ID=", "VERSION_ID="].map(|name| field(name).trim_matches(['"', '\'']));
    // Debian leaves its point release out of os-release.
    let version = if name == "debian" && !debian_version.is_empty() { debian_version.trim() } else { version };
    (name.to_owned(), version.to_owned())
}

/// The device of the mount that holds `path`.
fn volume(mounts: &str, path: &Path) -> String {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ');
        Some((fields.next()?, fields.next()?.replace("\\040", " ")))
    });
    let holder = mounts.filter(|(_, point)| path.starts_with(point)).max_by_key(|(_, point)| point.len());
    holder.map(|(device, _)| device.to_owned()).unwrap_or_default()
}

fn best_address(interfaces: &[Interface], suits: impl Fn(&Interface) -> bool) -> Option<IpAddr> {
    let suited = interfaces.iter().filter(|interface| suits(interface));
    suited.min_by_key(|interface| (interface.is_link_local(), interface.ip().is_ipv6())).map(Interface::ip)
}

fn network(interfaces: &[Interface], configured: Option<&str>) -> anyhow::Result<(String, IpAddr)> {
    let address_of = |name: &str| Some((name.to_owned(), best_address(interfaces, |it| it.name == name)?));
    let Some(name) = configured else {
        return Ok(default_interface().as_deref().and_then(address_of).unwrap_or_else(|| {
            warn!("there is no default route, so tasks' ports are on loopback; set `network_interface` to change that");
            ("lo".to_owned(), Ipv4Addr::LOCALHOST.into())
        }));
    };
    ensure!(!name.contains("{{"), "`network_interface` must be a name, such as eth0; templates are not supported");
    address_of(name).with_context(|| {
        let names: std::collections::BTreeSet<_> = interfaces.iter().map(|interface| &interface.name).collect();
        format!("`network_interface` is {name:?}, but the interfaces with an address are {names:?}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_that_wander_keep_their_first_value_until_the_hardware_changes() {
        let hardware = |model: &str, cpu_mhz, disk_bytes| Hardware { cpu_model: model.to_owned(), cpu_mhz, disk_bytes };
        let first = hardware("a", 2400, 1000);
        assert_eq!(hardware("a", 800, 995).steadied(Some(&first)), first);
        assert_eq!(hardware("b", 800, 2000).steadied(Some(&first)), hardware("b", 800, 2000));
    }

    #[test]
    fn an_unknown_interface_is_refused_with_the_known_ones() {
        let error = network(&if_addrs::get_if_addrs().unwrap(), Some("nonesuch")).unwrap_err().to_string();
        assert!(error.contains("\"nonesuch\"") && error.contains("\"lo\""), "{error}");
    }

    #[test]
    fn the_volume_is_the_innermost_mount() {
        let mounts = "/dev/a / ext4 rw\n/dev/b /var/my\\040data xfs rw\n/dev/c /var/my tmpfs rw\n";
        assert_eq!(volume(mounts, Path::new("/var/my data/alloc")), "/dev/b");
    }
}
