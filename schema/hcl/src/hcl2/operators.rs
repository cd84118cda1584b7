//! Arithmetic, comparison and logic. Whole numbers stay exact while they fit 64 bits.

use hcl_edit::expr::{BinaryOperator, UnaryOperator};
use serde_json::Number;

use crate::{Node, Value};

pub(super) fn parse_number(text: &str) -> Option<Number> {
    text.parse().ok().and_then(Number::from_i128).or_else(|| from_float(text.parse().ok()?))
}

/// Gives each number one form, so that `2.0 == 2`.
fn from_float(float: f64) -> Option<Number> {
    let whole = (float.fract() == 0.0).then(|| Number::from_i128(float as i128));
    whole.flatten().or_else(|| Number::from_f64(float))
}

fn number(value: &Value) -> Result<Number, String> {
    let number = value.to_text().and_then(|text| parse_number(&text));
    number.ok_or_else(|| format!("this operator needs a number, not {}", value.describe()))
}

fn flag(value: &Value) -> Result<bool, String> {
    value.to_bool().ok_or_else(|| format!("this operator needs true or false, not {}", value.describe()))
}

pub(super) fn unary(operator: UnaryOperator, operand: &Value) -> Result<Value, String> {
    match operator {
        _ if *operand == Value::Invalid => Ok(Value::Invalid),
        UnaryOperator::Not => Ok(Value::Bool(!flag(operand)?)),
        UnaryOperator::Neg => arithmetic(&Value::Number(0.into()), operand, i128::checked_sub, |a, b| a - b),
    }
}

pub(super) fn binary(left: &Node, operator: BinaryOperator, right: &Node) -> Result<Value, String> {
    use BinaryOperator::*;
    let (a, b) = (&left.value, &right.value);
    if *a == Value::Invalid || *b == Value::Invalid {
        return Ok(Value::Invalid);
    }
    let order = || {
        let (a, b) = (number(a)?, number(b)?);
        Ok::<_, String>(match (a.as_i128(), b.as_i128()) {
            (Some(a), Some(b)) => a.cmp(&b),
            _ => float(&a).total_cmp(&float(&b)),
        })
    };
    Ok(Value::Bool(match operator {
        Eq => left.to_json() == right.to_json(),
        NotEq => left.to_json() != right.to_json(),
        Less => order()?.is_lt(),
        LessEq => order()?.is_le(),
        Greater => order()?.is_gt(),
        GreaterEq => order()?.is_ge(),
        And => flag(a)? & flag(b)?,
        Or => flag(a)? | flag(b)?,
        Div | Mod if float(&number(b)?) == 0.0 => return Err("division by zero".to_owned()),
        Plus => return arithmetic(a, b, i128::checked_add, |a, b| a + b),
        Minus => return arithmetic(a, b, i128::checked_sub, |a, b| a - b),
        Mul => return arithmetic(a, b, i128::checked_mul, |a, b| a * b),
        Div => return arithmetic(a, b, |a, b| (a % b == 0).then(|| a / b), |a, b| a / b),
        Mod => return arithmetic(a, b, i128::checked_rem, |a, b| a % b),
    }))
}

fn float(number: &Number) -> f64 {
    number.as_f64().unwrap_or(f64::NAN)
}

fn arithmetic(
    left: &Value,
    right: &Value,
    exact: fn(i128, i128) -> Option<i128>,
    rough: fn(f64, f64) -> f64,
) -> Result<Value, String> {
    let (a, b) = (number(left)?, number(right)?);
    let exact = a.as_i128().zip(b.as_i128()).and_then(|(a, b)| exact(a, b)).and_then(Number::from_i128);
    let result = exact.or_else(|| from_float(rough(float(&a), float(&b))));
    result.map(Value::Number).ok_or_else(|| "the result is too large".to_owned())
}
