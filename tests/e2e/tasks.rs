//! Hooks and leaders, and what operators do to tasks that run.

pub mod sessions;

use drayman_harness::{Cluster, is_alive, wait_until};
use serde_json::{Value, json};

use crate::{
    cluster,
    nomad_cli::{assert_says, nomad},
    workload::{SMALL, await_starts, starts, witness},
};

/// A task that notes its start, its signals and its stop in the file `story`.
fn task(cluster: &Cluster, name: &str, then: &str, settings: &str) -> String {
    let say = |what| format!("echo {name} {what} >> {}", cluster.path("story").display());
    let script =
        format!("trap '{}' HUP; trap '{}; exit' INT TERM; {}; {then}", say("hup"), say("stops"), say("starts"));
    let config = format!("config {{\ncommand = \"/bin/sh\"\nargs = [\"-c\", {}]\n}}", json!(script));
    format!("task {name:?} {{\ndriver = \"raw_exec\"\n{config}\n{SMALL}\n{settings}\n}}\n")
}

fn hook(name: &str, sidecar: bool) -> String {
    format!("lifecycle {{\nhook = {name:?}\nsidecar = {sidecar}\n}}")
}

const FOREVER: &str = "while :; do sleep 0.02; done";

/// The lines since the last call, once there are so many.
#[track_caller]
fn story(cluster: &Cluster, lines: usize) -> Vec<String> {
    wait_until(&format!("{lines} lines of the story"), || cluster.read("story").lines().count() >= lines);
    let told = cluster.read("story").lines().map(str::to_owned).collect();
    cluster.write("story", "");
    told
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines.sort();
    lines
}

fn id(alloc: &Value) -> String {
    alloc["ID"].as_str().unwrap().to_owned()
}

/// The tasks' starts and ends in the log from that place on, as `+name` and `-name`.
fn turns(cluster: &Cluster, from: usize) -> Vec<String> {
    let turn = |event: &Value| match (event["type"].as_str()?, event["task"].as_str()?) {
        ("TaskStarted", task) => Some(format!("+{task}")),
        ("TaskExited", task) => Some(format!("-{task}")),
        _ => None,
    };
    cluster.events().iter().skip(from).filter_map(turn).collect()
}

#[track_caller]
fn assert_in_order(turns: &[String], orders: &[&str]) {
    for order in orders {
        let places: Vec<_> = order.split(' ').map(|turn| turns.iter().position(|it| it == turn)).collect();
        assert!(places[0].is_some() && places.is_sorted(), "not {order}: {turns:?}");
    }
}

#[test]
fn hooks_keep_their_order_through_signals_restarts_and_a_stop() {
    let cluster = cluster(1);
    let tasks = [
        task(&cluster, "sweep", "true", &hook("poststop", false)),
        task(&cluster, "announce", "true", &hook("poststart", false)),
        task(&cluster, "main", FOREVER, ""),
        task(&cluster, "proxy", FOREVER, &hook("prestart", true)),
        task(&cluster, "init", "true", &hook("prestart", false)),
    ];
    let update = "update { max_parallel = 0 }\nrestart { attempts = 0 }";
    cluster.write("web.hcl", format!("job \"web\" {{\ngroup \"web\" {{\n{update}\n{}}}\n}}", tasks.concat()));
    cluster.drayman(&["job", "run", "web.hcl"]).ok();
    let alloc = id(&cluster.await_allocs("web", "running", 1)[0]);
    let assert_all_started = |from| {
        assert_eq!(
            story(&cluster, if from == 0 { 4 } else { 6 }).iter().filter(|it| it.ends_with("starts")).count(),
            4
        );
        wait_until("the poststart task's end", || turns(&cluster, from).contains(&"-announce".to_owned()));
        assert_in_order(&turns(&cluster, from), &["-init +main +announce", "+proxy +main"]);
    };
    assert_all_started(0);
    let phrases = ["Task \"init\" (prestart) is \"dead\"", "Task \"proxy\" (prestart sidecar) is \"running\""];
    assert_says(&nomad(&cluster, &["alloc", "status", &alloc]), &phrases);

    nomad(&cluster, &["alloc", "signal", "-s", "hup", &alloc]);
    assert_eq!(sorted(story(&cluster, 2)), ["main hup", "proxy hup"]);
    let signalled = cluster.drayman(&["alloc", "signal", "-s", "SIGHUP", "-json", &alloc[..8], "main"]).json();
    assert_eq!((&signalled["tasks"], story(&cluster, 1)), (&json!(["main"]), vec!["main hup".to_owned()]));

    // Its policy allows no restart, and these do not count.
    nomad(&cluster, &["alloc", "restart", &alloc, "proxy"]);
    let proxy = &cluster.api().get(&format!("/v1/allocation/{alloc}"))["TaskStates"]["proxy"];
    assert_eq!((&proxy["State"], &proxy["Restarts"]), (&json!("running"), &json!(1)));
    assert_eq!(story(&cluster, 2), ["proxy stops", "proxy starts"]);
    assert_says(
        &cluster.drayman(&["why", &alloc]).ok(),
        &["task proxy was told to restart, because an operator asked"],
    );
    assert_says(&cluster.drayman(&["alloc", "restart", &alloc]).ok(), &["Task \"main\"", "Task \"proxy\""]);
    assert_eq!(sorted(story(&cluster, 4)), ["main starts", "main stops", "proxy starts", "proxy stops"]);
    let from = cluster.events().len();
    nomad(&cluster, &["alloc", "restart", "-all-tasks", &alloc]);
    assert_all_started(from);
    assert_says(&nomad(&cluster, &["alloc", "status", &alloc]), &["Restart Signaled", "Signaling"]);

    for (route, body, status, words) in [
        ("restart", json!({"TaskName": "init"}), 400, "task \"init\" is not running"),
        ("restart", json!({"TaskName": "mian"}), 400, "did you mean \"main\""),
        ("restart", json!({"TaskName": "main", "AllTasks": true}), 400, "exclude each other"),
        ("signal", json!({"Signal": "SIGNAL"}), 400, "such as SIGHUP"),
        ("signal", json!({}), 400, "such as SIGHUP"),
        ("signal", json!({"Signal": "HUP", "Task": "sweep"}), 400, "is not running"),
    ] {
        let answer = cluster.api().send("PUT", &format!("/v1/client/allocation/{alloc}/{route}"), &body.to_string());
        assert!(answer.status == status && answer.body.contains(words), "{body}: {answer:?}");
    }

    let from = cluster.events().len();
    cluster.drayman(&["job", "stop", "web"]).ok();
    assert_eq!(story(&cluster, 3), ["main stops", "proxy stops", "sweep starts"]);
    assert_in_order(&turns(&cluster, from), &["-main -proxy +sweep -sweep"]);
    assert_says(&cluster.drayman(&["alloc", "restart", &alloc]).stderr, &["has ended"]);
    assert_says(
        &cluster.drayman(&["log", "--job", "web"]).ok(),
        &["was asked to run all of its tasks again", "was sent SIGHUP"],
    );

    let work = format!("until grep -q shipper {}; do sleep 0.02; done", cluster.path("story").display());
    let tasks = [task(&cluster, "work", &work, "leader = true"), task(&cluster, "shipper", FOREVER, "")].concat();
    cluster.submit(&format!("job \"once\" {{\ntype = \"batch\"\ngroup \"once\" {{\n{tasks}}}\n}}"));
    let done = cluster.await_allocs("once", "complete", 1).remove(0);
    assert_eq!((&done["Ending"], story(&cluster, 3).pop()), (&json!("succeeded"), Some("shipper stops".to_owned())));
    assert_says(&nomad(&cluster, &["alloc", "status", &id(&done)]), &["Leader Task Dead"]);
}

#[test]
fn allocations_are_replaced_and_whole_jobs_restarted_one_at_a_time() {
    let cluster = cluster(1);
    cluster.submit(&witness(&cluster, "web", "service", "count = 2\nupdate { max_parallel = 0 }", SMALL));
    let first =
        || id(&cluster.await_allocs("web", "running", 2).into_iter().find(|it| it["Name"] == "web.main[0]").unwrap());
    let assert_started = |counts: [usize; 2]| {
        for (slot, count) in counts.into_iter().enumerate() {
            let pids = await_starts(&cluster, &format!("web.main[{slot}]"), count);
            assert_eq!(pids.iter().filter(|pid| is_alive(**pid)).collect::<Vec<_>>(), [&pids[count - 1]]);
        }
    };
    assert_started([1, 1]);

    let old = first();
    assert_says(&nomad(&cluster, &["alloc", "stop", &old]), &["finished with status \"complete\""]);
    assert_started([2, 1]);
    assert_says(&cluster.drayman(&["why", &old]).ok(), &["an anonymous operator asked for that"]);
    let stopped = cluster.drayman(&["alloc", "stop", "-json", "-no-shutdown-delay", &first()]).json();
    assert_eq!((&stopped["outcome"], &stopped["replacement"]), (&json!("replaced"), &json!(first())));
    assert_started([3, 1]);

    let restarts: [&dyn Fn(); 4] = [
        &|| {
            assert_says(
                &cluster.nomad(&["job", "restart", "-yes", "-on-error=fail", "web"]).ok(),
                &["Job restarted successfully"],
            )
        },
        &|| _ = cluster.nomad(&["job", "restart", "-yes", "-on-error=fail", "-reschedule", "web"]).ok(),
        &|| assert_says(&cluster.drayman(&["job", "restart", "-task=main", "web"]).ok(), &["Restarted 2 of 2"]),
        &|| _ = cluster.drayman(&["job", "restart", "-reschedule", "-batch-size=50%", "web"]).ok(),
    ];
    for (round, restart) in restarts.into_iter().enumerate() {
        cluster.await_allocs("web", "running", 2);
        let from = cluster.events().len();
        restart();
        assert_eq!(turns(&cluster, from), ["-main", "+main", "-main", "+main"], "round {round}");
        assert_started([4 + round, 2 + round]);
    }
    assert_says(&cluster.drayman(&["job", "restart", "-group=db", "web"]).stderr, &["has no group \"db\""]);

    cluster.submit(&witness(&cluster, "all", "system", "", SMALL));
    await_starts(&cluster, "all.main[0]", 1);
    cluster.drayman(&["alloc", "stop", &id(&cluster.await_allocs("all", "running", 1)[0])]).ok();
    await_starts(&cluster, "all.main[0]", 2);

    let node = id(&cluster.await_node("agent-1", "ready"));
    nomad(&cluster, &["node", "eligibility", "-disable", &node]);
    let waiting = cluster.drayman(&["alloc", "stop", &first()]);
    assert!(waiting.code == Some(2) && waiting.stderr.contains("fits nowhere"), "{waiting:?}");
    assert!(!starts(&cluster)["web.main[0]"].iter().any(|pid| is_alive(*pid)));

    let host = cluster.api().get(&format!("/v1/client/stats?node_id={node}"));
    let share = |name: &str| host["CPU"][0][name].as_f64().unwrap();
    assert!(host["CPU"][0]["CPU"] == "cpu0" && (share("Idle") + share("Total") - 100.0).abs() < 0.01, "{host}");
}
