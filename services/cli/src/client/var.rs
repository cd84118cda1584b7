//! `drayman var`.

use std::{fs::File, io::Read};

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::NonEmptyStringValueParser;
use drayman_events::variable::{Items, MAX_ITEMS_BYTES};
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::Method;

use super::{
    api::{ApiError, Connection, Route},
    model,
    output::{self, Style},
    text::{columns, fields, now, sections, table},
};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Create a variable, or replace all its items
    Put {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        path: String,
        /// KEY=VALUE; KEY=@FILE or KEY=- for a value from a file or standard input; @FILE or - for a JSON object of items
        #[arg(required = true, value_name = "ITEM")]
        items: Vec<String>,
        /// Replace the variable if it exists
        #[arg(long, conflicts_with = "check_index")]
        force: bool,
        /// Replace it only if this is its modify index
        #[arg(long, value_name = "INDEX")]
        check_index: Option<u64>,
        /// Print JSON, without the items
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        connection: Connection,
    },
    /// Show a variable with its items
    Get {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        path: String,
        /// Print only this item's value, exactly
        #[arg(long, value_name = "KEY", conflicts_with = "json")]
        item: Option<String>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
    /// List variables, without their items
    List {
        /// Only the paths that start with this
        prefix: Option<String>,
        #[command(flatten)]
        style: Style,
        #[command(flatten)]
        connection: Connection,
    },
    /// Delete a variable
    Purge {
        #[arg(value_parser = NonEmptyStringValueParser::new())]
        path: String,
        /// Only if this is its modify index
        #[arg(long, value_name = "INDEX")]
        check_index: Option<u64>,
        #[command(flatten)]
        connection: Connection,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Variable {
    namespace: String,
    path: String,
    modify_index: u64,
    create_time: i64,
    modify_time: i64,
    items: Option<Items>,
}

fn route(path: &str) -> Route {
    Route::to(&["var", path.trim_matches('/')])
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Put { path, items, force, check_index, json, connection } => {
                let route = route(&path).with_some("cas", check_index.or((!force).then_some(0)));
                let body = json!({"Items": read_items(&items)?});
                let written = connection.open()?.write_json(Method::PUT, route, Some(&body));
                let mut written = written.map_err(|error| explain(error, &path, check_index))?;
                if let Some(fields) = written.as_object_mut() {
                    fields.remove("Items");
                }
                if json {
                    return output::json(&written);
                }
                let index = model::read::<Variable>(written)?.modify_index;
                output::line(format_args!("Variable {path:?} written, with modify index {index}"))
            }
            Self::Get { path, item, style, connection } => {
                let answer = connection.open()?.json(route(&path))?;
                if style.json { output::json(&answer) } else { show(model::read(answer)?, item, style) }
            }
            Self::List { prefix, style, connection } => {
                let answer = connection.open()?.json(Route::to(&["vars"]).with_some("prefix", prefix))?;
                if style.json {
                    return output::json(&answer);
                }
                let rows = model::read::<Vec<Variable>>(answer)?.into_iter();
                let rows = rows.map(|it| [it.namespace, it.path, style.time(it.modify_time, now())]);
                output::line(table(["Namespace", "Path", "Modified"], rows, "No variables"))
            }
            Self::Purge { path, check_index, connection } => {
                let purged = connection.open()?.send(Method::DELETE, route(&path).with_some("cas", check_index), None);
                purged.map_err(|error| explain(error, &path, check_index))?;
                output::line(format_args!("Variable {path:?} purged"))
            }
        }
    }
}

fn show(variable: Variable, item: Option<String>, style: Style) -> Result<()> {
    let items = variable.items.unwrap_or_default();
    if let Some(key) = item {
        return output::bytes(items.get(&key).with_context(|| format!("the variable has no item {key:?}"))?.as_bytes());
    }
    let facts = fields([
        ("Namespace", variable.namespace),
        ("Path", variable.path),
        ("Created", style.time(variable.create_time, now())),
        ("Modified", style.time(variable.modify_time, now())),
        ("Modify Index", variable.modify_index.to_string()),
    ]);
    let items = columns(items.into_iter().map(|(key, value)| [key, format!("= {value}")]));
    output::line(sections([("", facts), ("Items", items)]))
}

/// A conflict's body is the variable, whose items must not reach the terminal or a CI log.
fn explain(error: anyhow::Error, path: &str, expected: Option<u64>) -> anyhow::Error {
    let Some(ApiError::Refused { status: 409, message }) = error.downcast_ref() else { return error };
    if !message.starts_with('{') {
        return error;
    }
    let actual = serde_json::from_str::<Value>(message).ok().and_then(|current| current["ModifyIndex"].as_u64());
    let now = match actual {
        Some(0) => "it does not exist".to_owned(),
        Some(index) => format!("its modify index is {index}"),
        None => "`drayman var get` shows its modify index".to_owned(),
    };
    match expected {
        Some(expected) => anyhow!("the variable {path:?} is not at index {expected}: {now}"),
        None => anyhow!("the variable {path:?} exists, and {now}\nhint: --force or --check-index replaces it"),
    }
}

fn read_items(arguments: &[String]) -> Result<Items> {
    let mut items = Items::new();
    for (argument, number) in arguments.iter().zip(1..) {
        if let Some(text) = read_named(argument)? {
            // The parser's own error might quote a value.
            let object = serde_json::from_str::<Value>(&text).ok().and_then(|mut object| {
                let inner = object.get_mut("Items").filter(|inner| inner.is_object()).map(Value::take);
                serde_json::from_value::<Items>(inner.unwrap_or(object)).ok()
            });
            items.extend(object.with_context(|| format!("{argument:?} does not hold a JSON object of strings"))?);
            continue;
        }
        let pair = argument.split_once('=').filter(|(key, _)| !key.is_empty());
        let (key, value) = pair.with_context(|| format!("item {number} is not written as KEY=VALUE"))?;
        let literal = || value.strip_prefix('\\').filter(|rest| rest.starts_with('@')).unwrap_or(value).to_owned();
        items.insert(key.to_owned(), read_named(value)?.unwrap_or_else(literal));
    }
    Ok(items)
}

/// The content of `@FILE` or `-`.
fn read_named(name: &str) -> Result<Option<String>> {
    // JSON may take six bytes for one.
    const MOST: usize = 8 * MAX_ITEMS_BYTES;
    let source: Box<dyn Read> = match name.strip_prefix('@') {
        Some(file) => Box::new(File::open(file).context("cannot open the file after `@`; write `\\@` for the sign")?),
        None if name == "-" => Box::new(std::io::stdin()),
        None => return Ok(None),
    };
    let text = std::io::read_to_string(source.take(MOST as u64 + 1));
    let text = text.with_context(|| format!("cannot read {name:?} as text"))?;
    ensure!(text.len() <= MOST, "{name:?} is too large: a variable holds {MAX_ITEMS_BYTES} bytes");
    Ok(Some(text))
}
