//! The store's file, with room to grow that nothing else can take.
//!
//! Room that is merely free goes to whatever is filling the disk. So the file's blocks are allocated ahead of redb's
//! need, and it keeps them when redb shrinks it. A file longer than redb expects is what a crash leaves too.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use redb::{BackendError, StorageBackend};
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};

const HEADROOM_BYTES: u64 = 512 << 10;
/// A file larger than this does shrink.
const MAX_KEPT_BYTES: u64 = 4 << 20;

#[derive(Debug)]
pub struct RoomyFile {
    file: File,
    /// What redb takes it to be.
    length: AtomicU64,
    has_headroom: AtomicBool,
}

impl RoomyFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        match file.metadata()?.len() {
            // redb would make a new database of it.
            0 => Err(io::Error::other("it is empty")),
            length => Ok(Self { file, length: length.into(), has_headroom: false.into() }),
        }
    }

    fn make_headroom(&self) {
        let bytes = self.length.load(Relaxed) + HEADROOM_BYTES;
        let outcome = fallocate(&self.file, FallocateFlags::KEEP_SIZE, 0, bytes);
        self.has_headroom.store(matches!(outcome, Ok(()) | Err(Errno::OPNOTSUPP)), Relaxed);
    }
}

/// It takes no lock, since the agent holds that of the data directory.
impl StorageBackend for RoomyFile {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.length.load(Relaxed))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.file.read_exact_at(out, offset)?)
    }

    fn set_len(&self, length: u64) -> Result<(), BackendError> {
        const ZEROS: &[u8] = &[0; 4096];
        let real = self.file.metadata()?.len();
        // redb expects new room to be blank.
        let reused = self.length.load(Relaxed)..length.min(real);
        for offset in reused.clone().step_by(ZEROS.len()) {
            self.file.write_all_at(&ZEROS[..ZEROS.len().min((reused.end - offset) as usize)], offset)?;
        }
        if length > real || real > MAX_KEPT_BYTES {
            self.file.set_len(length)?;
        }
        self.length.store(length, Relaxed);
        self.make_headroom();
        Ok(())
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        if !self.has_headroom.load(Relaxed) {
            self.make_headroom();
        }
        Ok(self.file.sync_data()?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.file.write_all_at(data, offset)?)
    }
}
