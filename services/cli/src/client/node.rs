//! `drayman node`.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{
    api::{Connection, Route},
    model::{self, Alloc, Node, Resources},
    output::{self, Style},
    resolve, tables,
    text::{self, fields, sections, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List nodes, or describe one
    Status {
        /// The node's name, or a prefix of its ID [default: list all nodes]
        node: Option<String>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Status { node, style, connection } = self;
        let api = connection.open()?;
        let list = api.json(Route::to(&["nodes"]))?;
        let Some(typed) = node else {
            return if style.json {
                output::json(&list)
            } else {
                output::line(tables::nodes(&model::read::<Vec<_>>(list)?, style))
            };
        };
        let nodes: Vec<Node> = model::read(list)?;
        let id = &resolve::node(&nodes, &typed)?.id;
        let node = api.json(Route::to(&["node", id]))?;
        if style.json {
            return output::json(&node);
        }
        let allocs: Vec<Alloc> = api.get(Route::to(&["node", id, "allocations"]))?;
        output::line(describe(&model::read(node)?, &allocs, style))
    }
}

fn describe(node: &Node, allocs: &[Alloc], style: Style) -> String {
    let drivers = node.drivers.iter().filter(|(_, driver)| driver.detected);
    let drivers: Vec<_> =
        drivers.map(|(name, driver)| format!("{name}{}", if driver.healthy { "" } else { " (unhealthy)" })).collect();
    let head = fields([
        ("ID", node.id.clone()),
        ("Name", node.name.clone()),
        ("Status", node.status.clone()),
        ("Reason", node.status_description.clone()),
        ("Eligibility", node.scheduling_eligibility.clone()),
        ("Datacenter", node.datacenter.clone()),
        ("Pool", node.node_pool.clone()),
        ("Class", node.node_class.clone()),
        ("Drivers", if drivers.is_empty() { "none".to_owned() } else { drivers.join(", ") }),
    ]);
    let pairs = |map: &BTreeMap<String, String>| fields(map.iter().map(|(key, value)| (key.as_str(), value.clone())));
    sections([
        ("", head),
        ("Resources", resources(node, allocs)),
        ("Meta", pairs(&node.meta)),
        ("Attributes", if style.verbose { pairs(&node.attributes) } else { String::new() }),
        ("Allocations", tables::allocs(allocs, style, text::now())),
    ])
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
