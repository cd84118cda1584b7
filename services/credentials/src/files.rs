//! Files that appear whole or not at all, and are never more open than they end up.

use std::{
    fs::{self, File, Permissions},
    io::{Read, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::Context;
use tempfile::NamedTempFile;

/// No credential comes near this, and a wrong path may name anything.
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub enum Mode {
    Public = 0o644,
    Secret = 0o600,
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    let text = File::open(path).and_then(|file| std::io::read_to_string(file.take(MAX_BYTES)));
    text.with_context(|| format!("cannot read {}", path.display()))
}

/// Only its owner can read it.
pub fn draft_for(path: &Path) -> anyhow::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    NamedTempFile::new_in(folder).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, text: &str, mode: Mode) -> anyhow::Result<()> {
    let mut draft = draft_for(path)?;
    let written = draft
        .write_all(text.as_bytes())
        .and_then(|()| fs::set_permissions(draft.path(), Permissions::from_mode(mode as u32)))
        .and_then(|()| draft.as_file().sync_all())
        .and_then(|()| Ok(draft.persist(path)?));
    written.map(drop).with_context(|| format!("cannot write {}", path.display()))
}
