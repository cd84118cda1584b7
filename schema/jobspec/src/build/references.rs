//! Finds the `${...}` references that no node could fill in.

use std::{collections::BTreeSet, rc::Rc};

use drayman_events::job::{Port, option_reference, variable_name};
use drayman_hcl::{Node, Value, did_you_mean, quote};

use super::{View, constraint::NODE_PROPERTIES};

/// Each is followed by a port's label.
const PORT_VARIABLES: [&str; 7] = [
    "NOMAD_PORT_",
    "NOMAD_ADDR_",
    "NOMAD_IP_",
    "NOMAD_HOST_PORT_",
    "NOMAD_HOST_IP_",
    "NOMAD_HOST_ADDR_",
    "NOMAD_ALLOC_PORT_",
];

/// How many of a group's ports, tasks or volumes are searched for the one that was meant.
pub(super) const MOST_COMPARED: usize = 64;

/// The names that a block's references may use.
#[derive(Clone)]
pub(super) struct Scope<'a> {
    /// `None` in a job, whose groups each have their own.
    ports: Option<&'a [Port]>,
    /// Each way in which a variable may name a port.
    labels: Rc<BTreeSet<String>>,
    variables: BTreeSet<&'a str>,
}

impl<'a> Scope<'a> {
    pub fn new(ports: Option<&'a [Port]>) -> Self {
        let labels = ports.into_iter().flatten().flat_map(|port| [&port.label, port.written_label()]);
        let labels = labels.flat_map(|label| [label.to_owned(), variable_name(label)]).collect();
        Self { ports, labels: Rc::new(labels), variables: BTreeSet::new() }
    }

    pub fn check_task<'tree: 'a>(mut self, task: &View<'tree, '_>) {
        self.variables.extend(task.get("Env").into_iter().flat_map(Node::entries).map(|entry| &*entry.key.text));
        self.check_map(task, "Env");
        self.check_map(task, "Meta");
        task.get("Config").into_iter().for_each(|config| self.check_options(task, config));
    }

    fn check_options(&self, task: &View<'_, '_>, node: &Node) {
        self.check(task, node, true);
        for inner in node.items().iter().chain(node.entries().iter().map(|entry| &entry.node)) {
            self.check_options(task, inner);
        }
    }

    pub fn check_map(&self, block: &View<'_, '_>, key: &str) {
        block.get(key).into_iter().flat_map(Node::entries).for_each(|entry| self.check(block, &entry.node, false));
    }

    /// In a driver's option `$${` is an escape, and an unknown property stops the task from starting.
    fn check(&self, block: &View<'_, '_>, node: &Node, is_option: bool) {
        let Value::String(text) = &node.value else { return };
        let text = if is_option { text.replace("$${", "${}") } else { text.clone() };
        let names = text.split("${").skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        let names: BTreeSet<_> =
            names.map(|name| if is_option { option_reference(name) } else { name.to_owned() }).collect();
        for name in names.iter().map(String::as_str).filter(|name| !self.variables.contains(name)) {
            let written = quote(&format!("${{{name}}}"));
            if name.starts_with("node.") && !NODE_PROPERTIES.contains(&name) {
                let (problem, help) =
                    (format!("{written} is not a property of a node"), did_you_mean(name, NODE_PROPERTIES));
                if is_option {
                    block.error_at(node.place, problem, Some(help));
                } else {
                    block.warn_at(node.place, format_args!("{problem}, and stays as it is"), Some(help));
                }
            } else if !block.has_warned_enough()
                && let Some(help) = self.unknown_port(name)
            {
                block.warn_at(node.place, format_args!("{written} names no port of the group"), Some(help));
            }
        }
    }

    /// Advice, if `name` is the variable of a port that the group lacks.
    fn unknown_port(&self, name: &str) -> Option<String> {
        let (ports, label) = (self.ports?, PORT_VARIABLES.iter().find_map(|prefix| name.strip_prefix(prefix))?);
        // Such as `${NOMAD_PORT_http:-80}`, which is for a shell.
        let is_label = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
        if !is_label || self.labels.contains(label) {
            return None;
        }
        Some(match ports {
            [] => "the group has no `port` in a `network` block".to_owned(),
            _ => did_you_mean(label, ports.iter().take(MOST_COMPARED).map(|port| port.label.as_str())),
        })
    }
}
