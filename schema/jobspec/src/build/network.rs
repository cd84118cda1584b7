use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Display},
};

use drayman_events::job::{Driver, Port, Task, variable_name};
use drayman_hcl::{did_you_mean, quote};

use super::{View, constraint, references::MOST_COMPARED, view::LONGEST_NAME};

const MAX_PORTS: usize = 4096;

/// The group's own, and then each task's. Within each, static ports come first, as in the API.
pub(super) fn ports<'a, 's>(group: &View<'a, 's>, tasks: &[View<'a, 's>]) -> Vec<Port> {
    let of_task = |task: &View<'a, 's>| {
        Some((
            task.text("Name").map(|name| &name[..name.floor_char_boundary(LONGEST_NAME)]),
            task.block("Resources")?.blocks("Networks"),
        ))
    };
    let owners: Vec<_> =
        [(None, group.blocks("Networks"))].into_iter().chain(tasks.iter().filter_map(of_task)).collect();
    let (mut labels, mut variables, mut numbers) = (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
    let mut ports = Vec::new();
    let lists = [("ReservedPorts", true), ("DynamicPorts", false)];
    for ((owner, networks), (list, is_static)) in owners.iter().flat_map(|owner| lists.map(|list| (owner, list))) {
        for view in networks.iter().flat_map(|network| network.blocks(list)) {
            let label = view.name();
            let whole_label = owner.map_or_else(|| label.to_owned(), |task| format!("{task}_{label}"));
            if !labels.insert(whole_label.clone()) {
                view.error("Label", "is already used by another port");
            } else if let Some(other) = variables.insert(variable_name(&whole_label), label) {
                view.warn("Label", format_args!("gives the same variables as {}", quote(other)));
            }
            let host_network =
                Some(constraint::side(&view, "HostNetwork")).filter(|name| !matches!(*name, "" | "default"));
            let ignore_collision = view.is_on("IgnoreCollision");
            if ignore_collision && !is_static {
                view.error("IgnoreCollision", "needs a `static` port");
            }
            let fixed = if is_static { view.number("Value", 1..=u16::MAX) } else { None };
            if is_static && view.get("Value").is_none() {
                view.error("Value", "is missing");
            } else if !is_static && view.integer("Value").is_some_and(|number| number != 0) {
                view.error("Value", "belongs to a port in ReservedPorts");
            }
            if let Some((number, other)) =
                fixed.and_then(|number| Some((number, numbers.insert((number, host_network), label)?)))
            {
                view.error("Value", format_args!("{number} is already taken by the port {}", quote(other)));
            }
            // Both 0 and -1 mean the host's port.
            let to =
                view.integer("To").filter(|to| !matches!(to, -1 | 0)).and_then(|_| view.number("To", 1..=u16::MAX));
            let (owner, host_network) = (owner.map(Into::into), host_network.map(str::to_owned));
            ports.push(Port { label: whole_label, fixed, to, owner, host_network, ignore_collision });
        }
    }
    if ports.len() > MAX_PORTS {
        group.error_at(
            group.node.place,
            format_args!("it has {} ports, and the limit is {MAX_PORTS}", ports.len()),
            None,
        );
        ports.truncate(MAX_PORTS);
    }
    ports
}

/// The port that a label means to a task, or to its group. The error follows the label in a message.
pub(super) fn find<'p>(ports: &'p [Port], label: &str, task: Option<&str>) -> Result<&'p Port, impl Display> {
    let own = ports.iter().find(|port| port.owner.as_deref() == task && port.written_label() == label);
    own.or_else(|| ports.iter().find(|port| port.label == label)).ok_or(fmt::from_fn(move |out| match ports {
        [] => out.write_str("names no port: the group has no `port` in a `network` block"),
        _ => {
            let labels = ports.iter().take(MOST_COMPARED).map(Port::written_label);
            write!(out, "names no port of the group; {}", did_you_mean(label, labels))
        }
    }))
}

/// Only a container has a resolver of its own, so `dns` becomes the default of its options.
pub(super) fn apply_dns(owner: &View<'_, '_>, tasks: &mut [Task]) {
    let blocks: Vec<_> = owner.blocks("Networks").iter().filter_map(|network| network.block("DNS")).collect();
    let first_given = |key| blocks.iter().map(|dns| dns.texts(key)).find(|list| !list.is_empty()).unwrap_or_default();
    let lists = ["Servers", "Searches", "Options"].map(first_given);
    let Some(dns) = blocks.first().filter(|_| lists.iter().any(|list| !list.is_empty())) else { return };
    let mut copied_bytes = 0;
    for task in tasks {
        let Driver::Docker(docker) = &mut task.driver else {
            let problem = format_args!("the task {} is no container, and uses its node's resolver", quote(&task.name));
            dns.warn_at(dns.node.place, problem, None);
            continue;
        };
        let options = [&mut docker.dns_servers, &mut docker.dns_search_domains, &mut docker.dns_options];
        for (option, list) in options.into_iter().zip(&lists).filter(|(option, _)| option.is_empty()) {
            option.clone_from(list);
            copied_bytes += list.iter().map(|text| text.len() + 2).sum::<usize>();
        }
        // The job is then refused for its size.
        if copied_bytes > drayman_events::job::MAX_JOB_BYTES {
            return;
        }
    }
}
