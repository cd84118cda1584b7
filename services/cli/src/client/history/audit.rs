//! `drayman audit`.

mod csv;

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use drayman_events::{Namespace, Timestamp};
use serde::Deserialize;

use super::{
    source::{History, Question, Source},
    stretch::Stretch,
};
use crate::client::{
    output::{self, Style},
    text::{clock, table},
};

#[derive(Debug, clap::Args)]
pub struct Audit {
    /// Only this node and its allocations, by name or ID prefix; a name covers every node that has had it
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    node: Option<String>,
    /// Only this job's allocations, by its ID or a prefix
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    job: Option<String>,
    #[command(flatten)]
    stretch: Stretch,
    /// Print CSV that is safe to open in a spreadsheet
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Row {
    index: u64,
    time: Timestamp,
    #[serde(rename = "type")]
    kind: String,
    actor: String,
    asked_by: String,
    node: String,
    name: String,
    namespace: String,
    job: String,
    alloc: String,
    reason: String,
}

impl Audit {
    pub fn run(self) -> Result<()> {
        let history = self.source.open()?;
        let question = Question::to("audit")
            .with_some("node", self.node)
            .with_some("job", self.job)
            .with_some("type", self.stretch.types())
            .between(self.stretch.from, self.stretch.to);
        if self.style.json {
            history.each_line(question, |line| output::line(line))
        } else if self.csv {
            print_csv(&history, question)
        } else {
            print_table(&history, question, self.style)
        }
    }
}

fn each_row(history: &History, question: Question, mut take: impl FnMut(Row) -> Result<()>) -> Result<()> {
    history.each_line(question, |line| {
        take(serde_json::from_str(line).context("the gateway sent a line that is no event")?)
    })
}

fn print_csv(history: &History, question: Question) -> Result<()> {
    // It waits for the first row, so that a refused question prints nothing.
    let mut header = Some("index,time,type,node_name,node,namespace,job,alloc,actor,asked_by,reason\r\n");
    each_row(history, question, |row| {
        let Row { index, time, kind, actor, asked_by, node, name, namespace, job, alloc, reason } = row;
        let cells =
            [index.to_string(), time.to_string(), kind, name, node, namespace, job, alloc, actor, asked_by, reason];
        output::bytes((header.take().unwrap_or_default().to_owned() + &csv::record(&cells)).as_bytes())
    })?;
    output::bytes(header.unwrap_or_default().as_bytes())
}

fn print_table(history: &History, question: Question, style: Style) -> Result<()> {
    let mut rows = Vec::new();
    each_row(history, question, |row| {
        let (actor, asked_by) = (row.actor_called(), &row.asked_by);
        let actor = if actor == *asked_by { actor } else { format!("{actor} for {asked_by}") };
        let node = if style.verbose { format!("{} {}", row.name, row.node) } else { row.name };
        let time = clock(row.time, if style.verbose { "%FT%T%.3f%:z" } else { "%F %T" });
        let is_plain = row.job.is_empty() || row.namespace == *Namespace::default();
        let place = if is_plain { String::new() } else { format!("@{}", row.namespace) };
        let alloc = format!("{} {}{place}", style.id(&row.alloc), row.job);
        rows.push([row.index.to_string(), time, row.kind, node, alloc, actor, row.reason]);
        Ok(())
    })?;
    output::line(table(["Index", "Time", "Event", "Node", "Allocation", "Actor", "Reason"], rows, "No audit events"))
}

impl Row {
    /// In the form that `asked_by` has: a node by its name, and a service without its epoch.
    fn actor_called(&self) -> String {
        match self.actor.split_once(':') {
            Some(("node", id)) if id == self.node => format!("node:{}", self.name),
            None | Some(("node" | "operator", _)) => self.actor.clone(),
            Some((service, _)) => service.to_owned(),
        }
    }
}
