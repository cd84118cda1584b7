use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use ureq::http::Method;

use super::read_text;
use crate::client::{
    api::{Connection, Route},
    model::{self, Policy},
    output::{self, note},
    text::{escaped, fields, sections, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Create a policy, or replace its rules
    Apply {
        /// Up to 128 letters, digits and dashes; `anonymous` applies to requests without a token
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        /// The rules, in HCL or JSON; `-` is standard input
        file: PathBuf,
        /// What it is for [default: as it was]
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        #[command(flatten)]
        common: Common,
    },
    /// List the policies that the token may see
    List {
        #[command(flatten)]
        common: Common,
    },
    /// Show a policy and its rules
    Info {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        #[command(flatten)]
        common: Common,
    },
    /// Delete a policy; the tokens that name it lose what it granted, and what it denied
    Delete {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        name: String,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Debug, clap::Args)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

pub fn route(name: &str) -> Route {
    Route::to(&["acl", "policy", name])
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Apply { name, file, description, common: Common { json, connection } } => {
                let rules = read_text(&file)?;
                if let Err(problems) = drayman_acl::parse(&file.to_string_lossy(), rules.as_bytes()) {
                    note(problems);
                    return Ok(ExitCode::FAILURE);
                }
                let api = connection.open()?;
                let before: Option<Policy> = api.find(route(&name))?;
                let news = if before.is_some() { "updated" } else { "created" };
                let description = description.or(before.map(|policy| policy.description));
                api.send(Method::PUT, route(&name), Some(&json!({"Description": description, "Rules": rules})))?;
                if json {
                    output::json(&api.json(route(&name))?)
                } else {
                    output::line(format_args!("Policy {name:?} {news}"))
                }
            }
            Self::List { common: Common { json, connection } } => {
                let answer = connection.open()?.json(Route::to(&["acl", "policies"]))?;
                if json {
                    output::json(&answer)
                } else {
                    let rows = model::read::<Vec<Policy>>(answer)?.into_iter().map(|it| [it.name, it.description]);
                    output::line(table(["Name", "Description"], rows, "No policies"))
                }
            }
            Self::Info { name, common: Common { json, connection } } => {
                let answer = connection.open()?.json(route(&name))?;
                if json { output::json(&answer) } else { output::line(describe(model::read(answer)?)) }
            }
            Self::Delete { name, common: Common { json, connection } } => {
                let api = connection.open()?;
                // The API deletes what is not there without a word, which would hide a misspelling.
                let before = api.find(route(&name))?.with_context(|| format!("no policy is named {name:?}"))?;
                api.send(Method::DELETE, route(&name), None)?;
                if json { output::json(&before) } else { output::line(format_args!("Policy {name:?} deleted")) }
            }
        }
        .map(|()| ExitCode::SUCCESS)
    }
}

fn describe(Policy { name, description, rules }: Policy) -> String {
    let rules: Vec<_> = rules.trim_end().lines().map(|line| escaped(line.replace('\t', "  "))).collect();
    sections([("", fields([("Name", name), ("Description", description)])), ("Rules", rules.join("\n"))])
}
