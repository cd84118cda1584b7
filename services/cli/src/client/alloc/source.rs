//! Reading one output stream of one task through the gateway.

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use drayman_events::wire::LogStream;
use serde::Deserialize;

use crate::client::{
    api::{Api, Outage, Route},
    output::note,
};

/// How far from the end to look first. Each further look goes eight times as far.
const FIRST_WINDOW_BYTES: u64 = 64 * 1024;
const LAST_WINDOW_BYTES: u64 = 32 * 1024 * 1024;
const GLIMPSE_BYTES: u64 = 4 * 1024;

#[derive(Clone, Copy)]
pub struct LogSource<'a> {
    pub api: &'a Api,
    pub alloc: &'a str,
    pub task: &'a str,
    pub stream: LogStream,
}

/// A place in the numbered files that rotation makes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    file: u64,
    offset: u64,
}

pub struct Chunk {
    pub data: Vec<u8>,
    /// Just after the data.
    pub end: Position,
    max_file_bytes: u64,
}

impl Chunk {
    fn start(&self) -> Position {
        Position { offset: self.end.offset.saturating_sub(self.data.len() as u64), ..self.end }
    }

    /// How many bytes lie between `seen` and this chunk.
    fn gap_after(&self, seen: Position) -> u64 {
        let place = |at: Position| at.file.saturating_mul(self.max_file_bytes).saturating_add(at.offset);
        place(self.start()).saturating_sub(place(seen))
    }

    fn drop_through(&mut self, seen: Position) {
        if self.end <= seen {
            self.data.clear();
        } else if self.start() < seen {
            self.data.drain(..(seen.offset - self.start().offset) as usize);
        }
    }
}

impl LogSource<'_> {
    /// As much of the last `count` lines as a few KiB hold.
    pub fn last_lines(&self, count: usize) -> Result<Vec<u8>> {
        let (mut data, _) = self.read_window(GLIMPSE_BYTES)?;
        Ok(data.split_off(start_of_last_lines(&data, count).unwrap_or(0)))
    }

    /// The last `window` bytes, and at most one chunk more if the task is writing.
    fn read_window(&self, window: u64) -> Result<(Vec<u8>, Option<Position>)> {
        let (mut data, mut end) = (Vec::new(), None);
        for chunk in self.open(Some(window), false)? {
            let Some(chunk) = chunk? else { continue };
            data.extend(chunk.data);
            end = Some(chunk.end);
            if data.len() as u64 >= window {
                break;
            }
        }
        Ok((data, end))
    }

    /// The last `count` lines, and where they end unless the log is empty.
    pub fn tail(&self, count: usize) -> Result<(Vec<u8>, Option<Position>)> {
        let mut window = FIRST_WINDOW_BYTES;
        loop {
            let (mut data, end) = self.read_window(window)?;
            match start_of_last_lines(&data, count) {
                Some(start) => return Ok((data.split_off(start), end)),
                None if (data.len() as u64) < window => return Ok((data, end)),
                None if window >= LAST_WINDOW_BYTES => {
                    let (stream, most) = (self.stream.name(), LAST_WINDOW_BYTES >> 20);
                    note(format_args!(
                        "warning: showing only the last {most} MiB of {stream}; for all of it, drop --tail and -n"
                    ));
                    return Ok((data, end));
                }
                None => window = window.saturating_mul(8),
            }
        }
    }

    /// Hands over everything after `seen`. When following, it carries on from there after an interruption.
    pub fn copy(
        &self,
        mut seen: Option<Position>,
        follow: bool,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut outage = Outage::default();
        let mut began = false;
        let mut window = seen.map(|_| FIRST_WINDOW_BYTES);
        loop {
            // The API counts from either end, not from a position: start early enough, and drop what was seen.
            let mut attempt = || -> Result<bool> {
                let mut is_joined = window.is_none();
                for chunk in self.open(window, follow)? {
                    began = true;
                    outage.end();
                    let Some(mut chunk) = chunk? else { continue };
                    if let Some(seen) = seen {
                        if !is_joined && chunk.start() > seen {
                            return Ok(false);
                        }
                        if let gap @ 1.. = chunk.gap_after(seen) {
                            let stream = self.stream.name();
                            note(format_args!("warning: skipped {gap} bytes of {stream} that rotation had deleted"));
                        }
                        chunk.drop_through(seen);
                    }
                    is_joined = true;
                    seen = seen.max(Some(chunk.end));
                    sink(&chunk.data)?;
                }
                Ok(true)
            };
            match attempt() {
                Ok(true) => return Ok(()),
                Ok(false) => window = None,
                Err(error) if follow && began => {
                    outage.bear(error)?;
                    window = seen.map(|_| FIRST_WINDOW_BYTES);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// From so many bytes before the end, or else from the start. An item of `None` is a keep-alive.
    fn open(&self, window: Option<u64>, follow: bool) -> Result<impl Iterator<Item = Result<Option<Chunk>>>> {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "PascalCase")]
        struct Frame {
            data: Option<String>,
            file: String,
            offset: u64,
            max_file_size: u64,
        }

        let route = Route::to(&["client", "fs", "logs", self.alloc])
            .with("task", self.task)
            .with("type", self.stream.name())
            .with("follow", follow)
            .with("origin", if window.is_some() { "end" } else { "start" })
            .with("offset", window.unwrap_or(0));
        let frames = serde_json::Deserializer::from_reader(self.api.open(route)?.body).into_iter::<Frame>();
        Ok(frames.map(|frame| {
            let frame = frame.map_err(|cause| self.api.broke_off(cause))?;
            let Some(data) = frame.data.filter(|data| !data.is_empty()) else { return Ok(None) };
            let file = frame.file.rsplit('.').next().and_then(|number| number.parse().ok());
            let (file, data) =
                file.zip(BASE64_STANDARD.decode(data).ok()).context("the gateway sent a bad log frame")?;
            Ok(Some(Chunk { data, end: Position { file, offset: frame.offset }, max_file_bytes: frame.max_file_size }))
        }))
    }
}

/// `None` if the first of them may begin before `data`.
pub fn start_of_last_lines(data: &[u8], count: usize) -> Option<usize> {
    let Some(skipped) = count.checked_sub(1) else { return Some(data.len()) };
    let unterminated = data.strip_suffix(b"\n").unwrap_or(data);
    let line_ends = unterminated.iter().enumerate().filter(|(_, byte)| **byte == b'\n');
    line_ends.rev().nth(skipped).map(|(at, _)| at + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_line_counts_as_a_line() {
        assert_eq!(
            [0, 1, 2, 3].map(|count| start_of_last_lines(b"a\nb\nc\n", count)),
            [Some(6), Some(4), Some(2), None]
        );
        assert_eq!(start_of_last_lines(b"a\nb\nc", 1), Some(4));
        assert_eq!(start_of_last_lines(b"", 1), None);
    }

    #[test]
    fn resuming_drops_exactly_what_was_seen() {
        let rest = |file, offset| {
            let mut chunk = Chunk { data: b"abcd".to_vec(), end: Position { file: 1, offset: 14 }, max_file_bytes: 20 };
            chunk.drop_through(Position { file, offset });
            String::from_utf8(chunk.data).unwrap()
        };
        assert_eq!([rest(0, 99), rest(1, 10), rest(1, 13), rest(1, 14), rest(2, 0)], ["abcd", "abcd", "d", "", ""]);
    }

    #[test]
    fn only_bytes_that_were_never_read_count_as_a_gap() {
        let chunk = Chunk { data: b"abcd".to_vec(), end: Position { file: 2, offset: 4 }, max_file_bytes: 20 };
        let gaps = [(2, 3), (1, 20), (1, 15), (0, 20)].map(|(file, offset)| chunk.gap_after(Position { file, offset }));
        assert_eq!(gaps, [0, 0, 5, 20]);
    }
}
