//! The listener: who may connect, how, and for how long. It knows no route.

mod answer;
mod connection;
mod socket;
#[cfg(test)]
mod tests;
mod tls;

use std::{
    convert::Infallible,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use axum::{extract::Request, response::Response};
use futures_util::future::BoxFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tracing::warn;

use self::socket::Socket;
pub use self::tls::Certificates;
use crate::http::quota::{Client, Quota};

const MAX_CONNECTIONS: usize = 4096;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Limits {
    connections: Quota,
    /// Connections over the limit that are being told so. Further ones are closed at once.
    refusals: Quota,
    /// Fewer than connections, so that a client at this limit can still write.
    blocking_queries: Quota,
    answers: Quota,
    /// From connecting until TLS is set up.
    handshake: Duration,
    /// For a request's line and headers, from their first byte, or on a new connection from its start.
    head: Duration,
    /// Between requests.
    idle: Duration,
    /// For a client to take more of an answer.
    stall: Duration,
    /// For a client to read its last answer and close.
    linger: Duration,
}

impl Limits {
    /// Raises the limit on open files, of which connections may take half.
    pub fn of_this_process() -> Self {
        let limit = getrlimit(Resource::Nofile);
        _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        let files = getrlimit(Resource::Nofile).current.and_then(|files| files.try_into().ok()).unwrap_or(usize::MAX);
        let connections = MAX_CONNECTIONS.min(files / 2);
        if connections < MAX_CONNECTIONS {
            warn!("the gateway may open only {files} files, so it takes {connections} connections; raise that limit");
        }
        Self::with(connections)
    }

    fn with(connections: usize) -> Self {
        let each = connections.div_ceil(8);
        Self {
            connections: Quota::new("connections", connections, each),
            refusals: Quota::new("refusals", each, each.div_ceil(8)),
            blocking_queries: Quota::new("blocking queries", connections - connections / 4, each - each / 4),
            answers: Quota::of_memory("MiB of unread answers", 1024, 256),
            handshake: Duration::from_secs(10),
            head: Duration::from_secs(10),
            idle: Duration::from_secs(120),
            stall: Duration::from_secs(60),
            linger: Duration::from_secs(5),
        }
    }
}

pub struct Server {
    pub limits: Limits,
    pub certificates: Option<Certificates>,
    pub handle: Box<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>,
}

impl Server {
    pub async fn run(self, listener: TcpListener) -> Infallible {
        let server = Arc::new(self);
        match &server.certificates {
            None => server.accept(listener).await,
            Some(certificates) => tokio::select! {
                never = server.accept(listener) => never,
                never = certificates.keep_current() => never,
            },
        }
    }

    async fn accept(self: &Arc<Self>, listener: TcpListener) -> Infallible {
        let mut failing = false;
        loop {
            let (stream, client) = match listener.accept().await {
                Ok((stream, peer)) => (stream, Client::at(peer.ip())),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => continue,
                // Files or memory have run out, and come back as connections end.
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        warn!("cannot accept a connection, and will keep trying: {error}");
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            failing = false;
            let (share, refusal) = match self.limits.connections.take(client, 1) {
                Ok(share) => (Ok(share), None),
                Err(refusal) => (self.limits.refusals.take(client, 1), Some(refusal)),
            };
            match (share, refusal) {
                (Ok(share), refusal) => {
                    tokio::spawn(Arc::clone(self).attend(Socket::new(stream, share, &self.limits), client, refusal));
                }
                // A new socket takes this much without waiting.
                (Err(_), Some(refusal)) if self.certificates.is_none() => {
                    _ = stream.into_std().and_then(|mut stream| stream.write(refusal.last_words().as_bytes()));
                }
                (Err(_), _) => {}
            }
        }
    }
}
