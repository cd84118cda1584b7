//! `drayman why`, on clusters where things really happen.

use drayman_harness::{Cluster, needs_root, shell_job, wait_for, wait_until};

use crate::{
    DRAYMAN,
    cli::{assert_exits, assert_has, drayman},
    cluster,
};

/// Also shows it, for whoever runs with `--nocapture`.
#[track_caller]
fn why(cluster: &Cluster, subject: &str) -> String {
    let told = drayman(cluster, &format!("why {subject}")).ok();
    println!("$ drayman why {subject}\n{told}");
    told
}

fn short_id(cluster: &Cluster, job: &str, status: &str) -> String {
    cluster.await_allocs(job, status, 1)[0]["ID"].as_str().unwrap()[..8].to_owned()
}

fn running_on(cluster: &Cluster, job: &str, node: &str) -> String {
    wait_for("the replacement to run", || {
        let allocs = cluster.api().list(&format!("/v1/job/{job}/allocations"));
        let there = allocs.iter().find(|alloc| alloc["NodeName"] == node && alloc["ClientStatus"] == "running")?;
        Some(there["ID"].as_str()?[..8].to_owned())
    })
}

#[test]
fn a_replacement_is_traced_to_the_inode_pressure_that_evicted_its_forerunner_even_after_gc() {
    if !needs_root() {
        return;
    }
    let mut cluster = Cluster::new(DRAYMAN, "server { heartbeat_grace = \"5m\" }").with_agents(0);
    cluster.tmpfs("agent-3", 100, 3000);
    let policy = "hard = { \"nodefs.inodesFree\" = \"600\" }\ninterval = \"100ms\"";
    cluster.add_agent("agent-3", &format!("client {{\neviction {{\n{policy}\n}}\n}}"));
    cluster.submit(&shell_job("report", "batch", "touch $(seq 20)", "", ""));
    cluster.await_allocs("report", "complete", 1);
    let script = "if mkdir $TMPDIR/once; then until [ -e $TMPDIR/go ]; do sleep 0.02; done; touch $(seq 2500); fi";
    cluster.submit(&shell_job("thumbs", "service", &format!("{script}; exec sleep 600"), "", ""));
    let old = short_id(&cluster, "thumbs", "running");
    cluster.add_agent("agent-4", "");
    cluster.write("go", "");
    let new = running_on(&cluster, "thumbs", "agent-4");

    let evicted = "was evicted for inode pressure on agent-3, where clean-up freed too little.";
    let chain = format!("is running on agent-4. It replaced {old}, which {evicted}");
    let steps = ["submitted by an anonymous operator", "came under inode pressure", "which is too little"];
    for subject in ["thumbs", &new] {
        let told = why(&cluster, subject);
        assert_has(told.lines().next().unwrap(), &[&chain]);
        assert!(steps.map(|step| told.find(step).unwrap()).is_sorted());
    }
    assert_has(&why(&cluster, "agent-3"), &["Node agent-3 is under inode pressure", &format!("Allocation {old}")]);
    println!("$ drayman audit\n{}", drayman(&cluster, "audit").ok());

    drayman(&cluster, "system gc").ok();
    assert_exits(&drayman(&cluster, &format!("alloc status {old}")), 1, &[]);
    assert_has(&why(&cluster, &new), &[&chain]);
    assert_has(&why(&cluster, &old), &[evicted, &format!("Its replacement is {new} on agent-4"), "was collected"]);
    assert_has(&why(&cluster, "report"), &["Job report has ended", "finished its work on agent-3", "was collected"]);
}

#[test]
fn a_drain_is_told_with_who_asked_and_why_and_so_is_the_moment_before() {
    let mut cluster = cluster(1);
    cluster.submit(&shell_job("web", "service", "exec sleep 600", "", ""));
    let old = short_id(&cluster, "web", "running");
    let before = cluster.events().last().unwrap()["index"].clone();
    cluster.add_agent("agent-2", "");
    cluster.drayman(&["node", "drain", "-enable", "-m", "new\nkernel \u{1b}[2J\u{202e}", "agent-1"]).ok();
    running_on(&cluster, "web", "agent-2");

    let drained = r#"was drained by an anonymous operator ("new\nkernel \u{1b}[2J\u{202e}")"#;
    let told = why(&cluster, "web");
    assert_has(&told, &[&format!("It replaced {old}, which was stopped on agent-1, because agent-1 {drained}")]);
    assert!(!told.contains(['\u{1b}', '\u{202e}']));
    assert_has(&why(&cluster, "agent-1"), &["is ineligible for new work", drained, "that drain is complete"]);

    let then = why(&cluster, &format!("web --at {before}"));
    assert_has(&then, &[&format!("after event {before},"), "is running on agent-1"]);
    assert!(!then.contains("drain"));
    assert_exits(&drayman(&cluster, &format!("why agent-2 --at {before}")), 1, &["no trace of node agent-2"]);

    let answer = drayman(&cluster, "why --json web").json();
    assert_eq!(answer["steps"], cluster.api().get("/v1/drayman/why?subject=web")["steps"]);
    let step = answer["steps"].as_array().unwrap().iter().find(|step| step["type"] == "NodeDrainStarted").unwrap();
    let event = &cluster.events_of_type("NodeDrainStarted")[0];
    assert_eq!(["index", "time", "actor"].map(|key| &step[key]), ["index", "time", "actor"].map(|key| &event[key]));
    assert_eq!(step["about"]["node"], event["node"]);
}

#[test]
fn work_on_a_dead_node_is_lost_and_then_the_late_truth_is_told() {
    let liveness = "server {\nmin_heartbeat_ttl = \"500ms\"\nheartbeat_grace = \"3s\"\n}";
    let mut cluster = Cluster::new(DRAYMAN, liveness).with_agents(1);
    cluster.submit(&shell_job("web", "service", "exec sleep 600", "", ""));
    let old = short_id(&cluster, "web", "running");
    cluster.add_agent("agent-2", "");
    cluster.kill("agent-1");
    running_on(&cluster, "web", "agent-2");
    assert_has(&why(&cluster, "web"), &[&format!("It replaced {old}, which was lost when agent-1 went down (")]);
    assert_has(&why(&cluster, "agent-1"), &["Node agent-1 is down:", "has not reported the end of 1 allocation"]);

    cluster.start("agent-1");
    wait_until("its end", || !cluster.events_of_type("AllocEnded").is_empty());
    assert_has(&why(&cluster, &old), &["was lost when", "agent-1 later reported that it had stopped"]);
}

#[test]
fn waiting_work_names_the_nodes_that_each_constraint_or_resource_rules_out() {
    let mut cluster = cluster(0);
    for (node, rack) in [("agent-1", "r7"), ("agent-2", "r3"), ("agent-3", "r7")] {
        cluster.add_agent(node, &format!("client {{\nmeta {{ rack = {rack:?} }}\n}}"));
    }
    drayman(&cluster, "node eligibility -disable agent-3").ok();
    let group = "count = 2\nconstraint {\nattribute = \"${meta.rack}\"\nvalue = \"r7\"\n}";
    cluster.submit(&shell_job("db", "service", "exec sleep 600", group, "resources { memory = 5000 }"));
    cluster.await_allocs("db", "running", 1);
    let reasons = [
        "1 allocation of group main waits for a node",
        "The constraint ${meta.rack} = r7 rules out agent-2 (has r3).",
        "Lack of memory (it needs 5000 MB) rules out agent-1 (3192 MB free).",
        "Being ineligible rules out agent-3.",
    ];
    assert_has(&why(&cluster, "db"), &reasons);

    // The recorded counts are now stale, and nobody is there to correct them.
    cluster.kill("scheduler");
    drayman(&cluster, "node eligibility -enable agent-3").ok();
    assert_has(&why(&cluster, "db"), &["It would fit on agent-3, but the scheduler has yet to act."]);
}

#[test]
fn a_crash_is_told_with_its_exit_and_a_doubtful_name_with_its_choices() {
    let cluster = cluster(2);
    let group = "restart {\nattempts = 1\ndelay = \"10ms\"\nmode = \"fail\"\n}\nreschedule { attempts = 0 }";
    cluster.submit(&shell_job("agent-1", "batch", "exit 3", group, ""));
    wait_until("the last word", || !cluster.events_of_type("AllocRescheduleDenied").is_empty());
    let crash = ["task main ended with exit code 3, after 1 restart.", "It will not be replaced"];
    assert_has(&why(&cluster, "job:agent-1"), &crash);
    assert_has(&why(&cluster, "node:agent-1"), &["Node agent-1 is ready"]);

    assert_exits(&drayman(&cluster, "why agent-1"), 1, &["could mean several", "job:agent-1", "(node agent-1,"]);
    assert_exits(&drayman(&cluster, "why nothing"), 1, &["knows no job, allocation or node", "\"nothing\""]);
    assert_exits(&drayman(&cluster, "why agent-2 --at 99999"), 1, &["beyond the end of the log"]);
    assert_eq!(cluster.api().send("GET", "/v1/drayman/why?subject=nothing", "").status, 404);
}

#[test]
fn a_job_that_a_restored_backup_lacks_is_told_as_a_stand_in_even_after_expiry() {
    let cluster = cluster(1);
    drayman(&cluster, "log export early.export").ok();
    cluster.submit(&shell_job("late", "service", "exec sleep 600", "", ""));
    cluster.await_allocs("late", "running", 1);
    drayman(&cluster, "log restore early.export --replace").ok();
    wait_until("the agent's work to be listed", || {
        cluster.api().try_get("/v1/job/late").is_some_and(|job| job["StatusDescription"] != "")
    });
    assert_has(&drayman(&cluster, "job status late").ok(), &["the log had lost it"]);
    let story = ["Job late is a stand-in.", "It was reported by its node", "restored from a backup"];
    assert_has(&why(&cluster, "late"), &story);

    cluster.await_health("gc", "active");
    let audit = drayman(&cluster, "audit --json").ok();
    assert_has(&audit, &["NodeJoined", "LogRestored"]);
    drayman(&cluster, "log compact --retention 0s").ok();
    drayman(&cluster, "log export expired.export").ok();
    wait_until("the gateway to see the expiry", || why(&cluster, "late").contains("expired history"));
    for source in ["", " --file expired.export"] {
        assert_has(&why(&cluster, &format!("late{source}")), &story);
        assert_eq!(drayman(&cluster, &format!("audit --json{source}")).ok(), audit);
    }
}

#[test]
fn a_burst_of_questions_is_answered_in_turn() {
    let cluster = cluster(1);
    let api = cluster.api();
    std::thread::scope(|scope| {
        for _ in 0..32 {
            scope.spawn(|| assert_eq!(api.send("GET", "/v1/drayman/why?subject=agent-1", "").status, 200));
        }
    });
}
