//! What a source may give: a list within the limits, or the reason why there is none.

use std::collections::BTreeSet;

pub const MAX_NAMES: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;
/// One event may drop a whole list and add another, and must fit a record.
const MAX_LIST_BYTES: usize = 360 * 1024;
/// Of a file, a command's output or etcd's answer.
pub const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailureKind {
    /// The file, the server or the program is not to be had.
    Unavailable,
    TimedOut,
    /// The source answered with an error.
    Failed,
    Malformed,
    TooLarge,
}

impl FailureKind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Unavailable => "unavailable",
            Self::TimedOut => "timed_out",
            Self::Failed => "failed",
            Self::Malformed => "malformed",
            Self::TooLarge => "too_large",
        }
    }

    pub(crate) fn because(self, reason: impl Into<String>) -> FetchError {
        FetchError { kind: self, reason: reason.into() }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{reason}")]
pub struct FetchError {
    pub kind: FailureKind,
    pub reason: String,
}

/// Nodes' names or IDs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listing(BTreeSet<String>);

impl Listing {
    pub fn new(names: impl IntoIterator<Item = String>) -> Result<Self, FetchError> {
        let (mut listed, mut bytes) = (BTreeSet::new(), 0);
        for name in names {
            if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
                let start: String = name.chars().take(40).collect();
                let rule = format!("a name has 1 to {MAX_NAME_BYTES} bytes and no control character");
                return Err(FailureKind::Malformed.because(format!("{start:?} cannot be a node's name: {rule}")));
            }
            let length = name.len();
            bytes += if listed.insert(name) { length } else { 0 };
            if listed.len() > MAX_NAMES || bytes > MAX_LIST_BYTES {
                let limits = format!("{MAX_NAMES} names or {} KiB", MAX_LIST_BYTES / 1024);
                return Err(FailureKind::TooLarge.because(format!("the list has more than {limits}")));
            }
        }
        Ok(Self(listed))
    }

    /// Reads a JSON list of strings, or else one name a line with `#` comments.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, FetchError> {
        if bytes.len() > MAX_ANSWER_BYTES {
            return Err(FailureKind::TooLarge.because(format!("the text is over {} MiB", MAX_ANSWER_BYTES >> 20)));
        }
        let malformed = |reason| FailureKind::Malformed.because(reason);
        let text = str::from_utf8(bytes).map_err(|error| malformed(format!("the text is not UTF-8: {error}")))?;
        let text = text.trim_start_matches('\u{feff}');
        if text.trim_start().starts_with(['[', '{']) {
            let names = serde_json::from_str::<Vec<String>>(text);
            return Self::new(names.map_err(|error| malformed(format!("not a JSON list of strings: {error}")))?);
        }
        Self::new(text.lines().map(without_comment).filter(|name| !name.is_empty()).map(str::to_owned))
    }

    pub(crate) fn names(&self) -> &BTreeSet<String> {
        &self.0
    }
}

/// A `#` within a word is part of the name.
fn without_comment(line: &str) -> &str {
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    line[..line.match_indices('#').map(|(at, _)| at).find(starts_word).unwrap_or(line.len())].trim()
}
