//! One connection, from its handshake to its end.

use std::{
    convert::Infallible,
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::http::StatusCode;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf},
    sync::watch,
    time::timeout,
};
use tracing::debug;

use super::{Server, socket::Socket};
use crate::http::{
    Failure,
    quota::{Client, count_limited},
};

const MAX_HEAD_BYTES: usize = 32 * 1024;
const MAX_BUFFER_BYTES: usize = 64 * 1024;
/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 22;

/// What a connection waits for, and so which time limit runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    New,
    Head,
    Answering,
    Idle,
}

/// No time limit on the next request runs while this lives.
#[derive(Debug)]
pub struct Answering(watch::Sender<Phase>);

impl Answering {
    fn begin(phase: &watch::Sender<Phase>) -> Self {
        phase.send_replace(Phase::Answering);
        Self(phase.clone())
    }
}

impl Drop for Answering {
    fn drop(&mut self) {
        self.0.send_replace(Phase::Idle);
    }
}

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

impl Server {
    pub(super) async fn attend(self: Arc<Self>, socket: Socket, client: Client, refusal: Option<Failure>) {
        match timeout(self.limits.handshake, self.shake_hands(socket)).await {
            Ok(Ok((stream, mistake))) => match mistake.or(refusal) {
                None => self.serve(stream, client).await,
                Some(refusal) => self.refuse(stream, refusal).await,
            },
            Ok(Err(error)) => debug!(?client, "a TLS handshake failed: {error}"),
            Err(_) => count_limited("handshake time"),
        }
    }

    async fn shake_hands(&self, socket: Socket) -> io::Result<(Box<dyn Stream>, Option<Failure>)> {
        let Some(certificates) = &self.certificates else { return Ok((Box::new(socket), None)) };
        if socket.first_byte().await? != TLS_HANDSHAKE {
            let mistake = Failure::invalid("this gateway takes only TLS; its address must start with https://");
            return Ok((Box::new(socket), Some(mistake)));
        }
        match certificates.acceptor().accept(socket).into_fallible().await {
            Ok(stream) => Ok((Box::new(stream), None)),
            Err((error, mut socket)) => {
                // So that the client gets to read the alert that says why.
                _ = socket.shutdown().await;
                Err(error)
            }
        }
    }

    async fn serve(self: &Arc<Self>, stream: Box<dyn Stream>, client: Client) {
        let (phase, phases) = watch::channel(Phase::New);
        let (server, stream) = (Arc::clone(self), TokioIo::new(Watched { stream, phase: phase.clone() }));
        let service = service_fn(move |request| {
            let answer = client.scope(Arc::clone(&server).answer(request, Answering::begin(&phase)));
            async { Ok::<_, Infallible>(answer.await) }
        });
        let mut connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_header_size(MAX_HEAD_BYTES)
            .max_buf_size(MAX_BUFFER_BYTES)
            .serve_connection(stream, service)
            .with_upgrades();
        let late = tokio::select! {
            biased;
            _ = &mut connection => return,
            phase = self.overdue(phases) => phase,
        };
        // A client that has sent nothing would take any words for the answer to its next request.
        if let Some(parts) = connection.into_parts().filter(|parts| late == Phase::Head && !parts.read_buf.is_empty()) {
            count_limited("header time");
            let message = format!("the request's headers took over {:?} to arrive", self.limits.head);
            self.refuse(parts.io.into_inner().stream, Failure::new(StatusCode::REQUEST_TIMEOUT, message)).await;
        }
    }

    /// The first phase that lasts too long.
    async fn overdue(&self, mut phases: watch::Receiver<Phase>) -> Phase {
        loop {
            let phase = *phases.borrow_and_update();
            let limit = match phase {
                Phase::New | Phase::Head => self.limits.head,
                Phase::Idle => self.limits.idle,
                Phase::Answering => Duration::MAX,
            };
            if !matches!(timeout(limit, phases.changed()).await, Ok(Ok(()))) {
                return phase;
            }
        }
    }

    /// Answers without parsing a request.
    async fn refuse(&self, mut stream: Box<dyn Stream>, refusal: Failure) {
        _ = timeout(self.limits.linger, async {
            // Go's client discards an answer that comes before it has asked.
            _ = timeout(self.limits.linger / 10, stream.read_u8()).await;
            stream.write_all(refusal.last_words().as_bytes()).await?;
            stream.shutdown().await
        })
        .await;
    }
}

/// Notes when a request begins to arrive.
struct Watched {
    stream: Box<dyn Stream>,
    phase: watch::Sender<Phase>,
}

impl AsyncRead for Watched {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut self.stream).poll_read(context, into))?;
        if !into.filled().is_empty() && matches!(*self.phase.borrow(), Phase::New | Phase::Idle) {
            self.phase.send_replace(Phase::Head);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
