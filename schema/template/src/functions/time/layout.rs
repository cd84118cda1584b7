//! Go's layouts, which show how the reference time, Mon Jan 2 15:04:05 MST 2006, is to be written.

use jiff::{
    ZonedDateTime,
    civil::{Date, Time},
    fmt::strtime,
    tz::TimeZone,
};

use crate::meter::Bounded;

const MAX_LAYOUT_BYTES: usize = 1024;

#[derive(Clone, Copy)]
enum Part<'a> {
    Text(&'a str),
    /// As `strftime` names it.
    Field(&'static str),
    ZoneName,
    /// The same, and whether UTC is `Z`.
    Offset(&'static str, bool),
    /// A point or a comma, and zeros or nines.
    Fraction(&'a str),
}

/// Each stands before any that it starts with.
const PARTS: &[(&str, Part<'_>)] = &[
    ("January", Part::Field("%B")),
    ("Jan", Part::Field("%b")),
    ("Monday", Part::Field("%A")),
    ("Mon", Part::Field("%a")),
    ("MST", Part::ZoneName),
    ("Z07:00", Part::Offset("%:z", true)),
    ("Z0700", Part::Offset("%z", true)),
    ("Z07", Part::Offset("%:::z", true)),
    ("-07:00", Part::Offset("%:z", false)),
    ("-0700", Part::Offset("%z", false)),
    ("-07", Part::Offset("%:::z", false)),
    ("2006", Part::Field("%Y")),
    ("002", Part::Field("%j")),
    ("01", Part::Field("%m")),
    ("02", Part::Field("%d")),
    ("03", Part::Field("%I")),
    ("04", Part::Field("%M")),
    ("05", Part::Field("%S")),
    ("06", Part::Field("%y")),
    ("15", Part::Field("%H")),
    ("_2006", Part::Field("_%Y")),
    ("_2", Part::Field("%e")),
    ("1", Part::Field("%-m")),
    ("2", Part::Field("%-d")),
    ("3", Part::Field("%-I")),
    ("4", Part::Field("%-M")),
    ("5", Part::Field("%-S")),
    ("PM", Part::Field("%p")),
    ("pm", Part::Field("%P")),
];

fn parts(mut layout: &str) -> Result<Vec<Part<'_>>, String> {
    if layout.len() > MAX_LAYOUT_BYTES {
        return Err(format!("the layout is longer than {MAX_LAYOUT_BYTES} bytes"));
    }
    let mut parts = Vec::new();
    while let Some(first) = layout.chars().next() {
        let (letter, rest) = layout.split_at(first.len_utf8());
        let digits = &rest[..rest.find(|it: char| !it.is_ascii_digit()).unwrap_or(rest.len())];
        let is_run_of = |digit| !digits.is_empty() && digits.chars().all(|it| it == digit);
        let (written, part) = if matches!(first, '.' | ',') && (is_run_of('0') || is_run_of('9')) {
            (&layout[..=digits.len()], Part::Fraction(&layout[..=digits.len()]))
        } else {
            PARTS.iter().copied().find(|it| layout.starts_with(it.0)).unwrap_or((letter, Part::Text(letter)))
        };
        parts.push(part);
        layout = &layout[written.len()..];
    }
    Ok(parts)
}

pub fn format(time: &ZonedDateTime, layout: &str) -> Result<String, String> {
    let (field, mut text) = (|name| strtime::format(name, time).map_err(|error| error.to_string()), Bounded::default());
    for part in parts(layout)? {
        match part {
            Part::Text(letter) => text.push(letter),
            Part::Offset(_, true) if time.offset().seconds() == 0 => text.push("Z"),
            Part::Field(name) | Part::Offset(name, _) => text.push(&field(name)?),
            Part::ZoneName => text.push(&field(if time.time_zone().iana_name().is_some() { "%Z" } else { "%z" })?),
            Part::Fraction(written) => {
                let digits = format!("{:09}", time.subsec_nanosecond());
                let digits = &digits[..digits.len().min(written.len() - 1)];
                match if written.ends_with('9') { digits.trim_end_matches('0') } else { digits } {
                    "" => Ok(()),
                    digits => text.put(format_args!("{}{digits}", &written[..1])),
                }
            }
        }?;
    }
    Ok(text.0)
}

/// Without an offset it is in UTC, and UTC is the only zone that it knows by name.
pub fn parse(text: &str, layout: &str) -> Result<ZonedDateTime, String> {
    let parts = parts(layout)?;
    let attempt = |utc_as_letter: bool| {
        let piece = |part: &Part<'_>| match *part {
            Part::Text(letter) => letter.replace('%', "%%"),
            // As in Go, seconds may always have a fraction.
            Part::Field(name @ ("%S" | "%-S")) => format!("{name}%.f"),
            Part::Fraction(_) => String::new(),
            Part::Offset(_, true) if utc_as_letter => "Z".to_owned(),
            Part::Field(name) | Part::Offset(name, _) => name.to_owned(),
            Part::ZoneName => if utc_as_letter { "GMT" } else { "UTC" }.to_owned(),
        };
        let read = strtime::parse(parts.iter().map(piece).collect::<String>(), text).ok()?;
        let by_parts = || Date::new(read.year().unwrap_or(0), read.month().unwrap_or(1), read.day().unwrap_or(1));
        let day = read.to_date().or_else(|_| by_parts()).ok()?;
        let clock = if read.hour().is_some() { read.to_time().ok()? } else { Time::midnight() };
        let zone = read.offset().filter(|offset| offset.seconds() != 0).map_or(TimeZone::UTC, TimeZone::fixed);
        day.to_datetime(clock).to_zoned_datetime(zone).ok()
    };
    attempt(false).or_else(|| attempt(true)).ok_or_else(|| "the text does not fit the layout".to_owned())
}
