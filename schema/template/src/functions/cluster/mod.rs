//! What a template learns of its task, of services, of nodes and of variables.

mod nodes;
mod services;
mod variables;

use std::collections::BTreeMap;

use drayman_hcl::quote;
use gotmpl::Value;

pub use self::nodes::{OF_INSTANCE, OF_NODE};
use super::{Args, Function, map, string};
use crate::{
    Absent,
    session::{Lack, Session},
};

const OWN_NODE: &str = "node.unique.id";

pub const ALL: &[Function] = &[
    ("env", 1..=1, |it, args| Ok(string(env(it, args)?.unwrap_or_default()))),
    ("envOrDefault", 2..=2, |it, args| Ok(string(env(it, args)?.unwrap_or(args.text(1)?)))),
    ("mustEnv", 1..=1, |it, args| {
        let value = env(it, args)?.filter(|value| !value.is_empty());
        value.map(string).ok_or_else(|| format!("{} is not set", quote(&args.shown(0))))
    }),
    ("file", 1..=1, |it, args| it.file(args.text(0)?).map(Value::String)),
    ("nomadService", 1..=3, services::nomad_service),
    ("service", 1..=2, services::service),
    ("nomadServices", 0..=1, services::services),
    ("services", 0..=1, services::services),
    ("byTag", 1..=1, services::by_tag),
    ("byMeta", 2..=2, services::by_meta),
    ("node", 0..=1, nodes::node),
    ("nodes", 0..=1, nodes::nodes),
    ("datacenters", 0..=1, nodes::datacenters),
    ("nomadVar", 1..=1, variables::variable),
    ("nomadVarExists", 1..=1, variables::exists),
    ("nomadVarList", 0..=1, variables::variables),
    ("nomadVarListSafe", 0..=1, |it, args| {
        variables::variables(it, args).inspect(|found| _ = (!found.is_truthy()).then(|| it.awaits(Absent::AnyVariable)))
    }),
];

/// An error and a warning for a call whose last argument is written out.
pub fn judge_literal(function: &str, text: &str) -> (Option<String>, Option<String>) {
    match function {
        "service" | "nomadService" => {
            (services::Query::parse(text).err().map(|why| format!("`{function}`: {why}")), None)
        }
        "node" | "nodes" => (nodes::parse_query(text).err().map(|why| format!("`{function}`: {why}")), None),
        "nomadVar" | "nomadVarExists" if !text.trim_start_matches('/').starts_with("nomad/jobs") => {
            let own = "a task may read only nomad/jobs and, beneath it, JOB, JOB/GROUP and JOB/GROUP/TASK";
            (None, Some(format!("reading the variable {} will fail: {own}", quote(text))))
        }
        _ => (None, None),
    }
}

fn env<'a>(session: &'a Session, args: Args<'_>) -> Result<Option<&'a str>, String> {
    Ok(session.world.env.get(args.text(0)?).map(String::as_str))
}

/// Makes a map one of Go's structs.
fn record(session: &Session, fields: Value) -> Value {
    session.endow(fields, Lack::Error, [])
}

fn string_map(session: &Session, entries: &BTreeMap<String, String>) -> Value {
    session.endow(map(entries.iter().map(|(key, value)| (key.as_str(), string(value)))), Lack::Empty, [])
}

fn property<'a>(session: &'a Session, name: &str) -> &'a str {
    session.world.env.get(name).map_or("", String::as_str)
}
