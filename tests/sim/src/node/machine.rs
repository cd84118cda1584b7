//! What outlives an agent: its configuration, its store, and its tasks' processes. This is the truth that the log is
//! checked against.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use drayman_agent::core::{Assignment, Halt, RunId, StartError};
use drayman_config::Config;
use drayman_events::{AllocId, Exit, NodeProfile, PressureSignal, Span, Timestamp, job::Driver};

use super::{
    store::Store,
    supply::{Load, Supply},
};
use crate::dice::Dice;

/// How a task behaves. A job names one as its command. Under a batch job, each ends by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Sound,
    SlowToStop,
    IgnoresSignals,
    /// This and the next are sound once faults have stopped.
    Crashes,
    FailsToStart,
}

impl Program {
    pub const ALL: [Self; 5] = [Self::Sound, Self::SlowToStop, Self::IgnoresSignals, Self::Crashes, Self::FailsToStart];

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

/// How many more of the evictor's asks a process lives to send, or to take.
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
    pub was_signalled: bool,
    pub loads: Vec<Load>,
    program: Program,
}

impl Run {
    pub fn is_running(&self, now: Timestamp) -> bool {
        self.end.as_ref().is_none_or(|(at, _)| now < *at)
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

    pub fn start(
        &mut self,
        id: &RunId,
        assignment: Arc<Assignment>,
        now: Timestamp,
        calm: bool,
        dice: &mut Dice,
    ) -> Result<(), StartError> {
        // The real shell tells this from the task's directory.
        if id.number == 1 && self.runs.keys().any(|other| (other.alloc, &other.task) == (id.alloc, &id.task)) {
            return Err(StartError { message: "it has already run on this node".to_owned(), transient: false });
        }
        let Driver::RawExec(exec) = &assignment.group.task(&id.task).expect("a task of its group").driver else {
            panic!("only raw_exec is simulated")
        };
        let program = Program::ALL.into_iter().find(|program| program.command() == exec.command).expect("a program");
        let end = match program {
            Program::FailsToStart if !calm && dice.percent(60) => {
                return Err(StartError { message: "it cannot start".to_owned(), transient: dice.percent(50) });
            }
            Program::Crashes if !calm && dice.percent(60) => Some((now + dice.millis(1..=20_000), Exit::Code(1))),
            _ => assignment.kind.runs_to_completion().then(|| (now + dice.millis(1..=30_000), Exit::Code(0))),
        };
        let loads = if self.supply.is_scarce { self.modest_loads(id.number == 1, dice) } else { Vec::new() };
        let run = Run { assignment, started_at: now, end, was_signalled: false, loads, program };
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
