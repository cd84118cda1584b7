//! Answers that are sent as they are made.

use std::{io, time::Duration};

use axum::{
    body::Body,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use tokio::sync::mpsc;

use super::{
    Failure,
    quota::{Client, Quota, Share},
};

/// Bounds how many answers of one kind are under way. One client may have three quarters of them.
#[derive(Debug)]
pub struct Limit(Quota);

#[derive(Debug)]
pub struct Slot {
    open: metrics::Gauge,
    _share: Share,
}

impl Limit {
    pub fn new(kind: &'static str, most: usize) -> Self {
        Self(Quota::new(kind, most, most - most / 4))
    }

    pub fn claim(&self) -> Result<Slot, Failure> {
        Ok(self.slot(self.0.take(Client::current(), 1)?))
    }

    /// For short answers, of which a burst should queue and not fail.
    pub async fn claim_within(&self, patience: Duration) -> Result<Slot, Failure> {
        Ok(self.slot(self.0.take_within(Client::current(), patience).await?))
    }

    fn slot(&self, _share: Share) -> Slot {
        let open = metrics::gauge!("drayman_gateway_streams", "kind" => self.0.kind());
        open.increment(1);
        Slot { open, _share }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.open.decrement(1);
    }
}

#[derive(Debug)]
pub struct Sink(mpsc::Sender<io::Result<Bytes>>);

impl Sink {
    /// Waits while the client is behind.
    pub async fn send(&self, bytes: impl Into<Bytes>) {
        _ = self.0.send(Ok(bytes.into())).await;
    }
}

/// `produce` is dropped when the client goes. If it fails, the body is cut off without its last chunk, which every
/// HTTP client reports, so a part is never taken for the whole.
pub fn respond<F>(content_type: &'static str, slot: Slot, produce: impl FnOnce(Sink) -> F) -> Response
where
    F: Future<Output = Result<(), Failure>> + Send + 'static,
{
    let (sender, chunks) = mpsc::channel(1);
    let work = produce(Sink(sender.clone()));
    tokio::spawn(async move {
        let _slot = slot;
        tokio::select! {
            () = sender.closed() => {}
            outcome = work => if let Err(failure) = outcome {
                tracing::warn!("a streamed answer was cut off: {}", failure.message);
                _ = sender.send(Err(io::Error::other(failure.message))).await;
            }
        }
    });
    let body = futures_util::stream::unfold(chunks, async |mut chunks| {
        let chunk = chunks.recv().await?;
        if chunk.is_err() {
            // The server flushes what it has only when the body makes it wait.
            tokio::task::yield_now().await;
        }
        Some((chunk, chunks))
    });
    ([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_client_that_goes_gives_its_slot_back() {
        let limit = Limit::new("streams", 1);
        let response = respond("text/plain", limit.claim().unwrap(), |_| std::future::pending());
        assert_eq!(limit.claim().unwrap_err().status, 429);
        drop(response);
        assert!(limit.claim_within(Duration::from_secs(60)).await.is_ok());
    }
}
