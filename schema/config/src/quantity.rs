//! kubelet's quantities: `100Mi`, `1.5Gi`, `500M`, `1e3`, `7.5%`.

use drayman_events::evictor::Quantity;
use drayman_hcl::Value;

use crate::values::Read;

const WHOLE: u32 = 1_000_000;

pub(crate) fn quantity(value: &Value) -> Read<Quantity> {
    let text = value.to_text().unwrap_or_default();
    if let Some(percent) = text.strip_suffix('%') {
        let millionths = scaled(percent, 1, 4).and_then(|share| u32::try_from(share.rounded_up).ok());
        let share = millionths.filter(|share| *share <= WHOLE).ok_or("a percentage from 0% to 100%")?;
        return Ok(Quantity::Share { millionths: share, at_most: u64::MAX });
    }
    match amount(&text) {
        // Such as 0.1 for a tenth of the disk, which would protect nothing.
        Some(Scaled { is_fraction: true, .. }) => Err("at least 1, or a percentage such as \"10%\"".to_owned()),
        Some(amount) => Ok(Quantity::Amount(amount.rounded_up)),
        None => Err("a quantity such as \"100Mi\", \"1.5Gi\", \"500M\", \"1000\" or \"10%\"".to_owned()),
    }
}

/// `None` is a threshold that is turned off. As in kubelet, "100%" is one too.
pub(crate) fn threshold(value: &Value) -> Read<Option<Quantity>> {
    Ok(match quantity(value)? {
        Quantity::Amount(0) | Quantity::Share { millionths: 0 | WHOLE, .. } => None,
        quantity => Some(quantity),
    })
}

struct Scaled {
    rounded_up: u64,
    /// It lay between 0 and 1.
    is_fraction: bool,
}

fn amount(text: &str) -> Option<Scaled> {
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = |units: [&str; 7]| (0..).zip(units).find(|(_, unit)| *unit == suffix).map(|(power, _)| power);
    if let Some(power) = power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        return scaled(number, 1 << (10 * power), 0);
    }
    let exponent = power(["", "k", "M", "G", "T", "P", "E"]).map(|power| 3 * power);
    scaled(number, 1, exponent.or_else(|| suffix.strip_prefix(['e', 'E'])?.parse().ok())?)
}

/// A decimal number times `factor` times ten to the `exponent`, without a float's rounding.
fn scaled(number: &str, factor: u128, exponent: i32) -> Option<Scaled> {
    let number = number.strip_prefix('+').unwrap_or(number);
    let (whole, decimals) = number.split_once('.').unwrap_or((number, ""));
    let digits =
        Some(format!("{whole}{decimals}")).filter(|digits| digits.bytes().all(|byte| byte.is_ascii_digit()))?;
    let digits = digits.parse::<u128>().ok()?.checked_mul(factor)?;
    let exponent = exponent.checked_sub(decimals.len().try_into().ok()?)?;
    let tens = 10_u128.checked_pow(exponent.unsigned_abs())?;
    let (above, below) = if exponent < 0 { (digits, tens) } else { (digits.checked_mul(tens)?, 1) };
    Some(Scaled { rounded_up: above.div_ceil(below).try_into().ok()?, is_fraction: 0 < above && above < below })
}
