//! What the gateway refuses before any route, and that slow or greedy clients leave room for the others.

use std::{
    io::{Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream},
    time::Duration,
};

use drayman_harness::{Api, Cluster, Process, Sandbox, wait_until};
use rustix::{
    net::{self, AddressFamily, SocketType},
    process::{Pid, Resource, Rlimit, prlimit},
};

use crate::DRAYMAN;

/// So the gateway takes 256 connections: 32 from one address, of which 24 may be blocking queries.
const FILES: u64 = 512;

fn gateway(config: &str, flags: &str) -> (Cluster, Process) {
    let mut cluster = Cluster::new(DRAYMAN, config);
    ["nats", "recorder"].into_iter().for_each(|name| cluster.start(name));
    let (nats, http, telemetry) = (cluster.nats_url(), cluster.http_address(), cluster.address(4800));
    let flags = format!("--nats {nats} --http-addr {http} --telemetry-addr {telemetry} --config cluster.hcl {flags}");
    let script = format!("ulimit -n {FILES}; ulimit -S -n 64; exec \"$0\" gateway {flags}");
    let gateway = cluster.spawn("gateway", cluster.command("/bin/sh", &["-c", &script, DRAYMAN]));
    let health = || Api::new(telemetry).try_send("GET", "/health", &[], "");
    wait_until("the gateway", || health().is_some_and(|health| health.body.trim() == "active"));
    (cluster, gateway)
}

/// Sends `text` from the address 127.1.0.`host`.
fn begin(sandbox: &Sandbox, host: u8, text: &str) -> TcpStream {
    let socket = net::socket_with(AddressFamily::INET, SocketType::STREAM, net::SocketFlags::CLOEXEC, None).unwrap();
    net::bind(&socket, &SocketAddr::from((Ipv4Addr::new(127, 1, 0, host), 0))).unwrap();
    net::connect(&socket, &sandbox.http_address()).unwrap();
    let mut stream = TcpStream::from(socket);
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn request(line: &str, headers: &str) -> String {
    format!("{line} HTTP/1.1\r\nConnection: close\r\n{headers}\r\n")
}

#[track_caller]
fn assert_answer(mut stream: TcpStream, status: u16, words: &str) {
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains(words), "{answer:?}");
}

#[test]
fn host_names_are_checked_without_tokens_and_cross_origin_writes_always() {
    let named = |cluster: &Cluster, host| begin(cluster, 1, &request("GET /v1/regions", &format!("Host: {host}\r\n")));
    let (open, _gateway) = gateway("", "--http-host gate.example --http-host one.example,two.example");
    for host in ["GATE.example:4646", "two.example", "localhost", "[::1]:4646"] {
        assert_answer(named(&open, host), 200, "global");
    }
    assert_answer(named(&open, "three.example"), 403, "--http-host");
    assert!(open.drayman(&["gateway", "--http-host", "gate.example:4646"]).stderr.contains("bare name"));

    let (closed, _gateway) = gateway("acl { enabled = true }", "");
    assert_answer(named(&closed, "three.example"), 200, "global");
    let foreign = request("PUT /v1/acl/bootstrap", "Host: gate.example\r\nOrigin: http://site.example\r\n");
    [&open, &closed].into_iter().for_each(|cluster| assert_answer(begin(cluster, 1, &foreign), 403, "cross-origin"));

    // A page whose own name leads here must get no token, and no use of the policy `anonymous`.
    let (secret, page) = ("00000000-0000-4000-8000-000000000001", "Origin: http://site.example\r\n");
    let (token, bootstrap) = (format!("X-Nomad-Token: {secret}\r\n"), format!(r#"{{"BootstrapSecret": "{secret}"}}"#));
    let anonymous = r#"{"Rules": "namespace \"*\" { policy = \"write\" }"}"#;
    for (line, headers, body, status, words) in [
        ("PUT /v1/acl/bootstrap", [page, ""], "", 403, "--http-host"),
        ("PUT /v1/acl/bootstrap", [page, &token], "", 403, "--http-host"),
        ("PUT /v1/acl/bootstrap", ["", ""], &bootstrap, 200, secret),
        ("PUT /v1/acl/policy/anonymous", [page, &token], anonymous, 200, ""),
        ("POST /v1/jobs", [page, ""], "{}", 403, "--http-host"),
        ("POST /v1/jobs", ["", ""], "{}", 400, "Job"),
        ("POST /ui/sign-in", [page, ""], &format!("token={secret}"), 303, "drayman_token"),
    ] {
        let headers = format!("Host: site.example\r\n{}Content-Length: {}\r\n", headers.concat(), body.len());
        assert_answer(begin(&closed, 1, &(request(line, &headers) + body)), status, words);
    }

    // The port is taken, so that nothing ever listens beyond loopback.
    let taken = TcpListener::bind(closed.address(0)).unwrap();
    let (nats, everywhere) = (closed.nats_url(), format!("0.0.0.0:{}", taken.local_addr().unwrap().port()));
    let said =
        closed.drayman(&["gateway", "--nats", &nats, "--http-addr", &everywhere, "--config", "cluster.hcl"]).stderr;
    assert!(said.contains("without TLS") && said.contains("cannot serve the API on 0.0.0.0"), "{said}");
}

#[test]
fn requests_over_a_limit_are_refused_at_once() {
    let (cluster, _gateway) = gateway("", "");
    let put = |path: &str, body: &str| {
        let head = request(&format!("PUT {path}"), &format!("Content-Length: {}\r\n", body.len()));
        begin(&cluster, 1, &(head + body))
    };
    let jobs = |headers: &str| begin(&cluster, 1, &request("PUT /v1/jobs", headers));
    assert_answer(jobs(&format!("X-Long: {}\r\n", "x".repeat(33_000))), 431, "");
    assert_answer(jobs(&"X-Many: x\r\n".repeat(101)), 431, "");
    assert_answer(jobs("Content-Length: 99999999999\r\n"), 413, "4 MiB");
    let chunked = request("PUT /v1/jobs", "Transfer-Encoding: chunked\r\n") + "500000\r\n" + &" ".repeat(5 << 20);
    assert_answer(begin(&cluster, 1, &chunked), 413, "4 MiB");
    assert_answer(put("/v1/jobs", &format!("{{\"Job\":{}", "[".repeat(100_000))), 400, "64 levels");
    assert_answer(put("/v1/jobs", &format!("{{\"Job\":[{}0]}}", "0,".repeat(140_000))), 413, "131072 JSON values");
    let nested = format!("{{\"JobHCL\": \"job \\\"a\\\" {{ x = {} }}\"}}", "[".repeat(100_000));
    assert_answer(put("/v1/jobs/parse", &nested), 400, "64");
    // It needs no token, so it must not take the memory that those with one need.
    assert_answer(put("/ui/sign-out", &" ".repeat(20_000)), 400, "at most 16384 bytes");
}

#[test]
fn slow_and_greedy_clients_leave_room_for_the_others() {
    let (cluster, gateway) = gateway("", "");
    let metric = |name: &str| {
        let text = Api::new(cluster.address(4800)).send("GET", "/metrics", "").body;
        text.lines().find(|line| line.starts_with(name)).map(|line| line.rsplit(' ').next().unwrap().to_owned())
    };
    let await_none_open =
        || wait_until("every connection to end", || metric("drayman_gateway_connections").unwrap() == "0");
    let list = |host| begin(&cluster, host, &request("GET /v1/jobs", ""));

    // Whichever of these arrives last is the one too many.
    let waiting: Vec<_> = (0..25).map(|_| begin(&cluster, 1, &request("GET /v1/jobs?index=99999", ""))).collect();
    waiting.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let answered = || waiting.iter().filter(|stream| stream.peek(&mut [0]).is_ok());
    wait_until("a refusal", || answered().count() == 1);
    let refused = answered().next().unwrap().try_clone().unwrap();
    refused.set_nonblocking(false).unwrap();
    assert_answer(refused, 429, "24 blocking queries");
    assert_answer(list(1), 200, "[]");
    assert_answer(begin(&cluster, 2, &request("GET /v1/jobs?index=99999&wait=1ms", "")), 200, "[]");
    drop(waiting);
    await_none_open();

    // Each is told to go on once its body has room. Three addresses take all that greedy ones may.
    let upload =
        |host| begin(&cluster, host, &request("PUT /v1/jobs", "Content-Length: 4194304\r\nExpect: 100-continue\r\n"));
    let uploads: Vec<_> = (0..96).map(|number| upload(1 + number / 32)).collect();
    for mut stream in &uploads {
        let mut status = [0; 12];
        stream.read_exact(&mut status).unwrap();
        assert_eq!(&status, b"HTTP/1.1 100");
    }
    let last = [upload(4), upload(4)].map(|stream| (stream.peek(&mut [0]).unwrap(), stream));
    assert_answer(upload(4), 429, "512 MiB of request bodies");
    assert_answer(begin(&cluster, 5, &(request("PUT /v1/validate/job", "Content-Length: 2\r\n") + "{}")), 400, "Job");
    drop((uploads, last));
    await_none_open();

    let slow: Vec<_> = (0..192).map(|number| begin(&cluster, 1 + number / 32, "GET /v1/jobs HTTP/1.1\r\nX-")).collect();
    let silent = [begin(&cluster, 7, ""), begin(&cluster, 7, "")];
    assert_answer(list(1), 429, "its limit of 32 connections");
    assert_answer(list(7), 429, "keeps the rest for other clients");
    assert_answer(list(8), 200, "[]");
    slow.into_iter().for_each(|stream| assert_answer(stream, 408, "headers took over 10s"));
    silent.into_iter().for_each(|mut stream| assert_eq!(stream.read(&mut [0]).unwrap(), 0));
    await_none_open();

    let may_open = |files| {
        let limit = Rlimit { current: Some(files), maximum: Some(FILES) };
        prlimit(Pid::from_raw(gateway.pid() as i32), Resource::Nofile, limit).unwrap()
    };
    may_open(3);
    let queued = list(1);
    wait_until("a failure to accept", || gateway.stderr().contains("cannot accept a connection"));
    may_open(FILES);
    assert_answer(queued, 200, "[]");
}
