//! Keeps a state current from the log.

use drayman_events::Logged;
use drayman_state::{Scope, State};
use tracing::warn;

use crate::{Checkpointer, Context, Cursor, LogReader, ReadError, Step};

/// Waiting and applying are two calls, so that the state need not be locked or borrowed during the wait.
#[derive(Debug)]
pub struct Follower {
    context: Context,
    reader: LogReader,
    checkpointer: Checkpointer,
    cursor: Option<Cursor>,
    current: bool,
}

/// Must be given to [`Follower::apply`].
#[derive(Debug)]
#[must_use]
pub struct News(Kind);

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly all news is a record, and a box would cost each an allocation")]
enum Kind {
    Step(Step),
    Replaced,
    CheckpointDue,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Continued,
    /// The log was replaced, or a snapshot stands in for records. Whatever was derived from the state is void.
    StartedOver,
}

impl Follower {
    /// Starts from the checkpoint if there is a good one.
    pub async fn open(context: &Context, scope: Scope) -> anyhow::Result<(Self, State)> {
        let (checkpointer, state, cursor) = Checkpointer::open(context.checkpoint.clone(), scope).await?;
        let reader = LogReader::reporting_to(context.health.clone(), &context.bus, cursor, scope);
        Ok((Self { context: context.clone(), reader, checkpointer, cursor, current: false }, state))
    }

    /// Whether the state has been checked against the stream and has reached its end. Until then, do not act on it.
    pub fn is_current(&self) -> bool {
        self.current
    }

    /// Whether [`Follower::next`] would return at once with another record.
    pub fn has_more(&self) -> bool {
        self.reader.has_more()
    }

    pub fn cursor(&self) -> Option<Cursor> {
        self.cursor
    }

    /// Stops reading, for the recorder, which goes on from its own writes.
    pub fn into_checkpointer(self) -> Checkpointer {
        self.checkpointer
    }

    /// Safe to cancel. An error means that the log cannot be trusted, and the service should stop.
    pub async fn next(&mut self) -> Result<News, ReadError> {
        tokio::select! {
            read = self.reader.step() => match read {
                Err(ReadError::Replaced) => Ok(News(Kind::Replaced)),
                read => read.map(|read| News(Kind::Step(read))),
            },
            () = self.checkpointer.due() => Ok(News(Kind::CheckpointDue)),
        }
    }

    /// Shows `before` each event with the state that it meets.
    pub fn apply(&mut self, news: News, state: &mut State, before: impl FnMut(&State, &Logged)) -> Progress {
        match news.0 {
            Kind::Step(Step::Record(record, cursor, _)) => {
                state.apply_record_with(&record, before);
                self.cursor = Some(cursor);
                self.checkpointer.note_change();
                self.context.health.reached(state.index());
                if let Some(last) = record.entries.last().filter(|_| self.current) {
                    let lag = std::time::Duration::from(crate::now().since(last.time));
                    metrics::histogram!("drayman_projection_lag_seconds").record(lag);
                }
                self.reader.give_back(record);
            }
            Kind::Step(Step::CaughtUp(cursor)) => {
                state.prepare_for_questions();
                (self.cursor, self.current) = (Some(cursor), true);
                self.context.health.reached(state.index());
            }
            Kind::Step(Step::Snapshot { state: loaded, cursor, .. }) => {
                *state = *loaded;
                state.mark_all_changed();
                (self.cursor, self.current) = (Some(cursor), false);
                self.checkpointer.start_over();
                self.checkpointer.note_change();
                return Progress::StartedOver;
            }
            Kind::CheckpointDue => self.cursor.into_iter().for_each(|cursor| self.checkpointer.save(state, cursor)),
            Kind::Replaced => {
                warn!("{}; rebuilding the state", ReadError::Replaced);
                *state = State::new(state.scope());
                self.context.health.forget_skipped();
                self.reader =
                    LogReader::reporting_to(self.context.health.clone(), &self.context.bus, None, state.scope());
                (self.cursor, self.current) = (None, false);
                self.checkpointer.start_over();
                return Progress::StartedOver;
            }
        }
        Progress::Continued
    }

    /// Goes on applying the log while `work` runs.
    pub async fn during<T>(&mut self, state: &mut State, work: impl Future<Output = T>) -> Result<T, ReadError> {
        let mut work = std::pin::pin!(work);
        loop {
            let news = tokio::select! {
                done = &mut work => return Ok(done),
                news = self.next() => news?,
            };
            self.apply(news, state, |_, _| {});
        }
    }

    /// Reaches the end that the log has now, even if the reader has lost its consumer and has yet to notice.
    pub async fn catch_up_afresh(&mut self, state: &mut State) -> Result<Cursor, ReadError> {
        if std::mem::take(&mut self.current) {
            let Context { health, bus, .. } = &self.context;
            self.reader = LogReader::reporting_to(health.clone(), bus, self.cursor, state.scope());
        }
        self.catch_up(state).await
    }

    pub async fn catch_up(&mut self, state: &mut State) -> Result<Cursor, ReadError> {
        loop {
            if let Some(cursor) = self.cursor.filter(|_| self.current && !self.has_more()) {
                return Ok(cursor);
            }
            let news = self.next().await?;
            self.apply(news, state, |_, _| {});
        }
    }
}
