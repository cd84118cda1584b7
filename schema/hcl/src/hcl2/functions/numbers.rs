use std::cmp::Ordering;

use serde_json::Number;

use super::{Answer, Call, Data, Function, MANY};
use crate::{
    hcl2::number::{self, Operation, float},
    quote,
};

const MAX_RANGE: usize = 1024;

pub(super) const ALL: &[Function] = &[
    ("abs", 1..=1, |call| {
        let given = call.number(0)?;
        number::calculate(&given, Operation::Multiply, &sign(&given).into()).map(Data::Number)
    }),
    ("ceil", 1..=1, |call| round(call, f64::ceil)),
    ("floor", 1..=1, |call| round(call, f64::floor)),
    ("log", 2..=2, |call| finite(float(&call.number(0)?).ln() / float(&call.number(1)?).ln())),
    ("max", 1..=MANY, |call| extreme(call, Ordering::Greater)),
    ("min", 1..=MANY, |call| extreme(call, Ordering::Less)),
    ("parseint", 2..=2, parseint),
    ("pow", 2..=2, |call| finite(float(&call.number(0)?).powf(float(&call.number(1)?)))),
    ("range", 1..=3, range),
    ("signum", 1..=1, |call| Ok(Data::Number(call.integer(0)?.signum().into()))),
];

fn sign(given: &Number) -> i8 {
    number::compare(given, &0.into()) as i8
}

fn finite(result: f64) -> Answer {
    number::from_float(result).map(Data::Number).ok_or_else(|| "the result is not a finite number".to_owned())
}

fn round(call: &Call<'_>, how: fn(f64) -> f64) -> Answer {
    let given = call.number(0)?;
    if given.is_f64() { finite(how(float(&given))) } else { Ok(Data::Number(given)) }
}

fn extreme(call: &Call<'_>, wanted: Ordering) -> Answer {
    let pick = |best, next| if number::compare(&next, &best) == wanted { next } else { best };
    Ok(Data::Number(call.rest(1, Data::number)?.into_iter().fold(call.number(0)?, pick)))
}

fn parseint(call: &Call<'_>) -> Answer {
    let (Data::Text(text), base) = (&call.args[0], call.integer(1)?) else {
        return Err(call.args[0].expected("text"));
    };
    if !(2..=62).contains(&base) {
        return Err(format!("the base must be from 2 to 62, not {base}"));
    }
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let value = digits.chars().try_fold(0i128, |value, letter| {
        // Beyond base 36, the capitals are digits of their own.
        let digit = i64::from(letter.to_digit(36)?) + if base > 36 && letter.is_ascii_uppercase() { 26 } else { 0 };
        value.checked_mul(base.into())?.checked_add(digit.into()).filter(|_| digit < base)
    });
    let value = value.filter(|_| !digits.is_empty()).map(|value| if text.starts_with('-') { -value } else { value });
    let wrong = || format!("{} is not a whole number of up to 64 bits in base {base}", quote(text));
    value.and_then(Number::from_i128).map(Data::Number).ok_or_else(wrong)
}

fn range(call: &Call<'_>) -> Answer {
    let (mut next, end) = match call.args.len() {
        1 => (0.into(), call.number(0)?),
        _ => (call.number(0)?, call.number(1)?),
    };
    let way = number::compare(&end, &next);
    let step = if call.args.len() == 3 { call.number(2)? } else { Number::from(way as i8) };
    if way.is_ne() && sign(&step) != way as i8 {
        return Err(format!("steps of {step} do not lead from {next} to {end}"));
    }
    let mut all = Vec::new();
    while way.is_ne() && number::compare(&end, &next) == way {
        if all.len() == MAX_RANGE {
            return Err(format!("a range may have {MAX_RANGE} numbers at most"));
        }
        let after = number::calculate(&next, Operation::Add, &step)?;
        all.push(Data::Number(std::mem::replace(&mut next, after)));
    }
    Ok(Data::list(all))
}
