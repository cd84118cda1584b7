//! The log tells of pressure in the order in which it happened, and in the end agrees with the machines.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use drayman_events::{
    AllocId, Cause, Command, Event, Grounds, Logged, NodeId, PressureSignal, Relief, Severity, TaskChange,
    TaskStopCause,
    evictor::{Ask, Report},
    record::Entry,
};

use super::{Check, Note, Scene, evictions::limit};
use crate::net::Addr;

#[derive(Default)]
pub struct Pressure {
    /// What each node's evictor holds it to be short of.
    believed: BTreeMap<NodeId, BTreeSet<PressureSignal>>,
    known: BTreeSet<NodeId>,
    /// The cluster forgot the node while it may have been short of this, and has not been told of it since.
    forgotten: BTreeSet<(NodeId, PressureSignal)>,
    /// Their agents have reported their eviction.
    evicted: BTreeSet<AllocId>,
    /// These ran before a restore, which may have taken their eviction out of the log.
    restored: BTreeSet<AllocId>,
}

impl Pressure {
    fn in_order(&self, logged: &Logged, scene: &Scene) -> Result<()> {
        let condition = |node, signal| scene.state.nodes().get(node).and_then(|node| node.pressure.get(&signal));
        let was_forgotten = |node, signal| self.forgotten.contains(&(node, signal));
        let is_restored = logged.event.about().alloc.is_some_and(|alloc| self.restored.contains(&alloc));
        match &logged.event {
            Event::AllocEnded(_) | Event::TaskStopping(_) if is_restored => {}
            Event::NodePressureStarted(it) => ensure!(condition(it.node, it.breach.signal).is_none(), "it had begun"),
            Event::NodePressureEnded(it) => ensure!(condition(it.node, it.signal).is_some(), "it had not begun"),
            // Pressure may end while a slow clean-up runs.
            Event::NodeReclaimed(it) if matches!(it.after, Relief::TooLittle { .. } | Relief::OutOfReach { .. }) => {
                let signal = it.before.signal;
                ensure!(condition(it.node, signal).is_some() || was_forgotten(it.node, signal), "there is no pressure");
            }
            Event::AllocEvicted(it) => match it.eviction.grounds {
                Grounds::Pressure(breach) if !was_forgotten(it.node, breach.signal) => {
                    let condition = condition(it.node, breach.signal).context("there is no pressure")?;
                    let (relief, at) = condition.relief.as_ref().context("no reading after clean-up comes first")?;
                    ensure!(*relief == Relief::TooLittle { available: breach.available }, "it follows {relief:?}");
                    ensure!(logged.cause == Cause::Event(at.index), "its cause is not that reading");
                }
                Grounds::Pressure(_) | Grounds::EphemeralDisk => {}
            },
            Event::AllocEnded(it) if self.evicted.contains(&it.alloc) => {
                ensure!(scene.alloc(it.alloc)?.eviction.is_some(), "its eviction is not recorded");
            }
            other => {
                if let Some((_, _, TaskChange::Stopping { why: TaskStopCause::Evicted(_), .. })) = other.task_change() {
                    let alloc = other.about().alloc.context("a task has no allocation")?;
                    ensure!(scene.alloc(alloc)?.eviction.is_some(), "its eviction is not recorded");
                }
            }
        }
        Ok(())
    }

    fn agrees(&self, id: NodeId, believed: &BTreeSet<PressureSignal>, scene: &Scene) -> Result<()> {
        ensure!(scene.cluster.hosts[Addr::Evictor(id)].is_running(), "it has no evictor");
        let (machine, node) = (scene.machine(id), scene.state.nodes().get(id).context("it is not registered")?);
        let available = machine.available(scene.now());
        let is_short = |signal: &PressureSignal| {
            let limits = [Severity::Soft, Severity::Hard].map(|severity| limit(machine, *signal, severity));
            limits.iter().flatten().any(|limit| available[*signal as usize] < limit.threshold)
        };
        let short: BTreeSet<_> = machine.supply.signals().iter().copied().filter(is_short).collect();
        ensure!(*believed == short, "it is short of {short:?}, and its evictor says {believed:?}");
        ensure!(node.pressure.keys().eq(believed), "its evictor says {believed:?}, and the log {:?}", node.pressure);
        for signal in short {
            let has_hog = machine.supply.hogs.iter().any(|hog| hog.signal == signal && hog.until.is_none());
            ensure!(has_hog, "it is still short of {signal}, although nothing outside holds that");
        }
        let unended = scene.state.allocs_on(id).find(|alloc| machine.evicted.contains(&alloc.id) && !alloc.has_ended());
        ensure!(unended.is_none(), "it was evicted, and its end is not recorded: {unended:?}");
        Ok(())
    }
}

impl Check for Pressure {
    fn note(&mut self, note: &Note, scene: &Scene) -> Result<()> {
        match note {
            Note::Briefed(node, pressure) => _ = self.believed.insert(*node, pressure.clone()),
            Note::Asked(node, Ask::Report(Report::PressureStarted(breach))) => {
                self.believed.entry(*node).or_default().insert(breach.signal);
            }
            Note::Asked(node, Ask::Report(Report::PressureEnded(signal))) => {
                self.believed.entry(*node).or_default().remove(signal);
            }
            Note::Restored(..) => {
                let runs = scene.cluster.world.machines.values().flat_map(|machine| machine.runs.keys());
                self.restored.extend(runs.map(|run| run.alloc));
                let nodes = scene.cluster.world.machines.keys();
                self.forgotten.extend(nodes.flat_map(|node| PressureSignal::ALL.map(|signal| (*node, signal))));
            }
            Note::Issued(_, Command::ReportEviction { alloc, .. }) => _ = self.evicted.insert(*alloc),
            _ => {}
        }
        Ok(())
    }

    fn event(&mut self, logged: &Logged, entry: &Entry, scene: &Scene) -> Result<()> {
        // A node that was purged or collected has lost its conditions, and what it said of them meanwhile.
        let is_new = |node: &NodeId| scene.state.nodes().get(*node).is_none();
        if let Some(node) = logged.event.about().node.filter(is_new)
            && !self.known.insert(node)
        {
            self.forgotten.extend(PressureSignal::ALL.map(|signal| (node, signal)));
        }
        self.in_order(logged, scene).with_context(|| format!("{} at {}", logged.event.name(), logged.index))?;
        // A registration may overtake the outbox, and an eviction there whose reading was refused.
        if let (Event::NodePressureStarted(started), Some(Command::ReportPressure { .. })) =
            (&logged.event, scene.ledger.issued(entry.origin))
        {
            self.forgotten.remove(&(started.node, started.breach.signal));
        }
        Ok(())
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        for (node, believed) in self.believed.iter().filter(|(node, _)| scene.has_agent(**node)) {
            self.agrees(*node, believed, scene).with_context(|| format!("node {}", node.short()))?;
        }
        Ok(())
    }
}
