//! `drayman log`.

use std::io::BufRead;

use anyhow::{Context, Result, bail};
use drayman_events::NodeId;
use serde_json::Value;

use super::describe::Narrator;
use crate::client::{
    api::{Api, Connection, Outage, Route},
    model::Node,
    output::{self, Style},
    resolve::{self, Access},
};

#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Log {
    #[command(subcommand)]
    upkeep: Option<super::upkeep::Upkeep>,
    /// Only events about this node, by name or ID prefix
    #[arg(long)]
    node: Option<String>,
    /// Only events about this job, by ID or prefix
    #[arg(long)]
    job: Option<String>,
    /// Only events about this allocation, by ID prefix
    #[arg(long)]
    alloc: Option<String>,
    /// Only events of this type, such as TaskExited
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Start at this index
    #[arg(long, value_name = "INDEX")]
    from: Option<u64>,
    /// Keep printing events as they happen
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Log {
    pub fn run(self) -> Result<()> {
        if let Some(upkeep) = self.upkeep {
            return upkeep.run();
        }
        let api = self.connection.open()?;
        let nodes: Vec<Node> =
            if self.style.json && self.node.is_none() { Vec::new() } else { resolve::all_nodes(&api)? };
        let node = self.node.map(|typed| logged_node(&api, &nodes, &typed)).transpose()?;
        let alloc = self.alloc.map(|typed| resolve::alloc(&api, &typed).map(|alloc| alloc.id)).transpose()?;
        let job = self.job.map(|typed| logged_job(&api, typed, self.follow)).transpose()?;
        let route = log_route()
            .with_some("node", node)
            .with_some("job", job)
            .with_some("alloc", alloc)
            .with_some("type", self.kind)
            .with_some("follow", self.follow.then_some(true));

        let mut narrator = Narrator::new(&nodes, self.style);
        let (mut from, mut outage, mut explanation) = (self.from, Outage::default(), None);
        let mut body = api.open(route.clone().with_some("from", from))?.body;
        loop {
            let mut line = String::new();
            let error = match body.read_line(&mut line) {
                Ok(0) if !self.follow => return Ok(()),
                Ok(_) if line.ends_with('\n') => {
                    outage.end();
                    if !line.trim().is_empty() {
                        let event: Value =
                            serde_json::from_str(&line).context("the gateway sent a line that is no event")?;
                        if let (None, Some(problem)) = (event.get("index"), event["error"].as_str()) {
                            // The gateway breaks off after this line, and the failure is handled there.
                            explanation = Some(problem.to_owned());
                            continue;
                        }
                        from = event["index"].as_u64().map(|index| index.saturating_add(1)).or(from);
                        if self.style.json {
                            output::bytes(line.as_bytes())
                        } else {
                            output::line(narrator.line(&event))
                        }?;
                    }
                    continue;
                }
                Ok(_) => api.broke_off("the stream ended"),
                Err(cause) => api.broke_off(explanation.take().unwrap_or_else(|| cause.to_string())),
            };
            if !self.follow {
                return Err(error);
            }
            outage.bear(error)?;
            body = loop {
                match api.open(route.clone().with_some("from", from)) {
                    Ok(answer) => break answer.body,
                    Err(error) => outage.bear(error)?,
                }
            };
        }
    }
}

fn log_route() -> Route {
    Route::to(&["drayman", "log"])
}

/// The log also knows nodes that were purged. Those need their whole ID.
fn logged_node(api: &Api, nodes: &[Node], typed: &str) -> Result<String> {
    match resolve::node(nodes, typed, Access::Read) {
        Err(_) if typed.parse::<NodeId>().is_ok() && has_events(api, "node", typed)? => Ok(typed.to_owned()),
        listed => Ok(listed?.id.clone()),
    }
}

/// The log also knows jobs that were purged, and one that is followed may be yet to come. Those need their whole ID.
fn logged_job(api: &Api, typed: String, follow: bool) -> Result<String> {
    let listed = resolve::find_job(api, &typed);
    if matches!(&listed, Ok(Some(job)) if job.id == typed) || (!typed.is_empty() && has_events(api, "job", &typed)?) {
        return Ok(typed);
    }
    match listed? {
        Some(job) => Ok(job.id),
        None if follow => Ok(typed),
        None => bail!("no job's ID is or starts with {typed:?}"),
    }
}

fn has_events(api: &Api, filter: &str, id: &str) -> Result<bool> {
    let mut lines = api.open(log_route().with(filter, id))?.body.lines();
    let first = lines.find(|line| !line.as_ref().is_ok_and(String::is_empty)).transpose();
    Ok(first.map_err(|cause| api.broke_off(cause))?.is_some())
}
