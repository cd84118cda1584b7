//! Reads the node's signals from the kernel.

pub mod cgroups;
pub mod disk;
pub mod memory;
mod pids;
#[cfg(test)]
mod tests;
pub mod unlinked;
pub mod walk;

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use drayman_events::{
    PressureSignal,
    evictor::{Reading, Readings},
};

use self::{cgroups::Hierarchies, memory::Pool};
use crate::{Layout, Measurement};

#[derive(Debug)]
pub struct Meter {
    proc: PathBuf,
    hierarchies: Hierarchies,
    nodefs: PathBuf,
    pub imagefs: Option<PathBuf>,
    layout: Layout,
    /// As of the last measurement of memory that succeeded.
    pools: Vec<Pool>,
}

impl Meter {
    pub fn new(proc: PathBuf, nodefs: PathBuf, imagefs: Option<PathBuf>) -> Result<Self, String> {
        let hierarchies = Hierarchies::mounted(&read(&proc.join("self/mountinfo"))?);
        Ok(Self { proc, hierarchies, nodefs, imagefs, layout: Layout::default(), pools: Vec::new() })
    }

    pub fn pools(&self) -> &[Pool] {
        &self.pools
    }

    pub fn measure(&mut self) -> Measurement {
        use PressureSignal::*;
        // The agent may move itself and its evictor to another cgroup.
        let membership = read_if_there(&self.proc.join("self/cgroup")).map(Option::unwrap_or_default);
        let lineage =
            |controller| Ok(self.hierarchies.lineage(membership.as_ref().map_err(String::clone)?, controller));
        let pids = lineage("pids").and_then(|lineage| pids::measure(&self.proc, &lineage));
        let memory = lineage("memory").and_then(|lineage| memory::pools(&self.proc, &lineage)).map(|pools| {
            self.pools = pools;
            tightest(self.pools.iter().map(|pool| pool.reading))
        });
        let mut readings = Readings::from([(Memory, memory), (Pids, pids)]);

        let (nodefs, imagefs) = (disk::measure(&self.nodefs), self.imagefs.as_deref().map(disk::measure));
        self.layout = match (&nodefs, &imagefs) {
            (_, None) => Layout::NoImagefs,
            (Ok(nodefs), Some(Ok(imagefs))) if nodefs.shares_space_with(imagefs) => Layout::OneFilesystem,
            (Ok(_), Some(Ok(_))) => Layout::SeparateImagefs,
            _ => self.layout,
        };
        readings.extend(disk::readings(&nodefs, NodefsBytes, NodefsInodes));
        readings.extend(imagefs.iter().flat_map(|imagefs| disk::readings(imagefs, ImagefsBytes, ImagefsInodes)));
        Measurement { readings, layout: self.layout }
    }
}

/// The capacity is the least too, so that a threshold in percent stays put when another limit becomes the nearest.
fn tightest(readings: impl IntoIterator<Item = Reading>) -> Reading {
    readings.into_iter().fold(Reading { available: u64::MAX, capacity: u64::MAX }, |least, reading| Reading {
        available: least.available.min(reading.available),
        capacity: least.capacity.min(reading.capacity),
    })
}

fn read_if_there(path: &Path) -> Result<Option<String>, String> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

fn read(path: &Path) -> Result<String, String> {
    read_if_there(path)?.ok_or_else(|| format!("{} does not exist", path.display()))
}

fn parse(text: &str, path: &Path) -> Result<u64, String> {
    text.trim().parse().map_err(|_| format!("{} holds {:?}, which is not a number", path.display(), text.trim()))
}

fn number(path: &Path) -> Result<u64, String> {
    parse(&read(path)?, path)
}

/// `u64::MAX` if there is none.
fn limit(path: &Path) -> Result<u64, String> {
    read_if_there(path)?.filter(|text| text.trim() != "max").map_or(Ok(u64::MAX), |text| parse(&text, path))
}

/// A file with a name and a number on each line.
struct Table {
    path: PathBuf,
    text: String,
}

impl Table {
    fn read(path: PathBuf) -> Result<Self, String> {
        Ok(Self { text: read(&path)?, path })
    }

    fn get(&self, name: &str) -> Result<u64, String> {
        let value = self.text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix([' ', ':']));
        let value = value.and_then(|rest| rest.split_whitespace().next());
        parse(value.ok_or_else(|| format!("{} has no {name}", self.path.display()))?, &self.path)
    }
}
