//! Reads the stream as it grows, hears what the processes did, and holds both to the design's promises.
//!
//! The checks read plain fields and the machines' processes. They do not call the rules that they judge.

mod archive;
mod batch;
mod catalogue;
mod commands;
pub mod convergence;
mod displacement;
mod evictions;
mod hooks;
mod launches;
mod liveness;
mod meta;
mod pace;
mod placement;
mod pressure;
mod projections;
mod registers;
mod removal;
mod rollouts;
mod stops;
mod story;
mod templates;
mod wanted;

use std::{collections::BTreeSet, rc::Rc};

use anyhow::{Context, Result, anyhow};
use drayman_agent::core::{Halt, Parting, RunId};
use drayman_events::{
    AllocId, Cleaned, Command, GroupName, Incarnation, JobKey, Logged, NodeId, Origin, PressureSignal, TaskName,
    TaskStopCause, Timestamp,
    evictor::Ask,
    job::Group,
    record::{Entry, Position},
    wire::Answer,
};
use drayman_state::{Alloc, Change, Scope, State, slice::Slice};

pub use self::story::Reached;
use self::{commands::Ledger, projections::Projections};
use crate::{cluster::Cluster, jetstream::Stored, node::Machine, world::log_start};

/// Building the state's look-ups afresh costs more than all other checks, so it is done after one record in so many.
const RECORDS_PER_REBUILD: u64 = 32;

/// What the stream does not show.
pub enum Note {
    Issued(Origin, Command),
    Answered(Origin, Answer),
    /// A service has loaded this state, from its checkpoint or from a snapshot.
    Loaded {
        position: Position,
        state: Box<State>,
        is_snapshot: bool,
    },
    /// What one record changed in a service's state.
    Projected {
        position: Position,
        scope: Scope,
        changes: Rc<Vec<Change>>,
    },
    Sliced(NodeId, Slice),
    /// A heartbeat has reached NATS.
    Heard(NodeId),
    /// A heartbeat has had no answer, or its agent is too new to have had one.
    Unanswered(NodeId),
    /// NATS is down until then, or time leaps.
    Outage(Timestamp),
    Started(NodeId, RunId),
    /// An agent has decided to stop a task, of this version of its group.
    Stopping(NodeId, (AllocId, TaskName), TaskStopCause, Box<Group>),
    Halted(NodeId, RunId, Halt),
    /// An agent has decided that the allocation offers the services with these keys.
    Offered(AllocId, Vec<String>),
    Parted(NodeId, Parting),
    /// An evictor has started, and was told of this pressure.
    Briefed(NodeId, BTreeSet<PressureSignal>),
    /// An evictor has looked at its machine.
    Measured(NodeId),
    Asked(NodeId, Ask),
    /// A clean-up that an evictor asked for is over.
    CleanedUp(NodeId, Cleaned),
    /// A compaction has taken a step.
    Archived,
    BackedUp,
    /// The backup of this number is now the log, under that incarnation.
    Restored(usize, Incarnation),
    /// A case that the fixed seeds must cover.
    Reached(&'static str),
    /// What cannot go on, and the promise that this breaks.
    Broke(&'static str, anyhow::Error),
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

    /// A check that knows only what the log has told it gives a copy of itself, which a restore puts in its place.
    fn back_up(&self) -> Option<Box<dyn Check>> {
        None
    }

    /// Faults have stopped, and the log is quiet.
    fn settled(&self, _scene: &Scene) -> Result<()> {
        Ok(())
    }
}

pub struct Checker {
    pub log: Replay,
    pub last_append: Timestamp,
    pub reached: Reached,
    /// How many allocations of batch jobs have succeeded.
    pub finished: u64,
    ledger: Ledger,
    projections: Projections,
    checks: Vec<(&'static str, Box<dyn Check>)>,
    backups: Vec<Backup>,
}

/// The log, as far as it has been checked.
#[derive(Clone)]
pub struct Replay {
    pub state: State,
    pub position: Position,
}

struct Backup {
    log: Replay,
    recorded: commands::Recorded,
    projected: projections::Projected,
    checks: Vec<Option<Box<dyn Check>>>,
}

pub const ONCE: &str = "promise 1, a command takes effect once";
const REPLAY: &str = "promise 2, a projection equals a replay";
pub const KEPT: &str = "promises 1 and 2, compaction and backups lose nothing";
const INVARIANTS: &str = "the state's own invariants";

impl Checker {
    pub fn new() -> Self {
        let checks: Vec<(_, Box<dyn Check>)> = vec![
            ("promise 3, work goes only to open nodes with room", Box::new(placement::Placement)),
            ("promises 4 and 7, only silence makes a node down or work lost", Box::<liveness::Liveness>::default()),
            ("promises 4 and 7, tasks stop for a reason and before that is reported", Box::<stops::Stops>::default()),
            ("promise 5, a null only hides a static key", Box::<meta::Meta>::default()),
            ("promise 6, an eviction is the last resort", Box::<evictions::Evictions>::default()),
            ("the log tells the story of pressure", Box::<pressure::Pressure>::default()),
            ("promise 8, a removed node stays out", Box::<removal::Removal>::default()),
            ("drains keep the migrate pace", Box::<pace::Pace>::default()),
            ("a rollout keeps its pace, and comes to an end", Box::<rollouts::Rollouts>::default()),
            ("each time on a schedule is launched once", Box::<launches::Launches>::default()),
            ("work gives way only as its rules allow", Box::new(displacement::Displacement)),
            ("finished batch work never runs again", Box::<batch::Batch>::default()),
            ("hooks run in their order", Box::new(hooks::Hooks)),
            ("a service is withdrawn, and then its delay passes", Box::<catalogue::Catalogue>::default()),
            ("a task gets its template's present text", Box::new(templates::Templates)),
            ("promise 1, the registers are what the commands make them", Box::<registers::Registers>::default()),
            (KEPT, Box::<archive::Archive>::default()),
        ];
        let (last_append, reached, finished, ledger, backups) = Default::default();
        let log = Replay { state: State::new(Scope::Decisions), position: log_start() };
        Self { log, last_append, reached, finished, ledger, projections: Projections::new(), checks, backups }
    }

    pub fn scene<'a>(&'a self, cluster: &'a Cluster) -> Scene<'a> {
        Scene { cluster, state: &self.log.state, ledger: &self.ledger }
    }

    /// Call after every step, and after each act of an operator.
    pub fn check(&mut self, cluster: &mut Cluster) -> Result<()> {
        let jetstream = cluster.world.jetstream.borrow();
        while let Some(stored) = jetstream.history.get(self.log.position.serial as usize)
            && jetstream.incarnation() == self.log.position.incarnation
        {
            self.record(stored, cluster)?;
        }
        drop(jetstream);
        cluster.world.notes.iter().try_for_each(|note| self.note(note, cluster))?;
        cluster.world.notes.clear();
        Ok(())
    }

    fn note(&mut self, note: &Note, cluster: &Cluster) -> Result<()> {
        story::tell_note(note, &cluster.world, &mut self.reached);
        self.ledger.note(note).context(ONCE)?;
        self.projections.note(note).context(REPLAY)?;
        let scene = Scene { cluster, state: &self.log.state, ledger: &self.ledger };
        each(&mut self.checks, |check| check.note(note, &scene))?;
        match note {
            Note::Broke(promise, error) => return Err(anyhow!("{error:#}").context(*promise)),
            Note::BackedUp => self.back_up(),
            Note::Restored(number, log) => self.restore(*number, *log, cluster.world.now),
            _ => {}
        }
        Ok(())
    }

    fn back_up(&mut self) {
        let (recorded, projected) = (self.ledger.recorded.clone(), self.projections.present().clone());
        let checks = self.checks.iter().map(|(_, check)| check.back_up()).collect();
        self.backups.push(Backup { log: self.log.clone(), recorded, projected, checks });
    }

    fn restore(&mut self, number: usize, incarnation: Incarnation, now: Timestamp) {
        let Backup { log, recorded, projected, checks } = &self.backups[number];
        self.log = Replay { state: log.state.clone(), position: Position { incarnation, ..log.position } };
        self.last_append = now;
        self.ledger.restore(recorded.clone());
        self.projections.restore(incarnation, projected.clone());
        for ((_, check), kept) in self.checks.iter_mut().zip(checks) {
            kept.iter().filter_map(|kept| kept.back_up()).for_each(|copy| *check = copy);
        }
    }

    fn record(&mut self, stored: &Rc<Stored>, cluster: &Cluster) -> Result<()> {
        let Stored { record, .. } = &**stored;
        record.entries.iter().try_for_each(|entry| self.entry(entry, cluster))?;
        let Replay { state, position } = &mut self.log;
        if record.position.serial.is_multiple_of(RECORDS_PER_REBUILD) {
            state.check_invariants().context(INVARIANTS)?;
        } else if record.position.index > position.index {
            state.check_entities().context(INVARIANTS)?;
        }
        (*position, self.last_append) = (record.position, cluster.world.now);
        self.projections.add(stored, state.take_changes());
        Ok(())
    }

    fn entry(&mut self, entry: &Entry, cluster: &Cluster) -> Result<()> {
        story::tell_entry(entry, &cluster.world, &mut self.reached);
        self.ledger.record(entry).context(ONCE)?;
        let Self { log: Replay { state, .. }, ledger, projections, checks, finished, .. } = self;
        let (mut outcome, mut applied) = (Ok(()), None);
        state.apply_with(entry, |state, logged| {
            projections.add_slices(state, std::mem::replace(&mut applied, logged.event.about().node));
            *finished += u64::from(batch::finishes_work(&logged.event, state));
            if outcome.is_ok() {
                outcome = each(checks, |check| check.event(logged, entry, &Scene { cluster, state, ledger }));
            }
        });
        projections.add_slices(state, applied);
        outcome?;
        let Some(command) = ledger.issued(entry.origin).filter(|_| entry.refused.is_none()) else { return Ok(()) };
        each(checks, |check| check.accepted(command, entry, &Scene { cluster, state, ledger }))
    }
}

fn each(checks: &mut [(&'static str, Box<dyn Check>)], show: impl Fn(&mut dyn Check) -> Result<()>) -> Result<()> {
    checks.iter_mut().try_for_each(|(promise, check)| show(check.as_mut()).context(*promise))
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

    /// A rule that waits is judged by the fastest clock. Which of them is right, no process can know.
    fn furthest_time(&self) -> Timestamp {
        self.cluster.world.furthest_time()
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
        self.machine(node).runs_of(alloc).filter(|(_, run)| run.is_running(self.now())).count()
    }
}
