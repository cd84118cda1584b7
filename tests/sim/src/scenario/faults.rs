//! What goes wrong. Each fault ends by itself, except the loss of a machine.

use drayman_events::{NodeId, Span, Timestamp};

use crate::{check::Note, cluster::Cluster, net::Addr};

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

/// Agents try NATS again at least this often.
const LONGEST_RECONNECT_MS: u64 = 2000;

pub fn strike(cluster: &mut Cluster, node: NodeId) {
    let dice = &mut cluster.world.dice;
    let most_ms = dice.pick(&[300, 4000, 15_000, 40_000]);
    let length = dice.millis(most_ms / 4..=most_ms);
    dice.weighted(FAULTS)(cluster, node, length);
}

/// No fault begins after this. Gives the time at which the last one ends.
pub fn stop(cluster: &mut Cluster) -> Timestamp {
    cluster.world.tell("faults stop");
    cluster.world.calm = true;
    cluster.world.machines.values_mut().for_each(|machine| machine.crashes_after_commit = false);
    super::shortages::stop(&mut cluster.world);
    let supplies = cluster.world.machines.values().filter_map(|machine| machine.supply.troubled_until());
    let links = cluster.world.net.links.values().flat_map(|link| [link.cut_until, link.flaky_until]);
    let hosts = cluster.hosts.values().flat_map(|host| [host.paused_until, host.starts_at.unwrap_or_default()]);
    links.chain(hosts).chain(supplies).fold(cluster.world.now, Timestamp::max)
}

type Blow = fn(&mut Cluster, Addr, Span);

/// Evictors have faults of their own.
fn hosts(cluster: &Cluster, chosen: fn(Addr) -> bool) -> Vec<Addr> {
    cluster.hosts.keys().copied().filter(|addr| !matches!(addr, Addr::Evictor(_)) && chosen(*addr)).collect()
}

fn on_a_service(cluster: &mut Cluster, length: Span, blow: Blow) {
    let services = hosts(cluster, |addr| addr.node().is_none());
    let addr = cluster.world.dice.pick(&services);
    blow(cluster, addr, length);
}

fn on_all(cluster: &mut Cluster, length: Span, chosen: fn(Addr) -> bool, blow: Blow) {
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

fn crash(cluster: &mut Cluster, addr: Addr, length: Span) {
    trouble(cluster, addr, length, "is dead");
    cluster.kill(addr, length);
}

fn crash_and_lose_checkpoint(cluster: &mut Cluster, addr: Addr, length: Span) {
    cluster.world.checkpoints.remove(&addr);
    crash(cluster, addr, length);
}

fn pause(cluster: &mut Cluster, addr: Addr, length: Span) {
    cluster.host(addr).paused_until = trouble(cluster, addr, length, "is paused");
}

fn cut(cluster: &mut Cluster, addr: Addr, length: Span) {
    let until = trouble(cluster, addr, length, "is cut off");
    cluster.cut(addr, until);
}

fn shake(cluster: &mut Cluster, addr: Addr, length: Span) {
    let until = trouble(cluster, addr, length, "loses, repeats and delays messages");
    cluster.world.net.links.entry(addr).or_default().flaky_until = until;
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
