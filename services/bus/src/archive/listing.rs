//! What the archive's objects add up to.
//!
//! Objects never change, and their names are never used again. Two writers may leave some that overlap. One is spare
//! only if others do all that it does, and they in turn go only once they are spare, so a spare object stays spare
//! however late it is deleted.

use drayman_archive::{Coverage, Format, FormatError};
use drayman_events::{Incarnation, Timestamp, record::Position};
use serde::{Deserialize, Serialize};

use super::bucket::Label;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The snapshot at which retained history starts. Storing one expires the records before it.
    Base,
    Snapshot,
    Segment,
    Audit,
}

impl Kind {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Base => "base",
            Self::Snapshot => "snapshot",
            Self::Segment => "segment",
            Self::Audit => "audit",
        }
    }

    pub const fn format(self) -> Format {
        match self {
            Self::Base | Self::Snapshot => Format::Snapshot,
            Self::Segment => Format::Segment,
            Self::Audit => Format::Audit,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Object {
    pub incarnation: Incarnation,
    pub kind: Kind,
    pub coverage: Coverage,
    /// Where its last record was in the stream. Zero if that is not known, as after a restore.
    pub sequence: u64,
    #[serde(skip)]
    pub(super) label: Label,
}

impl Object {
    /// `None` for one that this build did not make, which is left alone.
    pub(super) fn labelled(label: Label) -> Option<Self> {
        serde_json::from_str(&label.description).ok().map(|object| Self { label, ..object })
    }

    /// For a stand-in for the store. `place` is the store's own sequence, which orders its objects.
    pub fn in_memory(
        (incarnation, kind, sequence): (Incarnation, Kind, u64),
        bytes: &[u8],
        place: u64,
        stored_at: Timestamp,
    ) -> Result<Self, FormatError> {
        let mut label = Label::default();
        (label.name, label.size) = (format!("{}-{place}", kind.name()), bytes.len() as u64);
        (label.sequence, label.stored_at) = (place, stored_at);
        Ok(Self { incarnation, kind, coverage: Coverage::of(kind.format(), bytes)?, sequence, label })
    }

    pub fn name(&self) -> &str {
        &self.label.name
    }

    pub fn bytes(&self) -> u64 {
        self.label.size
    }

    /// By the NATS server's clock.
    pub fn stored_at(&self) -> Timestamp {
        self.label.stored_at
    }

    pub fn end(&self) -> Position {
        self.coverage.end
    }

    /// Of two for the same records, the later one counts.
    fn rank(&self) -> (u64, std::cmp::Reverse<u64>, u64) {
        (self.end().serial, std::cmp::Reverse(self.coverage.after.serial), self.label.sequence)
    }
}

/// The objects of one incarnation.
#[derive(Debug, Clone, Default)]
pub struct Listing {
    objects: Vec<Object>,
}

impl Listing {
    pub fn new(mut objects: Vec<Object>) -> Self {
        objects.sort_by_key(Object::rank);
        Self { objects }
    }

    pub fn of_kind(&self, kind: Kind) -> impl DoubleEndedIterator<Item = &Object> {
        self.objects.iter().filter(move |object| object.kind == kind)
    }

    /// Where the oldest object is in the store.
    pub(crate) fn first_sequence(&self) -> u64 {
        self.objects.iter().map(|object| object.label.sequence).min().unwrap_or(0)
    }

    /// `None` if nothing has expired.
    pub fn base(&self) -> Option<&Object> {
        self.of_kind(Kind::Base).next_back()
    }

    pub fn base_serial(&self) -> u64 {
        self.base().map_or(0, |base| base.end().serial)
    }

    /// It may be the base.
    pub fn newest_snapshot(&self) -> Option<&Object> {
        let beyond_base = |snapshot: &&Object| snapshot.end().serial > self.base_serial();
        self.of_kind(Kind::Snapshot).next_back().filter(beyond_base).or(self.base())
    }

    /// From the base on, for as far as there is no gap. One may begin before the last has ended.
    pub fn segments(&self) -> Vec<&Object> {
        self.segments_after(self.base_serial())
    }

    pub fn segments_after(&self, serial: u64) -> Vec<&Object> {
        self.chain(Kind::Segment, serial, u64::MAX)
    }

    /// Those that hold the audit events up to the base. They too may overlap, and the last may go beyond it.
    pub fn audits(&self) -> Vec<&Object> {
        self.chain(Kind::Audit, 0, self.base_serial())
    }

    /// Where unbroken history ends: the last segment, or else the base.
    pub fn head(&self) -> Option<&Object> {
        self.segments().pop().or(self.base())
    }

    /// Whether an object shows that the log had another record at this position.
    pub fn contradicts(&self, position: Position) -> bool {
        self.objects.iter().map(Object::end).any(|end| end.serial == position.serial && end.hash != position.hash)
    }

    fn chain(&self, kind: Kind, mut serial: u64, until: u64) -> Vec<&Object> {
        let mut chain = Vec::new();
        for object in self.outermost(kind) {
            if serial < until && (object.coverage.after.serial..object.end().serial).contains(&serial) {
                serial = object.end().serial;
                chain.push(object);
            }
        }
        chain
    }

    /// Those that lie within no other, in order.
    fn outermost(&self, kind: Kind) -> Vec<&Object> {
        let mut outermost: Vec<&Object> = Vec::new();
        for object in self.of_kind(kind).rev() {
            if outermost.last().is_none_or(|later| object.coverage.after.serial < later.coverage.after.serial) {
                outermost.push(object);
            }
        }
        outermost.reverse();
        outermost
    }

    /// Those that have expired or been superseded.
    pub fn spare(&self) -> Vec<&Object> {
        let base = self.base_serial();
        let segments = self.outermost(Kind::Segment).into_iter().filter(|segment| segment.end().serial > base);
        let needed = segments.chain(self.outermost(Kind::Audit)).chain(self.base()).chain(self.newest_snapshot());
        let needed: std::collections::BTreeSet<_> = needed.map(Object::name).collect();
        self.objects.iter().filter(|object| !needed.contains(object.name())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Kind::*, *};

    fn listing(objects: &[(Kind, u64, u64)]) -> Listing {
        let at = |serial| Position { serial, ..Position::start(1.into()) };
        let object = |(&(kind, after, end), sequence): (&(Kind, u64, u64), u64)| {
            let mut label = Label::default();
            (label.name, label.sequence) = (sequence.to_string(), sequence);
            let (first_time, last_time) = Default::default();
            let coverage = Coverage { after: at(after), end: at(end), first_time, last_time };
            Object { incarnation: 1.into(), kind, coverage, sequence: 0, label }
        };
        Listing::new(objects.iter().zip(0..).map(object).collect())
    }

    fn names(objects: Vec<&Object>) -> String {
        objects.into_iter().map(Object::name).collect()
    }

    #[test]
    fn segments_may_overlap_and_end_at_a_gap_beyond_which_nothing_is_deleted() {
        let spans = [(0, 10), (0, 10), (0, 7), (7, 20), (10, 15), (20, 25), (30, 40)];
        let listing = listing(&spans.map(|(after, end)| (Segment, after, end)));
        assert_eq!(names(listing.segments()), "135");
        assert_eq!(names(listing.spare()), "204");
    }

    #[test]
    fn only_a_base_expires_anything() {
        let before = [(Segment, 0, 5), (Segment, 5, 9), (Snapshot, 0, 5), (Snapshot, 0, 9), (Audit, 0, 5)];
        assert_eq!(names(listing(&before).spare()), "2");
        let after = listing(&[&before[..], &[(Base, 0, 5)]].concat());
        assert_eq!([after.spare(), after.segments(), after.audits()].map(names), ["02", "1", "4"]);
    }
}
