//! Takes injections off the bus at once, into a bounded queue, and sends their outcomes.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::Message;
use drayman_bus::Bus;
use drayman_events::{
    Index,
    subjects::{INJECT, INJECTION_REFUSED},
};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::Question;

const QUEUED_BYTES: usize = 32 * 1024 * 1024;
/// Counted for each message beside its payload.
const OVERHEAD_BYTES: usize = 512;
/// A sender that waits for its reply is better served by a prompt no. One that only publishes could not act on it.
const QUEUED_BEFORE_A_REQUEST: usize = 256;
/// However slowly the queue moves.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
pub(super) const BUSY: &str = "too many injections are waiting; send it again later";
const LONGEST_REASON: usize = 1024;
const LONGEST_NAME: usize = 128;

pub(super) struct Queued {
    pub message: Message,
    since: Instant,
    _room: OwnedSemaphorePermit,
}

impl Queued {
    pub fn is_overdue(&self) -> bool {
        self.message.reply.is_some() && self.since.elapsed() > LONGEST_WAIT
    }
}

/// Ends when nobody takes questions any more.
pub(super) async fn start(bus: &Bus, ask: mpsc::Sender<Question>) -> anyhow::Result<mpsc::UnboundedReceiver<Queued>> {
    // A deposed relay may listen for a moment longer, and only one may get each message.
    let mut messages = bus.client().queue_subscribe(INJECT, "relay".to_owned()).await?;
    let (bus, room, (queue, queued)) = (bus.clone(), Arc::new(Semaphore::new(QUEUED_BYTES)), mpsc::unbounded_channel());
    tokio::spawn(async move {
        let mut listening = true;
        loop {
            let message = tokio::select! {
                message = messages.next() => message,
                () = ask.closed(), if listening => {
                    listening = false;
                    if messages.drain().await.is_ok() { continue } else { None }
                }
            };
            let Some(message) = message else { return };
            let bytes = u32::try_from(message.length + OVERHEAD_BYTES).unwrap_or(u32::MAX);
            // Each that waits holds the semaphore too.
            let waiting = Arc::strong_count(&room) - 1;
            let refusal = match Arc::clone(&room).try_acquire_many_owned(bytes) {
                _ if message.reply.is_some() && Bus::reply_subject(&message).is_none() => {
                    "the reply subject must begin with \"_INBOX.\""
                }
                Ok(_) if message.reply.is_some() && waiting >= QUEUED_BEFORE_A_REQUEST => BUSY,
                Err(_) => BUSY,
                Ok(_room) => {
                    _ = queue.send(Queued { message, since: Instant::now(), _room });
                    continue;
                }
            };
            conclude(&bus, &message, Err(refusal.to_owned())).await;
        }
    });
    Ok(queued)
}

pub(super) async fn conclude(bus: &Bus, message: &Message, outcome: Result<Index, String>) {
    let label = if outcome.is_ok() { "accepted" } else { "refused" };
    metrics::counter!("drayman_relay_injections_total", "outcome" => label).increment(1);
    let reply = match outcome {
        Ok(index) => json!({"index": index}),
        Err(reason) => {
            let error = shortened(&reason, LONGEST_REASON);
            let notice = json!({"time": drayman_bus::now(), "error": error, "injected": names_in(&message.payload)});
            bus.publish(INJECTION_REFUSED.to_owned(), notice.to_string()).await;
            if reason == BUSY { json!({"error": error, "busy": true}) } else { json!({"error": error}) }
        }
    };
    if let Some(inbox) = message.reply.as_deref().filter(|reply| drayman_events::subjects::may_reply(INJECT, reply)) {
        bus.publish(inbox.to_owned(), reply.to_string()).await;
    }
}

/// Enough for a publisher to know its message by. The rest may be large, or secret.
fn names_in(payload: &[u8]) -> Value {
    let object: BTreeMap<String, Value> = serde_json::from_slice(payload).unwrap_or_default();
    let named = |name| Some((name, shortened(object.get(name)?.as_str()?, LONGEST_NAME)));
    ["type", "node", "job", "key"].into_iter().filter_map(named).collect()
}

fn shortened(text: &str, letters: usize) -> String {
    text.char_indices().nth(letters).map_or_else(|| text.to_owned(), |(end, _)| format!("{}...", &text[..end]))
}
