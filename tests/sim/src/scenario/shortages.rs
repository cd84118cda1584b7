//! What makes a machine run short, and what goes wrong while it protects itself.

use drayman_events::{
    Cleanup, NodeId, PressureSignal, Span,
    evictor::{Policy, Quantity},
};
use drayman_evictor::Layout;

use crate::{
    cluster::Cluster,
    dice::Dice,
    net::{Addr, Input},
    node::{Fuse, Hog, Machine, Part},
    world::World,
};

/// Each is given a node, one of its signals and a length, which it may ignore.
type Shortage = fn(&mut Cluster, NodeId, PressureSignal, Span);

const SHORTAGES: &[(u32, Shortage)] = &[
    (16, grow),
    (10, hog),
    (1, hog_for_good),
    (10, leave_images),
    (4, |cluster, node, signal, length| fail(cluster, node, Part::Meter(signal), length)),
    (2, |cluster, node, _, length| fail(cluster, node, Part::Usage, length)),
    (4, fail_a_cleanup),
    (2, |cluster, node, _, _| cluster.hand(Addr::Agent(node), Input::Tidy)),
    (3, kill_evictor),
    (2, pause_evictor),
    (6, |cluster, node, _, _| cluster.world.machine(node).evictor_fuse = fuse(&mut cluster.world.dice)),
    (4, |cluster, node, _, _| cluster.world.machine(node).agent_fuse = fuse(&mut cluster.world.dice)),
];

pub fn equip(machine: &mut Machine, dice: &mut Dice) {
    machine.supply.is_scarce = true;
    machine.supply.layout =
        dice.weighted(&[(1, Layout::NoImagefs), (2, Layout::OneFilesystem), (2, Layout::SeparateImagefs)]);
    let mut policy = Policy {
        hard: Default::default(),
        interval: dice.seconds(1..=5),
        pressure_transition: dice.seconds(2..=20),
        max_grace: dice.seconds(0..=15),
        enforce_ephemeral_disk: dice.percent(15),
        ..Policy::default()
    };
    let percent = |percent| Quantity::percent(percent, u64::MAX);
    for signal in machine.supply.signals().iter().copied() {
        policy.hard.extend(dice.percent(85).then_some((signal, percent(10))));
        policy.soft.extend(dice.percent(50).then(|| (signal, (percent(20), dice.seconds(0..=10)))));
        policy.minimum_reclaim.extend(dice.percent(40).then(|| (signal, percent(dice.number(1..=15)))));
    }
    machine.config.client.eviction = policy;
}

/// A few at once, so that they meet, and most often where tasks run. Gives the node, so that a fault can follow there.
pub fn strike(cluster: &mut Cluster, node: NodeId) -> NodeId {
    let World { machines, dice, now, .. } = &mut cluster.world;
    let homes = machines.iter().flat_map(|(id, machine)| machine.running(*now).map(|_| *id));
    let node = dice.pick(&homes.chain([node]).collect::<Vec<_>>());
    let signals = cluster.world.machine(node).supply.signals();
    let signal = cluster.world.dice.pick(signals);
    for _ in 0..cluster.world.dice.number(1..=3) {
        let length = cluster.world.dice.millis(200..=30_000);
        cluster.world.dice.weighted(SHORTAGES)(cluster, node, signal, length);
    }
    node
}

/// Tasks shrink again. What else was begun runs its course.
pub fn stop(world: &mut World) {
    for machine in world.machines.values_mut() {
        (machine.evictor_fuse, machine.agent_fuse) = Default::default();
        machine.shrink();
    }
}

fn fuse(dice: &mut Dice) -> Fuse {
    Fuse(Some(dice.number(0..=12)))
}

fn grow(cluster: &mut Cluster, node: NodeId, _: PressureSignal, _: Span) {
    let World { machines, dice, now, .. } = &mut cluster.world;
    let machine = machines.get_mut(&node).expect("every node has a machine");
    let running: Vec<_> = machine.running(*now).map(|(id, _)| id.clone()).collect();
    if !running.is_empty() {
        let (id, load) = (dice.pick(&running), machine.growing_load(*now, dice));
        let line = format!("FAULT {id} grows: {load}");
        machine.runs.get_mut(&id).expect("it runs").loads.push(load);
        cluster.world.tell(line);
    }
}

/// Enough to bring the machine near its thresholds, or past them.
fn nearly_all(world: &mut World, node: NodeId, signal: PressureSignal) -> u64 {
    let machine = &world.machines[&node];
    let available = machine.available(world.now)[machine.supply.shown_as(signal) as usize];
    available.saturating_sub(machine.thousandths(signal, world.dice.number(40..=220)))
}

fn add_hog(cluster: &mut Cluster, node: NodeId, hog: Hog) {
    let Hog { signal, amount, until } = hog;
    let length = until.map_or("good".to_owned(), |until| until.since(cluster.world.now).to_string());
    cluster.world.tell(format_args!("FAULT machine {} loses {amount} of {signal} for {length}", node.short()));
    cluster.world.machine(node).supply.hogs.push(hog);
    if signal == PressureSignal::Memory {
        cluster.hand(Addr::Evictor(node), Input::Alarm);
    }
}

fn hog(cluster: &mut Cluster, node: NodeId, signal: PressureSignal, length: Span) {
    let amount = nearly_all(&mut cluster.world, node, signal);
    add_hog(cluster, node, Hog { signal, amount, until: Some(cluster.world.now + length) });
}

/// It crosses every threshold by itself. A smaller one would have work placed and evicted there, ever more rarely.
fn hog_for_good(cluster: &mut Cluster, node: NodeId, signal: PressureSignal, _: Span) {
    let amount = cluster.world.machine(node).thousandths(signal, 905);
    add_hog(cluster, node, Hog { signal, amount, until: None });
}

fn leave_images(cluster: &mut Cluster, node: NodeId, signal: PressureSignal, _: Span) {
    let signal = if signal.counts_bytes() { PressureSignal::ImagefsBytes } else { PressureSignal::ImagefsInodes };
    if cluster.world.machine(node).supply.layout != Layout::NoImagefs {
        let amount = nearly_all(&mut cluster.world, node, signal);
        cluster.world.tell(format_args!("FAULT machine {} has an unused image of {amount} of {signal}", node.short()));
        cluster.world.machine(node).supply.images.push((signal, amount));
    }
}

fn fail(cluster: &mut Cluster, node: NodeId, part: Part, length: Span) {
    // Often only once the evictor has begun to act.
    let from = cluster.world.now + cluster.world.dice.millis(0..=4000);
    let wait = from.since(cluster.world.now);
    cluster.world.tell(format_args!("FAULT on machine {}, in {wait}, {part:?} fails for {length}", node.short()));
    cluster.world.machine(node).supply.broken.insert(part, from..from + length);
}

fn fail_a_cleanup(cluster: &mut Cluster, node: NodeId, _: PressureSignal, length: Span) {
    let cleanup = cluster.world.dice.pick(&[Cleanup::DeadContainers, Cleanup::AllocDirs, Cleanup::UnusedImages]);
    fail(cluster, node, Part::Cleanup(cleanup), length);
}

fn kill_evictor(cluster: &mut Cluster, node: NodeId, _: PressureSignal, _: Span) {
    cluster.world.tell(format_args!("FAULT {} is killed", Addr::Evictor(node)));
    cluster.kill(Addr::Evictor(node), Span::ZERO);
}

/// For no longer than its agent would wait.
fn pause_evictor(cluster: &mut Cluster, node: NodeId, _: PressureSignal, length: Span) {
    let length = length.min(Span::from_secs(10));
    cluster.world.tell(format_args!("FAULT {} is paused for {length}", Addr::Evictor(node)));
    cluster.host(Addr::Evictor(node)).paused_until = cluster.world.now + length;
}
