//! What outlasts a task: host volumes, and sticky and migrating disks. Also whose files they are.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use drayman_harness::{Cluster, Signal, needs_root, shell_job, wait_for, wait_until};
use serde_json::Value;

use crate::exec::{AGENT, NO_RETRY, Task, cluster};

/// A directory that anybody may write to, and the agent's configuration for it.
pub fn offer(cluster: &Cluster, name: &str, read_only: bool) -> String {
    let path = cluster.path(name);
    fs::create_dir(&path).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o777))).unwrap();
    cluster.write(&format!("{name}/name"), format!("{name}\n"));
    format!("client {{\nhost_volume {name:?} {{\npath = {path:?}\nread_only = {read_only}\n}}\n}}\n")
}

pub fn volume(name: &str, rest: &str) -> String {
    format!("volume {name:?} {{\ntype = \"host\"\nsource = {name:?}\n{rest}\n}}\n")
}

pub fn mount(name: &str, destination: &str) -> String {
    format!("volume_mount {{\nvolume = {name:?}\ndestination = {destination:?}\n}}\n")
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn a_task_goes_where_its_host_volumes_are_and_sees_them_as_its_user() {
    if !needs_root() {
        return;
    }
    let mut cluster = cluster(0);
    let config = offer(&cluster, "data", false) + &offer(&cluster, "certs", true) + &offer(&cluster, "own[1]", false);
    let node = cluster.add_agent(AGENT, &config);
    let config = offer(&cluster, "own[0]", false);
    cluster.add_agent("agent-2", &config);
    assert!(
        cluster.nomad(&["node", "status", "-verbose", &node]).ok().contains(cluster.path("certs").to_str().unwrap())
    );
    assert!(cluster.drayman(&["node", "status", &node]).ok().contains("read-only"));

    let group = volume("data", "") + &volume("certs", "read_only = true") + NO_RETRY;
    let task = mount("data", "/srv/${NOMAD_TASK_NAME}") + &mount("certs", "/srv/main/certs") + "user = \"daemon\"";
    let script =
        "cd /srv/main; cat name certs/name; touch made; touch certs/made 2>&1 | grep -o Read-only; id -un; echo $USER";
    let both = Task::submit(&cluster, "both", "exec", script, &group, &task);
    assert_eq!(both.output(&cluster), "data\ncerts\nRead-only\ndaemon\ndaemon\n");
    assert_eq!(fs::metadata(cluster.path("data/made")).unwrap().uid(), 1);

    let group = volume("own", "per_alloc = true") + "count = 3";
    let job = shell_job("own", "batch", "echo $NOMAD_ALLOC_INDEX > /own/index", &group, &mount("own", "/own"));
    cluster.write("own.hcl", job.replace("raw_exec", "exec"));
    cluster.nomad(&["job", "run", "-detach", "own.hcl"]).ok();
    cluster.await_allocs("own", "complete", 2);
    assert_eq!([cluster.read("own[0]/index"), cluster.read("own[1]/index")], ["0\n", "1\n"]);
    cluster.submit(&shell_job("writer", "batch", "true", &volume("certs", ""), ""));
    for (job, words) in [("own", "missing host volume own[2]"), ("writer", "host volume certs is read-only")] {
        wait_until(words, || cluster.nomad(&["job", "status", job]).ok().contains(words));
    }

    // On the host itself, a user has to get to its directories.
    fs::set_permissions(cluster.path(""), Permissions::from_mode(0o711)).unwrap();
    let here = volume("data", "") + NO_RETRY;
    let script = "id -un; touch $NOMAD_TASK_DIR/a $NOMAD_SECRETS_DIR/b $NOMAD_ALLOC_DIR/data/c";
    let raw = Task::submit(&cluster, "raw", "raw_exec", script, &here, "user = \"1\"");
    assert_eq!(raw.output(&cluster), "daemon\n");
    for (job, user, words) in [("root", "0", "`user.denylist`"), ("ghost", "no-such-user", "has no user")] {
        let task = Task::submit(&cluster, job, "exec", "true", &here, &format!("user = {user:?}"));
        cluster.await_allocs(job, "failed", 1);
        assert!(cluster.drayman(&["alloc", "status", &task.alloc]).ok().contains(words));
    }
}

/// hashicorp/nomad#18034
#[test]
fn a_disk_passes_to_its_successor_here_or_on_another_node_and_the_old_logs_stay() {
    let mut cluster = cluster(0);
    let config =
        "leave_on_interrupt = true\nclient {\ngc_interval = \"50ms\"\ndrain_on_shutdown { deadline = \"1m\" }\n}";
    let nodes = ["agent-1", "agent-2"].map(|name| cluster.add_agent(name, config));
    let script = "cd local; [ -e big ] || { seq 200000 > big; chmod 640 big; ln -s /nowhere link; mkdir -p a/empty; }
        echo $RUN >> runs; trap 'echo bye >> ../../alloc/data/log; exit' INT
        echo $(cat runs ../../alloc/data/log) $(tail -1 big) $(stat -c %a big) $(readlink link) a/*
        while :; do sleep 0.05; done";
    let run = |number: u32| {
        let group = "ephemeral_disk { migrate = true }\nupdate { max_parallel = 0 }";
        cluster.write("job.hcl", shell_job("keeper", "service", script, group, &format!("env {{ RUN = {number} }}")));
        cluster.nomad(&["job", "run", "-detach", "job.hcl"]).ok();
    };
    let logs = |alloc: &Value| cluster.nomad(&["alloc", "logs", text(&alloc["ID"])]).stdout;
    let next = |earlier: usize, said: &str| {
        cluster.await_allocs("keeper", "complete", earlier);
        let alloc = cluster.await_allocs("keeper", "running", 1).remove(0);
        let line = wait_for("its first line", || Some(logs(&alloc)).filter(|line| line.ends_with('\n')));
        assert_eq!(line, format!("{said} 200000 640 /nowhere a/empty\n"));
        alloc
    };
    run(1);
    let first = next(0, "1");
    // Left to itself, the scheduler would choose the fuller node.
    let (home, other) = (text(&first["NodeID"]), nodes.iter().find(|node| first["NodeID"] != **node).unwrap());
    let there = format!("constraint {{\nattribute = \"${{node.unique.id}}\"\nvalue = {other:?}\n}}");
    cluster.submit(&shell_job("ballast", "service", "exec sleep 600", &there, "resources { memory = 2000 }"));
    cluster.await_allocs("ballast", "running", 1);
    run(2);
    assert_eq!(next(1, "1 2 bye")["NodeID"], home);
    cluster.drayman(&["node", "drain", "--enable", "--detach", "--start-first", home]).ok();
    assert_eq!(next(2, "1 2 2 bye bye")["NodeID"], **other);

    assert!(logs(&first).starts_with("1 200000") && cluster.events_of_type("NodeTidied").is_empty());
    let removal = cluster.api().send("GET", &format!("/v1/client/allocation/{}/gc", text(&first["ID"])), "");
    assert_eq!(removal.status, 200, "{}", removal.body);
    let tidied = wait_for("the record", || cluster.events_of_type("NodeTidied").pop()).to_string();
    assert!(tidied.contains("requested") && tidied.contains(text(&first["ID"])), "{tidied}");

    // An agent that shuts down stays until the disk has gone.
    cluster.drayman(&["node", "eligibility", "--enable", home]).ok();
    let leaver = if *other == nodes[0] { "agent-1" } else { "agent-2" };
    cluster.process(leaver).signal(Signal::INT);
    assert_eq!(next(3, "1 2 2 2 bye bye bye")["NodeID"], home);
    assert_eq!(cluster.await_exit(leaver).code, Some(0));
}

#[test]
fn a_disk_reaches_the_successor_of_one_that_was_replaced_before_it_took_it() {
    let mut cluster = cluster(0);
    let nodes = ["agent-1", "agent-2"].map(|name| cluster.add_agent(name, ""));
    let run = |cluster: &Cluster, number: usize, node: usize| {
        let script = "echo $RUN >> local/runs; echo $(cat local/runs); exec sleep 600";
        let there = format!("constraint {{\nattribute = \"${{node.unique.id}}\"\nvalue = {:?}\n}}", nodes[node]);
        let group = format!("ephemeral_disk {{ migrate = true }}\n{there}");
        cluster.submit(&shell_job("keeper", "service", script, &group, &format!("env {{ RUN = {number} }}")));
    };
    let placed = |cluster: &Cluster, number: usize| {
        let alloc = || Some(text(&cluster.events_of_type("AllocPlaced").get(number)?["alloc"]).to_owned());
        wait_for("its placement", alloc)
    };
    let said = |cluster: &Cluster, number| {
        let alloc = placed(cluster, number);
        wait_for("its line", || {
            Some(cluster.drayman(&["alloc", "logs", &alloc]).stdout).filter(|it| it.ends_with('\n'))
        })
    };
    run(&cluster, 0, 0);
    assert_eq!(said(&cluster, 0), "0\n");
    // The successor is first on the disk's own node, and then on the other.
    for (number, heir, expected) in [(1, 0, "0 2\n"), (3, 1, "0 2 4\n")] {
        cluster.kill("agent-2");
        run(&cluster, number, 1);
        let skipped = placed(&cluster, number);
        run(&cluster, number + 1, heir);
        wait_until("its stop", || {
            cluster.events_of_type("AllocStopRequested").iter().any(|it| it["alloc"] == *skipped)
        });
        cluster.start("agent-2");
        assert_eq!(said(&cluster, number + 1), expected);
    }
}

#[test]
fn a_disk_that_was_evicted_for_its_size_is_not_passed_on() {
    let mut cluster = cluster(0);
    cluster.add_agent(AGENT, "client {\neviction {\nenforce_ephemeral_disk = true\n}\n}");
    let script = format!(
        "ls local; mkdir {:?} && head -c 11M /dev/zero > local/big; echo up; exec sleep 600",
        cluster.path("once")
    );
    cluster.submit(&shell_job(
        "hog",
        "service",
        &script,
        "ephemeral_disk {\nsticky = true\nsize = 10\n}",
        "logs {\nmax_files = 1\nmax_file_size = 1\n}",
    ));
    let heir =
        wait_for("its successor", || Some(text(&cluster.events_of_type("AllocPlaced").get(1)?["alloc"]).to_owned()));
    let said = wait_for("its words", || {
        Some(cluster.nomad(&["alloc", "logs", &heir]).stdout).filter(|it| it.ends_with("up\n"))
    });
    assert_eq!(said, "up\n");
    let is_told = |event: &Value| text(&event["message"]).contains("was evicted for outgrowing its `size` of 10 MB");
    wait_until("the reason", || cluster.events_of_type("TaskPreparing").iter().any(is_told));
}
