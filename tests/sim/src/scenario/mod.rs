//! What a seed makes of a run: the cluster's shape, what its operators do, and what goes wrong.

mod contests;
pub mod faults;
mod features;
mod history;
mod jobs;
pub mod launches;
mod operator;
pub mod registers;
mod shortages;
mod storage;
pub mod tasks;

use std::{cell::RefCell, collections::BTreeMap};

use drayman_config::{Config, Discovery, DiscoverySource, DrainOnShutdown, Gc, HeartbeatBrake, History, Server};
use drayman_events::{NodeId, Span};
use drayman_state::{State, fixtures};

pub use self::features::Features;
use crate::{
    cluster::Cluster,
    dice::Dice,
    jetstream::JetStream,
    net::{Addr, MOST_COPIES, MOST_NODES, Network, node_id},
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
    let features = Features::new(seed, &mut dice);
    let settings = settings(&mut dice);
    let mut machines: BTreeMap<_, _> = (1..=dice.number(3..=if features.is_brief() { 4 } else { MOST_NODES }))
        .map(|number| (node_id(number), machine(number, features, &mut dice)))
        .collect();
    machines.values_mut().filter(|_| features.shortages).for_each(|machine| shortages::equip(machine, &mut dice));
    let mut addrs = vec![Addr::Gateway];
    for role in ROLES {
        addrs.extend(Addr::copies(role).take(dice.number(1..=MOST_COPIES) as usize));
    }
    addrs.extend(machines.keys().copied().map(Addr::Agent));
    let evictors = machines.keys().copied().filter(|_| features.shortages).map(Addr::Evictor);
    let world = World {
        now: START,
        net: Network::new(dice.pick(&[2, 10, 40])),
        dice,
        settings,
        jetstream: RefCell::new(JetStream::new()).into(),
        compactions: Default::default(),
        backups: Vec::new(),
        addrs: addrs.iter().copied().chain(evictors).collect(),
        answers_from: Default::default(),
        clocks: Default::default(),
        disks: Default::default(),
        listed: Some(machines.values().map(|machine| machine.profile.name.clone()).collect()),
        machines,
        features,
        calm: false,
        notes: Vec::new(),
        prints_story,
    };
    world.tell(format_args!("{features:?}"));
    let mut cluster = Cluster { world, hosts: Default::default() };
    for addr in addrs {
        cluster.host(addr).starts_at = Some(START + cluster.world.dice.millis(0..=1000));
    }
    cluster
}

/// What operators do once the cluster is up.
pub fn begin(cluster: &mut Cluster, state: &State) {
    registers::begin(cluster, state);
    operator::run_first_jobs(cluster, state);
    if cluster.world.features.launches {
        launches::begin(cluster, state);
    }
}

/// One round of what operators do. Gives the node that it was about, so that a fault can follow there.
pub fn act(cluster: &mut Cluster, state: &State) -> NodeId {
    let (features, node) = (cluster.world.features, cluster.world.any_node());
    let acts: [(bool, u32, operator::Act); 10] = [
        (true, 100, operator::act),
        (true, 40, operator::act),
        (features.contests, 100, contests::act),
        (features.launches, 100, |cluster, state, _| launches::act(cluster, state)),
        (features.services, 35, tasks::upset_a_service),
        (features.templates, 40, registers::edit_the_shared_variable),
        (features.registers, 70, registers::act),
        (features.enrolment, 25, registers::enrol_or_revoke),
        (features.compaction, 20, history::compact),
        (features.restores, 25, history::back_up_or_restore),
    ];
    for (is_part, chance, act) in acts {
        if is_part && cluster.world.dice.percent(chance) {
            act(cluster, state, node);
        }
    }
    if features.shortages && cluster.world.dice.percent(60) { shortages::strike(cluster, node) } else { node }
}

fn discovery(dice: &mut Dice) -> Discovery {
    Discovery {
        source: dice.pick(&[DiscoverySource::File("nodes".into()), DiscoverySource::Static(Vec::new())]),
        interval: Span::from_secs(2),
        timeout: Span::from_secs(2),
        drain_deadline: dice.seconds(0..=30),
    }
}

fn settings(dice: &mut Dice) -> Server {
    let discovery = dice.percent(50).then(|| discovery(dice));
    let retention = Span::from_secs(dice.pick(&[0, 15, 60, 30 * 86_400]));
    let node_threshold = dice.seconds(20..=30);
    Server {
        history: History { retention, ..Config::default().server.history },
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

fn machine(number: u32, features: Features, dice: &mut Dice) -> Machine {
    let mut profile = fixtures::profile(&format!("node-{number}"));
    profile.capacity.memory_mb = dice.pick(&[768, 1536, 3072]);
    if features.registers && dice.percent(30) {
        jobs::OTHER_POOL.clone_into(&mut profile.pool);
    }
    profile.static_meta = static_meta(dice);
    if features.storage {
        storage::equip(&mut profile, dice);
    }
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
