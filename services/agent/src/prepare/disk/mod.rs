//! A sticky or migrating `ephemeral_disk`: the shared `data` and each task's `local` pass to the successor.
//!
//! They are gathered in [`GATHERING`], which becomes [`GATHERED`] when it is whole, so a start may be cut short at any
//! point. The forerunner keeps its logs.

mod departures;
mod transfer;

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use drayman_bus::Bus;
use drayman_events::{
    AllocId, TaskName,
    disk::{Claim, FetchDisk, NoDisk},
    job::DiskHandover,
};
use rustix::{fs::renameat, io::Errno};
use tokio::sync::{Mutex, OwnedMutexGuard};

pub use self::departures::Departures;
use super::Tell;
use crate::{
    confined::Place,
    core::{Files, StartError},
    driver::Launch,
    layout::{self, DataDir},
    runner::SharedCore,
};

const GATHERING: &str = ".inheriting";
/// In its place for what comes from another node, since that may break off within a part.
const ARRIVING: &str = ".arriving";
const GATHERED: &str = ".inherited";
const PAUSE: Duration = Duration::from_millis(250);

/// A directory of an allocation's, and the one in that which is handed over.
type Part = (String, &'static str);

/// One allocation's tasks take turns. Work on another thread holds it until that has stopped.
type Turn = Arc<OwnedMutexGuard<()>>;

pub struct Arrivals {
    core: SharedCore,
    data: DataDir,
    bus: Bus,
    turns: Mutex<BTreeMap<AllocId, Weak<Mutex<()>>>>,
}

type Gathered = io::Result<Result<(), NoDisk>>;

impl Arrivals {
    pub fn new(core: SharedCore, data: DataDir, bus: Bus) -> Self {
        Self { core, data, bus, turns: Mutex::default() }
    }

    pub async fn inherit(&self, alloc: AllocId, launch: &Launch, tell: Tell<'_>) -> Result<(), StartError> {
        let Some(mut old) = launch.assignment.forerunner else { return Ok(()) };
        let inherit = async {
            let (turn, home) = (self.turn(alloc).await, launch.dirs.alloc.clone());
            if !tokio::fs::try_exists(home.join(GATHERED)).await? {
                let mut gathered = self.gather(old, alloc, launch, &turn, tell).await?;
                for earlier in &launch.assignment.earlier_disks {
                    let Err(NoDisk::Untaken(_)) = gathered else { break };
                    old = *earlier;
                    gathered = self.gather(old, alloc, launch, &turn, tell).await?;
                }
                if let Err(NoDisk::Untaken(why) | NoDisk::Gone(why)) = gathered {
                    let (turn, empty) = (turn.clone(), home.join(GATHERING));
                    crate::blocking(move || begin_afresh(&empty).and_then(|()| seal(&empty, turn))).await?;
                    tell(format!("Starting without the data of allocation {}: {why}", old.short()));
                } else {
                    tell(format!("Took over the data of allocation {}", old.short()));
                }
            }
            let parts = parts([&launch.task.name]);
            crate::blocking(move || {
                let _turn = turn;
                parts.iter().try_for_each(|part| transplant(&home.join(GATHERED), &home, part))
            })
            .await
        };
        let outcome: io::Result<()> = inherit.await;
        let what = format!("cannot take over the data of allocation {}", old.short());
        outcome.map_err(|error| StartError::passing(&what, &error))
    }

    async fn turn(&self, alloc: AllocId) -> Turn {
        let mut turns = self.turns.lock().await;
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&alloc).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(alloc, Arc::downgrade(&turn));
        drop(turns);
        turn.lock_owned().await.into()
    }

    async fn gather(&self, old: AllocId, alloc: AllocId, launch: &Launch, turn: &Turn, tell: Tell<'_>) -> Gathered {
        let (group, home, turn) = (&launch.assignment.group, launch.dirs.alloc.clone(), turn.clone());
        let is_live = || self.core.read().live_alloc_ids().any(|live| live == old);
        if is_live() {
            tell(format!("Waiting for allocation {} to end, for its data", old.short()));
            while is_live() {
                tokio::time::sleep(PAUSE).await;
            }
        }
        let claim = Claim::of(group);
        match judge(&self.core, &self.data, old, &claim).await {
            Some(Ok(())) => {}
            Some(Err(why)) => return Ok(Err(why)),
            None if group.disk_handover == DiskHandover::Migrate => {
                tell(format!("Fetching the data of allocation {} from its node", old.short()));
                let (node, first) = (launch.node.id, FetchDisk { alloc, forerunner: old, offset: 0 });
                let into = home.join(ARRIVING);
                let received = transfer::receive(&self.bus, node, first, into.clone(), turn.clone()).await?;
                return match received {
                    Ok(()) => crate::blocking(move || seal(&into, turn)).await.map(Ok),
                    nothing => tokio::fs::remove_dir_all(into).await.map(|()| nothing),
                };
            }
            None => {
                let why = "it did not run on this node, and the disk does not `migrate`";
                return Ok(Err(NoDisk::Untaken(why.to_owned())));
            }
        }
        let from = self.data.alloc(old);
        // In one go, which a stop cannot cut short: the forerunner no longer has what has been moved.
        let take = move || {
            let into = home.join(GATHERING);
            for part in &parts(&claim.tasks) {
                DirBuilder::new().recursive(true).mode(0o700).create(into.join(&part.0))?;
                transplant(&holder(&from, part), &into, part)?;
            }
            seal(&into, turn)
        };
        crate::blocking(take).await?;
        self.core.tell(|core, _| core.handed_over(old));
        Ok(Ok(()))
    }
}

/// Whether `old` has a disk for this claim. `None` unless it has run here and ended.
async fn judge(core: &SharedCore, data: &DataDir, old: AllocId, claim: &Claim) -> Option<Result<(), NoDisk>> {
    let finished = core.read().finished(old)?;
    let why = if finished.files != Files::Kept {
        NoDisk::Gone("its files were cleaned up".to_owned())
    } else if let Some(size) = finished.outgrown_mb.filter(|size| claim.size_mb <= *size) {
        core.tell(|core, _| core.handed_over(old));
        NoDisk::Gone(format!("it was evicted for outgrowing its `size` of {size} MB, and this one would be too"))
    } else if finished.was_heir && matches!(tokio::fs::try_exists(data.alloc(old).join(GATHERED)).await, Ok(false)) {
        NoDisk::Untaken("it ended before it had any".to_owned())
    } else {
        return Some(Ok(()));
    };
    Some(Err(why))
}

fn seal(whole: &Path, _turn: Turn) -> io::Result<()> {
    fs::rename(whole, whole.with_file_name(GATHERED))
}

fn parts<'t>(tasks: impl IntoIterator<Item = &'t TaskName>) -> Vec<Part> {
    let own = tasks.into_iter().filter(|task| layout::is_file_name(task)).map(|task| (task.to_string(), "local"));
    [("alloc".to_owned(), "data")].into_iter().chain(own).collect()
}

/// An allocation may have ended before one of its tasks had taken what it inherited.
fn holder(alloc_dir: &Path, part: &Part) -> PathBuf {
    let gathered = alloc_dir.join(GATHERED);
    if find(&gathered, part).is_some() { gathered } else { alloc_dir.to_owned() }
}

/// With the directory that holds it. `None` also if a task has put something else in its place.
fn find(root: &Path, (outer, name): &Part) -> Option<(Place, Place)> {
    let outer = Place::directory(root).ok()?.child(outer).ok()?;
    let inner = outer.child(name).ok().filter(|inner| inner.metadata.is_dir())?;
    Some((outer, inner))
}

/// It takes the place of an empty directory.
fn transplant(from: &Path, to: &Path, part: &Part) -> io::Result<()> {
    let Some((outer, _)) = find(from, part) else { return Ok(()) };
    match renameat(&outer, part.1, Place::directory(to)?.child(&part.0)?, part.1) {
        Err(Errno::NOENT) => Ok(()),
        moved => Ok(moved?),
    }
}

fn begin_afresh(path: &Path) -> io::Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => DirBuilder::new().mode(0o700).create(path),
    }
}
