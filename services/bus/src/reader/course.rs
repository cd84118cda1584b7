//! Where a reader goes on from, given what the stream and the archive hold. Nothing here does I/O.

use drayman_events::record::Position;

use super::{Cursor, ReadError};
use crate::{Extent, Listing};

/// A reader that is no further behind the newest snapshot reads on, and keeps what it has derived.
const MOST_EVENTS_REPLAYED: u64 = 100_000;

/// Where the record is that a cursor follows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Whereabouts {
    /// It follows none, and the stream has never been trimmed.
    Start,
    Archive,
    Stream,
}

impl Extent {
    /// `None` is the start of the log.
    pub fn locate(&self, cursor: Option<Cursor>) -> Result<(Cursor, Whereabouts), ReadError> {
        let (cluster, incarnation) = self.cluster.zip(self.incarnation).ok_or(ReadError::ForeignStream)?;
        let start = Cursor { position: Position { incarnation, ..Position::start(cluster) }, sequence: 0 };
        let cursor = cursor.unwrap_or(start);
        if !self.is_log_of(cursor.position) || cursor.sequence > self.last_sequence {
            return Err(ReadError::Replaced);
        }
        let whereabouts = if cursor == start && self.first_sequence <= 1 {
            Whereabouts::Start
        } else if cursor.sequence < self.first_sequence.max(1) {
            Whereabouts::Archive
        } else {
            Whereabouts::Stream
        };
        Ok((cursor, whereabouts))
    }
}

impl Listing {
    pub fn has_expired(&self, position: Position) -> bool {
        position.serial < self.base_serial()
    }

    /// Whether a reader that wants only the state is to load the newest snapshot, rather than read on from `position`.
    pub fn calls_for_snapshot(&self, position: Position, has_caught_up: bool) -> bool {
        let newest = self.newest_snapshot().map_or(position, |newest| newest.end());
        let is_far = newest.index.0.saturating_sub(position.index.0) > MOST_EVENTS_REPLAYED;
        let meets_gap = || {
            let reach = self.segments_after(position.serial).pop().map_or(position, |last| last.end());
            reach.serial < newest.serial
        };
        position.serial == 0 || self.has_expired(position) || (is_far && !has_caught_up) || meets_gap()
    }

    /// The sequence that the stream goes on from, for a reader that has read every segment after `serial`.
    pub fn sequence_beyond(&self, serial: u64, extent: Extent) -> Result<u64, ReadError> {
        let last = self.segments_after(serial).pop();
        let serial = last.map_or(serial, |last| last.end().serial);
        let ends = last.into_iter().chain(self.newest_snapshot()).chain(self.head());
        let sequence = ends.filter(|end| end.end().serial == serial).map(|end| end.sequence.max(extent.origin)).max();
        let stops_short = self.newest_snapshot().is_some_and(|newest| newest.end().serial > serial);
        let sequence = sequence.filter(|sequence| sequence + 1 >= extent.first_sequence && !stops_short);
        sequence.ok_or(ReadError::Purged(extent.first_sequence))
    }
}
