//! The options of a `docker` task. Text with a `${...}` in it is judged by the node, once that is filled in.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use drayman_events::{
    Span, capability,
    job::{Docker, Port, RegistryAuth},
};
use drayman_hcl::did_you_mean;

use super::{View, mounts, network};

const ULIMITS: &str = "core cpu data fsize locks memlock msgqueue nice nofile nproc rss rtprio rttime sigpending stack";

type Checked = Result<(), String>;

/// `port_map` sets the `to` of some of the `ports`.
pub(super) fn options(config: &View<'_, '_>, task: &str, ports: &mut [Port]) -> Docker {
    let (flag, text) = (|key| config.is_on(key), |key| config.owned_text(key));
    let texts = |key, check: fn(&str) -> Checked| config.checked_texts(key, |text| unless_filled_in(text, check));
    let limit = |key, most: u64| config.number(key, 0..=most).filter(|limit| *limit > 0);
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
        cap_add: texts("cap_add", known_capability),
        cap_drop: texts("cap_drop", known_capability),
        cpu_hard_limit: flag("cpu_hard_limit"),
        pids_limit: limit("pids_limit", 1 << 22),
        shm_size: limit("shm_size", mounts::MAX_BYTES),
        ulimit: config.option_map("ulimit", ulimit),
        sysctl: config.option_map("sysctl", |_, _| Ok(())),
    }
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
    let find = |label: &str| network::find(ports, label, Some(task)).map(|port| port.label.clone());
    let named = config.checked_texts("ports", |label| find(label).map(drop));
    let mut labels: Vec<_> = named.iter().filter_map(|label| find(label).ok()).collect();
    let mut seen: BTreeSet<_> = labels.iter().cloned().collect();
    if seen.len() < labels.len() {
        config.error("ports", "names a port twice");
    }
    let inner = |to: &str| to.parse().ok().filter(|to| *to > 0).ok_or("must be a port's number".to_owned());
    let mapped = config.option_map("port_map", |label, to| find(label).and(inner(to)).map(drop));
    let mapped: BTreeMap<_, u16> =
        mapped.iter().filter_map(|(label, to)| find(label).ok().zip(inner(to).ok())).collect();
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
