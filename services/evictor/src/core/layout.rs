//! What can free a resource, and what counts as a tenant's use of it.

use drayman_events::{
    Cleanup,
    PressureSignal::{self, *},
    evictor::Tenant,
};

use super::Lane;

/// Where the container engine keeps images and writable layers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Layout {
    /// There is no engine, or its files cannot be seen from here. They may be on nodefs, so its clean-ups are worth a
    /// try, but nobody is evicted for them.
    #[default]
    NoImagefs,
    OneFilesystem,
    SeparateImagefs,
}

/// Ask the agent for `Tenants(ask)`, and then measure each one's directory if there is a unit to do it in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Survey {
    pub lane: Lane,
    /// Where the drivers' figures do not matter this is PIDs, which cost them least.
    pub ask: PressureSignal,
    pub directories: Option<Unit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Inodes,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Holding {
    pub tenant: Tenant,
    /// `None` if it was not asked for, or could not be measured.
    pub directory_usage: Option<u64>,
}

impl Survey {
    /// Only who is there.
    pub(super) fn roll_call(lane: Lane) -> Self {
        Self { lane, ask: Pids, directories: None }
    }
}

impl Layout {
    pub(super) fn has(self, signal: PressureSignal) -> bool {
        self == Self::SeparateImagefs || !matches!(signal, ImagefsBytes | ImagefsInodes)
    }

    /// The signal whose thresholds are about the same filesystem.
    pub(super) fn twin(self, signal: PressureSignal) -> Option<PressureSignal> {
        match (self, signal) {
            (Self::OneFilesystem, NodefsBytes) => Some(ImagefsBytes),
            (Self::OneFilesystem, NodefsInodes) => Some(ImagefsInodes),
            _ => None,
        }
    }

    pub(super) fn cleanups(self, signal: PressureSignal) -> &'static [Cleanup] {
        use Cleanup::*;
        match (signal, self) {
            (Memory | Pids, _) => &[],
            (NodefsBytes | NodefsInodes, Self::SeparateImagefs) => &[AllocDirs],
            (NodefsBytes | NodefsInodes, _) => &[DeadContainers, AllocDirs, UnusedImages],
            (ImagefsBytes | ImagefsInodes, _) => &[DeadContainers, UnusedImages],
        }
    }

    pub(super) fn survey(self, signal: PressureSignal) -> Survey {
        let directories = match signal {
            NodefsBytes => Some(Unit::Bytes),
            NodefsInodes => Some(Unit::Inodes),
            Memory | Pids | ImagefsBytes | ImagefsInodes => None,
        };
        let ask = if directories.is_none() || self == Self::OneFilesystem { signal } else { Pids };
        Survey { lane: Lane::of(signal), ask, directories }
    }
}

impl Holding {
    /// With one of two parts missing, the other is still the least that it holds.
    pub(super) fn usage(&self, signal: PressureSignal, survey: Survey) -> Option<u64> {
        let in_drivers = self.tenant.driver_usage.filter(|_| survey.ask == signal);
        let in_directory = survey.directories.and(self.directory_usage);
        [in_drivers, in_directory].into_iter().flatten().reduce(u64::saturating_add)
    }

    pub(super) fn request(&self, signal: PressureSignal) -> Option<u64> {
        match signal {
            Memory => Some(self.tenant.memory_request_bytes),
            NodefsBytes | ImagefsBytes => Some(self.tenant.disk_request_bytes),
            Pids | NodefsInodes | ImagefsInodes => None,
        }
    }
}
