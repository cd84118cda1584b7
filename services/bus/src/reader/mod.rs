//! Reads the archive and the stream as one log, in order, and verifies its chain.

mod archived;
mod aside;
mod course;
mod doubt;
mod polling;
mod task;

use bytes::Bytes;
use drayman_archive::FormatError;
use drayman_events::{
    Logged,
    record::{ChainError, Position, Record},
};
use drayman_state::{Scope, State};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

pub use self::course::Whereabouts;
use self::{
    aside::Aside,
    task::{Task, Wanted},
};
use crate::{Bus, Health, Owned};

const RECORDS_READ_AHEAD: usize = 32;

/// A position, with where it is in the stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Its incarnation is that of the log being read, even among the records from before a restore.
    pub position: Position,
    /// Of the record that led to `position`. Zero at the start, and within the archive.
    pub sequence: u64,
}

impl Cursor {
    pub fn at(self, position: Position, sequence: u64) -> Self {
        Self { position: Position { incarnation: self.position.incarnation, ..position }, sequence }
    }
}

#[derive(Debug)]
pub enum Step {
    /// With its exact bytes.
    Record(Record, Cursor, Bytes),
    /// Everything that the log held when the reader attached has been given. Comes again after each interruption.
    CaughtUp(Cursor),
    /// The records up to `cursor` are left out, and `state` stands for them. It voids all that was read before, and may
    /// come at any time.
    Snapshot {
        state: Box<State>,
        /// From [`LogReader::retained`], every audit event up to `cursor`. Otherwise empty.
        audit: Vec<Logged>,
        cursor: Cursor,
    },
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// Start again from the beginning.
    #[error("the log is not the one that was being read; it has been restored or replaced")]
    Replaced,
    #[error("the stream starts at message {0}: records before it were purged, and the archive does not hold them")]
    Purged(u64),
    #[error("a stream named DRAYMAN exists that Drayman did not make; delete it, or use another NATS account")]
    ForeignStream,
    #[error("the log is {} at message {sequence}: {error}", if .error.needs_upgrade() { "too new" } else { "broken" })]
    Chain { sequence: u64, error: ChainError },
    #[error("{name} in the archive cannot be read: {error}")]
    Archive { name: String, error: FormatError },
}

/// Waits for NATS, for the stream and for new records, however long they take.
#[derive(Debug)]
pub struct LogReader {
    reads: mpsc::Receiver<Result<Step, ReadError>>,
    aside: Aside,
    _task: Owned,
}

impl LogReader {
    /// The quickest way from `after` to the present state, which may be through the newest snapshot.
    pub fn start(bus: &Bus, after: Option<Cursor>) -> Self {
        Self::reporting_to(Health::default(), bus, after, Scope::Everything)
    }

    /// Every retained record that follows `after`. If some have expired, the base snapshot comes first.
    pub fn retained(bus: &Bus, after: Option<Cursor>) -> Self {
        Self::spawn(Health::default(), bus, after, Wanted::History)
    }

    /// The process is unhealthy while this reader is stuck.
    pub(crate) fn reporting_to(health: Health, bus: &Bus, after: Option<Cursor>, scope: Scope) -> Self {
        Self::spawn(health, bus, after, Wanted::State(scope))
    }

    fn spawn(health: Health, bus: &Bus, after: Option<Cursor>, wanted: Wanted) -> Self {
        let (out, reads) = mpsc::channel(RECORDS_READ_AHEAD);
        let task = Task::new(bus, after, wanted, health, out);
        Self { reads, aside: task.aside.clone(), _task: Owned::spawn(task.run()) }
    }

    /// Safe to cancel. Nothing follows an error.
    pub async fn step(&mut self) -> Result<Step, ReadError> {
        match self.reads.recv().await {
            Some(read) => read,
            None => std::future::pending().await,
        }
    }

    /// Drops a record that has been used. During a long read, that is quicker than dropping it in place.
    pub fn give_back(&self, record: Record) {
        self.aside.give_back(record);
    }

    /// Whether [`LogReader::step`] would return at once.
    pub fn has_more(&self) -> bool {
        !self.reads.is_empty()
    }
}
