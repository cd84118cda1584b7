//! A real control plane under a simulated fleet, at one size and at ten times that.

pub mod agents;

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use drayman_harness::{Cluster, SERVICES};
use serde_json::{Value, json};

use self::agents::{Agent, Agents, RACKS};
use crate::{
    DRAYMAN, measure,
    tasks::{body, spec},
};

const ALLOCS_PER_NODE: usize = 100;
/// Jobs have these counts in turn.
const COUNTS: [usize; 6] = [5, 20, 75, 150, 250, 500];
/// Longer than any node may be silent.
const IDLE: Duration = Duration::from_secs(25);
/// By then the gateway has freed the state that it indexes with.
const LONG_IDLE: Duration = Duration::from_secs(75);
const PATIENCE: Duration = Duration::from_secs(600);

/// Every fifth keeps out of one rack, and every seventh keeps its replicas apart. `scale` multiplies its resources.
pub fn mixed_job(number: usize, count: usize, scale: usize) -> Value {
    let mut job = spec(&format!("job-{number}"), "service", count, "true");
    let (cpu, memory) = [(50, 64), (100, 512), (200, 128), (300, 256), (100, 128)][number / 2 % 5];
    let group = &mut job["TaskGroups"][0];
    group["Tasks"][0]["Resources"] = json!({"CPU": cpu * scale, "MemoryMB": memory * scale});
    group["Update"] = json!({"MaxParallel": 0});
    let elsewhere = json!({"LTarget": "${meta.rack}", "Operand": "!=", "RTarget": format!("r{}", number % RACKS)});
    let constraints = [(5, elsewhere), (7, json!({"Operand": "distinct_hosts"}))];
    group["Constraints"] =
        constraints.into_iter().filter(|(every, _)| number.is_multiple_of(*every)).map(|(_, it)| it).collect();
    job
}

/// `BENCH_NODES` runs one size alone.
pub fn at_two_sizes() {
    match measure::setting("BENCH_NODES", 0) {
        0 => [1000, 10_000].into_iter().for_each(run),
        nodes => run(nodes),
    }
}

fn run(nodes: usize) {
    let (cluster, began) = (Cluster::new(DRAYMAN, "").with_agents(0), Instant::now());
    let mut fleet = Fleet { agents: Agents::start(&cluster.nats_url(), nodes), cluster };
    time_until(|| fleet.agents.tally.greeted.load(Relaxed) >= nodes);
    println!("{nodes} simulated nodes joined in {:.1?}", began.elapsed());
    fleet.fill(nodes * ALLOCS_PER_NODE);
    fleet.rest();
    println!("  nodes marked down so far: {}", fleet.count_of("NodeDown"));
    fleet.read_pages();
    fleet.drain();
    fleet.restart_services();
    fleet.reconnect();
    println!("  nodes marked down so far: {}", fleet.count_of("NodeDown"));
    fleet.lose_a_tenth();
}

struct Fleet {
    agents: Agents,
    cluster: Cluster,
}

impl Fleet {
    fn control_plane(&self) -> Vec<(&'static str, u32)> {
        SERVICES.iter().chain(&["nats"]).map(|name| (*name, self.cluster.process(name).pid())).collect()
    }

    /// Gives how long `work` took, and the processor time that each process used for each of `count`.
    fn cost(&self, count: impl Fn() -> f64, work: impl FnOnce()) -> (Duration, String) {
        let mut processes = self.control_plane();
        processes.push(("the fleet", std::process::id()));
        let pids: Vec<_> = processes.iter().map(|(_, pid)| *pid).collect();
        let (before, began) = (measure::cpu_by_thread(&pids), Instant::now());
        work();
        let (took, count) = (began.elapsed(), count());
        let each = |pids: &[u32]| measure::cpu_since(&before, pids).as_secs_f64() * 1e6 / count;
        let parts: Vec<_> = processes.iter().map(|(name, pid)| format!("{name} {:.1}", each(&[*pid]))).collect();
        (took, format!("{:.1} us in the control plane ({})", each(&pids[..pids.len() - 1]), parts.join(", ")))
    }

    fn started(&self) -> usize {
        self.agents.tally.started.load(Relaxed)
    }

    fn count_of(&self, kind: &str) -> usize {
        let log = self.cluster.api().send("GET", &format!("/v1/drayman/log?type={kind}"), "");
        assert_eq!(log.status, 200, "{}", log.body);
        log.body.lines().filter(|line| !line.is_empty()).count()
    }

    fn fill(&self, allocs: usize) {
        let counts = COUNTS.into_iter().cycle().take(allocs / COUNTS.iter().sum::<usize>() * COUNTS.len());
        let job = |(number, count)| body(&mixed_job(number, count, 1));
        let (jobs, api): (Vec<_>, _) = (counts.enumerate().map(job).collect(), self.cluster.api());
        let submit = |jobs: &[String]| jobs.iter().for_each(|job| drop(api.send("PUT", "/v1/jobs", job).json()));
        let work = || {
            std::thread::scope(|scope| {
                jobs.chunks(jobs.len().div_ceil(8)).for_each(|jobs| _ = scope.spawn(|| submit(jobs)))
            });
            time_until(|| self.started() >= allocs);
        };
        let (took, cost) = self.cost(|| allocs as f64, work);
        let rate = allocs as f64 / took.as_secs_f64();
        println!("  {allocs} allocations of {} jobs running in {took:.1?}: {rate:.0} a second", jobs.len());
        println!("  each: {cost}");
    }

    fn rest(&self) {
        let is_caught_up = || {
            let pids: Vec<_> = SERVICES.iter().map(|name| self.cluster.process(name).pid()).collect();
            let before = measure::cpu_by_thread(&pids);
            std::thread::sleep(Duration::from_secs(2));
            measure::cpu_since(&before, &pids) < Duration::from_millis(500)
        };
        let (took, cost) = self.cost(|| self.started() as f64, || _ = time_until(is_caught_up));
        println!("  checkpoints and indexes at rest {took:.0?} later, for each: {cost}");
        let heartbeats = || self.cluster.metric("heartbeater", "drayman_heartbeats_total");
        let before = heartbeats();
        println!(
            "  a heartbeat, with all else that idling takes: {}",
            self.cost(|| heartbeats() - before, || std::thread::sleep(LONG_IDLE)).1
        );
        self.show_memory("PSS", measure::pss_mib);
        self.show_memory("RSS, each at its peak", measure::peak_mib);
    }

    fn show_memory(&self, kind: &str, mib_of: fn(u32) -> f64) {
        let memory: Vec<_> = self.control_plane().into_iter().map(|(name, pid)| (name, mib_of(pid))).collect();
        let parts: Vec<_> = memory.iter().map(|(name, mib)| format!("{name} {mib:.0}")).collect();
        println!("  memory: {:.0} MiB {kind} ({})", memory.iter().map(|(_, mib)| mib).sum::<f64>(), parts.join(", "));
    }

    fn read_pages(&self) {
        let api = self.cluster.api();
        for list in ["allocations", "nodes", "jobs"] {
            let mut token = String::new();
            let page = |_| {
                let began = Instant::now();
                let answer = api.send("GET", &format!("/v1/{list}?per_page=50&next_token={token}"), "");
                let took = began.elapsed();
                token = answer.headers["x-nomad-nexttoken"].to_str().unwrap().to_owned();
                took
            };
            println!("  a page of 50 {list}: {}", measure::summary((0..11).map(page).collect()));
        }
    }

    /// Those that have work, each with how much.
    fn busy_agents(&self) -> impl Iterator<Item = (&Agent, usize)> {
        self.agents.nodes.iter().map(|agent| (agent, agent.allocs())).filter(|(_, allocs)| *allocs > 0)
    }

    fn drain(&self) {
        let drain = |(agent, allocs): (&Agent, usize)| {
            let (node, expected) = (agent.node, self.started() + allocs);
            let (order, began) = (json!({"DrainSpec": {"Deadline": -1}}).to_string(), Instant::now());
            self.cluster.api().send("PUT", &format!("/v1/node/{node}/drain"), &order).json();
            time_until(|| self.started() >= expected);
            let took = began.elapsed() * ALLOCS_PER_NODE as u32 / allocs as u32;
            std::thread::sleep(Duration::from_millis(200));
            took
        };
        println!(
            "  a forced drain, for 100 allocations: {}",
            measure::summary(self.busy_agents().take(7).map(drain).collect())
        );
    }

    fn restart_services(&mut self) {
        let mut restart = |name: &&str| {
            self.cluster.kill(name);
            self.cluster.start(name);
            format!("{name} {:.1?}", time_until(|| self.cluster.health(name) == "active"))
        };
        println!("  serving after SIGKILL: {}", SERVICES.iter().map(&mut restart).collect::<Vec<_>>().join(", "));
    }

    fn reconnect(&mut self) {
        let expected = self.agents.tally.greeted.load(Relaxed) + self.agents.nodes.len();
        self.cluster.kill("nats");
        self.cluster.start("nats");
        let took = time_until(|| self.agents.tally.greeted.load(Relaxed) >= expected);
        println!("  every agent heard again {took:.1?} after NATS was killed");
        std::thread::sleep(IDLE);
    }

    fn lose_a_tenth(&self) {
        let lost: Vec<_> = self.busy_agents().take(self.agents.nodes.len() / 10).collect();
        let (allocs, before) = (lost.iter().map(|(_, allocs)| allocs).sum::<usize>(), self.started());
        lost.iter().for_each(|(agent, _)| agent.fail());
        let took = time_until(|| self.started() >= before + allocs);
        let (lost, down) = (lost.len(), self.count_of("NodeDown"));
        println!(
            "  {lost} nodes failed: {down} marked down, and their {allocs} allocations ran elsewhere after {took:.1?}"
        );
    }
}

fn time_until(mut holds: impl FnMut() -> bool) -> Duration {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting");
        std::thread::sleep((began.elapsed() / 50).clamp(Duration::from_micros(500), Duration::from_millis(50)));
    }
    began.elapsed()
}
