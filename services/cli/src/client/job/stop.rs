//! `drayman job stop`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;
use ureq::http::Method;

use super::{
    progress::Progress,
    watch::{Watch, allocs_route},
};
use crate::client::{
    api::{Connection, Route},
    model::{Alloc, Job, Receipt},
    output::{Style, note},
    resolve,
    text::escaped,
};

#[derive(Debug, clap::Args)]
pub struct Stop {
    /// The job's whole ID
    job: String,
    /// Also remove the job from the lists; its events stay in the log
    #[arg(long)]
    purge: bool,
    /// Return as soon as the stop is recorded
    #[arg(long)]
    detach: bool,
    /// Signal the tasks without waiting for their shutdown_delay
    #[arg(long)]
    no_shutdown_delay: bool,
    /// Accept a prefix of the job's ID
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Stop {
    pub fn run(self) -> Result<ExitCode> {
        let ((api, job), style) = (resolve::job(&self.connection.open()?, &self.job)?, self.style);
        let (is_parent, Job { id, .. }) = (job.is_parent(), job);
        if id != self.job && !self.yes {
            anyhow::bail!("there is no job {:?}; to stop {id:?}, give its whole ID or --yes", self.job);
        }
        let before: Vec<Alloc> = if self.detach { Vec::new() } else { api.get(allocs_route(&id))? };
        let route =
            Route::to(&["job", &id]).with("purge", self.purge).with("no_shutdown_delay", self.no_shutdown_delay);
        let receipt: Receipt = api.write(Method::DELETE, route, None)?;
        if is_parent {
            let state = if self.purge { "purged" } else { "stopped" };
            style.progress(format_args!("Job {id:?} is {state}; children that it has made are left to finish"));
            let result = json!({"job": id, "eval": "", "purged": self.purge, "outcome": "stopped"});
            return style.result(&result).map(|()| ExitCode::SUCCESS);
        }
        anyhow::ensure!(!receipt.eval_id.is_empty(), "job {id:?} was purged by somebody else");
        style.progress(format_args!("Job {id:?} is stopping (evaluation {})", style.id(&receipt.eval_id)));

        let (outcome, problem) = if self.detach {
            ("stopping", None)
        } else {
            follow(&Watch::start(&api, &id, &receipt.eval_id), &before, style)
                .with_context(|| format!("the stop of job {id:?} is recorded, but could not be followed"))?
        };
        match problem {
            Some(problem) => note(format_args!("error: job {id:?} {problem}")),
            None if self.detach => {}
            None => style.progress(format_args!("Job {id:?} is {}", if self.purge { "purged" } else { "stopped" })),
        }
        style.result(&json!({"job": id, "eval": receipt.eval_id, "purged": self.purge, "outcome": outcome}))?;
        Ok(if problem.is_some() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
    }
}

/// Gives the outcome's name and, unless it is a success, the problem.
fn follow(watch: &Watch<'_>, before: &[Alloc], style: Style) -> Result<(&'static str, Option<&'static str>)> {
    let mut progress = Progress::new(style);
    let sight = loop {
        let sight = watch.look()?;
        let deadline = progress.tell(&sight);
        if sight.job.as_ref().is_some_and(|job| !job.stop) {
            return Ok(("overtaken", Some("was started again by somebody else")));
        }
        if !sight.allocs.iter().any(Alloc::is_live) {
            break sight;
        }
        watch.wait(deadline);
    };
    let mut outcome = ("stopped", None);
    for alloc in sight.allocs.iter().filter(|alloc| alloc.is_out_of_reach()) {
        let (id, node) = (style.id(&alloc.id), escaped(&alloc.node_name));
        note(format_args!(
            "warning: allocation {id} may still run on {node}, which is out of reach; it stops if the node returns"
        ));
        // A node that died long ago must not fail every later stop.
        if !before.iter().any(|earlier| earlier.id == alloc.id && !earlier.is_live()) {
            outcome = ("lost", Some("is stopped, but a node went out of reach before its tasks were seen to end"));
        }
    }
    Ok(outcome)
}
