//! Where a job's `destination` is, and writing there while tasks may be changing what is on the way. No link is followed.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use drayman_events::job::Driver;
use rustix::{
    fs::{AtFlags, Gid, Mode, OFlags, Uid, fchmod, fchown, mkdirat, openat, renameat, unlinkat},
    io::Errno,
};

use crate::{confined::Place, driver::Launch};

/// A place in a task's directory, or in the one that its group shares.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Site {
    alloc_dir: PathBuf,
    /// The first is the task's name or `alloc`.
    parts: Vec<OsString>,
}

/// What is `None` stays the agent's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Owner {
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Site {
    /// `path` is filled in. It is relative to the task's directory, or absolute as the task sees it.
    pub fn of(Launch { task, dirs, .. }: &Launch, path: &str) -> Result<Self, String> {
        let has_own_root = matches!(task.driver, Driver::Exec(_));
        Self::find(&dirs.alloc, &task.name, has_own_root, path.as_ref())
            .ok_or_else(|| format!("{path:.200?} is outside the task's directory and the shared alloc/"))
    }

    fn find(alloc_dir: &Path, task: &str, has_own_root: bool, path: &Path) -> Option<Self> {
        let (mut parts, rest) = match path.strip_prefix(alloc_dir) {
            Ok(rest) => (Vec::new(), rest),
            Err(_) if path.starts_with("/alloc") => (Vec::new(), path),
            Err(_) => (vec![OsString::from(task)], path),
        };
        for component in rest.components() {
            match component {
                Component::Normal(name) => parts.push(name.to_owned()),
                Component::ParentDir => _ = parts.pop()?,
                _ => {}
            }
        }
        // The shared directory is mounted there.
        if has_own_root && parts.starts_with(&[task.into(), "alloc".into()]) {
            parts.remove(0);
        }
        let is_inside = parts.first().is_some_and(|top| top == task || top == "alloc");
        is_inside.then(|| Self { alloc_dir: alloc_dir.to_owned(), parts })
    }

    /// Makes it a directory, with what is missing on the way.
    pub fn directory(&self, owner: Owner) -> io::Result<Place> {
        self.walk(&self.parts, |outer, name| subdirectory(outer, name, owner))
    }

    /// The directory that holds it, which is made if need be, and its name there.
    pub fn entry(&self, owner: Owner) -> io::Result<(Place, &OsStr)> {
        let (name, way) = self.parts.split_last().filter(|(_, way)| !way.is_empty()).ok_or(Errno::ISDIR)?;
        Ok((self.walk(way, |outer, name| subdirectory(outer, name, owner))?, name))
    }

    /// Replaces the file in one step.
    pub fn write(&self, content: impl Read, mode: u32, owner: Owner) -> io::Result<()> {
        let (directory, name) = self.entry(Owner::default())?;
        replace_file(&directory, name, content, mode, owner)
    }

    /// Only a regular file.
    pub fn read(&self) -> io::Result<File> {
        Ok(self.walk(&self.parts, |outer, name| Ok(outer.child(name)?))?.read()?)
    }

    fn walk(&self, way: &[OsString], step: impl Fn(&Place, &OsStr) -> io::Result<Place>) -> io::Result<Place> {
        way.iter().try_fold(Place::directory(&self.alloc_dir)?, |outer, name| step(&outer, name))
    }
}

impl Owner {
    pub fn ids(self) -> (Option<Uid>, Option<Gid>) {
        let valid = |id: Option<u32>| id.filter(|id| *id != u32::MAX);
        (valid(self.uid).map(Uid::from_raw), valid(self.gid).map(Gid::from_raw))
    }

    fn apply(self, file: &File, mode: u32) -> io::Result<()> {
        let (uid, gid) = self.ids();
        fchown(file, uid, gid)?;
        Ok(fchmod(file, Mode::from_raw_mode(mode & 0o777))?)
    }
}

/// Makes it if it is missing. Only then does it get the owner.
pub fn subdirectory(outer: &Place, name: &OsStr, owner: Owner) -> io::Result<Place> {
    let made = mkdirat(outer, name, Mode::RWXU);
    if made != Err(Errno::EXIST) {
        made?;
    }
    let inner = outer.child(name)?;
    if !inner.metadata.is_dir() {
        let kind = if inner.metadata.is_symlink() { "a link, which is not followed" } else { "not a directory" };
        return Err(io::Error::other(format!("{:.100?} is {kind}", name.to_string_lossy())));
    }
    if made.is_ok() {
        owner.apply(&File::open(inner.path())?, 0o755)?;
    }
    Ok(inner)
}

/// A link of that name is replaced too. The file is never set-user-ID.
pub fn replace_file(outer: &Place, name: &OsStr, mut content: impl Read, mode: u32, owner: Owner) -> io::Result<()> {
    let draft = format!(".draft-{:016x}", fastrand::u64(..));
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(openat(outer, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    let written = io::copy(&mut content, &mut file).and_then(|_| owner.apply(&file, mode));
    drop(file);
    let placed = written.and_then(|()| Ok(renameat(outer, &draft, outer, name)?));
    placed.inspect_err(|_| _ = unlinkat(outer, &draft, AtFlags::empty()))
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn a_destination_stays_in_the_tasks_directory_or_the_shared_one() {
        let cases = [
            ("local/./x", false, Some("t/local/x")),
            ("/local/x", false, Some("t/local/x")),
            ("/d/a/t/local/x", false, Some("t/local/x")),
            ("/alloc/x", false, Some("alloc/x")),
            ("../alloc/x", false, Some("alloc/x")),
            ("alloc/x", false, Some("t/alloc/x")),
            ("alloc/x", true, Some("alloc/x")),
            ("../sibling/x", false, None),
            ("..", false, None),
            ("../../a/t", false, None),
        ];
        for (path, has_own_root, expected) in cases {
            let found = Site::find("/d/a".as_ref(), "t", has_own_root, path.as_ref());
            assert_eq!(found.map(|site| PathBuf::from_iter(site.parts)), expected.map(PathBuf::from), "{path}");
        }
    }

    #[test]
    fn nothing_is_written_through_a_link() {
        let folder = tempfile::tempdir().unwrap();
        let (root, outside) = (folder.path().join("a"), folder.path().join("outside"));
        [&root.join("t"), &outside].into_iter().for_each(|path| fs::create_dir_all(path).unwrap());
        symlink(&outside, root.join("t/way")).unwrap();
        symlink(outside.join("f"), root.join("t/end")).unwrap();
        let site = |path: &str| Site::find(&root, "t", false, path.as_ref()).unwrap();
        let write = |path| site(path).write(&b"new"[..], 0o644, Owner::default());
        assert!(write("way/f").unwrap_err().to_string().contains("is a link"));
        for path in ["end", "deep/er/f"] {
            write(path).unwrap();
            assert_eq!(io::read_to_string(site(path).read().unwrap()).unwrap(), "new");
        }
        assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
    }
}
