//! Retires finished work and long-dead nodes, compacts the log, and backs it up.
//!
//! [`garbage`] and [`all_garbage`] are the pure core. The loop here runs the one on a timer and the other on request.
//! Backups are a task beside it, and so is [`compact`], which does its I/O through a [`Storage`].

pub mod backup;
mod collect;
mod compaction;
mod gauges;
mod sweep;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, pin::pin, time::Duration};

use anyhow::Context as _;
use async_nats::Message;
use drayman_bus::{Bus, Context, Interrupted, Seat, now};
use drayman_config::{Gc, History, Server};
use drayman_events::{
    Role, subjects,
    wire::{self, CollectNow},
};
use drayman_state::Scope;
use futures_util::StreamExt;
use tokio::{task::JoinSet, time::sleep};
use tracing::warn;

use self::collect::{collect, follow_until};
pub use self::{
    compaction::{Storage, compact},
    sweep::{all_garbage, garbage},
};

/// A caller may name an index that never comes, as after the log was replaced.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context, settings: Server) -> anyhow::Result<Infallible> {
    gauges::begin();
    let tenure = async |seat: &mut Seat| {
        let mut upkeep = start_upkeep(&context.bus, settings.history.clone()).await?;
        tokio::select! {
            interrupted = serve(&context.bus, seat, &settings.gc) => interrupted,
            Some(ended) = upkeep.join_next() => Ok(ended??),
        }
    };
    drayman_bus::hold(&context, Role::Gc, Scope::Work, tenure).await
}

/// The tasks end when the set is dropped, with the role.
async fn start_upkeep(bus: &Bus, settings: History) -> anyhow::Result<JoinSet<anyhow::Result<Infallible>>> {
    let (bus, requests) = (bus.clone(), bus.subscribe(subjects::COMPACT_NOW.to_owned()).await?);
    let mut tasks = JoinSet::new();
    tasks.spawn(compaction::keep_compacting(bus.clone(), settings.clone(), requests));
    tasks.spawn(async move { Ok(backup::keep_backing_up(&bus, settings.backup.as_ref()).await) });
    Ok(tasks)
}

async fn serve(bus: &Bus, seat: &mut Seat, settings: &Gc) -> Result<Infallible, Interrupted> {
    let mut requests = bus.subscribe(subjects::COLLECT_NOW.to_owned()).await?;
    // Not at once: a node that came back during an outage must have time to be heard.
    let mut due = pin!(sleep(settings.interval.into()));
    let mut gauges = gauges::Gauges::default();
    loop {
        let index = seat.state().index();
        tokio::select! {
            followed = seat.follow(|_, _| {}) => followed?,
            () = gauges.due(index) => gauges.refresh(seat.state()),
            request = requests.next() => answer(bus, seat, &request.context("the connection to NATS was closed")?).await?,
            () = &mut due => {
                let started = now();
                collect(seat, |state| garbage(state, settings, started)).await?;
                due.set(sleep(settings.interval.into()));
            }
        }
    }
}

async fn answer(bus: &Bus, seat: &mut Seat, request: &Message) -> Result<(), Interrupted> {
    let after = match wire::decode(&request.payload) {
        Ok(CollectNow { after }) => after,
        Err(error) => {
            warn!("a request to collect cannot be read: {error}");
            return Ok(());
        }
    };
    if !follow_until(seat, CATCH_UP_PATIENCE, |state| state.index() >= after).await? {
        warn!(%after, "a request to collect names an index that gc has not reached; it is dropped");
        return Ok(());
    }
    collect(seat, |state| all_garbage(state, now())).await?;
    if let Some(reply) = Bus::reply_subject(request) {
        bus.publish(reply, wire::encode(&seat.state().index())).await;
    }
    Ok(())
}
