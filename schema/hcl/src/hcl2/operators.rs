//! Arithmetic, comparison and logic.

use hcl_edit::expr::{BinaryOperator, UnaryOperator};
use serde_json::Number;

use super::{
    data::Data,
    number::{self, Operation},
};

fn number(data: &Data) -> Result<Number, String> {
    data.number().map_err(|_| format!("this operator needs a number, not {}", data.describe()))
}

fn flag(data: &Data) -> Result<bool, String> {
    data.flag().map_err(|_| format!("this operator needs true or false, not {}", data.describe()))
}

pub(super) fn unary(operator: UnaryOperator, operand: &Data) -> Result<Data, String> {
    match operator {
        UnaryOperator::Not => Ok(Data::Bool(!flag(operand)?)),
        UnaryOperator::Neg => binary(&Data::Number(0.into()), BinaryOperator::Minus, operand),
    }
}

pub(super) fn binary(a: &Data, operator: BinaryOperator, b: &Data) -> Result<Data, String> {
    use BinaryOperator::*;
    let order = || Ok::<_, String>(number::compare(&number(a)?, &number(b)?));
    let calculate = |operation| number::calculate(&number(a)?, operation, &number(b)?).map(Data::Number);
    Ok(Data::Bool(match operator {
        Eq => a == b,
        NotEq => a != b,
        Less => order()?.is_lt(),
        LessEq => order()?.is_le(),
        Greater => order()?.is_gt(),
        GreaterEq => order()?.is_ge(),
        And => flag(a)? & flag(b)?,
        Or => flag(a)? | flag(b)?,
        Plus => return calculate(Operation::Add),
        Minus => return calculate(Operation::Subtract),
        Mul => return calculate(Operation::Multiply),
        Div => return calculate(Operation::Divide),
        Mod => return calculate(Operation::Remainder),
    }))
}
