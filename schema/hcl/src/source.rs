//! Bytes to text, and offsets to lines.

use std::ops::Range;

use crate::{Diagnostic, Diagnostics, Location, Report, Severity};

pub const MAX_SOURCE_BYTES: usize = 1024 * 1024;

/// Bytes of a line kept on either side of a finding, and of the finding itself.
const CONTEXT: usize = 100;

/// A file's text, without a byte order mark and with `\n` ending its lines.
#[derive(Debug, Clone)]
pub struct Source {
    name: String,
    text: String,
}

/// A run of bytes in a [`Source`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

impl From<Range<usize>> for Place {
    fn from(Range { start, end }: Range<usize>) -> Self {
        Self { start, end }
    }
}

impl Source {
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Self, Diagnostics> {
        Self::decode_within(MAX_SOURCE_BYTES, name, bytes)
    }

    /// For a kind of file that has a lower limit.
    pub fn decode_within(most_bytes: usize, name: &str, bytes: &[u8]) -> Result<Self, Diagnostics> {
        let refuse = |problem: &str, help: Option<&str>| {
            let (message, help) = (format!("{name} {problem}"), help.map(str::to_owned));
            Err(Diagnostics(vec![Diagnostic { severity: Severity::Error, message, help, needs: None, location: None }]))
        };
        if bytes.len() > most_bytes {
            // It may be only the start of the file.
            return refuse(&format!("is too large: the limit is {most_bytes} bytes"), None);
        }
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=0x7f, 0, _, 0, ..] | [0, 1..=0x7f, 0, _, ..] = bytes {
            return refuse("is encoded as UTF-16", Some("save it as UTF-8"));
        }
        let lossy = String::from_utf8_lossy(bytes);
        let text = lossy.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
        let source = Self { name: name.to_owned(), text };

        let mut report = Report::new(Some(&source));
        if let (Err(_), Some(at)) = (str::from_utf8(bytes), source.text.find(char::REPLACEMENT_CHARACTER)) {
            report.error(source.letter_at(at), "the file is not valid UTF-8").help("save it as UTF-8");
        } else if let Some(at) = source.text.find('\0') {
            report.error(source.letter_at(at), "the file holds a NUL byte, so it is not text");
        }
        report.finish()?;
        Ok(source)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// No HCL file starts with a bracket.
    pub fn is_json(&self) -> bool {
        self.text.trim_start().starts_with(['{', '['])
    }

    pub(crate) fn slice(&self, place: Place) -> &str {
        self.text.get(place.start..place.end).unwrap_or_default()
    }

    pub(crate) fn letter_at(&self, offset: usize) -> Place {
        let start = self.text.floor_char_boundary(offset);
        Place { start, end: self.text.ceil_char_boundary(start + 1) }
    }

    /// The line that holds `offset`, without its ending.
    pub(crate) fn line_at(&self, offset: usize) -> Place {
        let (before, after) = self.text.split_at(self.text.floor_char_boundary(offset));
        let start = before.rfind('\n').map_or(0, |at| at + 1);
        Place { start, end: before.len() + after.find('\n').unwrap_or(after.len()) }
    }

    pub(crate) fn locate(&self, place: Place) -> Location {
        let text = &self.text;
        let start = text.floor_char_boundary(place.start.min(text.trim_end().len()));
        let line = self.line_at(start);
        let end = text.floor_char_boundary(place.end.clamp(start, line.end.min(start + CONTEXT)));
        let first = text.ceil_char_boundary(start.saturating_sub(CONTEXT).max(line.start));
        let last = text.floor_char_boundary(line.end.min(end + CONTEXT));
        let cut = |shortened| if shortened { "..." } else { "" };
        Location {
            file: self.name.clone(),
            line: text[..start].matches('\n').count() + 1,
            column: text[line.start..start].chars().count() + 1,
            text: text[start..end].to_owned(),
            before: format!("{}{}", cut(first > line.start), &text[first..start]),
            after: format!("{}{}", &text[end..last], cut(last < line.end)),
        }
    }
}
