//! `drayman search` and `drayman api`.

use std::{collections::BTreeMap, io::Read};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{
    api::{Connection, Route},
    model,
    output::{self, Style},
    text::table,
};

#[derive(Debug, clap::Args)]
pub struct Search {
    prefix: String,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    connection: Connection,
}

impl Search {
    pub fn run(self) -> Result<()> {
        let question = json!({"Prefix": self.prefix, "Context": "all"});
        let mut answer = self.connection.open()?.write_json(Method::PUT, Route::to(&["search"]), Some(&question))?;
        if self.style.json {
            return output::json(&answer);
        }
        let matches: BTreeMap<String, Vec<String>> = model::read(answer["Matches"].take())?;
        let rows = matches.into_iter().flat_map(|(kind, ids)| {
            let more = (answer["Truncations"][&kind] == true).then(|| "and more".to_owned());
            ids.into_iter().chain(more).map(move |id| [kind.clone(), id])
        });
        output::line(table(["Kind", "ID"], rows, "Nothing starts with that"))
    }
}

#[derive(Debug, clap::Args)]
pub struct Request {
    /// With its query, such as /v1/jobs?prefix=web
    path: String,
    /// A PUT or a POST takes its JSON from standard input
    #[arg(short = 'X', long, default_value = "GET")]
    method: Method,
    #[command(flatten)]
    connection: Connection,
}

impl Request {
    pub fn run(self) -> Result<()> {
        ensure!(self.path.starts_with("/v1/"), "the path must start with /v1/");
        let mut text = String::new();
        if [Method::PUT, Method::POST].contains(&self.method) {
            std::io::stdin().read_to_string(&mut text).context("cannot read the body")?;
        }
        let body = (!text.trim().is_empty()).then(|| serde_json::from_str::<Value>(&text)).transpose();
        let (api, body) = (self.connection.open()?, body.context("the body is not JSON")?);
        let (mut answer, mut chunk) = (api.request(self.method, Route::as_typed(self.path), body.as_ref())?, [0; 8192]);
        loop {
            match answer.body.read(&mut chunk).map_err(|cause| api.broke_off(cause))? {
                0 => return Ok(()),
                read => output::bytes(&chunk[..read])?,
            }
        }
    }
}
