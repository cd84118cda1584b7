//! Runs a real cluster under seeded faults, and has an independent checker judge it. See docs/faults.md.
//!
//! The `cluster` runs in a `lab` of namespaces. In each round, `clients` write while `inflict` carries out a `plan`.
//! Then the `witness` lets the cluster settle, and hands the evidence to the checker.

mod clients;
mod cluster;
mod host;
mod http;
mod inflict;
mod jetstream;
mod lab;
mod plan;
mod summary;
mod witness;

use std::{
    fs::{self, File},
    io::Write,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use fastrand::Rng;

use self::{
    clients::Clients,
    cluster::Cluster,
    host::{GATEWAY, Host},
    inflict::Turn,
    lab::Lab,
    witness::{Witness, insist},
};
pub use self::{
    plan::Kind,
    summary::{Summary, Writes},
};

/// Only a failing run waits this long for anything.
const PATIENCE: Duration = Duration::from_secs(180);
const FAULTS_PER_ROUND: usize = 50;
/// A round's clients go on until so many writes have been acknowledged, or it would check nothing.
const WRITES_PER_ROUND: usize = 20;

#[derive(Debug, Clone)]
pub struct Options {
    pub drayman: PathBuf,
    pub nats_server: PathBuf,
    pub seed: u64,
    /// At least this many, and at least one of every kind.
    pub faults: usize,
}

/// Calls `progress` after each round. An error names the folder with the evidence.
pub fn run(options: &Options, progress: impl FnMut(&Summary) + Send) -> Result<Summary> {
    let lab = Lab::build()?;
    let (mut cluster, start) = (Cluster::install(&lab, &options.drayman, &options.nats_server)?, Instant::now());
    let clients = Clients::new(start);
    // On a thread of its own, which never returns from the lab's network.
    let rounds = || lab.join().and_then(|()| rounds(options, &mut cluster, &clients, start, progress));
    let outcome = std::thread::scope(|scope| scope.spawn(rounds).join());
    outcome.unwrap_or_else(|_| Err(anyhow!("the run panicked"))).or_else(|error| {
        let findings = [vec![format!("{error:#}")], cluster.crashes.clone()].concat().join("\n");
        fs::write(lab.folder.join("findings.txt"), format!("{options:?}\n{findings}\n"))?;
        let journal: Result<Vec<_>, _> = clients.journal().iter().map(serde_json::to_string).collect();
        fs::write(lab.folder.join("journal.jsonl"), journal?.join("\n"))?;
        cluster.preserve()?;
        Err(anyhow!("{findings}\nseed {} failed; the evidence is in {}", options.seed, lab.folder.display()))
    })
}

fn rounds(
    options: &Options,
    cluster: &mut Cluster,
    clients: &Clients,
    start: Instant,
    mut progress: impl FnMut(&Summary),
) -> Result<Summary> {
    let (mut random, mut summary) = (Rng::with_seed(options.seed), Summary::default());
    let (mut witness, gateways) = (Witness::new(cluster.lab, clients), Host::running(GATEWAY));
    let mut diary = File::create(cluster.lab.folder.join("faults.log"))?;
    cluster.found()?;
    insist(cluster, || witness::check_health().and_then(|()| witness.nodes())).context("the cluster does not start")?;
    clients.submit_every_job(gateways[0]);
    insist(cluster, || witness.check_rest()).context("the first jobs do not start")?;

    while summary.rounds == 0 || summary.total_faults() < options.faults {
        summary.rounds += 1;
        let (round, left) = (summary.rounds, options.faults.saturating_sub(summary.total_faults()));
        let plan = plan::round(&mut random, round, left.min(FAULTS_PER_ROUND));
        let (nodes, enough) = (insist(cluster, || witness.nodes())?, clients.acknowledged() + WRITES_PER_ROUND);
        let note = |fault: &plan::Fault, turn| {
            if let Turn::Began(at_once) = turn {
                *summary.faults.entry(fault.kind()).or_default() += 1;
                summary.most_at_once = summary.most_at_once.max(at_once);
            }
            _ = writeln!(diary, "{} {:.3?} round {round} {turn:?} {fault}", time_of_day(), start.elapsed());
        };
        let healed = clients.during(random.u64(..), &nodes, || {
            inflict::run(cluster, plan, note)?;
            let healed = Instant::now();
            let is_enough = || (clients.acknowledged() >= enough).then_some(healed);
            insist(cluster, || is_enough().context("the cluster takes no writes"))
        });
        let healed = healed.with_context(|| format!("in round {round}"))?;

        witness.turn_to(gateways[round % gateways.len()]);
        if summary.total_faults() >= options.faults {
            witness.forget_events()?;
        }
        witness.settle_and_check(cluster).with_context(|| format!("after round {round}"))?;
        let alarms = cluster.alarms()?;
        ensure!(cluster.crashes.is_empty() && alarms.is_empty(), "in round {round}:\n{}", alarms.join("\n"));
        summary.settling.push(healed.elapsed());
        (summary.writes, summary.events) = (Writes::count(&clients.journal()), witness.events.len());
        summary.elapsed = start.elapsed();
        progress(&summary);
    }
    Ok(summary)
}

/// In UTC, as the processes' logs have it.
fn time_of_day() -> String {
    let now = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let seconds = now.as_secs();
    format!("{:02}:{:02}:{:02}.{:03}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, now.subsec_millis())
}
