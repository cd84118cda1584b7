//! `drayman eval`.

use anyhow::{Result, bail};
use serde_json::Value;

use super::{
    api::{Connection, Route},
    model::{self, Alloc, Eval},
    output::{self, Style},
    tables,
    text::{self, sections},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List evaluations, newest first
    List {
        /// Only those of this job
        #[arg(long)]
        job: Option<String>,
        /// Only those that are pending, blocked, complete or canceled
        #[arg(long)]
        status: Option<String>,
        /// Only those that match this expression
        #[arg(long)]
        filter: Option<String>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
    /// Describe an evaluation, with what it placed and what waits
    Status {
        /// Its ID, or a prefix of it
        eval: String,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let (route, now) = (Route::to(&["evaluations"]), text::now());
        match self {
            Self::List { job, status, filter, style, connection } => {
                let route = route.with_some("job", job).with_some("status", status).with_some("filter", filter);
                let answer = connection.open()?.json(route.with("reverse", true))?;
                if style.json {
                    return output::json(&answer);
                }
                output::line(tables::evals(&model::read::<Vec<_>>(answer)?, style, now))
            }
            Self::Status { eval: typed, style, connection } => {
                let api = connection.open()?;
                let answer = match <[Value; 1]>::try_from(
                    api.get::<Vec<_>>(route.with("prefix", &typed).with("per_page", 2))?,
                ) {
                    Ok([one]) => one,
                    Err(found) if found.is_empty() => bail!("no evaluation's ID starts with {typed:?}"),
                    Err(_) => bail!("the IDs of several evaluations start with {typed:?}"),
                };
                if style.json {
                    return output::json(&answer);
                }
                let eval: Eval = model::read(answer)?;
                let allocs: Vec<Alloc> = api.get(Route::to(&["evaluation", &eval.id, "allocations"]))?;
                let unplaced = eval.shortfalls.iter().map(|(group, shortfall)| tables::unplaced(group, shortfall));
                output::line(sections([
                    ("", tables::evals(std::slice::from_ref(&eval), style, now)),
                    ("Waiting", unplaced.collect::<Vec<_>>().join("\n")),
                    ("Placed", tables::allocs(&allocs, style, now)),
                ]))
            }
        }
    }
}
