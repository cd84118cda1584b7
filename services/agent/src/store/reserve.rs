//! Files that hold a little room and a few inodes, for the day that the disk is full.

use std::{
    convert::Infallible,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use drayman_bus::is_lack_of_room;
use rustix::{
    fs::{FallocateFlags, fallocate, statvfs},
    io::Errno,
};
use tracing::{debug, info, warn};

/// It is given up piece by piece, so that whatever fills the disk cannot take it all at once.
const PIECES: u64 = 8;
const PIECE_BYTES: u64 = 256 << 10;
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone)]
pub struct Reserve {
    directory: PathBuf,
    /// The pieces with lower numbers exist.
    held: Arc<Mutex<u64>>,
}

impl Reserve {
    pub fn find(directory: &Path) -> Self {
        let reserve = Self { directory: directory.to_owned(), held: Arc::default() };
        let is_whole = |number: &u64| fs::metadata(reserve.piece(*number)).is_ok_and(|file| file.len() == PIECE_BYTES);
        reserve.note(&mut reserve.held(), (0..PIECES).take_while(is_whole).count() as u64);
        reserve
    }

    /// Tries again with one more piece given up, for as long as `work` fails for want of room.
    pub fn spend_on<T>(&self, mut work: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
        loop {
            match work() {
                Err(problem) if is_lack_of_room(&problem) && self.give_up_a_piece() => {}
                outcome => return outcome,
            }
        }
    }

    fn give_up_a_piece(&self) -> bool {
        let mut held = self.held();
        let Some(last) = held.checked_sub(1) else { return false };
        if *held == PIECES {
            warn!("the disk is full, so the agent is drawing on its reserve");
        }
        _ = fs::remove_file(self.piece(last));
        self.note(&mut held, last);
        true
    }

    /// Takes what is missing, if that leaves as much again as the whole reserve. Says whether it is whole.
    pub fn replenish(&self) -> bool {
        let mut held = self.held();
        while *held < PIECES && self.has_room_for(2 * PIECES - *held) {
            let piece = self.piece(*held);
            if let Err(error) = fill(&piece) {
                debug!(%error, "cannot add to the reserve");
                _ = fs::remove_file(piece);
                break;
            }
            let count = *held + 1;
            self.note(&mut held, count);
        }
        *held == PIECES
    }

    pub async fn keep_whole(self) -> Infallible {
        loop {
            tokio::time::sleep(RETRY_INTERVAL).await;
            let (reserve, is_short) = (self.clone(), self.held.try_lock().is_ok_and(|held| *held < PIECES));
            if is_short && crate::blocking(move || reserve.replenish()).await {
                info!("the reserve is whole again");
            }
        }
    }

    fn has_room_for(&self, pieces: u64) -> bool {
        statvfs(&self.directory).is_ok_and(|stats| {
            let has_inodes = stats.f_files == 0 || stats.f_favail >= pieces;
            has_inodes && stats.f_bavail.saturating_mul(stats.f_frsize) >= pieces * PIECE_BYTES
        })
    }

    fn piece(&self, number: u64) -> PathBuf {
        self.directory.join(format!("reserve.{number}"))
    }

    fn held(&self) -> MutexGuard<'_, u64> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn note(&self, held: &mut u64, count: u64) {
        *held = count;
        metrics::gauge!("drayman_agent_reserve_bytes").set((count * PIECE_BYTES) as f64);
    }
}

fn fill(path: &Path) -> io::Result<()> {
    let mut file = File::create(path)?;
    match fallocate(&file, FallocateFlags::empty(), 0, PIECE_BYTES) {
        // Zeros would take no room on a filesystem that compresses.
        Err(Errno::OPNOTSUPP) => file.write_all(&Vec::from_iter((0..PIECE_BYTES).map(|_| fastrand::u8(..)))),
        outcome => Ok(outcome?),
    }
}
