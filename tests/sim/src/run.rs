//! One seed, from the first process's start to the last check.

use std::{collections::BTreeMap, fmt, panic};

use anyhow::{Context, Result, anyhow, ensure};
use drayman_events::{Span, Timestamp, record::Position};

use crate::{
    check::{Checker, convergence},
    cluster::Cluster,
    scenario::{self, LONGEST_TIMER, faults, launches, operator, shortages},
    world::START,
};

const STORM: Span = Span::from_secs(240);
const LONGEST_SETTLING: Span = Span::from_secs(900);
/// After a slow cycle that could do nothing.
const EVICTORS_LONGEST_REST: Span = Span::from_secs(300);
const PROMISE: &str = "promise 9, the cluster converges";
/// More steps than this without the clock moving is a loop.
const MOST_STEPS_AT_ONCE: u32 = 100_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Its hash stands for the whole log.
    pub position: Position,
    pub stream: Vec<Vec<u8>>,
    /// How often each kind of event and situation came up.
    pub reached: BTreeMap<String, u64>,
}

#[derive(Debug)]
pub struct Failure {
    seed: u64,
    cause: anyhow::Error,
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "seed {0} fails: {1:#}\n  repeat it with: ops/sim {0}", self.seed, self.cause)
    }
}

pub fn run(seed: u64, prints_story: bool) -> Result<Outcome, Failure> {
    let play = || {
        let mut run = Run { cluster: scenario::cluster(seed, prints_story), checker: Checker::new() };
        let played = run.storm(launches::are_part_of(seed)).and_then(|()| run.settle());
        played.with_context(|| format!("after {}", run.cluster.world.now.since(START)))?;
        Ok(Outcome { position: run.checker.position, stream: run.cluster.world.stream, reached: run.checker.reached })
    };
    let outcome = panic::catch_unwind(play).unwrap_or_else(|_| Err(anyhow!("a core or the simulator panicked")));
    outcome.map_err(|cause| Failure { seed, cause })
}

struct Run {
    cluster: Cluster,
    checker: Checker,
}

impl Run {
    fn storm(&mut self, has_launches: bool) -> Result<()> {
        self.run_until(START + Span::from_secs(3))?;
        operator::run_first_jobs(&mut self.cluster, &self.checker.state);
        if has_launches {
            launches::begin(&mut self.cluster, &self.checker.state);
        }
        let fault_chance = self.cluster.world.dice.pick(&[10, 30, 60]);
        while self.cluster.world.now < START + STORM {
            self.run_for_up_to(&[50, 3000, 10_000])?;
            let mut node = operator::act(&mut self.cluster, &self.checker.state);
            if has_launches {
                launches::act(&mut self.cluster, &self.checker.state);
            }
            if self.cluster.world.is_scarce && self.cluster.world.dice.percent(50) {
                node = shortages::strike(&mut self.cluster, node);
            }
            if self.cluster.world.dice.percent(fault_chance) {
                // Often while the operator's command is still on its way through the cluster.
                self.run_for_up_to(&[10, 100, 3000])?;
                faults::strike(&mut self.cluster, node);
            }
        }
        Ok(())
    }

    /// Waits for a silence that no timer could break, checks the result, and makes sure that the silence lasts.
    fn settle(&mut self) -> Result<()> {
        let healed = faults::stop(&mut self.cluster);
        self.wait_for_silence(healed)?;
        if convergence::awaits_cleanup(&self.checker.scene(&self.cluster)) {
            self.wait_for_silence(healed + EVICTORS_LONGEST_REST)?;
        }
        convergence::check(&self.checker, &self.cluster).context(PROMISE)?;
        let settled = self.checker.position;
        self.run_until(self.cluster.world.now + LONGEST_TIMER)?;
        ensure!(self.checker.position == settled, "{PROMISE}: it had settled, and has appended again");
        Ok(())
    }

    fn wait_for_silence(&mut self, from: Timestamp) -> Result<()> {
        let quiet_at = |Checker { state, last_append, .. }: &Checker| {
            let waits = convergence::evicted_work_waits_until(state);
            waits.fold(from.max(*last_append), Timestamp::max) + LONGEST_TIMER + LONGEST_TIMER
        };
        while self.cluster.world.now < quiet_at(&self.checker) {
            ensure!(self.cluster.world.now < from + LONGEST_SETTLING, "{PROMISE}: the log never stops growing");
            self.run_until(quiet_at(&self.checker))?;
        }
        Ok(())
    }

    fn run_for_up_to(&mut self, limits_ms: &[u64]) -> Result<()> {
        let world = &mut self.cluster.world;
        let most_ms = world.dice.pick(limits_ms);
        let until = world.now + world.dice.millis(0..=most_ms);
        self.run_until(until)
    }

    fn run_until(&mut self, limit: Timestamp) -> Result<()> {
        let (mut instant, mut steps) = (self.cluster.world.now, 0);
        while self.cluster.step(limit) {
            self.checker.check(&mut self.cluster)?;
            steps = if std::mem::replace(&mut instant, self.cluster.world.now) == instant { steps + 1 } else { 0 };
            ensure!(steps < MOST_STEPS_AT_ONCE, "a process keeps asking to be woken at once");
        }
        Ok(())
    }
}

/// Runs the seeds on every core, and hands over each result as it comes.
pub fn run_all(seeds: impl Iterator<Item = u64> + Send, report: impl FnMut(Result<Outcome, Failure>)) {
    let (seeds, (sender, results)) = (std::sync::Mutex::new(seeds), std::sync::mpsc::channel());
    let next_seed = || seeds.lock().ok()?.next();
    std::thread::scope(|scope| {
        for sender in vec![sender; std::thread::available_parallelism().map_or(1, usize::from)] {
            scope.spawn(move || std::iter::from_fn(next_seed).try_for_each(|seed| sender.send(run(seed, false)).ok()));
        }
        results.into_iter().for_each(report);
    });
}
