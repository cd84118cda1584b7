//! A steady stream of writes through every host's gateway, with every acknowledgement kept.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use serde_json::json;

use super::{HOSTS, Hosts};
use crate::{Api, wait_until};

const PAUSE: Duration = Duration::from_millis(100);
const MOST_WRITES: usize = 20_000;

#[derive(Debug, Clone)]
struct Acknowledged {
    host: &'static str,
    job: String,
    sent: Instant,
    answered: Instant,
}

/// Each write registers a new job with a count of 0. They stop when this is dropped.
#[derive(Debug)]
pub struct Writers {
    acknowledged: Arc<Mutex<Vec<Acknowledged>>>,
}

fn keep_writing(host: &'static str, api: &Api, acknowledged: &Weak<Mutex<Vec<Acknowledged>>>) {
    for number in 0..MOST_WRITES {
        let (job, sent) = (format!("write-{host}-{number}"), Instant::now());
        let task = json!({"Name": "main", "Driver": "raw_exec", "Config": {"command": "/bin/true"}});
        let body = json!({"Job": {"ID": job, "TaskGroups": [{"Name": "main", "Count": 0, "Tasks": [task]}]}});
        let answer = api.try_send("PUT", "/v1/jobs", &[], &body.to_string());
        match acknowledged.upgrade() {
            None => return,
            Some(acknowledged) if answer.is_some_and(|answer| answer.status == 200) => {
                acknowledged.lock().unwrap().push(Acknowledged { host, job, sent, answered: Instant::now() });
            }
            Some(_) => {}
        }
        std::thread::sleep(PAUSE);
    }
}

impl Writers {
    pub fn start(hosts: &Hosts) -> Self {
        let writers = Self { acknowledged: Arc::default() };
        for host in HOSTS {
            let (api, acknowledged) = (hosts.api(host), Arc::downgrade(&writers.acknowledged));
            std::thread::spawn(move || keep_writing(host, &api, &acknowledged));
        }
        writers.await_writes(&HOSTS);
        writers
    }

    fn so_far(&self) -> Vec<Acknowledged> {
        self.acknowledged.lock().unwrap().clone()
    }

    /// Waits until each of these gateways has acknowledged a write that was sent after this call.
    #[track_caller]
    pub fn await_writes(&self, through: &[&str]) {
        let now = Instant::now();
        for host in through {
            let is_new = |write: &Acknowledged| write.host == *host && write.sent > now;
            wait_until(&format!("a write through {host}"), || self.acknowledged.lock().unwrap().iter().any(is_new));
        }
    }

    /// The longest time from one acknowledgement to the next at any of these gateways, among those that ended after
    /// `since`. It includes the writer's own pause.
    pub fn longest_gap(&self, through: &[&str], since: Instant) -> Duration {
        let all = self.so_far();
        let longest = |host: &&str| {
            let times: Vec<_> = all.iter().filter(|write| write.host == *host).map(|write| write.answered).collect();
            times.windows(2).filter(|pair| pair[1] > since).map(|pair| pair[1] - pair[0]).max()
        };
        through.iter().map(|host| longest(host).expect("a write since then")).max().expect("a gateway")
    }

    /// Checks in the log that `host` reads that no acknowledged write is missing, and that no write is there twice.
    /// Gives how many were acknowledged.
    #[track_caller]
    pub fn assert_each_recorded_once(&self, hosts: &Hosts, host: &str) -> usize {
        let acknowledged = self.so_far();
        self.await_writes(&[host]);
        let mut recorded = BTreeMap::<_, u32>::new();
        // A job that is registered again is no new version, but is evaluated again.
        for event in hosts.events(host).iter().filter(|event| event["type"] == "EvalRequested") {
            let job = event["job"].as_str().filter(|job| job.starts_with("write-"));
            job.into_iter().for_each(|job| *recorded.entry(job.to_owned()).or_default() += 1);
        }
        let lost: Vec<_> = acknowledged.iter().filter(|write| !recorded.contains_key(&write.job)).collect();
        assert!(lost.is_empty(), "acknowledged and lost: {lost:?}");
        recorded.retain(|_, times| *times > 1);
        assert!(recorded.is_empty(), "applied more than once: {recorded:?}");
        acknowledged.len()
    }
}
