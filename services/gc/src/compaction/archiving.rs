//! Copies new records into segments, and snapshots the state after them.

use anyhow::{Context, bail, ensure};
use drayman_archive::{Segment, SegmentWriter, Snapshot};
use drayman_bus::{Cursor, Kind, Listing, Step};
use drayman_events::record::Position;
use drayman_state::{Scope, State};

use super::{Run, Storage};

impl<S: Storage> Run<'_, S> {
    fn cursor(&self, position: Position, sequence: u64) -> Cursor {
        let position = Position { incarnation: self.incarnation, ..position };
        Cursor { position, sequence: sequence.max(self.extent.origin) }
    }

    /// Gives the number of events that it archived.
    pub(super) async fn archive_records(&self) -> anyhow::Result<u64> {
        let listing = self.list().await?;
        if self.is_up_to_date(&listing).await? {
            return Ok(0);
        }
        let start = Position::start(self.extent.cluster.context("the stream names no cluster")?);
        let archived = listing.head().map_or(start, |head| head.end());
        let Snapshot { position, mut state } = (self.storage.newest_snapshot(&listing).await?)
            .unwrap_or_else(|| Snapshot { position: start, state: State::new(Scope::Everything) });
        ensure!(position.serial <= archived.serial, "the archive lacks the records after index {}", archived.index);

        let sequence = self.safe_to_trim(&listing)?.filter(|at| at.position.serial == position.serial);
        let after = Cursor { sequence: sequence.map_or(0, |at| at.sequence), ..self.cursor(position, 0) };
        let mut reader = self.storage.read_after(after);
        let (mut segment, mut last) = (SegmentWriter::new(archived), self.cursor(archived, 0));
        let end = loop {
            let (record, cursor, message) = match self.storage.step(&mut reader).await? {
                Step::Record(record, cursor, message) => (record, cursor, message),
                Step::CaughtUp(cursor) => break cursor,
                Step::Snapshot { .. } => bail!("another compaction has expired the records"),
            };
            state.apply_record(&record);
            if record.position.serial <= archived.serial {
                continue;
            }
            // Without its place in the stream, a segment could not say where to trim.
            ensure!(cursor.sequence > 0, "another compaction has archived the records");
            let times = segment.first_time().zip(record.entries.first().map(|entry| entry.time));
            if segment.is_full() || times.is_some_and(|(first, next)| self.expiry.keeps_apart(first, next)) {
                self.put_segment(std::mem::replace(&mut segment, SegmentWriter::new(last.position)), last).await?;
            }
            segment.push(&record, &message);
            S::give_back(&reader, record);
            last = cursor;
        };
        drop(reader);
        if !segment.is_empty() {
            self.put_segment(segment, last).await?;
        }
        if end.position.serial > position.serial {
            self.put_snapshot(Kind::Snapshot, state, end).await?;
        }
        Ok(end.position.index.0.saturating_sub(archived.index.0))
    }

    /// Finds out without loading the snapshot, so that an idle cluster costs nothing.
    async fn is_up_to_date(&self, listing: &Listing) -> anyhow::Result<bool> {
        let Some(cursor) = self.safe_to_trim(listing)? else { return Ok(false) };
        if cursor.sequence >= self.extent.last_sequence {
            return Ok(true);
        }
        // What follows may be junk.
        Ok(matches!(self.storage.step(&mut self.storage.read_after(cursor)).await?, Step::CaughtUp(_)))
    }

    /// The newest snapshot's place, once the archive holds every retained record before it.
    pub(super) fn safe_to_trim(&self, listing: &Listing) -> anyhow::Result<Option<Cursor>> {
        let Some(snapshot) = listing.newest_snapshot() else { return Ok(None) };
        let archived = listing.head().map(|head| head.end());
        ensure!(
            archived.is_some_and(|archived| archived.serial >= snapshot.end().serial),
            "the archive lacks the records after index {}",
            archived.map(|archived| archived.index).unwrap_or_default(),
        );
        Ok(Some(self.cursor(snapshot.end(), snapshot.sequence)))
    }

    async fn put_segment(&self, segment: SegmentWriter, end: Cursor) -> anyhow::Result<()> {
        let checked = S::aside(move || {
            let bytes = segment.seal();
            Segment::decode(&bytes)?.records().try_for_each(|read| read.map(drop))?;
            anyhow::Ok(bytes)
        });
        let bytes = checked.await?.context("a new segment cannot be read")?;
        self.storage.put(self.incarnation, Kind::Segment, bytes, end.sequence).await
    }

    pub(super) async fn put_snapshot(&self, kind: Kind, state: State, at: Cursor) -> anyhow::Result<()> {
        let checked = S::aside(move || {
            let bytes = Snapshot::encode(&state, at.position);
            let read = Snapshot::decode(&bytes, Scope::Everything)?;
            ensure!(read.state.entities().eq(state.entities()), "it differs from the state");
            Ok(bytes)
        });
        let bytes = checked.await?.context("a new snapshot cannot be read")?;
        self.storage.put(self.incarnation, kind, bytes, at.sequence).await
    }
}
