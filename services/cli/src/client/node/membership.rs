//! `drayman node remove`, `readmit` and `purge`.

use std::process::ExitCode;

use anyhow::Result;
use drayman_events::Span;
use ureq::http::Method;

use super::{
    drain::{Goal, follow},
    enrolment,
    target::Named,
};
use crate::client::{api::Route, model::Membership, output::note, resolve::Access, text::counted};

#[derive(Debug, clap::Args)]
pub struct Remove {
    /// How long its work may take to finish or move [default: 1h]
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    /// Stop its work at once
    #[arg(long, conflicts_with = "deadline")]
    force: bool,
    /// Why, for the list of removed nodes
    #[arg(long, short = 'm', value_name = "TEXT")]
    reason: Option<String>,
    /// Return as soon as the removal is recorded
    #[arg(long)]
    detach: bool,
    /// Do not ask before acting on an ID prefix
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    node: Named,
}

impl Remove {
    pub fn run(self) -> Result<ExitCode> {
        let target = self.node.find(Access::Write)?;
        target.confirm("Remove", self.yes)?;
        let work = target.work()?;
        let route = Route::to(&["nodes", &target.node.id])
            .with_some("deadline", self.deadline)
            .with_some("force", self.force.then_some(true))
            .with_some("reason", self.reason);
        target.api.send(Method::DELETE, route, None)?;
        let news = "takes no new work, and stays out until it is readmitted";
        if self.detach {
            return target.conclude("removing", news).map(|()| ExitCode::SUCCESS);
        }
        target.style.progress(target.sentence(news));
        follow(&target, work, Goal::Removal)
    }
}

#[derive(Debug, clap::Args)]
pub struct Readmit {
    #[command(flatten)]
    node: Named,
}

impl Readmit {
    pub fn run(self) -> Result<()> {
        let target = self.node.find(Access::Write)?;
        target.api.send(Method::POST, Route::to(&["nodes", &target.node.id]), None)?;
        let was_removed = target.node.membership == Membership::Removed;
        target.conclude_with_standing("readmitted", if was_removed { "is readmitted" } else { "was not removed" })
    }
}

#[derive(Debug, clap::Args)]
pub struct Purge {
    /// Do not ask before acting on an ID prefix
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    node: Named,
}

impl Purge {
    pub fn run(self) -> Result<()> {
        let target = self.node.find(Access::Write)?;
        target.confirm("Purge", self.yes)?;
        let work = target.work()?;
        let was_enrolled = enrolment::is_enrolled(&target.api, &target.node.id)?;
        target.api.send(Method::PUT, target.route(&["purge"]), None)?;
        let purged = if was_enrolled { "is purged and its credential revoked" } else { "is purged" };
        if target.node.membership == Membership::Removed {
            return target.conclude("purged", &format!("{purged}, and stays removed until it is readmitted"));
        }
        if target.node.is_ready_member() && !was_enrolled {
            note("warning: its agent is running, and will register again; `drayman node remove` keeps a node out");
        }
        if !work.is_empty() {
            note(format_args!("warning: it had not reported the end of {}", counted(work.len(), "allocation")));
        }
        target.conclude("purged", purged)
    }
}
