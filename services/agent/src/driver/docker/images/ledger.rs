//! The images that this agent pulled. One that is missing from here is never removed, so every loss is on the safe side.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use bollard::models::ImageInspect;
use drayman_events::{AllocId, Timestamp};
use serde::{Deserialize, Serialize};
use tracing::warn;

const VERSION: u32 = 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// As the engine lists them.
    pub names: BTreeSet<String>,
    /// The end of this agent's latest pull of it.
    pub pulled: Timestamp,
    /// What the engine then gave as the last time that anybody tagged it.
    pub tagged: Option<String>,
    pub last_used: Timestamp,
    /// Each with its last use.
    pub allocs: BTreeMap<AllocId, Timestamp>,
}

impl Entry {
    /// Whether it has a name or a tagging that is not this agent's.
    pub fn is_shared(&self, image: &ImageInspect) -> bool {
        let is_own_repository = |digest: &String| {
            let repository = digest.split('@').next();
            self.names.iter().any(|name| name.split_once('@').or(name.rsplit_once(':')).map(|it| it.0) == repository)
        };
        tagged(image) != self.tagged
            || !image.repo_tags.iter().flatten().all(|tag| self.names.contains(tag))
            || !image.repo_digests.iter().flatten().all(is_own_repository)
    }
}

pub fn tagged(image: &ImageInspect) -> Option<String> {
    image.metadata.as_ref()?.last_tag_time.clone()
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    images: T,
}

pub struct Ledger {
    /// By image ID.
    pub entries: BTreeMap<String, Entry>,
    /// `None` if a later build wrote the file, which is then left as it is.
    path: Option<PathBuf>,
    /// Whether the file lacks a change.
    pub is_behind: bool,
}

impl Ledger {
    pub fn open(path: PathBuf) -> Self {
        let read = || -> io::Result<Option<_>> {
            let stored: Stored<serde_json::Value> = serde_json::from_slice(&fs::read(&path)?)?;
            Ok((stored.version == VERSION).then(|| serde_json::from_value(stored.images)).transpose()?)
        };
        let entries = read().unwrap_or_else(|error| {
            if error.kind() != io::ErrorKind::NotFound {
                warn!(file = %path.display(), %error, "cannot read which images this agent pulled, so they will stay");
            }
            Some(BTreeMap::new())
        });
        if entries.is_none() {
            warn!(file = %path.display(), "a newer agent wrote this; the images that it lists will stay");
        }
        Self { path: entries.is_some().then_some(path), entries: entries.unwrap_or_default(), is_behind: false }
    }

    /// What does not fit on the disk stays in force, and goes with the next save.
    pub async fn save(&mut self) {
        let Some(path) = self.path.clone() else { return };
        let stored = Stored { version: VERSION, images: self.entries.clone() };
        let was_behind = std::mem::replace(&mut self.is_behind, true);
        match crate::blocking(move || replace(&path, &serde_json::to_vec(&stored)?)).await {
            Ok(()) => self.is_behind = false,
            Err(error) if !was_behind => warn!(%error, "cannot store which images this agent pulled yet"),
            Err(_) => {}
        }
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    // A save whose caller has given up may still be writing.
    file.lock()?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later build must read this.
    const VERSION_1: &str = r#"{"version":1,"images":{"sha256:ab":{"names":["redis:7"],
        "pulled":"2030-01-01T00:00:00Z","tagged":null,"last_used":"2030-01-02T00:00:00Z",
        "allocs":{"00000000-0000-0000-0000-000000000007":"2030-01-02T00:00:00Z"}}}}"#;

    #[tokio::test]
    async fn a_save_that_fails_loses_nothing_and_a_newer_file_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let (path, draft) = (folder.path().join("images.json"), folder.path().join("images.new"));
        fs::write(&path, VERSION_1).unwrap();
        let mut ledger = Ledger::open(path.clone());
        ledger.entries.insert("sha256:cd".to_owned(), ledger.entries["sha256:ab"].clone());
        fs::create_dir(&draft).unwrap();
        ledger.save().await;
        assert!(ledger.is_behind);
        assert_eq!(Ledger::open(path.clone()).entries.len(), 1);
        fs::remove_dir(draft).unwrap();
        ledger.save().await;
        assert_eq!(Ledger::open(path.clone()).entries, ledger.entries);

        let newer = r#"{"version":2,"images":[]}"#;
        fs::write(&path, newer).unwrap();
        Ledger::open(path.clone()).save().await;
        assert_eq!(fs::read_to_string(path).unwrap(), newer);
    }
}
