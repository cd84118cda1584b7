//! Arithmetic that takes anything for a number, and sequences.

use gotmpl::Value;

use crate::functions::{
    ANY, Answer, Args, Function,
    collections::integers,
    numbers::{NO_RESULT, go_integer},
    string, text,
};

pub const ALL: &[Function] = &[
    ("int", 1..=1, |_, args| Ok(Value::Int(integer(args.value(0))))),
    ("int64", 1..=1, |_, args| Ok(Value::Int(integer(args.value(0))))),
    ("atoi", 1..=1, |_, args| Ok(Value::Int(args.shown(0).parse().unwrap_or(0)))),
    ("toDecimal", 1..=1, |_, args| Ok(Value::Int(i64::from_str_radix(&args.shown(0), 8).unwrap_or(0)))),
    ("float64", 1..=1, |_, args| Ok(Value::Float(real(args.value(0))))),
    ("add", 1..=ANY, |_, args| fold(args, i64::checked_add)),
    ("add1", 1..=1, |_, args| Ok(Value::Int(integer(args.value(0)).saturating_add(1)))),
    ("sub", 2..=2, |_, args| fold(args, i64::checked_sub)),
    ("mul", 1..=ANY, |_, args| fold(args, i64::checked_mul)),
    ("div", 2..=2, |_, args| fold(args, i64::checked_div)),
    ("mod", 2..=2, |_, args| fold(args, i64::checked_rem)),
    ("min", 1..=ANY, |_, args| fold(args, |a, b| Some(a.min(b)))),
    ("max", 1..=ANY, |_, args| fold(args, |a, b| Some(a.max(b)))),
    ("biggest", 1..=ANY, |_, args| fold(args, |a, b| Some(a.max(b)))),
    ("addf", 1..=ANY, |_, args| fold_real(args, sum)),
    ("add1f", 1..=1, |_, args| Ok(Value::Float(sum(real(args.value(0)), 1.0)))),
    ("subf", 1..=ANY, |_, args| fold_real(args, |a, b| sum(a, -b))),
    ("mulf", 1..=ANY, |_, args| fold_real(args, |a, b| to_places(a * b, places(a) + places(b)))),
    ("divf", 1..=ANY, |_, args| fold_real(args, |a, b| a / b)),
    ("minf", 1..=ANY, |_, args| fold_real(args, f64::min)),
    ("maxf", 1..=ANY, |_, args| fold_real(args, f64::max)),
    ("ceil", 1..=1, |_, args| Ok(Value::Float(real(args.value(0)).ceil()))),
    ("floor", 1..=1, |_, args| Ok(Value::Float(real(args.value(0)).floor()))),
    ("round", 2..=3, |_, args| {
        let (scale, threshold) = (10f64.powf(args.integer(1)? as f64), args.0.get(2).map_or(0.5, real));
        let scaled = real(args.value(0)) * scale;
        Ok(Value::Float(if scaled.fract() >= threshold { scaled.ceil() } else { scaled.floor() } / scale))
    }),
    ("until", 1..=1, |_, args| integers(0, args.integer(0)?, if args.integer(0)? < 0 { -1 } else { 1 })),
    ("untilStep", 3..=3, |_, args| integers(args.integer(0)?, args.integer(1)?, args.integer(2)?)),
    ("seq", 1..=3, |_, args| {
        let (first, last) = (if args.0.len() == 1 { 1 } else { args.integer(0)? }, args.integer(args.0.len() - 1)?);
        let direction = if last < first { -1 } else { 1 };
        let step = if args.0.len() == 3 { args.integer(1)? } else { direction };
        text::join(Args(&[string(" "), integers(first, last.saturating_add(direction), step)?]))
    }),
];

/// Zero for what is no number.
pub fn integer(value: &Value) -> i64 {
    match value {
        Value::String(text) => {
            let whole = text.split_once('.').filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
            go_integer(whole.map_or(text, |(whole, _)| whole)).unwrap_or(0)
        }
        Value::Bool(flag) => (*flag).into(),
        other => other.as_int().unwrap_or(0),
    }
}

fn real(value: &Value) -> f64 {
    match value {
        Value::String(text) => text.parse().unwrap_or(0.0),
        other => other.as_float().unwrap_or_else(|| integer(other) as f64),
    }
}

fn fold(args: Args<'_>, step: fn(i64, i64) -> Option<i64>) -> Answer {
    let result = args.0.iter().skip(1).map(integer).try_fold(integer(args.value(0)), step);
    result.map(Value::Int).ok_or_else(|| NO_RESULT.to_owned())
}

fn fold_real(args: Args<'_>, step: fn(f64, f64) -> f64) -> Answer {
    let result = args.0.iter().map(real).reduce(step).filter(|result| result.is_finite());
    result.map(Value::Float).ok_or_else(|| NO_RESULT.to_owned())
}

/// Sprig reckons in decimal, so 0.1 and 0.2 make 0.3.
fn sum(a: f64, b: f64) -> f64 {
    to_places(a + b, places(a).max(places(b)))
}

fn places(number: f64) -> usize {
    number.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

fn to_places(number: f64, places: usize) -> f64 {
    format!("{number:.places$}").parse().unwrap_or(number)
}
