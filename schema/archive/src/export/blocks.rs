//! The outer layer of an export: compressed blocks, each with a hash that covers the whole file up to it.

use std::io::{self, Read, Write};

use drayman_events::record::Hash;

use super::ExportError;

const MAGIC: &[u8; 4] = b"DRYX";
const VERSION: u16 = 1;
/// Bounds what a damaged length can make a reader allocate.
const MAX_BLOCK_BYTES: usize = 32 << 20;
const COMPRESSION_LEVEL: i32 = 3;

/// In the order in which they come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Base = 1,
    Entities = 2,
    Audit = 3,
    Records = 4,
    End = 5,
}

impl Kind {
    const ALL: [Self; 5] = [Self::Base, Self::Entities, Self::Audit, Self::Records, Self::End];
}

fn chained(previous: &Hash, header: &[u8], body: &[u8]) -> Hash {
    blake3::Hasher::new().update(previous).update(header).update(body).finalize().into()
}

#[derive(Debug)]
pub(super) struct BlockWriter<W> {
    pub out: W,
    hash: Hash,
}

impl<W: Write> BlockWriter<W> {
    pub fn start(mut out: W) -> io::Result<Self> {
        let preamble = [&MAGIC[..], &VERSION.to_be_bytes()].concat();
        out.write_all(&preamble)?;
        Ok(Self { out, hash: blake3::hash(&preamble).into() })
    }

    pub fn write(&mut self, kind: Kind, content: &[u8]) -> io::Result<()> {
        let body = zstd::bulk::compress(content, COMPRESSION_LEVEL)?;
        if content.len().max(body.len()) > MAX_BLOCK_BYTES {
            return Err(io::Error::other(format!("an item of {} bytes is too large to export", content.len())));
        }
        let lengths = [body.len(), content.len()].map(|length| (length as u32).to_be_bytes());
        let header = [&[kind as u8][..], lengths.as_flattened()].concat();
        self.hash = chained(&self.hash, &header, &body);
        [&header[..], &body, &self.hash].into_iter().try_for_each(|part| self.out.write_all(part))
    }
}

#[derive(Debug)]
pub(super) struct BlockReader<R> {
    input: R,
    hash: Hash,
    /// Where the last block began, and where the next begins.
    pub began: u64,
    pub offset: u64,
}

impl<R: Read> BlockReader<R> {
    pub fn start(input: R) -> Result<Self, ExportError> {
        let mut reader = Self { input, hash: [0; 32], began: 0, offset: 0 };
        let preamble = reader.up_to(MAGIC.len() + 2)?;
        if preamble.is_empty() || !preamble.iter().zip(MAGIC).all(|(found, wanted)| found == wanted) {
            return Err(ExportError::NoExport);
        }
        let &[_, _, _, _, high, low] = &preamble[..] else { return Err(ExportError::CutShort(reader.offset)) };
        match u16::from_be_bytes([high, low]) {
            VERSION => Ok(Self { hash: blake3::hash(&preamble).into(), ..reader }),
            other => Err(ExportError::UnknownVersion(other)),
        }
    }

    pub fn next(&mut self) -> Result<(Kind, Vec<u8>), ExportError> {
        self.began = self.offset;
        let header = self.exactly(9)?;
        let length = |at: usize| header[at..at + 4].iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
        let (stored, plain) = (length(1), length(5));
        let kind = Kind::ALL.into_iter().find(|kind| *kind as u8 == header[0]);
        let kind = kind.ok_or_else(|| self.damaged("has no header"))?;
        if stored.max(plain) > MAX_BLOCK_BYTES {
            return Err(self.damaged(format!("is damaged, or larger than the limit of {MAX_BLOCK_BYTES} bytes")));
        }
        let body = self.exactly(stored)?;
        self.hash = chained(&self.hash, &header, &body);
        if self.exactly(32)? != self.hash {
            return Err(self.damaged("does not match its checksum"));
        }
        let content = zstd::bulk::decompress(&body, plain);
        Ok((kind, content.map_err(|error| self.damaged(format!("cannot be decompressed: {error}")))?))
    }

    pub fn expect_end(&mut self) -> Result<(), ExportError> {
        let end = self.offset;
        if self.up_to(1)?.is_empty() { Ok(()) } else { Err(ExportError::Trailing(end)) }
    }

    pub fn damaged(&self, problem: impl Into<String>) -> ExportError {
        ExportError::Damaged { offset: self.began, problem: problem.into() }
    }

    fn up_to(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.offset += self.input.by_ref().take(length as u64).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }

    fn exactly(&mut self, length: usize) -> Result<Vec<u8>, ExportError> {
        Some(self.up_to(length)?).filter(|bytes| bytes.len() == length).ok_or(ExportError::CutShort(self.offset))
    }
}
