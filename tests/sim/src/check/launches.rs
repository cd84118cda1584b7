//! Every time on a schedule is dealt with once, and a token makes one child.

use anyhow::{Context, Result, ensure};
use drayman_events::{Event, JobId, Logged, Span, Timestamp, job::Periodic, record::Entry};
use drayman_state::{Alloc, JobVersion};

use super::{Check, Scene, placement::is_recount};
use crate::{
    scenario::launches::{PERIOD_SECONDS, TICK, last_second},
    world::START,
};

/// A time that is this late may be passed over.
const OUTAGE: Span = Span::from_secs(60);

/// Times are in seconds from the start.
#[derive(Clone, Default)]
pub struct Launches {
    /// The schedule in force, and the next time that it is owed.
    due: Option<(Periodic, i64)>,
    /// The first time that has not been dealt with. A fast clock can put it in the future.
    untouched: i64,
}

fn second(time: Timestamp) -> i64 {
    time.unix_seconds() - START.unix_seconds()
}

fn first_after(time: Timestamp) -> i64 {
    (second(time).div_euclid(PERIOD_SECONDS) + 1).max(0) * PERIOD_SECONDS
}

impl Check for Launches {
    fn back_up(&self) -> Option<Box<dyn Check>> {
        Some(Box::new(self.clone()))
    }

    fn event(&mut self, logged: &Logged, _: &Entry, scene: &Scene) -> Result<()> {
        match &logged.event {
            Event::JobRegistered(it) => {
                let is_new = |periodic: &Periodic| self.due.as_ref().is_none_or(|(known, _)| known != periodic);
                if let Some(periodic) = it.spec.periodic.clone().filter(is_new) {
                    self.due = Some((periodic, first_after(logged.time).max(self.untouched)));
                }
                let token = |job: &drayman_events::Job| job.dispatch.as_ref()?.idempotency_token.clone();
                let is_twin = |other: &JobVersion| token(&it.spec).is_some() && token(&other.spec) == token(&it.spec);
                // A restored log cannot know of a token until a node tells it.
                ensure!(
                    is_recount(logged) || !scene.state.jobs(..).any(|other| is_twin(other)),
                    "{} repeats a token",
                    it.job
                );
            }
            // The log that was replaced may have launched these.
            Event::LogRestored(_) => {
                self.due.iter_mut().for_each(|(_, owed)| *owed = first_after(logged.time).max(*owed))
            }
            Event::JobStopped(_) => {
                let key = logged.event.about().job.map(|(space, id)| drayman_events::JobKey::new(space, id));
                let job = key.and_then(|key| scene.state.job(&key)).context("an unknown job was stopped")?;
                self.due.take_if(|_| job.spec.periodic.is_some());
            }
            Event::JobCollected(it) if it.job.as_str() == TICK => self.untouched = 0,
            Event::JobLaunched(it) => {
                let Some(due) = it.due else { return Ok(()) };
                let runs_alone = self.advance(due, logged.time, scene)?.prohibit_overlap;
                let runs = |alloc: &Alloc| is_child(&alloc.job.id, &it.job) && alloc.fills_slot();
                ensure!(!runs_alone || !scene.state.allocs().values().any(|it| runs(it)), "{} overlaps", it.child);
            }
            Event::JobLaunchSkipped(it) => {
                let runs_alone = self.advance(it.due, logged.time, scene)?.prohibit_overlap;
                let was_forced = it.child.ends_with(&it.due.unix_seconds().to_string());
                ensure!(runs_alone || was_forced, "the launch at {} was skipped for no reason", it.due);
            }
            _ => {}
        }
        Ok(())
    }

    fn settled(&self, scene: &Scene) -> Result<()> {
        let owed =
            self.due.as_ref().map(|(_, owed)| *owed).filter(|owed| *owed <= last_second(scene.cluster.world.features));
        ensure!(owed.is_none(), "the launch at second {owed:?} never came");
        Ok(())
    }
}

fn is_child(id: &JobId, parent: &JobId) -> bool {
    id.starts_with(&format!("{parent}/"))
}

impl Launches {
    fn advance(&mut self, due: Timestamp, now: Timestamp, scene: &Scene) -> Result<&Periodic> {
        let (periodic, owed) = self.due.as_mut().context("a job that is stopped has launched")?;
        let (at, last) = (second(due), last_second(scene.cluster.world.features));
        ensure!(due <= now && at % PERIOD_SECONDS == 0 && at <= last, "{due} is not a time that has come");
        ensure!(at >= *owed, "second {at} is dealt with twice, or lies before the job");
        let last_missed = START + Span::from_secs((at - PERIOD_SECONDS).unsigned_abs());
        ensure!(
            at == *owed || scene.furthest_time().since(last_missed) >= OUTAGE,
            "second {owed} was passed over for {at}"
        );
        (*owed, self.untouched) = (at + PERIOD_SECONDS, at + PERIOD_SECONDS);
        Ok(periodic)
    }
}
