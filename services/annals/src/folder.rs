//! Where the files are, and the manifest that says which of them count.

use std::{
    collections::HashSet,
    ffi::OsString,
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use drayman_events::codec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::pack::{Label, Pack, PackWriter, damaged};

/// Raise this when any file changes in shape or meaning, so that older ones are rebuilt.
const LAYOUT: u32 = 1;
const MANIFEST: &str = "manifest";

#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest<C> {
    pub kept: Vec<Label>,
    pub inherited: Option<Label>,
    pub volumes: Vec<Label>,
    pub snapshots: Vec<Label>,
    /// Just after the last of `volumes`.
    pub cursor: C,
}

#[derive(Debug)]
pub struct Folder {
    /// Without one the files have no names, so they go with the process however it ends.
    path: Option<PathBuf>,
    last_number: u64,
}

fn build() -> String {
    format!("{}+{}+{LAYOUT}\n", env!("CARGO_PKG_VERSION"), drayman_state::LAYOUT)
}

fn file_name(number: u64) -> String {
    format!("{number}.pack")
}

impl<C> Manifest<C> {
    fn numbers(&self) -> impl Iterator<Item = u64> {
        self.kept.iter().chain(&self.inherited).chain(&self.volumes).chain(&self.snapshots).map(|label| label.number)
    }
}

impl Folder {
    pub fn new(path: Option<PathBuf>) -> Self {
        // A long history is hundreds of open files.
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Self { path, last_number: 0 }
    }

    pub fn create(&mut self) -> io::Result<PackWriter> {
        self.last_number += 1;
        let file = match &self.path {
            Some(path) => File::create_new(path.join(file_name(self.last_number)))?,
            None => tempfile::tempfile()?,
        };
        PackWriter::new(self.last_number, file)
    }

    pub fn open(&self, label: Label) -> io::Result<Pack> {
        let path = self.path.as_ref().ok_or(io::ErrorKind::NotFound)?;
        Pack::verified(File::open(path.join(file_name(label.number)))?, label)
    }

    /// Also deletes whatever was written after the manifest.
    pub fn load<C: DeserializeOwned>(&mut self) -> io::Result<Option<Manifest<C>>> {
        let Some(path) = self.path.as_ref().filter(|path| path.join(MANIFEST).exists()) else { return Ok(None) };
        let bytes = fs::read(path.join(MANIFEST))?;
        let intact = bytes.split_last_chunk::<32>().filter(|(content, hash)| blake3::hash(content) == **hash);
        let (content, _) = intact.ok_or_else(|| damaged("its manifest is damaged"))?;
        let content = content.strip_prefix(build().as_bytes()).ok_or_else(|| damaged("another build wrote it"))?;
        let manifest: Manifest<C> = codec::decode(content).map_err(damaged)?;
        self.last_number = manifest.numbers().max().unwrap_or(0);
        self.delete_all_but(&manifest)?;
        Ok(Some(manifest))
    }

    /// Also deletes the files that it no longer lists.
    pub fn save<C: Serialize>(&self, manifest: &Manifest<C>) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut bytes = build().into_bytes();
        codec::put(&mut bytes, manifest);
        bytes.extend(*blake3::hash(&bytes).as_bytes());
        fs::write(path.join("manifest.new"), bytes)?;
        fs::rename(path.join("manifest.new"), path.join(MANIFEST))?;
        self.delete_all_but(manifest)
    }

    fn delete_all_but<C>(&self, manifest: &Manifest<C>) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let names = manifest.numbers().map(file_name).chain([MANIFEST.to_owned()]);
        let wanted: HashSet<_> = names.map(OsString::from).collect();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if !wanted.contains(&entry.file_name()) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    pub fn clear(&self) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        match path.symlink_metadata() {
            Ok(found) if found.is_file() => fs::remove_file(path)?,
            Ok(_) => fs::remove_dir_all(path)?,
            Err(_) => {}
        }
        // Jobs hold secrets.
        DirBuilder::new().recursive(true).mode(0o700).create(path)
    }
}
