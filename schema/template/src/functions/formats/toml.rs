//! Writes TOML, laid out as consul-template does.

use gotmpl::Value;

use super::json;
use crate::{
    functions::{Answer, Args, Map, string},
    meter::Bounded,
};

pub fn write(args: Args<'_>) -> Answer {
    let mut text = Bounded::default();
    table(&mut text, args.map(0)?, &[]).map(|()| string(text.0.trim()))
}

/// The tables that a value stands for, and whether they are a list.
fn tables(value: &Value) -> Option<(&[Value], bool)> {
    let is_table = |value: &Value| matches!(value, Value::Map(_));
    match value {
        Value::List(items) if !items.is_empty() && items.iter().all(is_table) => Some((items, true)),
        _ => is_table(value).then(|| (std::slice::from_ref(value), false)),
    }
}

/// TOML has no null.
fn present(entries: &Map) -> impl Iterator<Item = (&str, &Value)> {
    entries.iter().map(|(name, value)| (&**name, value)).filter(|(_, value)| !matches!(value, Value::Nil))
}

fn table(out: &mut Bounded, entries: &Map, path: &[&str]) -> Result<(), String> {
    let margin = "  ".repeat(path.len());
    for (name, value) in present(entries).filter(|(_, value)| tables(value).is_none()) {
        out.push(&margin)?;
        pair(out, name, value)?;
        out.push("\n")?;
    }
    for (name, (inner, is_list)) in present(entries).filter_map(|(name, value)| Some((name, tables(value)?))) {
        let (path, (open, close)) = ([path, &[name]].concat(), if is_list { ("[[", "]]\n") } else { ("[", "]\n") });
        for place in 0..inner.len() {
            out.put(format_args!("{}{margin}{open}", if is_list || path.len() == 1 { "\n" } else { "" }))?;
            separated(out, ".", &path, |out, name| key(out, name))?;
            out.push(close)?;
            table(out, Args(inner).map(place)?, &path)?;
        }
    }
    Ok(())
}

fn separated<T>(
    out: &mut Bounded,
    separator: &str,
    items: impl IntoIterator<Item = T>,
    write: impl Fn(&mut Bounded, T) -> Result<(), String>,
) -> Result<(), String> {
    let mut items = items.into_iter().enumerate();
    items.try_for_each(|(place, item)| out.push(if place > 0 { separator } else { "" }).and_then(|()| write(out, item)))
}

fn key(out: &mut Bounded, name: &str) -> Result<(), String> {
    let is_bare =
        !name.is_empty() && name.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"_-".contains(&letter));
    if is_bare { out.push(name) } else { text(out, name) }
}

/// As in JSON, but for the one control character that JSON leaves as it is.
fn text(out: &mut Bounded, text: &str) -> Result<(), String> {
    let mut quoted = Bounded::default();
    json::write_text(&mut quoted, text)?;
    separated(out, "\\u007f", quoted.0.split('\x7f'), Bounded::push)
}

fn pair(out: &mut Bounded, name: &str, value: &Value) -> Result<(), String> {
    key(out, name)?;
    out.push(" = ")?;
    inline(out, value)
}

fn inline(out: &mut Bounded, value: &Value) -> Result<(), String> {
    match value {
        Value::Nil => Err("TOML has no null for a list to hold".to_owned()),
        Value::String(words) => text(out, words),
        Value::Float(number) => out.push(&format!("{number:?}").to_lowercase()),
        Value::List(items) => {
            out.push("[")?;
            separated(out, ", ", items.iter(), inline)?;
            out.push("]")
        }
        Value::Map(entries) => {
            out.push("{")?;
            separated(out, ", ", present(entries), |out, (name, value)| pair(out, name, value))?;
            out.push("}")
        }
        other => out.put(format_args!("{other}")),
    }
}
