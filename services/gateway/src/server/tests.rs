//! The limits that take too long to reach as they are, on real sockets.

use std::net::SocketAddr;

use axum::{http::StatusCode, response::IntoResponse};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use super::*;
use crate::http::quota::MIB;

const SHORT: Duration = Duration::from_millis(200);
/// Only a failing test waits this long. It is less than any limit that the test has not shortened.
const PATIENCE: Duration = Duration::from_secs(50);

async fn handle(request: Request) -> Response {
    match request.uri().path() {
        "/large" => vec![b'x'; 32 * MIB].into_response(),
        "/slow" => {
            sleep(SHORT * 3).await;
            "at last".into_response()
        }
        _ => {
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(hyper::upgrade::on(request).await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            (StatusCode::SWITCHING_PROTOCOLS, [("connection", "upgrade"), ("upgrade", "echo")]).into_response()
        }
    }
}

async fn start(limits: Limits) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let server = Server { limits, certificates: None, handle: Box::new(|request| Box::pin(handle(request))) };
    tokio::spawn(server.run(listener));
    address
}

/// The status, and the connection just after the answer's headers.
async fn get(address: SocketAddr, path: &str, headers: &str) -> (u16, TcpStream) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.1\r\n{headers}\r\n").as_bytes()).await.unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    (head[9..12].parse().unwrap(), stream)
}

async fn rest(mut stream: TcpStream) -> io::Result<String> {
    let mut text = String::new();
    timeout(PATIENCE, stream.read_to_string(&mut text)).await.unwrap().map(|_| text)
}

#[tokio::test]
async fn a_slow_answer_is_awaited_and_an_idle_connection_is_closed_without_a_word() {
    let address = start(Limits { idle: SHORT, ..Limits::with(64) }).await;
    assert_eq!(rest(get(address, "/slow", "").await.1).await.unwrap(), "at last");
}

#[tokio::test]
async fn answers_that_nobody_reads_take_only_so_much_memory() {
    let answers = Quota::of_memory("MiB of unread answers", 160, 40);
    let address = start(Limits { answers, ..Limits::with(64) }).await;
    let (_, unread) = get(address, "/large", "connection: close\r\n").await;
    let (status, refused) = get(address, "/large", "connection: close\r\n").await;
    assert!(status == 429 && rest(refused).await.unwrap().contains("40 MiB of unread answers"));
    assert_eq!(rest(unread).await.unwrap().len(), 32 * MIB);
    assert_eq!(get(address, "/large", "").await.0, 200);
}

#[tokio::test]
async fn a_client_that_stops_reading_loses_its_connection() {
    let address = start(Limits { stall: SHORT, ..Limits::with(64) }).await;
    let (_, unread) = get(address, "/large", "").await;
    timeout(PATIENCE, unread.ready(tokio::io::Interest::ERROR)).await.unwrap().unwrap();
    assert_eq!(rest(unread).await.unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn an_upgraded_connection_is_never_idle_and_still_counts() {
    let address = start(Limits { idle: SHORT, ..Limits::with(8) }).await;
    let (status, mut upgraded) = get(address, "/echo", "connection: upgrade\r\nupgrade: echo\r\n").await;
    assert_eq!(status, 101);
    sleep(SHORT * 2).await;
    upgraded.write_u8(7).await.unwrap();
    assert_eq!(upgraded.read_u8().await.unwrap(), 7);
    assert_eq!(get(address, "/slow", "").await.0, 429);
}

#[tokio::test]
async fn a_connection_that_cannot_even_be_refused_at_leisure_is_still_told_when_to_return() {
    let address = start(Limits { linger: PATIENCE, ..Limits::with(8) }).await;
    let _served_and_refused = [TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap()];
    let answer = rest(TcpStream::connect(address).await.unwrap()).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 429") && answer.contains("retry-after: 1"), "{answer}");
}
