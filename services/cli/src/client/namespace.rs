//! `drayman namespace`.

use anyhow::Result;
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use ureq::http::Method;

use super::{
    api::{Connection, Route},
    argument::pair,
    model::{self, Namespace},
    output,
    text::{fields, sections, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Create a namespace, or change what is given of one that exists
    Apply {
        /// Up to 128 letters, digits and dashes
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// What it is for
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        /// Set a metadata key, or with an empty value remove it; may repeat
        #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
        meta: Vec<(String, String)>,
        /// The only drivers that its jobs may use, between commas; empty allows all
        #[arg(long, value_name = "NAMES")]
        enabled_drivers: Option<String>,
        /// Drivers that its jobs may not use, between commas
        #[arg(long, value_name = "NAMES")]
        disabled_drivers: Option<String>,
        #[command(flatten)]
        connection: Connection,
    },
    /// List the namespaces
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Describe a namespace
    Status {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete a namespace whose jobs have all ended
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        #[command(flatten)]
        connection: Connection,
    },
}

fn route(name: &str) -> Route {
    Route::to(&["namespace", name])
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Apply { name, description, meta: changes, enabled_drivers, disabled_drivers, connection } => {
                let api = connection.open()?;
                let before: Option<Namespace> = api.find(route(&name))?;
                let news = if before.is_some() { "updated" } else { "created" };
                let Namespace { description: earlier, mut meta, mut capabilities, .. } = before.unwrap_or_default();
                for (key, value) in changes {
                    _ = if value.is_empty() { meta.remove(&key) } else { meta.insert(key, value) };
                }
                for (key, names) in [("EnabledTaskDrivers", enabled_drivers), ("DisabledTaskDrivers", disabled_drivers)]
                {
                    let split =
                        |names: String| names.split_terminator(',').map(|name| name.trim().to_owned()).collect();
                    capabilities.extend(names.map(|names| (key.to_owned(), split(names))));
                }
                let description = description.unwrap_or(earlier);
                let body =
                    json!({"Name": name, "Description": description, "Meta": meta, "Capabilities": capabilities});
                api.send(Method::PUT, Route::to(&["namespace"]), Some(&body))?;
                output::line(format_args!("Namespace {name:?} {news}"))
            }
            Self::List { json, connection } => {
                let answer = connection.open()?.json(Route::to(&["namespaces"]))?;
                if json {
                    return output::json(&answer);
                }
                let rows = model::read::<Vec<Namespace>>(answer)?.into_iter().map(|it| [it.name, it.description]);
                output::line(table(["Name", "Description"], rows, "No namespaces"))
            }
            Self::Status { name, json, connection } => {
                let answer = connection.open()?.json(route(&name))?;
                if json {
                    return output::json(&answer);
                }
                let Namespace { name, description, meta, capabilities } = model::read(answer)?;
                output::line(sections([
                    ("", fields([("Name", name), ("Description", description)])),
                    ("Capabilities", fields(capabilities.iter().map(|(key, names)| (key.as_str(), names.join(", "))))),
                    ("Metadata", fields(meta.iter().map(|(key, value)| (key.as_str(), value.clone())))),
                ]))
            }
            Self::Delete { name, connection } => {
                connection.open()?.send(Method::DELETE, route(&name), None)?;
                output::line(format_args!("Namespace {name:?} deleted"))
            }
        }
    }
}
