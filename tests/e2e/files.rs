//! An allocation's files, through the API and both command lines.

use std::{fs, io::Write, path::PathBuf};

use drayman_harness::{Cluster, SERVICES, Sandbox, needs_root, shell_job, wait_until};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::Value;

use crate::{DRAYMAN, cluster};

/// A task that runs `script` in its directory, and then waits for the file `stop` there.
fn job(script: &str) -> String {
    let script = format!("set -e; cd $NOMAD_TASK_DIR/..; {script}; touch done; until [ -e stop ]; do sleep 0.1; done");
    shell_job("job", "batch", &script, "", "")
}

/// The allocation's ID and its task's directory, once the script is done.
fn await_script(cluster: &Cluster) -> (String, PathBuf) {
    let only = || Some(fs::read_dir(cluster.path("agent-1/alloc")).ok()?.next()?.ok()?.path());
    wait_until("the script", || only().is_some_and(|alloc| alloc.join("main/done").exists()));
    let alloc = only().unwrap();
    (alloc.file_name().unwrap().to_str().unwrap().to_owned(), alloc.join("main"))
}

#[test]
fn both_command_lines_list_describe_print_and_follow_files() {
    let cluster = cluster(1);
    cluster
        .submit(&job("seq 200000 > local/numbers; echo one > 'local/a b&c'; mkdir many; (cd many; touch $(seq 2100))"));
    let (alloc, task) = await_script(&cluster);
    let numbers = fs::read_to_string(task.join("local/numbers")).unwrap();
    for tool in [Sandbox::drayman, Sandbox::nomad] {
        let fs = |flags: &[&str], path| tool(&cluster, &[&["alloc", "fs"], flags, &[&alloc[..8], path]].concat()).ok();
        let top = fs(&[], "/");
        assert!(top.contains("alloc/") && top.contains("main/") && top.contains("drwx"), "{top}");
        assert_eq!(fs(&[], "main/many").lines().count(), 2101);
        assert!(fs(&["-stat"], "main/local/numbers").contains("-rw-"));
        assert!(fs(&[], "main/local/numbers") == numbers);
        assert_eq!(fs(&["-tail", "-n", "2"], "main/local/numbers"), "199999\n200000\n");
        assert_eq!(fs(&["-tail", "-c", "4"], "main/local/numbers"), "000\n");
        assert_eq!(fs(&[], "/main/local/a b&c"), "one\n");
    }
    let tail = |lines| cluster.drayman(&["alloc", "fs", "--job", "job", "main/local/numbers", "-n", lines]).ok();
    assert!(tail("100000") == numbers[numbers.len() - 700_000..] && tail("999999") == numbers && tail("0").is_empty());
    let get = |verb: &str, query: &str| {
        cluster.api().send("GET", &format!("/v1/client/fs/{verb}/{alloc}?path=main/local/numbers{query}"), "")
    };
    assert!(get("readat", "&offset=4&limit=300000").body == numbers[4..300_004]);
    assert_eq!(get("readat", "&offset=99999999").body, "");
    let frame = get("stream", "&origin=end&offset=3&follow=false").json();
    assert_eq!((&frame["Data"], &frame["Offset"]), (&"MDAK".into(), &numbers.len().into()));
    assert_eq!(get("stat", "").json()["ContentType"], "text/plain; charset=utf-8");

    let (path, file) = ("main/local/a b&c", task.join("local/a b&c"));
    let follow = ["alloc", "fs", "-f", &alloc, path];
    let followers = [cluster.drayman_command(&follow), cluster.nomad_command(&follow)].map(|it| cluster.begin(it));
    let await_all =
        |text: &str| wait_until(text, || followers.iter().all(|follower| follower.stdout().ends_with(text)));
    await_all("one\n");
    fs::File::options().append(true).open(&file).unwrap().write_all(b"two\n").unwrap();
    await_all("one\ntwo\n");
    fs::write(&file, "3\n").unwrap();
    await_all("3\n");
    fs::write(task.join("new"), "a longer one\n").unwrap();
    fs::rename(task.join("new"), &file).unwrap();
    await_all("a longer one\n");
    fs::remove_file(file).unwrap();
    let [ours, _] = followers.map(|follower| follower.wait());
    assert!(ours.stderr.contains("file truncated") && ours.stderr.contains("file deleted"), "{ours:?}");
    assert_eq!(ours.ok(), "one\ntwo\n3\na longer one\n");

    let follower =
        cluster.begin(cluster.drayman_command(&["alloc", "fs", "-f", "--tail", &alloc, "main/local/numbers"]));
    wait_until("the tail", || follower.stdout().ends_with("200000\n"));
    fs::write(task.join("stop"), "").unwrap();
    assert_eq!(follower.wait().ok().lines().count(), 10);
}

#[test]
fn nothing_that_a_task_makes_leads_out_of_its_allocation_or_to_its_secrets() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    fs::create_dir(cluster.path("outside")).unwrap();
    let outside = cluster.write("outside/f", "HIDDEN").parent().unwrap().display().to_string();
    cluster.write("outside/main.stdout.0", "HIDDEN");
    cluster.submit(&job(&format!(
        "mkdir private local/real local/mount; echo shown | tee local/real/f; printf HIDDEN | tee secrets/f secrets/g > private/f
        cd local; ln -s {outside} absolute; ln -s ../../../../../outside relative; ln -s ../secrets secrets
        ln -s $NOMAD_SECRETS_DIR/f secret; ln ../secrets/g hard; ln -s real fair; mkfifo pipe; mknod zero c 1 5
        mount --bind {outside} mount; cd ../../alloc/logs; ln -s {outside}/f main.stdout.1; mkfifo main.stdout.2
        ln ../../main/secrets/g main.stdout.3; mknod main.stdout.4 c 1 5; touch main.stdout.5
        mount --bind {outside}/f main.stdout.5; cd ../../main"
    )));
    let (alloc, task) = await_script(&cluster);
    let api = cluster.api();
    let get = |verb: &str, path: &str| {
        let query = [("readat", "&offset=0"), ("stream", "&follow=false")].into_iter().find(|(of, _)| *of == verb);
        let query = query.map_or("", |(_, query)| query);
        api.send("GET", &format!("/v1/client/fs/{verb}/{alloc}?path={path}{query}"), "")
    };
    assert_eq!(get("cat", "main/local/fair/f").body, "shown\n");
    let listing = get("ls", "main/local").json();
    let kind = |entry: &Value| entry["FileMode"].as_str().unwrap()[..1].to_owned();
    assert_eq!(listing.as_array().unwrap().iter().map(kind).collect::<String>(), "LL-dpdLLLD");
    let everything = ["ls", "stat", "cat", "readat", "stream"];
    for (path, verbs, status, cause) in [
        ("../../../outside/f", &everything[..], 403, "leads out"),
        ("main/%2e%2e/%2e%2e", &everything, 403, "leads out"),
        ("main/local/absolute/f", &everything, 403, "leads out"),
        ("main/local/relative", &everything, 403, "leads out"),
        ("main/local/mount/f", &everything, 403, "a mount"),
        ("main/secrets", &everything, 403, "never served"),
        ("alloc/../main/private/f", &everything, 403, "never served"),
        ("main/local/secrets/f", &everything, 403, "never served"),
        ("main/local/secret", &everything, 403, "never served"),
        ("main/local/hard", &everything[2..], 403, "hard links"),
        ("main/local/pipe", &everything[2..], 400, "not a regular file"),
        ("main/local/zero", &everything[2..], 400, "not a regular file"),
        ("main/local", &everything[2..], 400, "not a regular file"),
        ("main/local/pipe", &everything[..1], 400, "Not a directory"),
        (&format!("{outside}/f"), &everything, 404, "no such file"),
        ("a%00b", &everything, 400, "NUL"),
    ] {
        for answer in verbs.iter().map(|verb| get(verb, path)) {
            assert!(answer.status == status && answer.body.contains(cause), "{path}: {answer:?}");
        }
    }
    std::thread::scope(|threads| {
        let reader = threads.spawn(|| {
            let mut seen = [0, 0];
            while seen.iter().any(|times| *times < 20) {
                let answer = get("cat", "main/local/real/f");
                assert!(answer.status == 403 || answer.body == "shown\n", "{answer:?}");
                seen[usize::from(answer.status == 403)] += 1;
            }
        });
        while !reader.is_finished() {
            renameat_with(CWD, task.join("local/real"), CWD, task.join("local/absolute"), RenameFlags::EXCHANGE)
                .unwrap();
            std::thread::yield_now();
        }
    });

    let log = || api.send("GET", &format!("/v1/client/fs/logs/{alloc}?task=main&type=stdout&plain=true"), "");
    wait_until("the log", || !log().body.is_empty());
    assert_eq!(log().body, "shown\n");
    fs::rename(task.join("../alloc/logs"), task.join("../alloc/moved")).unwrap();
    std::os::unix::fs::symlink(outside, task.join("../alloc/logs")).unwrap();
    let answer = log();
    assert!(answer.status == 502 && !answer.body.contains("HIDDEN"), "{answer:?}");
}

#[test]
fn files_need_their_capability_and_streams_end_with_their_token() {
    let mut cluster = Cluster::new(DRAYMAN, "acl { enabled = true }");
    cluster.configure_agent("agent-1", "");
    ["nats"].iter().chain(SERVICES).chain(&["agent-1"]).for_each(|name| cluster.start(name));
    cluster.await_health("gateway", "active");
    let secret = |token: &Value| token["SecretID"].as_str().unwrap().to_owned();
    let root = secret(&cluster.api().send("PUT", "/v1/acl/bootstrap", "").json());
    let send = |token: &str, method, path: &str, body: Value| {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        cluster.api().try_send(method, path, &[("X-Nomad-Token", token)], &body).unwrap()
    };
    let [logs, files] = ["read-logs", "read-fs"].map(|name| {
        let rules = format!("namespace \"default\" {{ capabilities = [\"read-job\", \"{name}\"] }}");
        let policy = serde_json::json!({"Name": name, "Rules": rules});
        assert_eq!(send(&root, "PUT", &format!("/v1/acl/policy/{name}"), policy).status, 200);
        send(&root, "PUT", "/v1/acl/token", serde_json::json!({"Name": name, "Type": "client", "Policies": [name]}))
            .json()
    });
    cluster.write("job.hcl", job("echo said | tee local/f"));
    cluster.drayman(&["job", "run", "--token", &root, "--detach", "job.hcl"]).ok();
    let (alloc, _) = await_script(&cluster);
    for verb in ["ls", "stat", "cat", "readat", "stream"] {
        let path = format!("/v1/client/fs/{verb}/{alloc}?path=main/local/f");
        assert_eq!(send(&secret(&logs), "GET", &path, Value::Null).status, 403, "{verb}");
    }
    for (token, command) in [(logs, ["logs", "main"]), (files, ["fs", "main/local/f"])] {
        let follow = ["alloc", command[0], "-f", "--token", &secret(&token), &alloc, command[1]];
        let follower = cluster.begin(cluster.drayman_command(&follow));
        wait_until("the first line", || follower.stdout() == "said\n");
        let path = format!("/v1/acl/token/{}", token["AccessorID"].as_str().unwrap());
        assert_eq!(send(&root, "DELETE", &path, Value::Null).status, 200);
        let ended = follower.wait();
        assert!(ended.code == Some(1) && ended.stderr.contains("403"), "{ended:?}");
    }
}
