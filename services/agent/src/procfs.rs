//! Processes and mounts, as `/proc` shows them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs, io,
    os::{fd::OwnedFd, unix::ffi::OsStringExt},
    path::PathBuf,
};

use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    pub is_zombie: bool,
    /// Also true while it is still giving back its memory, which can take seconds.
    pub is_ending: bool,
    /// Ticks from boot to its start.
    pub started: u64,
    pub own_ticks: u64,
    /// Of the children that it has waited for.
    pub reaped_ticks: u64,
    pub resident_pages: u64,
}

impl Stat {
    /// `None` if there is no such process.
    pub fn of(pid: i32) -> io::Result<Option<Self>> {
        match fs::read(format!("/proc/{pid}/stat")) {
            Ok(text) => Ok(Self::parse(pid, &String::from_utf8_lossy(&text))),
            Err(error) if is_gone(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn parse(pid: i32, text: &str) -> Option<Self> {
        let fields = fields_after_name(text)?;
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            pid,
            // A process whose first thread has ended looks like a zombie while its others run.
            is_zombie: matches!(*fields.first()?, "Z" | "X") && field(20)? <= 1,
            is_ending: field(9)? & libc::PF_EXITING as u64 != 0,
            parent: field(4)?.try_into().ok()?,
            session: field(6)?.try_into().ok()?,
            own_ticks: field(14)? + field(15)?,
            reaped_ticks: field(16)? + field(17)?,
            started: field(22)?,
            resident_pages: field(24)?,
        })
    }

    /// A handle that can only ever mean this process, or `None` if it is gone and its ID perhaps another's.
    pub fn open(&self) -> io::Result<Option<OwnedFd>> {
        open(self.pid, self.started)
    }
}

/// The name is the process's own choice, brackets and all.
fn fields_after_name(stat: &str) -> Option<Vec<&str>> {
    Some(stat.rsplit_once(") ")?.1.split(' ').collect())
}

/// The address just beyond this process's command line.
pub fn own_arguments_end() -> Option<u64> {
    fields_after_name(&fs::read_to_string("/proc/self/stat").ok()?)?.get(49 - 3)?.parse().ok()
}

fn is_gone(error: &io::Error) -> bool {
    // With `hidepid`, a process that cannot be looked at is another user's.
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::SRCH | Errno::ACCESS | Errno::PERM))
}

fn open(pid: i32, started: u64) -> io::Result<Option<OwnedFd>> {
    let handle = match Pid::from_raw(pid.max(0)).map(|pid| pidfd_open(pid, PidfdFlags::empty())) {
        // The last two mean that the ID is now a thread's.
        None | Some(Err(Errno::SRCH | Errno::INVAL | Errno::NOENT)) => return Ok(None),
        Some(handle) => handle?,
    };
    // Checked after opening, so that the handle cannot be to a later process.
    Ok(Stat::of(pid)?.is_some_and(|stat| stat.started == started).then_some(handle))
}

/// Tells one process from every other that this machine has run.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: i32,
    pub started: u64,
    pub boot: String,
}

impl Identity {
    pub fn own() -> io::Result<Self> {
        Self::of(rustix::process::getpid().as_raw_pid())
    }

    /// For an ID that cannot have become another's, such as a child's.
    pub fn of(pid: i32) -> io::Result<Self> {
        Ok(Self { pid, started: Stat::of(pid)?.ok_or(io::ErrorKind::NotFound)?.started, boot: boot_id()? })
    }

    pub fn open(&self) -> io::Result<Option<OwnedFd>> {
        if self.boot == boot_id()? { open(self.pid, self.started) } else { Ok(None) }
    }
}

pub fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
}

/// The entries of a directory whose names are numbers.
pub fn numbered(directory: &str) -> io::Result<Vec<i32>> {
    Ok(fs::read_dir(directory)?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

pub fn all() -> io::Result<Vec<Stat>> {
    numbered("/proc")?.into_iter().filter_map(|pid| Stat::of(pid).transpose()).collect()
}

/// The children of this process, which must have only one thread.
pub fn own_children() -> io::Result<Vec<i32>> {
    match fs::read_to_string("/proc/thread-self/children") {
        Ok(list) => Ok(list.split_whitespace().filter_map(|pid| pid.parse().ok()).collect()),
        // Not every kernel has that file.
        Err(_) => {
            let me = rustix::process::getpid().as_raw_pid();
            Ok(all()?.into_iter().filter(|stat| stat.parent == me).map(|stat| stat.pid).collect())
        }
    }
}

/// The processes that `is_root` picks, and all their descendants.
pub fn trees(all: &[Stat], is_root: impl Fn(&Stat) -> bool) -> Vec<Stat> {
    let mut children: BTreeMap<i32, Vec<Stat>> = BTreeMap::new();
    all.iter().for_each(|stat| children.entry(stat.parent).or_default().push(*stat));
    let mut queue: Vec<_> = all.iter().copied().filter(is_root).collect();
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    while let Some(stat) = queue.pop() {
        if seen.insert(stat.pid) {
            queue.extend(children.remove(&stat.pid).unwrap_or_default());
            found.push(stat);
        }
    }
    found
}

/// Whether the process was started with `variable`, given as `NAME=value`.
pub fn has_variable(pid: i32, variable: &str) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes())
}

/// The value after `name` in a file of `name: value` lines.
pub fn value<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|(_, rest)| rest.trim())
}

/// An amount from the text of `/proc/meminfo`.
pub fn memory_bytes(meminfo: &str, name: &str) -> io::Result<u64> {
    let kibibytes = value(meminfo, name).and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok());
    kibibytes.map(|amount| amount * 1024).ok_or_else(|| io::Error::other(format!("/proc/meminfo has no {name}")))
}

#[derive(Debug)]
pub struct Mount {
    /// The directory of its filesystem that it shows.
    pub root: PathBuf,
    pub point: PathBuf,
    pub options: String,
    pub kind: String,
    pub filesystem_options: String,
}

pub fn mounts() -> io::Result<Vec<Mount>> {
    Ok(parse_mounts(&fs::read("/proc/self/mountinfo")?))
}

pub fn parse_mounts(table: &[u8]) -> Vec<Mount> {
    let parse = |line: &[u8]| {
        let fields: Vec<_> = line.split(|byte| *byte == b' ').collect();
        let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
        let [_, _, _, root, point, options, .., b"-", kind, _, filesystem_options] = fields[..] else { return None };
        let (options, kind, filesystem_options) = (text(options), text(kind), text(filesystem_options));
        Some(Mount { root: unescape(root), point: unescape(point), options, kind, filesystem_options })
    };
    table.split(|byte| *byte == b'\n').filter_map(parse).collect()
}

/// Every backslash in the mount table begins three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_forge_its_fields_with_its_name() {
        let stat = Stat::parse(7, "7 (a) Z 1 1 ) S 5 7 6 0 -1 0 0 0 0 0 1 2 3 4 20 0 1 0 99 0 12 0").unwrap();
        assert_eq!((stat.parent, stat.session, stat.started, stat.is_zombie), (5, 6, 99, false));
        assert_eq!((stat.own_ticks, stat.reaped_ticks, stat.resident_pages), (3, 7, 12));
    }

    #[test]
    fn an_identity_opens_only_the_process_that_it_was_taken_from() {
        let own = Identity::own().unwrap();
        assert!(own.open().unwrap().is_some());
        assert!(Identity { started: own.started + 1, ..own.clone() }.open().unwrap().is_none());
        assert!(Identity { boot: "another".to_owned(), ..own.clone() }.open().unwrap().is_none());
        assert!(Identity { pid: -1, ..own }.open().unwrap().is_none());
    }
}
