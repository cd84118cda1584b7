//! The options of a `docker` task. Text with a `${...}` in it is judged by the node, once that is filled in.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use drayman_events::{
    Span, capability,
    job::{Device, Docker, Plugin, Port, RegistryAuth},
};
use drayman_hcl::{did_you_mean, quote};

use super::{MAX_AMOUNT, View, mounts, network};

const ULIMITS: &str = "core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack";

type Checked = Result<(), String>;

/// `port_map` sets the `to` of some of the `ports`.
pub(super) fn options(config: &View<'_, '_>, task: &str, ports: &mut [Port]) -> Docker {
    let (flag, text) = (|key| config.is_on(key), |key| config.owned_text(key));
    let texts = |key, check: fn(&str) -> Checked| config.checked_texts(key, |text| unless_filled_in(text, check));
    let limit = |key, most: u64| config.number(key, 0..=most).filter(|limit| *limit > 0);
    check_addresses(config);
    Docker {
        image: image(config),
        force_pull: flag("force_pull"),
        image_pull_timeout: config.span("image_pull_timeout").filter(|timeout| *timeout > Span::ZERO),
        auth: config.block("auth").and_then(|block| auth(&block)),
        auth_soft_fail: flag("auth_soft_fail"),
        entrypoint: config.texts("entrypoint"),
        command: text("command"),
        args: config.texts("args"),
        work_dir: config.absolute_path("work_dir"),
        init: flag("init"),
        labels: config.option_map("labels", |_, _| Ok(())),
        ports: published(config, task, ports),
        network_mode: text("network_mode"),
        hostname: text("hostname"),
        extra_hosts: texts("extra_hosts", extra_host),
        dns_servers: texts("dns_servers", address),
        dns_search_domains: config.texts("dns_search_domains"),
        dns_options: config.texts("dns_options"),
        volumes: config.checked_texts("volumes", mounts::check_volume),
        mounts: ["mounts", "mount"].iter().flat_map(|key| config.blocks(key)).filter_map(mounts::mount).collect(),
        readonly_rootfs: flag("readonly_rootfs"),
        privileged: flag("privileged"),
        cap_add: capabilities(config, "cap_add"),
        cap_drop: capabilities(config, "cap_drop"),
        cpu_hard_limit: flag("cpu_hard_limit"),
        pids_limit: limit("pids_limit", 1 << 22),
        shm_size: limit("shm_size", mounts::MAX_BYTES),
        ulimit: config.option_map("ulimit", ulimit),
        sysctl: config.option_map("sysctl", |_, _| Ok(())),
        load: config.inner_path("load"),
        runtime: text("runtime"),
        tty: flag("tty"),
        interactive: flag("interactive"),
        group_add: config.texts("group_add"),
        logging: config.block("logging").and_then(|block| logging(&block)),
        no_healthchecks: config.block("healthchecks").is_some_and(|block| block.is_on("disable")),
        network_aliases: config.texts("network_aliases"),
        ipv4_address: text("ipv4_address"),
        ipv6_address: text("ipv6_address"),
        mac_address: mac_address(config),
        advertise_ipv6_address: flag("advertise_ipv6_address"),
        security_opt: config.texts("security_opt"),
        devices: config.blocks("devices").iter().filter_map(device).collect(),
        ipc_mode: text("ipc_mode"),
        pid_mode: text("pid_mode"),
        uts_mode: text("uts_mode"),
        userns_mode: text("userns_mode"),
        cgroupns: config.choice("cgroupns", &[("host", "host"), ("private", "private")]).map(str::to_owned),
        volume_driver: text("volume_driver"),
        storage_opt: config.option_map("storage_opt", |_, _| Ok(())),
        memory_hard_limit: limit("memory_hard_limit", MAX_AMOUNT),
        cpuset_cpus: text("cpuset_cpus"),
        cpu_cfs_period: limit("cpu_cfs_period", 1_000_000),
        oom_score_adj: limit("oom_score_adj", 1000),
    }
}

pub(super) fn capabilities(config: &View<'_, '_>, key: &str) -> Vec<String> {
    config.checked_texts(key, |name| unless_filled_in(name, known_capability))
}

/// An empty block asks for nothing.
fn logging(block: &View<'_, '_>) -> Option<Plugin> {
    let (name, options) = (block.text("type").or(block.text("driver")), block.option_map("config", |_, _| Ok(())));
    (name.is_some() || !options.is_empty()).then(|| Plugin { name: name.unwrap_or("json-file").to_owned(), options })
}

fn device(block: &View<'_, '_>) -> Option<Device> {
    let host_path = block.required_text("host_path").and_then(|_| block.absolute_path("host_path"))?;
    let permissions = block.text("cgroup_permissions").unwrap_or("rwm");
    if !permissions.chars().all(|letter| "rwm".contains(letter)) {
        block.error("cgroup_permissions", "must be made of `r`, `w` and `m`");
    }
    let container_path = block.absolute_path("container_path").unwrap_or_else(|| host_path.clone());
    Some(Device { host_path, container_path, cgroup_permissions: permissions.to_owned() })
}

/// An engine gives chosen names and addresses only on a network that somebody has made.
fn check_addresses(config: &View<'_, '_>) {
    let is_built_in = config
        .text("network_mode")
        .is_none_or(|mode| ["bridge", "default", "host", "none"].contains(&mode) || mode.starts_with("container:"));
    for key in ["network_aliases", "ipv4_address", "ipv6_address"] {
        if let Some(Err(problem)) = config.text(key).map(|text| unless_filled_in(text, address)) {
            config.error(key, problem);
        } else if is_built_in && (config.text(key).is_some() || !config.texts(key).is_empty()) {
            config.error(key, "needs a `network_mode` that names a network made with `docker network create`");
        }
    }
}

fn mac_address(config: &View<'_, '_>) -> Option<String> {
    let text = config.text("mac_address")?;
    let is_byte = |part: &str| part.len() == 2 && part.bytes().all(|digit| digit.is_ascii_hexdigit());
    if !text.contains("${") && (text.len() != 17 || !text.split([':', '-']).all(is_byte)) {
        config.error("mac_address", "must be six bytes in hexadecimal, such as \"02:42:ac:11:00:02\"");
    }
    Some(text.to_owned())
}

fn unless_filled_in(text: &str, check: impl Fn(&str) -> Checked) -> Checked {
    if text.contains("${") { Ok(()) } else { check(text) }
}

fn image(config: &View<'_, '_>) -> String {
    let image = config.required_text("image").unwrap_or_default();
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-/:@+[]".contains(letter);
    if !image.contains("${") && !image.chars().all(allowed) {
        config.error("image", "must be the name of an image, such as \"redis:7\" or \"example.com/team/app:1.2\"");
    }
    image.to_owned()
}

/// An empty block asks for nothing.
fn auth(block: &View<'_, '_>) -> Option<RegistryAuth> {
    let text = |key| block.owned_text(key);
    let auth = RegistryAuth {
        username: text("username").unwrap_or_default(),
        password: text("password").unwrap_or_default(),
        server_address: text("server_address"),
    };
    (auth != RegistryAuth::default()).then_some(auth)
}

/// Those that `ports` or `port_map` name, and those that the task's own `resources` ask for.
fn published(config: &View<'_, '_>, task: &str, ports: &mut [Port]) -> Vec<String> {
    let find = |label: &str| network::find(ports, label, Some(task)).ok().map(|port| port.label.clone());
    // Nomad reads `ports` only if the group has some, and passes over the labels in `port_map` that no port has.
    let group_has_ports = ports.iter().any(|port| port.owner.is_none());
    let look_up = |key: &str, label: &str, is_fatal: bool| match network::find(ports, label, Some(task)) {
        Err(problem) if !is_fatal => {
            config.warn(key, format_args!("publishes nothing for {}, which {problem}", quote(label)));
            Ok(())
        }
        found => found.map(drop).map_err(|problem| problem.to_string()),
    };
    let named = config.checked_texts("ports", |label| look_up("ports", label, group_has_ports));
    let mut seen = BTreeSet::new();
    let mut labels: Vec<_> =
        named.iter().filter_map(|label| find(label)).filter(|label| seen.insert(label.clone())).collect();
    let inner = |to: &str| to.parse().ok().filter(|to| *to > 0).ok_or("must be a port's number".to_owned());
    let mapped = config
        .option_map("port_map", |label, to| look_up("port_map", label, ports.is_empty()).and(inner(to)).map(drop));
    let mapped: BTreeMap<_, u16> = mapped.iter().filter_map(|(label, to)| find(label).zip(inner(to).ok())).collect();
    for port in ports {
        let to = mapped.get(&port.label).copied();
        port.to = to.or(port.to);
        if (to.is_some() || port.owner.as_deref() == Some(task)) && seen.insert(port.label.clone()) {
            labels.push(port.label.clone());
        }
    }
    labels
}

fn address(text: &str) -> Checked {
    text.parse::<IpAddr>().map(drop).map_err(|_| "is not an IP address".to_owned())
}

fn extra_host(text: &str) -> Checked {
    match text.split_once(':') {
        Some((name, target)) if !name.is_empty() && (target == "host-gateway" || address(target).is_ok()) => Ok(()),
        _ => Err("must be NAME:ADDRESS, such as \"db:10.0.0.7\"".to_owned()),
    }
}

fn known_capability(name: &str) -> Checked {
    if capability::is_known(name) {
        return Ok(());
    }
    Err(format!("is not a capability; {}", did_you_mean(&capability::plain(name), capability::names())))
}

fn ulimit(name: &str, limits: &str) -> Checked {
    if !ULIMITS.split(' ').any(|known| known == name) {
        return Err(format!("is not a limit; {}", did_you_mean(name, ULIMITS.split(' '))));
    }
    unless_filled_in(limits, |limits| {
        let (soft, hard) = limits.split_once(':').unwrap_or((limits, limits));
        let read =
            |limit: &str| if limit == "-1" { Some(u64::MAX) } else { limit.parse::<i64>().ok()?.try_into().ok() };
        match read(soft).zip(read(hard)) {
            Some((soft, hard)) if soft <= hard => Ok(()),
            Some(_) => Err("has a soft limit above its hard limit".to_owned()),
            None => Err("must be SOFT or SOFT:HARD, such as \"1024:4096\"; -1 sets no limit".to_owned()),
        }
    })
}
