//! Shows values with their Go types, for whoever is debugging a template.

use gotmpl::Value;

use super::json;
use crate::{
    functions::{Answer, Args, string},
    meter::Bounded,
};

pub fn go_type(value: &Value) -> &'static str {
    match value {
        Value::Nil => "<nil>",
        Value::List(_) => "[]interface {}",
        Value::Map(_) => "map[string]interface {}",
        other => other.type_name(),
    }
}

pub fn dump(args: Args<'_>) -> Answer {
    let mut text = Bounded::default();
    args.0.iter().try_for_each(|value| write(&mut text, value, 0).and_then(|()| text.push("\n")))?;
    Ok(string(text.0))
}

fn write(out: &mut Bounded, value: &Value, depth: usize) -> Result<(), String> {
    out.put(format_args!("({}) ", if let Value::Nil = value { "interface {}" } else { go_type(value) }))?;
    match (value, value.len().unwrap_or(0)) {
        (_, 0) => Ok(()),
        (Value::List(_), length) => out.put(format_args!("(len={length} cap={length}) ")),
        (_, length) => out.put(format_args!("(len={length}) ")),
    }?;
    let members: Box<dyn Iterator<Item = _>> = match value {
        Value::List(items) => Box::new(items.iter().map(|item| (None, item))),
        Value::Map(entries) => Box::new(entries.iter().map(|(key, item)| (Some(Value::String(key.clone())), item))),
        Value::String(text) => return json::write_text(out, text),
        other => return out.put(format_args!("{other}")),
    };
    out.push("{")?;
    for (place, (key, item)) in members.enumerate() {
        out.put(format_args!("{}\n {:depth$}", if place > 0 { "," } else { "" }, ""))?;
        key.map_or(Ok(()), |key| write(out, &key, depth).and_then(|()| out.push(": ")))?;
        write(out, item, depth + 1)?;
    }
    out.put(format_args!("\n{:depth$}}}", ""))
}
