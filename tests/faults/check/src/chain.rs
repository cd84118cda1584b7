//! Verifies an export and the records in it, as docs/backup.md and docs/formats.md describe them.
//!
//! A record's entries are not decoded. But text stands in them as it is, so their marks can be found and compared with
//! those of the events that a gateway has made of them.

use std::collections::BTreeSet;

use crate::{Event, journal::Mark};

const EXPORT_PREAMBLE: &[u8] = b"DRYX\0\x01";
const RECORDS_BLOCK: u8 = 4;
const LAST_BLOCK: u8 = 5;

/// A record. Its hash covers every record before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Head {
    pub serial: u64,
    hash: [u8; 32],
}

struct Record<'a> {
    head: Head,
    /// The cluster and the incarnation.
    log: &'a [u8],
    epoch: u64,
    first_index: u64,
    previous: &'a [u8],
    entries: &'a [u8],
}

fn take<'a>(input: &mut &'a [u8], length: usize) -> Result<&'a [u8], String> {
    input.split_off(..length).ok_or_else(|| "the export is cut short".to_owned())
}

fn number(input: &mut &[u8], bytes: usize) -> Result<u64, String> {
    Ok(take(input, bytes)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

/// The contents of the blocks of records, one after the other.
fn unpack(mut export: &[u8]) -> Result<Vec<u8>, String> {
    if take(&mut export, EXPORT_PREAMBLE.len())? != EXPORT_PREAMBLE {
        return Err("the export is none of version 1".to_owned());
    }
    let (mut hash, mut records) = (blake3::hash(EXPORT_PREAMBLE), Vec::new());
    loop {
        let block = export;
        let (kind, stored, plain) = (take(&mut export, 1)?[0], number(&mut export, 4)?, number(&mut export, 4)?);
        let body = take(&mut export, stored as usize)?;
        hash = blake3::Hasher::new().update(hash.as_bytes()).update(&block[..block.len() - export.len()]).finalize();
        if take(&mut export, 32)? != hash.as_bytes() {
            return Err("a block of the export does not match its hash".to_owned());
        }
        match kind {
            RECORDS_BLOCK => {
                records.extend(zstd::bulk::decompress(body, plain as usize).map_err(|error| error.to_string())?)
            }
            LAST_BLOCK => return Ok(records),
            _ => {}
        }
    }
}

impl<'a> Record<'a> {
    fn open(mut message: &'a [u8]) -> Result<Self, String> {
        let length = message.len().saturating_sub(32);
        let mut content = take(&mut message, length)?;
        let hash = *blake3::hash(content).as_bytes();
        let rest = &mut content;
        let (magic, _version, log) = (take(rest, 4)?, take(rest, 2)?, take(rest, 32)?);
        let (epoch, serial, first_index) = (number(rest, 8)?, number(rest, 8)?, number(rest, 8)?);
        if magic != b"DRYM" || message != hash {
            return Err(format!("record {serial} does not match its checksum"));
        }
        Ok(Self { head: Head { serial, hash }, log, epoch, first_index, previous: take(rest, 32)?, entries: rest })
    }

    fn follows(&self, before: Option<&Self>) -> bool {
        let Some(before) = before else { return (self.head.serial, self.first_index) == (1, 1) };
        (self.log, self.head.serial, self.previous) == (before.log, before.head.serial + 1, &before.head.hash[..])
            && self.epoch >= before.epoch
            && self.first_index >= before.first_index
    }
}

/// Gives the last record.
pub(crate) fn check(export: &[u8], earlier: Option<Head>, events: &[Event]) -> Result<Head, String> {
    let unpacked = unpack(export)?;
    let (mut rest, mut records) = (&unpacked[..], Vec::new());
    while !rest.is_empty() {
        let length = number(&mut rest, 4)?;
        let record = Record::open(take(&mut rest, length as usize)?)?;
        if !record.follows(records.last()) {
            return Err(format!("record {} does not continue the one before it", record.head.serial));
        }
        records.push(record);
    }
    let last = records.last().ok_or("the export holds no record")?;
    if let Some(earlier) = earlier.filter(|earlier| records.iter().all(|record| record.head != *earlier)) {
        return Err(format!("the log up to record {} is no longer what it was", earlier.serial));
    }
    for (record, next) in records.iter().zip(records.iter().skip(1).map(Some).chain([None])) {
        let place = |record: &Record| events.partition_point(|event| event.index < record.first_index);
        let told = &events[place(record)..next.map_or(events.len(), place).max(place(record))];
        let told: BTreeSet<_> = told.iter().filter_map(Event::mark).collect();
        let stored: BTreeSet<_> = Mark::all_in(record.entries).collect();
        // The events may go on beyond the export.
        if !(stored == told || (next.is_none() && stored.is_subset(&told))) {
            return Err(format!("record {} holds {stored:?}, but its events hold {told:?}", record.head.serial));
        }
    }
    Ok(last.head)
}
