//! The Sprig library. Some of these take their arguments in another order than their namesakes.

mod collections;
mod numbers;
mod paths;
mod random;
pub mod semver;
mod text;

use gotmpl::Value;

pub(super) use self::numbers::integer;
use super::{ANY, Args, Function, formats, formats::spew::go_type, string, time};

pub const TABLES: [&[Function]; 9] = [
    GENERAL,
    collections::ALL,
    formats::OF_SPRIG,
    numbers::ALL,
    paths::ALL,
    random::ALL,
    semver::ALL,
    text::ALL,
    time::OF_SPRIG,
];

/// They change the dictionary that is their first argument.
const MUTATORS: [&str; 4] = ["set", "unset", "merge", "mergeOverwrite"];

const GENERAL: &[Function] = &[
    ("default", 1..=2, |_, args| Ok(args.value(usize::from(args.value(1).is_truthy())).clone())),
    ("empty", 1..=1, |_, args| Ok(Value::Bool(!args.value(0).is_truthy()))),
    ("coalesce", 0..=ANY, |_, args| Ok(or_nil(args.0.iter().find(|value| value.is_truthy())))),
    ("all", 0..=ANY, |_, args| Ok(Value::Bool(args.0.iter().all(Value::is_truthy)))),
    ("any", 0..=ANY, |_, args| Ok(Value::Bool(args.0.iter().any(Value::is_truthy)))),
    ("ternary", 3..=3, |_, args| Ok(args.value(usize::from(!args.value(2).is_truthy())).clone())),
    ("fail", 1..=1, |_, args| Err(format!("{:.1000}", args.shown(0)))),
    ("hello", 0..=0, |_, _| Ok(string("Hello!"))),
    // No value ever changes, so each is as good as a copy.
    ("deepCopy", 1..=1, |_, args| Ok(args.value(0).clone())),
    ("deepEqual", 2..=2, |_, args| Ok(Value::Bool(args.value(0) == args.value(1)))),
    ("typeOf", 1..=1, |_, args| Ok(string(go_type(args.value(0))))),
    ("typeIs", 2..=2, |_, args| is(args, go_type)),
    ("typeIsLike", 2..=2, |_, args| is(args, go_type)),
    ("kindOf", 1..=1, |_, args| Ok(string(go_kind(args.value(0))))),
    ("kindIs", 2..=2, |_, args| is(args, go_kind)),
];

/// `mustFirst` is `first`, which fails here where Sprig's would panic.
pub fn find(name: &str) -> Option<&'static Function> {
    let plain = name.strip_prefix("must").and_then(|rest| rest.split_at_checked(1));
    let plain = plain
        .filter(|(first, _)| first.chars().all(char::is_uppercase))
        .map(|(first, rest)| first.to_lowercase() + rest);
    let named = |name: &str| TABLES.into_iter().flatten().find(|it| it.0 == name);
    named(name).or_else(|| named(&plain?))
}

pub fn mutates(function: &Function) -> bool {
    MUTATORS.contains(&function.0)
}

fn or_nil(value: Option<&Value>) -> Value {
    value.cloned().unwrap_or(Value::Nil)
}

fn go_kind(value: &Value) -> &'static str {
    match value {
        Value::Nil => "invalid",
        Value::List(_) => "slice",
        other => other.type_name(),
    }
}

fn is(args: Args<'_>, name_of: fn(&Value) -> &'static str) -> super::Answer {
    Ok(Value::Bool(args.text(0)? == name_of(args.value(1))))
}
