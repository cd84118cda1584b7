//! YAML. Plain scalars have the meanings of version 1.1, as in consul-template, so `no` is false.

use std::collections::BTreeMap;

use gotmpl::Value;
use saphyr_parser::{Event, Parser, ScalarStyle};

use super::json;
use crate::{
    functions::{Answer, Args, Map, list, map, string},
    meter::{Bounded, ENTRY_BYTES, MAP_BYTES, MAX_DEPTH, too_deep},
    session::Session,
};

/// The parser may hold all the tokens of a collection in brackets.
const TOKEN_BYTES: usize = 384;

/// With how deep it is, which an alias would hide.
type Nested = (Value, usize);

/// Only the first document.
pub fn parse(session: &Session, args: Args<'_>) -> Answer {
    let text = args.text(0)?;
    let marks = |marks: &[char]| text.matches(marks).count();
    let bytes = marks(&['{', ':', '?']) * MAP_BYTES
        + marks(&[',', '[', ']', '{', '}', ':', '?', '-', '&', '*', '!', '"', '\'']) * TOKEN_BYTES;
    // What aliases share is not seen to be new.
    if text.contains('&') && text.contains('*') {
        session.ledger().meter.charge(bytes / 2 + text.len())?;
    }
    session.reserve(bytes + 3 * text.len())?;
    let (mut open, mut anchors) = (Vec::<(usize, Vec<Nested>)>::new(), BTreeMap::<usize, Nested>::new());
    for event in Parser::new_from_str(text) {
        // Its own words may quote the text.
        let (event, _) =
            event.map_err(|error| format!("the text is not YAML, in its line {}", error.marker().line()))?;
        let (anchor, nested) = match event {
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) if open.len() < MAX_DEPTH => {
                open.push((anchor, Vec::new()));
                continue;
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => return Err(too_deep()),
            Event::SequenceEnd | Event::MappingEnd => {
                let (anchor, parts) = open.pop().unwrap_or_default();
                let depth = 1 + parts.iter().map(|part| part.1).max().unwrap_or(0);
                let parts = parts.into_iter().map(|part| part.0);
                (
                    anchor,
                    (if matches!(event, Event::MappingEnd) { mapping(session, parts)? } else { list(parts) }, depth),
                )
            }
            Event::Scalar(text, style, anchor, tag) => {
                let is_typed = tag.map_or(style == ScalarStyle::Plain, |tag| {
                    ["null", "bool", "int", "float"].contains(&&*tag.suffix)
                });
                (anchor, (is_typed.then(|| typed(&text)).flatten().unwrap_or_else(|| string(text)), 0))
            }
            Event::Alias(anchor) => (0, anchors.get(&anchor).cloned().ok_or("an alias stands inside its own anchor")?),
            _ => continue,
        };
        if nested.1 > MAX_DEPTH {
            return Err(too_deep());
        }
        anchors.extend((anchor != 0).then(|| (anchor, nested.clone())));
        match open.last_mut() {
            Some((_, parts)) => parts.push(nested),
            None => return Ok(nested.0),
        }
    }
    Ok(map(Map::new()))
}

/// Keys and values alternate.
fn mapping(session: &Session, mut parts: impl Iterator<Item = Value>) -> Answer {
    let mut entries = Map::new();
    while let Some((key, value)) = parts.next().zip(parts.next()) {
        match key {
            Value::List(_) | Value::Map(_) => return Err("a key is a collection".to_owned()),
            Value::String(key) if *key == *"<<" => {
                for source in if let Value::List(several) = &value { several } else { std::slice::from_ref(&value) } {
                    let Value::Map(source) = source else { return Err("`<<` needs a mapping".to_owned()) };
                    session.ledger().meter.charge(source.len() * ENTRY_BYTES)?;
                    source
                        .iter()
                        .for_each(|(key, value)| _ = entries.entry(key.clone()).or_insert_with(|| value.clone()));
                }
            }
            Value::String(key) => _ = entries.insert(key, value),
            other => _ = entries.insert(other.to_string().into(), value),
        }
    }
    Ok(Value::Map(entries.into()))
}

/// `None` if it is a string.
fn typed(text: &str) -> Option<Value> {
    let lower = text.get(..text.len().min(6))?.to_ascii_lowercase();
    let is_spelt_so = text == lower || text == lower.to_ascii_uppercase() || text.get(1..) == lower.get(1..);
    match &*lower {
        "" | "~" | "null" if is_spelt_so => Some(Value::Nil),
        "y" | "yes" | "on" | "true" if is_spelt_so => Some(Value::Bool(true)),
        "n" | "no" | "off" | "false" if is_spelt_so => Some(Value::Bool(false)),
        ".inf" | "+.inf" => Some(Value::Float(f64::INFINITY)),
        "-.inf" => Some(Value::Float(f64::NEG_INFINITY)),
        ".nan" => Some(Value::Float(f64::NAN)),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = text.replace('_', "");
            let real = || digits.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float);
            crate::functions::numbers::go_integer(&digits).map(Value::Int).or_else(real)
        }
        _ => None,
    }
}

pub fn write(args: Args<'_>) -> Answer {
    let mut text = Bounded::default();
    node(&mut text, args.value(0), 0).map(|()| string(text.0))
}

fn is_block(value: &Value) -> bool {
    matches!(value, Value::List(_) | Value::Map(_)) && value.is_truthy()
}

/// Its first line is indented already.
fn node(out: &mut Bounded, value: &Value, margin: usize) -> Result<(), String> {
    let next_line =
        |out: &mut Bounded, place, margin| if place > 0 { out.put(format_args!("\n{:margin$}", "")) } else { Ok(()) };
    match value {
        Value::List(items) if is_block(value) => items.iter().enumerate().try_for_each(|(place, item)| {
            next_line(out, place, margin)?;
            out.push("- ")?;
            node(out, item, margin + 2)
        }),
        Value::Map(entries) if is_block(value) => entries.iter().enumerate().try_for_each(|(place, (key, inner))| {
            next_line(out, place, margin)?;
            scalar(out, key)?;
            out.push(if is_block(inner) { ":" } else { ": " })?;
            let margin = if let Value::Map(_) = inner { margin + 2 } else { margin };
            next_line(out, is_block(inner).into(), margin)?;
            node(out, inner, margin)
        }),
        Value::String(text) => scalar(out, text),
        other => json::write(out, other),
    }
}

/// In quotes, unless it can only be read as this very string.
fn scalar(out: &mut Bounded, text: &str) -> Result<(), String> {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"_-./".contains(&letter));
    if is_plain && typed(&text.to_ascii_lowercase()).is_none() { out.push(text) } else { json::write_text(out, text) }
}
