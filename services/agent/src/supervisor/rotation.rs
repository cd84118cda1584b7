//! Writes a stream of a task's output to numbered files, and deletes the oldest.

use std::{
    fs::File,
    io::{self, Write},
};

use drayman_events::wire::LogStream;

use super::contract::LogSpec;
use crate::layout::LogFiles;

#[derive(Debug)]
pub struct RotatingLog {
    spec: LogSpec,
    stream: LogStream,
    /// With the room that it has left.
    file: Option<(File, u64)>,
}

impl RotatingLog {
    /// Goes on where the task's last run left off.
    pub fn open(spec: LogSpec, stream: LogStream) -> Self {
        let mut log = Self { spec, stream, file: None };
        log.file = log.file_with_room().ok();
        log
    }

    /// What cannot be written is dropped: a full disk must not hold the task up.
    pub fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let Some((mut file, room)) = self.file.take().or_else(|| self.file_with_room().ok()) else { return };
            let (now, later) = bytes.split_at(bytes.len().min(room.try_into().unwrap_or(usize::MAX)));
            if file.write_all(now).is_err() {
                return;
            }
            self.file = Some((file, room - now.len() as u64)).filter(|(_, room)| *room > 0);
            bytes = later;
        }
    }

    fn file_with_room(&self) -> io::Result<(File, u64)> {
        let files = LogFiles::open(&self.spec.alloc_dir, &self.spec.task, self.stream)?;
        let numbers = files.numbers()?;
        let mut number = numbers.last().copied().unwrap_or(0);
        let open = |number| -> io::Result<_> {
            let file = files.append_to(number)?;
            let room = self.spec.max_file_bytes.saturating_sub(file.metadata()?.len());
            if room == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok((file, room)) }
        };
        let opened = open(number).or_else(|error| {
            if !numbers.contains(&number) {
                return Err(error);
            }
            number = number.saturating_add(1);
            open(number)
        })?;
        numbers.into_iter().filter(|old| number - old >= self.spec.max_files).for_each(|old| files.remove(old));
        Ok(opened)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn rotation_keeps_the_newest_files_and_goes_on_after_a_restart() {
        let folder = tempfile::tempdir().unwrap();
        let logs = folder.path().join("alloc/logs");
        fs::create_dir_all(&logs).unwrap();
        let spec = LogSpec { alloc_dir: folder.path().into(), task: "t".into(), max_files: 2, max_file_bytes: 4 };
        RotatingLog::open(spec.clone(), LogStream::Stdout).write(b"0123456789");
        RotatingLog::open(spec, LogStream::Stdout).write(b"abc");
        let read = |number| fs::read_to_string(logs.join(format!("t.stdout.{number}"))).ok();
        assert_eq!([0, 1, 2, 3].map(read), [None, None, Some("89ab".to_owned()), Some("c".to_owned())]);
    }

    #[test]
    fn output_that_cannot_be_written_is_dropped_and_later_output_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let spec = LogSpec { alloc_dir: folder.path().into(), task: "t".into(), max_files: 2, max_file_bytes: 40 };
        let mut log = RotatingLog::open(spec, LogStream::Stderr);
        log.write(b"lost");
        fs::create_dir_all(folder.path().join("alloc/logs")).unwrap();
        log.write(b"kept");
        assert_eq!(fs::read(folder.path().join("alloc/logs/t.stderr.0")).unwrap(), b"kept");
    }
}
