//! What clients asked for, and what they were told.

use std::{fmt, str::FromStr, time::Duration};

use serde::Serialize;

/// Text that one write alone carries, as a job's metadata, a drain's reason or a metadata value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Mark(pub u32);

impl Mark {
    const PREFIX: &str = "mark-";
    const DIGITS: usize = 8;

    /// Every mark that is spelt out in `bytes`.
    pub(crate) fn all_in(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let candidates = bytes.windows(Self::PREFIX.len() + Self::DIGITS);
        let candidates = candidates.filter(|text| text[0] == Self::PREFIX.as_bytes()[0]);
        candidates.filter_map(|text| str::from_utf8(text).ok()?.parse().ok())
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{:0digits$}", Self::PREFIX, self.0, digits = Self::DIGITS)
    }
}

impl FromStr for Mark {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        text.strip_prefix(Self::PREFIX).and_then(|number| number.parse().ok()).map(Self).ok_or(())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum Write {
    /// A new job, or a new version of one.
    Submit {
        job: String,
    },
    /// It alone has no place for its mark. The answer names its evaluation instead.
    Stop {
        job: String,
    },
    Drain {
        node: String,
    },
    /// Cancels any drain, and makes the node eligible.
    Reopen {
        node: String,
    },
    Meta {
        node: String,
        set: Vec<String>,
        unset: Vec<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub enum Outcome {
    /// It had taken effect at `index`.
    Acknowledged {
        index: u64,
        eval: Option<String>,
    },
    Refused(String),
    /// No answer, or one that leaves it open. It may take effect at any later time, but once.
    Unknown(String),
    /// No connection was made.
    Unsent,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Entry {
    pub mark: Mark,
    pub write: Write,
    pub outcome: Outcome,
    /// On one monotonic clock.
    pub began: Duration,
    pub ended: Duration,
}
