//! Rights that end while a request is under way, and gateways that are behind.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use drayman_harness::{Api, Process, Signal, wait_until};
use serde_json::{Value, json};

use super::{Guarded, Token, assert_denied, text};

const READER: &str = r#"namespace "default" { policy = "read", capabilities = ["read-logs"] }"#;

/// Sends the head of a request, and leaves the connection open.
fn begin(guarded: &Guarded, token: &Token, request: &str, more: &str) -> TcpStream {
    let address = guarded.cluster.http_address();
    let mut socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let headers = format!("Host: {address}\r\nConnection: close\r\nX-Nomad-Token: {}\r\n{more}", token.secret);
    socket.write_all(format!("{request} HTTP/1.1\r\n{headers}\r\n").as_bytes()).unwrap();
    socket
}

fn read_until(socket: &mut TcpStream, end: &str) {
    let (mut seen, mut byte) = (Vec::new(), [0]);
    while !seen.ends_with(end.as_bytes()) {
        socket.read_exact(&mut byte).unwrap_or_else(|_| panic!("no {end:?} in {}", String::from_utf8_lossy(&seen)));
        seen.extend(byte);
    }
}

#[test]
fn no_request_outlives_its_right() {
    let mut guarded = Guarded::start();
    let node = guarded.add_agent();
    let alloc = text(&guarded.run("default", "web")["ID"]);
    let blocking = format!("GET /v1/jobs?wait=10m&index={}", u32::MAX);
    let logs = format!("GET /v1/client/fs/logs/{alloc}?task=main&type=stdout&follow=true&plain=true");
    let requests_of = |token: &Token| {
        let (waiting, mut following) = (begin(&guarded, token, &blocking, ""), begin(&guarded, token, &logs, ""));
        read_until(&mut following, "web\n");
        (waiting, following)
    };
    let assert_ended = |(mut waiting, mut following): (TcpStream, TcpStream)| {
        read_until(&mut waiting, "403 Forbidden");
        let mut rest = String::new();
        following.read_to_string(&mut rest).unwrap();
        assert!(!rest.ends_with("0\r\n\r\n"), "a stream that was cut off passed for a whole one");
    };

    let deleted = guarded.token("deleted", READER);
    let requests = requests_of(&deleted);
    guarded.write("DELETE", &format!("/v1/acl/token/{}", deleted.id), Value::Null);
    assert_ended(requests);

    let requests = requests_of(&guarded.token("narrowed", READER));
    guarded.apply("narrowed", r#"node { policy = "read" }"#);
    assert_ended(requests);

    // A query that waits gains what its token gains.
    let widened = guarded.token("widened", r#"namespace "other" { policy = "read" }"#);
    let mut waiting = begin(&guarded, &widened, "GET /v1/jobs?namespace=*&wait=10m&index=1", "");
    guarded.apply("widened", READER);
    read_until(&mut waiting, r#""ID":"web""#);

    // The gateway asks for the body only after it has admitted the caller.
    let slow = guarded.token("slow", r#"namespace "default" { policy = "write" }"#);
    let body = json!({"Job": guarded.job("late")}).to_string();
    let headers = format!("Expect: 100-continue\r\nContent-Length: {}\r\n", body.len());
    let mut writing = begin(&guarded, &slow, "PUT /v1/jobs", &headers);
    read_until(&mut writing, "100 Continue");
    guarded.write("DELETE", &format!("/v1/acl/token/{}", slow.id), Value::Null);
    writing.write_all(body.as_bytes()).unwrap();
    read_until(&mut writing, "403 Forbidden");

    // These are asked of gc or of a node, and not of the recorder.
    for path in ["/v1/system/gc", "/v1/drayman/log/compact?retention=1s", &format!("/v1/client/gc?node_id={node}")] {
        let slow = guarded.create(json!({"Type": "management"}));
        let mut writing =
            begin(&guarded, &slow, &format!("PUT {path}"), "Expect: 100-continue\r\nContent-Length: 2\r\n");
        read_until(&mut writing, "100 Continue");
        guarded.write("DELETE", &format!("/v1/acl/token/{}", slow.id), Value::Null);
        writing.write_all(b"{}").unwrap();
        read_until(&mut writing, "403 Forbidden");
    }

    let brief = guarded.create(json!({"Type": "client", "Policies": ["deleted"], "ExpirationTTL": "2s"}));
    assert_denied(brief.api.send("GET", &blocking["GET ".len()..], ""));
    let path = format!("/v1/acl/token/{}", brief.id);
    assert_eq!(guarded.root.get(&path)["ExpirationTTL"], "2s");
    guarded.write("PUT", "/v1/system/gc", Value::Null);
    assert_eq!(guarded.root.send("GET", &path, "").status, 404);
}

fn another_gateway(guarded: &Guarded, name: &str, port: u16, more: &[&str]) -> (Process, Api) {
    let cluster = &guarded.cluster;
    let (nats, [http, telemetry]) = (cluster.nats_url(), [port, port + 1].map(|it| cluster.address(it).to_string()));
    let args = ["gateway", "--nats", &nats, "--http-addr", &http, "--telemetry-addr", &telemetry];
    let process = cluster.spawn(name, cluster.drayman_command(&[&args, more].concat()));
    let api = Api::new(cluster.address(port));
    wait_until(name, || api.try_get("/v1/status/leader").is_some());
    (process, api)
}

#[test]
fn every_gateway_knows_a_new_token_and_one_that_is_cut_off_trusts_none() {
    let mut guarded = Guarded::start();
    let (open, api) = another_gateway(&guarded, "open", 4650, &[]);
    wait_until("the warning", || open.stderr().contains("ACCESS CONTROL IS OFF"));
    assert!(api.send("PUT", "/v1/acl/bootstrap", "").body.starts_with("ACL support disabled"));

    // It is paused while the token is made, so the request and the news reach it together.
    let (second, api) = another_gateway(&guarded, "second", 4660, &["--config", "cluster.hcl"]);
    for round in 0..10 {
        second.signal(Signal::STOP);
        let token = guarded.token(&format!("round-{round}"), READER);
        let socket = TcpStream::connect(guarded.cluster.address(4660));
        let (mut socket, address) = (socket.unwrap(), guarded.cluster.address(4660));
        write!(socket, "GET /v1/jobs HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n").unwrap();
        write!(socket, "X-Nomad-Token: {}\r\n\r\n", token.secret).unwrap();
        second.signal(Signal::CONT);
        read_until(&mut socket, "200 OK");
    }

    guarded.cluster.kill("nats");
    let api = api.with_token(&guarded.secret);
    wait_until("the gateway to fail closed", || api.send("GET", "/v1/jobs", "").status == 503);
    guarded.cluster.start("nats");
    wait_until("the gateway to serve again", || api.try_get("/v1/jobs").is_some());
}
