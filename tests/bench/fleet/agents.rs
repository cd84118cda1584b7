//! Agents that speak the real protocol, each over a NATS connection of its own, and start no processes.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use drayman_bus::{Bus, SliceFollower, deliver, now, random_id};
use drayman_events::{
    Actor, Command, Ending, NodeId, NodeProfile, Resources, Sender, TaskChange,
    subjects::FromNode,
    wire::{self, Heartbeat, HeartbeatReply, MAX_REQUEST_COMMANDS, Request},
};
use drayman_state::{Alloc, Phase, fixtures, slice::Slice};
use futures_util::{Stream, StreamExt, stream};
use tokio::{runtime::Runtime, sync::watch, task::JoinHandle, time::Instant};

pub const RACKS: usize = 20;
const JOINING_AT_ONCE: usize = 64;

pub struct Agents {
    pub nodes: Vec<Agent>,
    pub tally: Arc<Tally>,
    /// One for connections and heartbeats, and one for work. Real agents do not wait for each other's work.
    _runtimes: [Runtime; 2],
}

pub struct Agent {
    pub node: NodeId,
    slice: watch::Receiver<Option<Slice>>,
    tasks: [JoinHandle<()>; 2],
}

impl Agent {
    pub fn allocs(&self) -> usize {
        self.slice.borrow().as_ref().map_or(0, |slice| slice.allocs.len())
    }

    pub fn fail(&self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

#[derive(Default)]
pub struct Tally {
    /// Reports of a start that the recorder has answered.
    pub started: AtomicUsize,
    /// Heartbeats that were the first to be answered on a connection.
    pub greeted: AtomicUsize,
}

pub fn profile(number: usize) -> NodeProfile {
    NodeProfile {
        static_meta: [("rack".to_owned(), format!("r{}", number % RACKS))].into(),
        capacity: Resources { cpu_mhz: 32_000, memory_mb: 65_536, disk_mb: 500_000 },
        ..fixtures::profile(&format!("n{number}"))
    }
}

pub fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// They hang up at once.
pub fn register_only(nats: &str, count: usize) {
    runtime().block_on(join(nats, count).count());
}

fn join(nats: &str, count: usize) -> impl Stream<Item = (Bus, NodeId)> {
    stream::iter(0..count).map(move |number| register(nats, number, count)).buffer_unordered(JOINING_AT_ONCE)
}

/// As the `number`th of `count`, with the `client.ping_interval` that docs/operations.md advises for so many.
pub async fn register(nats: &str, number: usize, count: usize) -> (Bus, NodeId) {
    let (node, ping_interval) = (random_id(), Duration::from_secs((count as u64 / 2000).clamp(1, 5)));
    let bus = Bus::connect_pinging(nats, "simulated agent", Some(node), ping_interval).await.unwrap();
    let command = Command::RegisterNode { profile: profile(number).into(), pressure: Vec::new() };
    let commands = vec![(Actor::Node(node), command)];
    let request = Request { sender: Sender::Session(random_id()), first_number: 1, commands };
    assert_eq!(deliver(&bus, Some(node), &request).await[0].refused, None);
    (bus, node)
}

impl Agents {
    pub fn start(nats: &str, count: usize) -> Self {
        let (links, work, tally) = (runtime(), runtime(), Arc::<Tally>::default());
        let serve = async |(bus, node): (Bus, NodeId)| {
            let following = work.spawn({
                let bus = bus.clone();
                async move { SliceFollower::start(&bus, node).await.unwrap() }
            });
            let slice = following.await.unwrap();
            let reporting = work.spawn(report(bus.clone(), node, slice.watch(), tally.clone()));
            Agent { node, slice: slice.watch(), tasks: [reporting, links.spawn(beat(bus, node, slice, tally.clone()))] }
        };
        let nodes = links.block_on(join(nats, count).map(serve).buffer_unordered(JOINING_AT_ONCE).collect());
        Self { nodes, tally, _runtimes: [links, work] }
    }
}

async fn beat(bus: Bus, node: NodeId, slice: SliceFollower, tally: Arc<Tally>) {
    let (mut interval, mut is_new) = (Duration::from_secs(1), true);
    loop {
        bus.wait_until_connected().await;
        let (mut connection, sent) = (bus.connection(), Instant::now());
        let payload = wire::encode(&Heartbeat { unreported: false });
        let reply = bus.request(FromNode::Heartbeat.subject(node), payload.into(), interval).await;
        let mut pause = Duration::from_secs(1);
        if let Ok(reply) = reply {
            let reply: HeartbeatReply = wire::decode(&reply).unwrap();
            reply.head.into_iter().for_each(|head| slice.compare(head));
            (interval, pause) = [Duration::from(reply.ttl) / 3; 2].into();
            tally.greeted.fetch_add(std::mem::take(&mut is_new).into(), Relaxed);
        }
        is_new |= tokio::time::timeout_at(sent + pause, connection.changed()).await.is_ok();
    }
}

/// A task starts as soon as it is heard of, and ends as soon as it is told to.
async fn report(bus: Bus, node: NodeId, mut slice: watch::Receiver<Option<Slice>>, tally: Arc<Tally>) {
    let (mut told, mut number) = (BTreeSet::new(), 1);
    while slice.changed().await.is_ok() {
        let is_due = |alloc: &&Arc<Alloc>| {
            (alloc.stop.is_some() || alloc.phase == Phase::Placed) && told.insert((alloc.id, alloc.stop.is_some()))
        };
        let reports: Vec<_> = {
            let slice = slice.borrow_and_update();
            slice.iter().flat_map(|slice| slice.allocs.values()).filter(is_due).map(|alloc| news_of(alloc)).collect()
        };
        for reports in reports.chunks(MAX_REQUEST_COMMANDS) {
            let commands = reports.iter().map(|report| (Actor::Node(node), report.clone())).collect();
            let request = Request { sender: Sender::Outbox(node), first_number: number, commands };
            assert!(deliver(&bus, Some(node), &request).await.iter().all(|answer| answer.refused.is_none()));
            number += reports.len() as u64;
            let starts = reports.iter().filter(|report| matches!(report, Command::ReportTask { .. }));
            tally.started.fetch_add(starts.count(), Relaxed);
        }
    }
}

fn news_of(alloc: &Alloc) -> Command {
    match alloc.stop {
        Some(_) => Command::ReportAllocEnded { alloc: alloc.id, at: now(), ending: Ending::Stopped },
        None => Command::ReportTask { alloc: alloc.id, task: "main".into(), at: now(), change: TaskChange::Started },
    }
}
