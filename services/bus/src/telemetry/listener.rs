//! An HTTP server that slow or idle clients cannot use to take a process's descriptors.

use std::{sync::Arc, time::Duration};

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, sync::Semaphore};
use tracing::debug;

#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    /// Further ones wait in the kernel's queue.
    pub connections: usize,
    pub headers: Duration,
    /// For a client that does not read its answer.
    pub exchange: Duration,
}

pub(super) const LIMITS: Limits =
    Limits { connections: 64, headers: Duration::from_secs(2), exchange: Duration::from_secs(10) };

/// A connection carries one request, so that none holds its place between scrapes.
pub(super) async fn serve(listener: TcpListener, routes: Router, limits: Limits) {
    let places = Arc::new(Semaphore::new(limits.connections));
    while let Ok(place) = Arc::clone(&places).acquire_owned().await {
        let connection = match listener.accept().await {
            Ok((connection, _)) => TokioIo::new(connection),
            Err(error) => {
                debug!("cannot accept a connection for metrics: {error}");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let exchange = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(limits.headers)
            .keep_alive(false)
            .max_buf_size(16 << 10)
            .serve_connection(connection, TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move {
            _ = tokio::time::timeout(limits.exchange, exchange).await;
            drop(place);
        });
    }
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
        time::{Instant, timeout},
    };

    use super::*;

    #[tokio::test]
    async fn a_client_that_never_ends_its_headers_gives_up_its_place() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, started) = (listener.local_addr().unwrap(), Instant::now());
        let limits = Limits { connections: 1, headers: Duration::from_millis(200), exchange: Duration::from_secs(600) };
        tokio::spawn(serve(listener, Router::new().fallback(async || "fine"), limits));

        let mut slow = TcpStream::connect(address).await.unwrap();
        slow.write_all(b"GET / HTTP/1.1\r\n").await.unwrap();
        let (mut next, mut answer) = (TcpStream::connect(address).await.unwrap(), String::new());
        next.write_all(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n").await.unwrap();
        timeout(Duration::from_secs(60), next.read_to_string(&mut answer)).await.unwrap().unwrap();
        assert!(answer.ends_with("fine") && started.elapsed() >= limits.headers, "{answer}");
    }
}
