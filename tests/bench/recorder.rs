//! The recorder's rate, as a share of what JetStream alone takes in messages of the same size.

use std::time::{Duration, Instant};

use async_nats::jetstream::{self, stream::Config};
use bytes::Bytes;
use drayman_bus::{Bus, deliver, random_id};
use drayman_events::{
    Actor, Command, MetaChange, NodeId, Sender,
    wire::{MAX_REQUEST_COMMANDS, Request},
};
use drayman_harness::Cluster;
use futures_util::future::join_all;

use crate::{DRAYMAN, fleet::agents};

const LENGTH: Duration = Duration::from_secs(4);
/// Senders, and the commands in each of their requests.
const LOADS: [(usize, usize); 4] = [(1, 1), (64, 1), (64, 16), (8, MAX_REQUEST_COMMANDS)];
const RAW_IN_FLIGHT: [usize; 2] = [1, 64];

/// Neither stream has a reader. Each command sets one key of a node's metadata.
pub fn beside_raw_jetstream() {
    let mut cluster = Cluster::new(DRAYMAN, "");
    ["nats", "recorder"].into_iter().for_each(|name| cluster.start(name));
    cluster.await_health("recorder", "active");
    let (runtime, nats) = (agents::runtime(), cluster.nats_url());
    let (_, node) = runtime.block_on(agents::register(&nats, 0, 1));
    let bus = runtime.block_on(Bus::connect(&*nats, "benchmark", None)).unwrap();
    let totals = || {
        ["record_bytes_count", "record_bytes_sum", "record_commands_sum"]
            .map(|name| cluster.metric("recorder", &format!("drayman_recorder_{name}")))
    };
    for (senders, commands) in LOADS {
        let (before, began) = (totals(), Instant::now());
        runtime.block_on(join_all((0..senders).map(|sender| keep_sending(&bus, node, sender, commands, began))));
        let (took, after) = (began.elapsed().as_secs_f64(), totals());
        let [records, bytes, decided] = [0, 1, 2].map(|at| (after[at] - before[at]) / took);
        let size = (bytes / records) as usize;
        println!(
            "{senders} senders of {commands}: {decided:.0} commands a second, in {records:.0} records of {size} bytes"
        );
        for in_flight in RAW_IN_FLIGHT {
            let raw = runtime.block_on(raw_rate(&bus, size, in_flight));
            println!("  {:.2} of the {raw:.0} that JetStream takes with {in_flight} in flight", records / raw);
        }
    }
}

async fn keep_sending(bus: &Bus, node: NodeId, sender: usize, commands: usize, began: Instant) {
    let mut request = Request { sender: Sender::Session(random_id()), first_number: 1, commands: Vec::new() };
    while began.elapsed() < LENGTH {
        let set = |number: u64| {
            let changes = [(format!("k{sender}"), MetaChange::Set(number.to_string()))].into();
            (Actor::anonymous(), Command::ApplyMeta { node, changes })
        };
        request.commands = (request.first_number..).take(commands).map(set).collect();
        assert!(deliver(bus, None, &request).await.iter().all(|answer| answer.refused.is_none()));
        request.first_number += commands as u64;
    }
}

/// Messages a second.
async fn raw_rate(bus: &Bus, size: usize, in_flight: usize) -> f64 {
    let jetstream = jetstream::new(bus.client().clone());
    jetstream.create_stream(Config { name: "raw".to_owned(), ..Config::default() }).await.unwrap();
    let (payload, began) = (Bytes::from(vec![1; size]), Instant::now());
    let publish = async |_| {
        let mut stored = 0u32;
        while began.elapsed() < LENGTH / 2 {
            jetstream.publish("raw", payload.clone()).await.unwrap().await.unwrap();
            stored += 1;
        }
        stored
    };
    let stored: u32 = join_all((0..in_flight).map(publish)).await.into_iter().sum();
    let rate = f64::from(stored) / began.elapsed().as_secs_f64();
    jetstream.delete_stream("raw").await.unwrap();
    rate
}
