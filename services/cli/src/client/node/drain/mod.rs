//! `drayman node drain`.

mod dry_run;
mod monitor;
mod progress;
mod sight;

use std::{collections::BTreeMap, process::ExitCode};

use anyhow::{Result, ensure};
use clap::ArgGroup;
use drayman_events::Span;
use serde_json::{Value, json};
use ureq::http::Method;

pub use self::monitor::{Goal, follow};
use super::target::Named;
use crate::client::{argument::pair, resolve::Access};

const DEFAULT_DEADLINE: Span = Span::from_secs(3600);

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("action").required(true).multiple(true))]
pub struct Drain {
    /// Start a drain, or change the terms of one that is under way
    #[arg(long, group = "action")]
    enable: bool,
    /// Cancel any drain, and make the node eligible
    #[arg(long, group = "action", conflicts_with_all = ["enable", "monitor", "dry_run"])]
    disable: bool,
    /// Follow a drain that is under way, or say how the last one ended
    #[arg(long, group = "action", conflicts_with_all = ["detach", "dry_run"])]
    monitor: bool,
    /// Show where the work would go, and change nothing
    #[arg(long, group = "action")]
    dry_run: bool,
    #[command(flatten)]
    terms: Terms,
    /// With --disable, leave the node ineligible
    #[arg(long)]
    keep_ineligible: bool,
    /// Return as soon as the drain is recorded
    #[arg(long)]
    detach: bool,
    /// Do not ask before acting on an ID prefix
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    node: Named,
}

#[derive(Debug, Default, PartialEq, Eq, clap::Args)]
struct Terms {
    /// When pacing ends and batch work is stopped [default: 1h]
    #[arg(long, value_name = "DURATION", conflicts_with_all = ["force", "no_deadline"])]
    deadline: Option<Span>,
    /// Stop everything now; tasks still get their shutdown_delay and kill_timeout
    #[arg(long, conflicts_with = "no_deadline")]
    force: bool,
    /// Wait for as long as it takes
    #[arg(long)]
    no_deadline: bool,
    /// Leave system jobs running
    #[arg(long)]
    ignore_system: bool,
    /// Start each replacement, and wait until it is healthy, before the old copy stops
    #[arg(long, conflicts_with = "force")]
    start_first: bool,
    /// Why, for the node's status and the log
    #[arg(long, short = 'm', value_name = "TEXT")]
    reason: Option<String>,
    /// A note to keep with the drain; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    meta: Vec<(String, String)>,
}

impl Terms {
    fn request(&self) -> Result<Value> {
        // In the API, zero means no deadline and anything below it means force.
        let deadline = match self.deadline.unwrap_or(DEFAULT_DEADLINE) {
            _ if self.force => -1,
            _ if self.no_deadline => 0,
            span => {
                ensure!(span != Span::ZERO, "--deadline must be more than zero; see --force and --no-deadline");
                i64::try_from(span.as_nanos()).unwrap_or(i64::MAX)
            }
        };
        let meta: BTreeMap<_, _> = self.meta.iter().cloned().collect();
        ensure!(meta.len() == self.meta.len(), "--meta gives a key twice");
        Ok(json!({
            "DrainSpec": {"Deadline": deadline, "IgnoreSystemJobs": self.ignore_system, "StartFirst": self.start_first},
            "Reason": self.reason,
            "Meta": meta,
        }))
    }
}

impl Drain {
    pub fn run(mut self) -> Result<ExitCode> {
        let why_canceled = self.terms.reason.take_if(|_| self.disable);
        ensure!(
            self.enable || self.dry_run || self.terms == Terms::default(),
            "a drain's terms, such as its deadline, go with --enable or --dry-run"
        );
        let request = self.terms.request()?;
        let target = self.node.find(if self.monitor && !self.enable { Access::Read } else { Access::Write })?;
        let route = target.route(&["drain"]);
        if self.dry_run {
            return dry_run::show(&target, route.with("dry_run", true), &request);
        }
        if self.disable {
            let request = json!({"DrainSpec": null, "MarkEligible": !self.keep_ineligible, "Reason": why_canceled});
            target.api.send(Method::PUT, route, Some(&request))?;
            let news = if target.node.drain { "is no longer draining" } else { "has no drain under way" };
            return target.conclude_with_standing("disabled", news).map(|()| ExitCode::SUCCESS);
        }
        if self.enable {
            target.confirm("Drain", self.yes)?;
        }
        let work = target.work()?;
        if self.enable {
            target.api.send(Method::PUT, route, Some(&request))?;
        }
        // The drain of a node that is out of reach ends as it begins, and even --detach must say so.
        if self.detach && target.node.is_in_reach() {
            return target.conclude("draining", "is draining").map(|()| ExitCode::SUCCESS);
        }
        follow(&target, work, Goal::Drain)
    }
}
