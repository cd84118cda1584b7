use std::{io::Read, ops::Range};

use drayman_events::{
    Index, Logged,
    codec::{self, DecodeError},
    record::{Position, Reading, Record},
};
use drayman_state::{Entity, Scope, State};

use super::{
    ExportError,
    blocks::{BlockReader, Kind},
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Item {
    /// An audit event from before the base. All of these come before the first record.
    Audit(Logged),
    /// With the bytes that the stream held.
    Record(Record, Vec<u8>),
}

/// Gives only items that have been verified. The file is known to be whole once the items end without an error.
#[derive(Debug)]
pub struct ExportReader<R> {
    blocks: BlockReader<R>,
    kind: Kind,
    content: Vec<u8>,
    taken: usize,
    position: Position,
    audited: Index,
    is_over: bool,
}

impl<R: Read> ExportReader<R> {
    /// Gives the state at the base too, where a replay starts.
    pub fn open(input: R) -> Result<(Self, State), ExportError> {
        let mut blocks = BlockReader::start(input)?;
        let (kind, content) = blocks.next()?;
        let position = codec::decode(&content).ok().filter(|_| kind == Kind::Base);
        let position: Position = position.ok_or_else(|| blocks.damaged("names no base"))?;
        let taken = content.len();
        let mut reader = Self { blocks, kind, content, taken, position, audited: Index::ZERO, is_over: false };
        let mut places = 0..;
        let entities = std::iter::from_fn(|| reader.entity(places.next() == Some(0)).transpose());
        let state = crate::entities::state_of(Scope::Everything, entities)?;
        crate::level::unknown_level_of(&state).map_or(Ok(()), |level| Err(ExportError::UnknownLevel(level)))?;
        if state.index() != position.index {
            return Err(reader.blocks.damaged("follows a state that is not the base's"));
        }
        Ok((reader, state))
    }

    /// After the last record given, or the base.
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn bytes_read(&self) -> u64 {
        self.blocks.offset
    }

    /// The kind of the next item.
    fn upcoming(&mut self) -> Result<Kind, ExportError> {
        while self.taken == self.content.len() && self.kind != Kind::End {
            let (kind, content) = self.blocks.next()?;
            if kind < self.kind || kind == Kind::Base {
                return Err(self.blocks.damaged("is out of order"));
            }
            (self.kind, self.content, self.taken) = (kind, content, 0);
        }
        Ok(self.kind)
    }

    fn next_item(&mut self) -> Result<Range<usize>, ExportError> {
        let length = self.content[self.taken..].first_chunk().map(|length| u32::from_be_bytes(*length) as usize);
        let item = length.map(|length| self.taken + 4..self.taken + 4 + length);
        let item = item.filter(|item| item.end <= self.content.len());
        let item = item.ok_or_else(|| self.blocks.damaged("ends within an item"))?;
        self.taken = item.end;
        Ok(item)
    }

    fn read(&mut self) -> Result<Option<Item>, ExportError> {
        match self.upcoming()? {
            Kind::Audit => self.audit().map(Some),
            Kind::Records => self.record().map(Some),
            Kind::End if codec::decode(&self.content) == Ok(self.position) => self.blocks.expect_end().map(|()| None),
            Kind::End => Err(self.blocks.damaged(format!("does not follow record {}", self.position.serial))),
            Kind::Base | Kind::Entities => Err(self.blocks.damaged("is out of order")),
        }
    }

    fn entity(&mut self, is_first: bool) -> Result<Option<Entity>, ExportError> {
        if self.upcoming()? != Kind::Entities {
            return Ok(None);
        }
        let item = self.next_item()?;
        let json = &self.content[item];
        if is_first && let Some(level) = crate::level::unknown_level(json) {
            return Err(ExportError::UnknownLevel(level));
        }
        serde_json::from_slice(json).map(Some).map_err(|error| self.blocks.damaged(format!("holds no entity: {error}")))
    }

    fn audit(&mut self) -> Result<Item, ExportError> {
        let decode = |mut item: &[u8]| -> Result<Logged, DecodeError> {
            let (index, time, actor, cause) = codec::take(&mut item)?;
            Ok(Logged { index, time, actor, cause, event: codec::take_event(&mut item)? })
        };
        let item = self.next_item()?;
        let logged = decode(&self.content[item]);
        let logged = logged.map_err(|error| self.blocks.damaged(format!("holds an unreadable event: {error}")))?;
        if logged.index <= self.audited || logged.index > self.position.index {
            return Err(self.blocks.damaged(format!("holds audit event {} out of order", logged.index)));
        }
        self.audited = logged.index;
        Ok(Item::Audit(logged))
    }

    fn record(&mut self) -> Result<Item, ExportError> {
        let item = self.next_item()?;
        let message = &self.content[item];
        let Reading::Next(record) = self.position.read(message)? else {
            return Err(self.blocks.damaged(format!("lacks record {}", self.position.serial.saturating_add(1))));
        };
        self.position = record.position;
        Ok(Item::Record(record, message.to_vec()))
    }
}

impl<R: Read> Iterator for ExportReader<R> {
    type Item = Result<Item, ExportError>;

    /// Nothing follows an error.
    fn next(&mut self) -> Option<Self::Item> {
        let item = if self.is_over { None } else { self.read().transpose() };
        self.is_over = !matches!(item, Some(Ok(_)));
        item
    }
}
