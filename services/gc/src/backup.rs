//! Scheduled backups. The names of the files are the whole memory of the schedule, so it survives a restart.

use std::{
    convert::Infallible,
    fs::{self, File},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use drayman_bus::{
    Bus,
    backup::{self, Reached},
    now,
};
use drayman_config::Backup;
use drayman_events::{ClusterId, Timestamp, record::Position};
use jiff::{civil::DateTime, tz::TimeZone};
use tokio::{task::spawn_blocking, time::sleep};
use tracing::{info, warn};

const RETRY_AFTER: Duration = Duration::from_secs(60);
const TIME_IN_NAME: &str = "%Y%m%dT%H%M%S%.3fZ";

/// Runs for as long as this process holds the role.
pub async fn keep_backing_up(bus: &Bus, settings: Option<&Backup>) -> Infallible {
    let Some(settings) = settings else { return std::future::pending().await };
    ["written", "unchanged", "failed"].into_iter().for_each(|outcome| attempts(outcome).increment(0));
    loop {
        let pause = back_up_if_due(bus, settings).await.unwrap_or_else(|error| {
            warn!("the scheduled backup failed: {error:#}");
            attempts("failed").increment(1);
            RETRY_AFTER.min(settings.interval.into())
        });
        sleep(pause).await;
    }
}

fn attempts(outcome: &'static str) -> metrics::Counter {
    metrics::counter!("drayman_backups_total", "outcome" => outcome)
}

/// The last time at which the newest backup held the whole log.
fn note_current(at: Timestamp) {
    metrics::gauge!("drayman_backup_current_timestamp_seconds").set(at.unix_nanos() as f64 / 1e9);
}

/// Gives the time until the next is due.
async fn back_up_if_due(bus: &Bus, settings: &Backup) -> anyhow::Result<Duration> {
    let (head, started) = (backup::head(bus).await?, now());
    let (shelf, keep) = (Shelf { directory: settings.directory.clone(), cluster: head.cluster }, settings.keep);
    let newest = shelf.blocking(Shelf::backups).await?.pop();
    // One from the future was written by a wrong clock, and sets no schedule.
    if let Some(&(taken, _)) = newest.as_ref()
        && (taken..taken + settings.interval).contains(&started)
    {
        note_current(taken);
        return Ok((taken + settings.interval).since(started).into());
    }
    if spawn_blocking(move || newest.is_some_and(|(_, path)| holds(&path, head))).await? {
        attempts("unchanged").increment(1);
    } else {
        let path = shelf.path_for(started);
        let summary = backup::export_to(bus, &path, &Reached::default()).await?;
        info!(index = %summary.last_index, "wrote {}", path.display());
        shelf.blocking(move |shelf| shelf.prune(keep, &path)).await?;
        attempts("written").increment(1);
    }
    note_current(started);
    Ok(settings.interval.into())
}

/// A backup that has rotted holds nothing, and so is written again.
fn holds(path: &Path, head: Position) -> bool {
    let inspected = File::open(path).map_err(Into::into).and_then(|file| backup::inspect(file, &Reached::default()));
    let inspected = inspected.inspect_err(|error| warn!("the backup {} cannot be used: {error}", path.display()));
    inspected.is_ok_and(|(_, end)| end.hash == head.hash)
}

/// One cluster's backups. A cluster that is founded anew after a lost disk must not push out those of the old one.
#[derive(Debug, Clone)]
struct Shelf {
    directory: PathBuf,
    cluster: ClusterId,
}

impl Shelf {
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let shelf = self.clone();
        spawn_blocking(move || work(&shelf)).await?.with_context(|| format!("cannot use {}", self.directory.display()))
    }

    fn path_for(&self, taken: Timestamp) -> PathBuf {
        let time = jiff::Timestamp::from_nanosecond(taken.unix_nanos().into()).unwrap_or_default();
        self.directory.join(format!("drayman-{}-{}.export", self.cluster.short(), time.strftime(TIME_IN_NAME)))
    }

    /// `None` unless gc would have given it exactly this name.
    fn taken_at(&self, path: &Path) -> Option<Timestamp> {
        let (_, time) = path.file_stem()?.to_str()?.rsplit_once('-')?;
        let time = TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_IN_NAME, time).ok()?).ok()?;
        let taken = Timestamp::from_unix_nanos(time.as_nanosecond().try_into().ok()?);
        (self.path_for(taken) == path).then_some(taken)
    }

    /// Oldest first.
    fn backups(&self) -> io::Result<Vec<(Timestamp, PathBuf)>> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        let mut backups = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let entry = entry?;
            if let Some(taken) = self.taken_at(&entry.path())
                && entry.file_type()?.is_file()
            {
                backups.push((taken, entry.path()));
            }
        }
        backups.sort();
        Ok(backups)
    }

    fn prune(&self, keep: u32, fresh: &Path) -> io::Result<()> {
        let others = self.backups()?.into_iter().rev().filter(|(_, path)| path != fresh);
        others.skip(keep.saturating_sub(1) as usize).try_for_each(|(_, path)| fs::remove_file(path))
    }
}
