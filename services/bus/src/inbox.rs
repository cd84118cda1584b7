//! Matches answers to requests.
//!
//! The client library does that too, but it remembers a request until its answer comes. Under overload, or while a
//! service is frozen, most never get one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_nats::{Client, Message, StatusCode, client::PublishErrorKind};
use bytes::Bytes;
use futures_util::StreamExt;
use tokio::sync::{OnceCell, oneshot};

use crate::{Owned, Unanswered};

#[derive(Debug, Default)]
pub(crate) struct Inbox {
    open: Open,
    /// The start of every reply subject, and the task that listens there.
    listener: OnceCell<(String, Owned)>,
}

/// The last number given out, and the requests that are still waited for.
#[derive(Debug, Clone, Default)]
struct Open(Arc<Mutex<(u64, Waiting)>>);

type Waiting = HashMap<u64, oneshot::Sender<Message>>;

/// The request is forgotten when this is dropped.
struct Ticket<'a> {
    open: &'a Open,
    number: u64,
    answer: oneshot::Receiver<Message>,
}

impl Inbox {
    /// Waits however long it takes.
    pub async fn request(&self, client: &Client, subject: String, payload: Bytes) -> Result<Bytes, Unanswered> {
        let (prefix, _) = self.listener.get_or_try_init(|| self.listen(client)).await?;
        let mut ticket = self.open.ticket();
        let sent = client.publish_with_reply(subject, format!("{prefix}.{}", ticket.number), payload).await;
        sent.map_err(|error| match error.kind() {
            PublishErrorKind::MaxPayloadExceeded => Unanswered::TooLarge,
            _ => Unanswered::Disconnected,
        })?;
        let answer = (&mut ticket.answer).await.map_err(|_| Unanswered::Disconnected)?;
        if answer.status == Some(StatusCode::NO_RESPONDERS) { Err(Unanswered::Nobody) } else { Ok(answer.payload) }
    }

    async fn listen(&self, client: &Client) -> Result<(String, Owned), Unanswered> {
        let (prefix, open) = (client.new_inbox(), self.open.clone());
        let mut answers = client.subscribe(format!("{prefix}.*")).await.map_err(|_| Unanswered::Disconnected)?;
        let hand_out = async move {
            while let Some(answer) = answers.next().await {
                let number = answer.subject.rsplit('.').next().and_then(|number| number.parse().ok());
                if let Some(asker) = number.and_then(|number| open.lock().1.remove(&number)) {
                    _ = asker.send(answer);
                }
            }
        };
        Ok((prefix, Owned::spawn(hand_out)))
    }
}

impl Open {
    fn lock(&self) -> MutexGuard<'_, (u64, Waiting)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ticket(&self) -> Ticket<'_> {
        let ((last, waiting), (asker, answer)) = (&mut *self.lock(), oneshot::channel());
        *last += 1;
        waiting.insert(*last, asker);
        Ticket { open: self, number: *last, answer }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.open.lock().1.remove(&self.number);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_that_is_given_up_leaves_nothing_behind() {
        let open = Open::default();
        let kept = open.ticket();
        (0..100).for_each(|_| drop(open.ticket()));
        assert_eq!(open.lock().1.keys().collect::<Vec<_>>(), [&kept.number]);
    }
}
