//! Artifacts from S3 and Google Cloud Storage. The test's server imitates both, and checks who asks but no signature.

use std::{fs, net::TcpStream, path::Path};

use drayman_events::download::decode;
use drayman_harness::{Cluster, wait_until};
use serde_json::json;

use super::{Server, artifact};
use crate::exec::{AGENT, NO_RETRY, Task};

const OBJECTS: &str = "set -e; mkdir -p www/closed/conf/deep www/closed/configuration www/open; cd www/closed
    echo a > conf/a; echo b > 'conf/b & +é'; echo c > conf/deep/c; echo other > configuration/d; echo public > ../open/p
    tar -czf conf.tgz conf; sha256sum conf.tgz > SUMS";
const KEYS_ON_A_PAGE: usize = 2;

/// `None` unless the request is for the bucket `open` or `closed`.
pub fn answer(head: &[String], root: &Path) -> Option<(&'static str, Vec<u8>)> {
    let target = head.first()?.split(' ').nth(1)?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let parameter =
        |name: &str| query.split('&').find_map(|pair| Some(decode(pair.strip_prefix(name)?.strip_prefix('=')?)));
    let google = path.strip_prefix("/storage/v1/b/");
    let (bucket, key) =
        google.map_or_else(|| path[1..].split_once('/').or(Some((&path[1..], ""))), |it| it.split_once("/o"))?;
    let has = |words: &str| head.iter().any(|line| line.contains(words));
    let is_known =
        has("Bearer open-sesame") || has("Credential=job/") || (has("Credential=node/") && has("token: passing"));
    match bucket {
        "closed" if !is_known => return Some(("403 Forbidden", b"<Error><Code>AccessDenied</Code></Error>".into())),
        "closed" | "open" => {}
        _ => return None,
    }
    let Some(prefix) = parameter("prefix") else {
        let found = fs::read(root.join(bucket).join(decode(key.trim_start_matches('/'))));
        return Some(
            found.map_or(("404 Not Found", b"<Error><Code>NoSuchKey</Code></Error>".into()), |body| ("200 OK", body)),
        );
    };
    let mut keys = Vec::new();
    list(&root.join(bucket), "", &mut keys);
    keys.sort();
    let after = parameter("continuation-token").or(parameter("pageToken")).unwrap_or_default();
    keys.retain(|key| key.starts_with(&prefix) && *key > after);
    let next = (keys.len() > KEYS_ON_A_PAGE).then(|| keys[KEYS_ON_A_PAGE - 1].clone());
    keys.truncate(KEYS_ON_A_PAGE);
    let body = if google.is_some() {
        json!({"items": keys.iter().map(|key| json!({"name": key})).collect::<Vec<_>>(), "nextPageToken": next})
            .to_string()
    } else {
        let keys: String = keys.iter().map(|key| format!("<Contents><Key>{key}</Key></Contents>")).collect();
        let more = next
            .map(|it| format!("<IsTruncated>true</IsTruncated><NextContinuationToken>{it}</NextContinuationToken>"));
        format!("<ListBucketResult>{keys}{}</ListBucketResult>", more.unwrap_or_default()).replace('&', "&amp;")
    };
    Some(("200 OK", body.into()))
}

fn list(directory: &Path, prefix: &str, keys: &mut Vec<String>) {
    for entry in fs::read_dir(directory).unwrap().flatten() {
        let key = format!("{prefix}{}", entry.file_name().display());
        if entry.path().is_dir() { list(&entry.path(), &format!("{key}/"), keys) } else { keys.push(key) }
    }
}

fn with_objects(agents: usize) -> Cluster {
    let cluster = crate::exec::cluster(agents);
    cluster.begin(cluster.command("sh", &["-c", OBJECTS])).wait().ok();
    cluster
}

/// An archive with a list of checksums, an object, and a prefix in two forms. `rest` is what follows `destination`.
fn fetch_each_kind(cluster: &Cluster, job: &str, bucket: &str, rest: &str) {
    let sources = [
        (format!("conf.tgz//conf?checksum=file:{bucket}/SUMS"), "archive"),
        ("conf/b%20%26%20+é".to_owned(), "object"),
        ("conf".to_owned(), "prefix"),
        ("conf//deep".to_owned(), "part"),
    ];
    let artifacts =
        sources.map(|(key, to)| artifact(&format!("{bucket}/{key}"), &format!("destination = \"local/{to}\"; {rest}")));
    let task =
        Task::submit(cluster, job, "raw_exec", "cd local; grep -r . | LC_ALL=C sort", NO_RETRY, &artifacts.concat());
    let expected = "archive/a:a|archive/b & +é:b|archive/deep/c:c|object/b & +é:b|part/c:c|prefix/a:a|prefix/b & +é:b|prefix/deep/c:c|";
    assert_eq!(task.output(cluster).replace('\n', "|"), expected);
}

fn keys(secret: &str) -> String {
    format!("options {{; aws_access_key_id = \"job\"; aws_access_key_secret = {secret:?}; region = \"eu-west-1\"; }}")
}

#[track_caller]
fn assert_fails(cluster: &Cluster, job: &str, artifact: &str, words: &str) {
    let task = Task::submit(cluster, job, "raw_exec", "true", NO_RETRY, artifact);
    cluster.await_allocs(job, "failed", 1);
    let status = cluster.drayman(&["alloc", "status", &task.alloc]).ok();
    assert!(status.contains(words), "{status}");
}

#[test]
fn objects_and_prefixes_come_from_s3_and_gcs_with_the_jobs_credentials_the_nodes_or_none() {
    let cluster = with_objects(0);
    let server = Server::start(&cluster, None);
    let variables = [("AWS_ACCESS_KEY_ID", "node"), ("AWS_SECRET_ACCESS_KEY", "s"), ("AWS_SESSION_TOKEN", "passing")];
    let start_agent = |name: &str, shared: &str| {
        cluster.configure_agent(name, &format!("client {{\nartifact {{ set_environment_variables = {shared:?} }}\n}}"));
        let (config, telemetry) = (format!("{name}.hcl"), cluster.address(0).to_string());
        let mut command =
            cluster.drayman_command(&["agent", "--nats", &cluster.nats_url(), "--telemetry-addr", &telemetry]);
        command.args(["--config", "base.hcl", "--config", &config]).envs(variables);
        cluster.spawn(name, command)
    };
    let (s3, gcs) = (format!("s3::{}", server.url), format!("gcs::{}/storage/v1", server.url));

    let agent = start_agent(AGENT, "");
    fetch_each_kind(&cluster, "s3", &format!("{s3}/closed"), &keys("open-sesame"));
    fetch_each_kind(&cluster, "gcs", &format!("{gcs}/closed"), "headers { Authorization = \"Bearer open-sesame\" }");
    let public = artifact(&format!("{s3}/open"), "") + &artifact(&format!("{gcs}/open/p"), "destination = \"g\"");
    assert_eq!(
        Task::submit(&cluster, "public", "raw_exec", "cat local/p g/p", NO_RETRY, &public).output(&cluster),
        "public\npublic\n"
    );
    let closed = artifact(&format!("{s3}/closed/conf/a"), "");
    assert_fails(&cluster, "unshared", &closed, "status 403, \"AccessDenied\"; it was asked without credentials");
    assert_fails(&cluster, "missing", &artifact(&format!("{s3}/open/q"), ""), "NoSuchKey");
    assert!(!serde_json::to_string(&cluster.events()).unwrap().contains("sesame"));

    agent.signal(drayman_harness::Signal::KILL);
    agent.wait();
    let _agent = start_agent(AGENT, &variables.map(|(name, _)| name).join(","));
    assert_eq!(Task::submit(&cluster, "shared", "raw_exec", "cat local/a", NO_RETRY, &closed).output(&cluster), "a\n");
}

#[test]
#[ignore = "needs rclone on the PATH"]
fn a_real_s3_server_accepts_the_signatures() {
    let (cluster, port) = (with_objects(1), 9000);
    let address = cluster.address(port).to_string();
    let serve = ["serve", "s3", "--config", "/dev/null", "--auth-key", "job,open/sesame+", "--addr", &address, "www"];
    let _server = cluster.spawn("rclone", cluster.command("rclone", &serve));
    wait_until("rclone", || TcpStream::connect(&address).is_ok());
    let bucket = format!("s3::http://{address}/closed");
    fetch_each_kind(&cluster, "right", &bucket, &keys("open/sesame+"));
    assert_fails(&cluster, "wrong", &artifact(&format!("{bucket}/conf/a"), &keys("other")), "SignatureDoesNotMatch");

    (0..1100).for_each(|number| _ = cluster.write(&format!("www/open/{number}"), ""));
    let many = artifact(&format!("s3::http://{address}/open/"), &keys("open/sesame+"));
    assert_eq!(
        Task::submit(&cluster, "many", "raw_exec", "ls local | wc -l", NO_RETRY, &many).output(&cluster),
        "1101\n"
    );
}
