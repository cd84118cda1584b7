//! Measures the rate that a cluster sustains, offers it ten times that, and checks what must hold meanwhile.
//!
//! The benchmark prints the figures, and an end-to-end test runs the same for a shorter time.

mod caller;

use std::{
    collections::BTreeSet,
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use drayman_events::NodeId;
use drayman_harness::{Cluster, SERVICES, shell_job, wait_until};
use serde_json::json;
use tokio::{runtime::Runtime, task::JoinHandle};

use self::caller::{Caller, KEY, Route};
pub use self::caller::{Outcome, Way};

const AGENT: &str = "agent-1";
/// A node is down after 3 s of silence, so a burst is long enough to show a false verdict.
const CONFIG: &str = "server {\nmin_heartbeat_ttl = \"1s\"\nheartbeat_grace = \"2s\"\n}";
/// Too few to be pushed back.
const STEADY_CALLERS: usize = 64;
/// Within what the gateway allows one address. A request that finds all of them busy starts late, and that counts.
const FLOOD_CALLERS: usize = 448;
const MOST_GROWTH_MIB: f64 = 128.0;
/// A stall may have spoilt the measure of the rate. Until there is back-pressure, nothing then waits to be due.
const HURRY_AFTER: Duration = Duration::from_secs(3);
/// Ends a burst whose driver has failed.
const LONGEST_BURST: Duration = Duration::from_secs(120);

pub struct Call {
    serial: u64,
    pub outcome: Outcome,
    /// From when it was due.
    pub took: Duration,
}

pub struct Figures {
    /// These three are commands a second.
    pub sustained: f64,
    pub offered: f64,
    pub recorded: f64,
    pub calls: Vec<Call>,
    pub reads: Vec<Duration>,
    /// From a task's failure until its replacement is seen to run.
    pub replacement: Duration,
    /// From the last request until a write succeeds.
    pub recovery: Duration,
    /// Each process's peak, less what it had before.
    pub growth_mib: Vec<(&'static str, f64)>,
}

pub struct Flood {
    cluster: Cluster,
    node: NodeId,
    labels: usize,
    runtime: Runtime,
    next_serial: Arc<AtomicU64>,
    /// The serial numbers of all the commands that were acknowledged.
    acknowledged: Vec<u64>,
    unknown: BTreeSet<u64>,
    failures: usize,
}

struct Burst {
    began: Instant,
    is_over: AtomicBool,
    begun: AtomicU64,
    pushed_back: AtomicBool,
}

impl Flood {
    /// The cluster has one task, which fails when it is told to.
    ///
    /// The callers share its cores. The more `labels` a command has, the nearer they come to ten times its rate.
    pub fn new(drayman: &str, labels: usize) -> Self {
        let mut cluster = Cluster::new(drayman, CONFIG).with_agents(0);
        let node = cluster.add_agent(AGENT, "").parse().unwrap();
        let script = format!("until [ -e {0:?} ]; do sleep 0.1; done; rm {0:?}; exit 1", cluster.path("fail"));
        let policy = "restart { attempts = 0 }\nreschedule {\ndelay = \"1ms\"\ndelay_function = \"constant\"\n}";
        cluster.submit(&shell_job("canary", "service", &script, policy, ""));
        cluster.await_allocs("canary", "running", 1);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let (next_serial, acknowledged, unknown, failures) = Default::default();
        Self { cluster, node, labels, runtime, next_serial, acknowledged, unknown, failures }
    }

    /// The burst lasts until it has been pushed back and the task has been replaced, and at least `shortest`.
    pub fn run(&mut self, way: Way, steady: Duration, shortest: Duration) -> Figures {
        let nats = self.runtime.block_on(async_nats::connect(self.cluster.nats_url())).unwrap();
        let route = Arc::new(Route::new(way, self.cluster.http_address(), nats, self.node, self.labels));
        let rate = |calls: usize, time: Duration| (calls as u64 * way.commands()) as f64 / time.as_secs_f64();

        let (burst, callers) = self.begin(&route, STEADY_CALLERS, Duration::ZERO);
        std::thread::sleep(steady);
        let calls = self.end(way, &burst, callers);
        assert!(calls.iter().all(|call| call.outcome == Outcome::Recorded), "{way:?}: a steady load was pushed back");
        let sustained = rate(calls.len(), burst.began.elapsed());
        self.write();

        let before = self.peaks_mib();
        let gap = Duration::from_secs_f64(way.commands() as f64 / (10.0 * sustained));
        let (burst, callers) = self.begin(&route, FLOOD_CALLERS, gap);
        wait_until(&format!("back-pressure on {way:?}"), || burst.pushed_back.load(Relaxed));
        let (replacement, mut reads) = (self.replace_the_task(), Vec::new());
        while reads.is_empty() || burst.began.elapsed() < shortest {
            reads.push(timed(|| assert_eq!(self.cluster.api().list("/v1/nodes")[0]["Status"], "ready")));
            std::thread::sleep(Duration::from_millis(100));
        }
        let (lasted, ended) = (burst.began.elapsed(), Instant::now());
        let calls = self.end(way, &burst, callers);
        self.write();
        let recovery = ended.elapsed();

        let growth = self.peaks_mib().into_iter().zip(before).map(|((name, peak, _), (.., then))| (name, peak - then));
        let growth_mib: Vec<_> = growth.collect();
        assert!(growth_mib.iter().all(|(_, growth)| *growth < MOST_GROWTH_MIB), "{way:?}: {growth_mib:?}");
        let recorded = calls.iter().filter(|call| call.outcome == Outcome::Recorded).count();
        let (offered, recorded) = (rate(calls.len(), lasted), rate(recorded, lasted + recovery));
        Figures { sustained, offered, recorded, calls, reads, replacement, recovery, growth_mib }
    }

    /// Requests are due `gap` apart, whatever became of the earlier ones.
    fn begin(&self, route: &Arc<Route>, callers: usize, gap: Duration) -> (Arc<Burst>, Vec<JoinHandle<Vec<Call>>>) {
        let (is_over, begun, pushed_back) = Default::default();
        let burst = Arc::new(Burst { began: Instant::now(), is_over, begun, pushed_back });
        let start = |_| self.runtime.spawn(keep_calling(route.clone(), burst.clone(), self.next_serial.clone(), gap));
        let callers = (0..callers).map(start).collect();
        (burst, callers)
    }

    fn end(&mut self, way: Way, burst: &Burst, callers: Vec<JoinHandle<Vec<Call>>>) -> Vec<Call> {
        burst.is_over.store(true, Relaxed);
        let calls: Vec<_> = callers.into_iter().flat_map(|caller| self.runtime.block_on(caller).unwrap()).collect();
        for call in &calls {
            match &call.outcome {
                Outcome::Recorded => self.acknowledged.extend(call.serial..call.serial + way.commands()),
                Outcome::PushedBack => {}
                Outcome::Unknown => _ = self.unknown.insert(call.serial),
                Outcome::Wrong(answer) => panic!("{way:?}: neither recorded nor pushed back: {answer}"),
            }
        }
        calls
    }

    /// That takes the agent's reports, the scheduler's plan, the relay's feed and the gateway's reads.
    fn replace_the_task(&mut self) -> Duration {
        self.failures += 1;
        timed(|| {
            self.cluster.write("fail", "");
            self.cluster.await_allocs("canary", "failed", self.failures);
            self.cluster.await_allocs("canary", "running", 1);
        })
    }

    /// Returns once the gateway shows all that came before.
    fn write(&self) {
        let body = json!({"NodeID": self.node, "Meta": {"calm": self.acknowledged.len().to_string()}});
        self.cluster.api().send("POST", "/v1/client/metadata", &body.to_string()).json();
    }

    /// Each process's most resident memory since the last call, and what it has now.
    fn peaks_mib(&self) -> Vec<(&'static str, f64, f64)> {
        let measure = |name: &&'static str| {
            let pid = self.cluster.process(name).pid();
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            fs::write(format!("/proc/{pid}/clear_refs"), "5").unwrap();
            let kib = |field| status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
            let [peak, now] = ["VmHWM:", "VmRSS:"].map(|field| kib(field).unwrap().parse::<f64>().unwrap() / 1024.0);
            (*name, peak, now)
        };
        SERVICES.iter().chain(&[AGENT, "nats"]).map(measure).collect()
    }

    /// The log must hold each acknowledged command once, none that was pushed back, and no verdict. Gives the count.
    pub fn check_the_log(mut self) -> usize {
        let events = self.cluster.events();
        let verdict = events.iter().find(|event| event["type"] == "NodeDown");
        assert_eq!(verdict, None);
        let sets = events.iter().filter(|event| event["type"] == "NodeMetaSet" && event["key"] == KEY);
        let mut logged: Vec<u64> = sets.map(|event| event["value"].as_str().unwrap().parse().unwrap()).collect();
        // Each of those may be there once.
        logged.retain(|serial| !self.unknown.remove(serial));
        logged.sort();
        self.acknowledged.sort();
        assert!(logged == self.acknowledged, "{} acknowledged, {} in the log", self.acknowledged.len(), logged.len());
        logged.len()
    }
}

async fn keep_calling(route: Arc<Route>, burst: Arc<Burst>, next_serial: Arc<AtomicU64>, gap: Duration) -> Vec<Call> {
    let (mut caller, mut calls) = (Caller::new(), Vec::new());
    loop {
        let due = burst.began + gap * burst.begun.fetch_add(1, Relaxed) as u32;
        let is_too_slow = !burst.pushed_back.load(Relaxed) && burst.began.elapsed() > HURRY_AFTER;
        let due = if is_too_slow { due.min(Instant::now()) } else { due };
        tokio::time::sleep_until(due.into()).await;
        if burst.is_over.load(Relaxed) || burst.began.elapsed() > LONGEST_BURST {
            return calls;
        }
        let serial = next_serial.fetch_add(route.way.commands(), Relaxed);
        let outcome = caller.call(&route, serial).await;
        burst.pushed_back.fetch_or(outcome == Outcome::PushedBack, Relaxed);
        calls.push(Call { serial, outcome, took: due.elapsed() });
    }
}

fn timed(action: impl FnOnce()) -> Duration {
    let begun = Instant::now();
    action();
    begun.elapsed()
}
