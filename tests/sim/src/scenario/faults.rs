//! What goes wrong. Each fault ends by itself, except the loss of a machine.

use std::ops::Range;

use drayman_events::{NodeId, Span, Timestamp};

use crate::{check::Note, cluster::Cluster, net::Addr, world::World};

/// Each is given a node and a length, which it may ignore.
type Fault = fn(&mut Cluster, NodeId, Span);

const FAULTS: &[(u32, Fault)] = &[
    (8, |cluster, _, length| on_a_service(cluster, length, crash)),
    (3, |cluster, _, length| on_a_service(cluster, length, crash_and_lose_checkpoint)),
    (6, |cluster, _, length| on_a_service(cluster, length, pause)),
    (4, |cluster, _, length| on_a_service(cluster, length, cut)),
    (5, |cluster, _, length| on_a_service(cluster, length, shake)),
    (5, |cluster, node, length| crash(cluster, Addr::Agent(node), length)),
    (3, |cluster, node, length| pause(cluster, Addr::Agent(node), length)),
    (8, |cluster, node, length| cut(cluster, Addr::Agent(node), length)),
    (5, |cluster, node, length| shake(cluster, Addr::Agent(node), length)),
    (3, |cluster, node, _| cluster.world.machine(node).crashes_after_commit = true),
    (3, reboot),
    (1, lose_machine),
    (2, |cluster, _, length| on_all(cluster, length, |addr| addr.node().is_some(), cut)),
    (2, |cluster, _, length| on_all(cluster, length, |addr| addr.node().is_none(), cut)),
    (2, |cluster, _, length| on_all(cluster, length, |addr| addr.node().is_none(), crash)),
    (2, |cluster, _, length| on_all(cluster, length, |_| true, shake)),
    (2, stop_nats),
];

const FULL_DISKS: &[(u32, Fault)] = &[
    (3, fill_nats),
    (2, |cluster, _, length| on_a_service(cluster, length, fill_disk)),
    (5, |cluster, node, length| fill_disk(cluster, Addr::Agent(node), length)),
];

const CLOCK_STEPS: &[(u32, Fault)] = &[
    (5, |cluster, _, length| on_a_service(cluster, length, step_clock)),
    (3, |cluster, node, length| step_clock(cluster, Addr::Agent(node), length)),
    (1, |cluster, _, length| on_all(cluster, length, |_| true, step_clock)),
    (2, step_servers_clocks),
];

/// These last for minutes or hours.
const LONG_FAULTS: &[(u32, Fault)] = &[
    (3, |cluster, _, length| on_a_service(cluster, length, pause)),
    (2, |cluster, node, length| pause(cluster, Addr::Agent(node), length)),
    (2, |cluster, node, length| cut(cluster, Addr::Agent(node), length)),
    (1, |cluster, node, length| crash(cluster, Addr::Agent(node), length)),
    (2, |cluster, _, length| on_all(cluster, length, |addr| addr.node().is_none(), crash)),
    (1, |cluster, _, length| on_all(cluster, length, |addr| addr.node().is_none(), pause)),
    (1, |cluster, _, length| on_all(cluster, length, |addr| addr.node().is_none(), cut)),
    (2, stop_nats),
    (1, fill_nats),
];

/// Agents try NATS again at least this often.
const LONGEST_RECONNECT_MS: u64 = 2000;

pub fn strike(cluster: &mut Cluster, node: NodeId) {
    let World { dice, features, .. } = &mut cluster.world;
    let most_ms = dice.pick(&[300, 4000, 15_000, 40_000]);
    let length = dice.millis(most_ms / 4..=most_ms);
    let weight = |is_part: bool| u32::from(is_part);
    let kinds = [(2, FAULTS), (weight(features.full_disks), FULL_DISKS), (weight(features.clock_steps), CLOCK_STEPS)];
    let faults = dice.weighted(&kinds);
    dice.weighted(faults)(cluster, node, length);
    cluster.alert_services();
}

/// Gives the stretch of it that is to be leapt over.
pub fn strike_for_long(cluster: &mut Cluster, node: NodeId) -> Range<Timestamp> {
    let World { dice, now, .. } = &mut cluster.world;
    let most = dice.pick(&[300, 3600, 6 * 3600]);
    let begins = *now + dice.seconds(10..=35);
    let ends = begins + dice.seconds(most / 4..=most);
    let length = ends.since(*now) + dice.millis(0..=8000);
    dice.weighted(LONG_FAULTS)(cluster, node, length);
    cluster.alert_services();
    begins..ends
}

/// No fault begins after this, and clocks are set right. Gives the time at which the last one ends.
pub fn stop(cluster: &mut Cluster) -> Timestamp {
    let world = &mut cluster.world;
    world.tell("faults stop");
    (world.calm, world.compactions.fuse) = (true, Default::default());
    world.machines.values_mut().for_each(|machine| machine.crashes_after_commit = false);
    world.addrs.iter().for_each(|addr| world.clocks[*addr].set_ahead(0, world.now));
    super::shortages::stop(world);
    let supplies = world.machines.values().filter_map(|machine| machine.supply.troubled_until());
    let hosts = world.addrs.iter().flat_map(|addr| {
        let (link, host) = (world.net.links[*addr], &cluster.hosts[*addr]);
        let starts_at = host.starts_at.filter(|_| !host.retired).unwrap_or_default();
        [link.cut_until, link.flaky_until, host.paused_until, starts_at, world.disks[*addr].full_until]
    });
    hosts.chain(supplies).fold(world.now.max(world.jetstream.borrow().full_until), Timestamp::max)
}

type Blow = fn(&mut Cluster, Addr, Span);

/// Evictors have faults of their own.
fn hosts(cluster: &Cluster, chosen: fn(Addr) -> bool) -> Vec<Addr> {
    cluster.world.addrs.iter().copied().filter(|addr| !matches!(addr, Addr::Evictor(_)) && chosen(*addr)).collect()
}

fn on_a_service(cluster: &mut Cluster, length: Span, blow: Blow) {
    let services = hosts(cluster, |addr| addr.node().is_none());
    let addr = cluster.world.dice.pick(&services);
    blow(cluster, addr, length);
}

pub fn on_all(cluster: &mut Cluster, length: Span, chosen: fn(Addr) -> bool, blow: Blow) {
    hosts(cluster, chosen).into_iter().for_each(|addr| blow(cluster, addr, length));
}

/// Gives the end of the fault.
fn trouble(cluster: &mut Cluster, addr: Addr, length: Span, what: &str) -> Timestamp {
    cluster.world.tell(format_args!("FAULT {addr} {what} for {length}"));
    let until = cluster.world.now + length;
    let host = cluster.host(addr);
    host.troubled_until = host.troubled_until.max(until);
    until
}

pub fn crash(cluster: &mut Cluster, addr: Addr, length: Span) {
    trouble(cluster, addr, length, "is dead");
    cluster.kill(addr, length);
}

fn crash_and_lose_checkpoint(cluster: &mut Cluster, addr: Addr, length: Span) {
    cluster.world.disks[addr].checkpoint = None;
    crash(cluster, addr, length);
}

fn pause(cluster: &mut Cluster, addr: Addr, length: Span) {
    let until = trouble(cluster, addr, length, "is paused");
    cluster.pause(addr, until);
}

pub fn cut(cluster: &mut Cluster, addr: Addr, length: Span) {
    let until = trouble(cluster, addr, length, "is cut off");
    cluster.cut(addr, until);
}

fn shake(cluster: &mut Cluster, addr: Addr, length: Span) {
    let until = trouble(cluster, addr, length, "loses, repeats and delays messages");
    cluster.world.net.links[addr].flaky_until = until;
}

fn reboot(cluster: &mut Cluster, node: NodeId, length: Span) {
    let now = cluster.world.now;
    trouble(cluster, Addr::Agent(node), length, "has no power");
    cluster.world.machine(node).power_off(now);
    cluster.kill(Addr::Agent(node), length);
}

fn lose_machine(cluster: &mut Cluster, node: NodeId, length: Span) {
    reboot(cluster, node, length);
    cluster.world.tell("      and never starts again");
    cluster.host(Addr::Agent(node)).retired = true;
}

/// This is no node's own trouble, so it excuses no verdict.
fn stop_nats(cluster: &mut Cluster, _: NodeId, length: Span) {
    cluster.world.tell(format_args!("FAULT NATS is down for {length}"));
    let until = cluster.world.now + length;
    cluster.world.notes.push(Note::Outage(until));
    for addr in hosts(cluster, |_| true) {
        let back_off = cluster.world.dice.millis(0..=LONGEST_RECONNECT_MS);
        cluster.cut(addr, until + back_off);
    }
}

/// A node can still be heard, so this excuses no verdict.
fn fill_disk(cluster: &mut Cluster, addr: Addr, length: Span) {
    cluster.world.tell(format_args!("FAULT {addr} has a full disk for {length}"));
    cluster.world.disks[addr].full_until = cluster.world.now + length;
}

fn fill_nats(cluster: &mut Cluster, _: NodeId, length: Span) {
    cluster.world.tell(format_args!("FAULT NATS has a full disk for {length}"));
    cluster.world.jetstream.borrow_mut().full_until = cluster.world.now + length;
}

/// From a fraction of a second to half a day, in either direction, or back to the right time.
fn any_lead(cluster: &mut Cluster, length: Span) -> i64 {
    length.as_nanos().cast_signed() * cluster.world.dice.pick(&[-1000, -10, -1, -1, 0, 1, 1, 10, 1000])
}

fn set_clock(cluster: &mut Cluster, addr: Addr, lead: i64) {
    let (amount, way) = (Span::from_nanos(lead.unsigned_abs()), if lead < 0 { "behind" } else { "ahead" });
    cluster.world.tell(format_args!("FAULT the clock of {addr} is {amount} {way}"));
    cluster.world.clocks[addr].set_ahead(lead, cluster.world.now);
    cluster.world.notes.push(Note::Reached("Clock stepped"));
}

fn step_clock(cluster: &mut Cluster, addr: Addr, length: Span) {
    let lead = any_lead(cluster, length);
    set_clock(cluster, addr, lead);
}

/// As when all the services share a host.
fn step_servers_clocks(cluster: &mut Cluster, _: NodeId, length: Span) {
    let lead = any_lead(cluster, length);
    hosts(cluster, |addr| addr.node().is_none()).into_iter().for_each(|addr| set_clock(cluster, addr, lead));
}
