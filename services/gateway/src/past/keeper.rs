//! Feeds the index from a reader of its own, so that it never holds up the projection.

use std::{
    convert::Infallible,
    io,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Context;
use drayman_annals::{IndexedAnnals, Indexer};
use drayman_bus::{Archive, Bus, Cursor, LogReader, ReadError, Step};
use drayman_events::Index;
use drayman_story::Annals;
use futures_util::StreamExt;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep, sleep_until, timeout},
};
use tracing::warn;

use super::{Edition, Past, Status};

/// How long the archive may take to store an object that it has been told of.
const STORING: Duration = Duration::from_secs(1);
const ARCHIVE_PATIENCE: Duration = Duration::from_secs(3);
/// Rebuilt states are freed when nobody has used them for this long.
const REST_AFTER: Duration = Duration::from_secs(60);
const RETRY_DELAYS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const STEPS_AT_ONCE: usize = 16;
/// News waits this long to be indexed, so that the requests and the starts that it leads to come first.
const GATHERING: Duration = Duration::from_millis(20);

pub async fn run(past: &Past, bus: &Bus, folder: Option<PathBuf>) -> Infallible {
    let (mut failures, mut delay) = (0, RETRY_DELAYS.0);
    loop {
        let Err(error) = open_and_follow(past, bus, folder.clone(), &mut failures).await;
        metrics::counter!("drayman_history_failures_total").increment(1);
        warn!("cannot index the history: {error:#}");
        // Opening it again is all that a deleted folder needs, and requests can wait for that.
        if failures == 0 {
            delay = RETRY_DELAYS.0;
            past.status.send_replace(Status::Building(Index::ZERO));
        } else {
            past.status.send_replace(Status::Failed(format!("{error:#}")));
            sleep(delay).await;
            delay = RETRY_DELAYS.1.min(delay * 2);
        }
        failures += 1;
    }
}

async fn open_and_follow(
    past: &Past,
    bus: &Bus,
    folder: Option<PathBuf>,
    failures: &mut u32,
) -> anyhow::Result<Infallible> {
    let place = folder.clone().unwrap_or_else(std::env::temp_dir).display().to_string();
    let indexer = spawn_blocking(|| folder.map_or_else(|| Ok(Indexer::temporary()), Indexer::open)).await?;
    let indexer = indexer.with_context(|| format!("cannot keep its index in {place}"))?;
    let (annals, cursor) = (indexer.annals(), indexer.cursor().copied());
    metrics::gauge!("drayman_history_resumed_index").set(annals.head().index.0 as f64);
    let indexer = Arc::new(Mutex::new(indexer));
    let mut keeper =
        Keeper { past, bus, place, indexer, annals, cursor, caught_up: false, base: Index::ZERO, asked: 0 };
    loop {
        let reason = keeper.follow(failures).await?;
        warn!("indexing the history afresh, because {reason}");
        (keeper.caught_up, keeper.base) = (false, Index::ZERO);
        past.status.send_replace(Status::Building(Index::ZERO));
        keeper.work(Indexer::clear).await?;
    }
}

struct Keeper<'a> {
    past: &'a Past,
    bus: &'a Bus,
    place: String,
    indexer: Arc<Mutex<Indexer<Cursor>>>,
    annals: IndexedAnnals,
    cursor: Option<Cursor>,
    /// Until then the index may be of another log.
    caught_up: bool,
    /// The archive's, as of that many requests.
    base: Index,
    asked: u64,
}

async fn at(moment: Option<Instant>) {
    match moment {
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

impl Keeper<'_> {
    /// Ends with the reason why the index must be built afresh.
    async fn follow(&mut self, failures: &mut u32) -> anyhow::Result<String> {
        let mut objects = self.bus.subscribe(Archive::subject_of_new_objects()).await?;
        let (mut reader, mut asked) = (LogReader::retained(self.bus, self.cursor), self.past.asked.subscribe());
        let (mut check_at, mut rest_at, mut is_behind) = (None, None, false);
        loop {
            let (mut check, mut busy) = (false, true);
            tokio::select! {
                step = reader.step() => {
                    if self.caught_up && !is_behind {
                        sleep(GATHERING).await;
                    }
                    let mut steps = vec![step];
                    while reader.has_more() && steps.len() < STEPS_AT_ONCE {
                        steps.push(reader.step().await);
                    }
                    is_behind = steps.len() == STEPS_AT_ONCE;
                    let steps: Vec<_> = match steps.into_iter().collect() {
                        Err(replaced @ ReadError::Replaced) => return Ok(replaced.to_string()),
                        steps => steps?,
                    };
                    // Anything may have expired while the reader was away.
                    check = steps.iter().any(|step| matches!(step, Step::CaughtUp(_)));
                    self.caught_up |= check;
                    self.work(|indexer| steps.into_iter().try_for_each(|step| take(indexer, step))).await?;
                }
                Ok(()) = asked.changed() => check = true,
                Some(_) = objects.next() => check_at = Some(Instant::now() + STORING),
                () = at(check_at) => (check, check_at) = (true, None),
                () = at(rest_at) => {
                    busy = self.work(|indexer| Ok(indexer.rest(REST_AFTER))).await?;
                    (check, rest_at) = (true, None);
                }
            }
            if busy {
                rest_at.get_or_insert_with(|| Instant::now() + REST_AFTER / 4);
            }
            if self.annals.is_damaged() {
                return Ok("a part of its index cannot be read".to_owned());
            }
            if check && self.caught_up {
                self.asked = *asked.borrow_and_update();
                self.base = self.archived_base().await.unwrap_or(self.base.max(self.own_base()?));
                if self.base < self.own_base()? {
                    return Ok("the archive goes further back than the index".to_owned());
                }
            }
            let base = self.base;
            if self.own_base()? < base && base <= self.annals.head().index {
                self.work(move |indexer| indexer.expire(base)).await?;
            }
            if self.publish()? {
                *failures = 0;
            }
        }
    }

    fn own_base(&self) -> anyhow::Result<Index> {
        Ok(self.annals.bounds()?.base.index)
    }

    /// `None` if there is none, or it cannot be told now. History is most wanted when things are broken.
    async fn archived_base(&self) -> Option<Index> {
        let incarnation = self.cursor.filter(|_| self.bus.is_connected())?.position.incarnation;
        let base = timeout(ARCHIVE_PATIENCE, Archive::new(self.bus).base()).await.ok()?.ok()??;
        (base.incarnation == incarnation).then(|| base.end().index)
    }

    /// Says whether the index is ready.
    fn publish(&self) -> anyhow::Result<bool> {
        let (head, own_base) = (self.annals.head().index, self.own_base()?);
        metrics::gauge!("drayman_history_index").set(head.0 as f64);
        let ready = self.cursor.filter(|_| self.caught_up && own_base >= self.base);
        self.past.status.send_replace(ready.map_or(Status::Building(head), |cursor| {
            let (annals, incarnation) = (self.annals.clone(), cursor.position.incarnation);
            Status::Ready(Edition { annals, incarnation, asked: self.asked })
        }));
        Ok(ready.is_some())
    }

    async fn work<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Indexer<Cursor>) -> io::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let indexer = Arc::clone(&self.indexer);
        let result;
        (result, self.annals, self.cursor) = spawn_blocking(move || {
            let mut indexer = indexer.lock().unwrap_or_else(PoisonError::into_inner);
            (work(&mut indexer), indexer.annals(), indexer.cursor().copied())
        })
        .await?;
        result.with_context(|| format!("cannot keep its index in {}", self.place))
    }
}

fn take(indexer: &mut Indexer<Cursor>, step: Step) -> io::Result<()> {
    match step {
        Step::Record(record, cursor, _) => indexer.append(record.events(), cursor),
        Step::CaughtUp(cursor) => indexer.append([], cursor),
        Step::Snapshot { state, audit, cursor } => {
            indexer.clear()?;
            indexer.begin_with(&state)?;
            indexer.keep(&audit)?;
            indexer.append([], cursor)
        }
    }
}
