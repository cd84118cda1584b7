//! A real nats-server that holds the long history of a busy cluster.

use std::time::{Duration, Instant};

use drayman_annals::fixtures::{Fleet, Traffic};
use drayman_bus::{Bus, LogStream};
use drayman_events::{
    Epoch, Timestamp,
    record::{Position, RecordWriter},
};
use drayman_harness::{Cluster, wait_for};
use drayman_story::Subject;
use tokio::runtime::Runtime;

use crate::DRAYMAN;

/// The history takes about half of this, so none of it is in the future or has expired.
const NANOS_PER_EVENT: u64 = 200_000_000;
const SUBJECTS_OF_EACH_KIND: u64 = 10;

/// Only NATS runs.
pub struct Recorded {
    pub cluster: Cluster,
    pub bus: Bus,
    pub runtime: Runtime,
    pub head: Position,
    /// From all over the history, so most of the allocations have been collected.
    pub subjects: Vec<Subject>,
}

/// `BENCH_EVENTS` sets a smaller count, for a quick look. The fleet shrinks with it.
fn events() -> u64 {
    crate::measure::setting("BENCH_EVENTS", 10_000_000) as u64
}

impl Recorded {
    /// Every event comes from the real `decide`, and goes straight into the stream, in full records.
    pub fn new() -> Self {
        let (events, mut cluster, runtime) = (events(), Cluster::new(DRAYMAN, ""), Runtime::new().unwrap());
        cluster.start("nats");
        let bus = runtime.block_on(Bus::connect(&cluster.nats_url(), "bench", None)).unwrap();
        let stream = runtime.block_on(async { LogStream::new(&bus) });
        wait_for("JetStream", || runtime.block_on(stream.ensure(1)).ok());
        let mut head = Position::start(runtime.block_on(stream.extent()).unwrap().unwrap().cluster.unwrap());

        let share = |of_ten_million: u64| (of_ten_million * events.min(10_000_000) / 10_000_000).max(5) as usize;
        let fleet = Fleet { nodes: share(5000), jobs: share(1800), replicas: 50 };
        let start = Timestamp::from_unix_nanos(drayman_bus::now().unix_nanos() - (events * NANOS_PER_EVENT) as i64);
        let (mut traffic, mut subjects, mut bytes) = (Traffic::new(fleet, 1, start), Vec::new(), 0);
        let (mut sample_at, begun) = (0, Instant::now());
        while head.index.0 < events {
            let mut record = RecordWriter::new(head, Epoch(1));
            while !record.is_full() {
                let entry = traffic.next().unwrap();
                record.push(&entry).unwrap();
                let placed = entry.events.iter().filter(|logged| logged.event.name() == "AllocPlaced");
                if let Some(about) = placed.filter(|it| it.index.0 >= sample_at).map(|it| it.event.about()).next() {
                    let job = about.job.map(|(namespace, id)| drayman_events::JobKey::new(namespace, id));
                    let all = [about.alloc.map(Subject::Alloc), job.map(Subject::Job), about.node.map(Subject::Node)];
                    subjects.extend(all.into_iter().flatten());
                    sample_at += events / SUBJECTS_OF_EACH_KIND;
                }
            }
            let (message, position) = record.seal();
            bytes += message.len();
            runtime.block_on(stream.append(message.into(), head.serial)).unwrap();
            head = position;
        }
        let state = &traffic.state;
        println!(
            "recorded {} events in {} records, {} MiB, in {:.0?}; at the end {} nodes, {} jobs, {} allocations",
            head.index,
            head.serial,
            bytes >> 20,
            begun.elapsed(),
            state.nodes().len(),
            state.jobs(..).count(),
            state.allocs().len()
        );
        Self { cluster, bus, runtime, head, subjects }
    }
}

/// Like `wait_until`, for what takes minutes.
pub fn wait_long(what: &str, mut holds: impl FnMut() -> bool) {
    let begun = Instant::now();
    while !holds() {
        assert!(begun.elapsed() < Duration::from_secs(1800), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}
