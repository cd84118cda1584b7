//! How soon many tasks start, and what they and an idle cluster cost.

use std::{
    fs::File,
    io::Read,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use drayman_harness::{Cluster, SERVICES, Sandbox, wait_until};
use serde_json::{Value, json};

use crate::{DRAYMAN, measure};

/// In a folder of its own, which an isolated task can be given.
pub const PIPE: &str = "starts/pipe";

/// A pipe into which each task writes one byte as its first act.
pub struct Starts {
    pipe: File,
    pub script: String,
}

impl Starts {
    pub fn new(sandbox: &Sandbox) -> Self {
        let path = sandbox.path(PIPE);
        std::fs::create_dir(path.parent().unwrap()).unwrap();
        sandbox.begin(sandbox.command("mkfifo", &["-m", "666", PIPE])).wait().ok();
        Self {
            pipe: File::options().read(true).write(true).open(&path).unwrap(),
            script: format!("echo > {}", path.display()),
        }
    }

    pub fn lasting_script(&self) -> String {
        format!("{}; exec sleep 600", self.script)
    }

    /// From just before `start` until `count` tasks have begun.
    pub fn time(&self, count: usize, start: impl FnOnce()) -> Duration {
        let begun = Instant::now();
        start();
        (&self.pipe).read_exact(&mut vec![0; count]).unwrap();
        begun.elapsed()
    }

    /// The same for a loop that spawns the lasting script.
    pub fn bare_loop(&self, count: usize) -> Duration {
        let (mut bare, script) = (Vec::new(), self.lasting_script());
        let spawn = |_| Command::new("/bin/sh").args(["-c", &script]).stdin(Stdio::null()).spawn().unwrap();
        let took = self.time(count, || bare.extend((0..count).map(spawn)));
        bare.iter_mut().for_each(|child| child.kill().and_then(|()| child.wait()).map(drop).unwrap());
        took
    }
}

/// Small in every way, so that one node holds hundreds.
pub fn spec(id: &str, kind: &str, count: usize, script: &str) -> Value {
    let task = json!({
        "Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/sh", "args": ["-c", script]},
        "Resources": {"CPU": 10, "MemoryMB": 10}, "LogConfig": {"MaxFiles": 2, "MaxFileSizeMB": 1},
    });
    let group = json!({"Name": "main", "Count": count, "EphemeralDisk": {"SizeMB": 10}, "Tasks": [task]});
    json!({"ID": id, "Type": kind, "TaskGroups": [group]})
}

/// What registers the job.
pub fn body(job: &Value) -> String {
    json!({"Job": job}).to_string()
}

pub fn job(id: &str, kind: &str, count: usize, script: &str) -> String {
    body(&spec(id, kind, count, script))
}

pub fn many_tasks_then_idle() {
    const TASKS: usize = 200;
    const IDLE: Duration = Duration::from_secs(20);
    let cluster = Cluster::new(DRAYMAN, "").with_agents(1);
    let starts = Starts::new(&cluster);
    let (script, floor) = (starts.lasting_script(), starts.bare_loop(TASKS));

    let agent_before = measure::pss_mib(cluster.process("agent-1").pid());
    let body = job("many", "service", TASKS, &script);
    let all = starts.time(TASKS, || drop(cluster.api().send("PUT", "/v1/jobs", &body).json()));
    let (ratio, all, floor) = (all.div_duration_f64(floor), all.as_millis(), floor.as_millis());
    println!("{TASKS} tasks, submit to all started: {all} ms, {ratio:.1} times a bare loop ({floor} ms)");
    cluster.await_allocs("many", "running", TASKS);

    let supervisors = measure::running(&cluster, "supervise");
    assert_eq!(supervisors.len(), TASKS + 1, "one for each task, and their nursery");
    let each = supervisors.iter().map(|pid| measure::pss_mib(*pid)).sum::<f64>() / TASKS as f64;
    let in_agent = (measure::pss_mib(cluster.process("agent-1").pid()) - agent_before) / TASKS as f64;
    println!("supervision memory per task (PSS): {:.2} MiB, of which {in_agent:.2} in the agent", each + in_agent);

    let mut groups: Vec<_> =
        SERVICES.iter().chain(&["nats", "agent-1"]).map(|name| (*name, vec![cluster.process(name).pid()])).collect();
    groups.push(("supervisors", supervisors));
    let appends = || cluster.metric("recorder", "drayman_recorder_append_seconds_count");
    // The deployment and the last checkpoints are part of the burst, not of being idle.
    wait_until("the deployment", || cluster.api().get("/v1/job/many/deployment")["Status"] == "successful");
    std::thread::sleep(Duration::from_secs(3));
    let appends_before = appends();
    let before = measure::cpu_by_thread(&groups.iter().flat_map(|(_, pids)| pids.clone()).collect::<Vec<_>>());
    std::thread::sleep(IDLE);
    let used: Vec<_> = groups.iter().map(|(_, pids)| measure::cpu_since(&before, pids)).collect();
    println!("idle for {IDLE:?} with {TASKS} tasks: {} appends", appends() - appends_before);
    for ((name, pids), used) in groups.iter().zip(used) {
        let memory: f64 = pids.iter().map(|pid| measure::pss_mib(*pid)).sum();
        println!("  {name:<12} {:.3}% of a core, {memory:.1} MiB PSS", used.div_duration_f64(IDLE) * 100.0);
    }
}
