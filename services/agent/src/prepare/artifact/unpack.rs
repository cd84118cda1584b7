//! Puts what was downloaded at its destination.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, BufReader, Read},
    path::PathBuf,
};

use drayman_events::{
    download::{Compression, Contents, Packing},
    job::ArtifactMode,
};

use super::read_text;
use crate::prepare::{
    site::{Owner, Site, replace_file, subdirectory},
    tree::{self, Allowance, Entry, Kind, Provenance, Tree, Visit},
};

pub const PLAIN_FILE: u32 = 0o644;
const MAX_LINK_BYTES: u64 = 4096;
/// Twice what `xz -9` needs.
const MAX_XZ_MEMORY_KIB: u32 = 128 * 1024;
/// A tar archive's long names are read into memory.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub struct Target {
    pub site: Site,
    pub owner: Owner,
    pub mode: ArtifactMode,
    pub subdirectory: Vec<String>,
    pub entries: Allowance,
    pub bytes: Allowance,
}

impl Target {
    pub fn unpack(mut self, file: File, contents: &Contents) -> io::Result<()> {
        match contents.packing {
            Packing::Zip => self.fill(|visit| read_zip(file, visit)),
            Packing::Tar(compression) => {
                let (stream, rest) = (self.bytes.clone(), decompress(file, compression)?);
                self.fill(|visit| read_tar(rest, stream, visit))
            }
            Packing::Single(compression) => {
                let content = self.bytes.meter(decompress(file, compression)?);
                if self.mode == ArtifactMode::File {
                    let (outer, name) = self.site.entry(self.owner)?;
                    return replace_file(&outer, name, content, PLAIN_FILE, self.owner);
                }
                let (way, name) = contents.local_name().rsplit_once('/').unwrap_or((".", contents.local_name()));
                let mut outer = self.site.directory(self.owner)?;
                for part in way.split('/').filter(|part| *part != ".") {
                    outer = subdirectory(&outer, part.as_ref(), self.owner)?;
                }
                replace_file(&outer, name.as_ref(), content, PLAIN_FILE, self.owner)
            }
        }
    }

    pub fn fill(self, read: impl FnOnce(Visit<'_>) -> io::Result<()>) -> io::Result<()> {
        let Self { site, owner, mode, subdirectory, entries, bytes } = self;
        let (root, only_name) = match mode {
            ArtifactMode::File => site.entry(owner).map(|(outer, name)| (outer, Some(PathBuf::from(name))))?,
            ArtifactMode::Any | ArtifactMode::Dir => (site.directory(owner)?, None),
        };
        let (provenance, subdirectory) = (Provenance::Download(owner), subdirectory.into_iter().map(OsString::from));
        let mut tree = Tree { root, provenance, subdirectory: subdirectory.collect(), entries, bytes, taken: 0 };
        read(&mut |entry| match (&only_name, entry.kind) {
            (None, kind) => tree.add(Entry { kind, ..entry }),
            (Some(_), Kind::Directory) => tree.entries.spend(1),
            (Some(path), Kind::File(content)) if tree.taken == 0 => {
                tree.add(Entry { path, kind: Kind::File(content), ..entry })
            }
            (Some(_), _) => Err(io::Error::other("the `mode` \"file\" needs an archive of just one file")),
        })?;
        match (tree.taken, tree.subdirectory.is_empty()) {
            (0, true) => Err(io::Error::other("it holds nothing")),
            (0, false) => Err(io::Error::other("it holds nothing in the subdirectory after `//`")),
            _ => Ok(()),
        }
    }
}

fn decompress(file: File, compression: Option<Compression>) -> io::Result<Box<dyn Read>> {
    let file = BufReader::new(file);
    Ok(match compression {
        None => Box::new(file),
        Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(file)),
        Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(file)),
        Some(Compression::Xz) => Box::new(lzma_rust2::XzReader::new_mem_limit(file, true, MAX_XZ_MEMORY_KIB)),
        Some(Compression::Zstd) => Box::new(zstd::Decoder::with_buffer(file)?),
    })
}

/// Bounds what is read between one entry's content and the next.
fn read_tar(source: impl Read, mut stream: Allowance, visit: Visit<'_>) -> io::Result<()> {
    struct Bounded<'a, R>(R, &'a std::cell::Cell<u64>);
    impl<R: Read> Read for Bounded<'_, R> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let count = self.0.read(buffer)?;
            let left = self.1.get().checked_sub(count as u64);
            self.1.set(left.ok_or_else(|| io::Error::other("an entry's header is over 1 MiB"))?);
            Ok(count)
        }
    }
    // The holes of a sparse file are read although they are not in the stream.
    let (left, mut skipped) = (std::cell::Cell::new(MAX_HEADER_BYTES), stream.clone());
    tree::read_tar(Bounded(stream.meter(source), &left), &mut |entry| {
        left.set(u64::MAX);
        match entry.kind {
            Kind::File(content) => {
                visit(Entry { kind: Kind::File(&mut *content), ..entry })?;
                io::copy(&mut skipped.meter(content), &mut io::sink())?;
            }
            _ => visit(entry)?,
        }
        left.set(MAX_HEADER_BYTES);
        Ok(())
    })
}

fn read_zip(file: File, visit: Visit<'_>) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file))?;
    for number in 0..archive.len() {
        let mut entry = archive.by_index(number)?;
        let path = PathBuf::from(String::from_utf8_lossy(entry.name_raw()).replace('\\', "/"));
        let mode = entry.unix_mode().filter(|mode| mode & 0o777 != 0);
        let (kind, usual) = if entry.is_dir() {
            (Kind::Directory, 0o755)
        } else if entry.is_symlink() {
            (Kind::Link(read_text(&mut entry, MAX_LINK_BYTES)?.into()), 0)
        } else {
            (Kind::File(&mut entry), PLAIN_FILE)
        };
        visit(Entry { path: &path, kind, mode: mode.unwrap_or(usual), owner: Owner::default(), modified: None })?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prepare::tree::Interest;

    #[test]
    fn the_holes_of_a_sparse_file_count_even_if_it_is_not_taken() {
        let (mut header, size) = (tar::Header::new_gnu(), 1 << 20);
        header.set_path("holes").unwrap();
        header.set_entry_type(tar::EntryType::GNUSparse);
        header.set_size(0);
        let gnu = header.as_gnu_mut().unwrap();
        gnu.set_real_size(size);
        gnu.sparse[0].set_offset(size);
        gnu.sparse[0].set_length(0);
        header.set_cksum();
        let interest = Interest::default();
        let read = |limit| read_tar(&header.as_bytes()[..], interest.allow(limit, "size"), &mut |_| Ok(()));
        read(size).unwrap();
        assert!(read(size / 2).unwrap_err().to_string().contains("`size`"));
    }
}
