//! The agent's redb file: its identity, its allocations and its outbox. It is no cache, and is never thrown away.
//!
//! Every value is JSON. A field added later needs a default; any other change needs a new [`FORMAT`].

mod file;
mod reserve;

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use drayman_events::{AllocId, Command, NodeId};
use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use self::{file::RoomyFile, reserve::Reserve};
use crate::{
    clock::Clock,
    core::{Effects, Saved, Steady},
    fingerprint::Hardware,
};

const FORMAT: u32 = 1;
/// Holds `format`, `machine`, `progress`, `dynamic_meta`, `pressure` and `dampers`.
const META: TableDefinition<&str, &str> = TableDefinition::new("meta");
const ALLOCS: TableDefinition<&str, &str> = TableDefinition::new("allocs");
/// It is made by the first commit.
const FINISHED: TableDefinition<&str, &str> = TableDefinition::new("finished");
const OUTBOX: TableDefinition<u64, &str> = TableDefinition::new("outbox");
const CACHE_BYTES: usize = 2 << 20;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub node: NodeId,
    pub hardware: Hardware,
    pub clock: Clock,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    reported: u64,
    at: Steady,
}

#[derive(Debug, Default)]
pub struct Contents {
    /// `None` in a new store.
    pub machine: Option<Machine>,
    pub saved: Saved,
    pub outbox: Vec<(u64, Command)>,
    /// The time of the last change.
    pub latest: Steady,
}

#[derive(Debug)]
pub struct Store {
    path: PathBuf,
    /// `None` after a failed write, which redb recovers from only by opening the file again.
    database: Option<Database>,
    progress: Progress,
    /// Goes with the next write.
    unsaved_machine: Option<Machine>,
    reserve: Reserve,
}

impl Store {
    /// The caller holds the data directory's lock.
    pub fn open(path: PathBuf) -> anyhow::Result<(Self, Contents)> {
        if !path.try_exists()? {
            create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        }
        let reserve = Reserve::find(path.parent().unwrap_or(&path));
        // redb may panic on a file that is damaged in the wrong place.
        let opened = std::panic::catch_unwind(|| -> anyhow::Result<_> {
            let database = reserve.spend_on(|| open(&path))?;
            Ok((read(&database)?, database))
        });
        let (contents, database) = opened.unwrap_or_else(|_| Err(anyhow!("it is damaged"))).with_context(|| {
            format!(
                "cannot read {}, which holds this node's identity and tasks (without it, the agent would join as a \
                 new node and stop those tasks)",
                path.display()
            )
        })?;
        let progress = Progress { reported: contents.saved.reported, at: contents.latest };
        reserve.replenish();
        Ok((Self { path, database: Some(database), progress, unsaved_machine: None, reserve }, contents))
    }

    pub fn reserve(&self) -> Reserve {
        self.reserve.clone()
    }

    /// If this fails, no later commit succeeds without it.
    pub fn set_machine(&mut self, machine: &Machine) -> anyhow::Result<()> {
        self.unsaved_machine = Some(machine.clone());
        self.write(|_| Ok(()))
    }

    /// Also forgets the reports up to `acknowledged`. Until then a restart only repeats them, which is harmless.
    pub fn commit(&mut self, effects: &Effects, acknowledged: u64, at: Steady) -> anyhow::Result<()> {
        let reported = effects.reports.last().map_or(self.progress.reported, |(number, _)| *number);
        self.progress = Progress { reported, at };
        let progress = self.progress;
        self.write(|transaction| {
            change_rows(transaction, ALLOCS, &effects.records)?;
            change_rows(transaction, FINISHED, &effects.finished)?;
            let mut outbox = transaction.open_table(OUTBOX)?;
            outbox.retain_in(..=acknowledged, |_, _| false)?;
            for (number, report) in &effects.reports {
                outbox.insert(number, serde_json::to_string(report)?.as_str())?;
            }
            effects.dynamic_meta.iter().try_for_each(|meta| put(transaction, "dynamic_meta", meta))?;
            effects.pressure.iter().try_for_each(|pressure| put(transaction, "pressure", pressure))?;
            effects.dampers.iter().try_for_each(|dampers| put(transaction, "dampers", dampers))?;
            put(transaction, "progress", &progress)
        })
    }

    fn write(&mut self, change: impl Fn(&redb::WriteTransaction) -> anyhow::Result<()>) -> anyhow::Result<()> {
        let attempt = || -> anyhow::Result<_> {
            let database = self.database.take().map_or_else(|| open(&self.path), Ok)?;
            let mut transaction = database.begin_write()?;
            // Otherwise redb takes damage to the last commit for a torn write, and goes back to the one before.
            transaction.set_two_phase_commit(true);
            self.unsaved_machine.iter().try_for_each(|machine| put(&transaction, "machine", machine))?;
            change(&transaction)?;
            transaction.commit()?;
            Ok(database)
        };
        let database =
            self.reserve.spend_on(attempt).with_context(|| format!("cannot write {}", self.path.display()))?;
        (self.database, self.unsaved_machine) = (Some(database), None);
        Ok(())
    }
}

fn put(transaction: &redb::WriteTransaction, key: &str, value: &impl Serialize) -> anyhow::Result<()> {
    transaction.open_table(META)?.insert(key, serde_json::to_string(value)?.as_str())?;
    Ok(())
}

fn change_rows(
    transaction: &redb::WriteTransaction,
    table: TableDefinition<&str, &str>,
    changes: &BTreeMap<AllocId, Option<impl Serialize>>,
) -> anyhow::Result<()> {
    let mut table = transaction.open_table(table)?;
    for (id, value) in changes {
        match value {
            Some(value) => table.insert(id.to_string().as_str(), serde_json::to_string(value)?.as_str())?,
            None => table.remove(id.to_string().as_str())?,
        };
    }
    Ok(())
}

fn rows<T: DeserializeOwned>(table: ReadOnlyTable<&str, &str>) -> anyhow::Result<BTreeMap<AllocId, T>> {
    let mut rows = BTreeMap::new();
    for row in table.iter()? {
        let (id, value) = row?;
        rows.insert(id.value().parse()?, serde_json::from_str(value.value())?);
    }
    Ok(rows)
}

/// The file appears whole or not at all, so one that is empty is known to be damaged.
fn create(path: &Path) -> anyhow::Result<()> {
    let draft = path.with_extension("new");
    File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let database = Database::create(&draft)?;
    let transaction = database.begin_write()?;
    put(&transaction, "format", &FORMAT)?;
    transaction.open_table(ALLOCS)?;
    transaction.open_table(OUTBOX)?;
    transaction.commit()?;
    drop(database);
    fs::rename(draft, path)?;
    Ok(path.ancestors().skip(1).take(2).try_for_each(|directory| File::open(directory)?.sync_all())?)
}

fn open(path: &Path) -> anyhow::Result<Database> {
    let file = RoomyFile::open(path)?;
    Ok(Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create_with_backend(file)?)
}

fn read(database: &Database) -> anyhow::Result<Contents> {
    let transaction = database.begin_read()?;
    let meta = transaction.open_table(META)?;
    let format: u32 = serde_json::from_str(meta.get("format")?.context("it has no format")?.value())?;
    ensure!(format <= FORMAT, "a newer build wrote it, in format {format}; upgrade this agent");

    let machine = meta.get("machine")?.map(|json| serde_json::from_str(json.value())).transpose()?;
    let progress = meta.get("progress")?.map(|json| serde_json::from_str(json.value())).transpose()?;
    let Progress { reported, at } = progress.unwrap_or_default();
    let mut contents = Contents { machine, latest: at, ..Contents::default() };
    contents.saved.records = rows(transaction.open_table(ALLOCS)?)?;
    contents.saved.finished = match transaction.open_table(FINISHED) {
        Err(TableError::TableDoesNotExist(_)) => BTreeMap::new(),
        table => rows(table?)?,
    };
    let pressure = meta.get("pressure")?.map(|json| serde_json::from_str(json.value())).transpose()?;
    contents.saved.pressure = pressure.unwrap_or_default();
    let dampers = meta.get("dampers")?.map(|json| serde_json::from_str(json.value())).transpose()?;
    contents.saved.dampers = dampers.unwrap_or_default();
    for row in transaction.open_table(OUTBOX)?.iter()? {
        let (number, report) = row?;
        contents.outbox.push((number.value(), serde_json::from_str(report.value())?));
    }
    let dynamic_meta = meta.get("dynamic_meta")?.map(|json| serde_json::from_str(json.value())).transpose()?;
    contents.saved.dynamic_meta = dynamic_meta.unwrap_or_default();
    contents.saved.waiting = contents.outbox.iter().map(|(number, _)| *number).collect();
    ensure!(contents.saved.waiting.last().is_none_or(|last| *last == reported), "its outbox lacks the last report");
    contents.saved.reported = reported;
    Ok(contents)
}

#[cfg(test)]
mod tests;
