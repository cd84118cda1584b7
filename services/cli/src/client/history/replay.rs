//! `drayman replay`.

use anyhow::Result;
use drayman_events::Timestamp;
use serde::Deserialize;

use crate::client::{
    api::{Connection, Route},
    model::{self, Alloc, Eval, EvalStatus, Job, Node},
    output::{self, Style},
    tables,
    text::{self, sections},
};

#[derive(Debug, clap::Args)]
pub struct Replay {
    /// An event's index, or a time such as 2026-12-25T03:00:00Z [default: the last event]
    #[arg(long, value_name = "INDEX|TIME", value_parser = point)]
    to: Option<String>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
struct Past {
    index: u64,
    time: Option<Timestamp>,
    nodes: Vec<Node>,
    jobs: Vec<Job>,
    allocations: Vec<Alloc>,
    evaluations: Vec<Eval>,
}

fn point(text: &str) -> Result<String, &'static str> {
    let is_valid = text.parse::<u64>().is_ok() || text.parse::<Timestamp>().is_ok();
    is_valid.then(|| text.to_owned()).ok_or("expected an event's index, or a time such as 2026-12-25T03:00:00Z")
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let style = self.style;
        let answer = self.connection.open()?.json(Route::to(&["drayman", "replay"]).with_some("to", self.to))?;
        if style.json {
            return output::json(&answer);
        }
        let mut past: Past = model::read(answer)?;
        let Some(then) = past.time.filter(|_| past.index > 0) else {
            return output::line("Nothing had happened yet");
        };
        let when = text::clock(then, "%Y-%m-%d %H:%M:%S%.3f %Z");
        let ages = if style.verbose { "" } else { " Ages count from then." };
        past.evaluations
            .retain(|eval| style.verbose || matches!(eval.status, EvalStatus::Pending | EvalStatus::Blocked));
        let evals =
            if past.evaluations.is_empty() { String::new() } else { tables::evals(&past.evaluations, style, then) };
        output::line(sections([
            ("", format!("The cluster after event {}, at {when}.{ages}", past.index)),
            ("Nodes", tables::nodes(&past.nodes, style)),
            ("Jobs", tables::jobs(&past.jobs, style, then)),
            ("Allocations", tables::allocs(&past.allocations, style, then)),
            (if style.verbose { "Evaluations" } else { "Open evaluations" }, evals),
        ]))
    }
}
