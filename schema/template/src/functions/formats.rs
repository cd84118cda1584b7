//! JSON, YAML, base64 and digests.

use base64::{
    Engine,
    engine::GeneralPurpose,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
};
use gotmpl::Value;
use ring::{digest, hmac};
use serde_json::Value as Json;

use super::{Answer, Args, Function, list, map, string};

pub const ALL: &[Function] = &[
    ("toJSON", 1..=1, |_, args| Ok(escaped(json(args.value(0)).to_string()))),
    ("toJSONPretty", 1..=1, |_, args| Ok(escaped(format!("{:#}", json(args.value(0)))))),
    ("toUnescapedJSON", 1..=1, |_, args| Ok(string(json(args.value(0)).to_string()))),
    ("toUnescapedJSONPretty", 1..=1, |_, args| Ok(string(format!("{:#}", json(args.value(0)))))),
    ("parseJSON", 1..=1, |_, args| parse_json(args)),
    ("toYAML", 1..=1, |_, args| Ok(string(yaml(&json(args.value(0))).join("\n")))),
    ("base64Encode", 1..=1, |_, args| Ok(string(BASE64_STANDARD.encode(args.text(0)?)))),
    ("base64URLEncode", 1..=1, |_, args| Ok(string(BASE64_URL_SAFE.encode(args.text(0)?)))),
    ("base64Decode", 1..=1, |_, args| decode(&BASE64_STANDARD, args)),
    ("base64URLDecode", 1..=1, |_, args| decode(&BASE64_URL_SAFE, args)),
    ("sha256Hex", 1..=1, |_, args| sha256(args)),
    ("md5sum", 1..=1, |_, args| Ok(hex(&<md5::Md5 as md5::Digest>::digest(args.text(0)?)))),
    ("hmacSHA256Hex", 2..=2, |_, args| {
        let key = hmac::Key::new(hmac::HMAC_SHA256, args.text(1)?.as_bytes());
        Ok(hex(hmac::sign(&key, args.text(0)?.as_bytes()).as_ref()))
    }),
];

pub(super) fn json(value: &Value) -> Json {
    match value {
        Value::Bool(flag) => (*flag).into(),
        Value::Int(number) => (*number).into(),
        Value::Uint(number) => (*number).into(),
        Value::Float(number) if number.fract() == 0.0 && number.abs() < 9e18 => (*number as i64).into(),
        Value::Float(number) => (*number).into(),
        Value::String(text) => (**text).into(),
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(entries) => entries.iter().map(|(key, value)| (key.to_string(), json(value))).collect(),
        _ => Json::Null,
    }
}

/// As Go writes JSON, to be safe within HTML.
pub(super) fn escaped(json: String) -> Value {
    string(json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"))
}

pub(super) fn parse_json(args: Args<'_>) -> Answer {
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
    serde_json::from_str(text).map(value).map_err(|error| format!("the text is not JSON: {error}"))
}

fn yaml(value: &Json) -> Vec<String> {
    let is_block = |value: &Json| match value {
        Json::Array(items) => !items.is_empty(),
        Json::Object(entries) => !entries.is_empty(),
        _ => false,
    };
    match value {
        Json::Array(items) if is_block(value) => {
            let marked = |(place, line)| format!("{} {line}", if place == 0 { '-' } else { ' ' });
            items.iter().flat_map(|item| yaml(item).into_iter().enumerate().map(marked)).collect()
        }
        Json::Object(entries) if is_block(value) => {
            let mut lines = Vec::new();
            for (key, inner) in entries {
                let (key, margin) = (yaml_text(key), if inner.is_object() { "  " } else { "" });
                if is_block(inner) {
                    lines.push(format!("{key}:"));
                    lines.extend(yaml(inner).iter().map(|line| format!("{margin}{line}")));
                } else {
                    lines.push(format!("{key}: {}", yaml(inner).concat()));
                }
            }
            lines
        }
        Json::String(text) => vec![yaml_text(text)],
        other => vec![other.to_string()],
    }
}

/// In quotes, unless it can only be read as this very string.
fn yaml_text(text: &str) -> String {
    let is_word = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_lowercase());
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.bytes().all(|letter| letter.is_ascii_alphanumeric() || b"_-./".contains(&letter));
    if is_plain && !is_word { text.to_owned() } else { Json::from(text).to_string() }
}

pub(super) fn decode(alphabet: &GeneralPurpose, args: Args<'_>) -> Answer {
    let bytes = alphabet.decode(args.text(0)?.replace(['\r', '\n'], "")).map_err(|_| "the text is not base64")?;
    String::from_utf8(bytes).map(string).map_err(|_| "the result is not UTF-8; decode it in the task".to_owned())
}

pub(super) fn sha256(args: Args<'_>) -> Answer {
    Ok(hex(digest::digest(&digest::SHA256, args.text(0)?.as_bytes()).as_ref()))
}

fn hex(bytes: &[u8]) -> Value {
    string(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}
