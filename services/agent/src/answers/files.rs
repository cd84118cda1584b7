//! Describes, lists and reads the files of an allocation.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, Metadata},
    io,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        fs::{FileExt, MetadataExt},
    },
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

use drayman_events::{
    AllocId, Timestamp,
    wire::{FileChunk, FileCursor, FileInfo, FileListing, FileStat, NodeError},
};
use rustix::io::Errno;
use tokio::time::Instant;

use super::{Answerer, MAX_CHUNK_BYTES, POLL_INTERVAL, SLICE_LATENESS};
use crate::{
    confined::{Barred, Place},
    core::Files,
};

/// With the longest names, a page is well within a NATS message.
const PAGE_ENTRIES: usize = 2048;
/// Each page reads all the names.
const MAX_ENTRIES: usize = 100_000;
const SNIFFED_BYTES: usize = 512;

impl Answerer {
    pub(super) async fn stat_file(&self, alloc: AllocId, path: &str) -> Result<FileStat, NodeError> {
        let name = Path::new(path).file_name().map_or(b"/".to_vec(), |name| name.as_bytes().to_vec());
        self.with_file(alloc, path, |place| {
            Ok(FileStat { is_text: is_text(&place), info: info(name, &place.metadata) })
        })
        .await
    }

    pub(super) async fn list_files(
        &self,
        alloc: AllocId,
        path: &str,
        after: Vec<u8>,
    ) -> Result<FileListing, NodeError> {
        let listing = self.with_file(alloc, path, move |place| list(&place, &after)).await?;
        listing.ok_or_else(|| NodeError::Invalid(format!("{path:?} has over {MAX_ENTRIES} entries, too many to list")))
    }

    pub(super) async fn read_file(
        &self,
        alloc: AllocId,
        path: &str,
        from: FileCursor,
        most: u64,
        wait: Duration,
    ) -> Result<FileChunk, NodeError> {
        let (deadline, mut wakeup) = (Instant::now() + wait, None);
        loop {
            let (chunk, place) =
                self.with_file(alloc, path, move |place| Ok((read(&place, from, most)?, place))).await?;
            if from != FileCursor::AfterStart(chunk.size) || Instant::now() >= deadline {
                return Ok(chunk);
            }
            match &wakeup {
                None => {
                    // Reads again before it sleeps, since a write may have come just before the watch began.
                    wakeup = self.wakeups.watch(&place, "").ok();
                    if wakeup.is_none() {
                        tokio::time::sleep(POLL_INTERVAL.min(wait)).await;
                    }
                }
                Some(wakeup) => _ = tokio::time::timeout_at(deadline, wakeup.written()).await,
            }
        }
    }

    async fn with_file<T: Send + 'static>(
        &self,
        alloc: AllocId,
        path: &str,
        work: impl FnOnce(Place) -> Result<T, Barred> + Send + 'static,
    ) -> Result<T, NodeError> {
        let (directory, inside) = (self.data.alloc(alloc), path.to_owned());
        if self.core.borrow().files(alloc).is_some_and(|files| files != Files::Kept) {
            return Err(NodeError::NotFound(format!("the files of allocation {} were cleaned up", alloc.short())));
        }
        let deadline = Instant::now() + SLICE_LATENESS;
        while !directory.exists() {
            if Instant::now() >= deadline {
                return Err(NodeError::NotFound(format!("this node has no files of allocation {}", alloc.short())));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        let outcome = self.off_thread(move || Ok(Place::within(&directory, inside.as_ref()).and_then(work))).await?;
        outcome.map_err(|barred| explain(path, barred))
    }
}

fn explain(path: &str, barred: Barred) -> NodeError {
    let message = format!("{path:?} {barred}");
    match barred {
        // Nomad's clients look for these words.
        Barred::Os(Errno::NOENT) => NodeError::NotFound(format!("{path:?}: no such file or directory")),
        Barred::Outside | Barred::Mount | Barred::Withheld | Barred::HardLinked | Barred::Os(Errno::ACCESS) => {
            NodeError::Forbidden(message)
        }
        Barred::Irregular
        | Barred::TooDeep
        | Barred::TooManyLinks
        | Barred::Os(Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG | Errno::INVAL) => NodeError::Invalid(message),
        Barred::Os(_) => NodeError::Failed(message),
    }
}

fn info(name: Vec<u8>, metadata: &Metadata) -> FileInfo {
    let nanos = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    FileInfo { name, mode: metadata.mode(), size: metadata.len(), modified: Timestamp::from_unix_nanos(nanos) }
}

fn is_text(place: &Place) -> Option<bool> {
    let mut start = [0; SNIFFED_BYTES];
    let count = place.read().ok()?.read_at(&mut start, 0).ok()?;
    let start = &start[..count];
    // The last character may have been cut in two.
    Some(!start.contains(&0) && str::from_utf8(start).err().is_none_or(|error| error.error_len().is_none()))
}

/// `None` if there are too many.
fn list(directory: &Place, after: &[u8]) -> Result<Option<FileListing>, Barred> {
    if !directory.metadata.is_dir() {
        return Err(Errno::NOTDIR.into());
    }
    let (path, mut names, mut has_more) = (directory.path(), BTreeSet::new(), false);
    for (seen, entry) in fs::read_dir(&path)?.enumerate() {
        if seen == MAX_ENTRIES {
            return Ok(None);
        }
        names.extend(Some(entry?.file_name().into_vec()).filter(|name| name.as_slice() > after));
        has_more |= names.len() > PAGE_ENTRIES && names.pop_last().is_some();
    }
    let more_after = names.last().filter(|_| has_more).cloned();
    let mut entries = Vec::new();
    for name in names {
        match path.join(OsStr::from_bytes(&name)).symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            metadata => entries.push(info(name, &metadata?)),
        }
    }
    Ok(Some(FileListing { entries, more_after }))
}

fn read(place: &Place, from: FileCursor, most: u64) -> Result<FileChunk, Barred> {
    let (file, size) = (place.read()?, place.metadata.len());
    let start = match from {
        FileCursor::AfterStart(skip) => skip.min(size),
        FileCursor::BeforeEnd(keep) => size.saturating_sub(keep),
    };
    let mut data = vec![0; (size - start).min(most).min(MAX_CHUNK_BYTES) as usize];
    let count = file.read_at(&mut data, start)?;
    data.truncate(count);
    // A new file often gets the inode of one that was just deleted.
    let born = place.metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let identity = (place.metadata.ino(), born.unwrap_or_default().as_nanos() as u64);
    Ok(FileChunk { data, offset: start + count as u64, size, identity })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_directory_is_listed_in_pages_that_miss_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let names: Vec<_> = (0..=PAGE_ENTRIES).map(|number| format!("{number:05}").into_bytes()).collect();
        names.iter().for_each(|name| fs::write(folder.path().join(OsStr::from_bytes(name)), "").unwrap());
        let directory = Place::directory(folder.path()).unwrap();
        let first = list(&directory, b"").unwrap().unwrap();
        let second = list(&directory, &first.more_after.unwrap()).unwrap().unwrap();
        assert_eq!((second.entries.len(), second.more_after), (1, None));
        assert!(first.entries.into_iter().chain(second.entries).map(|entry| entry.name).eq(names));
    }

    #[test]
    fn a_directory_is_listed_up_to_the_limit_and_no_further() {
        // In memory, where so many entries are quickly made.
        let folder = tempfile::tempdir_in("/dev/shm").unwrap();
        let add = |number: usize| fs::write(folder.path().join(number.to_string()), "").unwrap();
        let is_listed = || list(&Place::directory(folder.path()).unwrap(), b"z").unwrap().is_some();
        (0..MAX_ENTRIES).for_each(add);
        assert!(is_listed());
        add(MAX_ENTRIES);
        assert!(!is_listed());
    }
}
