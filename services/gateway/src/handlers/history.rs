//! The log itself, as lines of JSON.

use std::{sync::Arc, time::Duration};

use drayman_story::{Annals, Clearance, Realm, Screened};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use crate::{
    Gateway,
    call::Call,
    http::{
        Failure, Outcome,
        stream::{self, Sink},
    },
    past::{Edition, Status, lines::Lines, reader::forbidden, unreadable},
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/drayman/log" ["from to since until follow node job alloc type audit limit reverse told"] log => Filtered;
};

/// Long enough for a reader to notice a stall and attach again.
const READ_PATIENCE: Duration = Duration::from_secs(10);
const KEEP_ALIVE: Duration = Duration::from_secs(5);

fn stalled(gateway: &Gateway) -> Failure {
    unreadable(if gateway.bus.is_connected() { "JetStream does not deliver it" } else { "NATS cannot be reached" })
}

struct Feed {
    gateway: Arc<Gateway>,
    edition: Edition,
    clearance: Clearance,
    sink: Sink,
    keep_alive_at: Instant,
    /// Unset when asking again for the next index would hide a gap.
    is_resumable: bool,
}

pub async fn log(call: Call) -> Outcome {
    let (lines, follow, gateway) = (Lines::of(&call.query)?, call.query.flag("follow")?, Arc::clone(&call.gateway));
    if follow && call.query.flag("reverse")? {
        return Err(Failure::invalid("reverse and follow cannot be combined, since new events come last"));
    }
    let clearance = call.clearance();
    if let Some(realm) = lines.namespace().map(Realm::Jobs).filter(|realm| !clearance.allows(*realm)) {
        return Err(forbidden(realm));
    }
    let slot = gateway.event_streams.claim()?;
    // This answer passes for the whole log, which the index may not be while NATS is away.
    tokio::time::timeout(READ_PATIENCE, gateway.bus.wait_until_connected()).await.map_err(|_| stalled(&gateway))?;
    let edition = gateway.edition().await?;
    let head = edition.annals.head().index;
    let response = stream::respond("application/x-ndjson", slot, async move |sink| {
        let keep_alive_at = Instant::now() + KEEP_ALIVE;
        let mut feed = Feed { gateway, edition, clearance, sink, keep_alive_at, is_resumable: true };
        let outcome = feed.send(lines, follow).await;
        if let Err(failure) = &outcome {
            feed.sink.send(format!("{}\n", json!({"error": failure.message, "resumable": feed.is_resumable}))).await;
        }
        outcome
    });
    call.indexed(head, Ok(response))
}

impl Feed {
    async fn send(&mut self, mut lines: Lines, follow: bool) -> Result<(), Failure> {
        loop {
            let page;
            let clearance = self.clearance.clone();
            let turn = move |whole: &dyn Annals| lines.page(&Screened { whole, clearance }).map(|page| (lines, page));
            (lines, page) = self.gateway.past.look(&self.edition, turn).await?;
            if !page.is_empty() {
                self.gateway.await_rights(self.edition.annals.head().index).await?;
                self.sink.send(page).await;
            } else if !follow || !self.await_news(&lines).await? {
                return Ok(());
            }
        }
    }

    /// Moves to a later edition, unless nothing more is wanted.
    async fn await_news(&mut self, lines: &Lines) -> Result<bool, Failure> {
        if lines.is_complete() {
            return Ok(false);
        }
        let (mut status, sent, mut last_well) =
            (self.gateway.past.status(), self.edition.annals.head(), Instant::now());
        loop {
            self.keep_alive().await;
            let (current, mut is_building) = (status.borrow_and_update().clone(), false);
            match current {
                Status::Failed(cause) => return Err(unreadable(cause)),
                Status::Building(_) => is_building = true,
                Status::Ready(edition) => {
                    if edition.incarnation != self.edition.incarnation || !edition.passes_through(sent)? {
                        self.is_resumable = false;
                        return Err(Failure::unavailable(format!(
                            "the log was restored or replaced after index {}, so its indexes now mean other events; \
                             ask again",
                            sent.index
                        )));
                    }
                    let bounds = edition.annals.bounds()?;
                    // Also when there is no news, so that the files of expired events can go.
                    self.edition = edition;
                    if bounds.head != sent {
                        let (first, last) = (lines.next_index(), bounds.base.index);
                        if first <= last {
                            self.is_resumable = false;
                            let message =
                                format!("the events from index {first} to {last} expired before they were sent");
                            return Err(Failure::unavailable(message));
                        }
                        return Ok(true);
                    }
                }
            }
            // Silence is fine for as long as NATS is there and the log is not known to go further.
            let is_current = self.gateway.projection.index() <= sent.index;
            if is_current && lines.ends_before(drayman_bus::now()) {
                return Ok(false);
            }
            if self.gateway.bus.is_connected() && (is_current || is_building) {
                last_well = Instant::now();
            } else if last_well.elapsed() >= READ_PATIENCE {
                return Err(stalled(&self.gateway));
            }
            _ = timeout_at(self.keep_alive_at, status.changed()).await;
        }
    }

    async fn keep_alive(&mut self) {
        if Instant::now() >= self.keep_alive_at {
            self.sink.send("\n").await;
            self.keep_alive_at = Instant::now() + KEEP_ALIVE;
        }
    }
}
