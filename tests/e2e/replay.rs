//! `drayman log` and `drayman replay`, live and from an export.

use std::{fs, io::Write, process::Stdio};

use drayman_harness::{Cluster, Sandbox, needs, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{
    DRAYMAN,
    cli::{assert_exits, assert_has, await_output, begin, drayman, json_lines, write_job},
    cluster,
};

const HOSTILE: &str = "a\x1b[2J\nb\u{202e}c";

/// Gives the event.
fn label(cluster: &Cluster, value: &str) -> Value {
    cluster.drayman(&["node", "meta", "apply", "agent-1", &format!("rack={value}")]).ok();
    cluster.events_of_type("NodeMetaSet").pop().unwrap()
}

fn run_batch(cluster: &Cluster, id: &str) -> String {
    write_job(cluster, id, "batch", "true", "");
    drayman(cluster, &format!("job run --wait {id}.hcl")).ok();
    cluster.await_allocs(id, "complete", 1)[0]["ID"].as_str().unwrap().to_owned()
}

fn collect(cluster: &Cluster) {
    wait_until("gc to collect every job", || {
        drayman(cluster, "system gc").ok();
        cluster.api().list("/v1/jobs").is_empty()
    });
}

/// After this, only the test appends.
fn quieten(cluster: &mut Cluster) {
    ["heartbeater", "scheduler", "gc", "agent-1"].into_iter().for_each(|name| cluster.kill(name));
}

fn lines(sandbox: &Sandbox, line: &str) -> Vec<Value> {
    json_lines(&drayman(sandbox, line).ok())
}

#[test]
fn the_log_is_filtered_by_time_type_and_count_and_knows_what_gc_has_collected() {
    let cluster = cluster(1);
    // The node's whole name must not hide a job whose ID only begins with it.
    let alloc = run_batch(&cluster, "agent-1-report");
    let sets = ["r1", "r2", "r3", "r4"].map(|value| label(&cluster, value));
    collect(&cluster);

    let time = |at: usize| sets[at]["time"].as_str().unwrap();
    let of_type = |rest: &str| lines(&cluster, &format!("log --json --type NodeMetaSet {rest}"));
    assert_eq!(of_type("--since 1h --until now"), sets);
    assert_eq!(of_type(&format!("--since {} --until {}", time(1), time(2))), sets[1..3]);
    assert_eq!(of_type(&format!("--from {} --until {}", sets[1]["index"], time(1))), sets[1..2]);
    assert_eq!(of_type("-n 2"), sets[2..]);
    assert_eq!(of_type(&format!("-n 1 --to {} --follow", sets[1]["index"])), sets[1..2]);
    assert_eq!(of_type("--until 1d"), sets[..0]);
    assert_eq!(of_type("--type TaskStarted,TaskExited").len(), 6);

    let about = |field: &str, value: &str| -> Vec<_> {
        cluster.events().into_iter().filter(|event| event[field] == value).collect()
    };
    assert!(about("job", "agent-1-report").iter().any(|event| event["type"] == "JobCollected"));
    assert_eq!(lines(&cluster, "log --json --job agent-1"), about("job", "agent-1-report"));
    assert_eq!(lines(&cluster, &format!("log --json --alloc {:.6}", alloc.to_uppercase())), about("alloc", &alloc));

    assert_exits(&drayman(&cluster, "log --type TaskExitd"), 1, &["did you mean \"TaskExited\""]);
    assert_exits(&drayman(&cluster, "log --node agent-9"), 1, &["no node is named"]);
    assert_exits(&drayman(&cluster, "log --since 2026-02-30"), 1, &["not on the calendar"]);
}

#[test]
fn following_from_the_last_few_misses_and_repeats_nothing_when_the_gateway_restarts() {
    let mut cluster = cluster(1);
    let mut sets = Vec::from(["r1", "r2"].map(|value| label(&cluster, value)));
    let follower = begin(&cluster, "log --type NodeMetaSet --since 1h -n 1 --follow");
    await_output(&follower, "r2");
    sets.push(label(&cluster, "r3"));
    await_output(&follower, "r3");
    follower.signal(drayman_harness::Signal::STOP);
    cluster.kill("gateway");
    cluster.start("gateway");
    cluster.await_health("gateway", "active");
    sets.push(label(&cluster, "r4"));
    follower.signal(drayman_harness::Signal::CONT);
    sets.push(label(&cluster, "r5"));
    await_output(&follower, "r5");

    let output = follower.stdout();
    let shown: Vec<_> = output.lines().map(|line| line.split_whitespace().next().unwrap()).collect();
    assert_eq!(shown, sets[1..].iter().map(|event| event["index"].to_string()).collect::<Vec<_>>());
}

#[test]
fn replay_shows_one_entity_a_difference_and_steps_and_acts_on_nothing() {
    let mut cluster = cluster(1);
    let first = label(&cluster, "r1")["index"].clone();
    write_job(&cluster, "once", "batch", "echo ran >> runs", "");
    drayman(&cluster, "job run --wait once.hcl").ok();
    let second = label(&cluster, HOSTILE)["index"].clone();
    drayman(&cluster, "node drain agent-1 --enable -m kernel").ok();
    let drained = cluster.events_of_type("NodeDrainStarted")[0]["index"].clone();
    collect(&cluster);
    // The agent and the scheduler stay, as they would be the ones to act.
    cluster.kill("gc");
    let before = cluster.events();

    let node = drayman(&cluster, &format!("replay --node agent-1 --to {first}")).ok();
    assert_has(&node, &["Meta.rack = r1", "Scheduling = eligible", "Liveness = ready"]);
    let node = drayman(&cluster, &format!("replay --json --node agent-1 --to {drained}")).json();
    assert_eq!(
        (&node["node"]["DrainStrategy"]["Reason"], &node["node"]["Meta"]["rack"]),
        (&json!("kernel"), &json!(HOSTILE))
    );
    assert_has(&drayman(&cluster, &format!("replay --job on --to {second}")).ok(), &["Status = dead", "once.main[0]"]);
    assert_has(&drayman(&cluster, "replay --job once").ok(), &["The job did not exist after event"]);

    let difference = drayman(&cluster, &format!("replay --from {first} --to {second}")).ok();
    assert_has(&difference, &["~ node agent-1", "Meta.rack: r1 -> ", "+ job once", "+ allocation once.main[0]"]);
    assert_has(
        &drayman(&cluster, &format!("replay --from {second}")).ok(),
        &["- job once", "Scheduling: eligible -> ineligible"],
    );
    let changes =
        &drayman(&cluster, &format!("replay --json --node agent-1 --from {first} --to {second}")).json()["changes"];
    assert_eq!(changes[0]["fields"], json!([{"path": ["Meta", "rack"], "before": "r1", "after": HOSTILE}]));
    assert_eq!(
        (&changes[1]["kind"], &changes[1]["change"], &changes[2]),
        (&json!("allocation"), &json!("added"), &Value::Null)
    );

    // A step looks only where its event can reach, and a difference looks everywhere.
    let steps = lines(&cluster, "replay --step --json");
    assert_eq!(steps.iter().map(|step| step["event"].clone()).collect::<Vec<_>>(), before);
    for (from, step) in steps.iter().enumerate() {
        let difference = cluster.api().get(&format!("/v1/drayman/diff?from={from}&to={}", from + 1));
        assert_eq!(step["changes"], difference["changes"], "{}", step["event"]);
    }
    let of_job = drayman(&cluster, "replay --step --job once").ok();
    assert_has(&of_job, &["TaskStarted", "ClientStatus: pending -> running"]);
    assert!(!of_job.contains("NodeMetaSet") && !of_job.contains("~ node"), "{of_job}");

    for line in
        ["log", "log --verbose", "replay --step --verbose", "replay --from 0 --verbose", "replay --node agent-1"]
    {
        let output = drayman(&cluster, line);
        assert!(
            output.stdout.contains("[2J") && output.stderr.is_empty(),
            "{line}: {}{}",
            output.stdout,
            output.stderr
        );
        assert!(!output.stdout.contains(['\x1b', '\u{202e}']) && !output.stdout.contains("\nb"), "{}", output.stdout);
    }
    assert_exits(&drayman(&cluster, "replay --to 99999"), 1, &["beyond the end of the log"]);
    assert_exits(&drayman(&cluster, "replay --to 2200-01-01"), 1, &["in the future"]);
    assert_exits(&drayman(&cluster, "replay --from 5 --to 2"), 1, &["is after the second"]);
    assert_exits(&drayman(&cluster, "replay --job once --node agent-1"), 1, &["only one of"]);

    assert_eq!(cluster.events(), before);
    assert_eq!(cluster.read("runs"), "ran\n");
}

#[test]
fn steps_go_on_beyond_one_page() {
    let mut cluster = cluster(1);
    for batch in 0..11 {
        let pairs: Vec<_> = (0..100).map(|key| format!("k{key}={batch}")).collect();
        drayman(&cluster, &format!("node meta apply agent-1 {}", pairs.join(" "))).ok();
    }
    quieten(&mut cluster);
    let steps = lines(&cluster, "replay --step --json");
    assert!(steps.len() > 1100);
    assert_eq!(steps.iter().map(|step| step["event"].clone()).collect::<Vec<_>>(), cluster.events());
}

#[test]
fn on_a_terminal_each_step_waits_for_a_key() {
    if !needs("script", fs::exists("/usr/bin/script").unwrap()) {
        return;
    }
    let cluster = cluster(1);
    let mut command = cluster.command("/usr/bin/script", &["-qefc", &format!("{DRAYMAN} replay --step"), "screen"]);
    let mut script = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let screen = || fs::read_to_string(cluster.path("screen")).unwrap_or_default();
    for (prompts, key) in [(1, b" "), (2, b"\r"), (3, b"\x03")] {
        wait_until("a prompt", || screen().matches("any key").count() == prompts);
        script.stdin.as_ref().unwrap().write_all(key).unwrap();
    }
    assert!(wait_for("its end", || script.try_wait().unwrap()).success());
    assert!(screen().contains("    3  20") && !screen().contains("    4  20"), "{}", screen());
}

#[test]
fn an_export_answers_as_its_cluster_did_and_a_damaged_one_answers_nothing() {
    let mut cluster = cluster(1);
    let expired = label(&cluster, "r0");
    run_batch(&cluster, "early");
    drayman(&cluster, "log compact --retention 0s").ok();
    let first = label(&cluster, "r1");
    let alloc = run_batch(&cluster, "late");
    drayman(&cluster, "node drain agent-1 --enable -m kernel").ok();
    collect(&cluster);
    quieten(&mut cluster);
    let nowhere = Sandbox::new(DRAYMAN);
    let export = nowhere.path("export");
    cluster.drayman(&["log", "export", export.to_str().unwrap()]).ok();

    let (index, time) = (&first["index"], first["time"].as_str().unwrap());
    let asked = [
        "log".to_owned(),
        "log --json --node agent-1 -n 3".to_owned(),
        format!("log --job la --since {time} --type TaskStarted"),
        "replay --json".to_owned(),
        format!("replay --to {index}"),
        format!("replay --json --to {time}"),
        format!("replay --node agent-1 --to {index}"),
        format!("replay --from {index} --json"),
        format!("replay --step --alloc {alloc:.8}"),
        format!("why {alloc:.8}"),
        "why late --json".to_owned(),
        "audit".to_owned(),
        "audit --node agent-1 --json".to_owned(),
    ];
    let scratch = nowhere.path("scratch");
    fs::create_dir(&scratch).unwrap();
    let from_file = |line: &str, file: &str| {
        let mut command = nowhere.drayman_command(&line.split(' ').chain(["--file", file]).collect::<Vec<_>>());
        command.env("TMPDIR", &scratch);
        nowhere.begin(command).wait()
    };
    for line in &asked {
        let live = drayman(&cluster, line).ok();
        assert!(!live.is_empty(), "{line}");
        assert_eq!(from_file(line, "export").ok(), live, "{line}");
    }
    for point in [expired["index"].to_string(), expired["time"].as_str().unwrap().to_owned()] {
        for line in [format!("replay --to {point}"), format!("replay --from {point}")] {
            assert_exits(&drayman(&cluster, &line), 1, &["has expired: history begins at index"]);
            assert_exits(&from_file(&line, "export"), 1, &["has expired: history begins at index"]);
        }
    }
    assert_exits(&from_file("replay --to 99999", "export"), 1, &["beyond the end of the log"]);
    assert_exits(&from_file("replay --to now", "export"), 0, &["The export ends before that time"]);
    assert_exits(&from_file("log --follow", "export"), 1, &["cannot be used with"]);
    assert_exits(&from_file("log", "missing"), 1, &["cannot read missing"]);

    // The damage lies beyond all that is asked about.
    let mut bytes = fs::read(&export).unwrap();
    nowhere.write("short", &bytes[..bytes.len() - 1]);
    *bytes.last_mut().unwrap() ^= 1;
    nowhere.write("flipped", bytes);
    for (file, problem) in [("short", "cut short"), ("flipped", "checksum")] {
        for line in &asked {
            let output = from_file(line, file);
            assert_exits(&output, 1, &[&format!("cannot read {file}"), problem]);
            assert_eq!(output.stdout, "", "{line}");
        }
    }
    assert_eq!(fs::read_dir(&scratch).unwrap().count(), 0);

    // A plain replay builds no index, so it needs no room for one.
    fs::remove_dir(&scratch).unwrap();
    from_file(&format!("replay --to {index}"), "export").ok();
    assert_exits(&from_file("log", "export"), 1, &["cannot index export", "TMPDIR"]);
}
