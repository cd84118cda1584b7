//! Forms that only HCL has, rewritten as the API has them. Each function gets one block, already shaped.

use drayman_hcl::{Entry, Node, Place, Report, Value};

fn take(entries: &mut Vec<Entry>, key: &str) -> Option<Node> {
    Some(entries.remove(entries.iter().position(|entry| entry.key.text == key)?).node)
}

fn list(key: &str, place: Place, items: Vec<Node>) -> Entry {
    Entry::new(key, Node { place, value: Value::List(items) })
}

fn find<'a>(entries: &'a mut [Entry], key: &str) -> Option<&'a mut Node> {
    entries.iter_mut().find(|entry| entry.key.text == key).map(|entry| &mut entry.node)
}

fn default(entries: &mut Vec<Entry>, key: &str, value: Value) {
    if find(entries, key).is_none() {
        entries.push(Entry::new(key, Node { place: Place::default(), value }));
    }
}

fn text(text: &str) -> Value {
    Value::String(text.to_owned())
}

fn five_seconds() -> Value {
    Value::Number(5_000_000_000_i64.into())
}

/// The bodies of the blocks in a list.
fn bodies<'a>(entries: &'a mut [Entry], key: &str) -> impl Iterator<Item = &'a mut Vec<Entry>> {
    let items = match find(entries, key) {
        Some(Node { value: Value::List(items), .. }) => items.as_mut_slice(),
        _ => &mut [],
    };
    items.iter_mut().filter_map(|item| if let Value::Object(body) = &mut item.value { Some(body) } else { None })
}

pub(super) fn job(job: &mut Vec<Entry>, _: &mut Report<'_>) {
    lone_tasks(job);
    let (vault, secrets) = (take(job, "vault"), take(job, "secret"));
    bodies(job, "TaskGroups").for_each(|group| hand_down(group, vault.as_ref(), secrets.as_ref()));
}

pub(super) fn group(group: &mut Vec<Entry>, _: &mut Report<'_>) {
    let (vault, secrets) = (take(group, "vault"), take(group, "secret"));
    hand_down(group, vault.as_ref(), secrets.as_ref());
}

/// The API has `vault` and `secret` only in tasks.
fn hand_down(group: &mut [Entry], vault: Option<&Node>, secrets: Option<&Node>) {
    for task in bodies(group, "Tasks") {
        if let (Some(vault), None) = (vault, find(task, "Vault")) {
            task.push(Entry::new("Vault", vault.clone()));
        }
        if let Some(secrets) = secrets {
            let own = take(task, "Secrets");
            let all = own.iter().chain([secrets]).flat_map(Node::items).cloned().collect();
            task.push(list("Secrets", secrets.place, all));
        }
    }
}

/// The API lists the default identity apart from the rest.
pub(super) fn task(task: &mut Vec<Entry>, _: &mut Report<'_>) {
    let Some(Node { value: Value::List(identities), .. }) = find(task, "Identities") else { return };
    let names = |entry: &Entry| entry.key.text == "Name" && ![text(""), text("default")].contains(&entry.node.value);
    if let Some(at) = identities.iter().position(|identity| !identity.entries().iter().any(names)) {
        let unnamed = identities.remove(at);
        task.push(Entry::new("Identity", unnamed));
    }
}

pub(super) fn template(template: &mut Vec<Entry>, _: &mut Report<'_>) {
    default(template, "ChangeMode", text("restart"));
    default(template, "Splay", five_seconds());
    default(template, "Perms", text("0644"));
}

pub(super) fn change_script(script: &mut Vec<Entry>, _: &mut Report<'_>) {
    default(script, "Timeout", five_seconds());
}

pub(super) fn vault(vault: &mut Vec<Entry>, _: &mut Report<'_>) {
    default(vault, "Env", Value::Bool(true));
    default(vault, "ChangeMode", text("restart"));
}

pub(super) fn periodic(periodic: &mut Vec<Entry>, _: &mut Report<'_>) {
    if find(periodic, "Spec").is_some() || find(periodic, "Specs").is_some() {
        default(periodic, "SpecType", text("cron"));
    }
}

pub(super) fn group_scaling(scaling: &mut Vec<Entry>, _: &mut Report<'_>) {
    default(scaling, "Type", text("horizontal"));
}

#[allow(clippy::ptr_arg, reason = "every expansion has this signature")]
pub(super) fn task_scaling(scaling: &mut Vec<Entry>, _: &mut Report<'_>) {
    if let Some(Node { value: Value::String(label), .. }) = find(scaling, "Type") {
        label.insert_str(0, "vertical_");
    }
}

/// A task outside any group gets a group of the same name, ahead of the others.
fn lone_tasks(job: &mut Vec<Entry>) {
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
    let fixed = [take(network, "ReservedPorts").as_ref().map_or(&[][..], Node::items).to_vec(), fixed].concat();
    network.extend([list("ReservedPorts", ports.place, fixed), list("DynamicPorts", ports.place, dynamic)]);
}

/// `regexp = "x"` stands for `operator = "regexp"` and `value = "x"`, and so on.
pub(super) fn constraint(constraint: &mut Vec<Entry>, report: &mut Report<'_>) {
    for key in ["is_set", "is_not_set"] {
        if let Some(ignored) = take(constraint, key) {
            let help = format!("write: operator = \"{key}\"");
            report.warning(ignored.place, format!("`{key}` has no effect, as in Nomad")).help(help);
        }
    }
    let is_shorthand =
        |entry: &mut Entry| !["LTarget", "Operand", "RTarget", "Weight"].contains(&entry.key.text.as_str());
    for Entry { key, node, .. } in constraint.extract_if(.., is_shorthand).collect::<Vec<_>>() {
        let side = if key.text == "distinct_property" { ("LTarget", "attribute") } else { ("RTarget", "value") };
        for ((slot, name), node) in [(("Operand", "operator"), Node::from(&key)), (side, node)] {
            if take(constraint, slot).is_some_and(|earlier| earlier.value != node.value) {
                report.error(key.place, format!("`{}` sets the constraint's {name}, which is set already", key.text));
            }
            constraint.push(Entry::new(slot, node));
        }
    }
    default(constraint, "Operand", text("="));
}
