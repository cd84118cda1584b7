//! Compacts on a timer and on request, one run at a time.

use std::{convert::Infallible, pin::pin, time::Duration};

use anyhow::{Context, ensure};
use async_nats::{Message, Subscriber};
use drayman_bus::{Bus, now};
use drayman_config::History;
use drayman_events::{
    Span,
    wire::{self, CompactNow, Compacted},
};
use futures_util::StreamExt;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};
use tracing::{debug, info, warn};

use super::compactor::Compactor;

/// A run fails if it races another, or NATS restarts, and the next goes on from what it left.
const ATTEMPTS: u32 = 3;
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const RETRY_INTERVAL: Span = Span::from_secs(60);
const MEASURE_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn keep_compacting(
    bus: Bus,
    settings: History,
    mut requests: Subscriber,
) -> anyhow::Result<Infallible> {
    let compactor = Compactor::new(&bus);
    let mut due = pin!(sleep(compactor.first_delay(settings.compaction_interval).await));
    let mut measuring = interval(MEASURE_INTERVAL);
    measuring.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            request = requests.next() => {
                let request = request.context("the connection to NATS was closed")?;
                let outcome = compactor.answer(&request, settings.retention).await;
                if let Some(reply) = Bus::reply_subject(&request) {
                    bus.publish(reply, wire::encode(&outcome.map_err(|error| format!("{error:#}")))).await;
                }
            }
            () = &mut due => {
                let pause = match compactor.persist(settings.retention).await {
                    Ok(_) => settings.compaction_interval,
                    Err(_) => settings.compaction_interval.min(RETRY_INTERVAL),
                };
                due.set(sleep(pause.into()));
            }
            _ = measuring.tick() => {
                if let Err(error) = compactor.measure().await {
                    debug!("cannot measure the log: {error:#}");
                }
            }
        }
    }
}

impl Compactor {
    /// Counts from the last snapshot, so that a gc that is often restarted still compacts.
    async fn first_delay(&self, interval: Span) -> Duration {
        let last = async {
            let (extent, incarnation) = self.log().await?;
            let listing = self.archive.list(incarnation).await?;
            anyhow::Ok(listing.newest_snapshot().map_or(extent.created, |snapshot| snapshot.stored_at()))
        };
        let waited = last.await.map_or(Span::ZERO, |last| now().since(last));
        Duration::from(interval).saturating_sub(waited.into())
    }

    async fn answer(&self, request: &Message, configured: Span) -> anyhow::Result<Compacted> {
        let CompactNow { after, retention } = wire::decode(&request.payload).context("the request cannot be read")?;
        let done = self.persist(retention.unwrap_or(configured)).await?;
        ensure!(done.snapshot_index >= after, "the log ends before index {after}; it has been restored or replaced");
        Ok(done)
    }

    async fn persist(&self, retention: Span) -> anyhow::Result<Compacted> {
        let (started, mut attempts) = (Instant::now(), 1);
        let done = loop {
            let outcome = self.compact(retention).await;
            drayman_bus::memory::give_back();
            match outcome {
                Ok(done) => break done,
                Err(error) if attempts < ATTEMPTS => debug!("compaction was interrupted: {error:#}"),
                Err(error) => {
                    metrics::counter!("drayman_compaction_failures_total").increment(1);
                    warn!("cannot compact the log: {error:#}");
                    return Err(error);
                }
            }
            sleep(ATTEMPT_DELAY * attempts).await;
            attempts += 1;
        };
        metrics::histogram!("drayman_compaction_seconds").record(started.elapsed());
        metrics::counter!("drayman_compactions_total").increment(1);
        if done.archived_events + done.expired_events > 0 {
            info!(archived = done.archived_events, expired = done.expired_events, "compacted the log");
        }
        Ok(done)
    }
}
