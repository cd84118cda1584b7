//! Publishes events as JSON. It is for people, so it falls behind and then drops rather than hold up any node's feed.

use std::sync::Arc;

use drayman_bus::Bus;
use drayman_events::{Logged, codec, subjects};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::warn;

const QUEUED_EVENTS: usize = 32 * 1024;
const QUEUED_BYTES: usize = 32 << 20;

/// Finishes what is queued when it is dropped.
pub(crate) struct Mirror {
    queue: mpsc::Sender<(Logged, OwnedSemaphorePermit)>,
    room: Arc<Semaphore>,
}

impl Mirror {
    pub fn start(bus: &Bus) -> Self {
        let (bus, (queue, mut queued)) = (bus.clone(), mpsc::channel::<(Logged, _)>(QUEUED_EVENTS));
        tokio::spawn(async move {
            while let Some((logged, _room)) = queued.recv().await {
                match serde_json::to_vec(&logged) {
                    Ok(json) => bus.publish(subjects::mirror(&logged.event), json).await,
                    Err(error) => warn!(index = %logged.index, "cannot write an event as JSON: {error}"),
                }
            }
        });
        Self { queue, room: Arc::new(Semaphore::new(QUEUED_BYTES)) }
    }

    pub fn offer(&self, logged: &Logged) {
        let bytes = u32::try_from(codec::encoded_len(&logged.event)).unwrap_or(u32::MAX);
        let room = Arc::clone(&self.room).try_acquire_many_owned(bytes);
        if !room.is_ok_and(|room| self.queue.try_send((logged.clone(), room)).is_ok()) {
            metrics::counter!("drayman_relay_unmirrored_total").increment(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::job::JobKind;
    use drayman_state::fixtures::{MemoryLog, job};

    use super::*;

    #[test]
    fn large_events_fill_the_queue_by_their_size() {
        let (mut log, mut large) = (MemoryLog::default(), job("large", JobKind::Service, 1));
        large.meta.insert("padding".to_owned(), "x".repeat(512 << 10));
        log.register(large);
        let logged = log.events().find(|logged| logged.event.name() == "JobRegistered").unwrap();
        let (queue, mut queued) = mpsc::channel(QUEUED_EVENTS);
        let mirror = Mirror { queue, room: Arc::new(Semaphore::new(QUEUED_BYTES)) };
        (0..70).for_each(|_| mirror.offer(logged));
        assert_eq!(queued.len(), 63);
        drop(queued.try_recv());
        mirror.offer(logged);
        assert_eq!(queued.len(), 63);
    }
}
