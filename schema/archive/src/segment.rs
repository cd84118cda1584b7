//! Consecutive records, byte for byte, so that their hash chain can still be checked.

use bytes::Bytes;
use drayman_events::{
    Timestamp,
    record::{Position, Reading, Record},
};

use crate::{
    Coverage, Format, FormatError,
    container::{self, MAX_CHUNK_BYTES, Writer},
};

/// A segment takes no further record once it is this large, before compression.
const TARGET_SEGMENT_BYTES: usize = 4 << 20;

#[derive(Debug, Clone)]
pub struct Segment {
    pub coverage: Coverage,
    /// As they were in the stream.
    pub messages: Vec<Bytes>,
}

impl Segment {
    /// Checks the checksum and the count of records. [`Segment::records`] checks the chain.
    pub fn decode(bytes: &[u8]) -> Result<Self, FormatError> {
        let (coverage, chunks) = container::open(Format::Segment, bytes)?;
        let (mut messages, mut size) = (Vec::new(), 0);
        for chunk in chunks {
            let chunk = Bytes::from(chunk?);
            size += chunk.len();
            if size > MAX_CHUNK_BYTES {
                return Err(FormatError::TooLarge(MAX_CHUNK_BYTES));
            }
            let mut rest = &chunk[..];
            while !rest.is_empty() {
                let message = container::take_sized(&mut rest)?;
                // Otherwise the list could take many times the size of the messages.
                Position::claimed_by(message).ok_or_else(|| FormatError::malformed("a record is too short"))?;
                messages.push(chunk.slice_ref(message));
            }
        }
        let Coverage { after, end, .. } = coverage;
        if end.serial.checked_sub(after.serial) != Some(messages.len() as u64)
            || !messages.last().is_some_and(|last| end.is_after(last))
        {
            return Err(FormatError::malformed("its records are not those that it names"));
        }
        Ok(Self { coverage, messages })
    }

    /// Whether the log that this is part of passes through `position`, here or at either end.
    pub fn passes_through(&self, position: Position) -> bool {
        match position.serial.checked_sub(self.coverage.after.serial) {
            None => false,
            Some(0) => position.hash == self.coverage.after.hash,
            Some(count) => self.messages.get(count as usize - 1).is_some_and(|message| position.is_after(message)),
        }
    }

    /// Each record with its bytes. Stop at the first error.
    pub fn records(&self) -> impl Iterator<Item = Result<(Record, &Bytes), FormatError>> {
        self.records_after(self.coverage.after)
    }

    pub fn records_after(&self, mut position: Position) -> impl Iterator<Item = Result<(Record, &Bytes), FormatError>> {
        self.messages_after(position).map(move |message| {
            let record = Self::read(position, message)?;
            position = record.position;
            if position.serial == self.coverage.end.serial && position != self.coverage.end {
                return Err(FormatError::malformed("its records do not end where it says"));
            }
            Ok((record, message))
        })
    }

    pub fn messages_after(&self, position: Position) -> impl Iterator<Item = &Bytes> {
        self.messages.iter().skip(position.serial.saturating_sub(self.coverage.after.serial) as usize)
    }

    /// Unlike the stream, a segment may hold nothing but the next record.
    pub fn read(position: Position, message: &[u8]) -> Result<Record, FormatError> {
        match position.read(message)? {
            Reading::Next(record) => Ok(record),
            Reading::Junk | Reading::Repeat => Err(FormatError::DamagedRecord(position.serial + 1)),
        }
    }
}

#[derive(Debug)]
pub struct SegmentWriter {
    writer: Writer,
    after: Position,
    end: Position,
    times: Option<(Timestamp, Timestamp)>,
    bytes: usize,
}

impl SegmentWriter {
    pub fn new(after: Position) -> Self {
        Self { writer: Writer::default(), after, end: after, times: None, bytes: 0 }
    }

    /// `record` is what `message` was read as, and follows the last one.
    pub fn push(&mut self, record: &Record, message: &[u8]) {
        self.writer.push(|out| container::put_sized(out, message));
        self.bytes += message.len();
        self.end = record.position;
        for entry in &record.entries {
            let (first, last) = self.times.unwrap_or((entry.time, entry.time));
            self.times = Some((first.min(entry.time), last.max(entry.time)));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.bytes == 0
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= TARGET_SEGMENT_BYTES
    }

    pub fn first_time(&self) -> Option<Timestamp> {
        self.times.map(|(first, _)| first)
    }

    /// It must not be empty.
    pub fn seal(self) -> Vec<u8> {
        let (first_time, last_time) = self.times.unwrap_or_default();
        self.writer.seal(Format::Segment, &Coverage { after: self.after, end: self.end, first_time, last_time })
    }
}
