//! Forms that only HCL has, rewritten as the API has them. Each function gets one block, already shaped.

use drayman_hcl::{Entry, Node, Place, Report, Value};

fn take(entries: &mut Vec<Entry>, key: &str) -> Option<Node> {
    Some(entries.remove(entries.iter().position(|entry| entry.key.text == key)?).node)
}

fn list(key: &str, place: Place, items: Vec<Node>) -> Entry {
    Entry::new(key, Node { place, value: Value::List(items) })
}

/// A task outside any group gets a group of the same name, ahead of the others.
pub(super) fn lone_tasks(job: &mut Vec<Entry>, _: &mut Report<'_>) {
    let Some(tasks) = take(job, "task") else { return };
    let wrap = |task: &Node| {
        let name = task.entries().iter().filter(|entry| entry.key.text == "Name").cloned();
        let group = name.chain([list("Tasks", task.place, vec![task.clone()])]).collect();
        Node { place: task.place, value: Value::Object(group) }
    };
    let mut groups: Vec<_> = tasks.items().iter().map(wrap).collect();
    groups.extend(take(job, "TaskGroups").iter().flat_map(Node::items).cloned());
    job.push(if groups.is_empty() { Entry::new("TaskGroups", tasks) } else { list("TaskGroups", tasks.place, groups) });
}

/// The API lists static ports apart from the rest.
pub(super) fn ports(network: &mut Vec<Entry>, _: &mut Report<'_>) {
    let Some(ports) = take(network, "DynamicPorts") else { return };
    let is_static = |entry: &Entry| entry.key.text == "Value" && entry.node.value.to_integer() != Some(0);
    let (fixed, dynamic) = ports.items().iter().cloned().partition(|port| port.entries().iter().any(is_static));
    network.extend([list("ReservedPorts", ports.place, fixed), list("DynamicPorts", ports.place, dynamic)]);
}

/// `regexp = "x"` stands for `operator = "regexp"` and `value = "x"`, and so on.
pub(super) fn constraint(constraint: &mut Vec<Entry>, report: &mut Report<'_>) {
    let is_shorthand = |entry: &mut Entry| !["LTarget", "Operand", "RTarget"].contains(&entry.key.text.as_str());
    for Entry { key, node, .. } in constraint.extract_if(.., is_shorthand).collect::<Vec<_>>() {
        let side = if key.text == "distinct_property" { ("LTarget", "attribute") } else { ("RTarget", "value") };
        for ((slot, name), node) in [(("Operand", "operator"), Node::from(&key)), (side, node)] {
            if take(constraint, slot).is_some_and(|earlier| earlier.value != node.value) {
                report.error(key.place, format!("`{}` sets the constraint's {name}, which is set already", key.text));
            }
            constraint.push(Entry::new(slot, node));
        }
    }
    if !constraint.iter().any(|entry| entry.key.text == "Operand") {
        constraint.push(Entry::new("Operand", Node { place: Place::default(), value: Value::String("=".to_owned()) }));
    }
}
