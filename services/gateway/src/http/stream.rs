//! Answers that are sent as they are made.

use std::{io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc},
    time::timeout,
};

use super::Failure;

/// Bounds how many answers of one kind are under way.
#[derive(Debug)]
pub struct Limit {
    kind: &'static str,
    most: usize,
    free: Arc<Semaphore>,
}

#[derive(Debug)]
pub struct Slot {
    open: metrics::Gauge,
    _permit: OwnedSemaphorePermit,
}

impl Limit {
    pub fn new(kind: &'static str, most: usize) -> Self {
        Self { kind, most, free: Arc::new(Semaphore::new(most)) }
    }

    pub fn claim(&self) -> Result<Slot, Failure> {
        self.slot(Arc::clone(&self.free).try_acquire_owned().ok())
    }

    /// For short answers, of which a burst should queue and not fail.
    pub async fn claim_within(&self, patience: Duration) -> Result<Slot, Failure> {
        self.slot(timeout(patience, Arc::clone(&self.free).acquire_owned()).await.ok().and_then(Result::ok))
    }

    fn slot(&self, permit: Option<OwnedSemaphorePermit>) -> Result<Slot, Failure> {
        let _permit = permit.ok_or_else(|| {
            let message = format!("the gateway is at its limit of {} {}; try again later", self.most, self.kind);
            Failure::new(StatusCode::TOO_MANY_REQUESTS, message)
        })?;
        let open = metrics::gauge!("drayman_gateway_streams", "kind" => self.kind);
        open.increment(1);
        Ok(Slot { open, _permit })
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
    let (sender, chunks) = mpsc::channel(2);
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
        assert_eq!(limit.claim().unwrap_err().status, StatusCode::TOO_MANY_REQUESTS);
        drop(response);
        drop(limit.free.acquire().await);
        assert!(limit.claim().is_ok());
    }
}
