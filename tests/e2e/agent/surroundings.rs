//! What a task finds around it, and what can be seen of it from outside.

use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt};

use drayman_harness::wait_until;

use super::*;

#[test]
fn a_task_gets_its_variables_ports_and_directories_but_no_token() {
    let cluster = cluster(0);
    cluster.configure_agent(AGENT, "client { meta { rack = \"r7\" } }");
    let mut agent = super::node::agent_command(&cluster, crate::DRAYMAN);
    agent.envs([("NOMAD_TOKEN", "secret"), ("DRAYMAN_TOKEN", "secret"), ("FROM_HOST", "kept")]);
    let _agent = cluster.spawn(AGENT, agent);
    let script = "for mine in x; do echo SCRIPT=${mine}:${meta.rack}:${NOMAD_ALLOC_INDEX}; done; env";
    let group = "network {\nport \"http\" { static = 8080 }\n}\nmeta { owner = \"${node.unique.name}\" }";
    cluster.submit(&shell_job(
        "job",
        "batch",
        script,
        group,
        "env { WHERE = \"${attr.kernel.name} ${NOMAD_ADDR_http}\" }",
    ));
    let alloc = await_alloc(&cluster, "complete");

    let (printed, directory) = (output(&cluster, &alloc, "stdout"), alloc_dir(&cluster, &alloc));
    let variables: BTreeMap<_, _> = printed.lines().filter_map(|line| line.split_once('=')).collect();
    let path = |name| directory.join(name).display().to_string();
    let expected = [
        ("SCRIPT", "x:r7:0"),
        ("WHERE", "linux 127.0.0.1:8080"),
        ("FROM_HOST", "kept"),
        ("NOMAD_ALLOC_ID", &alloc),
        ("NOMAD_ALLOC_NAME", "job.main[0]"),
        ("NOMAD_META_OWNER", AGENT),
        ("NOMAD_PORT_http", "8080"),
        ("NOMAD_MEMORY_LIMIT", "300"),
        ("NOMAD_ALLOC_DIR", &path("alloc")),
        ("NOMAD_TASK_DIR", &path("main/local")),
        ("PWD", &path("main")),
    ];
    expected.into_iter().for_each(|(name, value)| assert_eq!(variables.get(name), Some(&value), "{name}"));
    assert!(!variables.contains_key("NOMAD_TOKEN") && !variables.contains_key("DRAYMAN_TOKEN"));
    assert!(["alloc/data", "alloc/tmp", "main/local", "main/tmp"].iter().all(|name| directory.join(name).is_dir()));
    for private in [directory.join("main/secrets"), cluster.path(AGENT).join("agent/state.redb")] {
        assert_eq!(fs::metadata(&private).unwrap().permissions().mode() & 0o077, 0, "{private:?}");
    }
}

#[test]
fn a_task_inherits_no_descriptor_and_no_signal_state() {
    let cluster = cluster(0);
    cluster.configure_agent(AGENT, "");
    let agent = super::node::agent_command(&cluster, crate::DRAYMAN);
    let mut untidy = cluster.command("sh", &["-c", "trap '' QUIT; exec \"$@\" 9</dev/null", "sh", crate::DRAYMAN]);
    untidy.args(agent.get_args());
    let _agent = cluster.spawn(AGENT, untidy);
    run_once(&cluster, "service", "echo $$ > $TMPDIR/pid; exec sleep 600", "");
    let pid = await_pids(&cluster, "pid", 1)[0];
    wait_until("only the standard descriptors in a sleeping task", || {
        let asleep = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains("(sleep) S");
        asleep && fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() == 3
    });
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    assert!(status.contains("SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000"), "{status}");
}

#[test]
fn logs_rotate_and_are_read_as_one() {
    let cluster = cluster(1);
    run_once(&cluster, "batch", "seq 1 500000; echo oops >&2", "logs {\nmax_files = 2\nmax_file_size = 1\n}");
    let alloc = await_alloc(&cluster, "complete");
    let files = fs::read_dir(alloc_dir(&cluster, &alloc).join("alloc/logs")).unwrap();
    let mut names: Vec<_> = files.map(|file| file.unwrap().file_name()).collect();
    names.sort();
    assert_eq!(names, ["main.stderr.0", "main.stdout.2", "main.stdout.3"]);
    let written: String = (1..=500_000).map(|number| format!("{number}\n")).collect();
    assert!(output(&cluster, &alloc, "stdout") == written[2 << 20..]);
    assert_eq!(output(&cluster, &alloc, "stderr"), "oops\n");
}

#[test]
fn a_follower_gets_output_as_it_comes_and_ends_with_the_task() {
    let cluster = cluster(1);
    run_once(&cluster, "batch", &format!("echo first; {AWAIT_GO}; echo second"), "");
    let follower = cluster.begin(cluster.drayman_command(&["alloc", "logs", "-f", &await_alloc(&cluster, "running")]));
    wait_until("the first line", || follower.stdout() == "first\n");
    cluster.write("go", "");
    assert_eq!(follower.wait().ok(), "first\nsecond\n");
}

#[test]
fn usage_covers_the_whole_process_tree() {
    let cluster = cluster(1);
    run_once(&cluster, "service", "(setsid sh -c 'while :; do :; done' &); exec sleep 600", "");
    let alloc = await_alloc(&cluster, "running");
    wait_until("the orphan's CPU time to be counted", || {
        let usage =
            &cluster.api().get(&format!("/v1/client/allocation/{alloc}/stats"))["Tasks"]["main"]["ResourceUsage"];
        usage["CpuStats"]["TotalTicks"].as_f64() > Some(0.0) && usage["MemoryStats"]["RSS"].as_u64() > Some(0)
    });
    let node = cluster.await_node(AGENT, "ready");
    let host = cluster.api().get(&format!("/v1/client/stats?node_id={}", node["ID"].as_str().unwrap()));
    assert!(host["Memory"]["Total"].as_u64() > host["Memory"]["Available"].as_u64(), "{host}");
}
