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
use drayman_events::{AllocId, TaskName, job::DiskHandover};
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

/// Why the disk starts empty, if it does.
type Gathered = io::Result<Result<(), String>>;

impl Arrivals {
    pub fn new(core: SharedCore, data: DataDir, bus: Bus) -> Self {
        Self { core, data, bus, turns: Mutex::default() }
    }

    pub async fn inherit(&self, alloc: AllocId, launch: &Launch, tell: Tell<'_>) -> Result<(), StartError> {
        let Some(old) = launch.assignment.forerunner else { return Ok(()) };
        let inherit = async {
            let (turn, home) = (self.turn(alloc).await, launch.dirs.alloc.clone());
            let is_first = !tokio::fs::try_exists(home.join(GATHERED)).await?;
            let empty = if is_first { self.gather(old, alloc, launch, &turn, tell).await?.err() } else { None };
            let (parts, is_empty) = (parts([&launch.task.name]), empty.is_some());
            let settle = move || {
                let _turn = turn;
                if is_empty {
                    begin_afresh(&home.join(GATHERING))?;
                }
                if is_first {
                    fs::rename(home.join(GATHERING), home.join(GATHERED))?;
                }
                parts.iter().try_for_each(|part| transplant(&home.join(GATHERED), &home, part))
            };
            crate::blocking(settle).await?;
            match empty {
                Some(why) => tell(format!("Starting without the data of allocation {}: {why}", old.short())),
                None if is_first => tell(format!("Took over the data of allocation {}", old.short())),
                None => {}
            }
            Ok(())
        };
        let what = format!("cannot take over the data of allocation {}", old.short());
        inherit.await.map_err(|error: io::Error| StartError::passing(&what, &error))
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
        let (group, into) = (&launch.assignment.group, launch.dirs.alloc.join(GATHERING));
        let is_live = || self.core.read().live_alloc_ids().any(|live| live == old);
        if is_live() {
            tell(format!("Waiting for allocation {} to end, for its data", old.short()));
            while is_live() {
                tokio::time::sleep(PAUSE).await;
            }
        }
        let files = self.core.read().files(old);
        match files {
            Some(Files::Kept) => {}
            Some(Files::Remnant | Files::Removed) => return Ok(Err("its files were cleaned up".to_owned())),
            None if group.disk_handover == DiskHandover::Migrate => {
                tell(format!("Fetching the data of allocation {} from its node", old.short()));
                return transfer::receive(&self.bus, launch.node.id, alloc, into, turn.clone()).await;
            }
            None => return Ok(Err("it did not run on this node, and the disk does not `migrate`".to_owned())),
        }
        let (from, turn, parts) =
            (self.data.alloc(old), turn.clone(), parts(group.tasks.iter().map(|task| &task.name)));
        let take = move || {
            let _turn = turn;
            parts.iter().try_for_each(|part| {
                DirBuilder::new().recursive(true).mode(0o700).create(into.join(&part.0))?;
                transplant(&holder(&from, part), &into, part)
            })
        };
        crate::blocking(take).await?;
        self.core.tell(|core, _| core.handed_over(old));
        Ok(Ok(()))
    }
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
