//! `drayman node status`.

use std::{cmp::Reverse, collections::BTreeMap};

use anyhow::Result;
use drayman_events::{PressureSignal, Span, Timestamp};

use super::discovery;
use crate::client::{
    api::{Connection, Route},
    model::{self, Alloc, DrainStrategy, Driver, HostStats, Node, Pressure, Resources, Scheduling},
    output::{self, Style},
    resolve::{self, Access},
    tables,
    text::{self, fields, sections, table, with_reason},
};

#[derive(Debug, clap::Args)]
pub struct Status {
    /// The node's name, or a prefix of its ID [default: list all nodes]
    node: Option<String>,
    /// List the removed nodes, with who removed each, when and why
    #[arg(long, conflicts_with = "node")]
    removed: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Status {
    pub fn run(self) -> Result<()> {
        let (api, style) = (self.connection.open()?, self.style);
        let Some(typed) = self.node else {
            let list = api.json(if self.removed { resolve::removed_nodes_route() } else { Route::to(&["nodes"]) })?;
            match (style.json, self.removed) {
                (true, _) => output::json(&list),
                (false, true) => output::line(removals(model::read(list)?, style, text::now())),
                (false, false) => output::line(tables::nodes(&model::read::<Vec<_>>(list)?, style)),
            }?;
            return discovery::warn(&api, style);
        };
        let nodes = resolve::all_nodes(&api)?;
        let id = &resolve::node(&nodes, &typed, Access::Read)?.id;
        let node = api.json(Route::to(&["node", id]))?;
        if style.json {
            return output::json(&node);
        }
        let allocs: Vec<Alloc> = api.get(Route::to(&["node", id, "allocations"]))?;
        let node: Node = model::read(node)?;
        let stats = node.is_in_reach().then(|| api.get(Route::to(&["client", "stats"]).with("node_id", id)));
        output::line(describe(&node, &allocs, stats, style, text::now()))
    }
}

fn removals(nodes: Vec<Node>, style: Style, now: Timestamp) -> String {
    let mut removed: Vec<_> = nodes.into_iter().filter_map(|node| Some((node.removal?, node.id, node.name))).collect();
    removed.sort_by_key(|(removal, ..)| Reverse(removal.at));
    let rows = removed.into_iter().map(|(removal, id, name)| {
        [style.id(&id), name, style.time(removal.at.unix_nanos(), now), removal.by, removal.reason]
    });
    table(["ID", "Name", "Removed", "By", "Reason"], rows, "No removed nodes")
}

fn describe(node: &Node, allocs: &[Alloc], stats: Option<Result<HostStats>>, style: Style, now: Timestamp) -> String {
    let drivers = node.drivers.iter().filter(|(_, driver)| driver.detected);
    let drivers: Vec<_> =
        drivers.map(|(name, driver)| format!("{name}{}", if driver.healthy { "" } else { " (unhealthy)" })).collect();
    let when = |time: Timestamp| style.time(time.unix_nanos(), now);
    let membership = match &node.removal {
        Some(removal) => with_reason(format!("removed {} by {}", when(removal.at), removal.by), &removal.reason),
        None => node.membership.to_string(),
    };
    let held = if node.held_down { ", held by an outside verdict" } else { "" };
    let closed = node.closed().filter(|_| node.scheduling == Scheduling::Eligible);
    let closed = closed.map(|why| format!(", but given no work because {why}"));
    let last_drain = node.last_drain.as_ref().filter(|_| !node.drain);
    let pressed: Vec<_> = node.pressure.iter().map(|pressure| pressure.signal.as_str()).collect();
    let head = fields([
        ("ID", node.id.clone()),
        ("Name", node.name.clone()),
        ("Status", node.status.clone()),
        ("Reason", if node.removal.is_some() { String::new() } else { node.status_description.clone() }),
        ("Membership", membership),
        ("Liveness", format!("{}{held}", node.liveness)),
        ("Scheduling", format!("{}{}", node.scheduling, closed.unwrap_or_default())),
        ("Pressure", if pressed.is_empty() { "none".to_owned() } else { pressed.join(", ") }),
        (
            "Last drain",
            last_drain.map(|last| format!("{}, {}", last.status, when(last.updated_at))).unwrap_or_default(),
        ),
        ("Datacenter", node.datacenter.clone()),
        ("Pool", node.node_pool.clone()),
        ("Class", node.node_class.clone()),
        ("Drivers", if drivers.is_empty() { "none".to_owned() } else { drivers.join(", ") }),
    ]);
    let pairs = |map: &BTreeMap<String, String>| fields(map.iter().map(|(key, value)| (key.as_str(), value.clone())));
    let volumes = node.host_volumes.iter().map(|(name, volume)| {
        [name.clone(), volume.path.clone(), if volume.read_only { "read-only" } else { "writable" }.to_owned()]
    });
    sections([
        ("", head),
        ("Drain", node.drain_strategy.as_ref().map(|it| drain(node, it, style, now)).unwrap_or_default()),
        ("Pressure", node.pressure.iter().map(|it| pressure(it, style, now)).collect::<Vec<_>>().join("\n\n")),
        ("Resources", resources(node, allocs)),
        ("Signals", stats.map(|stats| stats.map_or_else(text::not_measured, |it| signals(&it))).unwrap_or_default()),
        ("Drivers", table(["Driver", "Health", "Description"], node.drivers.iter().map(driver), "")),
        ("Host volumes", table(["Volume", "Path", "Access"], volumes, "")),
        ("Meta", pairs(&node.meta)),
        ("Attributes", if style.verbose { pairs(&node.attributes) } else { String::new() }),
        ("Violations", tables::violations(allocs, style)),
        ("Allocations", tables::allocs(allocs, style, now)),
    ])
}

fn driver((name, driver): (&String, &Driver)) -> [String; 3] {
    let health = match (driver.detected, driver.healthy) {
        (true, true) => "healthy",
        (true, false) => "unhealthy",
        (false, _) => "undetected",
    };
    [name, health, &driver.health_description].map(str::to_owned)
}

fn pressure(pressure: &Pressure, style: Style, now: Timestamp) -> String {
    fields([
        ("Because", pressure.message.clone()),
        ("Started", style.time(pressure.since.unix_nanos(), now)),
        ("Last clean-up", pressure.last_cleanup.clone().unwrap_or_default()),
    ])
}

fn signals(stats: &HostStats) -> String {
    let row = |signal: PressureSignal| {
        let reading = stats.signals.get(signal.name())?;
        Some([signal.to_string(), signal.show(reading.available), signal.show(reading.capacity)])
    };
    let rows = PressureSignal::ALL.into_iter().filter_map(row);
    table(["Signal", "Available", "Capacity"], rows, "The evictor has no reading yet")
}

fn drain(node: &Node, drain: &DrainStrategy, style: Style, now: Timestamp) -> String {
    let due = drain.span().filter(|span| *span != Span::ZERO).map(|span| drain.started_at + span);
    let notes = node.last_drain.iter().flat_map(|last| &last.meta).filter(|(_, value)| **value != drain.reason);
    let head = fields([
        ("Because", drain.purpose.map(|purpose| purpose.to_string()).unwrap_or_default()),
        ("Reason", drain.reason.clone()),
        ("Terms", drain.terms()),
        ("Started", style.time(drain.started_at.unix_nanos(), now)),
        ("Deadline", due.map(|due| style.time(due.unix_nanos(), now)).unwrap_or_default()),
        ("Notes", notes.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(", ")),
    ]);
    let mut waits: Vec<_> = drain.waiting.iter().collect();
    waits.sort_by_key(|wait| &wait.name);
    let rows = waits.into_iter().map(|wait| [style.id(&wait.alloc_id), wait.name.clone(), style.prose(&wait.message)]);
    sections([("", head), ("", table(["ID", "Name", "Still here because"], rows, ""))])
}

fn resources(node: &Node, allocs: &[Alloc]) -> String {
    let amounts = |of: &Resources| drayman_events::Resources {
        cpu_mhz: of.cpu.mhz,
        memory_mb: of.memory.mb,
        disk_mb: of.disk.mb,
    };
    let mut used = drayman_events::Resources::default();
    // A lost allocation keeps its room until its node reports on it.
    for held in allocs.iter().filter(|alloc| alloc.ending.is_none()).map(|alloc| &alloc.allocated_resources) {
        used = held.tasks.values().map(amounts).fold(used, |sum, task| sum + task);
        used.disk_mb = used.disk_mb.saturating_add(held.shared.disk_mb);
    }
    let all = amounts(&node.node_resources) - amounts(&node.reserved_resources);
    let row = |name: &str, used: u64, all: u64, unit: &str| {
        let [used, free, all] = [used, all.saturating_sub(used), all].map(|amount| format!("{amount} {unit}"));
        [name.to_owned(), used, free, all]
    };
    let rows = [
        row("CPU", used.cpu_mhz, all.cpu_mhz, "MHz"),
        row("Memory", used.memory_mb, all.memory_mb, "MB"),
        row("Disk", used.disk_mb, all.disk_mb, "MB"),
    ];
    table(["Resource", "Allocated", "Free", "Allocatable"], rows, "")
}
