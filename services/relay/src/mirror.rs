//! Publishes events as JSON. It is for people, so it falls behind and then drops rather than hold up any node's feed.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_nats::StatusCode;
use drayman_bus::Bus;
use drayman_events::{Logged, codec, subjects};
use futures_util::StreamExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tracing::warn;

const QUEUED_EVENTS: usize = 32 * 1024;
const QUEUED_BYTES: usize = 32 << 20;
/// News waits this long, so that the nodes' feeds and all that follows from them come first.
const GATHERING: Duration = Duration::from_millis(20);
const EVENTS_AT_ONCE: usize = 2048;
/// For so many events of one type, it pays to find out whether anybody listens.
const WORTH_ASKING: usize = 64;
/// NATS says only when nobody listens, and says so at once.
const ASKING_PATIENCE: Duration = Duration::from_millis(10);

type Queued = (Logged, OwnedSemaphorePermit);

/// Finishes what is queued when it is dropped.
pub(crate) struct Mirror {
    queue: mpsc::Sender<Queued>,
    room: Arc<Semaphore>,
}

impl Mirror {
    pub fn start(bus: &Bus) -> Self {
        let (queue, queued) = mpsc::channel(QUEUED_EVENTS);
        tokio::spawn(keep_publishing(bus.clone(), queued));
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

async fn keep_publishing(bus: Bus, mut queued: mpsc::Receiver<Queued>) {
    while let Some(first) = queued.recv().await {
        if queued.len() < EVENTS_AT_ONCE {
            tokio::time::sleep(GATHERING).await;
        }
        let rest = std::iter::from_fn(|| queued.try_recv().ok());
        publish(&bus, std::iter::once(first).chain(rest).take(EVENTS_AT_ONCE).collect()).await;
    }
}

/// Whoever subscribed before one of these events was recorded is there when the first is published, and so misses none.
async fn publish(bus: &Bus, events: Vec<Queued>) {
    let mut unasked = BTreeMap::<_, usize>::new();
    events.iter().for_each(|(logged, _)| *unasked.entry(logged.event.name()).or_default() += 1);
    let mut unheard = Vec::new();
    for (logged, _room) in events {
        let (kind, subject) = (logged.event.name(), || subjects::mirror(&logged.event));
        if unheard.contains(&kind) {
            continue;
        }
        match serde_json::to_vec(&logged) {
            Ok(json) if unasked.remove(kind) < Some(WORTH_ASKING) => bus.publish(subject(), json).await,
            Ok(json) => unheard.extend(reaches_nobody(bus, subject(), json).await.then_some(kind)),
            Err(error) => warn!(index = %logged.index, "cannot write an event as JSON: {error}"),
        }
    }
}

/// Publishes the message with an inbox for replies, to which NATS then says if it had no subscriber.
async fn reaches_nobody(bus: &Bus, subject: String, json: Vec<u8>) -> bool {
    if !bus.is_connected() {
        return false;
    }
    let inbox = bus.client().new_inbox();
    let replies = bus.subscribe(inbox.clone()).await;
    if let Err(error) = bus.client().publish_with_reply(subject.clone(), inbox, json.into()).await {
        warn!(%error, subject, "cannot publish");
    }
    let Ok(mut replies) = replies else { return false };
    let reply = tokio::time::timeout(ASKING_PATIENCE, replies.next()).await.ok().flatten();
    reply.is_some_and(|reply| reply.status == Some(StatusCode::NO_RESPONDERS))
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
