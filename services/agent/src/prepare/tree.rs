//! Writes a tree of files that comes from elsewhere into a directory, and nowhere else.
//!
//! No link is followed, not even one that it has just made, and nothing gets a set-ID bit.

#[cfg(test)]
mod tests;

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
    sync::{Arc, Weak},
};

use rustix::fs::{
    AtFlags, Mode, Timespec, Timestamps, UTIME_OMIT, chownat, fchmod, fchown, readlinkat, symlinkat, unlinkat,
    utimensat,
};

use super::site::{Owner, replace_file, subdirectory};
use crate::confined::Place;

const MAX_DEPTH: usize = 64;

/// Held by the future that waits for work on another thread. The work stops once it is dropped.
#[derive(Debug, Default)]
pub struct Interest(Arc<()>);

/// How much more may be read, while anybody is interested.
#[derive(Debug, Clone)]
pub struct Allowance {
    interest: Weak<()>,
    setting: &'static str,
    limit: u64,
    used: u64,
}

impl Interest {
    /// Zero sets no limit.
    pub fn allow(&self, limit: u64, setting: &'static str) -> Allowance {
        Allowance { interest: Arc::downgrade(&self.0), setting, limit, used: 0 }
    }
}

impl Allowance {
    pub fn spend(&mut self, amount: u64) -> io::Result<()> {
        self.used = self.used.saturating_add(amount);
        if self.interest.strong_count() == 0 {
            Err(io::Error::other("it is no longer wanted"))
        } else if self.limit > 0 && self.used > self.limit {
            Err(io::Error::other(format!("it is over this node's `{}` of {}", self.setting, self.limit)))
        } else {
            Ok(())
        }
    }

    pub fn meter<R: Read>(&mut self, source: R) -> Metered<'_, R> {
        Metered(source, self)
    }
}

pub struct Metered<'a, R>(R, &'a mut Allowance);

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.spend(count as u64).map(|()| count)
    }
}

pub struct Entry<'a> {
    pub path: &'a Path,
    pub kind: Kind<'a>,
    pub mode: u32,
    pub owner: Owner,
    /// In seconds since 1970.
    pub modified: Option<i64>,
}

pub enum Kind<'a> {
    Directory,
    File(&'a mut dyn Read),
    Link(PathBuf),
    /// Another name of an earlier file. It becomes a copy.
    HardLink(PathBuf),
    /// A device, a pipe or a socket.
    Special,
}

pub type Visit<'v> = &'v mut dyn FnMut(Entry<'_>) -> io::Result<()>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// All belongs to this owner, who alone may write, and no link may lead out.
    Download(Owner),
    /// A task has made it, so it stays as it was.
    Forerunner,
}

pub struct Tree {
    pub root: Place,
    pub provenance: Provenance,
    /// Only what is beneath it is taken. A part may hold one `*`, until an entry has settled it.
    pub subdirectory: Vec<OsString>,
    pub entries: Allowance,
    pub bytes: Allowance,
    pub taken: u64,
}

impl Tree {
    pub fn add(&mut self, entry: Entry<'_>) -> io::Result<()> {
        let path = entry.path;
        self.entries.spend(1)?;
        self.place(entry).map_err(|error| io::Error::other(format!("{:.200?}: {error}", path.to_string_lossy())))
    }

    fn place(&mut self, Entry { path, kind, mode, owner, modified }: Entry<'_>) -> io::Result<()> {
        let parts = self.inside(path)?;
        let Some((name, way)) = parts.split_last() else { return Ok(()) };
        let (owner, mode) = match self.provenance {
            Provenance::Download(owner) => (owner, mode & 0o755),
            Provenance::Forerunner if rustix::process::geteuid().is_root() => (owner, mode & 0o1777),
            Provenance::Forerunner => (Owner::default(), mode & 0o1777),
        };
        let mut reached = None;
        for part in way {
            let outer = reached.as_ref().unwrap_or(&self.root);
            // A directory that the archive only implies counts too.
            self.entries.spend(outer.child(part).is_err().into())?;
            reached = Some(subdirectory(outer, part, owner)?);
        }
        let (outer, (uid, gid)) = (reached.as_ref().unwrap_or(&self.root), owner.ids());
        self.taken += 1;
        match kind {
            // One that was there, such as `local`, is left as it is.
            Kind::Directory if outer.child(name).is_ok_and(|found| found.metadata.is_dir()) => return Ok(()),
            Kind::Directory => {
                let made = File::open(subdirectory(outer, name, owner)?.path())?;
                fchown(&made, uid, gid)?;
                fchmod(&made, Mode::from_raw_mode(mode | 0o700))?;
            }
            Kind::File(content) => replace_file(outer, name, self.bytes.meter(content), mode, owner)?,
            Kind::HardLink(earlier) => {
                let earlier = Self::beneath(&self.subdirectory, &parts_of(&earlier)?);
                let (first, rest) =
                    earlier.split_first().ok_or_else(|| io::Error::other("it links to what is not taken"))?;
                let original = rest.iter().try_fold(self.root.child(first)?, |outer, part| outer.child(part))?;
                replace_file(outer, name, self.bytes.meter(original.read()?), mode, owner)?;
            }
            Kind::Link(target) => {
                if self.provenance != Provenance::Forerunner && !stays_inside(&target, way.len()) {
                    return Err(io::Error::other("it is a link that may lead out of the destination"));
                }
                _ = unlinkat(outer, *name, AtFlags::empty());
                symlinkat(&target, outer, *name)?;
                // Through its descriptor, since a task may have put something else in its place.
                let link = outer.child(name)?;
                if link.metadata.is_symlink() {
                    chownat(&link, "", uid, gid, AtFlags::EMPTY_PATH)?;
                }
            }
            Kind::Special => return Err(io::Error::other("it is a device, a pipe or a socket")),
        }
        if let Some(tv_sec) = modified {
            let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
            let times = Timestamps { last_access, last_modification: Timespec { tv_sec, tv_nsec: 0 } };
            _ = utimensat(outer, *name, &times, AtFlags::SYMLINK_NOFOLLOW);
        }
        Ok(())
    }

    /// Empty if it is not to be taken.
    fn inside<'p>(&mut self, path: &'p Path) -> io::Result<Vec<&'p OsStr>> {
        let parts = parts_of(path)?;
        let fits = |(pattern, part): (&OsString, &&OsStr)| match pattern.to_str().and_then(|it| it.split_once('*')) {
            Some((start, end)) => part.to_string_lossy().strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
            None => pattern == part,
        };
        if parts.len() > self.subdirectory.len() && self.subdirectory.iter().zip(&parts).all(fits) {
            self.subdirectory = parts[..self.subdirectory.len()].iter().map(OsString::from).collect();
        }
        Ok(Self::beneath(&self.subdirectory, &parts))
    }

    fn beneath<'p>(subdirectory: &[OsString], parts: &[&'p OsStr]) -> Vec<&'p OsStr> {
        let split = parts.split_at_checked(subdirectory.len());
        split.filter(|(start, _)| start.iter().eq(subdirectory)).map(|(_, rest)| rest.to_vec()).unwrap_or_default()
    }
}

/// Like `tar`, it takes an absolute name for a relative one.
fn parts_of(path: &Path) -> io::Result<Vec<&OsStr>> {
    let mut parts = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(_) if parts.len() == MAX_DEPTH => return Err(too_deep()),
            Component::Normal(part) => parts.push(part),
            Component::ParentDir => return Err(io::Error::other("its name holds `..`")),
            _ => {}
        }
    }
    Ok(parts)
}

fn too_deep() -> io::Error {
    io::Error::other(format!("it is over {MAX_DEPTH} levels deep"))
}

/// `..` may only come first, since after a name, which may be another link's, it could lead anywhere.
fn stays_inside(target: &Path, depth: usize) -> bool {
    let steps: Vec<_> = target.components().filter(|step| *step != Component::CurDir).collect();
    let ups = steps.iter().take_while(|step| **step == Component::ParentDir).count();
    ups <= depth && steps[ups..].iter().all(|step| matches!(step, Component::Normal(_)))
}

pub fn read_tar(archive: impl Read, visit: Visit<'_>) -> io::Result<()> {
    use tar::EntryType as Type;
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let (header, path) = (entry.header().clone(), entry.path()?.into_owned());
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        let kind = match header.entry_type() {
            Type::XGlobalHeader => continue,
            Type::Directory => Kind::Directory,
            Type::Regular if entry.path_bytes().ends_with(b"/") => Kind::Directory,
            Type::Regular | Type::Continuous | Type::GNUSparse => Kind::File(&mut entry),
            Type::Symlink => Kind::Link(target),
            Type::Link => Kind::HardLink(target),
            _ => Kind::Special,
        };
        let id = |id: io::Result<u64>| id.ok()?.try_into().ok();
        let owner = Owner { uid: id(header.uid()), gid: id(header.gid()) };
        let modified = header.mtime().ok().and_then(|seconds| seconds.try_into().ok());
        visit(Entry { path: &path, kind, mode: header.mode().unwrap_or(0o644), owner, modified })?;
    }
    Ok(())
}

/// Visits `place`, under the name `path`, and all beneath it, each with its size. Pipes and sockets are left out.
pub fn read_directory(
    place: &Place,
    path: &Path,
    visit: &mut dyn FnMut(Entry<'_>, u64) -> io::Result<()>,
) -> io::Result<()> {
    let (facts, mut file) = (&place.metadata, None);
    let kind = if facts.is_file() {
        Kind::File(file.insert(File::open(place.path())?.take(facts.len())))
    } else if facts.is_symlink() {
        Kind::Link(OsString::from_vec(readlinkat(place, "", Vec::new())?.into_bytes()).into())
    } else if facts.is_dir() {
        Kind::Directory
    } else {
        return Ok(());
    };
    let owner = Owner { uid: Some(facts.uid()), gid: Some(facts.gid()) };
    visit(Entry { path, kind, mode: facts.mode() & 0o7777, owner, modified: Some(facts.mtime()) }, facts.len())?;
    if facts.is_dir() {
        for entry in fs::read_dir(place.path())? {
            let name = entry?.file_name();
            let path = path.join(&name);
            parts_of(&path)?;
            read_directory(&place.child(name)?, &path, visit)?;
        }
    }
    Ok(())
}
