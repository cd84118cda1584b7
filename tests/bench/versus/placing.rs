//! Placements on nodes that are registered and run nothing. The nodes are simulated.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufReader, Write},
    net::TcpStream,
    time::{Duration, Instant},
};

use drayman_events::NodeId;
use drayman_harness::{Api, wait_until};
use serde_json::{Value, json};

use super::{
    Figure, Figures,
    stand::{NATS, Side, Stand},
};
use crate::{
    fleet::{self, agents},
    tasks::{body, spec},
};

const NODES: usize = 1000;
/// Nobody sends their heartbeats.
const SETTINGS: &str = "server {\nheartbeat_grace = \"1h\"\n}";
/// A figure of this much is a lower bound.
pub const PATIENCE: Duration = Duration::from_secs(30);
const SUBMITTERS: usize = 8;

pub fn one_job(side: Side, figures: &mut Figures) {
    let plain = spec("plain", "service", NODES, "true");
    let mut spread = plain.clone();
    spread["Spreads"] = json!([{"Attribute": "${meta.rack}", "Weight": 100}]);
    for (figure, job) in [(Figure::Place, plain), (Figure::PlaceSpread, spread)] {
        on_idle_nodes(side, |stand| figures.time(figure, side, place(&stand.api, &[job])));
    }
}

pub fn many_jobs(side: Side, figures: &mut Figures) {
    let jobs: Vec<_> = (0..200).map(|number| spec(&format!("job-{number}"), "service", 10, "true")).collect();
    on_idle_nodes(side, |stand| figures.time(Figure::PlaceJobs, side, place(&stand.api, &jobs)));
}

/// Fewer nodes is a tighter packing, and fewer replicas of a job on one node a safer one.
pub fn packing(side: Side, figures: &mut Figures) {
    let jobs: Vec<_> = (0..60).map(|number| fleet::mixed_job(number, [2, 5, 20, 40][number % 4], 10)).collect();
    on_idle_nodes(side, |stand| {
        assert!(place(&stand.api, &jobs) < PATIENCE);
        let mut replicas = BTreeMap::<_, usize>::new();
        for alloc in stand.api.list("/v1/allocations") {
            *replicas.entry((alloc["NodeID"].to_string(), alloc["JobID"].to_string())).or_default() += 1;
        }
        let nodes: BTreeSet<_> = replicas.keys().map(|(node, _)| node).collect();
        figures.add(Figure::NodesUsed, side, nodes.len() as f64);
        figures.add(Figure::Crowded, side, replicas.values().map(|count| count - 1).sum::<usize>() as f64);
    });
}

fn on_idle_nodes(side: Side, work: impl FnOnce(&Stand) + Send) {
    Stand::with(side, 0, SETTINGS, |stand| {
        wait_until("a leader", || stand.api.try_get("/v1/nodes").is_some());
        match stand.side {
            Side::Drayman => agents::register_only(NATS, NODES),
            Side::Nomad => register_with_nomad(),
        }
        stand.await_nodes(NODES);
        std::thread::sleep(Duration::from_secs(2));
        work(stand);
    });
}

/// From the first submit until every job's evaluation is complete.
fn place(api: &Api, jobs: &[Value]) -> Duration {
    let bodies: Vec<_> = jobs.iter().map(body).collect();
    let began = Instant::now();
    std::thread::scope(|scope| {
        for bodies in bodies.chunks(bodies.len().div_ceil(SUBMITTERS)) {
            scope.spawn(move || {
                let answers: Vec<_> = bodies.iter().map(|body| api.send("PUT", "/v1/jobs", body).json()).collect();
                answers.iter().for_each(|answer| await_eval(api, answer["EvalID"].as_str().unwrap(), began));
            });
        }
    });
    let took = began.elapsed().min(PATIENCE);
    for job in jobs.iter().filter(|_| took < PATIENCE) {
        let summary = api.get(&format!("/v1/job/{}/summary", job["ID"].as_str().unwrap()));
        assert_eq!(summary["Summary"]["main"]["Starting"], job["TaskGroups"][0]["Count"], "{summary}");
    }
    took
}

fn await_eval(api: &Api, eval: &str, began: Instant) {
    let mut index = 0;
    while began.elapsed() < PATIENCE {
        let answer = api.send("GET", &format!("/v1/evaluation/{eval}?index={index}&wait=1s"), "");
        index = answer.index();
        if answer.json()["Status"] == "complete" {
            return;
        }
    }
}

/// Over its RPC port, since its HTTP API takes no nodes. They are like those of [`agents::profile`].
fn register_with_nomad() {
    const PLAIN_RPC: u8 = 1;
    let mut link = TcpStream::connect("127.0.0.1:4647").unwrap();
    link.write_all(&[PLAIN_RPC]).unwrap();
    let mut replies = BufReader::new(link.try_clone().unwrap());
    for number in 0..NODES {
        let (profile, ids) = (agents::profile(number), [(); 2].map(|()| drayman_bus::random_id::<NodeId>()));
        let resources = json!({
            "Cpu": {"CpuShares": profile.capacity.cpu_mhz, "TotalCpuCores": 8, "ReservableCpuCores": [0, 1, 2, 3, 4, 5, 6, 7]},
            "Memory": {"MemoryMB": profile.capacity.memory_mb},
            "Disk": {"DiskMB": profile.capacity.disk_mb},
            "Networks": [{"Mode": "host", "Device": "lo", "IP": "127.0.0.1", "CIDR": "127.0.0.1/32", "MBits": 1000}],
            "NodeNetworks": [{
                "Mode": "host", "Device": "lo",
                "Addresses": [{"Family": "ipv4", "Alias": "default", "Address": "127.0.0.1"}],
            }],
        });
        let node = json!({
            "ID": ids[0].to_string(), "SecretID": ids[1].to_string(), "Name": profile.name, "Datacenter": "dc1",
            "NodePool": "default", "Status": "ready", "Meta": profile.static_meta, "ReservedResources": {},
            "Attributes": {"kernel.name": "linux", "driver.raw_exec": "1", "nomad.version": "1.11.3"},
            "Drivers": {"raw_exec": {"Detected": true, "Healthy": true}},
            "NodeResources": resources,
        });
        let call =
            [json!({"ServiceMethod": "Node.Register", "Seq": number}), json!({"Node": node, "Region": "global"})];
        let call = call.map(|part| rmp_serde::to_vec(&part).unwrap()).concat();
        // A new leader refuses until it has made its keys.
        wait_until("Nomad to take a node", || {
            link.write_all(&call).unwrap();
            let header: Value = rmp_serde::from_read(&mut replies).unwrap();
            let _: serde::de::IgnoredAny = rmp_serde::from_read(&mut replies).unwrap();
            header["Error"] == ""
        });
    }
}
