//! Reads the stream as it grows, hears what the processes did, and holds both to the design's promises.
//!
//! The checks read plain fields and the machines' processes. They do not call the rules that they judge.

mod batch;
mod commands;
pub mod convergence;
mod displacement;
mod evictions;
mod launches;
mod liveness;
mod meta;
mod pace;
mod placement;
mod pressure;
mod projections;
mod removal;
mod rollouts;
mod stops;
mod story;
mod wanted;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use drayman_agent::core::{Parting, RunId};
use drayman_events::{
    AllocId, Cleaned, Command, GroupName, JobKey, Logged, NodeId, Origin, PressureSignal, Timestamp,
    evictor::Ask,
    record::{Entry, Position, Reading},
    wire::Answer,
};
use drayman_state::{Alloc, Change, Scope, State, slice::Slice};

use self::{commands::Ledger, projections::Projections};
use crate::{cluster::Cluster, node::Machine, world::log_start};

/// What the stream does not show.
pub enum Note {
    Issued(Origin, Command),
    Answered(Origin, Answer),
    /// A service began from this state, as of so many records.
    Restored {
        serial: u64,
        state: Box<State>,
    },
    /// What one record changed in a service's state.
    Projected {
        serial: u64,
        scope: Scope,
        changes: Vec<Change>,
    },
    Sliced(NodeId, Slice),
    /// A heartbeat has reached NATS.
    Heard(NodeId),
    /// NATS is down until then.
    Outage(Timestamp),
    Started(NodeId, RunId),
    Halted(NodeId, RunId),
    Parted(NodeId, Parting),
    /// An evictor has started, and was told of this pressure.
    Briefed(NodeId, BTreeSet<PressureSignal>),
    /// An evictor has looked at its machine.
    Measured(NodeId),
    Asked(NodeId, Ask),
    /// A clean-up that an evictor asked for is over.
    CleanedUp(NodeId, Cleaned),
}

/// What a check may look at.
pub struct Scene<'a> {
    pub cluster: &'a Cluster,
    /// A replay of the stream.
    pub state: &'a State,
    ledger: &'a Ledger,
}

/// One promise. To add one, implement this and list it in [`Checker::new`].
trait Check {
    fn note(&mut self, _note: &Note, _scene: &Scene) -> Result<()> {
        Ok(())
    }

    /// The state has yet to apply the event.
    fn event(&mut self, _logged: &Logged, _entry: &Entry, _scene: &Scene) -> Result<()> {
        Ok(())
    }

    /// The command was accepted, and the state has applied its events.
    fn accepted(&mut self, _command: &Command, _entry: &Entry, _scene: &Scene) -> Result<()> {
        Ok(())
    }

    /// Faults have stopped, and the log is quiet.
    fn settled(&self, _scene: &Scene) -> Result<()> {
        Ok(())
    }
}

pub struct Checker {
    pub state: State,
    pub position: Position,
    pub last_append: Timestamp,
    /// How often each kind of event and situation has come up.
    pub reached: BTreeMap<String, u64>,
    ledger: Ledger,
    projections: Projections,
    checks: Vec<(&'static str, Box<dyn Check>)>,
}

const ONCE: &str = "promise 1, a command takes effect once";
const REPLAY: &str = "promise 2, a projection equals a replay";

impl Checker {
    pub fn new() -> Self {
        let checks: Vec<(_, Box<dyn Check>)> = vec![
            ("promise 3, work goes only to open nodes with room", Box::new(placement::Placement)),
            ("promises 4 and 7, only silence makes a node down or work lost", Box::<liveness::Liveness>::default()),
            ("promises 4 and 7, tasks stop for a reason and before that is reported", Box::new(stops::Stops)),
            ("promise 5, a null only hides a static key", Box::<meta::Meta>::default()),
            ("promise 6, an eviction is the last resort", Box::<evictions::Evictions>::default()),
            ("the log tells the story of pressure", Box::<pressure::Pressure>::default()),
            ("promise 8, a removed node stays out", Box::<removal::Removal>::default()),
            ("drains keep the migrate pace", Box::<pace::Pace>::default()),
            ("a rollout keeps its pace, and comes to an end", Box::<rollouts::Rollouts>::default()),
            ("each time on a schedule is launched once", Box::<launches::Launches>::default()),
            ("work gives way only as its rules allow", Box::new(displacement::Displacement)),
            ("finished batch work never runs again", Box::<batch::Batch>::default()),
        ];
        let (last_append, reached, ledger) = Default::default();
        let (state, projections) = (State::new(Scope::Decisions), Projections::new());
        Self { state, position: log_start(), last_append, reached, ledger, projections, checks }
    }

    pub fn scene<'a>(&'a self, cluster: &'a Cluster) -> Scene<'a> {
        Scene { cluster, state: &self.state, ledger: &self.ledger }
    }

    /// Call after every step.
    pub fn check(&mut self, cluster: &mut Cluster) -> Result<()> {
        while let Some(message) = cluster.world.stream.get(self.position.serial as usize) {
            let Reading::Next(record) = self.position.read(message)? else { bail!("the stream holds a stray message") };
            record.entries.iter().try_for_each(|entry| self.entry(entry, cluster))?;
            self.state.check_invariants().context("the state's own invariants")?;
            (self.position, self.last_append) = (record.position, cluster.world.now);
            self.projections.add(record);
        }
        std::mem::take(&mut cluster.world.notes).into_iter().try_for_each(|note| self.note(&note, cluster))
    }

    fn note(&mut self, note: &Note, cluster: &Cluster) -> Result<()> {
        story::tell_note(note, &cluster.world, &mut self.reached);
        self.ledger.note(note).context(ONCE)?;
        self.projections.note(note).context(REPLAY)?;
        self.each(cluster, |check, scene| check.note(note, scene))
    }

    fn entry(&mut self, entry: &Entry, cluster: &Cluster) -> Result<()> {
        story::tell_entry(entry, &cluster.world, &mut self.reached);
        self.ledger.record(entry).context(ONCE)?;
        for logged in &entry.events {
            self.each(cluster, |check, scene| check.event(logged, entry, scene))?;
            self.state.evolve(logged);
            self.projections.add_slice(&self.state, logged);
        }
        match self.ledger.issued(entry.origin).filter(|_| entry.refused.is_none()).cloned() {
            Some(command) => self.each(cluster, |check, scene| check.accepted(&command, entry, scene)),
            None => Ok(()),
        }
    }

    fn each(&mut self, cluster: &Cluster, show: impl Fn(&mut dyn Check, &Scene) -> Result<()>) -> Result<()> {
        let scene = Scene { cluster, state: &self.state, ledger: &self.ledger };
        self.checks.iter_mut().try_for_each(|(promise, check)| show(check.as_mut(), &scene).context(*promise))
    }
}

/// One replica's place. It names a node only in a job that runs on every node.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    job: JobKey,
    group: GroupName,
    number: u32,
    node: Option<NodeId>,
    /// A service's canary runs beside the replica.
    is_beside: bool,
}

impl<'a> Scene<'a> {
    fn now(&self) -> Timestamp {
        self.cluster.world.now
    }

    fn machine(&self, node: NodeId) -> &'a Machine {
        &self.cluster.world.machines[&node]
    }

    fn alloc(&self, id: AllocId) -> Result<&'a Alloc> {
        self.state.allocs().get(id).map(AsRef::as_ref).with_context(|| format!("allocation {id} does not exist"))
    }

    fn slot(&self, alloc: &Alloc) -> Slot {
        let node = self.state.kind_of(alloc).is_some_and(|kind| kind.runs_on_every_node()).then_some(alloc.node);
        Slot {
            job: alloc.job.clone(),
            group: alloc.group.clone(),
            number: alloc.slot,
            node,
            is_beside: alloc.is_canary && node.is_none(),
        }
    }

    /// The allocation's processes on the node's machine.
    fn processes(&self, node: NodeId, alloc: AllocId) -> usize {
        self.cluster.world.machines[&node].running(self.now()).filter(|(run, _)| run.alloc == alloc).count()
    }
}
