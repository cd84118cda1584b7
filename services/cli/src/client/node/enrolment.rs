//! `drayman node enrol`, `revoke` and `enrolments`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use drayman_credentials::NodeFile;
use drayman_events::{NodeId, Timestamp};
use serde::Deserialize;
use serde_json::json;
use ureq::http::Method;

use crate::client::{
    api::{Api, Connection, Route},
    output::{self, Style},
    text::{clock, table},
};

const ENROLMENTS: [&str; 2] = ["drayman", "enrolments"];

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Enrolment {
    #[serde(rename = "ID")]
    id: String,
    name: String,
    key: String,
    enrolled: Timestamp,
    revoked: Option<Timestamp>,
}

pub fn is_enrolled(api: &Api, node: &str) -> Result<bool> {
    Ok(api.get::<Vec<Enrolment>>(Route::to(&ENROLMENTS))?.iter().any(|enrolment| enrolment.id == node))
}

#[derive(Debug, clap::Args)]
pub struct Enrol {
    /// The name that the node will have
    name: String,
    /// Where to write the file for its agent's --credentials
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// The ID of a node that exists; any credential that it has is revoked [default: a new node]
    #[arg(long, value_name = "NODE_ID")]
    id: Option<NodeId>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Enrol {
    pub fn run(self) -> Result<()> {
        #[derive(Deserialize)]
        #[serde(rename_all = "UPPERCASE")]
        struct Signed {
            id: NodeId,
            jwt: String,
            ca: String,
        }

        let (api, file) = (self.connection.open()?, NodeFile::prepare(&self.out)?);
        let (name, key) = (self.name, file.key());
        let request = json!({"Name": name, "Key": key, "ID": self.id});
        let Signed { id, jwt, ca } = api.write(Method::PUT, Route::to(&ENROLMENTS), Some(&request))?;
        file.write(&jwt, &ca).with_context(|| format!("the key is lost; enrol the node again with --id {id}"))?;
        let out = self.out.to_string_lossy();
        self.style
            .progress(format_args!("Node {name:?} is enrolled as {id}. Start its agent with --credentials {out}"));
        self.style.result(&json!({"node": id, "name": name, "key": key, "file": out}))
    }
}

#[derive(Debug, clap::Args)]
pub struct Revoke {
    /// The name that the node was enrolled under, or a prefix of its ID
    node: String,
    /// Why, for the audit
    #[arg(long, short = 'm', value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Revoke {
    pub fn run(self) -> Result<()> {
        let (api, typed) = (self.connection.open()?, self.node);
        let good: Vec<Enrolment> = api.get(Route::to(&ENROLMENTS))?;
        let mut matches: Vec<_> = good.iter().filter(|enrolment| enrolment.name == typed).collect();
        if matches.is_empty() && !typed.is_empty() {
            matches.extend(good.iter().filter(|enrolment| enrolment.id.starts_with(&typed.to_lowercase())));
        }
        let Enrolment { id, name, key, .. } = match matches.as_slice() {
            [] => bail!("no node with a credential is named {typed:?} or has an ID that starts with it"),
            [only] => only,
            several => bail!("{typed:?} matches {} nodes; `drayman node enrolments` lists them", several.len()),
        };
        let route = Route::to(&[ENROLMENTS[0], ENROLMENTS[1], id]).with_some("reason", self.reason);
        api.send(Method::DELETE, route, None)?;
        self.style.progress(format_args!("The credential of node {name:?} is revoked. That stops none of its tasks."));
        self.style.result(&json!({"node": id, "name": name, "key": key}))
    }
}

#[derive(Debug, clap::Args)]
pub struct Enrolments {
    /// Show revoked credentials too
    #[arg(long)]
    revoked: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Enrolments {
    pub fn run(self) -> Result<()> {
        let (api, route) = (self.connection.open()?, Route::to(&ENROLMENTS).with("revoked", self.revoked));
        if self.style.json {
            return output::json(&api.json(route)?);
        }
        let when = |time| clock(time, "%Y-%m-%d %H:%M");
        let row = |Enrolment { id, name, key, enrolled, revoked }| {
            [self.style.id(&id), name, self.style.id(&key), when(enrolled), revoked.map(when).unwrap_or_default()]
        };
        let rows = api.get::<Vec<Enrolment>>(route)?.into_iter().map(row);
        output::line(table(["ID", "Name", "Key", "Enrolled", "Revoked"], rows, "No node is enrolled"))
    }
}
