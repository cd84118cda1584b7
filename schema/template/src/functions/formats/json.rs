//! JSON, as Go reads and writes it.

use gotmpl::Value;
use serde::{Serialize, Serializer};
use serde_json::Value as Json;

use crate::{
    functions::{Answer, Args, list, map, string},
    meter::{Bounded, ENTRY_BYTES, MAP_BYTES, too_large},
    session::Session,
};

struct AsJson<'a>(&'a Value);

impl Serialize for AsJson<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::Bool(flag) => out.serialize_bool(*flag),
            Value::Int(number) => out.serialize_i64(*number),
            Value::Uint(number) => out.serialize_u64(*number),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => out.serialize_i64(*number as i64),
            Value::Float(number) => out.serialize_f64(*number),
            Value::String(text) => out.serialize_str(text),
            Value::List(items) => out.collect_seq(items.iter().map(AsJson)),
            Value::Map(entries) => out.collect_map(entries.iter().map(|(key, value)| (&**key, AsJson(value)))),
            _ => out.serialize_unit(),
        }
    }
}

pub fn write(out: &mut Bounded, value: &Value) -> Result<(), String> {
    serde_json::to_writer(out, &AsJson(value)).map_err(|_| too_large())
}

pub fn write_text(out: &mut Bounded, text: &str) -> Result<(), String> {
    serde_json::to_writer(out, text).map_err(|_| too_large())
}

pub fn compact(args: Args<'_>) -> Result<String, String> {
    let mut text = Bounded::default();
    write(&mut text, args.value(0)).map(|()| text.0)
}

pub fn pretty(args: Args<'_>) -> Result<String, String> {
    let mut text = Bounded::default();
    serde_json::to_writer_pretty(&mut text, &AsJson(args.value(0))).map(|()| text.0).map_err(|_| too_large())
}

/// To be safe within HTML.
pub fn escaped(json: String) -> Answer {
    let mut text = Bounded::default();
    for piece in json.split_inclusive(['<', '>', '&']) {
        match piece.strip_suffix(['<', '>', '&']) {
            Some(plain) => text.put(format_args!("{plain}\\u{:04x}", piece.as_bytes()[plain.len()])),
            None => text.push(piece),
        }?;
    }
    Ok(string(text.0))
}

pub fn parse(session: &Session, args: Args<'_>) -> Answer {
    // Go reads every number as a float, and templates compare them as such.
    fn value(json: Json) -> Value {
        match json {
            Json::Null => Value::Nil,
            Json::Bool(flag) => Value::Bool(flag),
            Json::Number(number) => number.as_f64().map_or(Value::Nil, Value::Float),
            Json::String(text) => string(text),
            Json::Array(items) => list(items.into_iter().map(value)),
            Json::Object(entries) => map(entries.into_iter().map(|(key, json)| (key, value(json)))),
        }
    }
    let text = Some(args.text(0)?).filter(|text| !text.is_empty()).unwrap_or("{}");
    // For the two trees, which exist side by side.
    let bytes = 2 * (text.matches('{').count() * MAP_BYTES + text.matches([',', '[', ':']).count() * ENTRY_BYTES);
    session.reserve(bytes + 2 * text.len())?;
    serde_json::from_str(text).map(value).map_err(|error| format!("the text is not JSON: {error}"))
}
