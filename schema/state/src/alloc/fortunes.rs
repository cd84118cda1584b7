//! The part of an allocation that takes no memory while it is the first in its slot, and simply runs.

use std::ops::Deref;

use drayman_events::{AllocId, Eviction, Index, Preemptor, Timestamp};

use super::{Alloc, FollowUp, Stop, Verdict};
use crate::Stamp;

/// What came before an allocation, and what has befallen it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fortunes {
    pub replaces: Option<AllocId>,
    pub replaced_by: Option<AllocId>,
    /// If its disk is sticky, and the one that it replaces had not started: where that one was to look for it.
    pub earlier_disks: Vec<AllocId>,
    /// When each failed forerunner under this job version was replaced, oldest first.
    pub reschedules: Vec<Timestamp>,
    pub stop: Option<Stop>,
    pub eviction: Option<(Box<Eviction>, Stamp)>,
    /// How many of its forerunners in a row were evicted soon after they were placed.
    pub evicted_forerunners: u32,
    pub preempted_by: Option<Box<Preemptor>>,
    /// The event at which a rebalance last began to move it.
    pub moved: Option<Index>,
    pub verdict: Option<Verdict>,
    /// The event at which it last ceased to fill its slot.
    pub vacated: Option<Stamp>,
    pub follow_up: Option<FollowUp>,
}

static UNEVENTFUL: Fortunes = Fortunes {
    replaces: None,
    replaced_by: None,
    earlier_disks: Vec::new(),
    reschedules: Vec::new(),
    stop: None,
    eviction: None,
    evicted_forerunners: 0,
    preempted_by: None,
    moved: None,
    verdict: None,
    vacated: None,
    follow_up: None,
};

impl Default for Fortunes {
    fn default() -> Self {
        UNEVENTFUL.clone()
    }
}

/// Never holds uneventful fortunes, so that equal allocations compare equal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Seldom(Option<Box<Fortunes>>);

impl Seldom {
    pub fn change(&mut self, change: impl FnOnce(&mut Fortunes)) {
        change(self.0.get_or_insert_default());
        self.0.take_if(|fortunes| **fortunes == UNEVENTFUL);
    }
}

impl From<Fortunes> for Seldom {
    fn from(fortunes: Fortunes) -> Self {
        Self((fortunes != UNEVENTFUL).then(|| fortunes.into()))
    }
}

impl Deref for Alloc {
    type Target = Fortunes;

    #[inline]
    fn deref(&self) -> &Fortunes {
        self.fortunes.0.as_deref().unwrap_or(&UNEVENTFUL)
    }
}
