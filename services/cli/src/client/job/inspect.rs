//! `drayman job inspect`, `job allocs` and `job eval`.

use anyhow::{Context, Result};
use serde_json::json;
use ureq::http::Method;

use crate::client::{
    api::{Connection, Route},
    model,
    output::{self, Style},
    resolve, tables, text,
};

#[derive(Debug, clap::Args)]
pub struct Named {
    /// The job's ID, or a prefix of it
    job: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Print a job as JSON that can be submitted again
    Inspect {
        /// Print the file that it was read from instead
        #[arg(long)]
        hcl: bool,
        #[command(flatten)]
        named: Named,
    },
    /// List a job's allocations
    Allocs(Named),
    /// Have the scheduler look at a job again
    Eval {
        /// Replace failed allocations now, whatever the job's policy says
        #[arg(long)]
        force_reschedule: bool,
        #[command(flatten)]
        named: Named,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let (Self::Inspect { named, .. } | Self::Allocs(named) | Self::Eval { named, .. }) = &self;
        let (api, job) = resolve::job(&named.connection.clone().open()?, &named.job)?;
        let (style, below) = (named.style, |route| Route::to(&["job", &job.id, route]));
        match self {
            Self::Inspect { hcl: false, .. } => output::json(&json!({"Job": api.json(Route::to(&["job", &job.id]))?})),
            Self::Inspect { hcl: true, .. } => {
                let submission = api.json(below("submission").with("version", job.version))?;
                let source = submission["Source"].as_str().context("the job has no source")?;
                if style.json { output::json(&submission) } else { output::bytes(source.as_bytes()) }
            }
            Self::Allocs(_) if style.json => output::json(&api.json(below("allocations"))?),
            Self::Allocs(_) => output::line(tables::allocs(
                &model::read::<Vec<_>>(api.json(below("allocations"))?)?,
                style,
                text::now(),
            )),
            Self::Eval { force_reschedule, .. } => {
                let body = json!({"EvalOptions": {"ForceReschedule": force_reschedule}});
                let answer = api.write_json(Method::PUT, below("evaluate"), Some(&body))?;
                let eval = style.id(answer["EvalID"].as_str().unwrap_or_default());
                style.progress(format_args!("Job {:?} is due evaluation {eval}", job.id));
                style.result(&answer)
            }
        }
    }
}
