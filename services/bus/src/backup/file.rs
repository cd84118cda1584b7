//! Exports on disk. All of this blocks.

use std::{
    fs::{self, File},
    io::{self, BufReader, Seek},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use drayman_archive::export::{ExportError, ExportReader, Item};
use drayman_events::record::Position;
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

use super::{Reached, Summary};

/// Reads and replays a whole export. Gives its last position too.
pub fn inspect(input: impl io::Read, reached: &Reached) -> Result<(Summary, Position), ExportError> {
    let (mut reader, mut state) = ExportReader::open(BufReader::new(input))?;
    let (base, mut audit_events) = (reader.position(), 0);
    for item in &mut reader {
        match item? {
            Item::Audit(_) => audit_events += 1,
            Item::Record(record, _) => state.apply_record(&record),
        }
        reached.set(state.index());
    }
    Ok((Summary::new(base, audit_events, reader.position(), &state), reader.position()))
}

/// A file that only its owner can read, and that takes its name only once it has been read back as a whole export.
#[derive(Debug)]
pub struct Draft {
    file: File,
    folder: PathBuf,
    path: PathBuf,
    /// Where the file system allows, it has no name at all, so that even SIGKILL leaves nothing.
    temporary: Option<TempPath>,
}

fn temporary_names() -> tempfile::Builder<'static, 'static> {
    let mut names = tempfile::Builder::new();
    names.prefix(".drayman-").suffix(".partial");
    names
}

impl Draft {
    pub fn create(path: &Path) -> anyhow::Result<Self> {
        Self::open(path).with_context(|| format!("cannot write {}", path.display()))
    }

    fn open(path: &Path) -> anyhow::Result<Self> {
        // The rename would replace a device or a link, rather than write to it.
        ensure!(fs::metadata(path).ok().is_none_or(|found| found.is_file()), "it is not a regular file");
        let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().context("it is not a file")?.to_owned();
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
        let (file, temporary) = match rustix::fs::open(&folder, flags, Mode::RUSR | Mode::WUSR) {
            Ok(nameless) => (nameless.into(), None),
            Err(_) => {
                fs::metadata(&folder)?;
                let (file, name) = temporary_names().tempfile_in(&folder)?.into_parts();
                (file, Some(name))
            }
        };
        Ok(Self { file, folder, path, temporary })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn commit(self, reached: &Reached) -> anyhow::Result<Summary> {
        let path = self.path.clone();
        self.check_and_rename(reached).with_context(|| format!("cannot write {}", path.display()))
    }

    fn check_and_rename(mut self, reached: &Reached) -> anyhow::Result<Summary> {
        self.file.sync_all()?;
        self.file.rewind()?;
        let (summary, _) = inspect(&self.file, reached).context("it does not read back as an export")?;
        let open = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let link = |name: &Path| Ok(rustix::fs::linkat(CWD, &open, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        let named = match self.temporary {
            Some(named) => named,
            None => temporary_names().make_in(&self.folder, link)?.into_temp_path(),
        };
        named.persist(&self.path).map_err(|failure| failure.error)?;
        File::open(&self.folder)?.sync_all()?;
        Ok(summary)
    }
}
