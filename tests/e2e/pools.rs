//! Node pools, and what a namespace lets its jobs use.

use drayman_harness::{Cluster, shell_job};
use serde_json::json;

use crate::{
    api::pick,
    cluster,
    nomad_cli::{assert_says, nomad},
};

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[track_caller]
fn refusal(cluster: &Cluster, line: &str) -> String {
    let output = cluster.drayman(&words(line));
    assert_eq!(output.code, Some(1), "{line}: {output:?}");
    output.stderr
}

fn in_pool(id: &str, kind: &str, pool: &str) -> String {
    shell_job(id, kind, "exec sleep 600", "", "").replacen("{\n", &format!("{{\nnode_pool = {pool:?}\n"), 1)
}

#[test]
fn jobs_run_in_their_pools_and_a_pool_in_use_stays() {
    let mut cluster = cluster(1);
    cluster.write("train.hcl", in_pool("train", "service", "gpu"));
    assert_says(&refusal(&cluster, "job run train.hcl"), &["nonexistent node pool \"gpu\""]);
    let node = cluster.add_agent("agent-2", "client {\nnode_pool = \"gpu\"\n}");
    let (nomad, drayman) =
        (|line: &str| nomad(&cluster, &words(line)), |line: &str| cluster.drayman(&words(line)).ok());
    drayman("job run --detach train.hcl");
    cluster.submit(&in_pool("watch", "system", "all"));
    assert_eq!(cluster.await_allocs("train", "running", 1)[0]["NodeID"], node);
    cluster.await_allocs("watch", "running", 2);

    cluster.write("pool.hcl", "node_pool \"spare\" {\ndescription = \"For later\"\nmeta {\nowner = \"ada\"\n}\n}\n");
    nomad("node pool apply pool.hcl");
    let info = || cluster.drayman(&words("node pool info spare --json")).json();
    let as_nomad_wrote = info();
    cluster.write("pool.json", as_nomad_wrote.to_string());
    for file in ["pool.hcl", "pool.json"] {
        drayman("node pool apply spare --description Other --meta stale=1");
        assert_says(&drayman(&format!("node pool apply {file}")), &["\"spare\" updated"]);
        assert_eq!(pick(&info(), &["Description", "Meta"]), pick(&as_nomad_wrote, &["Description", "Meta"]));
    }
    cluster.write("bad.hcl", "node_pool \"bad\" {\ndescripton = \"\"\nscheduler_config { a = 1 }\n}\n");
    assert_says(&refusal(&cluster, "node pool apply bad.hcl"), &["did you mean \"description\"", "is not supported"]);
    assert_says(&refusal(&cluster, "node pool apply gone.hcl"), &["cannot read gone.hcl"]);
    drayman("node pool apply spare --meta tier=2");
    assert_says(&nomad("node pool info spa"), &["Description = For later", "owner = ada", "tier = 2"]);
    assert_says(&drayman("node pool info spare"), &["For later", "ada"]);
    for list in [&nomad as &dyn Fn(&str) -> String, &drayman] {
        assert_says(&list("node pool list"), &["all", "default", "gpu", "spare"]);
        let (nodes, jobs) = (list("node pool nodes gpu"), list("node pool jobs gpu"));
        assert!(nodes.contains("agent-2") && !nodes.contains("agent-1"), "{nodes}");
        assert!(jobs.contains("train") && !jobs.contains("watch"), "{jobs}");
        assert_says(&list("node pool nodes all"), &["agent-1", "agent-2"]);
    }
    let found = cluster.api().send("PUT", "/v1/search", r#"{"Prefix":"sp","Context":"node_pools"}"#).json();
    assert_eq!(found["Matches"]["node_pools"], json!(["spare"]));

    cluster.submit(&in_pool("later", "service", "spare"));
    for (line, reason) in [
        ("node pool delete gpu", "has nodes"),
        ("node pool delete spare", "has non-terminal jobs"),
        ("node pool delete default", "built in"),
        ("node pool apply all", "built in"),
        ("node pool apply a.b", "is not a name"),
        ("node pool nodes absent", "not found"),
    ] {
        assert_says(&refusal(&cluster, line), &[reason]);
    }
    let tuned = r#"{"Name":"x","SchedulerConfiguration":{"SchedulerAlgorithm":"spread"}}"#;
    assert_says(
        &cluster.api().send("PUT", "/v1/node/pools", tuned).body,
        &["\"SchedulerConfiguration\" is not supported"],
    );
    drayman("job stop later");
    nomad("node pool delete spare");
    assert_says(&refusal(&cluster, "node pool delete spare"), &["not found"]);
}

#[test]
fn a_namespace_refuses_the_drivers_that_it_does_not_allow() {
    let cluster = cluster(0);
    cluster.write("web.hcl", shell_job("web", "service", "true", "", ""));
    cluster.write("qa.hcl", "name = \"qa\"\ncapabilities {\ndisabled_task_drivers = [\"raw_exec\"]\n}\n");
    nomad(&cluster, &words("namespace apply qa.hcl"));
    let run = "job run --detach --namespace qa web.hcl";
    for change in ["--description kept", "--disabled-drivers= --enabled-drivers docker,exec"] {
        cluster.drayman(&words(&format!("namespace apply qa {change}"))).ok();
        assert_says(&refusal(&cluster, run), &["task driver \"raw_exec\" is not allowed in namespace \"qa\""]);
    }
    assert_says(&nomad(&cluster, &words("namespace status qa")), &["docker,exec"]);
    cluster.drayman(&words("namespace apply qa --enabled-drivers raw_exec")).ok();
    cluster.drayman(&words(run)).ok();
}
