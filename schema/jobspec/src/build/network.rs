use std::collections::BTreeMap;

use drayman_events::job::Port;
use drayman_hcl::quote;

use super::View;

/// Static ports come first, as in the API.
pub(super) fn ports(group: &View<'_, '_>) -> Vec<Port> {
    let networks = group.blocks("Networks");
    let (mut labels, mut numbers) = (BTreeMap::new(), BTreeMap::new());
    let mut ports = Vec::new();
    for (list, is_static) in [("ReservedPorts", true), ("DynamicPorts", false)] {
        for view in networks.iter().flat_map(|network| network.blocks(list)) {
            let label = view.name();
            if !label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte)) {
                view.error("Label", "may hold only letters, digits, `_`, `-` and `.`");
            }
            // Labels that differ only so would give the same NOMAD_PORT_ variable, or be mistaken for each other.
            if let Some(other) = labels.insert(label.to_lowercase().replace(['-', '.'], "_"), label) {
                view.error("Label", format_args!("is already used by the port {}", quote(other)));
            }
            let fixed = if is_static { view.number("Value", 1..=u16::MAX) } else { None };
            if is_static && view.get("Value").is_none() {
                view.error("Value", "is missing");
            } else if !is_static && view.integer("Value").is_some_and(|number| number != 0) {
                view.error("Value", "belongs to a port in ReservedPorts");
            }
            if let Some((number, other)) = fixed.and_then(|number| Some((number, numbers.insert(number, label)?))) {
                view.error("Value", format_args!("{number} is already taken by the port {}", quote(other)));
            }
            // Both 0 and -1 mean the host's port.
            let to =
                view.integer("To").filter(|to| !matches!(to, -1 | 0)).and_then(|_| view.number("To", 1..=u16::MAX));
            ports.push(Port { label: label.to_owned(), fixed, to });
        }
    }
    ports
}
