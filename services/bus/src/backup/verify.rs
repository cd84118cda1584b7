//! Checks the base, the segments and the stream as one chain, and each snapshot against a replay.
//!
//! It does not use the reader, which passes over what may be damage, and takes the newest snapshot on trust.

use anyhow::{Context, anyhow};
use drayman_events::record::{Position, Reading, Record};
use drayman_state::{Scope, State};
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Reached, Summary, existing_extent, patiently};
use crate::{Archive, ArchiveError, Bus, Kind, Listing, LogStream, Object};

const ATTEMPTS: u32 = 20;
const FETCHES_AT_ONCE: usize = 16;
const SKIPPED_NAMED: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    /// The first that was found. The rest of the report is about what lies before it.
    pub damage: Option<String>,
    #[serde(flatten)]
    pub summary: Summary,
    pub snapshots: usize,
    pub segments: usize,
    /// Messages in the stream that are junk or repeats, and the sequences of the first few.
    pub skipped: u64,
    pub first_skipped: Vec<u64>,
}

enum Stop {
    Damage(String),
    /// A compaction or a restore has moved what was to be read.
    Moved,
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Stop {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<ArchiveError> for Stop {
    fn from(error: ArchiveError) -> Self {
        match error {
            ArchiveError::Gone(_) => Self::Moved,
            ArchiveError::Damaged { error: ref cause, .. } if cause.needs_upgrade() => Self::Failed(error.into()),
            ArchiveError::Damaged { .. } => Self::Damage(error.to_string()),
            ArchiveError::Unreachable(_) => Self::Failed(error.into()),
        }
    }
}

/// An error means that the check could not be made.
pub async fn verify(bus: &Bus, reached: &Reached) -> anyhow::Result<Report> {
    for _ in 0..ATTEMPTS {
        let extent = existing_extent(bus).await?;
        let (cluster, incarnation) = extent.cluster.zip(extent.incarnation).context("NATS holds no log")?;
        let (archive, start) = (Archive::new(bus), Position { incarnation, ..Position::start(cluster) });
        let listing = archive.list(incarnation).await?;
        let mut walk = Walk {
            bus,
            archive,
            listing: &listing,
            unchecked: listing
                .of_kind(Kind::Snapshot)
                .filter(|it| it.end().serial > listing.base_serial())
                .rev()
                .collect(),
            reached,
            start,
            base: start,
            position: start,
            state: State::new(Scope::Everything),
            kept_audit_events: 0,
            snapshots: 0,
            segments: 0,
            skipped: (0, Vec::new()),
        };
        match walk.through_everything().await {
            Ok(()) => return Ok(walk.report(None)),
            Err(Stop::Damage(damage)) => return Ok(walk.report(Some(damage))),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Moved) => {}
        }
    }
    Err(anyhow!("the log was compacted or restored during each of {ATTEMPTS} attempts to check it"))
}

struct Walk<'a> {
    bus: &'a Bus,
    archive: Archive,
    listing: &'a Listing,
    /// Snapshots that the replay has yet to reach, the nearest last.
    unchecked: Vec<&'a Object>,
    reached: &'a Reached,
    start: Position,
    base: Position,
    position: Position,
    state: State,
    kept_audit_events: u64,
    snapshots: usize,
    segments: usize,
    skipped: (u64, Vec<u64>),
}

impl Walk<'_> {
    async fn through_everything(&mut self) -> Result<(), Stop> {
        if let Some(base) = self.listing.base() {
            let snapshot = self.archive.snapshot(base, Scope::Everything).await?;
            self.kept_audit_events = self.archive.kept_audit(self.listing).await?.len() as u64;
            (self.base, self.position) = (snapshot.position, snapshot.position);
            (self.state, self.snapshots) = (snapshot.state, 1);
        }
        for object in self.listing.segments() {
            self.through_segment(object).await?;
        }
        self.through_stream().await?;
        self.unchecked.pop().map_or(Ok(()), |snapshot| {
            Err(self.next_record(format!("is missing: the log ends before {}", snapshot.name())))
        })
    }

    async fn through_segment(&mut self, object: &Object) -> Result<(), Stop> {
        let segment = self.archive.segment(object).await?;
        let damaged = |problem: String| Stop::Damage(format!("{} in the archive {problem}", object.name()));
        if !segment.passes_through(self.position) {
            return Err(damaged(format!("does not continue record {}", self.position.serial)));
        }
        for read in segment.records_after(self.position) {
            match read {
                Ok((record, _)) => self.take(record).await?,
                Err(error) if error.needs_upgrade() => return Err(Stop::Failed(error.into())),
                Err(error) => return Err(damaged(format!("cannot be read: {error}"))),
            }
        }
        self.segments += 1;
        Ok(())
    }

    async fn through_stream(&mut self) -> Result<(), Stop> {
        // After the listing, so that the stream reaches every snapshot in it.
        let extent = existing_extent(self.bus).await?;
        let ends = self.listing.head().into_iter().chain(self.listing.newest_snapshot());
        let archived = ends.filter(|end| end.end().serial == self.position.serial).map(|end| end.sequence).max();
        let first = archived.unwrap_or(0).max(extent.origin) + 1;
        if !extent.is_log_of(self.start) {
            return Err(Stop::Moved);
        }
        if extent.first_sequence > first {
            self.check_unmoved().await?;
            let problem =
                format!("is in neither the archive nor the stream, which starts at message {}", extent.first_sequence);
            return Err(self.next_record(problem));
        }
        if extent.last_sequence + 1 < first {
            return Err(Stop::Damage(format!(
                "the stream ends at message {}, before the archive does",
                extent.last_sequence
            )));
        }

        let log = LogStream::new(self.bus);
        let fetch = |sequence| {
            let log = log.clone();
            async move { (sequence, patiently(log.message(sequence)).await.flatten()) }
        };
        let mut messages = stream::iter(first..=extent.last_sequence).map(fetch).buffered(FETCHES_AT_ONCE);
        // The first empty slot since the last record. It may have held junk, if the chain goes on.
        let mut lost = None;
        while let Some((sequence, message)) = messages.next().await {
            let Some(message) = message.with_context(|| format!("cannot fetch message {sequence}"))? else {
                if lost.is_none() {
                    self.check_unmoved().await?;
                }
                lost = lost.or(Some(sequence));
                continue;
            };
            match self.position.read(&message) {
                Ok(Reading::Next(record)) => {
                    lost = None;
                    self.take(record).await?;
                }
                Ok(Reading::Junk) if resembles_later_record(self.position, &message) => {
                    return Err(self.next_record(format!("is damaged: message {sequence} does not match its checksum")));
                }
                Ok(Reading::Junk | Reading::Repeat) => self.skip(sequence),
                Err(error) if error.needs_upgrade() => return Err(Stop::Failed(error.into())),
                Err(_) if lost.is_some() => break,
                Err(error) => {
                    self.check_unmoved().await?;
                    return Err(self.next_record(format!("cannot be had: at message {sequence}, {error}")));
                }
            }
        }
        lost.map_or(Ok(()), |sequence| Err(self.next_record(format!("is missing: NATS has lost message {sequence}"))))
    }

    /// What is missing is no damage if it has been archived or replaced since the listing.
    async fn check_unmoved(&self) -> Result<(), Stop> {
        let is_same_log = existing_extent(self.bus).await?.is_log_of(self.start);
        let listing = self.archive.list(self.start.incarnation).await?;
        if is_same_log && listing.head() == self.listing.head() { Ok(()) } else { Err(Stop::Moved) }
    }

    async fn take(&mut self, record: Record) -> Result<(), Stop> {
        self.state.apply_record(&record);
        self.position = record.position;
        self.reached.set(self.position.index);
        while let Some(object) = self.unchecked.pop_if(|object| object.end().serial == record.position.serial) {
            let snapshot = self.archive.snapshot(object, Scope::Everything).await?;
            if snapshot.position.hash != self.position.hash || !snapshot.state.entities().eq(self.state.entities()) {
                return Err(Stop::Damage(format!("{} in the archive differs from a replay", object.name())));
            }
            self.snapshots += 1;
        }
        tokio::task::consume_budget().await;
        Ok(())
    }

    fn skip(&mut self, sequence: u64) {
        let (count, first) = &mut self.skipped;
        *count += 1;
        first.extend((first.len() < SKIPPED_NAMED).then_some(sequence));
    }

    fn next_record(&self, problem: String) -> Stop {
        let Position { serial, index, .. } = self.position;
        Stop::Damage(format!("record {}, which follows index {index}, {problem}", serial + 1))
    }

    fn report(self, damage: Option<String>) -> Report {
        let summary = Summary::new(self.base, self.kept_audit_events, self.position, &self.state);
        let Self { snapshots, segments, skipped: (skipped, first_skipped), .. } = self;
        Report { damage, summary, snapshots, segments, skipped, first_skipped }
    }
}

/// Whether a message that fails its checksum has the envelope of a record that is still to come. Either sign will do,
/// since the damage may be to the other.
fn resembles_later_record(position: Position, message: &[u8]) -> bool {
    Position::claimed_by(message).is_some_and(|claimed| {
        let is_later = claimed.cluster == position.cluster && claimed.serial >= position.serial;
        is_later || (position.serial > 0 && claimed.hash == position.hash)
    })
}
