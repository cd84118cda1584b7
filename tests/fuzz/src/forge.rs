//! Writes the stored formats from their description in the docs, so that they can hold what no writer would put there.

use drayman_archive::{Coverage, Format};

pub const EXPORT_PREAMBLE: &[u8] = b"DRYX\0\x01";
pub const BLOCK_HEADER_BYTES: usize = 9;
pub const BASE: u8 = 1;
pub const ENTITIES: u8 = 2;
pub const AUDIT: u8 = 3;
pub const RECORDS: u8 = 4;
pub const END: u8 = 5;

pub fn sized(item: &[u8]) -> Vec<u8> {
    [&(item.len() as u32).to_be_bytes(), item].concat()
}

pub fn compressed(content: &[u8]) -> Vec<u8> {
    zstd::bulk::compress(content, 1).unwrap()
}

/// A zstd frame that compresses nothing, so that a change to one of its bytes is a change to the content.
pub(crate) fn stored(content: &[u8]) -> Vec<u8> {
    const BLOCK_BYTES: usize = 128 * 1024;
    let mut frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 0x38];
    for block in content.chunks(BLOCK_BYTES) {
        frame.extend(&((block.len() as u32) << 3).to_le_bytes()[..3]);
        frame.extend(block);
    }
    frame.extend([1, 0, 0]);
    frame
}

/// Puts right the last 32 bytes of a record or an object.
pub fn with_checksum(bytes: &[u8]) -> Vec<u8> {
    let content = &bytes[..bytes.len().saturating_sub(32)];
    [content, blake3::hash(content).as_bytes()].concat()
}

/// Each chunk is the length that it claims, and its frame.
pub fn object(format: Format, coverage: &Coverage, chunks: &[(usize, Vec<u8>)]) -> Vec<u8> {
    let start = match format {
        Format::Snapshot => b"DRYS\0\x01",
        Format::Segment => b"DRYR\0\x01",
        Format::Audit => b"DRYA\0\x01",
    };
    any_object(start, &serde_json::to_vec(coverage).unwrap(), chunks)
}

pub(crate) fn any_object(magic_and_version: &[u8], coverage: &[u8], chunks: &[(usize, Vec<u8>)]) -> Vec<u8> {
    let chunks = chunks.iter().map(|(length, frame)| [&(*length as u32).to_be_bytes()[..], &sized(frame)].concat());
    with_checksum(&[magic_and_version, &sized(coverage), &chunks.collect::<Vec<_>>().concat(), &[0; 32]].concat())
}

/// Each block is its kind, the length that it claims, and its frame.
pub fn export(blocks: &[(u8, usize, Vec<u8>)]) -> Vec<u8> {
    let blocks = blocks.iter().map(|(kind, length, frame)| {
        let lengths = [frame.len(), *length].map(|length| (length as u32).to_be_bytes());
        [&[*kind], lengths.as_flattened(), frame, &[0; 32]].concat()
    });
    with_hashes(&[EXPORT_PREAMBLE, &blocks.collect::<Vec<_>>().concat()].concat())
}

/// The header and frame of each whole block of an export, without the hash that follows.
pub(crate) fn blocks_of(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut rest = file.get(EXPORT_PREAMBLE.len()..).unwrap_or_default();
    std::iter::from_fn(move || {
        let length = BLOCK_HEADER_BYTES + u32::from_be_bytes(*rest.get(1..)?.first_chunk()?) as usize;
        Some(&rest.split_off(..length + 32)?[..length])
    })
}

/// Puts right the hash of each block of an export.
pub(crate) fn with_hashes(file: &[u8]) -> Vec<u8> {
    let mut mended = file[..EXPORT_PREAMBLE.len().min(file.len())].to_vec();
    let mut hash = blake3::hash(&mended);
    for block in blocks_of(file) {
        hash = blake3::hash(&[hash.as_bytes(), block].concat());
        mended.extend([block, hash.as_bytes()].concat());
    }
    [&mended, &file[mended.len()..]].concat()
}
