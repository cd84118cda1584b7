//! Times and durations. The local zone is UTC.

mod layout;

use drayman_events::{Span, Timestamp};
use gotmpl::Value;
use jiff::{
    SignedDuration, ZonedDateTime,
    civil::Date,
    tz::{TimeZone, TimeZoneDatabase},
};

use super::{Answer, Args, Function, Kind, string};
use crate::session::Session;

const SECOND: i64 = 1_000_000_000;
const HOUR: i64 = 3600 * SECOND;
const DAY: i64 = 24 * HOUR;
const DATE: &str = "2006-01-02";

pub const ALL: &[Function] = &[("timestamp", 0..=1, |it, args| {
    match if args.0.is_empty() { "2006-01-02T15:04:05Z07:00" } else { args.text(0)? } {
        "unix" => Ok(string(it.world.now.unix_seconds().to_string())),
        layout => layout::format(&zoned(it.world.now), layout).map(string),
    }
})];

pub const OF_SPRIG: &[Function] = &[
    ("now", 0..=0, |it, _| it.once("now", "", || stamp(it, it.world.now))),
    ("date", 2..=2, |it, args| format_in(it, args, 1, args.text(0)?, "UTC")),
    ("dateInZone", 3..=3, |it, args| format_in(it, args, 1, args.text(0)?, args.text(2)?)),
    ("date_in_zone", 3..=3, |it, args| format_in(it, args, 1, args.text(0)?, args.text(2)?)),
    ("htmlDate", 1..=1, |it, args| format_in(it, args, 0, DATE, "UTC")),
    ("htmlDateInZone", 2..=2, |it, args| format_in(it, args, 0, DATE, args.text(1)?)),
    ("mustToDate", 2..=2, |it, args| made(it, layout::parse(args.text(1)?, args.text(0)?)?)),
    ("toDate", 2..=2, |it, args| made(it, layout::parse(args.text(1)?, args.text(0)?).or_else(|_| zero())?)),
    ("mustDateModify", 2..=2, modify),
    ("must_date_modify", 2..=2, modify),
    ("dateModify", 2..=2, |it, args| modify(it, args).or_else(|_| made(it, time(it, args, 1)?))),
    ("date_modify", 2..=2, |it, args| modify(it, args).or_else(|_| made(it, time(it, args, 1)?))),
    ("unixEpoch", 1..=1, |it, args| Ok(string(time(it, args, 0)?.timestamp().as_second().to_string()))),
    ("ago", 1..=1, |it, args| {
        let nanos = between(&time(it, args, 0)?, &zoned(it.world.now));
        Ok(string(as_go_prints(nanos.saturating_add(nanos.signum() * SECOND / 2) / SECOND * SECOND)))
    }),
    ("duration", 1..=1, |_, args| {
        Ok(string(as_go_prints(super::sprig::integer(args.value(0)).saturating_mul(SECOND))))
    }),
    ("durationRound", 1..=1, |it, args| {
        let nanos =
            duration(it, args, 0).or_else(|_| time(it, args, 0).map(|then| between(&then, &zoned(it.world.now))));
        let nanos = nanos?.saturating_abs();
        let units = [(365 * DAY, "y"), (30 * DAY, "mo"), (DAY, "d"), (HOUR, "h"), (60 * SECOND, "m"), (SECOND, "s")];
        let unit = units.into_iter().find(|(length, _)| nanos > *length);
        Ok(string(unit.map_or("0s".to_owned(), |(length, name)| format!("{}{name}", nanos / length))))
    }),
];

pub const OF_TIME: &[Function] = &[
    ("Format", 1..=1, |it, args| layout::format(&time(it, args, 0)?, args.text(1)?).map(string)),
    ("Add", 1..=1, |it, args| later(it, &time(it, args, 0)?, duration(it, args, 1)?)),
    ("AddDate", 3..=3, |it, args| {
        let (then, [years, months, days]) = (time(it, args, 0)?, [1, 2, 3].map(|place| args.integer(place)));
        // As in Go, the 31st of a shorter month is in the next.
        let (months, days) =
            (years?.saturating_mul(12).saturating_add(months?), days?.saturating_add(i64::from(then.day()) - 1));
        let first =
            then.date().first_of_month().checked_add(jiff::Span::new().try_months(months).map_err(out_of_range)?);
        let day = first.and_then(|first| first.checked_add(jiff::Span::new().try_days(days)?));
        made(
            it,
            day.and_then(|day| day.to_datetime(then.time()).to_zoned_datetime(then.time_zone().clone()))
                .map_err(out_of_range)?,
        )
    }),
    ("Truncate", 1..=1, |it, args| {
        let (then, unit) = (time(it, args, 0)?, duration(it, args, 1)?.max(1));
        later(it, &then, -(then.duration_since(&zero()?).as_nanos().rem_euclid(unit.into()) as i64))
    }),
    ("Sub", 1..=1, |it, args| {
        let nanos = between(&time(it, args, 1)?, &time(it, args, 0)?);
        Ok(it.of_kind(string(as_go_prints(nanos)), Kind::Duration(nanos)))
    }),
    ("Before", 1..=1, |it, args| Ok(Value::Bool(time(it, args, 0)? < time(it, args, 1)?))),
    ("After", 1..=1, |it, args| Ok(Value::Bool(time(it, args, 0)? > time(it, args, 1)?))),
    ("Equal", 1..=1, |it, args| Ok(Value::Bool(time(it, args, 0)? == time(it, args, 1)?))),
    ("UTC", 0..=0, |it, args| made(it, time(it, args, 0)?.with_time_zone(TimeZone::UTC))),
    ("Local", 0..=0, |it, args| made(it, time(it, args, 0)?.with_time_zone(TimeZone::UTC))),
    ("Time", 0..=0, |_, args| Ok(args.value(0).clone())),
    ("String", 0..=0, |_, args| args.text(0).map(string)),
    ("IsZero", 0..=0, |it, args| Ok(Value::Bool(time(it, args, 0)? == zero()?))),
    ("Unix", 0..=0, |it, args| number(it, args, |time| time.timestamp().as_second())),
    ("UnixMilli", 0..=0, |it, args| number(it, args, |time| time.timestamp().as_millisecond())),
    ("UnixNano", 0..=0, |it, args| number(it, args, |time| time.timestamp().as_nanosecond() as i64)),
    ("Year", 0..=0, |it, args| number(it, args, |time| time.year().into())),
    ("YearDay", 0..=0, |it, args| number(it, args, |time| time.day_of_year().into())),
    ("Day", 0..=0, |it, args| number(it, args, |time| time.day().into())),
    ("Hour", 0..=0, |it, args| number(it, args, |time| time.hour().into())),
    ("Minute", 0..=0, |it, args| number(it, args, |time| time.minute().into())),
    ("Second", 0..=0, |it, args| number(it, args, |time| time.second().into())),
    ("Month", 0..=0, |it, args| layout::format(&time(it, args, 0)?, "January").map(string)),
    ("Weekday", 0..=0, |it, args| layout::format(&time(it, args, 0)?, "Monday").map(string)),
];

pub const OF_DURATION: &[Function] = &[
    ("Hours", 0..=0, |it, args| Ok(Value::Float(duration(it, args, 0)? as f64 / HOUR as f64))),
    ("Minutes", 0..=0, |it, args| Ok(Value::Float(duration(it, args, 0)? as f64 / (60 * SECOND) as f64))),
    ("Seconds", 0..=0, |it, args| Ok(Value::Float(duration(it, args, 0)? as f64 / SECOND as f64))),
    ("Milliseconds", 0..=0, |it, args| Ok(Value::Int(duration(it, args, 0)? / 1_000_000))),
    ("String", 0..=0, |_, args| args.text(0).map(string)),
];

fn out_of_range(_: jiff::Error) -> String {
    "the time is out of range".to_owned()
}

fn zoned(time: Timestamp) -> ZonedDateTime {
    jiff::Timestamp::from_nanosecond(time.unix_nanos().into()).unwrap_or_default().to_zoned_datetime(TimeZone::UTC)
}

fn zero() -> Result<ZonedDateTime, String> {
    Date::new(1, 1, 1).and_then(|day| day.to_zoned_datetime(TimeZone::UTC)).map_err(out_of_range)
}

pub(super) fn stamp(session: &Session, time: Timestamp) -> Answer {
    made(session, zoned(time))
}

fn made(session: &Session, time: ZonedDateTime) -> Answer {
    let printed = layout::format(&time, "2006-01-02 15:04:05.999999999 -0700 MST")?;
    Ok(session.of_kind(string(printed), Kind::Time(time)))
}

/// An integer is seconds since 1970.
fn time(session: &Session, args: Args<'_>, place: usize) -> Result<ZonedDateTime, String> {
    match (session.kind_of(args.value(place)).as_deref(), args.value(place)) {
        (Some(Kind::Time(time)), _) => Ok(time.clone()),
        (_, Value::Int(seconds)) => {
            Ok(jiff::Timestamp::from_second(*seconds).map_err(out_of_range)?.to_zoned_datetime(TimeZone::UTC))
        }
        _ => Err(args.unfit(place, "a time")),
    }
}

/// In nanoseconds, as an integer is.
fn duration(session: &Session, args: Args<'_>, place: usize) -> Result<i64, String> {
    match (session.kind_of(args.value(place)).as_deref(), args.value(place)) {
        (Some(Kind::Duration(nanos)), _) | (_, Value::Int(nanos)) => Ok(*nanos),
        (_, Value::String(text)) => {
            let (sign, text) = text.strip_prefix('-').map_or((1, text.trim_start_matches('+')), |text| (-1, text));
            let nanos = text.parse::<Span>().ok().and_then(|span| i64::try_from(span.as_nanos()).ok());
            nanos.map(|nanos| sign * nanos).ok_or_else(|| "the text is not a duration such as 1h30m".to_owned())
        }
        _ => Err(args.unfit(place, "a duration")),
    }
}

fn number(session: &Session, args: Args<'_>, part: fn(&ZonedDateTime) -> i64) -> Answer {
    Ok(Value::Int(part(&time(session, args, 0)?)))
}

fn between(earlier: &ZonedDateTime, later: &ZonedDateTime) -> i64 {
    later.duration_since(earlier).as_nanos().clamp(i64::MIN.into(), i64::MAX.into()) as i64
}

fn later(session: &Session, time: &ZonedDateTime, nanos: i64) -> Answer {
    made(session, time.checked_add(SignedDuration::from_nanos(nanos)).map_err(out_of_range)?)
}

fn modify(session: &Session, args: Args<'_>) -> Answer {
    later(session, &time(session, args, 1)?, duration(session, args, 0)?)
}

fn format_in(session: &Session, args: Args<'_>, place: usize, layout: &str, zone: &str) -> Answer {
    let zone = match zone {
        "" | "Local" | "UTC" => TimeZone::UTC,
        name => TimeZoneDatabase::bundled().get(name).map_err(|_| "there is no such time zone")?,
    };
    layout::format(&time(session, args, place)?.with_time_zone(zone), layout).map(string)
}

fn as_go_prints(nanos: i64) -> String {
    let (sign, nanos, second) = (if nanos < 0 { "-" } else { "" }, nanos.unsigned_abs(), SECOND as u64);
    let (hours, minutes) = (nanos / HOUR as u64, nanos / second / 60 % 60);
    let part = |nanos: u64, unit: u64| nanos as f64 / unit as f64;
    match nanos {
        0 => "0s".to_owned(),
        1..1000 => format!("{sign}{nanos}ns"),
        1000..1_000_000 => format!("{sign}{}µs", part(nanos, 1000)),
        1_000_000..1_000_000_000 => format!("{sign}{}ms", part(nanos, 1_000_000)),
        _ if hours > 0 => format!("{sign}{hours}h{minutes}m{}s", part(nanos % (60 * second), second)),
        _ if minutes > 0 => format!("{sign}{minutes}m{}s", part(nanos % (60 * second), second)),
        _ => format!("{sign}{}s", part(nanos, second)),
    }
}
