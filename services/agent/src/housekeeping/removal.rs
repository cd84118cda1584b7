//! Removes a directory that a task has had its way with.
//!
//! Every step goes by descriptor and follows no link. One directory is open at a time, so depth costs neither stack nor
//! descriptors, and nothing is written, so it works on a full disk.

use std::{
    ffi::{CStr, CString},
    fs, io,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    time::{Duration, Instant},
};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags, chmod, fstat, open, openat, unlinkat},
    io::Errno,
};

use crate::procfs;

/// Something may still be writing there.
const PASSES: usize = 4;
/// A writer that is faster than the removal would otherwise keep it going for ever.
const PATIENCE: Duration = Duration::from_secs(600);
const PLACE: OFlags = OFlags::PATH.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

/// Removes `parent/name`, or else as much of it as it can. It is no error if there is no such thing.
pub fn remove_tree(parent: &Path, name: &str) -> Result<(), String> {
    let give_up_at = Instant::now() + PATIENCE;
    let pass = || -> io::Result<_> {
        let here = open(parent, PLACE, Mode::empty())?;
        let top = Level { name: CString::default(), identity: identity(&here)?, left: vec![CString::new(name)?] };
        Walk { mount: mount_of(&here)?, here, levels: vec![top], failure: None }.run(give_up_at)
    };
    let mut failure = String::new();
    for _ in 0..PASSES {
        failure = match pass() {
            Ok(None) => return Ok(()),
            Ok(Some(failure)) => failure,
            Err(error) => format!("cannot remove {name:?}: {error}"),
        };
    }
    Err(failure)
}

struct Walk {
    mount: String,
    /// The directory of the last level.
    here: OwnedFd,
    levels: Vec<Level>,
    /// The first.
    failure: Option<String>,
}

struct Level {
    name: CString,
    identity: (u64, u64),
    /// The entries that could not simply be unlinked.
    left: Vec<CString>,
}

impl Walk {
    fn run(mut self, give_up_at: Instant) -> io::Result<Option<String>> {
        loop {
            if Instant::now() > give_up_at {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let (name, outcome) = match self.levels.last_mut().and_then(|level| level.left.pop()) {
                Some(name) => {
                    let outcome = self.enter(&name, give_up_at);
                    (name, outcome)
                }
                None => {
                    let Some(name) = self.leave()? else { return Ok(self.failure) };
                    let outcome = unlinkat(&self.here, &name, AtFlags::REMOVEDIR);
                    (name, outcome.map_err(io::Error::from))
                }
            };
            self.note(&name, outcome);
        }
    }

    /// Goes into `name` and unlinks what it can there, or unlinks `name` if it is no directory.
    fn enter(&mut self, name: &CStr, give_up_at: Instant) -> io::Result<()> {
        let directory = match openat(&self.here, name, PLACE | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::NOTDIR | Errno::LOOP) => return Ok(unlinkat(&self.here, name, AtFlags::empty())?),
            opened => opened?,
        };
        if mount_of(&directory)? != self.mount {
            return Err(io::Error::other("something is mounted there"));
        }
        if !Mode::from_raw_mode(fstat(&directory)?.st_mode).contains(Mode::RWXU) {
            // If this fails, so does the next step, with a better reason.
            _ = chmod(format!("/proc/self/fd/{}", directory.as_raw_fd()), Mode::RWXU);
        }
        let listing = Dir::new(openat(&directory, c".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)?;
        let mut level = Level { name: name.to_owned(), identity: identity(&directory)?, left: Vec::new() };
        for entry in listing.take_while(|_| Instant::now() < give_up_at) {
            let entry = entry?;
            let name = entry.file_name();
            if name != c"." && name != c".." && unlinkat(&directory, name, AtFlags::empty()).is_err() {
                level.left.push(name.to_owned());
            }
        }
        self.here = directory;
        self.levels.push(level);
        Ok(())
    }

    /// Goes up, and gives the name of the directory that it was in. `None` at the top.
    fn leave(&mut self) -> io::Result<Option<CString>> {
        let (Some(done), Some(above)) = (self.levels.pop(), self.levels.last()) else { return Ok(None) };
        self.here = openat(&self.here, c"..", PLACE, Mode::empty())?;
        if identity(&self.here)? != above.identity || mount_of(&self.here)? != self.mount {
            return Err(io::Error::other("a directory was moved while it was being removed"));
        }
        Ok(Some(done.name))
    }

    fn note(&mut self, name: &CStr, outcome: io::Result<()>) {
        const SHOWN_LEVELS: usize = 6;
        let Err(error) = outcome else { return };
        if self.failure.is_none() && error.kind() != io::ErrorKind::NotFound {
            let above = self.levels.iter().skip(1).take(SHOWN_LEVELS).map(|level| level.name.as_c_str());
            let gap = (self.levels.len() > SHOWN_LEVELS + 1).then_some(c"...");
            let path: Vec<_> = above.chain(gap).chain([name]).map(CStr::to_string_lossy).collect();
            self.failure = Some(format!("cannot remove {:?}: {error}", path.join("/")));
        }
    }
}

fn identity(directory: &OwnedFd) -> io::Result<(u64, u64)> {
    Ok(fstat(directory).map(|stat| (stat.st_dev, stat.st_ino))?)
}

/// A device number would not tell a bind mount from the filesystem around it, and `statx` has this only since Linux 5.8.
fn mount_of(directory: &OwnedFd) -> io::Result<String> {
    let unknown = |why: &dyn std::fmt::Display| io::Error::other(format!("cannot tell which mount it is on: {why}"));
    let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", directory.as_raw_fd())).map_err(|e| unknown(&e))?;
    procfs::value(&info, "mnt_id").map(str::to_owned).ok_or_else(|| unknown(&"the kernel does not say"))
}

#[cfg(test)]
mod tests {
    use std::{
        os::unix::fs::{PermissionsExt, symlink},
        sync::atomic::{AtomicU32, Ordering},
    };

    use rustix::{
        fs::mkdirat,
        thread::{CapabilitySet, CapabilitySets, set_capabilities},
    };

    use super::*;

    fn folder() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        ["tree/inner", "outside"].iter().for_each(|path| fs::create_dir_all(folder.path().join(path)).unwrap());
        fs::write(folder.path().join("outside/precious"), "").unwrap();
        folder
    }

    #[track_caller]
    fn assert_removes_only_the_tree(folder: &Path) {
        assert_eq!(remove_tree(folder, "tree"), Ok(()));
        assert!(fs::symlink_metadata(folder.join("tree")).is_err() && folder.join("outside/precious").exists());
    }

    #[test]
    fn links_are_removed_and_not_followed_even_at_the_top() {
        let folder = folder();
        symlink("../../outside", folder.path().join("tree/inner/link")).unwrap();
        assert_removes_only_the_tree(folder.path());
        symlink("outside", folder.path().join("tree")).unwrap();
        assert_removes_only_the_tree(folder.path());
        assert_eq!(remove_tree(folder.path(), "tree"), Ok(()));
    }

    #[test]
    fn directories_without_permissions_are_removed_without_privileges() {
        let folder = folder();
        fs::write(folder.path().join("tree/inner/file"), "").unwrap();
        for (path, mode) in [("tree/inner", 0), ("tree", 0o500)] {
            fs::set_permissions(folder.path().join(path), fs::Permissions::from_mode(mode)).unwrap();
        }
        let without_privileges = || {
            let none = CapabilitySet::empty();
            set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none }).unwrap();
            assert!(fs::remove_dir_all(folder.path().join("tree")).is_err());
            assert_removes_only_the_tree(folder.path());
        };
        std::thread::scope(|threads| _ = threads.spawn(without_privileges));
    }

    #[test]
    fn a_tree_deeper_than_any_path_is_removed() {
        let folder = folder();
        let mut here = open(folder.path().join("tree"), PLACE, Mode::empty()).unwrap();
        for _ in 0..5000 {
            mkdirat(&here, "deeper", Mode::RWXU).unwrap();
            here = openat(&here, "deeper", PLACE, Mode::empty()).unwrap();
        }
        drop(here);
        assert_removes_only_the_tree(folder.path());
    }

    #[test]
    fn a_writer_that_swaps_directories_for_links_leads_it_nowhere() {
        let (folder, swaps) = (folder(), AtomicU32::new(0));
        let path = |name: &str| folder.path().join(name);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while swaps.fetch_add(1, Ordering::Relaxed) < 1000 {
                    _ = fs::create_dir_all(path("tree/inner/deeper"));
                    _ = fs::rename(path("tree/inner"), path("moved"));
                    _ = symlink("../outside", path("tree/inner"));
                    _ = fs::remove_file(path("tree/inner"));
                    _ = fs::rename(path("moved"), path("tree/inner"));
                }
            });
            while swaps.load(Ordering::Relaxed) < 1000 {
                _ = remove_tree(folder.path(), "tree");
            }
        });
        assert_removes_only_the_tree(folder.path());
    }
}
