//! What an evictor and its agent say to each other. They are always the same build, and nothing here is stored.
//!
//! They share a socket, which is the evictor's standard input and needs no room on any disk. A message is four bytes
//! of length, big-endian, and then [`crate::wire::encode`]. The agent sends a [`Briefing`]; from then on the evictor
//! sends [`Ask`]s, and gets a [`Reply`] to each.
//!
//! Memory cannot wait for a slow clean-up, so the evictor goes on asking while one is open. A reply answers the oldest
//! open ask that gives its kind, so replies of different kinds may overtake each other. Each clean-up is a kind of its
//! own.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};

use crate::{AllocId, Breach, Cleaned, Cleanup, Eviction, PressureSignal, Relief, Span};

/// Work of this priority is never evicted.
pub const CRITICAL_PRIORITY: u8 = 100;

/// `client { eviction }`, with defaults filled in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub hard: BTreeMap<PressureSignal, Quantity>,
    /// Each with its grace period.
    pub soft: BTreeMap<PressureSignal, (Quantity, Span)>,
    pub minimum_reclaim: BTreeMap<PressureSignal, Quantity>,
    pub interval: Span,
    /// Pressure ends when no threshold of its signal has been crossed for this long.
    pub pressure_transition: Span,
    /// The most time that a victim gets to stop, unless a hard threshold is crossed.
    pub max_grace: Span,
    pub enforce_ephemeral_disk: bool,
}

/// Zero turns a threshold off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quantity {
    Amount(u64),
    /// Of the capacity.
    Share {
        millionths: u32,
        at_most: u64,
    },
}

impl Quantity {
    pub const fn percent(percent: u32, at_most: u64) -> Self {
        Self::Share { millionths: percent * 10_000, at_most }
    }

    pub fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Amount(amount) => amount,
            Self::Share { millionths, at_most } => {
                let share = u128::from(capacity) * u128::from(millionths) / 1_000_000;
                u64::try_from(share).map_or(at_most, |share| share.min(at_most))
            }
        }
    }
}

impl Default for Policy {
    fn default() -> Self {
        use PressureSignal::*;
        // A large disk that is nine tenths full still has room for jobs.
        const CAP: u64 = 2 << 30;
        let hard = [
            (Memory, Quantity::Amount(100 << 20)),
            (NodefsBytes, Quantity::percent(10, CAP)),
            (NodefsInodes, Quantity::percent(5, u64::MAX)),
            (ImagefsBytes, Quantity::percent(15, CAP)),
            (ImagefsInodes, Quantity::percent(5, u64::MAX)),
        ];
        Self {
            hard: hard.into(),
            soft: BTreeMap::new(),
            minimum_reclaim: BTreeMap::new(),
            interval: Span::from_secs(1),
            pressure_transition: Span::from_secs(300),
            max_grace: Span::from_secs(30),
            enforce_ephemeral_disk: false,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Briefing {
    pub policy: Policy,
    /// The directory of allocations. Its filesystem is nodefs.
    pub nodefs: PathBuf,
    pub surroundings: Surroundings,
    /// What an earlier evictor began and did not end. Each has a full transition period still to wait.
    pub pressure: BTreeSet<PressureSignal>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Surroundings {
    /// Where the container engine keeps images and writable layers, if there is one and this node can see that place.
    pub imagefs: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reading {
    pub available: u64,
    pub capacity: u64,
}

/// A signal that the node does not have, such as the inodes of a filesystem that counts none, is left out.
pub type Readings = BTreeMap<PressureSignal, Result<Reading, String>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ask {
    /// Shows the latest readings, every interval. Gives [`Reply::Surroundings`].
    Show(Readings),
    /// Gives [`Reply::Done`] at once, whether or not the report can be stored or sent yet.
    Report(Report),
    /// Gives [`Reply::Cleaned`].
    CleanUp(Cleanup),
    /// Gives the tenants, measured for this signal: [`Reply::Tenants`] for memory and PIDs, else [`Reply::Layers`].
    Tenants(PressureSignal),
    /// Gives [`Reply::Done`] at once. The allocation is among the tenants until it has ended. Asking again on urgent
    /// grounds cuts its time short.
    Evict(AllocId, Eviction),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    Done,
    Surroundings(Surroundings),
    Cleaned(Cleaned),
    Tenants(Vec<Tenant>),
    /// A kind of its own, because the container engine can be slow to size writable layers.
    Layers(Vec<Tenant>),
}

/// What the evictor has for the log. The recorder is sent this too, so append variants and change nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Report {
    PressureStarted(Breach),
    PressureEnded(PressureSignal),
    /// One cycle, from the reading before its clean-ups to the reading after them.
    Reclaimed {
        before: Breach,
        cleanups: Vec<Cleaned>,
        after: Relief,
    },
}

/// An allocation that has not ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    pub alloc: AllocId,
    pub priority: u8,
    /// It is on its way out already, evicted or not.
    pub stopping: bool,
    pub memory_request_bytes: u64,
    pub disk_request_bytes: u64,
    /// The evictor measures this itself.
    pub directory: PathBuf,
    /// What its drivers know of, in the signal's unit: its working set, its processes and threads, or its containers'
    /// writable layers. `None` if they could not tell.
    pub driver_usage: Option<u64>,
}
