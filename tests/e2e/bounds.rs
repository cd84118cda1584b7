//! The stated limits that live in the gateway, the recorder, the agent and the command line: each is reached, passed by
//! one, and passed by far, while the kernel caps those processes. `tests/fuzz` has those of the parsers.

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::symlink,
    time::Duration,
};

use base64::prelude::{BASE64_STANDARD, Engine};
use drayman_harness::{Api, Cluster, Response, Sandbox, shell_job, wait_until};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, HandshakeError, Message};

use crate::{DRAYMAN, exec::Task};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
/// As much as fits in a body.
const FAR: usize = 3 * MIB;
/// For all that a process does in one test.
const MEMORY_MIB: u64 = 512;
const CPU_SECONDS: u64 = 30;

fn capped_cluster(config: &str, names: &[&str]) -> Cluster {
    let mut cluster = Cluster::new(DRAYMAN, config);
    cluster.start("nats");
    for name in names {
        cluster.start(name);
        let pid = Pid::from_raw(cluster.process(name).pid() as i32);
        for (resource, most) in [(Resource::Data, MEMORY_MIB << 20), (Resource::Cpu, CPU_SECONDS)] {
            prlimit(pid, resource, Rlimit { current: Some(most), maximum: Some(most) }).unwrap();
        }
    }
    names.iter().for_each(|name| cluster.await_health(name, "active"));
    cluster
}

/// `attempt` must get a 200 with `most`. With one more it must get `status` and `words`, and with `far` too.
#[track_caller]
fn limit(what: &str, [most, far]: [usize; 2], (status, words): (u16, &str), attempt: impl Fn(usize) -> Response) {
    let [reached, passed, far] = [most, most + 1, far].map(attempt);
    assert_eq!(reached.status, 200, "{what}: {:.300}", reached.body);
    for Response { status: given, body, .. } in [passed, far] {
        assert!(given == status && body.contains(words) && body.len() < KIB, "{what}: {given} {body:.300}");
    }
}

fn x(bytes: usize) -> String {
    "x".repeat(bytes)
}

fn put(api: &Api, path: &str, body: Value) -> Response {
    api.send("PUT", path, &body.to_string())
}

/// Reads no more than the start of the answer, so a stream stays open.
fn send_raw(sandbox: &Sandbox, request: &str) -> (Response, TcpStream) {
    let mut stream = TcpStream::connect(sandbox.http_address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    // A refusal may come before all is written.
    _ = stream.write_all(request.as_bytes());
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    let (status, mut body) = (str::from_utf8(&start[9..]).unwrap().parse().unwrap(), String::new());
    if status >= 400 {
        _ = stream.read_to_string(&mut body);
    }
    (Response { status, headers: Default::default(), body }, stream)
}

fn get_raw(sandbox: &Sandbox, path: &str) -> (Response, TcpStream) {
    send_raw(sandbox, &format!("GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n"))
}

#[test]
fn of_requests() {
    let cluster = capped_cluster("", &["recorder", "gateway"]);
    let (api, line) = (cluster.api(), "GET /v1/jobs HTTP/1.1\r\nConnection: close\r\n");
    limit("a head", [32 * KIB, FAR], (431, ""), |bytes| {
        send_raw(&cluster, &format!("{line}X: {}\r\n\r\n", x(bytes - line.len() - 7))).0
    });
    limit("headers", [100, 4000], (431, ""), |count| {
        send_raw(&cluster, &format!("{line}{}\r\n", "X: x\r\n".repeat(count - 1))).0
    });
    let validate = |fields: String| {
        let body = format!("{{{fields}}}");
        let head = format!("PUT /v1/validate/job HTTP/1.1\r\nConnection: close\r\nContent-Length: {}", body.len());
        send_raw(&cluster, &format!("{head}\r\n\r\n{body}")).0
    };
    limit("a body", [4 * MIB, 64 * MIB], (413, "4 MiB"), |bytes| {
        validate(format!("\"Job\":{{\"ID\":1}}{}", " ".repeat(bytes - 16)))
    });
    limit("values", [131_072, MIB], (413, "131072 JSON values"), |count| {
        validate(format!("\"Job\":{{\"ID\":[{}0]}}", "0,".repeat(count - 4)))
    });
    limit("nesting", [64, MIB], (400, "64 levels"), |levels| {
        validate(format!("\"Job\":{{\"ID\":{}{}}}", "[".repeat(levels - 2), "]".repeat(levels - 2)))
    });
    limit("a form", [16 * KIB, FAR], (400, "16384 bytes"), |bytes| {
        let head = format!("POST /ui/sign-out HTTP/1.1\r\nConnection: close\r\nContent-Length: {bytes}");
        let answer = send_raw(&cluster, &format!("{head}\r\n\r\n{}", "&".repeat(bytes))).0;
        Response { status: if answer.status == 303 { 200 } else { answer.status }, ..answer }
    });
    limit("a filter", [4096, 30 * KIB], (400, "the limit is 4096"), |bytes| {
        api.send("GET", &format!("/v1/jobs?filter=ID%3D%3D{}", x(bytes - 4)), "")
    });
    limit("a job file", [MIB, FAR], (400, "the limit is 1048576"), |bytes| {
        put(&api, "/v1/jobs/parse", json!({"JobHCL": format!("job \"a\" {{}}\n#{}", x(bytes - 12))}))
    });
    assert_streams(&cluster, "/v1/event/stream", 96, "96 event streams");
    assert_streams(&cluster, "/ui/changes", 384, "384 live pages");
}

#[track_caller]
fn assert_streams(sandbox: &Sandbox, path: &str, most: usize, words: &str) {
    let open: Vec<_> = (0..most).map(|_| get_raw(sandbox, path)).collect();
    assert!(open.iter().all(|(answer, _)| answer.status == 200), "{:?}", open.last());
    for (answer, _) in (0..most).map(|_| get_raw(sandbox, path)) {
        assert!(answer.status == 429 && answer.body.contains(words), "{answer:?}");
    }
}

#[test]
fn of_what_is_stored() {
    let cluster = capped_cluster("acl { enabled = true }", &["recorder", "gateway"]);
    let root = cluster.api().send("POST", "/v1/acl/bootstrap", "").json();
    let api = &cluster.api().with_token(root["SecretID"].as_str().unwrap());
    // Beyond 768 KiB, any change is refused for that.
    let far = 700 * KIB;

    for kind in ["namespace", "node/pool"] {
        let with = |field: &str, value: Value| put(api, &format!("/v1/{kind}/a"), json!({"Name": "a", field: value}));
        limit(kind, [128, 30 * KIB], (400, "128"), |bytes| {
            put(api, &format!("/v1/{kind}/{}", x(bytes)), json!({"Name": x(bytes)}))
        });
        limit(kind, [256, far], (400, "the limit is 256"), |bytes| with("Description", x(bytes).into()));
        limit(kind, [16 * KIB, far], (400, "the limit is 16384"), |bytes| with("Meta", json!({"k": x(bytes - 1)})));
        let beyond = with("Description", x(FAR).into());
        assert!(beyond.status == 400 && beyond.body.contains("the limit is 786432"), "{beyond:?}");
    }
    limit("a policy", [64 * KIB, FAR], (400, "the limit is 65536"), |bytes| {
        put(api, "/v1/acl/policy/a", json!({"Rules": format!("node {{ policy = \"read\" }}#{}", x(bytes - 25))}))
    });
    limit("a variable's path", [128, 30 * KIB], (400, "1 to 128"), |bytes| {
        put(api, &format!("/v1/var/{}", x(bytes)), json!({"Items": {"a": "b"}}))
    });
    limit("a variable", [64 * KIB, FAR], (400, "the limit is 65536"), |bytes| {
        put(api, "/v1/var/a", json!({"Items": {"a": "\u{1}".repeat(64 * KIB - 1) + &x(bytes - 64 * KIB)}}))
    });

    let file = shell_job("a", "batch", "true", "", "").replacen("group", "parameterized {}\ngroup", 1);
    let job = put(api, "/v1/jobs/parse", json!({"JobHCL": file})).json();
    let submit =
        |bytes| put(api, "/v1/jobs", json!({"Job": job, "Submission": {"Source": x(bytes), "Format": "hcl2"}}));
    let taken: usize = submit(MIB).body.split(' ').find_map(|word| word.parse().ok()).unwrap();
    limit("a job with its source", [768 * KIB, FAR], (400, "the limit is 786432"), |bytes| {
        submit(bytes - (taken - MIB))
    });
    limit("a payload", [16 * KIB, 2 * MIB], (400, "16384"), |bytes| {
        put(api, "/v1/job/a/dispatch", json!({"Payload": BASE64_STANDARD.encode(x(bytes))}))
    });
    limit("a raw payload", [16 * KIB, FAR], (400, "16384"), |bytes| {
        api.send("PUT", "/v1/job/a/dispatch/payload", &x(bytes))
    });
    limit("a child's prefix", [128, far], (400, "at most 128"), |bytes| {
        put(api, "/v1/job/a/dispatch", json!({"IdPrefixTemplate": x(bytes)}))
    });
}

#[test]
fn of_a_node_and_its_tasks() {
    let mut cluster = capped_cluster("", &["recorder", "gateway", "relay", "scheduler", "heartbeater"]);
    let node = cluster.add_agent("agent-1", "");
    let api = &cluster.api();
    let meta = |changes: Value| put(api, &format!("/v1/client/metadata?node_id={node}"), json!({"Meta": changes}));
    limit("a key", [256, 700 * KIB], (400, "the limit is 256"), |bytes| meta(json!({x(bytes): "v"})));
    limit("a value", [8 * KIB, 700 * KIB], (400, "the limit is 8192"), |bytes| meta(json!({"k": x(bytes)})));
    limit("keys", [4096, 50_000], (400, "the limit is 4096"), |count| {
        meta((0..count).map(|number| (format!("k{number}"), Value::Null)).collect())
    });

    let task = Task::submit(&cluster, "job", "raw_exec", "echo up; exec sleep 600", "", "");
    task.await_said("up");
    let stat = |path: &str| api.send("GET", &format!("/v1/client/fs/stat/{}?path={path}", task.alloc), "");
    limit("a path", [4096, 30 * KIB], (400, "4096 bytes"), |bytes| stat(&format!("alloc{}", "/".repeat(bytes - 5))));
    fs::create_dir_all(task.alloc_dir.join("d/".repeat(200))).unwrap();
    limit("levels", [64, 200], (400, "64 levels"), |levels| stat(&"d/".repeat(levels)));
    symlink(".", task.alloc_dir.join("l")).unwrap();
    limit("links", [40, 400], (400, "40 links"), |links| stat(&format!("{}alloc", "l/".repeat(links))));

    limit("a session's message", [512 * KIB, 64 * MIB], (400, "524288"), |bytes| {
        let (address, command) = (cluster.http_address(), "%5B%22head%22,%22-c1%22%5D");
        let url = format!("ws://{address}/v1/client/allocation/{}/exec?task=main&command={command}", task.alloc);
        let (mut socket, _) = tungstenite::client(url, TcpStream::connect(address).unwrap()).unwrap();
        let message = r#"{"stdin": {"data": "YQ=="}}"#;
        // Beyond the limit, the length alone is refused.
        let header = [&[0x81, 0xff][..], &(bytes as u64).to_be_bytes(), &[0; 4]].concat();
        let content =
            if bytes > 512 * KIB { String::new() } else { message.to_owned() + &" ".repeat(bytes - message.len()) };
        socket.get_mut().write_all(&[&header, content.as_bytes()].concat()).unwrap();
        let (status, body) = loop {
            match socket.read().unwrap() {
                Message::Text(text) if text.contains("YQ==") => break (200, String::new()),
                Message::Close(frame) => break (400, frame.unwrap().reason.to_string()),
                _ => {}
            }
        };
        Response { status, headers: Default::default(), body }
    });
}

#[test]
fn of_what_is_open_at_once() {
    let mut cluster = capped_cluster("", &["recorder", "gateway", "relay", "scheduler", "heartbeater"]);
    _ = ["agent-1", "agent-2"].map(|name| cluster.add_agent(name, ""));
    cluster.submit(&shell_job("job", "system", "echo up; exec sleep 600", "", ""));
    let allocs = cluster.await_allocs("job", "running", 2);
    let [first, second] = [0, 1].map(|number| allocs[number]["ID"].as_str().unwrap());
    let await_streams = |count: u32| {
        let open = || cluster.metric("gateway", "drayman_gateway_streams");
        wait_until(&format!("{count} streams"), || open() == f64::from(count));
    };

    let restore = "PUT /v1/drayman/log/restore HTTP/1.1\r\nConnection: close\r\nContent-Length: 100\r\n\r\n";
    let stalled = [(); 3].map(|()| TcpStream::connect(cluster.http_address()).unwrap());
    stalled.iter().for_each(|mut stream| stream.write_all(restore.as_bytes()).unwrap());
    await_streams(3);
    for (answer, _) in (0..30).map(|_| get_raw(&cluster, "/v1/drayman/log/export")) {
        assert!(answer.status == 429 && answer.body.contains("3 passes"), "{answer:?}");
    }
    drop(stalled);
    await_streams(0);

    let enter = |alloc: &str| {
        let address = cluster.http_address();
        let url = format!("ws://{address}/v1/client/allocation/{alloc}/exec?task=main&command=%5B%22cat%22%5D");
        match tungstenite::client(url, TcpStream::connect(address).unwrap()) {
            Ok((socket, _)) => Ok(socket),
            Err(HandshakeError::Failure(tungstenite::Error::Http(answer))) => Err(answer.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    };
    let mut sessions: Vec<_> = (0..128).map(|_| enter(first).unwrap()).collect();
    assert_eq!(enter(first).err(), Some(502), "the node is full");
    sessions.extend((0..64).map(|_| enter(second).unwrap()));
    assert!((0..64).all(|_| enter(second).err() == Some(429)));
    drop(sessions);
    await_streams(0);

    let logs = format!("/v1/client/fs/logs/{first}?task=main&type=stdout&follow=true");
    assert_streams(&cluster, &logs, 384, "384 reads of logs");
}

#[test]
fn the_command_line_reads_no_more_of_a_huge_file_than_its_limit() {
    let cluster = capped_cluster("acl { enabled = true }", &["recorder", "gateway"]);
    File::create(cluster.path("huge")).unwrap().set_len(64 << 30).unwrap();
    cluster.write("job.hcl", shell_job("a", "batch", "true", "", ""));
    cluster.write("reads.hcl", shell_job("a", "batch", "true", "meta { a = file(\"huge\") }", ""));
    let nats = cluster.nats_url();
    for (command, words) in [
        ("job validate huge", "the limit is 1048576"),
        ("job run - < huge", "the limit is 1048576"),
        ("job validate --var-file huge job.hcl", "the limit is 1048576"),
        ("job validate reads.hcl", "the limit is 1048576"),
        ("job dispatch a huge", "16384 bytes"),
        ("var put a b=@huge", "65536 bytes"),
        ("acl policy apply a huge", "the limit is 65536"),
        (&format!("gc --nats {nats} --config huge"), "the limit is 1048576"),
    ] {
        let script = format!("ulimit -d {}; ulimit -t 5; exec \"$0\" {command}", 128 << 10);
        let said = cluster.begin(cluster.command("/bin/sh", &["-c", &script, DRAYMAN])).wait();
        let text = said.stdout + &said.stderr;
        assert!(said.code.is_some_and(|code| code > 0) && text.contains(words), "{command}: {text:.500}");
    }
}
