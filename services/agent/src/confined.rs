//! Opening what tasks can write, without being led anywhere else.
//!
//! A task may replace any entry at any moment. So each is opened as a mere place, one name at a time, and is judged by
//! its descriptor. The kernel is never asked to follow a link or `..`.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File, Metadata},
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::{ffi::OsStringExt, fs::MetadataExt},
    },
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, openat, openat2, readlinkat},
    io::Errno,
};

/// Opens neither a pipe nor a device, and takes a link for what it is.
const AS_PLACE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
const MAX_LINKS: usize = 40;
/// Each level holds a descriptor.
const MAX_DEPTH: usize = 64;
/// In a task's directory.
const WITHHELD: [&str; 2] = ["secrets", "private"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Barred {
    #[error("leads out of the allocation's directory")]
    Outside,
    #[error("leads to a mount")]
    Mount,
    #[error("leads to a task's secrets/ or private/, which are never served")]
    Withheld,
    /// Nothing tells where its other names are.
    #[error("has several hard links, so it may be a file from elsewhere")]
    HardLinked,
    #[error("is not a regular file")]
    Irregular,
    #[error("is over {MAX_DEPTH} levels deep")]
    TooDeep,
    #[error("passes through more than {MAX_LINKS} links")]
    TooManyLinks,
    #[error("cannot be opened: {0}")]
    Os(#[from] Errno),
}

/// An entry of any kind, which stays the same one whatever becomes of its name.
#[derive(Debug)]
pub struct Place {
    handle: File,
    pub metadata: Metadata,
}

impl Place {
    fn of(handle: impl Into<File>) -> Result<Self, Barred> {
        let handle = handle.into();
        let metadata = handle.metadata()?;
        Ok(Self { handle, metadata })
    }

    /// `path` must be one that no task can change, except at its end.
    pub fn directory(path: &Path) -> Result<Self, Barred> {
        Self::of(openat(CWD, path, AS_PLACE | OFlags::DIRECTORY, Mode::empty())?)
    }

    /// `name` must be one entry's.
    pub fn child(&self, name: impl AsRef<OsStr>) -> Result<Self, Barred> {
        if !self.metadata.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        match openat2(&self.handle, name.as_ref(), AS_PLACE, Mode::empty(), ResolveFlags::NO_XDEV) {
            Err(Errno::XDEV) => Err(Barred::Mount),
            Err(Errno::NOSYS | Errno::PERM) => self.child_before_linux_5_6(name.as_ref()),
            opened => Self::of(opened?),
        }
    }

    fn child_before_linux_5_6(&self, name: &OsStr) -> Result<Self, Barred> {
        let child = Self::of(openat(&self.handle, name, AS_PLACE, Mode::empty())?)?;
        if child.mount()? == self.mount()? { Ok(child) } else { Err(Barred::Mount) }
    }

    /// Unlike the device, this tells a bind mount from its source.
    fn mount(&self) -> Result<String, Barred> {
        let facts = fs::read_to_string(format!("/proc/self/fdinfo/{}", self.handle.as_raw_fd()))?;
        Ok(facts.lines().find(|line| line.starts_with("mnt_id:")).ok_or(Errno::NOSYS)?.to_owned())
    }

    /// What `path` leads to in an allocation's directory, where it starts even if it is absolute.
    pub fn within(alloc_dir: &Path, path: &Path) -> Result<Self, Barred> {
        let (root, mut trail) = (Self::directory(alloc_dir)?, Vec::<(OsString, Self)>::new());
        let (mut ahead, mut links): (Vec<_>, _) = (steps_backwards(path).collect(), 0);
        while let Some(name) = ahead.pop() {
            if name == ".." {
                trail.pop().ok_or(Barred::Outside)?;
                continue;
            }
            let in_a_task = matches!(&trail[..], [(top, _)] if top != "alloc");
            // Some filesystems ignore case.
            if in_a_task && WITHHELD.iter().any(|withheld| name.eq_ignore_ascii_case(withheld)) {
                return Err(Barred::Withheld);
            }
            let next = trail.last().map_or(&root, |(_, place)| place).child(&name)?;
            if !next.metadata.is_symlink() {
                if trail.len() == MAX_DEPTH {
                    return Err(Barred::TooDeep);
                }
                trail.push((name, next));
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Barred::TooManyLinks);
            }
            let target = PathBuf::from(OsString::from_vec(readlinkat(&next.handle, "", Vec::new())?.into_bytes()));
            let mut target = target.as_path();
            if target.is_absolute() {
                target = target.strip_prefix(alloc_dir).map_err(|_| Barred::Outside)?;
                trail.clear();
            }
            ahead.extend(steps_backwards(target));
        }
        Ok(trail.pop().map_or(root, |(_, place)| place))
    }

    pub fn read(&self) -> Result<File, Barred> {
        self.open(OFlags::RDONLY)
    }

    /// Only a regular file that has no other name.
    pub fn open(&self, access: OFlags) -> Result<File, Barred> {
        if !self.metadata.is_file() {
            return Err(Barred::Irregular);
        }
        if self.metadata.nlink() > 1 {
            return Err(Barred::HardLinked);
        }
        // A lease that the task holds would otherwise make this wait.
        Ok(openat(CWD, self.path(), access | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    /// Leads to this very entry, for as long as it is held.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.handle.as_raw_fd()).into()
    }
}

impl AsFd for Place {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.handle.as_fd()
    }
}

impl From<io::Error> for Barred {
    fn from(error: io::Error) -> Self {
        Self::Os(Errno::from_io_error(&error).unwrap_or(Errno::IO))
    }
}

impl From<Barred> for io::Error {
    fn from(barred: Barred) -> Self {
        if let Barred::Os(errno) = barred { errno.into() } else { Self::other(format!("the path {barred}")) }
    }
}

fn steps_backwards(path: &Path) -> impl Iterator<Item = OsString> {
    let steps = path.components().rev().filter(|step| matches!(step, Component::Normal(_) | Component::ParentDir));
    steps.map(|step| step.as_os_str().to_owned())
}

#[cfg(test)]
mod tests {
    use std::{io::read_to_string, os::unix::fs::symlink};

    use rustix::fs::{RenameFlags, mkfifoat, renameat_with};

    use super::*;

    fn allocation() -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("a");
        for (file, content) in [
            ("../outside/f", "outside"),
            ("t/secrets/f", "secret"),
            ("t/private/f", "private"),
            ("t/local/secrets/f", "local"),
            ("alloc/secrets/f", "shared"),
        ] {
            fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            fs::write(root.join(file), content).unwrap();
        }
        (folder, root)
    }

    fn read(root: &Path, path: &str) -> Result<String, Barred> {
        Ok(read_to_string(Place::within(root, path.as_ref())?.read()?).unwrap())
    }

    #[test]
    fn a_path_is_judged_by_every_place_that_it_passes() {
        let (folder, root) = allocation();
        let link = |target: &Path, name: &str| symlink(target, root.join("t/local").join(name)).unwrap();
        link("../../alloc".as_ref(), "shared");
        link(&root.join("alloc/secrets/f"), "absolute");
        link(&root.join("../outside"), "past-the-root");
        link(&folder.path().join("outside"), "out");
        link("../../../outside".as_ref(), "up");
        link("..".as_ref(), "task");
        link("../secrets/f".as_ref(), "secret");
        link("loop".as_ref(), "loop");
        fs::hard_link(root.join("t/secrets/f"), root.join("t/local/hard")).unwrap();
        mkfifoat(CWD, root.join("t/local/pipe"), Mode::RWXU).unwrap();
        fs::create_dir_all(root.join("d/".repeat(65))).unwrap();
        let cases = [
            ("/t/./local//secrets/f", Ok("local")),
            ("t/local/shared/secrets/f", Ok("shared")),
            ("t/local/absolute", Ok("shared")),
            ("t/local/shared/../t/local/secrets/f", Ok("local")),
            ("../a/alloc/secrets/f", Err(Barred::Outside)),
            ("t/local/past-the-root/f", Err(Barred::Outside)),
            ("t/local/out/f", Err(Barred::Outside)),
            ("t/local/up/f", Err(Barred::Outside)),
            ("t/secrets", Err(Barred::Withheld)),
            ("t/SECRETS/f", Err(Barred::Withheld)),
            ("alloc/../t/private/f", Err(Barred::Withheld)),
            ("t/local/task/secrets/f", Err(Barred::Withheld)),
            ("t/local/secret", Err(Barred::Withheld)),
            ("t/local/hard", Err(Barred::HardLinked)),
            ("t/local/pipe", Err(Barred::Irregular)),
            ("t/local/loop", Err(Barred::TooManyLinks)),
            ("t/local/secrets/f/x", Err(Errno::NOTDIR.into())),
            (&"d/".repeat(65), Err(Barred::TooDeep)),
        ];
        for (path, expected) in cases {
            assert_eq!(read(&root, path), expected.map(str::to_owned), "{path}");
        }
    }

    #[test]
    fn a_mount_is_seen_with_or_without_the_kernels_help() {
        let [top, proc] = ["/", "/proc"].map(|path| Place::directory(path.as_ref()).unwrap());
        assert_eq!(top.child("proc").unwrap_err(), Barred::Mount);
        assert_eq!(top.child_before_linux_5_6("proc".as_ref()).unwrap_err(), Barred::Mount);
        assert!(proc.child_before_linux_5_6("self".as_ref()).unwrap().metadata.is_symlink());
    }

    #[test]
    fn a_directory_that_is_swapped_for_a_link_leads_nowhere_else() {
        let (_folder, root) = allocation();
        let (real, link) = (root.join("t/local/secrets"), root.join("t/local/link"));
        symlink("../secrets", &link).unwrap();
        std::thread::scope(|threads| {
            let reader = threads.spawn(|| {
                let (mut served, mut refused) = (0, 0);
                while served < 500 || refused < 500 {
                    match read(&root, "t/local/secrets/f").as_deref() {
                        Ok("local") => served += 1,
                        Err(Barred::Withheld) => refused += 1,
                        other => panic!("{other:?}"),
                    }
                }
            });
            while !reader.is_finished() {
                renameat_with(CWD, &real, CWD, &link, RenameFlags::EXCHANGE).unwrap();
            }
        });
    }
}
