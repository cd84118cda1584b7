//! `drayman service`.

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;
use serde::Deserialize;
use ureq::http::Method;

use super::{
    api::{Connection, Route},
    model,
    output::{self, Style},
    text::{table, with_reason},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// List the services that have an instance, with their tags
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// List a service's instances, with their health
    Info {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        service: String,
        /// Only those that match this expression
        #[arg(long)]
        filter: Option<String>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
    /// Take an instance out of the catalogue, until its task restarts
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        service: String,
        /// The instance's ID, as `service info --verbose` shows it
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        id: String,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    namespace: String,
    services: Vec<Name>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Name {
    service_name: String,
    tags: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Instance {
    #[serde(rename = "ID")]
    id: String,
    #[serde(rename = "JobID")]
    job: String,
    #[serde(rename = "AllocID")]
    alloc: String,
    #[serde(rename = "NodeID")]
    node: String,
    address: String,
    port: u16,
    tags: Vec<String>,
    health: String,
    problem: String,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::List { json, connection } => {
                let answer = connection.open()?.json(Route::to(&["services"]).with("health", "any"))?;
                if json {
                    return output::json(&answer);
                }
                let listings: Vec<Listing> = model::read(answer)?;
                let rows = listings.iter().flat_map(|Listing { namespace, services }| {
                    services.iter().map(|it| [it.service_name.clone(), namespace.clone(), it.tags.join(", ")])
                });
                output::line(table(["Service", "Namespace", "Tags"], rows, "No services"))
            }
            Self::Info { service, filter, style, connection } => {
                let route = Route::to(&["service", &service]).with("health", "any");
                let answer = connection.open()?.json(route.with_some("filter", filter.as_ref()))?;
                if style.json {
                    return output::json(&answer);
                }
                let instances: Vec<Instance> = model::read(answer)?;
                if instances.is_empty() && filter.is_none() {
                    bail!("the service {service:?} has no instance; `drayman service list` shows those that have");
                }
                let first = if style.verbose { "ID" } else { "Allocation" };
                let rows = instances.into_iter().map(|instance| instance.row(style));
                output::line(table([first, "Job", "Node", "Address", "Health", "Tags"], rows, "No instance matches"))
            }
            Self::Delete { service, id, connection } => {
                connection.open()?.send(Method::DELETE, Route::to(&["service", &service, &id]), None)?;
                output::line(format_args!("The instance of {service:?} is out of the catalogue"))
            }
        }
    }
}

impl Instance {
    fn row(self, style: Style) -> [String; 6] {
        let address = match (self.address, self.port) {
            (host, 0) => host,
            (host, port) if host.contains(':') => format!("[{host}]:{port}"),
            (host, port) => format!("{host}:{port}"),
        };
        let first = if style.verbose { self.id } else { style.id(&self.alloc) };
        [first, self.job, style.id(&self.node), address, with_reason(self.health, &self.problem), self.tags.join(", ")]
    }
}
