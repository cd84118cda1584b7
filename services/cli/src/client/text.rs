//! Values as people read them.

use std::fmt::Display;

use drayman_events::{AllocId, Span, Timestamp};
pub use drayman_story::counted;
use jiff::tz::TimeZone;
use unicode_width::UnicodeWidthStr;

use super::output::Style;

/// Escapes whatever could move the cursor, break a line or reorder the text.
pub fn escaped(text: impl Display) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.to_string().chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.into() }).collect()
}

/// Such as `a, b and 3 more`.
pub fn some_of(names: &[impl AsRef<str>], most: usize) -> String {
    let shown = names.iter().take(most).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > most { format!("{shown} and {} more", names.len() - most) } else { shown }
}

pub fn indented(lines: &str) -> String {
    format!("  {}", lines.replace('\n', "\n  "))
}

/// `text: why`, or the text alone if no reason was given.
pub fn with_reason(text: impl Display, why: &str) -> String {
    if why.is_empty() { text.to_string() } else { format!("{text}: {why}") }
}

/// Stands in for the figures that a node did not give.
pub fn not_measured(error: anyhow::Error) -> String {
    escaped(format!("Not measured: {error:#}"))
}

/// Such as `deadline 1h, system jobs stay`. A deadline of zero forces the drain.
pub fn drain_terms(deadline: Option<Span>, start_first: bool, ignore_system: bool) -> String {
    let deadline = match deadline {
        None => "no deadline".to_owned(),
        Some(Span::ZERO) => "forced".to_owned(),
        Some(span) => format!("deadline {}", rough(span)),
    };
    let order = if start_first { ", replacements start first" } else { "" };
    format!("{deadline}{order}{}", if ignore_system { ", system jobs stay" } else { "" })
}

pub fn now() -> Timestamp {
    Timestamp::from_unix_nanos(jiff::Timestamp::now().as_nanosecond().try_into().unwrap_or(i64::MAX))
}

/// In the local time zone.
pub fn clock(time: Timestamp, format: &str) -> String {
    jiff::Timestamp::from_nanosecond(time.unix_nanos().into()).map_or_else(
        |_| time.to_string(),
        |time| time.to_zoned_datetime(TimeZone::system()).strftime(format).to_string(),
    )
}

/// Its two largest units at most.
pub fn rough(span: Span) -> String {
    let millis = span.as_nanos() / 1_000_000;
    let seconds = millis / 1000;
    let ((large, unit), (small, small_unit)) = match seconds {
        0 if millis > 0 => return format!("{millis}ms"),
        0..60 => return format!("{seconds}s"),
        60..3600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
        3600..86400 => ((seconds / 3600, 'h'), (seconds / 60 % 60, 'm')),
        _ => ((seconds / 86400, 'd'), (seconds / 3600 % 24, 'h')),
    };
    if small == 0 { format!("{large}{unit}") } else { format!("{large}{unit}{small}{small_unit}") }
}

/// Such as `3m2s ago` or `in 30s`.
pub fn relative(time: Timestamp, now: Timestamp) -> String {
    let whole = |span: Span| rough(Span::from_secs(span.as_nanos().saturating_add(500_000_000) / 1_000_000_000));
    if time > now { format!("in {}", whole(time.since(now))) } else { format!("{} ago", whole(now.since(time))) }
}

impl Style {
    pub fn id(self, id: &str) -> String {
        id.chars().take(if self.verbose { usize::MAX } else { 8 }).collect()
    }

    /// A sentence from the gateway, with its allocation IDs as the tables show them.
    pub fn prose(self, text: &str) -> String {
        let word = |word: &str| if word.parse::<AllocId>().is_ok() { self.id(word) } else { word.to_owned() };
        text.split(' ').map(word).collect::<Vec<_>>().join(" ")
    }

    pub fn time(self, unix_nanos: i64, now: Timestamp) -> String {
        let time = Timestamp::from_unix_nanos(unix_nanos);
        if self.verbose { clock(time, "%Y-%m-%dT%H:%M:%S%.3f%:z") } else { relative(time, now) }
    }
}

/// Rows of escaped cells in aligned columns.
pub fn columns<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(escaped)).collect();
    let widths: [usize; N] = std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| cell.clone() + &" ".repeat(width - cell.width() + 2));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Just `none` if there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>, none: &str) -> String {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() { none.to_owned() } else { columns([header.map(str::to_owned)].into_iter().chain(rows)) }
}

/// `Name = value` lines, without those that have no value.
pub fn fields<'a>(pairs: impl IntoIterator<Item = (&'a str, String)>) -> String {
    let pairs = pairs.into_iter().filter(|(_, value)| !value.is_empty());
    columns(pairs.map(|(name, value)| [name.to_owned(), format!("= {value}")]))
}

/// Titled parts with a blank line between them, without those that are empty.
pub fn sections(parts: impl IntoIterator<Item = (impl Display, String)>) -> String {
    let parts = parts.into_iter().filter(|(_, body)| !body.is_empty());
    let parts = parts.map(|(title, body)| format!("{}\n{body}", escaped(title)).trim_start_matches('\n').to_owned());
    parts.collect::<Vec<_>>().join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_the_cells_hold() {
        let rows = [["日本語", "wide"], ["a\x1b[2J\n", "escaped"], ["e\u{301}", ""]].map(|row| row.map(String::from));
        let expected = "Name          Kind\n日本語        wide\na\\u{1b}[2J\\n  escaped\ne\u{301}";
        assert_eq!(table(["Name", "Kind"], rows, "none"), expected);
    }

    #[test]
    fn times_are_told_in_two_units_either_side_of_now() {
        let at = |seconds: i64| relative(Timestamp::from_unix_nanos(seconds * 1_000_000_000), Timestamp::default());
        assert_eq!(
            [0, -59, -61, -7201, -90_000, 30].map(at),
            ["0s ago", "59s ago", "1m1s ago", "2h ago", "1d1h ago", "in 30s"]
        );
    }
}
