//! The history that requests read: an index that the `keeper` builds from the log, beside the projection.

mod keeper;
pub mod lines;
pub mod reader;

use std::{path::PathBuf, sync::Arc, time::Duration};

use axum::http::StatusCode;
use drayman_annals::IndexedAnnals;
use drayman_bus::Bus;
use drayman_events::{Incarnation, Index};
use drayman_state::{Stamp, State};
use drayman_story::{Annals, Unavailable};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, sleep, timeout},
};

use crate::{Gateway, http::Failure};

/// How long a request waits for the index, and then for its turn.
const PATIENCE: Duration = Duration::from_secs(10);
/// How soon a waiting request sees that the projection has moved to another log.
const RECHECK: Duration = Duration::from_millis(100);
const LOOKS_AT_ONCE: usize = 8;

#[derive(Debug)]
pub struct Past {
    status: watch::Sender<Status>,
    /// Counts the requests for an edition. Each makes the keeper see whether anything has expired.
    asked: watch::Sender<u64>,
    turns: Arc<Semaphore>,
}

#[derive(Debug, Clone)]
pub enum Status {
    /// With how far it has got.
    Building(Index),
    Ready(Edition),
    Failed(String),
}

/// One log's history at one moment.
#[derive(Debug, Clone)]
pub struct Edition {
    pub annals: IndexedAnnals,
    pub incarnation: Incarnation,
    /// It holds nothing that had expired when this many requests had been made.
    asked: u64,
}

impl Edition {
    /// Whether that event is of this log, as far as can be told. A log that went backwards uses its indexes again.
    pub fn passes_through(&self, stamp: Stamp) -> Result<bool, Unavailable> {
        let head = self.annals.head();
        if stamp.index >= head.index {
            return Ok(stamp == head);
        }
        Ok(self.annals.event(stamp.index)?.is_none_or(|logged| logged.time == stamp.time))
    }
}

impl Past {
    pub fn new() -> Self {
        let (status, turns) = (watch::Sender::new(Status::Building(Index::ZERO)), Semaphore::new(LOOKS_AT_ONCE));
        Self { status, asked: watch::Sender::default(), turns: turns.into() }
    }

    /// Keeps the index in `folder`, or in temporary files. Whatever goes wrong, it says so and tries again.
    pub async fn keep(&self, bus: &Bus, folder: Option<PathBuf>) -> std::convert::Infallible {
        keeper::run(self, bus, folder).await
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.status.subscribe()
    }

    fn ask(&self) -> u64 {
        let mut number = 0;
        self.asked.send_modify(|asked| {
            *asked += 1;
            number = *asked;
        });
        number
    }

    /// Runs `look` on a thread that may block, when it is its turn.
    pub async fn look<T: Send + 'static>(
        &self,
        edition: &Edition,
        look: impl FnOnce(&dyn Annals) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = timeout(PATIENCE, Arc::clone(&self.turns).acquire_owned()).await.map_err(|_| {
            let message = format!("the gateway is at its limit of {LOOKS_AT_ONCE} readers of history; try again later");
            Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        let annals = edition.annals.clone();
        // The turn goes with the work, which runs on if the client leaves.
        let (result, _) = tokio::task::spawn_blocking(move || (look(&annals), turn)).await?;
        if edition.annals.is_damaged() {
            self.ask();
        }
        result
    }
}

pub fn unreadable(cause: impl std::fmt::Display) -> Failure {
    Failure::unavailable(format!("the log cannot be read: {cause}"))
}

impl Gateway {
    /// Runs `look` on a thread that may block, once the history has caught up with the projection. Nothing
    /// is hidden from it: what goes to a caller is read through [`crate::call::Call::consult`].
    pub async fn consult<T: Send + 'static>(
        &self,
        look: impl FnOnce(&dyn Annals) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.past.look(&self.edition().await?, look).await
    }

    /// It has all that the projection shows now, and nothing that has expired by now.
    pub async fn edition(&self) -> Result<Edition, Failure> {
        let stamp = |state: &State| Stamp { index: state.index(), time: state.cluster().time };
        let mut shown = self.projection.read(stamp).await?;
        let (mut status, asked, deadline) = (self.past.status(), self.past.ask(), Instant::now() + PATIENCE);
        loop {
            let (reached, is_other_log) = match status.borrow_and_update().clone() {
                Status::Failed(cause) => return Err(unreadable(cause)),
                Status::Building(reached) => (reached, false),
                Status::Ready(edition) => {
                    let head = edition.annals.head().index;
                    let is_due = edition.asked >= asked && head >= shown.index;
                    if is_due && edition.passes_through(shown).inspect_err(|_| _ = self.past.ask()) == Ok(true) {
                        return Ok(edition);
                    }
                    (head, is_due)
                }
            };
            if Instant::now() >= deadline {
                return Err(self.not_yet(reached, shown.index));
            }
            tokio::select! {
                _ = status.changed() => {}
                () = sleep(RECHECK) => {}
            }
            if is_other_log || self.projection.index() < shown.index {
                shown = self.projection.read(stamp).await?;
            }
        }
    }

    fn not_yet(&self, reached: Index, head: Index) -> Failure {
        if !self.bus.is_connected() {
            return unreadable("NATS cannot be reached");
        }
        let percent = (reached.0.saturating_mul(100) / head.0.max(1)).min(99);
        Failure::unavailable(format!(
            "the gateway is still indexing the history, and has reached event {reached} of {head} ({percent}%); \
             try again shortly"
        ))
    }
}

impl From<Unavailable> for Failure {
    fn from(error: Unavailable) -> Self {
        match error {
            Unavailable::Unreadable(_) => Self::unavailable(error.to_string()),
            Unavailable::Expired { .. } | Unavailable::NotYet { .. } => Self::invalid(error.to_string()),
        }
    }
}
