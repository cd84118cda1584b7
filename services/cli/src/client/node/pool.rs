//! `drayman node pool`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use serde::de::DeserializeOwned;
use serde_json::json;
use ureq::http::Method;

use super::pool_file;
use crate::client::{
    api::{Connection, Route},
    argument::pair,
    model::{self, Job, Node, Pool},
    output::{self, Style},
    tables,
    text::{self, fields, sections, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Create a node pool, or change what is given of one that exists
    Apply {
        /// Up to 128 letters, digits, dashes and underscores; or a pool file in HCL or JSON, with `-` for standard input
        #[arg(value_name = "NAME|FILE", value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// Set a metadata key, or with an empty value remove it; may repeat
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        meta: Vec<(String, String)>,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the node pools
    List(Reading),
    /// Describe a node pool
    #[command(alias = "status")]
    Info(OfPool),
    /// List a pool's nodes
    Nodes(OfPool),
    /// List a pool's jobs
    Jobs(OfPool),
    /// Delete a pool that has no nodes, and whose jobs have all ended
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Debug, clap::Args)]
pub struct Reading {
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Args)]
pub struct OfPool {
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    name: String,
    #[command(flatten)]
    reading: Reading,
}

impl Reading {
    fn show<T: DeserializeOwned>(self, route: Route, describe: impl FnOnce(T, Style) -> String) -> Result<()> {
        let answer = self.connection.open()?.json(route)?;
        if self.style.json { output::json(&answer) } else { output::line(describe(model::read(answer)?, self.style)) }
    }
}

fn route(name: &str) -> Route {
    Route::to(&["node", "pool", name])
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Apply { name, description, meta: changes, connection } => {
                let described = pool_file::is_meant(&name).then(|| pool_file::read(name.as_ref())).transpose()?;
                let (api, name) = (connection.open()?, described.as_ref().map_or(name, |pool| pool.name.clone()));
                let before: Option<Pool> = api.find(route(&name))?;
                let news = if before.is_some() { "updated" } else { "created" };
                let Pool { description: earlier, mut meta, .. } = described.or(before).unwrap_or_default();
                for (key, value) in changes {
                    _ = if value.is_empty() { meta.remove(&key) } else { meta.insert(key, value) };
                }
                let body = json!({"Description": description.unwrap_or(earlier), "Meta": meta});
                api.send(Method::PUT, route(&name), Some(&body))?;
                output::line(format_args!("Node pool {name:?} {news}"))
            }
            Self::List(reading) => reading.show(Route::to(&["node", "pools"]), |pools: Vec<Pool>, _| {
                table(["Name", "Description"], pools.into_iter().map(|it| [it.name, it.description]), "No node pools")
            }),
            Self::Info(OfPool { name, reading }) => reading.show(route(&name), |pool: Pool, _| {
                sections([
                    ("", fields([("Name", pool.name), ("Description", pool.description)])),
                    ("Metadata", fields(pool.meta.iter().map(|(key, value)| (key.as_str(), value.clone())))),
                ])
            }),
            Self::Nodes(OfPool { name, reading }) => {
                let route = Route::to(&["node", "pool", &name, "nodes"]);
                reading.show(route, |nodes: Vec<Node>, style| tables::nodes(&nodes, style))
            }
            Self::Jobs(OfPool { name, reading }) => {
                let route = Route::to(&["node", "pool", &name, "jobs"]);
                reading.show(route, |jobs: Vec<Job>, style| tables::jobs(&jobs, style, text::now()))
            }
            Self::Delete { name, connection } => {
                connection.open()?.send(Method::DELETE, route(&name), None)?;
                output::line(format_args!("Node pool {name:?} deleted"))
            }
        }
    }
}
