//! The state that requests read, kept current from the log.

use std::{
    convert::Infallible,
    sync::{PoisonError, RwLock},
    time::Duration,
};

use drayman_bus::{Condition, Context, Follower, ReadError};
use drayman_events::Index;
use drayman_state::State;
use tokio::{sync::watch, time::Instant};

use crate::{
    http::Failure,
    topics::{Topic, TopicSet, Topics},
};

/// How long a request waits for a gateway that is still reading the log.
const STARTUP_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub struct Projection {
    state: RwLock<State>,
    current: watch::Sender<bool>,
    index: watch::Sender<Index>,
    /// Rises whenever a token or a policy may have changed.
    access_edition: watch::Sender<u64>,
    cut_off_since: watch::Sender<Option<Instant>>,
    topics: Topics,
}

impl Projection {
    pub fn new(state: State) -> Self {
        Self {
            state: RwLock::new(state),
            current: watch::Sender::default(),
            index: watch::Sender::default(),
            access_edition: watch::Sender::default(),
            cut_off_since: watch::Sender::default(),
            topics: Topics::default(),
        }
    }

    pub async fn follow(&self, mut follower: Follower, context: &Context) -> Result<Infallible, ReadError> {
        let (mut connection, mut changed) = (context.bus.connection(), TopicSet::default());
        loop {
            let news = tokio::select! {
                news = follower.next() => news?,
                Ok(()) = connection.changed() => {
                    self.cut_off_since.send_replace((!context.bus.is_connected()).then(Instant::now));
                    continue;
                }
            };
            let mut state = self.state.write().unwrap_or_else(PoisonError::into_inner);
            let access = |state: &State| (state.registers().tokens.modified(), state.registers().policies.modified());
            let access_before = access(&state);
            follower.apply(news, &mut state, |state, logged| Topic::gather(state, &logged.event, &mut changed));
            // Under the lock, so that no reader takes an emptied state for a current one.
            let current = follower.is_current();
            if access(&state) != access_before || current != *self.current.borrow() {
                self.access_edition.send_modify(|edition| *edition += 1);
            }
            if self.current.send_if_modified(|was| std::mem::replace(was, current) != current) {
                context.health.set(if current { Condition::Active } else { Condition::Starting });
            }
            let index = state.index();
            drop(state);

            self.index.send_replace(index);
            self.topics.wake(changed.drain());
        }
    }

    /// `look` holds up the log, so it should only count and take shared rows.
    pub async fn read<T>(&self, look: impl FnOnce(&State) -> T) -> Result<T, Failure> {
        let mut current = self.current.subscribe();
        loop {
            {
                let state = self.state.read().unwrap_or_else(PoisonError::into_inner);
                if *current.borrow_and_update() {
                    return Ok(look(&state));
                }
            }
            if tokio::time::timeout(STARTUP_PATIENCE, current.changed()).await.is_err() {
                return Err(Failure::unavailable(
                    "the gateway has not caught up with the log yet; if this lasts, check NATS and the recorder",
                ));
            }
        }
    }

    /// Looks again at each change in `topic`, until the result is `wanted` or `wait` is over.
    pub async fn watch<T>(
        &self,
        topic: Topic,
        wait: Duration,
        look: impl Fn(&State) -> T,
        wanted: impl Fn(&T) -> bool,
    ) -> Result<T, Failure> {
        let deadline = Instant::now() + wait;
        let (mut subscription, mut current) = (self.topics.subscribe(topic), self.current.subscribe());
        loop {
            let result = self.read(&look).await?;
            if wanted(&result) {
                return Ok(result);
            }
            drop(result);
            tokio::select! {
                () = subscription.changed() => {}
                () = tokio::time::sleep_until(deadline) => return self.read(look).await,
                // The log was replaced, and the caller's index means nothing in the new one.
                () = async { _ = current.wait_for(|current| !current).await } => return self.read(look).await,
            }
        }
    }

    pub fn index(&self) -> Index {
        *self.index.borrow()
    }

    pub fn access_edition(&self) -> watch::Receiver<u64> {
        self.access_edition.subscribe()
    }

    pub async fn reach(&self, index: Index) {
        _ = self.index.subscribe().wait_for(|reached| *reached >= index).await;
    }

    /// For how long NATS has been out of reach, if it is.
    pub fn cut_off_for(&self) -> Option<Duration> {
        self.cut_off_since.borrow().map(|since| since.elapsed())
    }
}
