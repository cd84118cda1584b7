//! The agent's own start-up and identity.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::Path,
    process::Command,
};

use drayman_harness::wait_until;

use super::*;

const NOBODY: u32 = 65_534;

/// Starts `AGENT` as the cluster would, for a test to adjust.
pub fn agent_command(cluster: &Cluster, program: impl AsRef<Path>) -> Command {
    let (nats, own) = (cluster.nats_url(), format!("{AGENT}.hcl"));
    cluster.command(program, &["agent", "--nats", &nats, "--config", "base.hcl", "--config", &own])
}

/// The same from the copy `drayman`, with the user that it will run as.
fn without_root(cluster: &Cluster) -> (Command, u32) {
    // The build directory may be closed to other users. `cp` keeps a descriptor that is open for writing out of this
    // process, where another test's child could inherit it and make the file busy.
    cluster.begin(cluster.command("cp", &[crate::DRAYMAN, "drayman"])).wait().ok();
    let mut command = agent_command(cluster, cluster.path("drayman"));
    let mut user = rustix::process::geteuid().as_raw();
    if user == 0 {
        user = NOBODY;
        fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o777)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    (command, user)
}

#[test]
fn raw_exec_is_off_unless_it_is_enabled() {
    let cluster = cluster(0);
    cluster.configure_agent(AGENT, "");
    cluster.write("base.hcl", "plugin \"docker\" {\nconfig { enabled = false }\n}");
    let agent = cluster.spawn(AGENT, without_root(&cluster).0);
    let id = cluster.await_node(AGENT, "ready")["ID"].as_str().unwrap().to_owned();
    let attributes = &cluster.api().get(&format!("/v1/node/{id}"))["Attributes"];
    assert!(attributes["driver.raw_exec"].is_null() && attributes["kernel.name"] == "linux", "{attributes}");
    assert!(agent.stderr().contains("no driver is enabled"));

    run_once(&cluster, "batch", "true", "");
    wait_until("the job to be blocked", || {
        cluster.api().list("/v1/job/job/evaluations").iter().any(|eval| eval["Status"] == "blocked")
    });
    assert_eq!(cluster.api().list("/v1/allocations"), [] as [Value; 0]);
}

#[test]
fn a_data_directory_is_required_and_serves_one_agent() {
    let cluster = cluster(1);
    let second = cluster.begin(agent_command(&cluster, crate::DRAYMAN)).wait();
    assert!(second.code == Some(1) && second.stderr.contains("another agent is using"), "{second:?}");
    let homeless = cluster.drayman(&["agent", "--nats", &cluster.nats_url(), "--config", "base.hcl"]);
    assert!(homeless.code == Some(1) && homeless.stderr.contains("data_dir"), "{homeless:?}");
}

#[test]
fn an_agent_runs_tasks_without_root_and_after_its_binary_is_deleted() {
    let cluster = cluster(0);
    cluster.configure_agent(AGENT, "");
    let (command, user) = without_root(&cluster);
    let agent = cluster.spawn(AGENT, command);
    cluster.await_node(AGENT, "ready");
    fs::remove_file(cluster.path("drayman")).unwrap();

    run_once(&cluster, "batch", "id -u", "");
    assert_eq!(output(&cluster, &await_alloc(&cluster, "complete"), "stdout"), format!("{user}\n"));
    assert!(agent.stderr().contains("not running as root"));
}
