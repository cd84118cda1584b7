use std::{fs, time::Instant};

use drayman_events::Span;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::*;

const AMPLE: Span = Span::from_secs(60);
/// The keys `/n/` and `/n/a`.
const RANGE: &str = r#"{"header":{"revision":"3"},"kvs":[{"key":"L24v"},{"key":"L24vYQ=="}],"count":"2"}"#;

async fn fetch(source: DiscoverySource, timeout: Span) -> Fetched {
    Fetcher::default().fetch(&Discovery { source, interval: AMPLE, timeout, drain_deadline: AMPLE }).await
}

fn shell(script: &str) -> DiscoverySource {
    DiscoverySource::Command { command: "/bin/sh".to_owned(), args: vec!["-c".to_owned(), script.to_owned()] }
}

fn etcd(endpoints: &[&str]) -> DiscoverySource {
    DiscoverySource::Etcd { endpoints: endpoints.iter().map(ToString::to_string).collect(), prefix: "/n/".to_owned() }
}

/// A server that answers one request, with a body that is `missing` bytes short of its stated length.
async fn answering(status: u16, body: &str, missing: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let answer = format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len() + missing);
    tokio::spawn(async move {
        let (mut stream, _) = listener.accept().await.unwrap();
        while stream.read_u8().await.unwrap() != b'}' {}
        stream.write_all(answer.as_bytes()).await.unwrap();
    });
    address
}

async fn eventually<T>(mut answer: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        match answer() {
            Some(answer) => return answer,
            None => assert!(started.elapsed() < Duration::from(AMPLE)),
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

#[tokio::test]
async fn a_command_that_fails_hangs_or_floods_gives_no_list() {
    let failed = fetch(shell("echo a; echo no route >&2; exit 3"), AMPLE).await.unwrap_err();
    assert_eq!(failed.reason, r#""/bin/sh" ended with exit status: 3: "no route""#);
    let hung = fetch(shell("echo a; sleep 600"), Span::from_millis(50)).await;
    assert_eq!(hung.unwrap_err().kind, FailureKind::TimedOut);
    assert_eq!(fetch(shell("yes"), AMPLE).await.unwrap_err().kind, FailureKind::TooLarge);
    let noisy = fetch(shell("head -c 1000000 /dev/zero >&2; echo a"), AMPLE).await;
    assert_eq!(noisy, Listing::parse(b"a"));
}

#[tokio::test]
async fn a_command_that_is_given_up_takes_its_children_with_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pid");
    let script = shell(&format!("sleep 600 & echo $! > {}; wait", file.display()));
    let pid = tokio::select! {
        fetched = fetch(script, AMPLE) => panic!("{fetched:?}"),
        pid = eventually(|| fs::read_to_string(&file).ok()?.strip_suffix('\n').map(str::to_owned)) => pid,
    };
    // A zombie has no command line.
    eventually(|| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_missing_file_or_a_folder_is_no_empty_list() {
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("missing"), folder.path().to_owned()] {
        assert_eq!(fetch(DiscoverySource::File(path), AMPLE).await.unwrap_err().kind, FailureKind::Unavailable);
    }
}

#[tokio::test]
async fn etcd_endpoints_are_tried_until_one_answers_well() {
    let (broken, sound) = (answering(503, "no leader", 0).await, answering(200, RANGE, 0).await);
    assert_eq!(fetch(etcd(&[&broken, &sound]), AMPLE).await, Listing::parse(b"a"));
}

#[tokio::test]
async fn an_etcd_answer_that_is_partial_or_foreign_gives_no_list() {
    let (more, miscounted) = (RANGE.replace("\"count\"", "\"more\":true,\"count\""), RANGE.replace("\"2\"", "\"3\""));
    let answers = [
        (200, RANGE, 9, FailureKind::Unavailable),
        (200, &more, 0, FailureKind::TooLarge),
        (200, &miscounted, 0, FailureKind::Malformed),
        (200, "{}", 0, FailureKind::Malformed),
        (401, RANGE, 0, FailureKind::Failed),
    ];
    for (status, body, missing, kind) in answers {
        let fetched = fetch(etcd(&[&answering(status, body, missing).await]), AMPLE).await;
        assert_eq!(fetched.unwrap_err().kind, kind, "{body}");
    }
}

#[tokio::test]
async fn an_https_endpoint_is_refused_by_name() {
    let endpoint = answering(200, RANGE, 0).await.replace("http://", "https://root:hunter2@");
    let error = fetch(etcd(&[&endpoint]), AMPLE).await.unwrap_err().reason;
    assert!(error.contains("https is not supported") && !error.contains("hunter2"), "{error}");
}
