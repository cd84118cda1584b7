//! What a seed makes of a run: the cluster's shape, what its operators do, and what goes wrong.

pub mod contests;
pub mod faults;
mod jobs;
pub mod launches;
pub mod operator;
pub mod shortages;

use std::collections::BTreeMap;

use drayman_config::{Config, Discovery, DiscoverySource, DrainOnShutdown, Gc, HeartbeatBrake, Server};
use drayman_events::{NodeId, Span};
use drayman_state::fixtures;

use crate::{
    cluster::Cluster,
    dice::Dice,
    net::{Addr, Network},
    node::Machine,
    services::ROLES,
    world::{START, World},
};

/// No timer that a run waits for is longer.
pub const LONGEST_TIMER: Span = Span::from_secs(45);

/// Few, so that changes meet. Jobs have constraints on the first.
const META_KEYS: [&str; 3] = ["zone", "rack", "owner"];
const META_VALUES: [&str; 2] = ["east", "west"];

pub fn cluster(seed: u64, prints_story: bool) -> Cluster {
    let mut dice = Dice::new(seed);
    let settings = settings(&mut dice);
    let mut machines: BTreeMap<_, _> = (1..=dice.number(3..=6))
        .map(|number| (NodeId::from(u128::from(number) << 96), machine(number, &mut dice)))
        .collect();
    let is_scarce = seed >= shortages::FIRST_SEED;
    machines.values_mut().filter(|_| is_scarce).for_each(|machine| shortages::equip(machine, &mut dice));
    let mut addrs = vec![Addr::Gateway];
    for role in ROLES {
        addrs.extend((1..=dice.number(1..=2)).map(|copy| Addr::Service(role, copy)));
    }
    addrs.extend(machines.keys().copied().map(Addr::Agent));
    let world = World {
        now: START,
        net: Network::new(dice.pick(&[2, 10, 40])),
        dice,
        settings,
        stream: Vec::new(),
        checkpoints: BTreeMap::new(),
        listed: Some(machines.values().map(|machine| machine.profile.name.clone()).collect()),
        machines,
        is_scarce,
        has_contests: contests::are_part_of(seed),
        calm: false,
        notes: Vec::new(),
        prints_story,
    };
    let mut cluster = Cluster { world, hosts: BTreeMap::new() };
    for addr in addrs {
        cluster.host(addr).starts_at = Some(START + cluster.world.dice.millis(0..=1000));
    }
    cluster
}

fn settings(dice: &mut Dice) -> Server {
    let discovery = Discovery {
        source: dice.pick(&[DiscoverySource::File("nodes".into()), DiscoverySource::Static(Vec::new())]),
        interval: Span::from_secs(2),
        timeout: Span::from_secs(2),
        drain_deadline: dice.seconds(0..=30),
    };
    let discovery = dice.percent(50).then_some(discovery);
    let node_threshold = dice.seconds(20..=30);
    Server {
        history: drayman_config::Config::default().server.history,
        min_heartbeat_ttl: Span::from_secs(3),
        heartbeat_grace: dice.seconds(1..=5),
        heartbeat_brake: HeartbeatBrake { percent: 50, min_nodes: 3, hold: dice.seconds(10..=30) },
        discovery,
        gc: Gc {
            interval: Span::from_secs(10),
            job_threshold: dice.seconds(10..=30),
            eval_threshold: dice.seconds(5..=30),
            batch_eval_threshold: dice.seconds(10..=30),
            node_threshold,
            deployment_threshold: Span::from_secs(15),
            token_threshold: Span::ZERO,
        },
    }
}

fn machine(number: u32, dice: &mut Dice) -> Machine {
    let mut profile = fixtures::profile(&format!("node-{number}"));
    profile.capacity.memory_mb = dice.pick(&[768, 1536, 3072]);
    profile.static_meta = static_meta(dice);
    let mut config = Config { leave_on_terminate: dice.percent(85), ..Config::default() };
    config.client.drain_on_shutdown = Some(DrainOnShutdown {
        deadline: dice.seconds(5..=30),
        force: dice.percent(15),
        ignore_system_jobs: dice.percent(20),
    });
    Machine::new(profile, config)
}

fn static_meta(dice: &mut Dice) -> BTreeMap<String, String> {
    let entry = |key: &str| dice.percent(60).then(|| (key.to_owned(), dice.pick(&META_VALUES).to_owned()));
    META_KEYS.into_iter().filter_map(entry).collect()
}

impl World {
    fn any_node(&mut self) -> NodeId {
        self.dice.pick(&self.machines.keys().copied().collect::<Vec<_>>())
    }
}
