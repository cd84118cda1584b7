//! The variables that a task may read.

use std::collections::BTreeMap;

use drayman_events::{
    VariablePath,
    lookup::{Fact, Need, VariableInfo},
    variable::Items,
};
use gotmpl::Value;

use super::{record, string_map};
use crate::{
    Absent,
    functions::{Answer, Args, list, map, string, strings, time},
    session::{Lack, Session},
};

/// With its methods, in each of the forms that a variable offers it in.
const ITEM_BYTES: usize = 4096;

/// Of `PATH@NAMESPACE.REGION`.
fn path(session: &Session, args: Args<'_>) -> Result<VariablePath, String> {
    let text = if args.0.is_empty() { "" } else { args.text(0)? };
    let (path, place) = text.split_once('@').unwrap_or((text, ""));
    let namespace = place.split('.').next().filter(|name| !name.is_empty());
    if namespace.is_some_and(|name| session.world.env.get("NOMAD_NAMESPACE").is_none_or(|own| own != name)) {
        return Err("a task may read only the variables of its own namespace".to_owned());
    }
    Ok(path.trim().trim_matches('/').into())
}

fn metadata(session: &Session, info: &VariableInfo) -> Answer {
    let fields = [
        ("Namespace", string(info.namespace.as_str())),
        ("Path", string(info.path.as_str())),
        ("CreateIndex", Value::Uint(info.created.0.0)),
        ("CreateTime", time::stamp(session, info.created.1)?),
        ("ModifyIndex", Value::Uint(info.modified.0.0)),
        ("ModifyTime", time::stamp(session, info.modified.1)?),
    ];
    Ok(record(session, map(fields)))
}

pub fn exists(session: &Session, args: Args<'_>) -> Answer {
    Ok(Value::Bool(matches!(session.fact(Need::Variable(path(session, args)?))?, Some(Fact::Variable(Some(_))))))
}

pub fn variable(session: &Session, args: Args<'_>) -> Answer {
    let path = path(session, args)?;
    match session.fact(Need::Variable(path.clone()))? {
        Some(Fact::Variable(Some((info, items)))) => {
            return session.once("nomadVar", &path, || items_of(session, info, items));
        }
        Some(_) => session.awaits(Absent::Variable(path)),
        None => {}
    }
    Ok(Value::Nil)
}

fn items_of(session: &Session, info: &VariableInfo, items: &Items) -> Answer {
    session.reserve(items.len() * ITEM_BYTES)?;
    let (metadata, plain) = (metadata(session, info)?, string_map(session, items));
    let item = |(key, value): (&String, &String)| {
        let methods = [("Key", string(key)), ("Value", string(value)), ("String", string(value))];
        (key.clone(), session.endow(string(value), Lack::Error, methods))
    };
    let each: Vec<_> = items.iter().map(item).collect();
    let mut parent = if let Value::Map(fields) = &metadata { (**fields).clone() } else { BTreeMap::new() };
    parent.extend([("Items".into(), map(each.clone())), ("Metadata".into(), metadata.clone())]);
    let methods = [
        ("Keys", strings(items.keys())),
        ("Values", list(each.iter().map(|(_, item)| item.clone()))),
        (
            "Tuples",
            list(items.iter().map(|(key, value)| record(session, map([("K", string(key)), ("V", string(value))])))),
        ),
        ("ItemsMap", plain),
        ("Metadata", metadata),
        ("Parent", map(parent)),
    ];
    Ok(session.endow(map(each), Lack::Empty, methods))
}

/// Each prints as its path.
pub fn variables(session: &Session, args: Args<'_>) -> Answer {
    let prefix = path(session, args)?;
    let Some(Fact::Variables(all)) = session.fact(Need::Variables)? else { return Ok(list([])) };
    let listed = |info: &VariableInfo| {
        let metadata = metadata(session, info)?;
        let names = ["Namespace", "Path", "CreateIndex", "CreateTime", "ModifyIndex", "ModifyTime"];
        let methods = names.map(|name| (name, metadata.field(name).cloned().unwrap_or(Value::Nil)));
        Ok(session.endow(string(info.path.as_str()), Lack::Error, methods))
    };
    let found = all.iter().filter(|info| info.path.starts_with(prefix.as_str()));
    session.once("nomadVarList", &prefix, || found.map(listed).collect::<Result<Vec<_>, String>>().map(list))
}
