//! A file that lists the nodes. It is opened by name each time, so it may be replaced by renaming.

use std::{
    fs::{self, File},
    io::{self, Read},
    path::Path,
};

use super::Fetched;
use crate::discovery::{FailureKind, Listing, MAX_ANSWER_BYTES};

pub fn fetch(path: &Path) -> Fetched {
    let unreadable = |error| FailureKind::Unavailable.because(format!("cannot read {}: {error}", path.display()));
    Listing::parse(&read(path).map_err(unreadable)?)
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for a writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_ANSWER_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
