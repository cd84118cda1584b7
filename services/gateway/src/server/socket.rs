//! A client's TCP connection. What it guarantees holds beneath TLS, and after an upgrade too.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::net::sockopt;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    time::{Sleep, sleep},
};

use super::Limits;
use crate::http::quota::{Share, count_limited};

/// A silent stream would otherwise never learn that its client's host has vanished.
const PROBE_AFTER: Duration = Duration::from_secs(60);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Socket {
    stream: TcpStream,
    stall: Duration,
    stalled: Option<Pin<Box<Sleep>>>,
    linger: Duration,
    lingering: Option<Pin<Box<Sleep>>>,
    _share: Share,
    _counted: Counted,
}

#[derive(Debug)]
struct Counted(metrics::Gauge);

impl Socket {
    pub fn new(stream: TcpStream, _share: Share, limits: &Limits) -> Self {
        _ = stream.set_nodelay(true);
        _ = sockopt::set_socket_keepalive(&stream, true);
        _ = sockopt::set_tcp_keepidle(&stream, PROBE_AFTER);
        _ = sockopt::set_tcp_keepintvl(&stream, PROBE_INTERVAL);
        let open = metrics::gauge!("drayman_gateway_connections");
        open.increment(1);
        Self {
            stream,
            stall: limits.stall,
            stalled: None,
            linger: limits.linger,
            lingering: None,
            _share,
            _counted: Counted(open),
        }
    }

    /// Leaves it to be read.
    pub async fn first_byte(&self) -> io::Result<u8> {
        let mut byte = [0];
        if self.stream.peek(&mut byte).await? == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(byte[0]) }
    }

    fn unless_stalled(&mut self, context: &mut Context<'_>, write: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if write.is_ready() {
            self.stalled = None;
            return write;
        }
        ready!(self.stalled.get_or_insert_with(|| Box::pin(sleep(self.stall))).as_mut().poll(context));
        count_limited("unread time");
        // After an orderly close, the kernel would keep what is unsent.
        _ = sockopt::set_socket_linger(&self.stream, Some(Duration::ZERO));
        Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, "the client has stopped reading")))
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.decrement(1);
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, into)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.unless_stalled(context, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        self.unless_stalled(context, write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Discards what the client still sends. To close with that unread would be a reset, and a client that was
    /// refused in the middle of its request would never see why.
    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, linger, lingering, .. } = self.get_mut();
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
        }
        let lingering = lingering.get_or_insert_with(|| Box::pin(sleep(*linger)));
        let mut discarded = [0; 8192];
        while lingering.as_mut().poll(context).is_pending() {
            let mut discarded = ReadBuf::new(&mut discarded);
            let read = ready!(Pin::new(&mut *stream).poll_read(context, &mut discarded));
            if read.is_err() || discarded.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}
