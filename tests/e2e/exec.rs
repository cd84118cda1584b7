//! The `exec` driver. Its tasks cannot see the test's folder, so they speak through their logs and their own files.

use std::{
    fs,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
};

use drayman_harness::{Cluster, Process, Signal, is_alive, needs_root, shell_job, signal, wait_for, wait_until};
use serde_json::{Value, json};

pub const AGENT: &str = "agent-1";
pub const NOBODY: u32 = 65_534;
pub const NO_RETRY: &str = "restart { attempts = 0 }\nreschedule {\nattempts = 0\nunlimited = false\n}";
/// Waits for [`Task::go`].
pub const AWAIT_GO: &str = "until [ -e local/go ]; do sleep 0.02; done";

/// An agent that a test keeps down for a while is not declared dead.
pub fn cluster(agents: usize) -> Cluster {
    Cluster::new(crate::DRAYMAN, "server { heartbeat_grace = \"5m\" }").with_agents(agents)
}

/// The one task of a job's one allocation.
pub struct Task {
    job: String,
    pub alloc: String,
    pub alloc_dir: PathBuf,
}

impl Task {
    #[track_caller]
    pub fn submit(cluster: &Cluster, job: &str, driver: &str, script: &str, group: &str, task: &str) -> Self {
        cluster.submit(&shell_job(job, "batch", script, group, task).replace("\"raw_exec\"", &format!("{driver:?}")));
        Self::of(cluster, job)
    }

    #[track_caller]
    pub fn of(cluster: &Cluster, job: &str) -> Self {
        let placed = || cluster.api().list(&format!("/v1/job/{job}/allocations")).pop();
        let alloc = wait_for("an allocation", placed)["ID"].as_str().unwrap().to_owned();
        Self { job: job.to_owned(), alloc_dir: cluster.path(AGENT).join("alloc").join(&alloc), alloc }
    }

    fn log(&self, stream: &str) -> String {
        fs::read_to_string(self.alloc_dir.join(format!("alloc/logs/main.{stream}.0"))).unwrap_or_default()
    }

    #[track_caller]
    pub fn await_said(&self, words: &str) {
        wait_until(&format!("the task to say {words:?}"), || self.log("stdout").contains(words));
    }

    pub fn go(&self) {
        fs::write(self.alloc_dir.join("main/local/go"), "").unwrap();
    }

    fn events(&self, cluster: &Cluster, kind: &str) -> Vec<Value> {
        cluster.events_of_type(kind).into_iter().filter(|event| event["alloc"] == *self.alloc).collect()
    }

    /// How its last run ended, once the allocation has.
    #[track_caller]
    pub fn exit(&self, cluster: &Cluster) -> Value {
        wait_until(&format!("{} to end", self.job), || !self.events(cluster, "AllocEnded").is_empty());
        let last = self.events(cluster, "TaskExited").pop();
        last.unwrap_or_else(|| panic!("{:?}", self.events(cluster, "TaskStartFailed")))["exit"].clone()
    }

    /// What it printed, once it has succeeded.
    #[track_caller]
    pub fn output(&self, cluster: &Cluster) -> String {
        assert_eq!(self.exit(cluster), json!({"code": 0}), "{}{}", self.log("stdout"), self.log("stderr"));
        self.log("stdout")
    }

    pub fn stop(&self, cluster: &Cluster) {
        cluster.api().send("DELETE", &format!("/v1/job/{}", self.job), "").json();
    }

    pub fn supervisor(&self, cluster: &Cluster) -> u32 {
        let journal = cluster.read(&format!("{AGENT}/agent/runs/{}.main.1", self.alloc));
        let first: Value = serde_json::from_str(journal.lines().next().unwrap()).unwrap();
        first["supervisor"]["pid"].as_u64().unwrap() as u32
    }

    /// By their IDs on the host.
    pub fn processes(&self, cluster: &Cluster) -> Vec<u32> {
        let is_its =
            |pid: &u32| fs::read_to_string(format!("/proc/{pid}/environ")).is_ok_and(|all| all.contains(&self.alloc));
        cluster.processes().into_iter().filter(is_its).collect()
    }
}

#[track_caller]
fn run(cluster: &Cluster, job: &str, script: &str) -> Task {
    Task::submit(cluster, job, "exec", script, NO_RETRY, "")
}

/// Starts `AGENT` through `shell`, with a script that ends by running it.
#[track_caller]
pub fn start_agent_after(cluster: &Cluster, shell: &[&str], script: &str) -> Process {
    let (script, nats, own) = (format!("set -e; {script} \"$@\""), cluster.nats_url(), format!("{AGENT}.hcl"));
    let mut command = cluster.command(shell[0], &shell[1..]);
    command.args([
        "-c",
        &script,
        "sh",
        crate::DRAYMAN,
        "agent",
        "--nats",
        &nats,
        "--config",
        "base.hcl",
        "--config",
        &own,
    ]);
    let agent = cluster.spawn(AGENT, command);
    cluster.await_node(AGENT, "ready");
    agent
}

/// What the script mounts is seen by the agent alone.
const IN_OWN_MOUNTS: &[&str] = &["unshare", "--mount", "--propagation", "private", "sh"];

#[track_caller]
pub fn node(cluster: &Cluster) -> Value {
    cluster.api().get(&format!("/v1/node/{}", cluster.await_node(AGENT, "ready")["ID"].as_str().unwrap()))
}

#[test]
fn a_task_is_nobody_in_namespaces_of_its_own_and_may_only_bind_low_ports() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let script = "id -un; id -G; grep -E '^(Cap|NoNewPrivs)' /proc/self/status; echo /proc/[0-9]*
        readlink /proc/self/ns/mnt /proc/self/ns/pid /proc/self/ns/ipc";
    let output = run(&cluster, "job", script).output(&cluster);
    let capabilities = ["Inh", "Prm", "Eff", "Bnd", "Amb"].map(|set| format!("Cap{set}:\t0000000000000400\n")).concat();
    assert!(output.starts_with(&format!("nobody\n{NOBODY}\n{capabilities}NoNewPrivs:\t1\n/proc/2\n")), "{output}");
    for kind in ["mnt", "pid", "ipc"] {
        let hosts = fs::read_link(format!("/proc/self/ns/{kind}")).unwrap();
        assert!(output.contains(&format!("{kind}:[")) && !output.contains(hosts.to_str().unwrap()), "{output}");
    }
}

#[test]
fn a_task_writes_its_own_files_at_nomads_places_and_other_users_cannot_reach_them() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(0);
    cluster.configure_agent(AGENT, "");
    let _agent = start_agent_after(&cluster, &["sh"], "umask 077; NOMAD_TOKEN=secret exec");
    let script = "set -e; echo $PWD $NOMAD_ALLOC_DIR $NOMAD_TASK_DIR $NOMAD_SECRETS_DIR $TMPDIR $USER $NOMAD_TOKEN
        for place in . /local /secrets /tmp /alloc /alloc/data /alloc/logs /alloc/tmp /dev/shm; do echo x > $place/f; done
        head -c 3 /dev/urandom | wc -c > /dev/stdout; : < /dev/ptmx
        for host in /home /root /var /opt; do [ ! -e $host ]; done";
    let task = run(&cluster, "job", script);
    assert_eq!(task.output(&cluster), "/ /alloc /local /secrets /tmp nobody\n3\n");
    for place in ["main", "main/local", "main/secrets", "main/tmp", "alloc", "alloc/data"] {
        assert!(task.alloc_dir.join(place).join("f").is_file(), "{place}");
    }
    assert_eq!(fs::metadata(&task.alloc_dir).unwrap().permissions().mode() & 0o777, 0o700);
    assert_eq!(fs::read_dir(task.alloc_dir.join("main/usr")).unwrap().count(), 0);
}

#[test]
fn an_archive_can_be_unpacked_in_local_and_in_the_shared_data_directory() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    // Both set the mode and times of the directory itself, which only its owner may.
    let script = "set -e; mkdir /tmp/from; echo x > /tmp/from/f; tar -cf /tmp/tar -C /tmp/from .
        tar -xf /tmp/tar -C /local; cp -a /tmp/from/. /alloc/data; cat /local/f /alloc/data/f";
    assert_eq!(run(&cluster, "job", script).output(&cluster), "x\nx\n");
}

#[test]
fn no_task_inherits_a_variable_that_the_operator_denies() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(0);
    cluster.configure_agent(AGENT, r#"client { options { "env.denylist" = "DENIED" } }"#);
    let _agent = start_agent_after(&cluster, &["sh"], "DENIED=secret PLAIN=plain exec");
    for driver in ["exec", "raw_exec"] {
        let task = Task::submit(&cluster, driver, driver, "echo $PLAIN $DENIED", NO_RETRY, "");
        assert_eq!(task.output(&cluster), "plain\n", "{driver}");
    }
}

#[test]
fn a_denied_driver_is_undetected_and_still_attends_to_the_tasks_that_it_has() {
    if !needs_root() {
        return;
    }
    let mut cluster = cluster(1);
    let task = run(&cluster, "job", &format!("echo up; {AWAIT_GO}; echo still up"));
    task.await_said("up");
    cluster.kill(AGENT);
    cluster.configure_agent(AGENT, r#"client { options { "driver.denylist" = "exec" } }"#);
    cluster.start(AGENT);
    wait_until("the driver to be disabled", || node(&cluster)["Drivers"]["exec"]["HealthDescription"] == "disabled");
    let node = node(&cluster);
    assert!(node["Drivers"]["exec"]["Detected"] == false && node["Attributes"]["driver.exec"].is_null(), "{node}");
    task.go();
    assert_eq!(task.output(&cluster), "up\nstill up\n");
}

#[test]
fn system_directories_are_read_only_throughout_and_hide_the_data_directory_and_no_mount_reaches_the_host() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(0);
    cluster.write(&format!("{AGENT}.hcl"), format!("name = {AGENT:?}\ndata_dir = \"/usr/local/{AGENT}\""));
    fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    // Shared mounts, as under systemd, would pass a task's mounts on.
    let agent = start_agent_after(&cluster, IN_OWN_MOUNTS, "mount --bind . /usr/local; mount --make-rshared /; exec");
    let mounts = || fs::read_to_string(format!("/proc/{}/mountinfo", agent.pid())).unwrap();
    let before = mounts();
    let script = format!(
        "ls /usr/local/base.hcl; ls -A /usr/local/{AGENT}; touch /usr/local/f 2>&1 | grep -o Read-only
        grep -E ' /(usr|etc)' /proc/self/mounts | grep -v ' ro,nosuid,nodev'; echo done; {AWAIT_GO}"
    );
    let task = Task::submit(&cluster, "job", "exec", &script, NO_RETRY, "env { LC_ALL = \"C\" }");
    task.await_said("done");
    assert!(mounts().lines().all(|mount| before.contains(mount)), "{}", mounts());
    task.go();
    assert_eq!(task.output(&cluster), "/usr/local/base.hcl\nRead-only\ndone\n");
}

#[test]
fn resolv_conf_can_be_read_wherever_it_leads() {
    if !needs_root() {
        return;
    }
    for place in ["/run/systemd/resolve", "/run/NetworkManager"] {
        let cluster = cluster(0);
        cluster.configure_agent(AGENT, "");
        let script = format!(
            "mount -t tmpfs tmpfs /run; mkdir -p {place}; echo nameserver 127.0.0.53 > {place}/resolv.conf
            mkdir etc; ln -s ..{place}/resolv.conf etc; mount --bind etc /etc; exec"
        );
        let _agent = start_agent_after(&cluster, IN_OWN_MOUNTS, &script);
        assert_eq!(run(&cluster, "job", "cat /etc/resolv.conf").output(&cluster), "nameserver 127.0.0.53\n");
    }
}

#[test]
fn signals_and_exit_codes_pass_through_the_pid_namespace() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let patient = "kill_timeout = \"30s\"\nkill_signal = \"SIGTERM\"";
    let stopped = Task::submit(&cluster, "stopped", "exec", "echo up; exec sleep 600", NO_RETRY, patient);
    let deaf = "trap '' INT; setsid sleep 600 & echo up; wait";
    let deaf = Task::submit(&cluster, "deaf", "exec", deaf, NO_RETRY, "kill_timeout = \"50ms\"");
    for (task, signal) in [(stopped, 15), (deaf, 9)] {
        task.await_said("up");
        task.stop(&cluster);
        assert_eq!(task.exit(&cluster), json!({"signal": signal}));
        assert_eq!(task.processes(&cluster), [0; 0]);
    }
    assert_eq!(run(&cluster, "signalled", "kill -USR1 $$").exit(&cluster), json!({"signal": 10}));
    assert_eq!(run(&cluster, "coded", "exit 138").exit(&cluster), json!({"code": 138}));
}

#[test]
fn orphans_are_reaped_and_may_finish_their_output_but_do_not_outlive_the_task() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let script = "orphan=$(sleep 0.05 >&- & echo $!); while [ -e /proc/$orphan ]; do sleep 0.02; done
        setsid sleep 600 & (while [ -e /proc/2 ]; do :; done; echo last words) &";
    let task = run(&cluster, "job", script);
    assert_eq!(task.output(&cluster), "last words\n");
    assert_eq!(task.processes(&cluster), [0; 0]);
}

#[test]
fn a_task_is_adopted_after_an_agent_restart_and_dies_with_its_supervisor() {
    if !needs_root() {
        return;
    }
    let mut cluster = cluster(1);
    let kept = run(&cluster, "kept", &format!("echo up; {AWAIT_GO}; echo still up"));
    let orphaned = run(&cluster, "orphaned", "setsid sleep 600 & echo up; wait");
    [&kept, &orphaned].into_iter().for_each(|task| task.await_said("up"));
    cluster.kill(AGENT);
    let processes = orphaned.processes(&cluster);
    assert!(!processes.is_empty());
    signal(orphaned.supervisor(&cluster), Signal::KILL);
    wait_until("the task to die", || !processes.iter().copied().any(is_alive));
    cluster.start(AGENT);
    assert!(orphaned.exit(&cluster)["unknown"].is_string());
    kept.go();
    assert_eq!(kept.output(&cluster), "up\nstill up\n");
}

#[test]
fn a_restart_follows_no_link_that_the_task_left() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let outside = cluster.path("outside");
    fs::create_dir(&outside).unwrap();
    fs::set_permissions(&outside, fs::Permissions::from_mode(0o700)).unwrap();
    let script = format!(
        "[ -e again ] && exit 0; touch again
        for name in /alloc/data /alloc/tmp /local /secrets /tmp /run /bin; do mv $name $name.old && ln -s {0} $name; done
        rm /alloc/logs/main.stderr.0; ln -s {0}/log /alloc/logs/main.stderr.0; exit 1",
        outside.display()
    );
    let task = Task::submit(&cluster, "job", "exec", &script, "restart { delay = \"10ms\" }", "");
    task.output(&cluster);
    assert!(task.alloc_dir.join("alloc/data").is_symlink() && !task.alloc_dir.join("main/secrets").is_symlink());
    assert_eq!(fs::metadata(&outside).unwrap().permissions().mode() & 0o777, 0o700);
    assert!(task.alloc_dir.join("main/local").is_symlink() && fs::metadata(&outside).unwrap().uid() == 0);
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
}

#[test]
fn a_command_outside_the_tasks_view_fails_to_start_and_leaves_no_cgroup() {
    if !needs_root() {
        return;
    }
    let cluster = cluster(1);
    let job = shell_job("job", "batch", "", NO_RETRY, "").replace("raw_exec", "exec");
    let program = cluster.path("program");
    fs::copy("/bin/true", &program).unwrap();
    cluster.submit(&job.replace("/bin/sh", program.to_str().unwrap()));
    cluster.await_allocs("job", "failed", 1);
    let error = Task::of(&cluster, "job").events(&cluster, "TaskStartFailed")[0]["error"].to_string();
    assert!(error.contains("cannot run") && error.contains("No such file"), "{error}");
    assert_eq!(crate::limits::cgroups_of_node(&cluster), [] as [PathBuf; 0]);
}

#[test]
fn without_root_or_namespaces_the_driver_is_undetected_and_says_why() {
    if !needs_root() {
        return;
    }
    let as_nobody = format!("setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups");
    for (wrapper, why) in [(&*as_nobody, "not running as root"), ("setpriv --bounding-set -sys_admin", "CAP_SYS_ADMIN")]
    {
        let cluster = cluster(0);
        let _agent = start_restricted_agent(&cluster, wrapper);
        let node = node(&cluster);
        let exec = &node["Drivers"]["exec"];
        assert!(exec["Detected"] == false && exec["HealthDescription"].to_string().contains(why), "{exec}");
        assert!(node["Attributes"]["driver.exec"].is_null());
    }
}

/// From a copy, since the build directory may be closed to other users.
pub fn start_restricted_agent(cluster: &Cluster, wrapper: &str) -> Process {
    cluster.configure_agent(AGENT, "");
    fs::set_permissions(cluster.path(""), fs::Permissions::from_mode(0o777)).unwrap();
    start_agent_after(cluster, &["sh"], &format!("cp \"$1\" drayman; shift; exec {wrapper} ./drayman"))
}
