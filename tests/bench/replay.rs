//! How fast a log becomes a state, and how that compares with only reading it.

use std::time::Instant;

use async_nats::jetstream::{self, consumer::push::OrderedConfig};
use drayman_bus::{Archive, Bus, LogReader, Step};
use drayman_events::{record::Position, subjects};
use drayman_state::{Scope, State};
use futures_util::StreamExt;

use crate::{
    measure::{cpu_by_thread, cpu_since},
    recorded::{Recorded, verdict, wait_long},
};

const RECORDS_BETWEEN_CHECKPOINTS: u64 = 1024;

/// Events a second. Each pass gives the number of events that it went through.
async fn rate(name: &str, nats: u32, pass: impl Future<Output = u64>) -> f64 {
    let reader = std::process::id();
    let (before, begun) = (cpu_by_thread(&[reader, nats]), Instant::now());
    let events = pass.await as f64;
    let rate = events / begun.elapsed().as_secs_f64();
    let [reader, nats] = [reader, nats].map(|pid| cpu_since(&before, &[pid]).as_nanos() as f64 / events);
    println!(
        "  {name}: {rate:.0} events a second; CPU for each: {reader:.0} ns in the reader, {nats:.0} in nats-server"
    );
    rate
}

async fn read_stream(bus: &Bus, head: Position) -> u64 {
    let config = OrderedConfig { deliver_subject: bus.client().new_inbox(), ..OrderedConfig::default() };
    let consumer = jetstream::new(bus.client().clone()).create_consumer_on_stream(config, subjects::STREAM).await;
    let mut messages = consumer.unwrap().messages().await.unwrap();
    while messages.next().await.unwrap().unwrap().info().unwrap().stream_sequence < head.serial {}
    head.index.0
}

/// Fetches the segments and unpacks their records.
async fn read_archive(bus: &Bus, head: Position) -> u64 {
    let (archive, mut reached) = (Archive::new(bus), 0);
    for object in archive.list(head.incarnation).await.unwrap().segments() {
        reached = archive.segment(object).await.unwrap().coverage.end.index.0;
    }
    assert!(reached >= head.index.0, "the archive ends at {reached}");
    reached
}

/// Verifies and decodes every record, and applies it if there is a state, with the calls that a follower makes.
async fn replay(bus: &Bus, mut state: Option<&mut State>) -> u64 {
    let mut reader = LogReader::retained(bus, None);
    loop {
        match (reader.step().await.unwrap(), &mut state) {
            (Step::Record(record, ..), Some(state)) => {
                state.apply_record(&record);
                if record.position.serial % RECORDS_BETWEEN_CHECKPOINTS == 0 {
                    state.take_changes();
                }
                reader.give_back(record);
            }
            (Step::Record(record, ..), None) => reader.give_back(record),
            (Step::CaughtUp(cursor), state) => {
                state.iter().for_each(|state| state.prepare_for_questions());
                return cursor.position.index.0;
            }
            (Step::Snapshot { .. }, _) => panic!("a part of the history has expired"),
        }
    }
}

async fn compare(source: &str, bus: &Bus, nats: u32, read: impl Future<Output = u64>) {
    let mut state = State::new(Scope::Everything);
    println!("from the {source}");
    let read = rate("read", nats, read).await;
    rate("verified and decoded", nats, replay(bus, None)).await;
    let replayed = rate("replayed into a state", nats, replay(bus, Some(&mut state))).await;
    assert_eq!(state.check_invariants(), Ok(()));
    println!("  at least 1,000,000 a second: {}", verdict(replayed >= 1e6));
    println!("  at least half the rate of reading: {} ({:.2})", verdict(replayed >= read / 2.0), replayed / read);
}

pub fn stream_and_archive() {
    let Recorded { mut cluster, bus, runtime, head, .. } = Recorded::new();
    let nats = cluster.process("nats").pid();
    runtime.block_on(compare("stream", &bus, nats, read_stream(&bus, head)));

    let services = ["recorder", "gc", "gateway"];
    services.iter().for_each(|service| cluster.start(service));
    wait_long("the services", || services.iter().all(|service| cluster.health(service) == "active"));
    let mut compaction = cluster.begin(cluster.drayman_command(&["log", "compact"]));
    wait_long("the compaction", || compaction.exited().is_some());
    compaction.wait().ok();
    services.iter().for_each(|service| cluster.kill(service));
    runtime.block_on(compare("archive", &bus, nats, read_archive(&bus, head)));
}
