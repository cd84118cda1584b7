//! Publishes events as JSON. It is for people, so it falls behind and then drops rather than hold up any node's feed.

use drayman_bus::Bus;
use drayman_events::{Logged, subjects};
use tokio::sync::mpsc;
use tracing::warn;

const QUEUED_EVENTS: usize = 32 * 1024;

/// Finishes what is queued when it is dropped.
pub(crate) struct Mirror(mpsc::Sender<Logged>);

impl Mirror {
    pub fn start(bus: &Bus) -> Self {
        let (bus, (queue, mut queued)) = (bus.clone(), mpsc::channel::<Logged>(QUEUED_EVENTS));
        tokio::spawn(async move {
            while let Some(logged) = queued.recv().await {
                match serde_json::to_vec(&logged) {
                    Ok(json) => bus.publish(subjects::mirror(&logged.event), json).await,
                    Err(error) => warn!(index = %logged.index, "cannot write an event as JSON: {error}"),
                }
            }
        });
        Self(queue)
    }

    pub fn offer(&self, logged: &Logged) {
        if self.0.try_send(logged.clone()).is_err() {
            metrics::counter!("drayman_relay_unmirrored_total").increment(1);
        }
    }
}
