//! `drayman job rebalance`.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::http::Method;

use crate::client::{
    api::{Api, Connection, Outage, Route},
    model::{self, MoveStatus, Relocation},
    output::Style,
    resolve,
    text::{counted, escaped, table},
};

#[derive(Debug, clap::Args)]
pub struct Rebalance {
    /// The job's ID, or a prefix of it
    job: String,
    /// Show what would move, and move nothing
    #[arg(long)]
    dry_run: bool,
    /// Return as soon as the rebalance is recorded
    #[arg(long, conflicts_with = "dry_run")]
    detach: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Rebalance {
    pub fn run(self) -> Result<ExitCode> {
        let ((api, job), style) = (resolve::job(&self.connection.open()?, &self.job)?, self.style);
        let route = Route::to(&["job", &job.id, "rebalance"]).with("dry_run", self.dry_run);
        let mut answer = api.write_json(Method::PUT, route, None)?;
        let start: model::Rebalance = model::read(answer.clone())?;
        let row = |it: &Relocation| {
            let target = it.target_node_name.as_deref().unwrap_or("(fits nowhere)");
            [&*style.id(&it.id), &it.name, &it.node_name, target, &it.reason].map(str::to_owned)
        };
        let none = format!("No allocation of job {:?} is out of place", job.id);
        style.progress(table(["ID", "Name", "Node", "Moves to", "No longer met"], start.moves.iter().map(row), &none));

        let mut left = start.stuck;
        if self.dry_run {
            style.progress(format_args!("{} would move", counted(start.movable, "allocation")));
        } else if !start.eval_id.is_empty() {
            style.progress(format_args!(
                "Job {:?} is being rebalanced (evaluation {})",
                job.id,
                style.id(&start.eval_id)
            ));
            if !self.detach {
                (answer, left) = follow(&api, &job.id, &start.eval_id, style).with_context(|| {
                    format!("the rebalance of job {:?} is recorded, but could not be followed", job.id)
                })?;
                style.progress(format_args!("The rebalance of job {:?} is over", job.id));
            }
        }
        if left > 0 {
            style.progress(format_args!("Left out of place: {}", counted(left, "allocation")));
        }
        style.result(&answer).map(|()| ExitCode::from(if left > 0 { 2 } else { 0 }))
    }
}

/// Gives the last answer, and how many allocations are still out of place.
fn follow(api: &Api, job: &str, eval: &str, style: Style) -> Result<(Value, usize)> {
    let (mut index, mut told) = (0, BTreeSet::new());
    loop {
        let answer;
        (index, answer) = Outage::ride_out(|| {
            let answer = api.open(Route::to(&["job", job, "rebalance"]).after(index))?;
            Ok((answer.index, api.read(answer)?))
        })?;
        let progress: model::Rebalance = model::read(answer.clone())?;
        ensure!(progress.eval_id == eval, "it has ended, and somebody has started another");
        for it in progress.moves.iter().filter(|it| told.insert((it.id.clone(), it.status))) {
            let (from, to) = (&it.node_name, it.target_node_name.as_deref().unwrap_or("another node"));
            let news = match it.status {
                MoveStatus::Moving => format!("is moving from {from} to {to}"),
                MoveStatus::Moved => format!("has moved from {from} to {to}"),
                MoveStatus::Abandoned => format!("stays on {from}: its replacement did not become healthy"),
            };
            style.progress(escaped(format!("{} {}  {news}", style.id(&it.id), it.name)));
        }
        if let Some(left) = progress.left {
            return Ok((answer, left));
        }
    }
}
