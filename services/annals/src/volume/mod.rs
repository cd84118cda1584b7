//! A stretch of events in one file: blocks of them, and then the postings that lead to them.
//!
//! It can be read while it is being written. Its last block and its postings are then in memory.

mod select;
mod writer;

use std::{
    collections::BTreeMap,
    io,
    sync::{PoisonError, RwLock, RwLockReadGuard},
};

use drayman_events::{Index, Logged, NodeId, Timestamp, codec};
use serde::{Deserialize, Serialize};

pub use self::writer::VolumeWriter;
use crate::{
    keys::{Key, Keys, Ordinal, Page, Postings},
    pack::{Label, Pack, Place, damaged, take_row},
};

/// The last name that each node was given.
pub type Names = BTreeMap<NodeId, String>;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Block {
    first_ordinal: Ordinal,
    first: Index,
    last: Index,
    /// Not always the last event's, since clocks step back.
    latest: Timestamp,
    /// `None` while it is the tail.
    place: Option<Place>,
}

#[derive(Serialize, Deserialize)]
struct Footer {
    blocks: Vec<Block>,
    pages: Vec<Page>,
    names: Place,
}

#[derive(Debug)]
struct Contents {
    blocks: Vec<Block>,
    tail: Vec<u8>,
    postings: Postings,
    /// With the place of the names.
    sealed: Option<(Label, Place)>,
}

#[derive(Debug)]
pub struct Volume {
    pack: Pack,
    contents: RwLock<Contents>,
}

impl Volume {
    pub fn open(pack: Pack, label: Label) -> io::Result<Self> {
        let Footer { blocks, pages, names } = pack.value(label.footer)?;
        let (postings, sealed) = (Postings::Sealed(pages), Some((label, names)));
        Ok(Self { pack, contents: Contents { blocks, tail: Vec::new(), postings, sealed }.into() })
    }

    fn contents(&self) -> RwLockReadGuard<'_, Contents> {
        self.contents.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` until it is sealed.
    pub fn label(&self) -> Option<Label> {
        self.contents().sealed.map(|(label, _)| label)
    }

    /// Empty until it is sealed.
    pub fn names(&self) -> io::Result<Names> {
        self.contents().sealed.map_or(Ok(Names::new()), |(_, names)| self.pack.value(names))
    }

    /// Of its first and last event.
    pub fn indexes(&self) -> Option<(Index, Index)> {
        let contents = self.contents();
        Some((contents.blocks.first()?.first, contents.blocks.last()?.last))
    }

    /// What its events take before compression, which is also a measure of the time to replay them.
    pub fn plain_bytes(&self) -> usize {
        self.contents().blocks.iter().filter_map(|block| block.place).map(|place| place.plain_bytes).sum()
    }

    pub fn present(&self, keys: &Keys, limit: usize) -> io::Result<Vec<Key>> {
        self.contents().postings.present(&self.pack, keys, limit)
    }

    pub fn first_after(&self, time: Timestamp) -> io::Result<Option<Index>> {
        let Some(number) = self.contents().blocks.iter().position(|block| block.latest > time) else { return Ok(None) };
        Ok(self.read(number, |_, _| true)?.iter().find(|logged| logged.time > time).map(|logged| logged.index))
    }

    /// Decodes only the events of that block that are `wanted`.
    fn read(&self, number: usize, mut wanted: impl FnMut(Ordinal, Index) -> bool) -> io::Result<Vec<Logged>> {
        let contents = self.contents();
        let block = contents.blocks[number];
        let bytes = block.place.map_or_else(|| Ok(contents.tail.clone()), |place| self.pack.read(place))?;
        drop(contents);
        let (mut rest, mut ordinal, mut events) = (bytes.as_slice(), block.first_ordinal, Vec::new());
        while !rest.is_empty() {
            let (after_first, mut body): (u64, _) = take_row(&mut rest)?;
            let index = Index(block.first.0 + after_first);
            if wanted(ordinal, index) {
                let (time, actor, cause) = codec::take(&mut body).map_err(damaged)?;
                let event = codec::take_event(&mut body).map_err(damaged)?;
                events.push(Logged { index, time, actor, cause, event });
            }
            ordinal += 1;
        }
        Ok(events)
    }
}
