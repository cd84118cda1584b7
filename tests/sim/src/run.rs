//! One seed, from the first process's start to the last check.

use std::{fmt, ops::Range, panic};

use anyhow::{Context, Result, anyhow, ensure};
use drayman_events::{Span, Timestamp, record::Position};

use crate::{
    check::{Checker, Reached, convergence},
    cluster::Cluster,
    scenario::{self, LONGEST_TIMER, faults, registers},
    world::{START, World},
};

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
    pub reached: Reached,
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
        let mut run = Run { cluster: scenario::cluster(seed, prints_story), checker: Checker::new(), leap: None };
        let played = run.storm().and_then(|()| run.settle());
        played.with_context(|| format!("after {}", run.cluster.world.now.since(START)))?;
        let stream = run.cluster.world.jetstream.borrow().history.iter().map(|it| it.message.clone()).collect();
        Ok(Outcome { position: run.checker.log.position, stream, reached: run.checker.reached })
    };
    let outcome = panic::catch_unwind(play).unwrap_or_else(|_| Err(anyhow!("a core or the simulator panicked")));
    outcome.map_err(|cause| Failure { seed, cause })
}

struct Run {
    cluster: Cluster,
    checker: Checker,
    /// The stretch of time that is to be leapt over next.
    leap: Option<Range<Timestamp>>,
}

impl Run {
    fn storm(&mut self) -> Result<()> {
        self.run_until(START + Span::from_secs(3))?;
        scenario::begin(&mut self.cluster, &self.checker.log.state);
        let World { dice, features, .. } = &mut self.cluster.world;
        let (fault_chance, rounds) = (dice.pick(&[15, 40, 70]), features.rounds);
        let long_fault_round = features.long_faults.then(|| dice.number(1..=rounds));
        for round in 1..=rounds {
            self.run_for_up_to(&[50, 3000, 10_000])?;
            let node = scenario::act(&mut self.cluster, &self.checker.log.state);
            if long_fault_round == Some(round) {
                self.leap = Some(faults::strike_for_long(&mut self.cluster, node));
            } else if self.cluster.world.dice.percent(fault_chance) {
                // Often while the operator's command is still on its way through the cluster.
                self.run_for_up_to(&[10, 100, 3000])?;
                faults::strike(&mut self.cluster, node);
            }
        }
        self.run_for_up_to(&[50, 3000, 10_000])
    }

    /// Waits for a silence that no timer could break, checks the result, and makes sure that the silence lasts.
    fn settle(&mut self) -> Result<()> {
        let mut healed = faults::stop(&mut self.cluster);
        self.run_until(healed)?;
        // A deadline that was recorded under a fast clock still has to come.
        let (now, furthest) = (self.cluster.world.now, self.cluster.world.furthest_time());
        self.leap = Some(now + Span::from_secs(10)..furthest).filter(|leap| !leap.is_empty());
        healed = healed.max(furthest);
        self.wait_for_silence(healed)?;
        if convergence::awaits_cleanup(&self.checker.scene(&self.cluster)) {
            self.wait_for_silence(healed + EVICTORS_LONGEST_REST)?;
        }
        convergence::check(&self.checker, &self.cluster).context(PROMISE)?;
        let settled = self.checker.log.position;
        self.run_until(self.cluster.world.now + LONGEST_TIMER)?;
        ensure!(self.checker.log.position == settled, "{PROMISE}: it had settled, and has appended again");
        Ok(())
    }

    fn wait_for_silence(&mut self, healed: Timestamp) -> Result<()> {
        // Batch work may have queued for one port. It is finite, since none runs twice.
        let (mut from, finished_before) = (healed, self.checker.finished);
        loop {
            let (now, state) = (self.cluster.world.now, &self.checker.log.state);
            if registers::mend(&mut self.cluster, state) {
                from = from.max(now);
            }
            let waits = convergence::evicted_work_waits_until(state);
            let quiet_at = waits.fold(from.max(self.checker.last_append), Timestamp::max) + LONGEST_TIMER.times(2);
            if quiet_at <= now {
                return Ok(());
            }
            let backlog = LONGEST_TIMER.times(self.checker.finished - finished_before);
            ensure!(now < healed + LONGEST_SETTLING + backlog, "{PROMISE}: the log never stops growing");
            self.run_until(quiet_at.min(now + Span::from_secs(10)))?;
        }
    }

    fn run_for_up_to(&mut self, limits_ms: &[u64]) -> Result<()> {
        let world = &mut self.cluster.world;
        let most_ms = world.dice.pick(limits_ms);
        let until = world.now + world.dice.millis(0..=most_ms);
        self.run_until(until)
    }

    fn run_until(&mut self, mut limit: Timestamp) -> Result<()> {
        if let Some(leap) = self.leap.take_if(|leap| leap.start < limit) {
            self.run_until(leap.start)?;
            self.cluster.leap(leap.end);
            limit = limit.max(leap.end);
        }
        self.checker.check(&mut self.cluster)?;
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
