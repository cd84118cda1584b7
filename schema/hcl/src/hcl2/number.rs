//! Numbers. Whole ones are exact while they fit 64 bits, and the rest are doubles.

use std::cmp::Ordering;

use serde_json::Number;

pub(crate) fn parse(text: &str) -> Option<Number> {
    text.parse().ok().and_then(Number::from_i128).or_else(|| from_float(text.parse().ok()?))
}

/// Gives each number one form, so that `2.0 == 2`.
pub(super) fn from_float(float: f64) -> Option<Number> {
    let whole = (float.fract() == 0.0).then(|| Number::from_i128(float as i128));
    whole.flatten().or_else(|| Number::from_f64(float))
}

pub(super) fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or(f64::NAN)
}

/// Never with an exponent.
pub(super) fn text(number: &Number) -> String {
    if number.is_f64() { float(number).to_string() } else { number.to_string() }
}

pub(super) fn compare(a: &Number, b: &Number) -> Ordering {
    match (a.as_i128(), b.as_i128()) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => float(a).total_cmp(&float(b)),
    }
}

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

pub(super) fn calculate(a: &Number, operation: Operation, b: &Number) -> Result<Number, String> {
    use Operation::*;
    let (x, y) = (float(a), float(b));
    if y == 0.0 && matches!(operation, Divide | Remainder) {
        return Err("division by zero".to_owned());
    }
    let exact = a.as_i128().zip(b.as_i128()).and_then(|(a, b)| match operation {
        Add => a.checked_add(b),
        Subtract => a.checked_sub(b),
        Multiply => a.checked_mul(b),
        Divide => (a % b == 0).then(|| a / b),
        Remainder => a.checked_rem(b),
    });
    let rough = || match operation {
        Add => decimal(x + y, places(x).max(places(y))),
        Subtract => decimal(x - y, places(x).max(places(y))),
        Multiply => decimal(x * y, places(x) + places(y)),
        Divide => decimal(x / y, usize::MAX),
        Remainder => decimal(x % y, places(x).max(places(y))),
    };
    let result = exact.and_then(Number::from_i128).or_else(|| from_float(rough()));
    result.ok_or_else(|| "the result is too large".to_owned())
}

fn places(float: f64) -> usize {
    float.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

/// Takes out the error of binary fractions, so that `1.1 * 100` is a whole number, as it is with Nomad's 512 bits.
/// The true result has at most `places` decimal places.
fn decimal(rough: f64, places: usize) -> f64 {
    if places <= 10 {
        return format!("{rough:.places$}").parse().unwrap_or(rough);
    }
    let short: f64 = format!("{rough:.12e}").parse().unwrap_or(rough);
    if (short - rough).abs() <= rough.abs() * 2.0 * f64::EPSILON { short } else { rough }
}
