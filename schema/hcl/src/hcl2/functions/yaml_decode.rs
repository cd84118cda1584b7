//! `yamldecode`. Plain scalars have the meanings of YAML 1.1, as in Nomad, so `no` is false.

use std::collections::BTreeMap;

use jiff::civil::Date;
use saphyr_parser::{Event, Parser, ScalarStyle, Tag};

use super::{Answer, Budget, Data, time};
use crate::{
    MAX_DEPTH,
    hcl2::{budget::bounded, data::Members, number},
    quote, syntax,
};

pub(super) fn decode(text: &str, budget: &Budget) -> Answer {
    // Each open collection, with its anchor. A mapping's keys and values alternate.
    let mut open: Vec<(usize, Vec<Data>)> = Vec::new();
    let (mut anchors, mut document) = (BTreeMap::<_, Data>::new(), None);
    for event in Parser::new_from_str(text) {
        let (anchor, data) = match event.map_err(|error| format!("this is not YAML: {error}"))?.0 {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() == MAX_DEPTH => {
                return Err(syntax::too_deep());
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                open.push((anchor, Vec::new()));
                continue;
            }
            end @ (Event::SequenceEnd | Event::MappingEnd) => {
                let (anchor, parts) = open.pop().unwrap_or_default();
                (anchor, if matches!(end, Event::SequenceEnd) { Data::tuple(parts) } else { mapping(&parts)? })
            }
            Event::Scalar(text, style, anchor, tag) => (anchor, scalar(&text, style, tag.as_deref())?),
            Event::Alias(anchor) => {
                let data = anchors.get(&anchor).ok_or("an alias stands inside its own anchor")?;
                budget.spend(data.weight())?;
                (0, data.clone())
            }
            _ => continue,
        };
        let data = bounded(data)?;
        anchors.insert(anchor, data.clone());
        match open.last_mut() {
            Some((_, parts)) => parts.push(data),
            None if document.is_some() => return Err("there is more than one document".to_owned()),
            None => document = Some(data),
        }
    }
    document.ok_or_else(|| "there is no document".to_owned())
}

fn mapping(parts: &[Data]) -> Answer {
    let mut members = Members::new();
    for [key, value] in parts.as_chunks().0 {
        match &*key.text().map_err(|problem| format!("as a key: {problem}"))? {
            "<<" => members.extend(value.members().map_err(|problem| format!("after `<<`: {problem}"))?.clone()),
            key => drop(members.insert(key.to_owned(), value.clone())),
        }
    }
    Ok(Data::object(members))
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Answer {
    let Some(tag) = tag else { return Ok(if style == ScalarStyle::Plain { plain(text) } else { text.into() }) };
    match tag.suffix.as_str() {
        "str" | "binary" if tag.is_yaml_core_schema() => Ok(text.into()),
        "null" | "bool" | "int" | "float" | "timestamp" if tag.is_yaml_core_schema() => Ok(plain(text)),
        other => Err(format!("the tag {} is not known", quote(other))),
    }
}

fn plain(text: &str) -> Data {
    let in_base = |prefix, base| Some(u64::from_str_radix(text.strip_prefix(prefix)?, base).ok()?.into());
    let moment = || match (text.len(), text.get(4..5)) {
        (10, Some("-")) => text.parse::<Date>().ok().map(|day| format!("{day}T00:00:00Z")),
        _ => time::read(text).ok().map(|moment| time::write(&moment)),
    };
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Data::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Data::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Data::Bool(false),
        _ => match number::parse(text).or_else(|| in_base("0x", 16)).or_else(|| in_base("0o", 8)) {
            Some(number) => Data::Number(number),
            None => moment().map_or_else(|| text.into(), Data::from),
        },
    }
}
