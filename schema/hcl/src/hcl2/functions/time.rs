use jiff::{SignedDuration, Timestamp, ZonedDateTime, fmt::temporal::Pieces, tz::TimeZone};

use super::{Answer, Call, Function, STEP};
use crate::quote;

pub(super) const ALL: &[Function] = &[("formatdate", 2..=2, formatdate), ("timeadd", 2..=2, timeadd)];

/// Keeps the offset that the text has.
pub(super) fn read(text: &str) -> Answer<ZonedDateTime> {
    let moment = || {
        let offset = Pieces::parse(text).ok()?.to_numeric_offset()?;
        Some(text.parse::<Timestamp>().ok()?.to_zoned_datetime(TimeZone::fixed(offset)))
    };
    moment().ok_or_else(|| format!("{} is not a time such as \"2030-01-31T12:00:00Z\"", quote(text)))
}

pub(super) fn write(moment: &ZonedDateTime) -> String {
    moment.strftime(if is_utc(moment) { "%Y-%m-%dT%H:%M:%SZ" } else { "%Y-%m-%dT%H:%M:%S%:z" }).to_string()
}

fn is_utc(moment: &ZonedDateTime) -> bool {
    moment.offset().seconds() == 0
}

/// Go's form, such as `-1h30m`.
fn duration(text: &str) -> Option<SignedDuration> {
    let is_digit = |letter: char| letter.is_ascii_digit() || letter == '.';
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    let mut seconds = 0.0;
    while rest != "0" || rest.len() + 1 < text.len() {
        let (number, after) = rest.split_at(rest.find(|letter| !is_digit(letter))?);
        let unit;
        (unit, rest) = after.split_at(after.find(is_digit).unwrap_or(after.len()));
        let units = [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0)];
        seconds += number.parse::<f64>().ok()? * units.iter().find(|(name, _)| *name == unit)?.1;
        if rest.is_empty() {
            break;
        }
    }
    SignedDuration::try_from_secs_f64(if text.starts_with('-') { -seconds } else { seconds }).ok()
}

fn timeadd(call: &Call<'_>) -> Answer {
    let (moment, text) = (read(&call.text(0)?)?, call.text(1)?);
    let span = duration(&text).ok_or_else(|| format!("{} is not a duration such as \"-1h30m\"", quote(&text)))?;
    Ok(write(&moment.checked_add(span).map_err(|_| "the result is out of range")?).into())
}

fn formatdate(call: &Call<'_>) -> Answer {
    let (pattern, moment) = (call.text(0)?, read(&call.text(1)?)?);
    call.budget.spend(pattern.len() * STEP)?;
    let (mut out, mut rest, mut in_quotes) = (String::new(), &*pattern, false);
    while let Some(first) = rest.chars().next() {
        let mut length = first.len_utf8();
        if rest.starts_with("''") {
            out.push('\'');
            length = 2;
        } else if first == '\'' {
            in_quotes = !in_quotes;
        } else if first.is_ascii_alphabetic() && !in_quotes {
            length = rest.len() - rest.trim_start_matches(first).len();
            out.push_str(&moment.strftime(directive(&rest[..length], is_utc(&moment))?).to_string());
        } else {
            out.push(first);
        }
        rest = &rest[length..];
    }
    if in_quotes { Err("a `'` is never closed".to_owned()) } else { Ok(out.into()) }
}

fn directive(verb: &str, is_utc: bool) -> Answer<&'static str> {
    Ok(match verb {
        "YYYY" => "%Y",
        "YY" => "%y",
        "MMMM" => "%B",
        "MMM" => "%b",
        "MM" => "%m",
        "M" => "%-m",
        "DD" => "%d",
        "D" => "%-d",
        "EEEE" => "%A",
        "EEE" => "%a",
        "hh" => "%H",
        "h" => "%-H",
        "HH" => "%I",
        "H" => "%-I",
        "AA" => "%p",
        "aa" => "%P",
        "mm" => "%M",
        "m" => "%-M",
        "ss" => "%S",
        "s" => "%-S",
        "ZZZ" if is_utc => "UTC",
        "Z" if is_utc => "Z",
        "ZZZZZ" | "Z" => "%:z",
        "ZZZZ" | "ZZZ" => "%z",
        _ => return Err(format!("{} is no part of a date; plain letters go between `'`", quote(verb))),
    })
}
