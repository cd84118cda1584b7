//! Writes each of the engine's log entries once, however often it is read.
//!
//! A bookmark pairs an entry with the length that the log files had after it. Whatever they have gained since was
//! written by an agent that then died, so that much of what follows the entry is skipped. The bookmark can therefore
//! be old, and need not be written together with the logs.

use std::{fs, io, path::PathBuf};

use drayman_events::{Timestamp, wire::LogStream};
use serde::{Deserialize, Serialize};

use crate::{
    layout::LogFiles,
    supervisor::{contract::LogSpec, rotation::RotatingLog},
};

const STREAMS: [LogStream; 2] = [LogStream::Stdout, LogStream::Stderr];
/// An engine cuts a long line into entries of this size, which share their time.
const PIECE_BYTES: usize = 16 * 1024;
/// Keeps the bookmark among the entries that the engine still has.
const BYTES_PER_BOOKMARK: usize = 256 * 1024;
/// The two streams' entries are stored nearly in the order of their times.
const DISORDER_SECONDS: i64 = 2;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Destination {
    files: LogSpec,
    /// Of each stream, before this run.
    lengths: [u64; 2],
}

impl Destination {
    pub fn new(files: LogSpec) -> Self {
        Self { lengths: STREAMS.map(|stream| length(&files, stream)), files }
    }
}

/// Of all that was ever written, since a file is full before the next begins.
fn length(spec: &LogSpec, stream: LogStream) -> u64 {
    let measure = || -> io::Result<u64> {
        let files = LogFiles::open(&spec.alloc_dir, &spec.task, stream)?;
        let last = files.numbers()?.pop().unwrap_or(0);
        let bytes = files.read(last)?.map(|file| file.metadata()).transpose()?.map_or(0, |file| file.len());
        Ok(last.saturating_mul(spec.max_file_bytes).saturating_add(bytes))
    };
    measure().unwrap_or(0)
}

/// An entry of one stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Place {
    nanos: i64,
    /// Among the entries of that time, from 1.
    number: u64,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Mark {
    last: Place,
    in_mid_line: bool,
    length: u64,
}

struct Stream {
    log: RotatingLog,
    mark: Mark,
    /// The last entry of the present reading.
    read: Place,
    /// Whether this reading has passed the mark. From then on, times are not compared: clocks can go back.
    is_past_mark: bool,
    bytes_to_skip: u64,
    unwritten: Vec<u8>,
}

pub struct Sink {
    files: LogSpec,
    streams: [Stream; 2],
    bookmark: PathBuf,
    bytes_since_bookmark: usize,
}

impl Sink {
    pub fn resume(Destination { files, lengths }: Destination, bookmark: PathBuf) -> Self {
        let saved = fs::read(&bookmark).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let marks: [Mark; 2] = saved.unwrap_or(lengths.map(|length| Mark { length, ..Mark::default() }));
        let streams = [0, 1].map(|index| Stream {
            bytes_to_skip: length(&files, STREAMS[index]).saturating_sub(marks[index].length),
            log: RotatingLog::open(files.clone(), STREAMS[index]),
            mark: marks[index],
            read: Place::default(),
            is_past_mark: false,
            unwritten: Vec::new(),
        });
        Self { files, streams, bookmark, bytes_since_bookmark: 0 }
    }

    /// Begins a new reading. Gives the Unix time from which it must start.
    pub fn rewind(&mut self) -> i32 {
        self.streams.iter_mut().for_each(|stream| (stream.read, stream.is_past_mark) = (Place::default(), false));
        let marks = || self.streams.iter().map(|stream| stream.mark);
        let latest = marks().map(|mark| mark.last.nanos).max().unwrap_or(0);
        let nanos = marks().filter(|mark| mark.in_mid_line).map(|mark| mark.last.nanos).fold(latest, i64::min);
        (nanos / 1_000_000_000 - DISORDER_SECONDS).max(0).try_into().unwrap_or(0)
    }

    /// `None` unless the entry is a time, a space and some text.
    pub fn take(&mut self, which: LogStream, entry: &[u8]) -> Option<()> {
        let space = entry.iter().position(|byte| *byte == b' ')?;
        let nanos = str::from_utf8(&entry[..space]).ok()?.parse::<Timestamp>().ok()?.unix_nanos();
        let (text, stream) = (&entry[space + 1..], &mut self.streams[usize::from(which == LogStream::Stderr)]);
        stream.read = Place { nanos, number: if nanos == stream.read.nanos { stream.read.number + 1 } else { 1 } };
        stream.is_past_mark |= stream.read > stream.mark.last;
        if !stream.is_past_mark {
            return Some(());
        }
        // Docker 20.10 leaves the newline off the last piece of a long line.
        let is_cut = !text.ends_with(b"\n");
        let lacks_newline = is_cut && stream.mark.in_mid_line && text.len() < PIECE_BYTES;
        for part in [text, if lacks_newline { b"\n" } else { b"" }] {
            let skipped = part.len().min(stream.bytes_to_skip.try_into().unwrap_or(usize::MAX));
            stream.bytes_to_skip -= skipped as u64;
            stream.unwritten.extend_from_slice(&part[skipped..]);
        }
        (stream.mark.last, stream.mark.in_mid_line) = (stream.read, is_cut && !lacks_newline);
        self.bytes_since_bookmark += entry.len();
        Some(())
    }

    pub fn flush(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.log.write(&std::mem::take(&mut stream.unwritten)));
        if self.bytes_since_bookmark < BYTES_PER_BOOKMARK {
            return;
        }
        self.bytes_since_bookmark = 0;
        let marks = [0, 1].map(|index| {
            let Stream { mark, bytes_to_skip, .. } = self.streams[index];
            Mark { length: length(&self.files, STREAMS[index]).saturating_sub(bytes_to_skip), ..mark }
        });
        // On a full disk the old one stays, and is as true as before.
        let draft = self.bookmark.with_extension("new");
        let save = || fs::write(&draft, serde_json::to_vec(&marks)?).and_then(|()| fs::rename(&draft, &self.bookmark));
        _ = save();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_label_and_the_bookmark_of_the_first_release_can_be_read() {
        let folder = tempfile::tempdir().unwrap();
        let label = serde_json::json!({
            "files": {"alloc_dir": folder.path(), "task": "t", "max_files": 1, "max_file_bytes": 100},
            "lengths": [0, 0],
        });
        let mark = r#"{"last":{"nanos":7,"number":2},"in_mid_line":true,"length":5}"#;
        fs::write(folder.path().join("bookmark"), format!("[{mark},{mark}]")).unwrap();
        let sink = Sink::resume(serde_json::from_value(label).unwrap(), folder.path().join("bookmark"));
        let Mark { last, in_mid_line, length, .. } = sink.streams[1].mark;
        assert_eq!((last, in_mid_line, length), (Place { nanos: 7, number: 2 }, true, 5));
    }

    #[test]
    fn output_is_written_once_wherever_the_agent_dies() {
        let piece = "x".repeat(PIECE_BYTES);
        let long_line = std::iter::repeat_n((2, &*piece), 20).chain([(2, "end")]);
        let entries: Vec<_> = [(1, "a\n"), (1, "a\n")].into_iter().chain(long_line).chain([(3, "tail")]).collect();
        for deaths_at in 0..entries.len() {
            let folder = tempfile::tempdir().unwrap();
            let logs = folder.path().join("alloc/logs");
            fs::create_dir_all(&logs).unwrap();
            fs::write(logs.join("t.stdout.0"), "earlier run\n").unwrap();
            let files =
                LogSpec { alloc_dir: folder.path().into(), task: "t".into(), max_files: 9, max_file_bytes: 100_000 };
            let destination = Destination::new(files);
            for count in [deaths_at, deaths_at / 2, entries.len()] {
                let mut sink = Sink::resume(destination.clone(), folder.path().join("bookmark"));
                for reading in [count / 2, count] {
                    sink.rewind();
                    for (second, text) in &entries[..reading] {
                        let entry = format!("2030-01-01T00:00:0{second}.000000000Z {text}");
                        sink.take(LogStream::Stdout, entry.as_bytes()).unwrap();
                        sink.flush();
                    }
                }
            }
            let read = |number| fs::read_to_string(logs.join(format!("t.stdout.{number}"))).unwrap_or_default();
            let written: String = (0..9).map(read).collect();
            assert!(written == format!("earlier run\na\na\n{}end\ntail", piece.repeat(20)), "{deaths_at}");
        }
    }
}
