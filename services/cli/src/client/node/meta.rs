//! `drayman node meta`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use crate::client::{
    api::{Api, Connection, Route},
    argument::pair,
    model::Node,
    output::{self, Style},
    resolve::{self, Access},
    text::table,
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Set, unset or reset keys, all or nothing
    Apply(Apply),
    /// Show a node's metadata, and where each value comes from
    Read(Read),
}

#[derive(Debug, clap::Args)]
pub struct Apply {
    /// The keys to set; a first word without `=` names the node
    #[arg(value_name = "KEY=VALUE")]
    words: Vec<String>,
    /// Keys that are to have no value, even if the node's configuration gives them one
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    unset: Vec<String>,
    /// Keys that go back to what the node's configuration says
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    reset: Vec<String>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Debug, clap::Args)]
pub struct Read {
    /// The same as --node-id
    #[arg(value_name = "NODE", conflicts_with = "node_id")]
    node: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

#[derive(Debug, clap::Args)]
struct Shared {
    /// The node's name, or a prefix of its ID [default: the only node]
    #[arg(long, visible_alias = "node", value_name = "NODE")]
    node_id: Option<String>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

/// Read as it came, because a null in `Dynamic` has a meaning.
#[derive(Deserialize)]
struct Layers {
    #[serde(rename = "Static")]
    configured: Option<BTreeMap<String, String>>,
    #[serde(rename = "Dynamic")]
    dynamic: Option<BTreeMap<String, Option<String>>>,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Apply(command) => command.run(),
            Self::Read(Read { node, shared }) => {
                let (api, node, style) = shared.find(node, Access::Read)?;
                let answer = api.json(route().with("node_id", &node.id))?;
                if style.json { output::json(&answer) } else { output::line(describe(answer, None)?) }
            }
        }
    }
}

fn route() -> Route {
    Route::to(&["client", "metadata"])
}

impl Shared {
    fn find(self, positional: Option<String>, access: Access) -> Result<(Api, Node, Style)> {
        let api = self.connection.open()?;
        let nodes = resolve::all_nodes(&api)?;
        let node = match self.node_id.or(positional) {
            Some(typed) => resolve::node(&nodes, &typed, access)?,
            None => resolve::only_node(&nodes)?,
        };
        Ok((api, node.clone(), self.style))
    }
}

impl Apply {
    fn run(mut self) -> Result<()> {
        let names_node = self.shared.node_id.is_none() && self.words.first().is_some_and(|word| !word.contains('='));
        let positional = names_node.then(|| self.words.remove(0));
        let set = self.words.iter().map(|word| pair(word)).collect::<Result<Vec<_>>>()?;
        let mut keys = BTreeSet::new();
        for key in set.iter().map(|(key, _)| key).chain(&self.unset).chain(&self.reset) {
            ensure!(keys.insert(key.as_str()), "the key {key:?} is given twice");
        }
        if keys.is_empty() {
            bail!("there is nothing to change: give KEY=VALUE, --unset or --reset");
        }
        let unset = self.unset.iter().map(|key| (key, None));
        let meta: BTreeMap<_, _> = set.iter().map(|(key, value)| (key, Some(value))).chain(unset).collect();

        let (api, node, style) = self.shared.find(positional, Access::Write)?;
        let request = json!({"NodeID": node.id, "Meta": meta, "Reset": self.reset});
        let answer = api.write_json(Method::POST, route(), Some(&request))?;
        if style.json {
            return output::json(&answer);
        }
        output::line(format_args!("Node {:?} now has:\n{}", node.name, describe(answer, Some(&keys))?))
    }
}

/// Those keys, or all.
fn describe(answer: Value, keys: Option<&BTreeSet<&str>>) -> Result<String> {
    let layers: Layers = serde_json::from_value(answer).context("cannot understand the gateway's answer")?;
    let (configured, dynamic) = (layers.configured.unwrap_or_default(), layers.dynamic.unwrap_or_default());
    let all = configured.keys().chain(dynamic.keys()).map(String::as_str).collect();
    let row = |key: &&str| {
        let (value, source) = match (dynamic.get(*key), configured.get(*key)) {
            (Some(Some(value)), Some(hidden)) => (Some(value), format!("dynamic, over static {hidden:?}")),
            (Some(Some(value)), None) => (Some(value), "dynamic".to_owned()),
            (Some(None), Some(hidden)) => (None, format!("unset, over static {hidden:?}")),
            (None, Some(value)) => (Some(value), "static".to_owned()),
            (Some(None) | None, None) => (None, "unset".to_owned()),
        };
        [(*key).to_owned(), value.map_or("-", String::as_str).to_owned(), source]
    };
    Ok(table(["Key", "Value", "Source"], keys.unwrap_or(&all).iter().map(row), "No metadata"))
}
