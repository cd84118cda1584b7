//! What every archived object is wrapped in: magic, version, coverage, compressed chunks and a checksum.

use drayman_events::{Timestamp, record::Position};
use serde::{Deserialize, Serialize};

use crate::FormatError;

const VERSION: u16 = 1;
const COMPRESSION_LEVEL: i32 = 3;
/// A chunk takes no further item once it is this large.
const TARGET_CHUNK_BYTES: usize = 1 << 20;
/// Bounds what a length in damaged input can make a decoder allocate.
pub(crate) const MAX_CHUNK_BYTES: usize = 32 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Snapshot,
    Segment,
    Audit,
}

impl Format {
    const fn magic(self) -> &'static [u8; 4] {
        match self {
            Self::Snapshot => b"DRYS",
            Self::Segment => b"DRYR",
            Self::Audit => b"DRYA",
        }
    }

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::Snapshot => "a snapshot",
            Self::Segment => "a segment",
            Self::Audit => "a list of audit events",
        }
    }
}

/// The stretch of the log that an object stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub after: Position,
    pub end: Position,
    /// The earliest and latest times in it.
    pub first_time: Timestamp,
    pub last_time: Timestamp,
}

impl Coverage {
    /// Checks the object's kind, version and checksum, and decompresses nothing.
    pub fn of(format: Format, bytes: &[u8]) -> Result<Self, FormatError> {
        Ok(open(format, bytes)?.0)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Writer {
    chunks: Vec<u8>,
    open_chunk: Vec<u8>,
}

impl Writer {
    /// An item is never split between chunks.
    pub fn push(&mut self, write_item: impl FnOnce(&mut Vec<u8>)) {
        write_item(&mut self.open_chunk);
        if self.open_chunk.len() >= TARGET_CHUNK_BYTES {
            self.close_chunk();
        }
    }

    fn close_chunk(&mut self) {
        let compressed = zstd::bulk::compress(&self.open_chunk, COMPRESSION_LEVEL).expect("any bytes compress");
        self.chunks.extend((self.open_chunk.len() as u32).to_be_bytes());
        put_sized(&mut self.chunks, &compressed);
        self.open_chunk.clear();
    }

    pub fn seal(mut self, format: Format, coverage: &Coverage) -> Vec<u8> {
        if !self.open_chunk.is_empty() {
            self.close_chunk();
        }
        let mut out = [&format.magic()[..], &VERSION.to_be_bytes()].concat();
        put_sized(&mut out, &serde_json::to_vec(coverage).expect("it has a JSON form"));
        out.append(&mut self.chunks);
        let checksum = blake3::hash(&out);
        out.extend(checksum.as_bytes());
        out
    }
}

/// Decompresses one chunk at a time.
pub(crate) struct Chunks<'a>(&'a [u8]);

pub(crate) fn open(format: Format, bytes: &[u8]) -> Result<(Coverage, Chunks<'_>), FormatError> {
    let rest = bytes.strip_prefix(format.magic()).ok_or(FormatError::NotA(format))?;
    let (rest, checksum) = rest.split_last_chunk::<32>().ok_or(FormatError::Checksum)?;
    if blake3::hash(&bytes[..bytes.len() - checksum.len()]) != *checksum {
        return Err(FormatError::Checksum);
    }
    let (version, mut rest) = rest.split_first_chunk().ok_or_else(cut_short)?;
    match u16::from_be_bytes(*version) {
        VERSION => Ok((serde_json::from_slice(take_sized(&mut rest)?).map_err(FormatError::malformed)?, Chunks(rest))),
        other => Err(FormatError::UnknownVersion(other)),
    }
}

impl Chunks<'_> {
    fn take(&mut self) -> Result<Vec<u8>, FormatError> {
        let length = take_length(&mut self.0)?;
        if length > MAX_CHUNK_BYTES {
            return Err(FormatError::TooLarge(MAX_CHUNK_BYTES));
        }
        zstd::bulk::decompress(take_sized(&mut self.0)?, length).map_err(FormatError::malformed)
    }
}

impl Iterator for Chunks<'_> {
    type Item = Result<Vec<u8>, FormatError>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.0.is_empty()).then(|| self.take().inspect_err(|_| self.0 = &[]))
    }
}

pub(crate) fn put_sized(out: &mut Vec<u8>, item: &[u8]) {
    out.extend((item.len() as u32).to_be_bytes());
    out.extend_from_slice(item);
}

pub(crate) fn take_sized<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], FormatError> {
    let length = take_length(input)?;
    input.split_off(..length).ok_or_else(cut_short)
}

fn take_length(input: &mut &[u8]) -> Result<usize, FormatError> {
    let (length, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
    *input = rest;
    Ok(u32::from_be_bytes(*length) as usize)
}

fn cut_short() -> FormatError {
    FormatError::malformed("a length runs past the end")
}
