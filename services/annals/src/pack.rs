//! A file of compressed, checksummed chunks. It only grows, and never changes once it has its footer.

use std::{cell::RefCell, fs::File, io, os::unix::fs::FileExt, sync::Arc};

use drayman_events::codec;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use zstd::bulk::{Compressor, Decompressor};

const COMPRESSION_LEVEL: i32 = 1;

/// Where a chunk is in its file.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Place {
    offset: u64,
    stored_bytes: usize,
    pub plain_bytes: usize,
}

/// All that is needed to open a finished file, and to know that it is whole.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Label {
    pub number: u64,
    hash: [u8; 32],
    pub footer: Place,
}

/// It stays open, so a reader can finish with a file that has been deleted.
#[derive(Debug, Clone)]
pub struct Pack(Arc<File>);

pub fn damaged(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

impl Pack {
    pub fn verified(file: File, label: Label) -> io::Result<Self> {
        if blake3::Hasher::new().update_reader(&file)?.finalize() != label.hash {
            return Err(damaged(format!("file {} is damaged", label.number)));
        }
        Ok(Self(file.into()))
    }

    pub fn read(&self, place: Place) -> io::Result<Vec<u8>> {
        thread_local! {
            // Making one takes longer than reading a small chunk.
            static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
        }
        let mut stored = vec![0; place.stored_bytes];
        self.0.read_exact_at(&mut stored, place.offset)?;
        DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress(&stored, place.plain_bytes))
    }

    pub fn value<T: DeserializeOwned>(&self, place: Place) -> io::Result<T> {
        codec::decode(&self.read(place)?).map_err(damaged)
    }
}

pub struct PackWriter {
    pub pack: Pack,
    number: u64,
    length: u64,
    hasher: blake3::Hasher,
    compressor: Compressor<'static>,
}

impl PackWriter {
    pub fn new(number: u64, file: File) -> io::Result<Self> {
        let mut compressor = Compressor::new(COMPRESSION_LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self { pack: Pack(file.into()), number, length: 0, hasher: blake3::Hasher::new(), compressor })
    }

    pub fn write(&mut self, plain: &[u8]) -> io::Result<Place> {
        let (stored, offset) = (self.compressor.compress(plain)?, self.length);
        self.pack.0.write_all_at(&stored, offset)?;
        self.hasher.update(&stored);
        self.length += stored.len() as u64;
        Ok(Place { offset, stored_bytes: stored.len(), plain_bytes: plain.len() })
    }

    /// Nothing is synced: a file that a power cut has torn fails its hash, and is only a cache.
    pub fn finish(mut self, footer: &impl Serialize) -> io::Result<Label> {
        let footer = self.write(&codec::encode(footer))?;
        Ok(Label { number: self.number, hash: self.hasher.finalize().into(), footer })
    }
}

/// Writes a value that the reader can step over, knowing only its `heading`.
pub fn put_row(out: &mut Vec<u8>, heading: &impl Serialize, body: &[u8]) {
    codec::put(out, &(heading, body.len()));
    out.extend_from_slice(body);
}

pub fn take_row<'a, H: DeserializeOwned>(input: &mut &'a [u8]) -> io::Result<(H, &'a [u8])> {
    let (heading, length) = codec::take(input).map_err(damaged)?;
    Ok((heading, input.split_off(..length).ok_or_else(|| damaged("a row runs past its chunk"))?))
}
