//! Writes to the cluster through its gateways, never twice the same, and notes what each was told.

use std::{
    io::ErrorKind,
    path::Path,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use fastrand::Rng;
use fault_checker::{
    journal::{Entry, Mark, Outcome, Write},
    tasks::{MARK_VARIABLE, script},
};
use serde_json::{Value, json};

use crate::{
    host::{GATEWAY, Host, ROOT},
    http::{API_PORT, Answer, Endpoint, items, text},
    plan::pick,
};

const CLIENTS: u64 = 8;
/// Less than the longest faults, so that clients give up on writes that take effect later.
const PATIENCE: Duration = Duration::from_secs(6);
const MILLISECOND: u64 = 1_000_000;
const KEYS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Shape {
    Service,
    /// A service with a deployment.
    Rolling,
    System,
    Batch,
}

const JOBS: [(&str, Shape); 7] = [
    ("web-1", Shape::Service),
    ("web-2", Shape::Service),
    ("api-1", Shape::Rolling),
    ("api-2", Shape::Rolling),
    ("everywhere", Shape::System),
    ("once-1", Shape::Batch),
    ("once-2", Shape::Batch),
];

#[derive(Debug)]
pub struct Clients {
    start: Instant,
    marks: AtomicU32,
    journal: Mutex<Vec<Entry>>,
}

impl Clients {
    pub fn new(start: Instant) -> Self {
        Self { start, marks: AtomicU32::new(1), journal: Mutex::default() }
    }

    pub fn journal(&self) -> MutexGuard<'_, Vec<Entry>> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn acknowledged(&self) -> usize {
        self.journal().iter().filter(|entry| matches!(entry.outcome, Outcome::Acknowledged { .. })).count()
    }

    /// Keeps writing for as long as `work` takes. `nodes` are IDs, which the clients bring up to date as they go.
    pub fn during<T>(&self, seed: u64, nodes: &[String], work: impl FnOnce() -> T) -> T {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for client in 0..CLIENTS {
                let (mut random, mut nodes, is_over) = (Rng::with_seed(seed ^ client), nodes.to_vec(), &is_over);
                scope.spawn(move || {
                    while !is_over.load(Relaxed) {
                        self.act(&mut random, &mut nodes);
                        std::thread::sleep(Duration::from_millis(random.u64(..1000)));
                    }
                });
            }
            let _stop = Stop(&is_over);
            work()
        })
    }

    fn act(&self, random: &mut Rng, nodes: &mut Vec<String>) {
        let gateway = pick(random, &Host::running(GATEWAY));
        let (node, job) = (nodes[random.u32(..) as usize % nodes.len()].clone(), pick(random, &JOBS));
        match random.u8(..100) {
            0..14 => self.submit(gateway, job, random.u32(1..=3), None),
            // These are refused, unless the job does not exist and the index is 0.
            14..20 => self.submit(gateway, job, 1, Some(random.u64(..2))),
            20..24 => {
                let path = format!("/v1/job/{}", job.0);
                self.write(gateway, Write::Stop { job: job.0.to_owned() }, ("DELETE", &path), |_| Value::Null);
            }
            24..27 => {
                let (path, deadline) = (format!("/v1/node/{node}/drain"), random.u64(500..4000) * MILLISECOND);
                let body = |mark| json!({"DrainSpec": {"Deadline": deadline}, "Reason": mark});
                self.write(gateway, Write::Drain { node }, ("PUT", &path), body);
            }
            27..37 => self.reopen(gateway, node),
            37..45 => {
                let listed = api(gateway).json("/v1/nodes").unwrap_or_default();
                let ready = items(&listed).iter().filter(|node| node["Status"] == "ready");
                let ready: Vec<_> = ready.map(|node| text(&node["ID"])).collect();
                if !ready.is_empty() {
                    *nodes = ready;
                }
            }
            _ => self.change_meta(gateway, node, random),
        }
    }

    pub fn submit_every_job(&self, gateway: Host) {
        JOBS.into_iter().for_each(|job| self.submit(gateway, job, 2, None));
    }

    fn submit(&self, gateway: Host, (id, shape): (&str, Shape), count: u32, expected: Option<u64>) {
        let body = |mark| {
            let job = job(id, shape, count, mark);
            json!({"Job": job, "EnforceIndex": expected.is_some(), "JobModifyIndex": expected.unwrap_or(0)})
        };
        self.write(gateway, Write::Submit { job: id.to_owned() }, ("PUT", "/v1/jobs"), body);
    }

    pub fn reopen(&self, gateway: Host, node: String) {
        let path = format!("/v1/node/{node}/drain");
        self.write(
            gateway,
            Write::Reopen { node },
            ("PUT", &path),
            |mark| json!({"MarkEligible": true, "Reason": mark}),
        );
    }

    /// All clients share the keys, so a write that is applied again changes something.
    fn change_meta(&self, gateway: Host, node: String, random: &mut Rng) {
        let mut keys = KEYS.map(str::to_owned);
        random.shuffle(&mut keys);
        let (mut set, unset) = (keys[..random.usize(1..=2)].to_vec(), keys[random.usize(3..=4)..].to_vec());
        if random.u8(..10) == 0 {
            // The recorder comes to it after the good keys, and must refuse them too.
            set.push("z is no key".to_owned());
        }
        let path = format!("/v1/client/metadata?node_id={node}");
        let write = Write::Meta { node, set: set.clone(), unset: unset.clone() };
        self.write(gateway, write, ("PUT", &path), |mark| {
            let changes =
                set.into_iter().map(|key| (key, json!(mark))).chain(unset.into_iter().map(|key| (key, json!(null))));
            json!({"Meta": serde_json::Map::from_iter(changes)})
        });
    }

    fn write(&self, gateway: Host, write: Write, (method, path): (&str, &str), body: impl FnOnce(String) -> Value) {
        let mark = Mark(self.marks.fetch_add(1, Relaxed));
        let body = Some(body(mark.to_string())).filter(|body| !body.is_null()).map(|body| body.to_string());
        let began = self.start.elapsed();
        let outcome = outcome(api(gateway).send(method, path, &body.unwrap_or_default()));
        let ended = self.start.elapsed();
        self.journal().push(Entry { mark, write, outcome, began, ended });
    }
}

fn api(gateway: Host) -> Endpoint {
    Endpoint { host: gateway, port: API_PORT, patience: PATIENCE }
}

fn outcome(answer: Result<Answer, ureq::Error>) -> Outcome {
    match answer {
        Ok(Answer { status: 200, index, body }) => {
            let eval = text(&serde_json::from_slice::<Value>(&body).unwrap_or_default()["EvalID"]);
            Outcome::Acknowledged { index: index.unwrap_or(0), eval: Some(eval).filter(|eval| !eval.is_empty()) }
        }
        Ok(Answer { status: 400..500, body, .. }) => Outcome::Refused(String::from_utf8_lossy(&body).into_owned()),
        Ok(Answer { body, .. }) => Outcome::Unknown(String::from_utf8_lossy(&body).into_owned()),
        Err(ureq::Error::Timeout(ureq::Timeout::Connect)) => Outcome::Unsent,
        Err(ureq::Error::Io(error)) if error.kind() == ErrorKind::ConnectionRefused => Outcome::Unsent,
        Err(error) => Outcome::Unknown(error.to_string()),
    }
}

/// Its mark is in its tasks' environment, so every version replaces them.
fn job(id: &str, shape: Shape, count: u32, mark: String) -> Value {
    let (kind, count, seconds) = match shape {
        Shape::Service | Shape::Rolling => ("service", count, 86_400),
        Shape::System => ("system", 1, 86_400),
        Shape::Batch => ("batch", count, 1),
    };
    let task = json!({
        "Name": "main",
        "Driver": "raw_exec",
        "Config": {"command": "/bin/sh", "args": ["-c", script(&Path::new(ROOT).join("notes"), seconds)]},
        "Env": {MARK_VARIABLE: mark},
        "Resources": {"CPU": 50, "MemoryMB": 64},
    });
    let soon = 300 * MILLISECOND;
    let mut group = json!({
        "Name": "main",
        "Count": count,
        "Tasks": [task],
        "RestartPolicy": {"Attempts": 5, "Delay": soon, "Interval": 10 * soon, "Mode": "delay"},
    });
    if shape != Shape::System {
        group["ReschedulePolicy"] =
            json!({"Unlimited": true, "Attempts": 0, "Delay": soon, "DelayFunction": "constant"});
    }
    if shape != Shape::Batch {
        group["Update"] = json!({"MaxParallel": u8::from(shape == Shape::Rolling), "MinHealthyTime": soon});
    }
    if kind == "service" {
        group["Migrate"] = json!({"MinHealthyTime": soon});
    }
    json!({"ID": id, "Type": kind, "Meta": {"mark": mark}, "TaskGroups": [group]})
}
