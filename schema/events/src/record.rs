//! A record is one message in the stream: an envelope that never changes, around the entries of whole commands.
//!
//! Each record names the hash of the one before, so a [`Position`] stands for the whole log up to it.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{
    Actor, Cause, ClusterId, Epoch, Incarnation, Index, Logged, Origin, Refused, Timestamp,
    codec::{self, DecodeError},
};

const MAGIC: &[u8; 4] = b"DRYM";
const FORMAT_VERSION: u16 = 1;
const HEADER_BYTES: usize = 4 + 2 + 16 + 16 + 8 + 8 + 8 + 32;
const USUAL_ENTRY_BYTES: usize = 120;
const MOST_EVENTS_RESERVED: u64 = 1024;

/// A record takes no further command once it is this large.
pub const TARGET_RECORD_BYTES: usize = 64 * 1024;
/// The most that one command may add. With the target, it stays under nats-server's default 1 MiB.
pub const MAX_ENTRY_BYTES: usize = 896 * 1024;

pub type Hash = [u8; 32];
/// Most commands make one event, which is kept in place.
pub type Events = SmallVec<[Logged; 1]>;

/// A point in one cluster's log, just after a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub cluster: ClusterId,
    pub incarnation: Incarnation,
    /// How many records there are so far.
    pub serial: u64,
    /// The last event so far.
    pub index: Index,
    pub hash: Hash,
}

/// What became of one command.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Entry {
    pub time: Timestamp,
    pub actor: Actor,
    pub origin: Origin,
    pub refused: Option<Refused>,
    /// Empty if the command was refused or changed nothing.
    pub events: Events,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub writer: Epoch,
    pub entries: Vec<Entry>,
    pub position: Position,
}

/// What a message in the stream turned out to be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Reading {
    Next(Record),
    /// Not an intact record of this cluster.
    Junk,
    /// A record from before the reader's position.
    Repeat,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChainError {
    #[error("record {found} follows record {last}: the records between them are missing or damaged")]
    Gap { last: u64, found: u64 },
    #[error("record {0} does not continue the record before it: the log has been replaced or altered")]
    Diverged(u64),
    #[error("record {serial} cannot be read: {error}")]
    Unreadable { serial: u64, error: DecodeError },
}

impl ChainError {
    /// Whether the record is sound, and only needs a newer build.
    pub fn needs_upgrade(&self) -> bool {
        matches!(self, Self::Unreadable { error, .. } if !matches!(error, DecodeError::Malformed(_)))
    }
}

struct Envelope<'a> {
    version: u16,
    cluster: ClusterId,
    incarnation: Incarnation,
    writer: Epoch,
    serial: u64,
    first_index: Index,
    previous: Hash,
    body: &'a [u8],
    hash: Hash,
}

impl<'a> Envelope<'a> {
    fn open(message: &'a [u8]) -> Option<Self> {
        let (content, hash) = message.split_last_chunk::<32>()?;
        (content.starts_with(MAGIC) && blake3::hash(content) == *hash).then(|| Self::unchecked(message))?
    }

    fn unchecked(message: &'a [u8]) -> Option<Self> {
        fn field<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
            let (field, after) = rest.split_first_chunk()?;
            *rest = after;
            Some(*field)
        }
        let (content, hash) = message.split_last_chunk::<32>()?;
        let rest = &mut content.get(MAGIC.len()..)?;
        Some(Self {
            version: u16::from_be_bytes(field(rest)?),
            cluster: u128::from_be_bytes(field(rest)?).into(),
            incarnation: u128::from_be_bytes(field(rest)?).into(),
            writer: Epoch(u64::from_be_bytes(field(rest)?)),
            serial: u64::from_be_bytes(field(rest)?),
            first_index: Index(u64::from_be_bytes(field(rest)?)),
            previous: field(rest)?,
            body: rest,
            hash: *hash,
        })
    }

    fn entries(&self, index: &mut Index) -> Result<Vec<Entry>, DecodeError> {
        if self.version != FORMAT_VERSION {
            return Err(DecodeError::UnknownVersion(self.version));
        }
        let (mut rest, mut entries) = (self.body, Vec::with_capacity(self.body.len() / USUAL_ENTRY_BYTES));
        while !rest.is_empty() {
            Entry::take(&mut rest, index, &mut entries)?;
        }
        Ok(entries)
    }
}

impl Position {
    /// Before the first record.
    pub fn start(cluster: ClusterId) -> Self {
        Self { cluster, incarnation: cluster.as_u128().into(), serial: 0, index: Index::ZERO, hash: [0; 32] }
    }

    /// The position that `message` says it follows. It may be damaged, or no record at all.
    pub fn claimed_by(message: &[u8]) -> Option<Self> {
        let Envelope { cluster, incarnation, serial, first_index, previous: hash, .. } = Envelope::unchecked(message)?;
        let (serial, index) = (serial.saturating_sub(1), Index(first_index.0.saturating_sub(1)));
        Some(Self { cluster, incarnation, serial, index, hash })
    }

    /// Whether `message` is the record that led to this position.
    pub fn is_after(&self, message: &[u8]) -> bool {
        Envelope::open(message).is_some_and(|envelope| envelope.hash == self.hash)
    }

    /// Judges the message that a reader at this position gets next.
    pub fn read(&self, message: &[u8]) -> Result<Reading, ChainError> {
        let Some(envelope) = Envelope::open(message).filter(|envelope| envelope.cluster == self.cluster) else {
            return Ok(Reading::Junk);
        };
        let Envelope { serial, incarnation, hash, writer, .. } = envelope;
        if serial <= self.serial {
            return Ok(Reading::Repeat);
        }
        if serial - self.serial > 1 {
            return Err(ChainError::Gap { last: self.serial, found: serial });
        }
        if envelope.previous != self.hash || envelope.first_index != self.index.next() {
            return Err(ChainError::Diverged(serial));
        }
        let mut index = self.index;
        let entries = envelope.entries(&mut index).map_err(|error| ChainError::Unreadable { serial, error })?;
        let position = Self { cluster: self.cluster, incarnation, serial, index, hash };
        Ok(Reading::Next(Record { writer, entries, position }))
    }
}

impl Entry {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = codec::encode(&(self.time, &self.actor, self.origin, &self.refused, self.events.len() as u64));
        for logged in &self.events {
            let cause = match logged.cause {
                Cause::Request(_) => Index::ZERO,
                Cause::Event(index) => index,
            };
            codec::put(&mut out, &cause);
            codec::put_event(&mut out, &logged.event);
        }
        out
    }

    /// Fills the entry where it is to stay, since it is large to move.
    fn take(input: &mut &[u8], index: &mut Index, entries: &mut Vec<Self>) -> Result<(), DecodeError> {
        let (time, actor, origin, refused, count): (_, Actor, _, _, u64) = codec::take(input)?;
        let Self { actor, events, .. } = entries.push_mut(Self { time, actor, origin, refused, events: Events::new() });
        // Damaged input may claim any count.
        events.reserve_exact(count.min(MOST_EVENTS_RESERVED) as usize);
        for _ in 0..count {
            let cause = match codec::take(input)? {
                Index::ZERO => Cause::Request(origin),
                index => Cause::Event(index),
            };
            *index = index.next();
            events.push(Logged { index: *index, time, actor: actor.clone(), cause, event: codec::take_event(input)? });
        }
        Ok(())
    }
}

impl Record {
    pub fn events(&self) -> impl Iterator<Item = &Logged> {
        self.entries.iter().flat_map(|entry| &entry.events)
    }
}

/// Builds the record that follows a position.
#[derive(Debug)]
pub struct RecordWriter {
    bytes: Vec<u8>,
    after: Position,
    events: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("its events take {0} bytes, and the limit is {MAX_ENTRY_BYTES}")]
pub struct EntryTooLarge(usize);

impl RecordWriter {
    pub fn new(after: Position, writer: Epoch) -> Self {
        let mut bytes = Vec::with_capacity(1024);
        bytes.extend(MAGIC);
        bytes.extend(FORMAT_VERSION.to_be_bytes());
        bytes.extend(after.cluster.as_u128().to_be_bytes());
        bytes.extend(after.incarnation.as_u128().to_be_bytes());
        bytes.extend(writer.0.to_be_bytes());
        bytes.extend((after.serial + 1).to_be_bytes());
        bytes.extend(after.index.next().0.to_be_bytes());
        bytes.extend(after.hash);
        Self { bytes, after, events: 0 }
    }

    pub fn is_full(&self) -> bool {
        self.bytes.len() >= HEADER_BYTES + TARGET_RECORD_BYTES
    }

    pub fn push(&mut self, entry: &Entry) -> Result<(), EntryTooLarge> {
        let encoded = entry.encode();
        if encoded.len() > MAX_ENTRY_BYTES {
            return Err(EntryTooLarge(encoded.len()));
        }
        self.bytes.extend(encoded);
        self.events += entry.events.len() as u64;
        Ok(())
    }

    /// The message to append, and the position after it.
    pub fn seal(mut self) -> (Vec<u8>, Position) {
        let hash = *blake3::hash(&self.bytes).as_bytes();
        self.bytes.extend(hash);
        let (serial, index) = (self.after.serial + 1, Index(self.after.index.0 + self.events));
        (self.bytes, Position { serial, index, hash, ..self.after })
    }
}
