//! The everyday part of the Sprig library. Some of these take their arguments in another order than their namesakes.

use base64::{Engine, prelude::BASE64_STANDARD};
use gotmpl::Value;

use super::{ANY, Answer, Args, Function, collections, formats, list, map, numbers, shown, string, strings, text};

pub const ALL: &[Function] = &[
    ("default", 1..=2, |_, args| Ok(args.value(usize::from(args.value(1).is_truthy())).clone())),
    ("empty", 1..=1, |_, args| Ok(Value::Bool(!args.value(0).is_truthy()))),
    ("coalesce", 0..=ANY, |_, args| Ok(or_nil(args.0.iter().find(|value| value.is_truthy())))),
    ("ternary", 3..=3, |_, args| Ok(args.value(usize::from(!args.value(2).is_truthy())).clone())),
    ("fail", 1..=1, |_, args| Err(args.shown(0))),
    ("upper", 1..=1, |_, args| Ok(string(args.text(0)?.to_uppercase()))),
    ("lower", 1..=1, |_, args| Ok(string(args.text(0)?.to_lowercase()))),
    ("title", 1..=1, |_, args| Ok(text::title(args.text(0)?))),
    ("trim", 1..=1, |_, args| Ok(string(args.text(0)?.trim()))),
    ("trimAll", 2..=2, |_, args| {
        let letters: std::collections::BTreeSet<_> = args.text(0)?.chars().collect();
        Ok(string(args.text(1)?.trim_matches(|letter| letters.contains(&letter))))
    }),
    ("trimPrefix", 2..=2, |_, args| text::trim_prefix(args)),
    ("trimSuffix", 2..=2, |_, args| text::trim_suffix(args)),
    ("trunc", 2..=2, |_, args| {
        let (count, text) = (args.integer(0)?, args.text(1)?);
        let kept = usize::try_from(count.unsigned_abs()).unwrap_or(usize::MAX);
        let skipped = if count < 0 { text.chars().count().saturating_sub(kept) } else { 0 };
        Ok(string(text.chars().skip(skipped).take(kept).collect::<String>()))
    }),
    ("contains", 2..=2, |_, args| Ok(Value::Bool(args.text(1)?.contains(args.text(0)?)))),
    ("hasPrefix", 2..=2, |_, args| Ok(Value::Bool(args.text(1)?.starts_with(args.text(0)?)))),
    ("hasSuffix", 2..=2, |_, args| Ok(Value::Bool(args.text(1)?.ends_with(args.text(0)?)))),
    ("quote", 1..=1, |_, args| Ok(string(serde_json::Value::from(args.shown(0)).to_string()))),
    ("squote", 1..=1, |_, args| Ok(string(format!("'{}'", args.shown(0))))),
    ("cat", 0..=ANY, |_, args| Ok(string(args.0.iter().map(shown).collect::<Vec<_>>().join(" ")))),
    ("replace", 3..=3, |_, args| text::replace(args)),
    ("repeat", 2..=2, |_, args| text::repeat(args.text(1)?, args.count(0)?).map(string)),
    ("indent", 2..=2, |_, args| text::indent(args, true).map(string)),
    ("nindent", 2..=2, |_, args| Ok(string(format!("\n{}", text::indent(args, true)?)))),
    ("splitList", 2..=2, |_, args| text::split(args.text(0)?, args.text(1)?)),
    ("split", 2..=2, |_, args| {
        let parts = text::split(args.text(0)?, args.text(1)?)?;
        let numbered = |(place, part): (usize, &Value)| (format!("_{place}"), part.clone());
        Ok(map(Args(&[parts]).list(0)?.iter().enumerate().map(numbered)))
    }),
    ("substr", 3..=3, |_, args| {
        let start = usize::try_from(args.integer(0)?).unwrap_or(0);
        let end = usize::try_from(args.integer(1)?).unwrap_or(usize::MAX);
        Ok(string(args.text(2)?.chars().take(end).skip(start).collect::<String>()))
    }),
    ("nospace", 1..=1, |_, args| Ok(string(args.text(0)?.split_whitespace().collect::<String>()))),
    ("regexFind", 2..=2, |_, args| {
        let text = args.text(1)?;
        Ok(string(text::regex(args.text(0)?, text)?.find(text).map_or("", |found| found.as_str())))
    }),
    ("toStrings", 1..=1, |_, args| Ok(strings(args.list(0)?.iter().map(shown)))),
    ("toRawJson", 1..=1, |_, args| Ok(string(formats::json(args.value(0)).to_string()))),
    ("join", 2..=2, |_, args| text::join(args)),
    ("regexMatch", 2..=2, |_, args| text::matches(args)),
    ("regexReplaceAll", 3..=3, |it, args| text::replace_matches(it, args.text(0)?, args.text(2)?, args.text(1)?)),
    ("toString", 1..=1, |_, args| Ok(string(args.shown(0)))),
    ("toJson", 1..=1, |_, args| Ok(formats::escaped(formats::json(args.value(0)).to_string()))),
    ("toPrettyJson", 1..=1, |_, args| Ok(formats::escaped(format!("{:#}", formats::json(args.value(0)))))),
    ("fromJson", 1..=1, |_, args| formats::parse_json(args)),
    ("b64enc", 1..=1, |_, args| Ok(string(BASE64_STANDARD.encode(args.text(0)?)))),
    ("b64dec", 1..=1, |_, args| formats::decode(&BASE64_STANDARD, args)),
    ("sha256sum", 1..=1, |_, args| formats::sha256(args)),
    ("int", 1..=1, |_, args| Ok(Value::Int(integer(args.value(0))))),
    ("int64", 1..=1, |_, args| Ok(Value::Int(integer(args.value(0))))),
    ("atoi", 1..=1, |_, args| Ok(Value::Int(integer(args.value(0))))),
    ("add", 1..=ANY, |_, args| fold(args, i64::checked_add)),
    ("add1", 1..=1, |_, args| Ok(Value::Int(integer(args.value(0)).saturating_add(1)))),
    ("sub", 2..=2, |_, args| fold(args, i64::checked_sub)),
    ("mul", 1..=ANY, |_, args| fold(args, i64::checked_mul)),
    ("div", 2..=2, |_, args| fold(args, i64::checked_div)),
    ("mod", 2..=2, |_, args| fold(args, i64::checked_rem)),
    ("min", 1..=ANY, |_, args| fold(args, |a, b| Some(a.min(b)))),
    ("max", 1..=ANY, |_, args| fold(args, |a, b| Some(a.max(b)))),
    ("until", 1..=1, |_, args| collections::integers(0, args.integer(0)?)),
    ("list", 0..=ANY, |_, args| Ok(list(args.0.iter().cloned()))),
    ("append", 2..=2, |_, args| Ok(list(args.list(0)?.iter().chain([args.value(1)]).cloned()))),
    ("prepend", 2..=2, |_, args| Ok(list([args.value(1)].into_iter().chain(args.list(0)?).cloned()))),
    ("rest", 1..=1, |_, args| Ok(list(args.list(0)?.iter().skip(1).cloned()))),
    ("reverse", 1..=1, |_, args| Ok(list(args.list(0)?.iter().rev().cloned()))),
    ("compact", 1..=1, |_, args| Ok(list(args.list(0)?.iter().filter(|item| item.is_truthy()).cloned()))),
    ("without", 1..=ANY, |_, args| Ok(list(args.list(0)?.iter().filter(|item| !args.0[1..].contains(item)).cloned()))),
    ("first", 1..=1, |_, args| Ok(or_nil(args.list(0)?.first()))),
    ("last", 1..=1, |_, args| Ok(or_nil(args.list(0)?.last()))),
    ("has", 2..=2, |_, args| Ok(Value::Bool(args.list(1)?.contains(args.value(0))))),
    ("uniq", 1..=1, |_, args| {
        let mut seen = std::collections::BTreeSet::new();
        Ok(list(args.list(0)?.iter().filter(|item| seen.insert(format!("{item:?}"))).cloned()))
    }),
    ("sortAlpha", 1..=1, |_, args| {
        let mut texts: Vec<_> = args.list(0)?.iter().map(shown).collect();
        texts.sort();
        Ok(strings(texts))
    }),
    ("dict", 0..=ANY, |_, args| {
        Ok(map(args.0.chunks(2).map(|pair| (shown(&pair[0]), pair.get(1).cloned().unwrap_or_else(|| string(""))))))
    }),
    ("get", 2..=2, |_, args| Ok(args.map(0)?.get(args.text(1)?).cloned().unwrap_or_else(|| string("")))),
    ("hasKey", 2..=2, |_, args| Ok(Value::Bool(args.map(0)?.contains_key(args.text(1)?)))),
    ("keys", 1..=1, |_, args| Ok(strings(args.map(0)?.keys()))),
    ("values", 1..=1, |_, args| Ok(list(args.map(0)?.values().cloned()))),
];

fn or_nil(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Nil)
}

/// Zero for what is no number.
fn integer(value: &Value) -> i64 {
    match value {
        Value::String(text) => text.parse().unwrap_or(0),
        Value::Float(number) => *number as i64,
        Value::Bool(flag) => (*flag).into(),
        other => other.as_int().unwrap_or(0),
    }
}

fn fold(args: Args<'_>, step: fn(i64, i64) -> Option<i64>) -> Answer {
    let result = args.0.iter().skip(1).map(integer).try_fold(integer(args.value(0)), step);
    result.map(Value::Int).ok_or_else(|| numbers::NO_RESULT.to_owned())
}
