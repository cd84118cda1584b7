//! Replaces the oldest segments with a new base snapshot and their audit events.

use anyhow::Context;
use drayman_archive::{Audit, Snapshot};
use drayman_bus::{Cursor, Kind, Listing, Object};
use drayman_events::{Span, Timestamp, record::Position};
use drayman_state::{Scope, State};

use super::{Run, Storage};

/// Kept audit events join the last object until it is this large, so that hourly expiry does not add one each hour.
const AUDIT_OBJECT_BYTES: u64 = 256 << 10;

#[derive(Debug, Clone, Copy)]
pub(super) struct Rule {
    pub retention: Span,
    pub now: Timestamp,
}

impl Rule {
    /// With no retention, even what a fast clock has put in the future.
    fn has_expired(self, time: Timestamp) -> bool {
        self.now.since(time) >= self.retention
    }

    /// Whether a segment that began at `first` should end before `next`. Segments expire whole, so the time that one
    /// spans is the margin by which retention may be overrun.
    pub fn keeps_apart(self, first: Timestamp, next: Timestamp) -> bool {
        let span = Span::from_nanos(self.retention.as_nanos() / 10).clamp(Span::from_secs(1), Span::from_secs(3600));
        !self.has_expired(next) && next.since(first) > span
    }
}

impl<S: Storage> Run<'_, S> {
    /// Gives the number of events that expired. The stream must have been trimmed to the listing's newest snapshot.
    pub(super) async fn expire(&self, listing: &Listing) -> anyhow::Result<u64> {
        let trimmed = listing.newest_snapshot().map_or(0, |snapshot| snapshot.end().serial);
        // A record from the future is as old as its segment.
        let is_due = |segment: &&Object| {
            segment.end().serial <= trimmed
                && self.expiry.has_expired(segment.coverage.last_time.min(segment.stored_at()))
        };
        let due: Vec<_> = listing.segments().into_iter().take_while(is_due).collect();
        let Some(last) = due.last() else { return Ok(0) };

        let mut base = match listing.base() {
            Some(base) => self.storage.snapshot(base).await?,
            None => Snapshot { position: Position::start(last.end().cluster), state: State::new(Scope::Everything) },
        };
        let old_index = base.position.index;
        let mut audit = Audit { after: base.position, end: base.position, events: Vec::new() };
        for object in &due {
            let segment = self.storage.segment(object).await?;
            let replay = S::aside(move || {
                for read in segment.records_after(base.position) {
                    let (record, _) = read?;
                    base.state.apply_record(&record);
                    audit.events.extend(record.events().filter(|logged| logged.event.is_audit()).cloned());
                    (base.position, audit.end) = (record.position, record.position);
                }
                anyhow::Ok((base, audit))
            });
            (base, audit) = replay.await?.with_context(|| format!("{} cannot be replayed", object.name()))?;
        }

        let earlier = match listing.audits().pop().filter(|last| last.bytes() < AUDIT_OBJECT_BYTES) {
            Some(last) => Some(self.storage.bytes(last).await?),
            None => None,
        };
        let encoded = S::aside(move || audit.encode_after(earlier.as_deref()));
        let bytes = encoded.await?.context("the kept audit events cannot be read")?;
        self.storage.put(self.incarnation, Kind::Audit, bytes, last.sequence).await?;
        self.put_snapshot(Kind::Base, base.state, Cursor { position: base.position, sequence: last.sequence }).await?;
        Ok(base.position.index.0 - old_index.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_segment_spans_a_tenth_of_the_retention_and_an_hour_at_most() {
        let at = |seconds| Timestamp::default() + Span::from_secs(seconds);
        let rule = |seconds| Rule { retention: Span::from_secs(seconds), now: at(10_000) };
        assert!(!rule(1000).keeps_apart(at(9500), at(9600)) && rule(1000).keeps_apart(at(9500), at(9601)));
        assert!(!rule(1 << 30).keeps_apart(at(0), at(3600)) && rule(1 << 30).keeps_apart(at(0), at(3601)));
        assert!(!rule(1000).keeps_apart(at(0), at(9000)), "both go at once");
        assert!(rule(0).has_expired(at(20_000)) && !rule(1).has_expired(at(20_000)));
    }
}
