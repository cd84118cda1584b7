//! The node that a command changes.

use std::io::{self, IsTerminal};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::client::{
    api::{Api, Connection, Route},
    model::{Alloc, Node},
    output::{self, Style},
    resolve::{self, Access},
};

#[derive(Debug, clap::Args)]
pub struct Named {
    /// The node's name, or a prefix of its ID
    node: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

pub struct Target {
    pub api: Api,
    /// As it was before the command changed it.
    pub node: Node,
    pub style: Style,
    by_prefix: bool,
}

impl Named {
    pub fn find(self, access: Access) -> Result<Target> {
        let api = self.connection.open()?;
        let node = resolve::node(&resolve::all_nodes(&api)?, &self.node, access)?.clone();
        let by_prefix = self.node != node.name && !self.node.eq_ignore_ascii_case(&node.id);
        Ok(Target { api, node, style: self.style, by_prefix })
    }
}

impl Target {
    /// `/v1/node/ID`, and what follows it.
    pub fn route(&self, rest: &[&str]) -> Route {
        Route::to(&[&["node", self.node.id.as_str()], rest].concat())
    }

    /// The node as it is now.
    pub fn current(&self) -> Result<Node> {
        self.api.get(self.route(&[]))
    }

    /// Its allocations that have not been reported ended.
    pub fn work(&self) -> Result<Vec<Alloc>> {
        let mut allocs: Vec<Alloc> = self.api.get(self.route(&["allocations"]))?;
        allocs.retain(|alloc| alloc.ending.is_none());
        Ok(allocs)
    }

    /// A prefix does not show which node it means, so a person is asked. A script is not.
    pub fn confirm(&self, verb: &str, yes: bool) -> Result<()> {
        if yes || !self.by_prefix || !io::stdin().is_terminal() {
            return Ok(());
        }
        let question = format!("{verb} node {:?} ({})? [y/N] ", self.node.name, self.style.id(&self.node.id));
        output::write(io::stderr(), question.as_bytes())?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer).context("cannot read the answer")?;
        ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
        Ok(())
    }

    /// A sentence about the node.
    pub fn sentence(&self, predicate: &str) -> String {
        format!("Node {:?} {predicate}", self.node.name)
    }

    /// What `--json` prints.
    pub fn result(&self, outcome: &str, message: &str) -> Value {
        json!({"node": self.node.id, "name": self.node.name, "outcome": outcome, "message": message})
    }

    /// The last word of a command that has succeeded.
    pub fn conclude(&self, outcome: &str, predicate: &str) -> Result<()> {
        let message = self.sentence(predicate);
        self.style.progress(&message);
        self.style.result(&self.result(outcome, &message))
    }

    /// Also says whether the node takes work now, which is what such a command is run for.
    pub fn conclude_with_standing(&self, outcome: &str, predicate: &str) -> Result<()> {
        let standing = match self.current().context("the change is recorded, but the node could not be read")?.closed()
        {
            Some(why) => format!("It takes no new work, because {why}."),
            None => "It takes new work.".to_owned(),
        };
        self.conclude(outcome, &format!("{predicate}. {standing}"))
    }
}
