//! Where things are in the data directory.

mod gate;

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use drayman_events::{AllocId, wire::LogStream};
use rustix::{
    fs::{AtFlags, CWD, FlockOperation, Gid, Mode, OFlags, Uid, fchmod, fchown, fcntl_lock, openat, unlinkat},
    io::Errno,
};

use crate::{
    confined::{Barred, Place},
    supervisor::isolation::User,
};

const PRIVATE: u32 = 0o700;
const READABLE: u32 = 0o755;
/// Can be passed through by a task that has dropped its privileges, but not listed.
const UNLISTED: u32 = 0o711;
const WRITABLE: u32 = 0o777;
/// Only its owner can remove or rename an entry.
const STICKY: u32 = 0o1777;

#[derive(Debug, Clone)]
pub struct DataDir(PathBuf);

impl DataDir {
    /// Creates what is missing. No other agent can claim it while the file stays open.
    pub fn claim(path: &Path) -> anyhow::Result<(Self, File)> {
        let unusable = || format!("cannot use the data directory {}", path.display());
        fs::create_dir_all(path).with_context(unusable)?;
        let root = Self(path.canonicalize().with_context(unusable)?);
        ensure!(root.0.to_str().is_some(), "{}: its path is not UTF-8", unusable());
        for (directory, mode) in [(root.private(), PRIVATE), (root.runs(), PRIVATE), (root.allocs(), UNLISTED)] {
            make(&directory, mode).with_context(unusable)?;
        }
        let lock = File::create(root.lock()).with_context(unusable)?;
        // Unlike `flock`, this kind is not shared with a child that the agent was forking when it died.
        match fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive) {
            Err(Errno::AGAIN | Errno::ACCESS) => {
                bail!("another agent is using {}; give each its own data_dir", path.display())
            }
            locked => locked.with_context(unusable)?,
        }
        Ok((root, lock))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn private(&self) -> PathBuf {
        self.0.join("agent")
    }

    fn lock(&self) -> PathBuf {
        self.private().join("lock")
    }

    pub fn store(&self) -> PathBuf {
        self.private().join("state.redb")
    }

    /// Holds the supervisors' journals.
    pub fn runs(&self) -> PathBuf {
        self.private().join("runs")
    }

    pub fn allocs(&self) -> PathBuf {
        self.0.join("alloc")
    }

    pub fn alloc(&self, id: AllocId) -> PathBuf {
        self.allocs().join(id.to_string())
    }
}

/// Whether an agent in another process has claimed this data directory.
pub fn is_data_dir_in_use(path: &Path) -> bool {
    let try_lock = |file| fcntl_lock(file, FlockOperation::NonBlockingLockShared);
    File::open(DataDir(path.to_owned()).lock())
        .is_ok_and(|file| matches!(try_lock(file), Err(Errno::AGAIN | Errno::ACCESS)))
}

/// None if the directory cannot be read.
pub fn names_in(directory: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(directory).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

/// Whether `name` can only mean one entry of a directory.
pub fn is_file_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0'])
}

#[derive(Debug, Clone)]
pub struct TaskDirs {
    pub alloc: PathBuf,
    pub task: PathBuf,
}

impl TaskDirs {
    pub fn new(alloc: PathBuf, task: &str) -> Self {
        Self { task: alloc.join(task), alloc }
    }

    /// As a task with a root of its own sees them.
    pub fn from_inside() -> Self {
        Self { alloc: "/".into(), task: "/".into() }
    }

    pub fn shared(&self) -> PathBuf {
        self.alloc.join("alloc")
    }

    pub fn local(&self) -> PathBuf {
        self.task.join("local")
    }

    pub fn secrets(&self) -> PathBuf {
        self.task.join("secrets")
    }

    pub fn create(&self) -> io::Result<()> {
        let shared = ["data", "logs", "tmp"].map(|name| self.shared().join(name));
        let own = [self.task.clone(), self.local(), self.task.join("tmp")];
        [self.alloc.clone(), self.shared()]
            .iter()
            .chain(&shared)
            .chain(&own)
            .try_for_each(|path| make(path, READABLE))?;
        make(&self.secrets(), PRIVATE)
    }

    /// For a task that is shown them through mounts, and may be any user. Those bypass the allocation's directory,
    /// so closing that keeps the host's other users out.
    pub fn open_to_any_user(&self) -> io::Result<()> {
        self.open_all_but_local()?;
        set_mode(&self.local(), WRITABLE).map_err(about(&self.local()))
    }

    /// The same for a task whose user is known. It comes to own the places for its data, because `tar`, `cp -a`, `git`
    /// and databases fail in a directory of another's. It can then replace them, so neither may be mounted for it.
    pub fn hand_to(&self, user: User) -> io::Result<()> {
        self.open_all_but_local()?;
        for path in [self.local(), self.shared().join("data")] {
            let hand_over = |directory| {
                fchmod(&directory, Mode::from_raw_mode(WRITABLE))?;
                fchown(&directory, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))
            };
            unless_replaced(change_own(&path, hand_over)).map_err(about(&path))?;
        }
        Ok(())
    }

    /// For a task that is that user on the host itself, and so has to pass through the allocation's directory.
    pub fn admit(&self, user: User) -> io::Result<()> {
        self.hand_to(user)?;
        let own = |directory| {
            fchmod(&directory, Mode::from_raw_mode(PRIVATE))?;
            fchown(&directory, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))
        };
        unless_replaced(change_own(&self.secrets(), own))?;
        gate::admit(&self.alloc, user.uid)
    }

    fn open_all_but_local(&self) -> io::Result<()> {
        gate::close(&self.alloc)?;
        for (path, mode) in [(self.task.clone(), STICKY), (self.shared(), WRITABLE), (self.secrets(), WRITABLE)] {
            set_mode(&path, mode).map_err(about(&path))?;
        }
        let shared = ["data", "logs", "tmp"].map(|name| (self.shared().join(name), WRITABLE));
        for (path, mode) in shared.into_iter().chain([(self.task.join("tmp"), STICKY)]) {
            unless_replaced(set_mode(&path, mode))?;
        }
        Ok(())
    }
}

fn set_mode(path: &Path, mode: u32) -> Result<(), Errno> {
    change_own(path, |directory| fchmod(directory, Mode::from_raw_mode(mode)))
}

/// Follows no link in the last place, which is the only one that a task can change. Leaves a task's own as it is.
fn change_own(path: &Path, change: impl FnOnce(File) -> Result<(), Errno>) -> Result<(), Errno> {
    let directory =
        File::from(openat(CWD, path, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
    let is_a_tasks = directory.metadata().is_ok_and(|found| found.uid() != rustix::process::geteuid().as_raw());
    if is_a_tasks { Ok(()) } else { change(directory) }
}

/// It is no error that a task has put something else in a directory's place.
fn unless_replaced(outcome: Result<(), Errno>) -> Result<(), Errno> {
    match outcome {
        Err(Errno::NOTDIR | Errno::LOOP | Errno::NOENT | Errno::ACCESS) => Ok(()),
        outcome => outcome,
    }
}

fn about(path: &Path) -> impl FnOnce(Errno) -> io::Error {
    move |errno| io::Error::other(format!("{}: {errno}", path.display()))
}

fn make(path: &Path, mode: u32) -> io::Result<()> {
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// The files `<task>.<stream>.<number>` of an allocation. Tasks can write there, so no link is followed, no mount
/// is entered and only regular files are opened.
#[derive(Debug)]
pub struct LogFiles {
    directory: Place,
    prefix: String,
}

impl LogFiles {
    pub fn open(alloc_dir: &Path, task: &str, stream: LogStream) -> io::Result<Self> {
        if !is_file_name(task) {
            return Err(io::ErrorKind::InvalidFilename.into());
        }
        let directory = Place::directory(alloc_dir)?.child("alloc")?.child("logs")?;
        if !directory.metadata.is_dir() {
            return Err(Errno::NOTDIR.into());
        }
        Ok(Self { directory, prefix: format!("{task}.{}.", stream.name()) })
    }

    pub fn directory(&self) -> &Place {
        &self.directory
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// Oldest first.
    pub fn numbers(&self) -> io::Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(self.directory.path())? {
            let name = entry?.file_name();
            let digits = name.to_str().and_then(|name| name.strip_prefix(&self.prefix));
            numbers.extend(digits.and_then(|digits| digits.parse().ok().filter(|n: &u64| n.to_string() == digits)));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// `None` if it is gone, or something else is in its place.
    pub fn read(&self, number: u64) -> io::Result<Option<File>> {
        match self.directory.child(self.name(number)).and_then(|place| place.read()) {
            Err(Barred::Os(Errno::NOENT) | Barred::Irregular | Barred::HardLinked | Barred::Mount) => Ok(None),
            file => Ok(Some(file?)),
        }
    }

    pub fn append_to(&self, number: u64) -> io::Result<File> {
        let (name, access) = (self.name(number), OFlags::WRONLY | OFlags::APPEND | OFlags::CLOEXEC);
        match openat(&self.directory, &name, access | OFlags::CREATE | OFlags::EXCL, Mode::from_raw_mode(0o644)) {
            Err(Errno::EXIST) => Ok(self.directory.child(name)?.open(access)?),
            made => Ok(made?.into()),
        }
    }

    pub fn remove(&self, number: u64) {
        _ = unlinkat(&self.directory, self.name(number), AtFlags::empty());
    }

    fn name(&self, number: u64) -> String {
        format!("{}{number}", self.prefix)
    }
}
