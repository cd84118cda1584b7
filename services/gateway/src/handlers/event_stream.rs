//! Nomad's event stream.
//!
//! A subscriber is only an index and a filter. Near the end of the log it copies lines from the `live` window. Further
//! back it takes turns at stepping a state of its own through the history.

mod filter;
mod frames;
mod heading;
mod live;
mod services;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use drayman_events::Index;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub use self::live::SharedWindow;
use self::{filter::Filter, live::Live};
use crate::{
    Gateway,
    call::Call,
    http::{
        Failure, Outcome,
        stream::{self, Sink},
    },
    routes::{Route, routes},
};

pub const ROUTES: &[Route] = routes! {
    Get "/v1/event/stream" ["index topic..."] subscribe => Filtered;
};

/// Without an index, the stream begins this far back, as far as Nomad remembers.
const BACKLOG_EVENTS: u64 = 100;
const HEARTBEAT: Duration = Duration::from_secs(5);
/// How long a subscriber may keep a state of its own before others get their chance.
const TURN: Duration = Duration::from_secs(2);
const NATS_PATIENCE: Duration = Duration::from_secs(10);

struct Subscriber {
    gateway: Arc<Gateway>,
    live: Arc<Live>,
    filter: Filter,
    /// It has been sent all that it wants up to here.
    after: Index,
}

async fn subscribe(call: Call) -> Outcome {
    let (filter, asked) = (Filter::of(&call.query, call.clearance())?, call.known_index()?);
    let slot = call.gateway.event_streams.claim()?;
    let head = call.read(|state| state.index()).await?;
    let after = match asked {
        Some(asked) => resume_after(&call, Index(asked.0 - 1), head).await?,
        None => {
            let base = call.gateway.consult(|annals| Ok(annals.bounds()?.base.index)).await?;
            base.max(Index(head.0.saturating_sub(BACKLOG_EVENTS)))
        }
    };
    let mut subscriber = Subscriber { live: Live::join(&call.gateway, head), gateway: call.gateway, filter, after };
    Ok(stream::respond("application/json", slot, async move |sink| {
        let Err(failure) = tokio::select! {
            fed = subscriber.feed(&sink) => fed,
            never = beat(&sink) => Ok(never),
        };
        sink.send(format!("{}\n", json!({"Error": failure.message}))).await;
        Err(failure)
    }))
}

/// Clients give an index beyond the end of the log to get only what is new. One that is merely beyond this gateway
/// comes from another, and is waited for.
async fn resume_after(call: &Call, mut after: Index, head: Index) -> Result<Index, Failure> {
    if after > head {
        let last = timeout(NATS_PATIENCE, drayman_bus::last_index(&call.gateway.bus)).await;
        let last = last.map_err(|_| Failure::unavailable("the log cannot be read: NATS cannot be reached"))?;
        after = after.min(last.map_err(|error| Failure::unavailable(format!("the log cannot be read: {error}")))?);
    }
    call.gateway.consult(move |annals| frames::check_retained(annals, after)).await?;
    Ok(after)
}

async fn beat(sink: &Sink) -> Infallible {
    loop {
        sleep(HEARTBEAT).await;
        sink.send("{}\n").await;
    }
}

impl Subscriber {
    async fn feed(&mut self, sink: &Sink) -> Result<Infallible, Failure> {
        let mut windows = self.live.window.clone();
        loop {
            let read = {
                let window = windows.wait_for(|it| it.as_ref().map_or(true, |it| it.goes_beyond(self.after))).await;
                let window = window.map_err(|_| Failure::unavailable("the gateway is stopping"))?;
                window.as_ref().map_err(Failure::clone)?.read(self.after, &self.filter)
            };
            let lines = match read {
                Some((lines, reached)) => {
                    self.after = reached;
                    lines.into()
                }
                None => self.catch_up(sink).await?,
            };
            if !lines.is_empty() {
                self.gateway.await_rights(self.after).await?;
                sink.send(lines).await;
            }
        }
    }

    /// Gives its last page unsent, so that a client that does not read keeps neither a state nor a turn.
    async fn catch_up(&mut self, sink: &Sink) -> Result<Bytes, Failure> {
        let _turn = self.live.turns.acquire().await;
        let mut state = frames::state_after(&self.gateway, self.after).await?;
        let ends = Instant::now() + TURN;
        loop {
            let frames;
            (state, frames) = frames::next_page(&self.gateway, state, self.filter.clone()).await?;
            self.after = state.index();
            self.gateway.await_rights(self.after).await?;
            let lines =
                Bytes::from(frames.iter().map(|frame| frame.line_for(&self.filter)).collect::<Vec<_>>().concat());
            let behind = self.live.window.borrow().as_ref().is_ok_and(|window| !window.reaches_back_to(self.after));
            let goes_on = behind && Instant::now() < ends;
            if !goes_on || (!lines.is_empty() && timeout_at(ends, sink.send(lines.clone())).await.is_err()) {
                return Ok(lines);
            }
        }
    }
}
