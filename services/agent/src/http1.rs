//! One HTTP request on a connection that the caller has made.

use std::{future::poll_fn, pin::Pin};

use hyper::{Request, StatusCode, body::Body};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};

/// Gives the status, and as much of the body as `wanted` says for that status.
pub async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    request: Request<String>,
    wanted: fn(StatusCode) -> usize,
) -> Result<(StatusCode, Vec<u8>), hyper::Error> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let answer = async {
        let (head, mut body) = sender.send_request(request).await?.into_parts();
        let (mut kept, most) = (Vec::new(), wanted(head.status));
        while kept.len() < most
            && let Some(Ok(frame)) = poll_fn(|context| Pin::new(&mut body).poll_frame(context)).await
        {
            kept.extend(frame.into_data().unwrap_or_default().into_iter().take(most));
        }
        Ok((head.status, kept))
    };
    driving(connection, answer).await
}

/// Moves a connection on until its answer has come. The connection's own error reaches the answer.
pub async fn driving<T>(connection: impl Future, answer: impl Future<Output = T>) -> T {
    let drive = async {
        drop(connection.await);
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = drive => never,
    }
}
