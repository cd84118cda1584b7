//! Retires finished work and long-dead nodes.
//!
//! [`garbage`] and [`all_garbage`] are the pure core. The loop here runs the one on a timer and the other on request.

pub mod backup;
mod collect;
mod sweep;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, pin::pin, time::Duration};

use anyhow::Context as _;
use async_nats::Message;
use drayman_bus::{Bus, Context, Interrupted, Seat, now};
use drayman_config::Gc;
use drayman_events::{
    Role, subjects,
    wire::{self, CollectNow},
};
use drayman_state::Scope;
use futures_util::StreamExt;
use tokio::time::sleep;
use tracing::warn;

use self::collect::{collect, follow_until};
pub use self::sweep::{all_garbage, garbage};

/// A caller may name an index that never comes, as after the log was replaced.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(10);

/// Returns only on an error that waiting cannot mend.
pub async fn run(context: Context, settings: Gc) -> anyhow::Result<Infallible> {
    drayman_bus::hold(&context, Role::Gc, Scope::Work, async |seat| serve(&context.bus, seat, &settings).await).await
}

async fn serve(bus: &Bus, seat: &mut Seat, settings: &Gc) -> Result<Infallible, Interrupted> {
    let mut requests = bus.subscribe(subjects::COLLECT_NOW.to_owned()).await?;
    // Not at once: a node that came back during an outage must have time to be heard.
    let mut due = pin!(sleep(settings.interval.into()));
    loop {
        tokio::select! {
            followed = seat.follow(|_, _| {}) => followed?,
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
    collect(seat, all_garbage).await?;
    if let Some(reply) = Bus::reply_subject(request) {
        bus.publish(reply, wire::encode(&seat.state().index())).await;
    }
    Ok(())
}
