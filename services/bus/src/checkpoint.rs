//! A projection's cache in redb. Missing, damaged or foreign, it is thrown away and the log is replayed.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use drayman_events::{Index, codec};
use drayman_state::{Change, Entity, Scope, State, fetched_ahead};
use redb::{Database, DatabaseError, ReadOnlyTable, ReadableDatabase, ReadableTable, TableDefinition, TableError};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tracing::{info, warn};

use crate::Cursor;

const ENTITIES: TableDefinition<&[u8], &[u8]> = TableDefinition::new("entities");
const MARK: TableDefinition<(), &[u8]> = TableDefinition::new("mark");
const INTERVAL: Duration = Duration::from_secs(1);
/// With more events than this in an interval, rows change again before they are written, and a replay is cheaper.
const BURST_EVENTS: u64 = 2000;
/// A checkpoint is put off for a burst this many times in a row at most.
const MOST_DELAYS: u32 = 120;
/// The list of this many changes takes memory that is worth giving back.
const LARGE_CHECKPOINT_ROWS: usize = 50_000;
/// The first byte of a row that is an allocation in bincode. All other rows are JSON.
const ALLOC_ROW: u8 = 0;
/// The file is read once, at start, so a cache would only hold memory.
const CACHE_BYTES: usize = 128 << 10;
const ROWS_IN_A_BATCH: usize = 256;
const BATCHES_READ_AHEAD: usize = 16;

/// Says which projection the entities are, and how far it had got.
#[derive(Serialize, Deserialize)]
struct Mark {
    /// Another build may give the entities another meaning.
    build: String,
    scope: Scope,
    cursor: Cursor,
}

struct Write {
    mark: Mark,
    changes: Vec<Change>,
    from_scratch: bool,
}

/// Writes what has changed, at most once a second and on a thread of its own. It waits for a burst to end.
#[derive(Debug, Default)]
pub struct Checkpointer {
    writes: Option<mpsc::Sender<Write>>,
    busy: Arc<AtomicBool>,
    due: Option<Instant>,
    from_scratch: bool,
    /// Where the state was when a checkpoint last fell due.
    seen: Index,
    delays: u32,
    thread: Option<thread::JoinHandle<()>>,
}

impl Checkpointer {
    /// Gives the stored state and its cursor, or an empty state.
    pub(crate) async fn open(path: Option<PathBuf>, scope: Scope) -> anyhow::Result<(Self, State, Option<Cursor>)> {
        let mut checkpointer = Self::default();
        let Some(path) = path else { return Ok((checkpointer, State::new(scope), None)) };
        let (database, stored) = match tokio::task::spawn_blocking(move || open_or_replace(&path, scope)).await? {
            Err(error) if is_lack_of_room(&error) => {
                metrics::counter!("drayman_checkpoint_failures_total").increment(1);
                warn!("going on without a checkpoint, so the next start will replay the log too: {error:#}");
                return Ok((checkpointer, State::new(scope), None));
            }
            opened => opened?,
        };
        let (writes, queue) = mpsc::channel();
        let busy = Arc::clone(&checkpointer.busy);
        let thread = thread::Builder::new().name("checkpoint".to_owned());
        checkpointer.thread = Some(thread.spawn(move || keep_writing(&database, &queue, &busy))?);
        checkpointer.writes = Some(writes);
        let (state, cursor) = stored.unzip();
        Ok((checkpointer, state.unwrap_or_else(|| State::new(scope)), cursor))
    }

    /// The state has moved on, so a checkpoint falls due.
    pub fn note_change(&mut self) {
        self.due.get_or_insert_with(|| Instant::now() + INTERVAL);
    }

    pub(crate) fn start_over(&mut self) {
        (self.from_scratch, self.due) = (true, None);
    }

    pub fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= Instant::now())
    }

    /// Safe to cancel. Never returns while nothing has changed.
    pub async fn due(&self) {
        match self.due {
            Some(due) => tokio::time::sleep_until(due).await,
            None => std::future::pending().await,
        }
    }

    /// `state` must be exactly the log up to `cursor`.
    pub fn save(&mut self, state: &mut State, cursor: Cursor) {
        self.due = None;
        let is_burst =
            state.index().0.saturating_sub(std::mem::replace(&mut self.seen, state.index()).0) > BURST_EVENTS;
        if (is_burst && self.delays < MOST_DELAYS) || self.busy.load(Ordering::Acquire) {
            self.delays = self.delays.saturating_add(1);
            return self.note_change();
        }
        self.delays = 0;
        let changes = state.take_changes();
        let Some(writes) = &self.writes else { return };
        let mark = Mark { build: build(), scope: state.scope(), cursor };
        self.busy.store(true, Ordering::Release);
        if writes.send(Write { mark, changes, from_scratch: std::mem::take(&mut self.from_scratch) }).is_err() {
            self.writes = None;
            self.busy.store(false, Ordering::Release);
        }
    }
}

impl Drop for Checkpointer {
    /// Frees the file, so that it can be opened again.
    fn drop(&mut self) {
        self.writes = None;
        _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

/// redb's errors differ in how they wrap the system's, and not all give it as their source.
pub fn is_lack_of_room(problem: &anyhow::Error) -> bool {
    let text = format!("{problem:#}");
    [Errno::NOSPC, Errno::DQUOT].into_iter().any(|errno| text.contains(&io::Error::from(errno).to_string()))
}

fn build() -> String {
    format!("{}+{}", env!("CARGO_PKG_VERSION"), drayman_state::LAYOUT)
}

fn keep_writing(database: &Database, queue: &mpsc::Receiver<Write>, busy: &AtomicBool) {
    for next in queue {
        let is_large = next.changes.len() > LARGE_CHECKPOINT_ROWS;
        let written = write(database, next);
        if is_large {
            crate::memory::give_back();
        }
        busy.store(false, Ordering::Release);
        if let Err(error) = written {
            // Later changes would not fit on what the file holds, which is still good as it is.
            metrics::counter!("drayman_checkpoint_failures_total").increment(1);
            return warn!("cannot write the checkpoint, so the next start will replay more of the log: {error:#}");
        }
        metrics::counter!("drayman_checkpoints_total").increment(1);
    }
}

fn write(database: &Database, Write { mark, changes, from_scratch }: Write) -> anyhow::Result<()> {
    let transaction = database.begin_write()?;
    if from_scratch {
        transaction.delete_table(ENTITIES)?;
    }
    let mut entities = transaction.open_table(ENTITIES)?;
    for Change { key, entity } in fetched_ahead(changes, |change| change.entity.as_ref()) {
        match entity {
            Some(entity) => entities.insert(key.as_slice(), encode(&entity)?.as_slice())?,
            None => entities.remove(key.as_slice())?,
        };
    }
    drop(entities);
    transaction.open_table(MARK)?.insert((), serde_json::to_vec(&mark)?.as_slice())?;
    Ok(transaction.commit()?)
}

/// Allocations far outnumber all else.
fn encode(entity: &Entity) -> anyhow::Result<Vec<u8>> {
    Ok(match entity {
        Entity::Alloc(alloc) => codec::encode(&(ALLOC_ROW, alloc)),
        other => serde_json::to_vec(other)?,
    })
}

fn decode(row: &[u8]) -> anyhow::Result<Entity> {
    Ok(match row {
        [ALLOC_ROW, alloc @ ..] => Entity::Alloc(codec::decode(alloc)?),
        json => serde_json::from_slice(json)?,
    })
}

type Opened = (Database, Option<(State, Cursor)>);

fn open_or_replace(path: &Path, scope: Scope) -> anyhow::Result<Opened> {
    // redb may panic on a file that is damaged in the wrong place.
    let problem = match std::panic::catch_unwind(|| open(path, scope)) {
        Ok(Ok(opened)) => return Ok(opened),
        Ok(Err(error)) if matches!(error.downcast_ref(), Some(DatabaseError::DatabaseAlreadyOpen)) => {
            bail!("another process is using {}; give each its own data directory", path.display())
        }
        Ok(Err(error)) => format!("{error:#}"),
        Err(_) => "it is damaged".to_owned(),
    };
    if fs::remove_file(path).is_ok() {
        warn!(path = %path.display(), "replaying the log, because the checkpoint cannot be used: {problem}");
    }
    open(path, scope).with_context(|| format!("cannot create {}", path.display()))
}

fn open(path: &Path, scope: Scope) -> anyhow::Result<Opened> {
    let database = Database::builder().set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true).create(path)?;
    let transaction = database.begin_read()?;
    let marks = match transaction.open_table(MARK) {
        Err(TableError::TableDoesNotExist(_)) => return Ok((database, None)),
        marks => marks?,
    };
    let mark: Mark = serde_json::from_slice(marks.get(())?.context("it has no position")?.value())?;
    ensure!(mark.build == build() && mark.scope == scope, "another build or service wrote it");
    let state = read_state(&transaction.open_table(ENTITIES)?, scope)?;
    ensure!(state.index() == mark.cursor.position.index, "its entities are not at its position");
    info!(index = %state.index(), "loaded the checkpoint");
    Ok((database, Some((state, mark.cursor))))
}

/// Another thread reads the file, while this one decodes the rows and builds the state.
fn read_state(table: &ReadOnlyTable<&[u8], &[u8]>, scope: Scope) -> anyhow::Result<State> {
    let (send, batches) = mpsc::sync_channel(BATCHES_READ_AHEAD);
    let read = move || -> anyhow::Result<()> {
        let mut rows = table.iter()?.peekable();
        while rows.peek().is_some() {
            let (mut bytes, mut places) = (Vec::new(), Vec::new());
            for row in rows.by_ref().take(ROWS_IN_A_BATCH) {
                let start = bytes.len();
                bytes.extend_from_slice(row?.1.value());
                places.push(start..bytes.len());
            }
            send.send((bytes, places))?;
        }
        Ok(())
    };
    thread::scope(|threads| {
        let reader = thread::Builder::new().spawn_scoped(threads, read)?;
        let entities =
            batches.into_iter().flat_map(|(bytes, places)| places.into_iter().map(move |place| decode(&bytes[place])));
        let state = State::try_from_entities(scope, entities)?;
        reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map(|()| state)
    })
}

#[cfg(test)]
mod tests {
    use drayman_events::{
        Command, Logged, Placement, Plan, Role, Step, TaskChange, Trigger, job::JobKind, record::Position,
    };
    use drayman_state::fixtures::{self, MemoryLog};

    use super::*;

    /// Leaves a checkpoint of a small cluster at `path`.
    async fn saved(path: &Path) -> MemoryLog {
        let mut log = MemoryLog::default();
        let (node, alloc) = (log.add_node(fixtures::profile("a")), log.id());
        let job = fixtures::job("web", JobKind::Service, 1);
        let (eval, seen) = (log.register(job.clone()), log.state.index());
        let placement = Placement { alloc, node, group: "main".into(), slot: 0, ports: Vec::new(), replaces: None };
        let (job_index, steps) = (log.state.job(&job.key()).unwrap().job_index, vec![Step::Place(placement)]);
        let trigger = Trigger::JobRegistered;
        let plan = Plan { job: job.key(), job_index, eval, trigger, cause: seen, seen, steps, conclusion: None };
        log.must(log.holder(Role::Scheduler), Command::Plan(plan));
        log.report(alloc, TaskChange::Started);
        let (mut checkpointer, ..) = Checkpointer::open(Some(path.to_owned()), Scope::Everything).await.unwrap();
        let position = Position { index: log.state.index(), ..Position::start(7.into()) };
        checkpointer.save(&mut log.state, Cursor { position, sequence: 3 });
        log
    }

    async fn load(path: &Path, scope: Scope) -> (State, Option<Cursor>) {
        let (_, state, cursor) = Checkpointer::open(Some(path.to_owned()), scope).await.unwrap();
        (state, cursor)
    }

    #[tokio::test]
    async fn a_checkpoint_gives_back_the_state_but_not_to_another_projection() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("c.redb");
        let log = saved(&path).await;

        let (state, cursor) = load(&path, Scope::Everything).await;
        assert_eq!(cursor.unwrap().sequence, 3);
        assert!(state.entities().eq(log.state.entities()));
        assert_eq!(load(&path, Scope::Nodes).await.1, None);
    }

    #[tokio::test]
    async fn a_damaged_checkpoint_is_never_believed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("c.redb");
        saved(&path).await;
        let intact = fs::read(&path).unwrap();
        let mut renamed = intact.clone();
        for at in (0..intact.len()).filter(|at| intact[*at..].starts_with(b"dc1")) {
            renamed[at + 2] = b'2';
        }
        for damaged in [renamed, intact[..intact.len() / 3].to_vec(), b"not a database".to_vec()] {
            fs::write(&path, damaged).unwrap();
            let (state, cursor) = load(&path, Scope::Everything).await;
            assert_eq!((state.nodes().len(), cursor), (0, None));
        }
    }

    #[tokio::test]
    async fn a_burst_puts_the_checkpoint_off_but_not_for_ever() {
        let mut log = MemoryLog::default();
        log.add_node(fixtures::profile("a"));
        let (mut checkpointer, last) = (Checkpointer::default(), log.events().last().unwrap().clone());
        let mut is_put_off = |events| {
            log.state.evolve(&Logged { index: Index(log.state.index().0 + events), ..last.clone() });
            checkpointer.save(&mut log.state, Cursor { position: Position::start(7.into()), sequence: 1 });
            checkpointer.due.is_some()
        };
        assert_eq!([1, BURST_EVENTS + 1, BURST_EVENTS].map(&mut is_put_off), [false, true, false]);
        assert_eq!((0..1000).position(|_| !is_put_off(BURST_EVENTS + 1)), Some(MOST_DELAYS as usize));
    }

    #[tokio::test]
    async fn a_checkpoint_in_use_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("c.redb");
        let _first = Checkpointer::open(Some(path.clone()), Scope::Work).await.unwrap();
        let error = Checkpointer::open(Some(path.clone()), Scope::Work).await.unwrap_err();
        assert!(error.to_string().contains("another process is using"), "{error}");
        assert!(path.exists());
    }
}
