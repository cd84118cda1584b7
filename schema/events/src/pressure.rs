//! Values that tell of a node running short. They are stored in bincode: append variants, change nothing.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Something that a node can run out of, under kubelet's name. In the order in which they are relieved.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum PressureSignal {
    #[serde(rename = "memory.available")]
    Memory,
    #[serde(rename = "pid.available")]
    Pids,
    #[serde(rename = "nodefs.available")]
    NodefsBytes,
    #[serde(rename = "nodefs.inodesFree")]
    NodefsInodes,
    #[serde(rename = "imagefs.available")]
    ImagefsBytes,
    #[serde(rename = "imagefs.inodesFree")]
    ImagefsInodes,
}

impl PressureSignal {
    pub const ALL: [Self; 6] =
        [Self::Memory, Self::Pids, Self::NodefsBytes, Self::NodefsInodes, Self::ImagefsBytes, Self::ImagefsInodes];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory.available",
            Self::Pids => "pid.available",
            Self::NodefsBytes => "nodefs.available",
            Self::NodefsInodes => "nodefs.inodesFree",
            Self::ImagefsBytes => "imagefs.available",
            Self::ImagefsInodes => "imagefs.inodesFree",
        }
    }

    /// The word before "pressure".
    pub const fn resource(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Pids => "PID",
            Self::NodefsBytes | Self::ImagefsBytes => "disk",
            Self::NodefsInodes | Self::ImagefsInodes => "inode",
        }
    }

    pub const fn counts_bytes(self) -> bool {
        matches!(self, Self::Memory | Self::NodefsBytes | Self::ImagefsBytes)
    }

    /// An amount in this signal's unit, for people.
    pub fn show(self, amount: u64) -> String {
        const UNITS: [&str; 4] = ["KiB", "MiB", "GiB", "TiB"];
        match (self, (amount.max(1).ilog2() as usize / 10).min(UNITS.len())) {
            (Self::Pids, _) => format!("{amount} PIDs"),
            (Self::NodefsInodes | Self::ImagefsInodes, _) => format!("{amount} inodes"),
            (_, 0) => format!("{amount} B"),
            (_, power) => format!("{:.1} {}", amount as f64 / (1_u64 << (10 * power)) as f64, UNITS[power - 1]),
        }
    }
}

impl fmt::Display for PressureSignal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Borne for its grace period, and its victim gets time to stop.
    Soft,
    Hard,
}

/// A reading below a threshold. Amounts are bytes, inodes or PIDs, as the signal has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Breach {
    pub signal: PressureSignal,
    pub severity: Severity,
    pub threshold: u64,
    /// The threshold plus the minimum reclaim: what must be available for the breach to be over.
    pub target: u64,
    pub available: u64,
    pub capacity: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Cleanup {
    DeadContainers,
    /// Of finished allocations.
    AllocDirs,
    UnusedImages,
}

impl fmt::Display for Cleanup {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::DeadContainers => "dead containers",
            Self::AllocDirs => "finished allocations' directories",
            Self::UnusedImages => "unused images",
        })
    }
}

/// What one clean-up did. It has no figure for the space freed, because only a new measurement can tell that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Cleaned {
    pub cleanup: Cleanup,
    pub count: u32,
    /// The IDs or names of the first [`Cleaned::MAX_NAMED`].
    pub removed: Vec<String>,
    /// The first thing that went wrong. It went on with the rest.
    pub error: Option<String>,
}

impl Cleaned {
    pub const MAX_NAMED: usize = 256;

    pub fn nothing(cleanup: Cleanup) -> Self {
        Self { cleanup, count: 0, removed: Vec::new(), error: None }
    }

    /// Notes the removal of one thing, or why it failed.
    pub fn note(&mut self, removal: Result<String, String>) {
        match removal {
            Ok(name) => {
                self.count = self.count.saturating_add(1);
                self.removed.extend((self.removed.len() < Self::MAX_NAMED).then_some(name));
            }
            Err(error) => _ = self.error.get_or_insert(error),
        }
    }
}

/// What the measurement after the clean-ups showed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Relief {
    Enough {
        available: u64,
    },
    /// An eviction follows, unless allocations that are stopping anyway hold enough. Then they are waited for.
    TooLittle {
        available: u64,
    },
    /// Evicting all that may be evicted would free only `evictable`, which is too little, so nothing is evicted.
    OutOfReach {
        available: u64,
        evictable: u64,
    },
    /// Nothing is evicted on a guess. The cycle is tried again.
    Unmeasured {
        error: String,
    },
}

/// The rule that called for a routine clean-up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Retention {
    DiskUsage {
        percent: u8,
        limit: u8,
    },
    InodeUsage {
        percent: u8,
        limit: u8,
    },
    MaxAllocs {
        count: u32,
        limit: u32,
    },
    /// Unused for longer than its driver keeps such things.
    Age,
    Requested,
}

impl fmt::Display for Retention {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DiskUsage { percent, limit } => {
                write!(out, "the disk was {percent}% full, over the limit of {limit}%")
            }
            Self::InodeUsage { percent, limit } => {
                write!(out, "{percent}% of the inodes were in use, over the limit of {limit}%")
            }
            Self::MaxAllocs { count, limit } => {
                write!(out, "the node held {count} allocations, over the limit of {limit}")
            }
            Self::Age => out.write_str("they had been unused for long enough"),
            Self::Requested => out.write_str("an operator asked"),
        }
    }
}

/// Why an allocation is evicted, and why that one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Eviction {
    pub grounds: Grounds,
    /// This and `request` are in the signal's unit. `None` if it could not be measured.
    pub usage: Option<u64>,
    /// `None` for inodes and PIDs, which nobody requests.
    pub request: Option<u64>,
    pub priority: u8,
    pub choice: Choice,
    /// How many allocations could have been evicted, this one included.
    pub candidates: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Grounds {
    /// With the reading that was taken after the clean-ups.
    Pressure(Breach),
    /// It uses more than its `ephemeral_disk`, and the node enforces that.
    EphemeralDisk,
}

/// The first test that set the victim apart from the next in line.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    OnlyCandidate,
    OverRequest,
    LowestPriority,
    LargestExcess,
}

impl Grounds {
    /// The signal in whose unit an eviction's amounts are.
    pub fn signal(self) -> PressureSignal {
        match self {
            Self::Pressure(breach) => breach.signal,
            Self::EphemeralDisk => PressureSignal::NodefsBytes,
        }
    }

    /// Whether the victim is killed at once, without its `shutdown_delay` and `kill_timeout`.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Pressure(Breach { severity: Severity::Hard, .. }))
    }
}

/// Follows "evicted".
impl fmt::Display for Grounds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pressure(breach) => write!(out, "for {} pressure", breach.signal.resource()),
            Self::EphemeralDisk => out.write_str("for outgrowing its ephemeral disk"),
        }
    }
}
