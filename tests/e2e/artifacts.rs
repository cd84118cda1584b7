//! `artifact`, against a server and a repository that the test makes.

mod buckets;

use std::{
    fs,
    io::{BufRead, BufReader, ErrorKind, Write},
    net::TcpListener,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
};

use drayman_harness::{Cluster, Sandbox, needs, shell_job, wait_for, wait_until};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use crate::exec::{AGENT, NO_RETRY, Task};

/// `tester:open-sesame`
const LOGIN: &str = "dGVzdGVyOm9wZW4tc2VzYW1l";
const FILES: &str = r#"set -e; mkdir -p www/private app-1/conf; cd www
    printf '#!/bin/sh\necho ran "$@"\n' > tool; echo hello > ../app-1/conf/a.txt; ln -s conf/a.txt ../app-1/link
    tar -czf app.tar.gz -C .. app-1; sha256sum app.tar.gz tool > SUMS; echo squeezed | gzip > note.gz; echo hidden > private/key
    ln -s ../../.. ../out; tar -cf escape.tar -C .. out; head -c 3000000 /dev/zero | gzip > bomb.gz; cd ..
    export HOME=$PWD; git config --global user.email t@example.com; git config --global user.name t
    git init -q repo; cd repo; mkdir docs; echo one > docs/v; git add .; git commit -qm 1; git tag v1
    echo two > docs/v; git commit -qam 2; git clone -q --bare . ../www/private/r.git; git -C ../www/private/r.git update-server-info"#;
/// Each holds `f`, which says its format.
const ARCHIVES: [(&str, &str); 3] = [
    (
        "a.zip",
        "UEsDBBQAAAAIABgUnV2j/yqtBgAAAAQAAAABAAAAZqvKLOACAFBLAQIUAxQAAAAIABgUnV2j/yqtBgAAAAQAAAABAA\
        AAAAAAAAAAAACAAQAAAABmUEsFBgAAAAABAAEALwAAACUAAAAAAA==",
    ),
    ("f.xz", "/Td6WFoAAATm1rRGAgAhARYAAAB0L+WjAQACeHoKAACY3ghqvuMzRwABGwMLL7kQH7bzfQEAAAAABFla"),
    ("f.bz2", "QlpoOTFBWSZTWV1RfXMAAAFJgAAQEAAQAAAQIAAhmmgzTQc8XckU4UJBdUX1zA=="),
];

/// Serves the sandbox's `www`. `/private` needs [`LOGIN`], `/moved/N` redirects N times, `/endless` is never
/// answered, and `/query` repeats its own. [`buckets`] has more.
struct Server {
    url: String,
    asked: Arc<Mutex<Vec<String>>>,
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Server {
    fn start(sandbox: &Sandbox, tls: Option<Arc<ServerConfig>>) -> Self {
        let (listener, root) = (TcpListener::bind(sandbox.address(0)).unwrap(), sandbox.path("www"));
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let mut server = Self { url, asked: Arc::default(), done: Arc::default(), thread: None };
        let (asked, done, mut held) = (server.asked.clone(), server.done.clone(), Vec::new());
        server.thread = Some(std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !done.load(Ordering::Relaxed)) {
                let path = match &tls {
                    Some(tls) => {
                        answer(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), &socket), root.clone())
                    }
                    None => answer(&socket, root.clone()),
                };
                held.extend((path == "/endless").then_some(socket));
                asked.lock().unwrap().push(path);
            }
        }));
        server
    }

    fn count(&self, path: &str) -> usize {
        self.asked.lock().unwrap().iter().filter(|asked| *asked == path).count()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.done.store(true, Ordering::Relaxed);
        _ = std::net::TcpStream::connect(self.url.split_once("://").unwrap().1);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

fn answer(mut stream: impl std::io::Read + Write, root: PathBuf) -> String {
    let head: Vec<_> =
        BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = head.first().and_then(|line| line.split([' ', '?']).nth(1)).unwrap_or("/").to_owned();
    let redirect = path.strip_prefix("/moved/").map(|times| match times.parse::<u32>().unwrap() {
        1 => "302 Found\r\nLocation: /tool".to_owned(),
        times => format!("302 Found\r\nLocation: /moved/{}", times - 1),
    });
    let (status, body) = match fs::read(root.join(&path[1..])) {
        _ if path == "/endless" => return path,
        _ if let Some(redirect) = &redirect => (redirect.as_str(), Vec::new()),
        _ if path == "/query" => ("200 OK", format!("{}\n", head[0]).into()),
        _ if let Some(answer) = buckets::answer(&head, &root) => answer,
        _ if path.starts_with("/private") && !head.iter().any(|line| line.ends_with(LOGIN)) => {
            ("401 No\r\nWWW-Authenticate: Basic realm=\"private\"", Vec::new())
        }
        Ok(body) => ("200 OK", body),
        Err(error) if error.kind() == ErrorKind::IsADirectory => ("200 OK\r\nContent-Type: text/html", Vec::new()),
        Err(_) => ("404 Not Found", Vec::new()),
    };
    let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
    _ = stream.write_all(&[head.as_bytes(), &body].concat()).and_then(|()| stream.flush());
    path
}

/// With a server for HTTP, and one for HTTPS whose certificate nobody has signed.
fn scene() -> (Cluster, Server, Server) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let cluster =
        Cluster::new(crate::DRAYMAN, "client {\nartifact { decompression_size_limit = \"1MB\" }\n}").with_agents(1);
    cluster.begin(cluster.command("sh", &["-c", FILES])).wait().ok();
    for (name, content) in ARCHIVES {
        cluster.write(&format!("www/{name}"), BASE64_STANDARD.decode(content).unwrap());
    }
    let own = rcgen::generate_simple_self_signed([cluster.address(0).ip().to_string()]).unwrap();
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let tls =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let (plain, secure) = (Server::start(&cluster, None), Server::start(&cluster, Some(tls.into())));
    (cluster, plain, secure)
}

fn artifact(source: &str, rest: &str) -> String {
    format!("artifact {{\nsource = \"{source}\"\n{}\n}}\n", rest.replace("; ", "\n"))
}

#[test]
fn files_archives_and_repositories_are_in_place_before_a_task_starts_and_are_fetched_once() {
    let (cluster, server, secure) = scene();
    let (url, private) = (&server.url, server.url.replace("://", "://tester:open-sesame@") + "/private");
    let sum = &cluster.read("www/SUMS")[..64];
    let artifacts = [
        artifact(&format!("{url}/app.tar.gz"), &format!("options {{ checksum = \"sha256:{sum}\" }}")),
        artifact(
            &format!("{url}/app.tar.gz//app-*/conf?checksum=file:{url}/SUMS"),
            "destination = \"${NOMAD_ALLOC_DIR}/conf\"",
        ),
        artifact(&format!("{url}/note.gz"), "destination = \"${NOMAD_TASK_NAME}-note\""),
        artifact(&format!("{url}/a.zip"), "destination = \"zip\""),
        artifact(&format!("{url}/f.xz"), "destination = \"xz\""),
        artifact(&format!("{url}/f.bz2"), "destination = \"bz2\"; mode = \"file\""),
        artifact(&format!("{private}/key?checksum=md5:52eaf68fadf470e9c993efb54a26ba35"), ""),
        artifact(
            &format!("{}/private/key", secure.url),
            &format!("destination = \"tls\"; insecure = true; headers {{ X-Key = \"{LOGIN}\" }}"),
        ),
        artifact(&format!("{url}/query?a=0&b=1"), "options { a = \"x y\" }"),
        artifact(&format!("{url}/SUMS"), ""),
        artifact(&format!("{url}/tool?checksum=file:local/SUMS&filename=bin/it"), ""),
        artifact(&format!("git::{private}/r.git"), "destination = \"local/repo\""),
        artifact(&format!("git::{private}/r.git//docs"), "destination = \"old\"; options { ref = \"v1\" }"),
    ];
    let script = "[ -e again ] || { touch again; exit 1; }
        cat local/app-1/link ../alloc/conf/a.txt main-note/note zip/f xz/f bz2 local/key tls/key local/repo/docs/v old/v
        cat local/query; ls local/bin";
    let restart = "restart {\nattempts = 1\ndelay = \"10ms\"\n}";
    cluster.write("all.hcl", shell_job("all", "batch", script, restart, &artifacts.concat()));
    let run = cluster.nomad(&["job", "run", "-detach", "all.hcl"]);
    assert!(format!("{run:?}").contains("only goes to the server, in the query") && run.code == Some(0), "{run:?}");
    let task = Task::of(&cluster, "all");
    let files = "hello\nhello\nsqueezed\nzip\nxz\nbz2\nhidden\nhidden\ntwo\none\n";
    assert_eq!(task.output(&cluster), format!("{files}GET /query?b=1&a=x%20y HTTP/1.1\nit\n"));
    assert_eq!(server.count("/note.gz"), 1);
    assert!(!fs::read_to_string(task.alloc_dir.join("main/local/repo/.git/config")).unwrap().contains("sesame"));
    let log = serde_json::to_string(&cluster.events()).unwrap();
    assert!(log.contains("Downloading artifact") && !log.contains("sesame") && !log.contains(LOGIN));

    let tool = artifact(&format!("{url}/moved/10"), "destination = \"local/tool\"; mode = \"file\"");
    cluster.submit(&shell_job("tool", "batch", "it", NO_RETRY, &tool).replace("/bin/sh", "tool"));
    assert_eq!(Task::of(&cluster, "tool").output(&cluster), "ran -c it\n");
    assert_eq!(fs::read_dir(cluster.path(AGENT).join("agent/downloads")).unwrap().count(), 0);
}

#[test]
fn a_download_that_is_wrong_fails_its_task_and_one_that_hangs_can_be_stopped() {
    let (cluster, server, secure) = scene();
    let url = &server.url;
    let cases = [
        (format!("{url}/tool?checksum=sha1:{}", "0".repeat(40)), "its checksum is"),
        (format!("{url}/missing"), "status 404"),
        (format!("{url}/moved/11"), "more than 10 redirects"),
        (format!("{url}/escape.tar"), "may lead out of the destination"),
        (format!("{url}/bomb.gz"), "`decompression_size_limit` of 1000000"),
        (format!("{}/tool", secure.url), "certificate"),
        (format!("git::{url}/private/r.git"), "git says"),
    ];
    for (number, (source, _)) in cases.iter().enumerate() {
        cluster.submit(&shell_job(&format!("bad-{number}"), "batch", "true", NO_RETRY, &artifact(source, "")));
    }
    for (number, (_, words)) in cases.iter().enumerate() {
        let alloc = cluster.await_allocs(&format!("bad-{number}"), "failed", 1).remove(0);
        let id = alloc["ID"].as_str().unwrap();
        let status = cluster.nomad(&["alloc", "status", id]).ok();
        assert!(status.contains(words), "{status}");
        assert_eq!(fs::read_dir(cluster.path(AGENT).join(format!("alloc/{id}/main/local"))).unwrap().count(), 0);
    }

    let task = Task::submit(&cluster, "hangs", "raw_exec", "true", "", &artifact(&format!("{url}/endless"), ""));
    wait_until("the request", || server.count("/endless") == 1);
    task.stop(&cluster);
    let ended =
        wait_for("its end", || cluster.events_of_type("AllocEnded").into_iter().find(|it| it["job"] == "hangs"));
    assert_eq!(ended["ending"], "stopped");
    assert!(cluster.events_of_type("TaskStarted").is_empty());
}

#[test]
fn a_node_makes_32_downloads_at_once_and_the_others_wait_their_turn() {
    let (cluster, server, _) = scene();
    let small = "resources {\ncpu = 10\nmemory = 10\n}\n";
    let job = |id, count, path| {
        let task = artifact(&format!("{}/{path}", server.url), "") + small;
        shell_job(id, "batch", "true", &format!("count = {count}"), &task)
    };
    cluster.submit(&job("hangs", 32, "endless"));
    wait_until("every request", || server.count("/endless") == 32);
    cluster.submit(&job("waits", 40, "tool"));
    let preparing = || cluster.events_of_type("TaskPreparing").into_iter().filter(|it| it["job"] == "waits").count();
    wait_until("the others to be prepared", || preparing() >= 40);
    assert_eq!(server.count("/tool"), 0);
    cluster.drayman(&["job", "stop", "--detach", "hangs"]).ok();
    cluster.await_allocs("waits", "complete", 40);
}

#[test]
fn a_mercurial_repository_is_cloned_at_its_revision() {
    let is_installed =
        std::env::var_os("PATH").is_some_and(|it| std::env::split_paths(&it).any(|it| it.join("hg").exists()));
    if !needs("Mercurial", is_installed) {
        return;
    }
    let cluster = crate::cluster(1);
    fs::create_dir_all(cluster.path("www/private/r/docs")).unwrap();
    cluster.write("www/private/r/docs/v", "one\n");
    for step in [
        "hg init",
        "hg commit -Am 1",
        "echo two > docs/v; hg commit -m 2",
        "hg init a; echo 'a = a' > .hgsub; hg commit -Am 3",
    ] {
        let script = format!("cd www/private/r; export HGUSER=t; {step}");
        cluster.begin(cluster.command("sh", &["-c", &script])).wait().ok();
    }
    let server = Server::start(&cluster, None);
    let source = format!("hg::{}/private/r", server.url.replace("://", "://tester:open-sesame@"));
    let artifacts = artifact(&format!("{source}?rev=1"), "")
        + &artifact(&format!("{source}//docs"), "destination = \"old\"; options { rev = \"0\" }");
    let script = "cat local/docs/v old/v; grep -c 'ses.me' local/.hg/hgrc; true";
    let task = Task::submit(&cluster, "good", "raw_exec", script, NO_RETRY, &artifacts);
    let nested = Task::submit(&cluster, "nested", "raw_exec", "true", NO_RETRY, &artifact(&source, ""));
    assert_eq!(task.output(&cluster), "two\none\n0\n");
    cluster.await_allocs("nested", "failed", 1);
    let status = cluster.drayman(&["alloc", "status", &nested.alloc]).ok();
    assert!(status.contains("subrepos not enabled"), "{status}");
    assert!(!serde_json::to_string(&cluster.events()).unwrap().contains("sesame"));
}
