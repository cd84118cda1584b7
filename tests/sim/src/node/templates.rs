//! Keeps tasks' templates rendered. The real ledger says what is written when, and what the task is owed for it.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use drayman_agent::{
    core::{Assignment, Now, Observation, RunId, StartError, Steady},
    templates::{Bookmark, Hitch, Ledger, Memo, Round, Stage},
};
use drayman_events::{
    NodeId, RestartCause, Span, Timestamp,
    job::{OnChange, Task, TemplateSource},
    lookup::{Findings, Lookup, digest},
};
use drayman_template::{Compiled, World};

use super::agent::Stirred;
use crate::{
    net::{Body, Message, Subject},
    world::{Call, Io},
};

const HOLD: Span = Span::from_secs(10);
const PATIENCE: Span = Span::from_secs(3);
const FILE_POLL: Span = Span::from_secs(2);
const PAUSE: Span = Span::from_millis(50);
const LONGEST_PAUSE: Span = Span::from_secs(2);

/// What a task's one template has on the disk.
#[derive(Default)]
pub struct Desk {
    memo: Memo,
    pub text: Option<String>,
}

/// The template of one run, before it starts or while it runs.
pub struct Work {
    node: NodeId,
    pub run: RunId,
    pub assignment: Arc<Assignment>,
    pub stage: Stage,
    ledger: Ledger,
    bookmark: Bookmark,
    has_earlier: bool,
    began: Timestamp,
    pause: Span,
    said: Option<String>,
    next: Next,
}

enum Next {
    Round,
    /// Then it asks for news, for at most that long.
    Rest(Timestamp, Span),
    Answer {
        call: Call,
        is_needed: bool,
    },
    Unanswered,
}

/// A run has few texts, and compiling one takes longer than all else that it does.
fn compiled(text: &str) -> Compiled {
    thread_local!(static COMPILED: RefCell<BTreeMap<String, Compiled>> = RefCell::default());
    let compile = || Compiled::new(text, ("{{", "}}")).expect("a simulated template compiles");
    COMPILED.with_borrow_mut(|known| known.entry(text.to_owned()).or_insert_with(compile).clone())
}

impl Work {
    /// `None` if the task has no template.
    pub fn open(node: NodeId, run: &RunId, assignment: &Arc<Assignment>, stage: Stage, io: &mut Io) -> Option<Self> {
        let spec = assignment.group.task(&run.task)?.templates.first()?;
        let TemplateSource::Text(text) = &spec.source else { panic!("only a template's own text is simulated") };
        let memo = io.world.machine(node).desks.entry((run.alloc, run.task.clone())).or_default().memo.clone();
        let ledger =
            Ledger::new(vec![(spec.clone(), compiled(text))], stage, memo, World::default(), io.world.dice.seed());
        Some(Self {
            node,
            run: run.clone(),
            assignment: assignment.clone(),
            stage,
            has_earlier: ledger.is_complete(),
            ledger,
            bookmark: Bookmark::default(),
            began: io.now(),
            pause: PAUSE,
            said: None,
            next: Next::Round,
        })
    }

    fn task(&self) -> &Task {
        self.assignment.group.task(&self.run.task).expect("a task of its group")
    }

    pub fn receive(&mut self, message: &Message) {
        if !matches!(self.next, Next::Answer { call, .. } if call.is_answered_by(message)) {
            return;
        }
        let Body::Findings(Ok(Findings { progress, facts })) = &message.body else { return self.give_up() };
        (self.bookmark.progress, self.pause, self.next) = (*progress, PAUSE, Next::Round);
        facts.iter().for_each(|facts| self.ledger.world.facts = facts.clone().into());
    }

    fn give_up(&mut self) {
        self.pause = self.pause.times(2).min(LONGEST_PAUSE);
        self.next =
            if matches!(self.next, Next::Answer { is_needed: true, .. }) { Next::Unanswered } else { Next::Round };
    }

    /// Before a start, gives at last whether it may go ahead.
    pub fn poll(&mut self, core: &mut Stirred, now: Now, io: &mut Io) -> Option<Result<(), StartError>> {
        if matches!(self.next, Next::Answer { call, .. } if io.is_due(call.deadline)) {
            self.give_up();
        }
        let round = match self.next {
            Next::Answer { .. } => return None,
            Next::Rest(until, hold) => {
                if io.is_due(until) {
                    self.ask(Some(hold), core, now, io);
                }
                return None;
            }
            Next::Unanswered => Round { hitch: Some(Hitch::Unanswered(String::new())), ..Round::default() },
            Next::Round => self.round(now, io),
        };
        if round.is_lacking {
            self.ask(None, core, now, io);
            return None;
        }
        let hold = match self.stage {
            Stage::Starting => match self.judge_start(round.hitch, core, io) {
                None if self.task().is_poststop() => FILE_POLL,
                None => HOLD,
                verdict => return verdict,
            },
            Stage::Running => self.tell_task(round, core, now, io).map_or(HOLD, |at| at.since(now.steady).min(HOLD)),
        };
        self.next = Next::Rest(io.now() + self.pause, hold);
        io.wake_at(io.now() + self.pause);
        None
    }

    fn round(&mut self, now: Now, io: &mut Io) -> Round {
        let (is_full, machine) = (io.is_disk_full(), io.world.machine(self.node));
        let desk = machine.desks.get_mut(&(self.run.alloc, self.run.task.clone())).expect("it was opened");
        let mut round = self.ledger.round(now, |_, text| {
            if is_full {
                return Err("the disk is full".to_owned());
            }
            desk.text = Some(text.to_owned());
            machine.runs.get_mut(&self.run).into_iter().for_each(|run| run.changes.0 += 1);
            Ok(())
        });
        if !is_full {
            desk.memo.clone_from(&self.ledger.memo);
        } else if desk.memo != self.ledger.memo {
            round.hitch = Some(Hitch::Unwritten("the disk is full".to_owned()));
        }
        round
    }

    fn ask(&mut self, hold: Option<Span>, core: &Stirred, now: Now, io: &mut Io) {
        let lookup = Lookup {
            alloc: self.run.alloc,
            task: self.run.task.clone(),
            needs: self.ledger.wanted.needs.clone(),
            after: self.bookmark.after(core.log(), now.steady),
            hold: hold.map(|hold| (digest(&*self.ledger.world.facts), hold)),
        };
        let call = io.request(Subject::Lookup, Body::Lookup(lookup), PATIENCE + hold.unwrap_or_default());
        self.next = Next::Answer { call, is_needed: hold.is_none() };
    }

    fn judge_start(&self, hitch: Option<Hitch>, core: &Stirred, io: &Io) -> Option<Result<(), StartError>> {
        let task = self.task();
        let is_overdue = task.is_poststop() && io.now().since(self.began) >= task.kill_timeout;
        match hitch {
            None => Some(Ok(())),
            Some(Hitch::Unwritten(message)) => Some(Err(StartError { message, transient: true })),
            Some(_) if self.has_earlier => Some(Ok(())),
            Some(Hitch::Failed(message)) => Some(Err(StartError { message, transient: false })),
            Some(hitch) => (is_overdue && hitch.is_hopeless(core, &self.run))
                .then(|| Err(StartError { message: hitch.to_string(), transient: false })),
        }
    }

    /// Gives the time of the next round, unless there is news first.
    fn tell_task(&mut self, round: Round, core: &mut Stirred, now: Now, io: &mut Io) -> Option<Steady> {
        let message = round.hitch.as_ref().map(ToString::to_string);
        if !matches!(round.hitch, Some(Hitch::Unanswered(_))) && message != self.said {
            self.said.clone_from(&message);
            message.into_iter().for_each(|message| core.observe(&self.run, Observation::Templated(message), now));
        }
        for action in self.ledger.take_due(now.steady) {
            let RunId { alloc, task, .. } = &self.run;
            match action {
                OnChange::Noop => {}
                OnChange::Restart => {
                    core.restart_tasks(*alloc, std::slice::from_ref(task), RestartCause::Template, now);
                    continue;
                }
                OnChange::Signal(signal) => core.observe(&self.run, Observation::Signalled(signal), now),
                OnChange::Script { fail_on_error: true, .. } if !io.world.calm && io.world.dice.percent(30) => {
                    core.fail_task(*alloc, task, "its script failed".to_owned(), now);
                }
                OnChange::Script { .. } => {
                    core.observe(&self.run, Observation::Templated("its script ran".into()), now)
                }
            }
            let (changes, told) = &mut io.world.machine(self.node).runs.get_mut(&self.run).expect("it runs").changes;
            *told = *changes;
            self.ledger.memo.owed.clear();
            self.round(now, io);
        }
        let retry = matches!(round.hitch, Some(Hitch::Unwritten(_))).then(|| now.steady + FILE_POLL);
        retry.or(round.wake).into_iter().chain(self.ledger.next_action()).min()
    }
}
