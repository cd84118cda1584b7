//! Reads a stream's rotated files as one.

use std::{io, os::unix::fs::FileExt};

use drayman_events::wire::{LogChunk, LogCursor};

use super::MAX_CHUNK_BYTES;
use crate::layout::LogFiles;

/// The answer while the stream has no file.
pub fn nothing(from: LogCursor) -> LogChunk {
    let (file, offset) = match from {
        LogCursor::At { file, offset } => (file, offset),
        LogCursor::AfterStart(_) | LogCursor::BeforeEnd(_) => (0, 0),
    };
    LogChunk { data: Vec::new(), file, offset, end: (file, offset), at_end: true, finished: false }
}

/// A chunk comes from one file. If rotation has deleted the place asked for, reading goes on at the oldest one kept.
pub fn read(files: &LogFiles, from: LogCursor) -> io::Result<LogChunk> {
    // Listed before any is measured, so every file but the last is complete.
    let numbers = files.numbers()?;
    let (first, start) = locate(files, &numbers, from)?;
    let mut chunk = nothing(LogCursor::At { file: first, offset: start });
    for &number in numbers.iter().filter(|number| **number >= first) {
        let is_last = numbers.last() == Some(&number);
        let Some(file) = files.read(number)? else { continue };
        let length = file.metadata()?.len();
        // Beyond the end, the file has been cut short since it was last read.
        let offset = if number == first && start <= length { start } else { 0 };
        let mut data = vec![0; (length - offset).min(MAX_CHUNK_BYTES) as usize];
        let count = file.read_at(&mut data, offset)?;
        data.truncate(count);
        let offset = offset + count as u64;
        chunk = LogChunk {
            data,
            file: number,
            offset,
            end: (number, length),
            at_end: count == 0 || (is_last && offset == length),
            finished: false,
        };
        if count > 0 {
            break;
        }
    }
    if let Some(&last) = numbers.last().filter(|last| **last > chunk.file) {
        chunk.end = (last, length_of(files, last)?);
    }
    Ok(chunk)
}

fn length_of(files: &LogFiles, number: u64) -> io::Result<u64> {
    files.read(number)?.map_or(Ok(0), |file| file.metadata().map(|metadata| metadata.len()))
}

fn locate(files: &LogFiles, numbers: &[u64], from: LogCursor) -> io::Result<(u64, u64)> {
    let lengths = || -> io::Result<Vec<(u64, u64)>> {
        numbers.iter().map(|&number| length_of(files, number).map(|length| (number, length))).collect()
    };
    let (lengths, mut skip) = match from {
        LogCursor::At { file, offset } => return Ok((file, offset)),
        LogCursor::AfterStart(skip) => (lengths()?, skip),
        LogCursor::BeforeEnd(keep) => {
            let lengths = lengths()?;
            let total = lengths.iter().fold(0u64, |total, (_, length)| total.saturating_add(*length));
            (lengths, total.saturating_sub(keep))
        }
    };
    for &(number, length) in &lengths {
        if skip < length {
            return Ok((number, skip));
        }
        skip -= length;
    }
    Ok(lengths.last().copied().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink, path::PathBuf};

    use drayman_events::wire::LogStream;
    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    fn folder_with(files: &[(&str, &[u8])]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let logs = folder.path().join("alloc/logs");
        fs::create_dir_all(&logs).unwrap();
        files.iter().for_each(|(name, content)| fs::write(logs.join(name), content).unwrap());
        (folder, logs)
    }

    fn read_all(folder: &tempfile::TempDir, mut from: LogCursor) -> String {
        let files = LogFiles::open(folder.path(), "t", LogStream::Stdout).unwrap();
        let mut all = Vec::new();
        loop {
            let chunk = read(&files, from).unwrap();
            assert!(chunk.data.len() as u64 <= MAX_CHUNK_BYTES);
            all.extend(chunk.data);
            from = LogCursor::At { file: chunk.file, offset: chunk.offset };
            if chunk.at_end {
                return String::from_utf8(all).unwrap();
            }
        }
    }

    #[test]
    fn every_cursor_reads_across_rotated_files() {
        let (folder, _) = folder_with(&[
            ("t.stdout.9", b"abc"),
            ("t.stdout.10", b"def"),
            ("t.stdout.11", b""),
            ("t.stderr.9", b"no"),
        ]);
        let cases = [
            (LogCursor::AfterStart(0), "abcdef"),
            (LogCursor::AfterStart(4), "ef"),
            (LogCursor::AfterStart(u64::MAX), ""),
            (LogCursor::BeforeEnd(4), "cdef"),
            (LogCursor::BeforeEnd(0), ""),
            (LogCursor::BeforeEnd(u64::MAX), "abcdef"),
            (LogCursor::At { file: 9, offset: 3 }, "def"),
            (LogCursor::At { file: 2, offset: 1 }, "abcdef"),
            (LogCursor::At { file: u64::MAX, offset: u64::MAX }, ""),
        ];
        cases.into_iter().for_each(|(from, expected)| assert_eq!(read_all(&folder, from), expected, "{from:?}"));
    }

    #[test]
    fn a_large_file_comes_in_bounded_chunks() {
        let (folder, _) = folder_with(&[("t.stdout.0", &vec![b'x'; 600_000])]);
        assert_eq!(read_all(&folder, LogCursor::AfterStart(0)).len(), 600_000);
    }

    #[test]
    fn nothing_is_read_through_a_link_or_from_a_pipe_or_outside_the_log_directory() {
        let (folder, logs) = folder_with(&[("t.stdout.2", b"log"), ("../t.stdout.0", b"secret")]);
        symlink("../t.stdout.0", logs.join("t.stdout.0")).unwrap();
        mkfifoat(CWD, logs.join("t.stdout.1"), Mode::RWXU).unwrap();
        fs::hard_link(logs.join("../t.stdout.0"), logs.join("t.stdout.3")).unwrap();
        assert_eq!(read_all(&folder, LogCursor::AfterStart(0)), "log");
        assert!(LogFiles::open(folder.path(), "../t", LogStream::Stdout).is_err());

        fs::remove_dir_all(&logs).unwrap();
        symlink(".", &logs).unwrap();
        assert!(LogFiles::open(folder.path(), "t", LogStream::Stdout).is_err());
    }

    #[test]
    fn a_chunk_says_where_the_stream_ends() {
        let (folder, _) = folder_with(&[("t.stdout.0", b"abc"), ("t.stdout.1", &vec![b'x'; 600_000])]);
        let files = LogFiles::open(folder.path(), "t", LogStream::Stdout).unwrap();
        assert_eq!([0, 4].map(|skip| read(&files, LogCursor::AfterStart(skip)).unwrap().end), [(1, 600_000); 2]);
    }
}
