//! The time, in UTC.

use drayman_events::Timestamp;

use super::{Function, string};

pub const ALL: &[Function] = &[("timestamp", 0..=1, |it, args| {
    Ok(string(match if args.0.is_empty() { "2006-01-02T15:04:05Z07:00" } else { args.text(0)? } {
        "unix" => (it.world.now.unix_nanos() / 1_000_000_000).to_string(),
        layout => format(it.world.now, layout),
    }))
})];

/// The parts of Go's reference time, each before any that it starts with.
const PARTS: &[(&str, &str)] = &[
    ("January", "%B"),
    ("Jan", "%b"),
    ("Monday", "%A"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("Z07:00", "Z"),
    ("Z0700", "Z"),
    ("-07:00", "+00:00"),
    ("-0700", "+0000"),
    ("05.000000000", "%S.%9f"),
    ("05.000000", "%S.%6f"),
    ("05.000", "%S.%3f"),
    ("05.999999999", "%S%.f"),
    ("2006", "%Y"),
    ("002", "%j"),
    ("01", "%m"),
    ("02", "%d"),
    ("03", "%I"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
    ("15", "%H"),
    ("_2006", "_%Y"),
    ("_2", "%e"),
    ("1", "%-m"),
    ("2", "%-d"),
    ("3", "%-I"),
    ("4", "%-M"),
    ("5", "%-S"),
    ("PM", "%p"),
    ("pm", "%P"),
    ("%", "%%"),
];

fn format(time: Timestamp, mut layout: &str) -> String {
    let mut pattern = String::new();
    while let Some(first) = layout.chars().next() {
        let letter = &layout[..first.len_utf8()];
        let (part, meaning) = PARTS.iter().copied().find(|it| layout.starts_with(it.0)).unwrap_or((letter, letter));
        pattern.push_str(meaning);
        layout = &layout[part.len()..];
    }
    let time = jiff::Timestamp::from_nanosecond(time.unix_nanos().into());
    time.and_then(|time| jiff::fmt::strtime::format(&pattern, time)).unwrap_or_default()
}

pub(super) fn as_go_prints(time: Timestamp) -> String {
    format(time, "2006-01-02 15:04:05.999999999 -0700 MST")
}
