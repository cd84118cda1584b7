//! Drayman's own routes, which read the log itself.

use std::{sync::Arc, time::Duration};

use drayman_bus::{Cursor, LogReader, Read};
use drayman_events::{AllocId, Event, Index, JobId, Logged, Namespace, NodeId};
use drayman_hcl::{did_you_mean, quote};
use serde_json::json;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Gateway,
    call::Call,
    http::{
        Failure, Outcome, Query,
        stream::{self, Sink},
    },
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/drayman/log" ["from to follow node job alloc type"] log;
};

/// A reader waits for ever. This is long enough for it to notice a stall and attach again.
const READ_PATIENCE: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(5);

fn stalled(gateway: &Gateway) -> Failure {
    let cause = if gateway.bus.is_connected() { "JetStream does not deliver it" } else { "NATS cannot be reached" };
    Failure::unavailable(format!("the log cannot be read: {cause}"))
}

/// For a reader that has more to give.
pub async fn next_read(gateway: &Gateway, reader: &mut LogReader) -> Result<Read, Failure> {
    Ok(timeout(READ_PATIENCE, reader.next()).await.map_err(|_| stalled(gateway))??)
}

struct Selection {
    from: Index,
    to: Index,
    follow: bool,
    node: Option<NodeId>,
    alloc: Option<AllocId>,
    namespace: Option<Namespace>,
    job: Option<JobId>,
    types: Vec<&'static str>,
}

fn event_type(name: &str) -> Result<&'static str, Failure> {
    let known = || Event::NAMES.iter().copied();
    let unknown =
        || Failure::invalid(format!("no event has the type {}; {}", quote(name), did_you_mean(name, known())));
    known().find(|known| *known == name).ok_or_else(unknown)
}

impl Selection {
    fn of(query: &Query) -> Result<Self, Failure> {
        let (from, to) = (query.parsed("from")?.unwrap_or(0), query.parsed("to")?.unwrap_or(u64::MAX));
        if from > to {
            return Err(Failure::invalid(format!("from={from} is after to={to}")));
        }
        let job = query.text("job").map(JobId::from);
        let types = query.text("type").into_iter().flat_map(|names| names.split(','));
        Ok(Self {
            from: Index(from),
            to: Index(to),
            follow: query.flag("follow")?,
            node: query.parsed("node")?,
            alloc: query.parsed("alloc")?,
            namespace: query.namespace().filter(|_| job.is_some() || query.text("namespace").is_some()),
            job,
            types: types.map(event_type).collect::<Result<_, _>>()?,
        })
    }

    fn holds(&self, logged: &Logged) -> bool {
        fn allows<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
            wanted.is_none() || wanted == actual
        }
        let about = logged.event.about();
        let (namespace, job) = about.job.unzip();
        (self.from..=self.to).contains(&logged.index)
            && allows(self.node, about.node)
            && allows(self.alloc, about.alloc)
            && allows(self.namespace.as_ref(), namespace)
            && allows(self.job.as_ref(), job)
            && (self.types.is_empty() || self.types.contains(&logged.event.name()))
    }
}

struct Feed {
    gateway: Arc<Gateway>,
    selection: Selection,
    reader: LogReader,
    sink: Sink,
    keep_alive_at: Instant,
}

pub async fn log(call: Call) -> Outcome {
    let (selection, gateway) = (Selection::of(&call.query)?, call.gateway);
    let slot = gateway.event_streams.claim()?;
    let mut reader = LogReader::start(&gateway.bus, gateway.projection.bookmark_before(selection.from));
    let first = next_read(&gateway, &mut reader).await?;
    Ok(stream::respond("application/x-ndjson", slot, async |sink| {
        let mut feed = Feed { gateway, selection, reader, sink, keep_alive_at: Instant::now() + KEEP_ALIVE };
        let outcome = feed.send_from(first).await;
        if let Err(failure) = &outcome {
            feed.sink.send(format!("{}\n", json!({"error": failure.message}))).await;
        }
        outcome
    }))
}

impl Feed {
    async fn send_from(&mut self, mut read: Read) -> Result<(), Failure> {
        loop {
            let cursor = match read {
                Read::CaughtUp(_) if !self.selection.follow => return Ok(()),
                Read::CaughtUp(cursor) => cursor,
                Read::Record(record, cursor) => {
                    let mut lines = Vec::new();
                    for logged in record.events().filter(|logged| self.selection.holds(logged)) {
                        serde_json::to_writer(&mut lines, logged)?;
                        lines.push(b'\n');
                    }
                    if !lines.is_empty() {
                        self.sink.send(lines).await;
                    }
                    cursor
                }
            };
            self.gateway.projection.add_bookmark(cursor);
            if cursor.position.index >= self.selection.to {
                return Ok(());
            }
            read = match self.selection.follow {
                true => self.await_news(cursor).await?,
                false => next_read(&self.gateway, &mut self.reader).await?,
            };
        }
    }

    /// Silence is fine for as long as NATS is there and the log is not known to go further.
    async fn await_news(&mut self, after: Cursor) -> Result<Read, Failure> {
        let mut last_well = Instant::now();
        loop {
            if Instant::now() >= self.keep_alive_at {
                self.sink.send("\n").await;
                self.keep_alive_at = Instant::now() + KEEP_ALIVE;
            }
            if let Ok(read) = timeout_at(self.keep_alive_at, self.reader.next()).await {
                return Ok(read?);
            }
            if self.gateway.bus.is_connected() && self.gateway.projection.index() <= after.position.index {
                last_well = Instant::now();
            } else if last_well.elapsed() >= READ_PATIENCE {
                return Err(stalled(&self.gateway));
            }
        }
    }
}
