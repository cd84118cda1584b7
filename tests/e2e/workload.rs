//! Jobs that leave evidence of every start, and a client that submits them without pause.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread::JoinHandle,
};

use drayman_harness::{Sandbox, is_alive, shell_job, wait_for, wait_until};
use serde_json::json;

pub const SMALL: &str = "resources {\n cpu = 10\n memory = 10\n }";

fn script(sandbox: &Sandbox) -> String {
    format!("echo $NOMAD_ALLOC_NAME $$ >> {}; exec sleep 600", sandbox.path("starts").display())
}

/// A job whose every task notes its start and then sleeps.
pub fn witness(sandbox: &Sandbox, id: &str, kind: &str, group: &str, task: &str) -> String {
    shell_job(id, kind, &script(sandbox), group, task)
}

/// The process IDs that each allocation name has been started with.
pub fn starts(sandbox: &Sandbox) -> BTreeMap<String, Vec<u32>> {
    let mut starts = BTreeMap::<_, Vec<_>>::new();
    for (name, pid) in sandbox.read("starts").lines().filter_map(|line| line.split_once(' ')) {
        starts.entry(name.to_owned()).or_default().push(pid.parse().unwrap());
    }
    starts
}

/// The process IDs, once the name has been started that often.
#[track_caller]
pub fn await_starts(sandbox: &Sandbox, name: &str, count: usize) -> Vec<u32> {
    wait_for(&format!("{count} starts of {name}"), || starts(sandbox).remove(name).filter(|pids| pids.len() == count))
}

#[track_caller]
pub fn assert_nothing_restarted(sandbox: &Sandbox) {
    for (name, pids) in starts(sandbox) {
        assert!(pids.len() == 1 && is_alive(pids[0]), "{name} was started as {pids:?}");
    }
}

/// Submits one job after another, and remembers which were acknowledged.
pub struct Submitter {
    acknowledged: Arc<Mutex<Vec<String>>>,
    /// How many more it may submit, so that the load is bounded.
    allowed: Arc<Mutex<usize>>,
    done: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Submitter {
    pub fn start(sandbox: &Sandbox) -> Self {
        let mut submitter =
            Self { acknowledged: Arc::default(), allowed: Arc::default(), done: Arc::default(), thread: None };
        let (acknowledged, allowed, done) =
            (submitter.acknowledged.clone(), submitter.allowed.clone(), submitter.done.clone());
        let (api, script) = (sandbox.api(), script(sandbox));
        let submit_all = move || {
            for number in 0.. {
                wait_until("leave to go on", || {
                    done.load(Ordering::Relaxed) || acknowledged.lock().unwrap().len() < *allowed.lock().unwrap()
                });
                if done.load(Ordering::Relaxed) {
                    return;
                }
                let id = format!("load-{number}");
                let config = json!({"command": "/bin/sh", "args": ["-c", script]});
                let task = json!({"Name": "main", "Driver": "raw_exec", "Config": config, "Resources": {"CPU": 10, "MemoryMB": 10}});
                let body = json!({"Job": {"ID": id, "TaskGroups": [{"Name": "main", "Tasks": [task]}]}}).to_string();
                match api.try_send("PUT", "/v1/jobs", &[], &body) {
                    Some(answer) if answer.status == 200 => acknowledged.lock().unwrap().push(id),
                    Some(answer) => assert_eq!(answer.status, 503, "{}", answer.body),
                    None => {
                        wait_until("the gateway", || done.load(Ordering::Relaxed) || api.try_get("/v1/jobs").is_some())
                    }
                }
            }
        };
        submitter.thread = Some(std::thread::spawn(submit_all));
        submitter
    }

    /// Lets it submit `jobs` more, does `fault` once the first few are in, and waits for the rest.
    pub fn interrupted_by(&self, jobs: usize, fault: impl FnOnce()) {
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        *self.allowed.lock().unwrap() = before + jobs;
        wait_until("the first jobs to be acknowledged", || count() >= before + 2);
        fault();
        wait_until("the other jobs to be acknowledged", || count() == before + jobs);
    }

    /// Waits until every acknowledged job runs, and checks that each was recorded once.
    pub fn assert_nothing_lost(&self, sandbox: &Sandbox) {
        let acknowledged = self.acknowledged.lock().unwrap().clone();
        for id in &acknowledged {
            sandbox.await_allocs(id, "running", 1);
            await_starts(sandbox, &format!("{id}.main[0]"), 1);
        }
        let events = sandbox.events();
        for id in &acknowledged {
            let requests =
                events.iter().filter(|event| event["type"] == "EvalRequested" && event["job"] == id.as_str());
            assert_eq!(requests.count(), 1, "{id}");
        }
    }
}

impl Drop for Submitter {
    fn drop(&mut self) {
        self.done.store(true, Ordering::Relaxed);
        if !std::thread::panicking() {
            self.thread.take().unwrap().join().unwrap();
        }
    }
}
