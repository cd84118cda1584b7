//! Renders a task's templates before it starts, and again whenever their inputs change.
//!
//! `ledger` decides what is rendered when, `desk` has the files, and this module asks a gateway and acts on the task.

mod bookmark;
mod desk;
mod interfaces;
mod ledger;

use std::{convert::Infallible, sync::Arc, time::Duration};

use drayman_bus::Bus;
use drayman_events::{
    Exit, RestartCause, Span,
    job::{OnChange, Program},
    lookup::{self, Findings, Lookup, LookupError},
    subjects::FromNode,
    wire,
};
use tokio::time::{Instant, sleep};

use self::desk::Desk;
pub use self::{
    bookmark::Bookmark,
    ledger::{Hitch, Ledger, Memo, Round, Stage},
};
use crate::{
    core::{Observation, RunId, StartError},
    driver::{Drivers, Launch},
    prepare::Tell,
    runner::SharedCore,
};

/// With `PATIENCE`, how long it takes to turn to another gateway when one dies.
const HOLD: Span = Span::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(3);
const FILE_POLL: Span = Span::from_secs(2);
/// Between two questions: this at first, and up to `LONGEST_PAUSE` while they fail.
const PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// An answer may lead to further questions, but not without end.
const MAX_ROUNDS: usize = 32;

pub(crate) struct Templater {
    pub bus: Bus,
    pub core: SharedCore,
    pub drivers: Drivers,
}

/// One task's templates during one run.
struct Work<'a> {
    templater: &'a Templater,
    run: &'a RunId,
    desk: Arc<Desk>,
    bookmark: Bookmark,
    pause: Duration,
    /// What was last recorded, so that a lasting hitch is recorded once.
    said: Option<String>,
}

impl Templater {
    /// Waits until all can be rendered. A task that has had them once starts with those, if need be.
    pub async fn prepare(&self, run: &RunId, launch: &mut Launch, tell: Tell<'_>) -> Result<(), StartError> {
        if launch.task.templates.is_empty() {
            return Ok(());
        }
        let mut work = self.open(run, launch, Stage::Starting).await.map_err(StartError::lasting)?;
        let (has_earlier, began) = (work.desk.ledger().is_complete(), Instant::now());
        // Nothing else ends a poststop task's wait, and until then its allocation holds its room and its ports.
        let (is_poststop, limit) = (launch.task.is_poststop(), Duration::from(launch.task.kill_timeout));
        let is_overdue = || is_poststop && began.elapsed() >= limit;
        loop {
            match work.settle().await.hitch {
                None => break,
                Some(Hitch::Unwritten(message)) => return Err(StartError { message, transient: true }),
                Some(hitch) if has_earlier => break tell(format!("{hitch}; the last rendering is kept")),
                Some(Hitch::Failed(message)) => return Err(StartError::lasting(message)),
                Some(hitch) if is_overdue() && hitch.is_hopeless(&self.core.read(), run) => {
                    return Err(StartError::lasting(format!("{hitch}, and its allocation is to stop")));
                }
                // A gateway may be a moment behind this node.
                Some(Hitch::Unanswered(_)) if began.elapsed() < PATIENCE => {}
                Some(hitch) => work.say(Some(hitch.to_string()), tell),
            }
            work.await_news(is_poststop.then_some(FILE_POLL)).await;
        }
        launch.variables.extend(work.desk.ledger().variables());
        Ok(())
    }

    /// Keeps the templates current for as long as `attend` goes on.
    pub async fn beside(&self, run: RunId, launch: Launch, attend: impl Future<Output = Observation>) -> Observation {
        if launch.task.templates.is_empty() {
            drop(launch);
            return attend.await;
        }
        tokio::select! {
            biased;
            last = attend => last,
            never = Box::pin(self.follow(&run, &launch)) => match never {},
        }
    }

    async fn follow(&self, run: &RunId, launch: &Launch) -> Infallible {
        let mut core = self.core.core.subscribe();
        _ = core.wait_for(|core| core.running(run.alloc, &run.task).is_some()).await.map(drop);
        let note = |message| self.core.tell(|core, now| core.observe(run, Observation::Templated(message), now));
        let mut work = match self.open(run, launch, Stage::Running).await {
            Ok(work) => work,
            Err(why) => {
                note(format!("{why}; no template is rendered again until the task restarts"));
                return std::future::pending().await;
            }
        };
        loop {
            let Round { hitch, mut wake, .. } = work.settle().await;
            match &hitch {
                // Every task would record each outage.
                Some(Hitch::Unanswered(_)) => {}
                hitch => work.say(hitch.as_ref().map(|hitch| format!("{hitch}; the last rendering is kept")), &note),
            }
            let now = self.core.clock.now().steady;
            let due = work.desk.ledger().take_due(now);
            if !due.is_empty() {
                self.act(run, &work.desk, &due, &note).await;
            }
            if matches!(hitch, Some(Hitch::Unwritten(_))) {
                wake = Some(now + FILE_POLL);
            }
            let wake = wake.into_iter().chain(work.desk.ledger().next_action()).min();
            work.await_news(wake.map(|wake| wake.since(now))).await;
        }
    }

    async fn open<'a>(&'a self, run: &'a RunId, launch: &Launch, stage: Stage) -> Result<Work<'a>, String> {
        let (alloc, launch, driver) = (run.alloc, launch.clone(), self.drivers.of(&launch.task));
        let open = move || Desk::open(alloc, &driver.inherited(&launch.task), launch, stage);
        let desk = desk::on_large_stack(open).await??;
        Ok(Work { templater: self, run, desk: desk.into(), bookmark: Bookmark::default(), pause: PAUSE, said: None })
    }

    async fn act(&self, run: &RunId, desk: &Arc<Desk>, due: &[OnChange], note: Tell<'_>) {
        let (alloc, task) = (run.alloc, &run.task);
        for action in due {
            match action {
                OnChange::Noop => {}
                // It stays owed until the next run begins, in case this agent dies first.
                OnChange::Restart => {
                    let tasks = std::slice::from_ref(task);
                    return self
                        .core
                        .tell(|core, now| _ = core.restart_tasks(alloc, tasks, RestartCause::Template, now));
                }
                // The core would send it only after its next commit, and by then it would no longer be owed.
                OnChange::Signal(signal) => match self.drivers.of(&desk.launch.task).signal(run, *signal).await {
                    Ok(()) => self.core.tell(|core, now| core.observe(run, Observation::Signalled(*signal), now)),
                    Err(why) => note(format!("a template changed, and {signal} could not be sent: {why}")),
                },
                OnChange::Script { program, timeout, fail_on_error } => {
                    let script = format!("a template changed, and its script {:?}", program.command);
                    match self.run_script(run, desk, program, *timeout).await {
                        Ok(()) => note(format!("{script} succeeded")),
                        Err(why) if *fail_on_error => {
                            self.core
                                .tell(|core, now| core.fail_task(alloc, task, format!("{script} failed: {why}"), now));
                        }
                        Err(why) => note(format!("{script} failed: {why}")),
                    }
                }
            }
        }
        let desk = desk.clone();
        crate::blocking(move || desk.discharge()).await;
    }

    /// Its output is not recorded, since it may show what was rendered.
    async fn run_script(&self, run: &RunId, desk: &Desk, program: &Program, timeout: Span) -> Result<(), String> {
        let program = desk.fill(program)?;
        let ran = self.drivers.run_inside(&desk.launch.task, run, program, timeout.into()).await;
        match ran.map_err(|error| error.to_string())?.exit {
            Exit::Code(0) => Ok(()),
            exit => Err(exit.to_string()),
        }
    }
}

impl Work<'_> {
    /// Renders what is due, asking for whatever that turns out to need.
    async fn settle(&mut self) -> Round {
        for _ in 0..MAX_ROUNDS {
            let (desk, now) = (self.desk.clone(), self.templater.core.clock.now());
            let round = match desk::on_large_stack(move || desk.round(now)).await {
                Ok(round) if round.is_lacking => round,
                Ok(round) => return round,
                Err(why) => return Round { hitch: Some(Hitch::Unwritten(why)), ..Round::default() },
            };
            if self.desk.ledger().lacks_facts()
                && let Err(why) = self.ask(None).await
            {
                return Round { hitch: Some(Hitch::Unanswered(why)), ..round };
            }
        }
        let problem = format!("the templates' questions lead to new ones over {MAX_ROUNDS} times");
        Round { hitch: Some(Hitch::Failed(problem)), ..Round::default() }
    }

    /// Returns when an input may have changed, or after `longest`.
    async fn await_news(&mut self, longest: Option<Span>) {
        let inputs = self.desk.ledger().wanted.clone();
        let longest = longest.into_iter().chain((!inputs.files.is_empty()).then_some(FILE_POLL)).min();
        sleep(self.pause).await;
        if inputs.needs.is_empty() {
            return sleep(longest.map_or(Duration::MAX, Duration::from)).await;
        }
        let hold = longest.map_or(HOLD, |longest| longest.min(HOLD));
        while self.ask(Some(hold)).await == Ok(false) && longest.is_none() {}
    }

    /// Says whether the answer differs from the last.
    async fn ask(&mut self, hold: Option<Span>) -> Result<bool, String> {
        let (needs, known) = {
            let ledger = self.desk.ledger();
            (ledger.wanted.needs.clone(), lookup::digest(&*ledger.world.facts))
        };
        let log = self.templater.core.read().log();
        let after = self.bookmark.after(log, self.templater.core.clock.now().steady);
        let (alloc, task) = (self.run.alloc, self.run.task.clone());
        let question = wire::encode(&Lookup { alloc, task, needs, after, hold: hold.map(|hold| (known, hold)) });
        let (subject, patience) = (FromNode::Lookup.subject(self.desk.launch.node.id), hold.unwrap_or_default());
        let answer = self.templater.bus.request(subject, question.into(), PATIENCE + Duration::from(patience)).await;
        let answer = answer.map_err(|error| format!("no gateway answers ({error})")).and_then(|bytes| {
            let answer = wire::decode::<Result<Findings, LookupError>>(&bytes).map_err(|error| error.to_string())?;
            answer.map_err(|error| error.0)
        });
        metrics::counter!("drayman_agent_template_lookup_failures_total").increment(answer.is_err().into());
        self.pause = if answer.is_ok() { PAUSE } else { LONGEST_PAUSE.min(2 * self.pause) };
        let Findings { progress, facts } = answer?;
        self.bookmark.progress = progress;
        Ok(facts.map(|facts| self.desk.ledger().world.facts = facts.into()).is_some())
    }

    fn say(&mut self, message: Option<String>, tell: Tell<'_>) {
        if message != self.said {
            message.iter().cloned().for_each(tell);
            self.said = message;
        }
    }
}
