//! Which faults a round has, and when. It depends on the seed alone.

use std::{fmt, time::Duration};

use fastrand::Rng;

use crate::host::{Class, GATEWAY, Host};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    Kill,
    /// SIGKILL for an agent, its evictor, its supervisors and their tasks.
    KillAll,
    Pause,
    OneWayCut,
    TwoWayCut,
    FullDisk,
    DeleteRedb,
    CorruptRedb,
    Wipe,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(pub Class, pub Harm);

impl Kind {
    pub fn all() -> Vec<Self> {
        use Harm::*;
        let of = |class, own: &[Harm]| {
            let harms = [Kill, Pause, OneWayCut, TwoWayCut, FullDisk].iter().chain(own);
            Vec::from_iter(harms.map(|harm| Self(class, *harm)))
        };
        let agents = of(Class::Agent, &[DeleteRedb, CorruptRedb, KillAll]);
        [of(Class::Nats, &[Wipe]), of(Class::Service, &[DeleteRedb, CorruptRedb]), agents].concat()
    }

    /// Whether a NATS server may forget what it has confirmed to the others.
    fn damages_a_replica(self) -> bool {
        matches!(self, Self(Class::Nats, Harm::Wipe | Harm::FullDisk))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} {:?}", self.0, self.1)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Fault {
    /// From the round's start. It waits longer if its host is not free.
    pub due: Duration,
    pub lasts: Duration,
    pub host: Host,
    pub harm: Harm,
    /// The senders and receivers whose packets are dropped.
    pub cuts: Vec<(Host, Host)>,
    /// A redb file is damaged under its running process, which is killed at the end instead of at the start.
    pub while_running: bool,
    /// Chooses the damage.
    pub seed: u64,
}

impl Fault {
    pub fn kind(&self) -> Kind {
        Kind(self.host.class, self.harm)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} of {} for {:?}", self.harm, self.host, self.lasts)?;
        self.cuts.iter().try_for_each(|(from, to)| write!(out, " {from}>{to}"))?;
        if self.while_running { write!(out, " while it runs") } else { Ok(()) }
    }
}

/// An odd round has every kind of fault, so it has at least that many.
///
/// Raft survives any number of servers that stop or are cut off, but not one that loses data while another is away. So
/// odd rounds aim all NATS faults at one server, and even rounds aim at any, and leave their disks alone.
pub fn round(random: &mut Rng, number: usize, faults: usize) -> Vec<Fault> {
    let victim = (number % 2 == 1).then(|| pick(random, &Host::of(Class::Nats)));
    let (nats, others): (Vec<_>, Vec<_>) = Kind::all().into_iter().partition(|kind| kind.0 == Class::Nats);
    let harmless: Vec<_> = nats.iter().copied().filter(|kind| !kind.damages_a_replica()).collect();
    let mut kinds = Kind::all();
    for kind in kinds.iter_mut().filter(|kind| victim.is_none() && kind.damages_a_replica()) {
        *kind = pick(random, &harmless);
    }
    // More faults of NATS would leave little time in which anything is recorded.
    kinds.resize_with(faults.max(kinds.len()), || pick(random, &others));
    random.shuffle(&mut kinds);

    let mut due = Duration::ZERO;
    let deal = |Kind(class, harm)| {
        due += Duration::from_millis(random.u64(..1200));
        let host = victim.filter(|_| class == Class::Nats).unwrap_or_else(|| pick(random, &Host::of(class)));
        // The long ones outlast an election, and a node's grace.
        let milliseconds = if random.u8(..3) == 0 { 4000..10_000 } else { 100..3000 };
        let (lasts, cuts) = (Duration::from_millis(random.u64(milliseconds)), cuts(random, host, harm));
        let while_running = matches!(harm, Harm::DeleteRedb | Harm::CorruptRedb) && random.bool();
        Fault { due, lasts, host, harm, cuts, while_running, seed: random.u64(..) }
    };
    kinds.into_iter().map(deal).collect()
}

fn cuts(random: &mut Rng, host: Host, harm: Harm) -> Vec<(Host, Host)> {
    if !matches!(harm, Harm::OneWayCut | Harm::TwoWayCut) {
        return Vec::new();
    }
    let servers: Vec<_> = Host::of(Class::Nats).into_iter().filter(|server| *server != host).collect();
    let peers = match (host.class, random.u8(..4)) {
        (Class::Nats, 0) => vec![pick(random, &servers)],
        (Class::Nats, 1) => Host::all().filter(|peer| *peer != host).collect(),
        (Class::Service, 1) if host.program == GATEWAY => vec![Host::CLIENTS],
        (_, 0) => {
            let spared = pick(random, &servers);
            servers.into_iter().filter(|server| *server != spared).collect()
        }
        _ => servers,
    };
    let (outward, inward) = (peers.iter().map(|peer| (host, *peer)), peers.iter().map(|peer| (*peer, host)));
    match harm {
        Harm::TwoWayCut => outward.chain(inward).collect(),
        _ if random.bool() => outward.collect(),
        _ => inward.collect(),
    }
}

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_seed_gives_one_plan_and_no_replica_is_damaged_in_a_round_that_harms_another() {
        for (seed, number) in (0..50).zip((1..=2).cycle()) {
            let plan = round(&mut Rng::with_seed(seed), number, 50);
            assert_eq!((plan.len(), &plan), (50, &round(&mut Rng::with_seed(seed), number, 50)));
            let servers: BTreeSet<_> = plan.iter().map(|it| it.host).filter(|it| it.class == Class::Nats).collect();
            assert!(servers.len() == 1 || !plan.iter().any(|fault| fault.kind().damages_a_replica()));
        }
    }
}
