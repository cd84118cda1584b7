//! A filesystem's bytes and inodes, less what it keeps for root.

use std::path::Path;

use drayman_events::{PressureSignal, evictor::Reading};
use rustix::fs::{FsWord, stat, statfs, statvfs};

const BTRFS: FsWord = 0x9123_683e_u32 as FsWord;
const TMPFS: FsWord = 0x0102_1994;

#[derive(Debug)]
pub struct Filesystem {
    device: u64,
    is_btrfs: bool,
    bytes: Reading,
    inodes: Reading,
}

impl Filesystem {
    /// Each subvolume of one btrfs has a device number of its own.
    pub fn shares_space_with(&self, other: &Self) -> bool {
        self.device == other.device || (self.is_btrfs && other.is_btrfs && self.bytes.capacity == other.bytes.capacity)
    }
}

pub fn is_in_memory(path: &Path) -> bool {
    statfs(path).is_ok_and(|filesystem| filesystem.f_type == TMPFS)
}

pub fn measure(path: &Path) -> Result<Filesystem, String> {
    let ask = || -> rustix::io::Result<_> {
        let space = statvfs(path)?;
        let bytes = |blocks: u64| blocks.saturating_mul(space.f_frsize);
        Ok(Filesystem {
            device: stat(path)?.st_dev,
            is_btrfs: statfs(path)?.f_type == BTRFS,
            bytes: Reading { available: bytes(space.f_bavail), capacity: bytes(space.f_blocks) },
            inodes: Reading { available: space.f_favail, capacity: space.f_files },
        })
    };
    ask().map_err(|error| format!("cannot measure {}: {error}", path.display()))
}

/// A filesystem that does not count something gives its capacity as zero, and has no such signal.
pub fn readings(
    filesystem: &Result<Filesystem, String>,
    bytes: PressureSignal,
    inodes: PressureSignal,
) -> impl Iterator<Item = (PressureSignal, Result<Reading, String>)> + use<> {
    let filesystem = filesystem.as_ref().map_err(String::clone);
    let both = [(bytes, filesystem.clone().map(|it| it.bytes)), (inodes, filesystem.map(|it| it.inodes))];
    both.into_iter().filter(|(_, reading)| !matches!(reading, Ok(Reading { capacity: 0, .. })))
}
