//! `drayman alloc checks`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;

use crate::client::{
    api::{Connection, Route},
    model,
    output::{self, Style},
    resolve,
    text::table,
};

#[derive(Debug, clap::Args)]
pub struct Checks {
    /// A prefix of the allocation's ID
    alloc: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Check {
    service: String,
    check: String,
    task: String,
    health: String,
    output: String,
}

impl Checks {
    pub fn run(self) -> Result<()> {
        let api = self.connection.open()?;
        let answer =
            api.json(Route::to(&["client", "allocation", &resolve::alloc(&api, &self.alloc)?.id, "checks"]))?;
        if self.style.json {
            return output::json(&answer);
        }
        let checks = model::read::<Option<BTreeMap<String, Check>>>(answer)?.unwrap_or_default().into_values();
        let mut rows: Vec<_> = checks.map(|it| [it.service, it.check, it.task, it.health, it.output]).collect();
        rows.sort();
        output::line(table(["Service", "Check", "Task", "Status", "Output"], rows, "No checks are running"))
    }
}
