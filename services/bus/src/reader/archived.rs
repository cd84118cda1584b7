//! The part of a read that the stream no longer holds.

use drayman_archive::{Segment, Snapshot};
use drayman_events::{Logged, record::Position};
use drayman_state::Scope;
use tracing::info;

use super::{
    Cursor, ReadError, Step,
    aside::RECORDS_AT_ONCE,
    task::{Break, Task, Wanted},
};
use crate::{ArchiveError, Extent, Listing};

impl From<ArchiveError> for Break {
    fn from(error: ArchiveError) -> Self {
        match error {
            ArchiveError::Damaged { name, error } => Self::Final(ReadError::Archive { name, error }),
            ArchiveError::Gone(_) | ArchiveError::Unreachable(_) => Self::Passing(error.into()),
        }
    }
}

impl Task {
    /// Gives the cursor from which the stream goes on.
    ///
    /// `extent` was read before the listing, so the listing has all that had been trimmed by then.
    pub(super) async fn read_archive(&mut self, mut cursor: Cursor, extent: Extent) -> Result<Cursor, Break> {
        let listing = self.archive.list(cursor.position.incarnation).await?;
        if listing.contradicts(cursor.position) {
            return Err(Break::Final(ReadError::Replaced));
        }
        if cursor.sequence + 1 == extent.first_sequence {
            return Ok(cursor);
        }
        if let Some((snapshot, audit)) = self.starting_point(&listing, cursor.position).await? {
            cursor = cursor.at(snapshot.position, 0);
            self.give(Step::Snapshot { state: Box::new(snapshot.state), audit, cursor }).await;
        }
        let first = cursor.position.serial;
        for object in listing.segments_after(first) {
            let segment = self.archive.segment(object).await?;
            if !segment.passes_through(cursor.position) {
                return Err(Break::Final(ReadError::Replaced));
            }
            let messages: Vec<_> = segment.messages_after(cursor.position).cloned().collect();
            for messages in messages.chunks(RECORDS_AT_ONCE) {
                let mut position = cursor.position;
                let read = move |message: &[u8]| Segment::read(position, message).inspect(|it| position = it.position);
                for (read, message) in self.aside.decode(messages.to_vec(), read).await?.into_iter().zip(messages) {
                    let damaged = |error| Break::Final(ReadError::Archive { name: object.name().to_owned(), error });
                    let record = read.map_err(damaged)?;
                    cursor = cursor.at(record.position, 0);
                    self.give(Step::Record(record, cursor, message.clone())).await;
                }
            }
        }
        cursor.sequence = listing.sequence_beyond(first, extent).map_err(Break::Final)?;
        self.cursor = Some(cursor);
        Ok(cursor)
    }

    /// `None` if the segments are to be read from `position` on.
    async fn starting_point(
        &self,
        listing: &Listing,
        position: Position,
    ) -> Result<Option<(Snapshot, Vec<Logged>)>, Break> {
        match self.wanted {
            Wanted::History => {
                let Some(base) = listing.base().filter(|_| listing.has_expired(position)) else { return Ok(None) };
                let audit = self.archive.kept_audit(listing).await?;
                Ok(Some((self.archive.snapshot(base, Scope::Everything).await?, audit)))
            }
            Wanted::State(scope) => {
                if !listing.calls_for_snapshot(position, self.has_caught_up) {
                    return Ok(None);
                }
                let snapshot = self.archive.newest_snapshot(listing, scope).await?;
                let ahead = snapshot.filter(|snapshot| snapshot.position.serial > position.serial);
                ahead.iter().for_each(|snapshot| info!(index = %snapshot.position.index, "loaded a snapshot"));
                Ok(ahead.map(|snapshot| (snapshot, Vec::new())))
            }
        }
    }
}
