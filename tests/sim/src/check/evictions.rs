//! Holds each eviction against the machine as it was when the evictor chose it. The figures that the evictor gives
//! count for nothing here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use drayman_events::{
    AllocId, Cleanup, Grounds, NodeId,
    PressureSignal::{self, *},
    Severity, Span, Timestamp,
    evictor::Ask,
};
use drayman_evictor::Layout;

use super::{Check, Note, Scene};
use crate::node::{Machine, Part};

#[derive(Default)]
pub struct Evictions(BTreeMap<NodeId, History>);

#[derive(Default)]
struct History {
    /// When a measurement could first have shown the threshold crossed. It stays so until the minimum is reclaimed.
    crossed: BTreeMap<(PressureSignal, Severity), Timestamp>,
    /// When each was last run.
    cleaned: BTreeMap<Cleanup, Timestamp>,
    /// The signals that have been read since the last clean-up.
    read: BTreeSet<PressureSignal>,
    victims: Vec<Victim>,
    /// For whatever reason. To evict one of them only hurries it.
    stopping: BTreeSet<AllocId>,
}

struct Victim {
    alloc: AllocId,
    signal: PressureSignal,
    severity: Severity,
    /// The evictor has since been replaced, or has had a graver breach to see to.
    is_overtaken: bool,
}

pub struct Limit {
    pub threshold: u64,
    target: u64,
    grace: Span,
}

pub fn limit(machine: &Machine, signal: PressureSignal, severity: Severity) -> Option<Limit> {
    let (policy, capacity) = (&machine.config.client.eviction, machine.capacity(signal));
    let (quantity, grace) = match severity {
        Severity::Hard => (*policy.hard.get(&signal)?, Span::ZERO),
        Severity::Soft => *policy.soft.get(&signal)?,
    };
    let (threshold, reclaim) = (quantity.of(capacity), policy.minimum_reclaim.get(&signal));
    Some(Limit { threshold, target: threshold + reclaim.map_or(0, |reclaim| reclaim.of(capacity)), grace })
}

fn is_disk(signal: PressureSignal) -> bool {
    !matches!(signal, Memory | Pids)
}

/// Those that can free some of it.
fn cleanups(machine: &Machine, signal: PressureSignal) -> &'static [Cleanup] {
    match (signal, machine.supply.layout) {
        (Memory | Pids, _) => &[],
        (ImagefsBytes | ImagefsInodes, _) => &[Cleanup::DeadContainers, Cleanup::UnusedImages],
        (_, Layout::OneFilesystem) => &[Cleanup::DeadContainers, Cleanup::AllocDirs, Cleanup::UnusedImages],
        (_, Layout::NoImagefs | Layout::SeparateImagefs) => &[Cleanup::AllocDirs],
    }
}

impl Check for Evictions {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        if let Note::Stopping(node, (alloc, _), ..) = note {
            self.0.entry(*node).or_default().stopping.insert(*alloc);
        }
        let (Note::Briefed(node, _) | Note::Measured(node) | Note::CleanedUp(node, _) | Note::Asked(node, _)) = note
        else {
            return Ok(());
        };
        let (history, machine, now) = (self.0.entry(*node).or_default(), scene.machine(*node), scene.now());
        match note {
            Note::Briefed(..) => {
                history.victims.retain(|victim| machine.evicted.contains(&victim.alloc));
                history.victims.iter_mut().for_each(|victim| victim.is_overtaken = true);
            }
            Note::Measured(_) => history.measured(machine, now),
            Note::CleanedUp(_, cleaned) => {
                history.cleaned.insert(cleaned.cleanup, now);
                history.read.retain(|signal| !is_disk(*signal));
            }
            Note::Asked(_, Ask::Evict(alloc, eviction)) => {
                let evicted = || format!("node {} evicts {alloc} {}", node.short(), eviction.grounds);
                history.evicts(*alloc, eviction.grounds, machine, now).with_context(evicted)?;
            }
            _ => {}
        }
        Ok(())
    }
}

impl History {
    fn measured(&mut self, machine: &Machine, now: Timestamp) {
        let available = machine.available(now);
        for signal in machine.supply.signals().iter().copied() {
            if !machine.supply.works(Part::Meter(signal), now) {
                self.read.remove(&signal);
                continue;
            }
            self.read.insert(signal);
            for severity in [Severity::Soft, Severity::Hard] {
                let Some(limit) = limit(machine, signal, severity) else { continue };
                if available[signal as usize] >= limit.target {
                    self.crossed.remove(&(signal, severity));
                } else if available[signal as usize] < limit.threshold {
                    self.crossed.entry((signal, severity)).or_insert(now);
                }
                if self.crossed.contains_key(&(signal, severity)) {
                    let rivals = self.victims.iter_mut().filter(|victim| is_disk(victim.signal) == is_disk(signal));
                    rivals.for_each(|victim| victim.is_overtaken |= severity > victim.severity);
                }
            }
        }
    }

    fn evicts(&mut self, alloc: AllocId, grounds: Grounds, machine: &Machine, now: Timestamp) -> Result<()> {
        let (_, run) = machine.runs.iter().find(|(id, _)| id.alloc == alloc).context("it has never run there")?;
        ensure!(run.assignment.priority < 100, "it is critical");
        let Grounds::Pressure(breach) = grounds else {
            ensure!(machine.config.client.eviction.enforce_ephemeral_disk, "the node does not enforce that");
            let fits = machine.usage(alloc, NodefsBytes, now) <= run.assignment.group.disk_mb << 20;
            ensure!(!fits, "it has not outgrown it");
            return Ok(());
        };
        let (signal, severity) = (breach.signal, breach.severity);
        let limit = limit(machine, signal, severity).context("there is no such threshold")?;
        let available = machine.available(now)[signal as usize];
        ensure!(available < limit.target, "{available} is available, and {} is enough", limit.target);
        let crossed = *self.crossed.get(&(signal, severity)).context("no measurement crossed the threshold")?;
        ensure!(crossed + limit.grace <= now, "the grace period is not over");
        ensure!(self.read.contains(&signal), "{signal} has not been read since the last clean-up");

        let began = self.crossed.get(&(signal, Severity::Soft)).map_or(crossed, |soft| crossed.min(*soft));
        let mut clean_since = began;
        let mut returning = None;
        for victim in self.victims.iter().filter(|it| is_disk(it.signal) == is_disk(signal) && it.alloc != alloc) {
            let runs = || machine.runs.iter().filter(|(id, _)| id.alloc == victim.alloc).map(|(_, run)| run);
            if runs().any(|run| run.is_running(now)) {
                ensure!(victim.is_overtaken, "the last victim, {}, still runs", victim.alloc);
                *returning.get_or_insert(0) += machine.share(victim.alloc, signal, now);
            } else if !victim.is_overtaken {
                clean_since = runs().filter_map(|run| Some(run.end.as_ref()?.0)).fold(clean_since, Timestamp::max);
            }
        }
        let is_hurried = self.stopping.contains(&alloc) || self.victims.iter().any(|victim| victim.alloc == alloc);
        let would_do = returning.is_some_and(|returning| available + returning >= limit.target);
        ensure!(is_hurried || !would_do, "the victims that are still stopping hold enough");
        for cleanup in cleanups(machine, signal) {
            let has_run = self.cleaned.get(cleanup).is_some_and(|at| *at >= clean_since);
            ensure!(has_run, "{cleanup} have not been cleaned up since the breach began and the last victim ended");
        }
        self.victims.push(Victim { alloc, signal, severity, is_overtaken: false });
        Ok(())
    }
}
