//! What outlives an agent: its configuration, its store, and its tasks' processes. This is the truth that the log is
//! checked against.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_agent::core::{Assignment, Halt, RunId, StartError};
use drayman_config::Config;
use drayman_events::{
    AllocId, CredentialKey, Exit, NodeProfile, PressureSignal, Span, TaskName, Timestamp,
    job::{Driver, Task},
};

use super::{
    store::Store,
    supply::{Load, Supply},
    templates::Desk,
};
use crate::dice::Dice;

/// How a task behaves. A job names one as its command. As batch work or a hook, each ends by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Sound,
    SlowToStop,
    IgnoresSignals,
    /// This and the rest are sound once faults have stopped.
    Crashes,
    FailsToStart,
    FailsItsChecks,
}

impl Program {
    pub const ALL: [Self; 6] =
        [Self::Sound, Self::SlowToStop, Self::IgnoresSignals, Self::Crashes, Self::FailsToStart, Self::FailsItsChecks];

    pub fn command(self) -> String {
        format!("{self:?}")
    }
}

pub struct Machine {
    pub profile: NodeProfile,
    pub config: Config,
    pub store: Store,
    /// Every process that has ever run here.
    pub runs: BTreeMap<RunId, Run>,
    pub desks: BTreeMap<(AllocId, TaskName), Desk>,
    /// The key that its agent was last started with.
    pub credential: Option<CredentialKey>,
    /// An operator has asked for these to restart, and says whether their finished tasks are to as well.
    pub restarts_asked: BTreeMap<AllocId, bool>,
    pub is_healthy: bool,
    /// An agent here has been told to shut down.
    pub was_shut_down: bool,
    /// The agent is to die between storing its next effects and acting on them.
    pub crashes_after_commit: bool,
    pub supply: Supply,
    /// Those that an agent here has been asked to evict.
    pub evicted: BTreeSet<AllocId>,
    /// The pressure that the evictor about to start is told of.
    pub briefing: Option<BTreeSet<PressureSignal>>,
    pub evictor_fuse: Fuse,
    pub agent_fuse: Fuse,
}

/// How many more steps of some kind a process lives to take.
#[derive(Default)]
pub struct Fuse(pub Option<u32>);

impl Fuse {
    pub fn burns_out(&mut self) -> bool {
        let is_out = self.0 == Some(0);
        self.0 = self.0.and_then(|left| left.checked_sub(1));
        is_out
    }
}

pub struct Run {
    pub assignment: Arc<Assignment>,
    pub started_at: Timestamp,
    /// Known in advance, unless it is signalled first.
    pub end: Option<(Timestamp, Exit)>,
    /// Or its agent had no way to know that it was not.
    pub was_signalled: bool,
    /// Its checks fail until then, or until faults stop.
    pub sick_until: Timestamp,
    pub failed_checks: u32,
    /// How often its template's file has changed under it, and how many of those changes it has been told of.
    pub changes: (u32, u32),
    pub loads: Vec<Load>,
    program: Program,
}

impl Run {
    pub fn is_running(&self, now: Timestamp) -> bool {
        self.end.as_ref().is_none_or(|(at, _)| now < *at)
    }

    pub fn task(&self, id: &RunId) -> &Task {
        self.assignment.group.task(&id.task).expect("a task of its group")
    }

    fn end_by(&mut self, at: Timestamp, exit: Exit) {
        if self.is_running(at) {
            self.end = Some((at, exit));
        }
    }
}

impl Machine {
    pub fn new(profile: NodeProfile, config: Config) -> Self {
        Self {
            profile,
            config,
            store: Store::default(),
            runs: BTreeMap::new(),
            desks: BTreeMap::new(),
            credential: None,
            restarts_asked: BTreeMap::new(),
            is_healthy: true,
            was_shut_down: false,
            crashes_after_commit: false,
            supply: Supply::default(),
            evicted: BTreeSet::new(),
            briefing: None,
            evictor_fuse: Fuse(None),
            agent_fuse: Fuse(None),
        }
    }

    pub fn running(&self, now: Timestamp) -> impl Iterator<Item = (&RunId, &Run)> {
        self.runs.iter().filter(move |(_, run)| run.is_running(now))
    }

    /// Every process that the allocation has had.
    pub fn runs_of(&self, alloc: AllocId) -> impl Iterator<Item = (&RunId, &Run)> + Clone {
        self.runs.range(RunId { alloc, task: "".into(), number: 0 }..).take_while(move |(id, _)| id.alloc == alloc)
    }

    pub fn start(
        &mut self,
        id: &RunId,
        assignment: Arc<Assignment>,
        now: Timestamp,
        calm: bool,
        dice: &mut Dice,
    ) -> Result<(), StartError> {
        // The real shell tells this from the task's directory.
        if id.number == 1 && self.runs_of(id.alloc).any(|(other, _)| other.task == id.task) {
            return Err(StartError { message: "it has already run on this node".to_owned(), transient: false });
        }
        let task = assignment.group.task(&id.task).expect("a task of its group");
        let Driver::RawExec(exec) = &task.driver else { panic!("only raw_exec is simulated") };
        let program = Program::ALL.into_iter().find(|program| program.command() == exec.command).expect("a program");
        let end = match program {
            Program::FailsToStart if !calm && dice.percent(60) => {
                return Err(StartError { message: "it cannot start".to_owned(), transient: dice.percent(50) });
            }
            Program::Crashes if !calm && dice.percent(60) => Some((now + dice.millis(1..=20_000), Exit::Code(1))),
            _ => {
                let most_ms = if task.lifecycle.is_some() { 4000 } else { 30_000 };
                task.runs_once(assignment.kind).then(|| (now + dice.millis(1..=most_ms), Exit::Code(0)))
            }
        };
        let is_sick = program == Program::FailsItsChecks && dice.percent(60);
        let sick_until = now + if is_sick { dice.seconds(1..=60) } else { Span::ZERO };
        let loads = if self.supply.is_scarce { self.modest_loads(id.number == 1, dice) } else { Vec::new() };
        let run = Run {
            assignment,
            started_at: now,
            end,
            was_signalled: false,
            sick_until,
            failed_checks: 0,
            changes: (0, 0),
            loads,
            program,
        };
        let earlier = self.runs.insert(id.clone(), run);
        assert!(earlier.is_none(), "run {id} was started twice");
        Ok(())
    }

    /// Says whether there was a process to halt.
    pub fn halt(&mut self, id: &RunId, halt: Halt, now: Timestamp) -> bool {
        let Some(run) = self.runs.get_mut(id).filter(|run| run.is_running(now)) else { return false };
        run.was_signalled = true;
        match (halt, run.program) {
            (Halt::Abandon, _) => {}
            (Halt::Kill, _) => run.end_by(now + Span::from_millis(1), Exit::Signal(9)),
            (Halt::Signal, Program::IgnoresSignals) => {}
            (Halt::Signal, Program::SlowToStop) => run.end_by(now + Span::from_secs(9), Exit::Code(0)),
            (Halt::Signal, _) => run.end_by(now + Span::from_millis(5), Exit::Signal(15)),
        }
        true
    }

    pub fn power_off(&mut self, now: Timestamp) {
        let exit = Exit::Unknown("the machine was restarted".to_owned());
        self.runs.values_mut().for_each(|run| run.end_by(now, exit.clone()));
    }
}
