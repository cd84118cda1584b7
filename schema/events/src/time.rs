//! Points and lengths of time, as plain values. Whoever needs the present is handed it.

use std::{fmt, num::NonZeroU64, ops::Add, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Wall time in nanoseconds since 1970. RFC 3339 in JSON.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(Nanos);

/// Counted from `i64::MIN`, which is itself taken as a nanosecond later. So an optional time takes no more room than a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Nanos(NonZeroU64);

impl Nanos {
    #[inline]
    const fn new(nanos: i64) -> Self {
        match NonZeroU64::new(nanos.wrapping_sub(i64::MIN).cast_unsigned()) {
            Some(count) => Self(count),
            None => Self(NonZeroU64::MIN),
        }
    }

    #[inline]
    const fn get(self) -> i64 {
        i64::MIN.wrapping_add_unsigned(self.0.get())
    }
}

impl fmt::Debug for Nanos {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(out)
    }
}

impl Serialize for Nanos {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_i64(self.get())
    }
}

impl<'de> Deserialize<'de> for Nanos {
    #[inline(always)]
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        i64::deserialize(input).map(Self::new)
    }
}

impl Default for Timestamp {
    fn default() -> Self {
        Self::from_unix_nanos(0)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an RFC 3339 time such as 2026-12-25T03:00:00Z")]
pub struct InvalidTimestamp(String);

impl Timestamp {
    pub const fn from_unix_nanos(nanos: i64) -> Self {
        Self(Nanos::new(nanos))
    }

    pub const fn unix_nanos(self) -> i64 {
        self.0.get()
    }

    pub const fn unix_seconds(self) -> i64 {
        self.unix_nanos().div_euclid(SECOND as i64)
    }

    /// Zero if `earlier` is in fact later, as after a clock step.
    pub fn since(self, earlier: Self) -> Span {
        Span(u64::try_from(self.unix_nanos().saturating_sub(earlier.unix_nanos())).unwrap_or(0))
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    fn add(self, span: Span) -> Self {
        Self(Nanos(self.0.0.saturating_add(span.0)))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        jiff::Timestamp::from_nanosecond(self.unix_nanos().into()).map_err(|_| fmt::Error)?.fmt(out)
    }
}

impl FromStr for Timestamp {
    type Err = InvalidTimestamp;

    fn from_str(text: &str) -> Result<Self, InvalidTimestamp> {
        let nanos = text.parse::<jiff::Timestamp>().ok().and_then(|time| time.as_nanosecond().try_into().ok());
        nanos.map(Self::from_unix_nanos).ok_or_else(|| InvalidTimestamp(text.to_owned()))
    }
}

/// A length of time that is not negative. Written as Go writes durations (`1h30m`), in JSON too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a duration: {problem}")]
pub struct InvalidSpan {
    text: String,
    problem: &'static str,
}

const MILLISECOND: u64 = 1_000_000;
const SECOND: u64 = 1_000 * MILLISECOND;
const UNITS: [(&str, u64); 6] =
    [("h", 3600 * SECOND), ("m", 60 * SECOND), ("s", SECOND), ("ms", MILLISECOND), ("us", 1_000), ("ns", 1)];

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(MILLISECOND))
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(SECOND))
    }

    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    #[must_use]
    pub const fn times(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Add for Span {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return out.write_str("0s");
        }
        let mut rest = self.0;
        for (unit, nanos) in UNITS {
            if rest >= nanos {
                write!(out, "{}{unit}", rest / nanos)?;
                rest %= nanos;
            }
        }
        Ok(())
    }
}

impl FromStr for Span {
    type Err = InvalidSpan;

    fn from_str(text: &str) -> Result<Self, InvalidSpan> {
        parse_nanos(text).map(Self).map_err(|problem| InvalidSpan { text: text.to_owned(), problem })
    }
}

fn parse_nanos(text: &str) -> Result<u64, &'static str> {
    const TOO_LONG: &str = "it is too long";
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    match rest {
        "0" => return Ok(0),
        "" => return Err("it is empty"),
        _ if rest.starts_with('-') => return Err("it is negative"),
        _ => {}
    }
    let in_number = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut total = 0u64;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|letter| !in_number(letter)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if whole.len() + fraction.len() == 0 || fraction.contains('.') {
            return Err("write a number and a unit, as in 30s or 1h30m");
        }
        let unit = if matches!(unit, "µs" | "μs") { "us" } else { unit };
        let (_, scale) =
            UNITS.into_iter().find(|(name, _)| *name == unit).ok_or("the units are ns, us, ms, s, m and h")?;
        let whole = if whole.is_empty() { 0 } else { whole.parse::<u64>().map_err(|_| TOO_LONG)? };
        let part = fraction.bytes().rev().fold(0, |part, digit| (part + u64::from(digit - b'0') * scale) / 10);
        total =
            whole.checked_mul(scale).and_then(|nanos| nanos.checked_add(part)?.checked_add(total)).ok_or(TOO_LONG)?;
        rest = after;
    }
    Ok(total)
}

crate::codec::text_or_binary!(Timestamp, Span);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_go() {
        let cases = [
            ("0", 0),
            (".5s", SECOND / 2),
            ("1.5h30m", 7200 * SECOND),
            ("1µs", 1_000),
            ("2000ms", 2 * SECOND),
            ("+1m0.000000001s", 60 * SECOND + 1),
        ];
        for (text, nanos) in cases {
            assert_eq!(text.parse(), Ok(Span(nanos)), "{text}");
        }
        for bad in ["", "5", "5 minutes", "1d", "-1s", "s", "1..2s", ".s", "99999999999h", "1s "] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
    }

    #[test]
    fn text_forms_lose_nothing() {
        for nanos in [0, 1, 1_500 * MILLISECOND, 5400 * SECOND, u64::MAX] {
            assert_eq!(Span(nanos).to_string().parse(), Ok(Span(nanos)));
        }
        for nanos in [i64::MIN, 0, 1_798_191_552_000_000_001, i64::MAX] {
            let time = Timestamp::from_unix_nanos(nanos);
            assert_eq!(time.to_string().parse(), Ok(time));
        }
        assert_eq!(Span::from_secs(5400).to_string(), "1h30m");
    }

    #[test]
    fn times_keep_their_order_and_their_stored_form_on_both_sides_of_1970() {
        let nanos = [i64::MIN + 1, -1, 0, 1, i64::MAX];
        let times = nanos.map(Timestamp::from_unix_nanos);
        assert!(times.is_sorted() && times.map(Timestamp::unix_nanos) == nanos);
        assert_eq!(crate::codec::encode(&times), crate::codec::encode(&nanos));
        assert_eq!([times[1] + Span(2), times[3] + Span(u64::MAX)], [times[3], times[4]]);
    }
}
