//! A point in a history, as people type it.

use std::fmt;

use drayman_events::{Span, Timestamp};
use jiff::{
    civil::{Date, DateTime, Time},
    tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase},
};

/// Displays as the history routes take it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    Index(u64),
    Time(Timestamp),
}

const FORMS: &str = "expected an event's index, or a time such as 2h, 03:00, yesterday, \"2026-12-25 03:00\" or \
                     2026-12-25T03:00:00Z";
const OUT_OF_RANGE: &str = "that time is too far from now";

impl fmt::Display for When {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Index(index) => index.fmt(out),
            Self::Time(time) => time.fmt(out),
        }
    }
}

impl When {
    pub fn read(typed: &str, now: Timestamp, local: &TimeZone) -> Result<Self, String> {
        let typed = typed.trim();
        if is_number(typed) {
            return typed.parse().map(Self::Index).map_err(|_| "that index is too large".to_owned());
        }
        if typed.eq_ignore_ascii_case("now") {
            return Ok(Self::Time(now));
        }
        let nanos = match ago(typed) {
            Some(nanos) => i128::from(now.unix_nanos()) - nanos,
            None => {
                let now = jiff::Timestamp::from_nanosecond(now.unix_nanos().into()).map_err(|_| OUT_OF_RANGE)?;
                on_the_calendar(typed, now, local)?.as_nanosecond()
            }
        };
        Ok(Self::Time(Timestamp::from_unix_nanos(nanos.try_into().map_err(|_| OUT_OF_RANGE)?)))
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Such as `1d12h` or `90 minutes ago`, in nanoseconds. A day is 24 hours.
fn ago(typed: &str) -> Option<i128> {
    let typed = typed.to_ascii_lowercase();
    let in_number = |letter: char| letter.is_ascii_digit() || letter == '.';
    let (mut rest, mut total) = (typed.strip_suffix("ago").unwrap_or(&typed), None);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|letter| !in_number(letter))?);
        let (unit, after) = after.split_at(after.find(in_number).unwrap_or(after.len()));
        let millis: i128 = match unit.trim() {
            "ms" => 1,
            "s" | "sec" | "secs" | "second" | "seconds" => 1000,
            "m" | "min" | "mins" | "minute" | "minutes" => 60_000,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3_600_000,
            "d" | "day" | "days" => 86_400_000,
            "w" | "week" | "weeks" => 604_800_000,
            _ => return None,
        };
        let as_seconds = i128::from(format!("{number}s").parse::<Span>().ok()?.as_nanos());
        (rest, total) = (after, Some(total.unwrap_or(0) + as_seconds * millis / 1000));
    }
    total
}

/// A day, a time of day or both, and perhaps a zone.
fn on_the_calendar(typed: &str, now: jiff::Timestamp, local: &TimeZone) -> Result<jiff::Timestamp, String> {
    let starts_with_digit = typed.starts_with(|first: char| first.is_ascii_digit());
    let day_ends = typed.find(|letter| letter == ' ' || (starts_with_digit && matches!(letter, 'T' | 't')));
    let (day, rest) = match typed.split_at(day_ends.unwrap_or(typed.len())) {
        (first, _) if first.contains(':') => (None, typed),
        (day, rest) => (Some(day.to_ascii_lowercase()), rest.get(1..).unwrap_or_default().trim_start()),
    };
    let is_date = |day: &str| day.split('-').map(|part| is_number(part).then_some(part.len())).eq([4, 2, 2].map(Some));
    if day.as_deref().is_some_and(|day| !matches!(day, "today" | "yesterday") && !is_date(day)) {
        return Err(FORMS.into());
    }
    let clock_ends = rest.find(|letter: char| !letter.is_ascii_digit() && !matches!(letter, ':' | '.'));
    let (clock, zone) = rest.split_at(clock_ends.unwrap_or(rest.len()));
    if day.is_none() && clock.is_empty() {
        return Err(FORMS.into());
    }
    let clock = (!clock.is_empty()).then(|| time_of_day(clock)).transpose()?;
    let zone = if zone.is_empty() { local.clone() } else { named_zone(zone.trim_start())? };

    let present = zone.to_datetime(now);
    let yesterday = present.date().yesterday().map_err(|_| OUT_OF_RANGE)?;
    let date = match day.as_deref() {
        // History lies behind us, so 23:00 typed just after midnight is last night's.
        None if clock > Some(present.time()) => yesterday,
        None | Some("today") => present.date(),
        Some("yesterday") => yesterday,
        Some(date) => date.parse::<Date>().map_err(|_| format!("{date} is not on the calendar"))?,
    };
    match clock {
        Some(clock) => one_instant(date.to_datetime(clock), &zone),
        // A day has a start even where the clocks change at midnight.
        None => zone.to_timestamp(date.at(0, 0, 0, 0)).map_err(|_| OUT_OF_RANGE.into()),
    }
}

fn time_of_day(clock: &str) -> Result<Time, String> {
    let padded = if clock.find(':') == Some(1) { format!("0{clock}") } else { clock.to_owned() };
    let time = padded.parse().ok().filter(|_| clock.contains(':'));
    time.ok_or_else(|| format!("{clock} is not a time of day, such as 03:00 or 15:04:05"))
}

fn named_zone(name: &str) -> Result<TimeZone, String> {
    let offset = || {
        let sign = if name.starts_with('-') { -1 } else { 1 };
        let digits = name.strip_prefix(['+', '-'])?;
        let (hours, minutes) = digits.split_once(':').or_else(|| digits.split_at_checked(2))?;
        let two_digits = |text: &str| text.parse::<i32>().ok().filter(|_| text.len() == 2 && is_number(text));
        let minutes = if digits.len() == 2 { 0 } else { two_digits(minutes).filter(|minutes| *minutes < 60)? };
        Offset::from_seconds(sign * (two_digits(hours)? * 3600 + minutes * 60)).ok()
    };
    let zone = match name.to_ascii_uppercase().as_str() {
        "Z" | "UTC" | "GMT" => Some(TimeZone::UTC),
        // An abbreviation such as CST means several things.
        _ if name.contains('/') => TimeZoneDatabase::bundled().get(name).ok(),
        _ => offset().map(TimeZone::fixed),
    };
    zone.ok_or_else(|| format!("{name:?} is not a time zone, such as UTC, +01:00 or Europe/Paris"))
}

fn one_instant(wall: DateTime, zone: &TimeZone) -> Result<jiff::Timestamp, String> {
    let shown = wall.strftime("%Y-%m-%d %H:%M:%S");
    let suffix = |offset: Offset| {
        let minutes = offset.seconds().abs() / 60;
        format!("{}{:02}:{:02}", if offset.is_negative() { '-' } else { '+' }, minutes / 60, minutes % 60)
    };
    let (problem, before, after) = match zone.to_ambiguous_timestamp(wall).offset() {
        AmbiguousOffset::Unambiguous { offset } => return offset.to_timestamp(wall).map_err(|_| OUT_OF_RANGE.into()),
        AmbiguousOffset::Gap { before, after } => ("never happened, because the clocks went forward", before, after),
        AmbiguousOffset::Fold { before, after } => ("happened twice, because the clocks went back", before, after),
    };
    let (before, after) = (suffix(before), suffix(after));
    Err(format!("{shown} {problem}; add the offset, {before} from before the change or {after} from after it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It is 12:30 in a zone that is an hour ahead of UTC in winter, and two in summer.
    fn read(typed: &str) -> Result<String, String> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        When::read(typed, "2026-12-25T11:30:00Z".parse().unwrap(), &zone).map(|when| when.to_string())
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        let cases = [
            ("812", "812"),
            (" Now ", "2026-12-25T11:30:00Z"),
            ("2h", "2026-12-25T09:30:00Z"),
            ("90m ago", "2026-12-25T10:00:00Z"),
            ("1.5 hours ago", "2026-12-25T10:00:00Z"),
            ("1d", "2026-12-24T11:30:00Z"),
            ("1w 1d12h", "2026-12-16T23:30:00Z"),
            ("250ms", "2026-12-25T11:29:59.75Z"),
            ("03:00", "2026-12-25T02:00:00Z"),
            ("3:00:05", "2026-12-25T02:00:05Z"),
            ("23:00", "2026-12-24T22:00:00Z"),
            ("12:00 UTC", "2026-12-24T12:00:00Z"),
            ("today", "2026-12-24T23:00:00Z"),
            ("yesterday", "2026-12-23T23:00:00Z"),
            ("Yesterday 03:00", "2026-12-24T02:00:00Z"),
            ("2026-12-25", "2026-12-24T23:00:00Z"),
            ("2026-12-25 utc", "2026-12-25T00:00:00Z"),
            ("2026-12-25 03:00", "2026-12-25T02:00:00Z"),
            ("2026-07-01 03:00:01.5", "2026-07-01T01:00:01.5Z"),
            ("2026-12-25 03:00 -0530", "2026-12-25T08:30:00Z"),
            ("2026-12-25T03:00+09", "2026-12-24T18:00:00Z"),
            ("2026-12-25T03:00:00.000000001Z", "2026-12-25T03:00:00.000000001Z"),
            ("2026-10-25 02:30 +02:00", "2026-10-25T00:30:00Z"),
        ];
        for (typed, meant) in cases {
            assert_eq!(read(typed).as_deref(), Ok(meant), "{typed}");
        }
    }

    #[test]
    fn a_bad_time_is_told_what_is_wrong_with_it() {
        let cases = [
            ("2026-02-30", "not on the calendar"),
            ("25:00", "not a time of day"),
            ("2026-12-25 03", "not a time of day"),
            ("03:00 CST", "\"CST\" is not a time zone"),
            ("03:00 Mars/Olympus", "not a time zone"),
            ("03:00 +01:75", "not a time zone"),
            ("03:00 +é1", "not a time zone"),
            ("9999-01-01", "too far"),
            ("99999w", "too far"),
            ("99999999999999999999", "too large"),
            ("2026-03-29 02:30", "never happened, because the clocks went forward; add the offset, +01:00"),
            ("2026-10-25 02:30", "twice, because the clocks went back; add the offset, +02:00 from before"),
        ];
        for (typed, problem) in cases {
            assert!(read(typed).unwrap_err().contains(problem), "{typed}: {:?}", read(typed));
        }
        for typed in ["", "ago", "-5", "2 fortnights", "h", "1.2.3h", "12/25/2026", "é", "a:b", "tomorrow"] {
            assert_eq!(read(typed).unwrap_err(), FORMS, "{typed}");
        }
    }
}
