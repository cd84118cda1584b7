//! JSON with the place of every key and value. A raw value borrows from the source, which gives its offset.

use std::fmt;

use serde::{
    Deserializer as _,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{Entry, MAX_DEPTH, Name, Node, Place, Report, Source, Value, syntax};

pub fn read_json(source: &Source, report: &mut Report<'_>) -> Option<Node> {
    // Unlike a raw value, a full parse checks escapes and the range of numbers, and says where they are wrong.
    let checked = serde_json::from_str::<serde_json::Value>(source.text());
    let error = match checked.and_then(|_| node(source, serde_json::from_str(source.text())?, 0, report)) {
        Ok(node) => return Some(node),
        Err(error) => error,
    };
    let line: usize = source.text().split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let message = error.to_string();
    let problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
    // serde_json's own limit on depth is higher than ours, but is met first.
    let problem =
        if problem.starts_with("recursion") { syntax::too_deep() } else { format!("invalid JSON: {problem}") };
    syntax::report(source, line + error.column().saturating_sub(1), &problem, report);
    None
}

fn place(source: &Source, raw: &RawValue) -> Place {
    let start = raw.get().as_ptr().addr() - source.text().as_ptr().addr();
    (start..start + raw.get().len()).into()
}

fn node(source: &Source, raw: &RawValue, depth: usize, report: &mut Report<'_>) -> serde_json::Result<Node> {
    let (text, here) = (raw.get(), place(source, raw));
    let value = if depth > MAX_DEPTH {
        report.error(here, syntax::too_deep());
        Value::Invalid
    } else if text.starts_with('{') {
        let mut entries = Vec::new();
        for (key, raw) in serde_json::Deserializer::from_str(text).deserialize_map(Members)? {
            let key = Name { place: place(source, key), text: serde_json::from_str(key.get())? };
            entries.push(Entry { key, labels: None, node: node(source, raw, depth + 1, report)? });
        }
        Value::Object(entries)
    } else if text.starts_with('[') {
        let items = serde_json::from_str::<Vec<&RawValue>>(text)?.into_iter();
        Value::List(items.map(|raw| node(source, raw, depth + 1, report)).collect::<Result<_, _>>()?)
    } else {
        Node::from(&serde_json::from_str::<serde_json::Value>(text)?).value
    };
    Ok(Node { place: here, value })
}

/// An object's members in order, repeats included.
struct Members;

impl<'a> Visitor<'a> for Members {
    type Value = Vec<(&'a RawValue, &'a RawValue)>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
