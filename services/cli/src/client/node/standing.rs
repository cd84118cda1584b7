//! `drayman node eligibility` and `drayman node health`.

use anyhow::Result;
use clap::ArgGroup;
use serde_json::json;
use ureq::http::Method;

use super::target::Named;
use crate::client::resolve::Access;

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("choice").required(true))]
pub struct Eligibility {
    /// Let the node take new work
    #[arg(long, group = "choice")]
    enable: bool,
    /// Give the node no new work; what runs there stays
    #[arg(long, group = "choice")]
    disable: bool,
    #[command(flatten)]
    node: Named,
}

impl Eligibility {
    pub fn run(self) -> Result<()> {
        let target = self.node.find(Access::Write)?;
        let word = if self.enable { "eligible" } else { "ineligible" };
        let request = json!({"NodeID": target.node.id, "Eligibility": word});
        target.api.send(Method::PUT, target.route(&["eligibility"]), Some(&request))?;
        if self.disable {
            return target.conclude(word, "is marked ineligible. It takes no new work, and what runs there stays.");
        }
        target.conclude_with_standing(word, "is marked eligible")
    }
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("verdict").required(true))]
pub struct Health {
    /// Lift an earlier verdict; the node is ready again at its next heartbeat
    #[arg(long, group = "verdict")]
    healthy: bool,
    /// Hold the node down, whatever its heartbeats say, so that its work is replaced
    #[arg(long, group = "verdict")]
    unhealthy: bool,
    /// Why it is unhealthy
    #[arg(long, short = 'm', value_name = "TEXT", conflicts_with = "healthy")]
    reason: Option<String>,
    #[command(flatten)]
    node: Named,
}

impl Health {
    pub fn run(self) -> Result<()> {
        let target = self.node.find(Access::Write)?;
        let request = json!({"Healthy": self.healthy, "Reason": self.reason.unwrap_or_default()});
        target.api.send(Method::PUT, target.route(&["health"]), Some(&request))?;
        match (self.unhealthy, target.node.held_down) {
            (true, false) => target.conclude("unhealthy", "is held down until `drayman node health --healthy`"),
            (true, true) => target.conclude("unhealthy", "was already held down, and the first reason stands"),
            (false, true) => target.conclude("healthy", "is no longer held down, and is up at its next heartbeat"),
            (false, false) => target.conclude_with_standing("healthy", "was not held down"),
        }
    }
}
