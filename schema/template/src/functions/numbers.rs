//! Arithmetic. The last argument comes first, so that `10 | subtract 2` is 8.

use gotmpl::Value;

use super::{Answer, Args, Function};

pub const ALL: &[Function] = &[
    ("add", 2..=2, |_, args| compute(args, i64::checked_add, |a, b| a + b)),
    ("subtract", 2..=2, |_, args| compute(args, i64::checked_sub, |a, b| a - b)),
    ("multiply", 2..=2, |_, args| compute(args, i64::checked_mul, |a, b| a * b)),
    ("divide", 2..=2, |_, args| compute(args, i64::checked_div, |a, b| a / b)),
    ("modulo", 2..=2, |_, args| compute(args, i64::checked_rem, |a, b| a % b)),
    ("minimum", 2..=2, |_, args| compute(args, |a, b| Some(a.min(b)), f64::min)),
    ("maximum", 2..=2, |_, args| compute(args, |a, b| Some(a.max(b)), f64::max)),
    ("parseInt", 1..=1, |_, args| parse(args, "an integer").map(Value::Int)),
    ("parseUint", 1..=1, |_, args| parse(args, "an integer without a sign").map(Value::Uint)),
    ("parseFloat", 1..=1, |_, args| parse(args, "a number").map(Value::Float)),
    ("parseBool", 1..=1, |_, args| match args.text(0)? {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(Value::Bool(true)),
        "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(Value::Bool(false)),
        _ => Err("the text is neither true nor false".to_owned()),
    }),
];

pub(super) const NO_RESULT: &str = "it divides by zero, or the result is too large";

fn compute(args: Args<'_>, whole: fn(i64, i64) -> Option<i64>, real: fn(f64, f64) -> f64) -> Answer {
    let integer = |place| match args.value(place) {
        Value::Uint(number) => i64::try_from(*number).ok(),
        _ => args.integer(place).ok(),
    };
    let number = |place| match args.value(place) {
        Value::Float(number) => Ok(*number),
        _ => integer(place).map(|number| number as f64).ok_or_else(|| args.unfit(place, "a number (see `parseInt`)")),
    };
    match (integer(1), integer(0)) {
        (Some(left), Some(right)) => whole(left, right).map(Value::Int).ok_or_else(|| NO_RESULT.to_owned()),
        _ => Ok(Value::Float(real(number(1)?, number(0)?))),
    }
}

fn parse<T: std::str::FromStr + Default>(args: Args<'_>, wanted: &str) -> Result<T, String> {
    match args.text(0)? {
        "" => Ok(T::default()),
        text => text.parse().map_err(|_| format!("the text is not {wanted}")),
    }
}

/// With a sign, and in the base that its prefix names. A leading zero means octal.
pub(super) fn go_integer(text: &str) -> Option<i64> {
    let (sign, digits) = text.split_at(usize::from(text.starts_with(['+', '-'])));
    let bases = [("0x", 16), ("0X", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter();
    let mut readings = bases.filter_map(|(prefix, base)| Some((digits.strip_prefix(prefix)?, base)));
    readings.find_map(|(digits, base)| i64::from_str_radix(&format!("{sign}{digits}"), base).ok())
}
