//! The stream and the archive. The objects are the real bytes, and the real rules say how to read them.

use std::{io::Cursor as Bytes, rc::Rc};

use anyhow::{Context, Result, bail, ensure};
use drayman_archive::{Audit, Segment, Snapshot, export::ExportWriter};
use drayman_bus::{
    Cursor, Extent, Kind, Listing, Object, ReadError, Whereabouts,
    backup::{Reached, cut_into_objects},
};
use drayman_events::{
    Incarnation, Index, Logged, Timestamp,
    record::{Position, Reading, Record},
};
use drayman_state::{Scope, State};

use crate::world::{START, log_start};

/// How far a restored stream starts beyond the old one.
const SWITCH_MARGIN: u64 = 1_000_000;

/// A message is decoded once for all its readers.
pub struct Stored {
    pub message: Vec<u8>,
    pub record: Record,
}

pub struct JetStream {
    pub extent: Extent,
    /// Every record of this log, even those that are trimmed or have expired. Only the checker may read those.
    pub history: Vec<Rc<Stored>>,
    objects: Vec<(Object, Vec<u8>)>,
    objects_stored: u64,
    /// Until then its disk is full, and it stores nothing.
    pub full_until: Timestamp,
}

pub struct Backup {
    export: Vec<u8>,
    history: Vec<Rc<Stored>>,
}

#[derive(Clone, Copy)]
pub enum Wanted {
    State { scope: Scope, has_caught_up: bool },
    History,
}

pub enum Read {
    Record(Rc<Stored>, Cursor),
    Snapshot(Box<State>, Cursor),
}

impl JetStream {
    pub fn new() -> Self {
        let extent = Extent {
            cluster: Some(log_start().cluster),
            incarnation: Some(log_start().incarnation),
            origin: 0,
            archive_floor: 0,
            first_sequence: 1,
            last_sequence: 0,
            bytes: 0,
            replicas: 1,
            created: START,
            has_leader: true,
            starts_at_origin: false,
        };
        Self { extent, history: Vec::new(), objects: Vec::new(), objects_stored: 0, full_until: START }
    }

    pub fn incarnation(&self) -> Incarnation {
        self.extent.incarnation.expect("there is always a log")
    }

    /// Says whether the message was stored. It is an error if it passes the fence and does not continue the log.
    pub fn append(&mut self, message: Vec<u8>, after: u64, now: Timestamp) -> Result<bool> {
        if after != self.extent.last_sequence || now < self.full_until {
            return Ok(false);
        }
        let head = self.history.last().map_or_else(log_start, |last| last.record.position);
        let Reading::Next(record) = head.read(&message)? else { bail!("the stream holds a stray message") };
        self.history.push(Stored { message, record }.into());
        self.extent.last_sequence += 1;
        Ok(true)
    }

    pub fn message(&self, sequence: u64) -> Option<&Rc<Stored>> {
        let from_end = self.extent.last_sequence.checked_sub(sequence)?;
        (sequence >= self.extent.first_sequence).then(|| &self.history[self.history.len() - 1 - from_end as usize])
    }

    pub fn trim(&mut self, cursor: Cursor) -> Result<()> {
        ensure!(self.extent.is_log_of(cursor.position), ReadError::Replaced);
        self.extent.first_sequence = self.extent.first_sequence.max(cursor.sequence + 1);
        Ok(())
    }

    pub fn list(&self, log: Incarnation) -> Listing {
        let objects = self.objects.iter().map(|(object, _)| object);
        Listing::new(objects.filter(|object| object.incarnation == log).cloned().collect())
    }

    pub fn put(&mut self, what: (Incarnation, Kind, u64), bytes: Vec<u8>, now: Timestamp) -> Result<()> {
        self.objects_stored += 1;
        self.objects.push((Object::in_memory(what, &bytes, self.objects_stored, now)?, bytes));
        Ok(())
    }

    pub fn get(&self, object: &Object) -> Result<&[u8]> {
        let found = self.objects.iter().find(|(other, _)| other.name() == object.name());
        Ok(&found.with_context(|| format!("{} is gone", object.name()))?.1)
    }

    pub fn delete(&mut self, object: &Object) {
        self.objects.retain(|(other, _)| other.name() != object.name());
    }

    /// What follows `cursor`, up to the message `end`, and the cursor after that.
    pub fn read(&self, cursor: Option<Cursor>, wanted: Wanted, end: u64) -> Result<(Vec<Read>, Cursor)> {
        let ((mut cursor, whereabouts), mut reads) = (self.extent.locate(cursor)?, Vec::new());
        match whereabouts {
            Whereabouts::Start => {}
            Whereabouts::Archive => cursor = self.read_archive(cursor, wanted, &mut reads)?,
            Whereabouts::Stream => {
                let held = self.message(cursor.sequence).map(|stored| stored.record.position.hash);
                ensure!(held == Some(cursor.position.hash), ReadError::Replaced);
            }
        }
        for sequence in cursor.sequence + 1..=end {
            let stored = self.message(sequence).with_context(|| format!("message {sequence} is missing"))?;
            let serial = stored.record.position.serial;
            ensure!(serial == cursor.position.serial + 1, "record {serial} follows {}", cursor.position.serial);
            cursor = cursor.at(stored.record.position, sequence);
            reads.push(Read::Record(stored.clone(), cursor));
        }
        Ok((reads, cursor))
    }

    fn read_archive(&self, mut cursor: Cursor, wanted: Wanted, reads: &mut Vec<Read>) -> Result<Cursor> {
        let listing = self.list(cursor.position.incarnation);
        ensure!(!listing.contradicts(cursor.position), ReadError::Replaced);
        if cursor.sequence + 1 == self.extent.first_sequence {
            return Ok(cursor);
        }
        let (start, scope) = match wanted {
            Wanted::History => (listing.base().filter(|_| listing.has_expired(cursor.position)), Scope::Everything),
            Wanted::State { scope, has_caught_up } => (
                listing.newest_snapshot().filter(|_| listing.calls_for_snapshot(cursor.position, has_caught_up)),
                scope,
            ),
        };
        if let Some(start) = start.filter(|start| start.end().serial > cursor.position.serial) {
            let Snapshot { position, state } = Snapshot::decode(self.get(start)?, scope)?;
            cursor = cursor.at(position, 0);
            reads.push(Read::Snapshot(state.into(), cursor));
        }
        let first = cursor.position.serial;
        for object in listing.segments_after(first) {
            let segment = Segment::decode(self.get(object)?)?;
            ensure!(segment.passes_through(cursor.position), ReadError::Replaced);
            for read in segment.records_after(cursor.position) {
                let (record, message) = read?;
                cursor = cursor.at(record.position, 0);
                reads.push(Read::Record(Stored { message: message.to_vec(), record }.into(), cursor));
            }
        }
        Ok(Cursor { sequence: listing.sequence_beyond(first, self.extent)?, ..cursor })
    }

    /// Every audit event up to the base.
    pub fn kept_audit(&self) -> Result<Vec<Logged>> {
        let (listing, mut kept, mut reached) = (self.list(self.incarnation()), Vec::new(), Index::ZERO);
        let base = listing.base().map_or(Index::ZERO, |base| base.end().index);
        for object in listing.audits() {
            let Audit { events, end, .. } = Audit::decode(self.get(object)?)?;
            kept.extend(events.into_iter().filter(|logged| reached < logged.index && logged.index <= base));
            reached = end.index;
        }
        Ok(kept)
    }

    pub fn back_up(&self) -> Result<Backup> {
        let (reads, end) = self.read(None, Wanted::History, self.extent.last_sequence)?;
        let mut writer = match reads.first() {
            Some(Read::Snapshot(state, base)) => ExportWriter::start(Vec::new(), base.position, state)?,
            _ => ExportWriter::start(Vec::new(), log_start(), &State::new(Scope::Everything))?,
        };
        self.kept_audit()?.iter().try_for_each(|logged| writer.audit(logged))?;
        let mut head = Position { incarnation: end.position.incarnation, ..log_start() };
        for read in &reads {
            head = match read {
                Read::Snapshot(_, base) => base.position,
                Read::Record(stored, _) => writer.record(&stored.message).map(|()| stored.record.position)?,
            };
        }
        Ok(Backup { export: writer.finish(head)?, history: self.history.clone() })
    }

    pub fn restore(&mut self, backup: &Backup, log: Incarnation, now: Timestamp) -> Result<()> {
        let put = |kind, bytes| self.put((log, kind, 0), bytes, now);
        cut_into_objects(Bytes::new(&backup.export), &Reached::default(), put)?;
        let origin = self.extent.last_sequence + SWITCH_MARGIN;
        let (incarnation, first_sequence, last_sequence) = (Some(log), origin + 1, origin);
        self.extent = Extent { incarnation, origin, first_sequence, last_sequence, created: now, ..self.extent };
        self.history.clone_from(&backup.history);
        Ok(())
    }
}
