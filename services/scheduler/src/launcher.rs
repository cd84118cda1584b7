//! Asks for a launch when a periodic job's time has come. The log says how far each schedule has got, so a scheduler
//! that takes over carries on from there.

use drayman_events::{Command, DueLaunch, Event, Index, JobKey, Logged, Schedule, Span, Timestamp};
use drayman_state::{JobVersion, State};
use fastrand::Rng;

use crate::agenda::Agenda;

/// Every time this recent gets its launch, so a failover loses none. After a longer outage they would pile up.
const CATCH_UP: Span = Span::from_secs(60);
/// For a launch that is refused, as when the recorder's clock is behind.
const RETRY: Span = Span::from_millis(500);

#[derive(Debug, Default)]
pub(crate) struct Launcher(Agenda);

impl Launcher {
    pub fn new(state: &State) -> Self {
        let mut launcher = Self::default();
        for job in state.jobs(..).filter(|job| job.spec.launch_terms().is_some()) {
            launcher.look_at(&job.spec.key(), Timestamp::default());
        }
        launcher
    }

    pub fn observe(&mut self, logged: &Logged) {
        let moves_schedule = match &logged.event {
            Event::JobRegistered(event) => event.spec.launch_terms().is_some(),
            event => matches!(event, Event::JobLaunched(_) | Event::JobLaunchSkipped(_)),
        };
        if let Some((namespace, id)) = logged.event.about().job.filter(|_| moves_schedule) {
            self.look_at(&JobKey::new(namespace, id), Timestamp::default());
        }
    }

    fn look_at(&mut self, job: &JobKey, at: Timestamp) {
        self.0.set_alarm(job, at, Index::ZERO);
    }

    pub fn wake_at(&self) -> Option<Timestamp> {
        self.0.next_alarm()
    }

    /// At most one for each job. Its event brings the look for the next.
    pub fn round(&mut self, state: &State, now: Timestamp, rng: &mut Rng) -> Vec<Command> {
        let mut commands = Vec::new();
        for (key, _) in self.0.take_due(now) {
            let Some(launch) = state.job(&key).and_then(|job| next_launch(state, job, now)) else { continue };
            if launch.due > now {
                self.look_at(&key, launch.due);
            } else if let Some(until) = state.wait_for_recounts(now) {
                // Nodes may yet report a child that this one must not overlap.
                self.look_at(&key, until);
            } else {
                self.look_at(&key, now + RETRY);
                commands.push(Command::Launch { job: key, eval: rng.u128(..).into(), launch });
            }
        }
        commands
    }
}

/// It may lie in the future.
fn next_launch(state: &State, job: &JobVersion, now: Timestamp) -> Option<DueLaunch> {
    let schedule = Schedule::new(job.spec.launch_terms().filter(|_| job.stopped.is_none())?).ok()?;
    let first = schedule.first_after(state.launched_until(job))?;
    let mut due = first;
    if now.since(first) > CATCH_UP {
        let horizon = Timestamp::from_unix_nanos(now.unix_nanos().saturating_sub_unsigned(CATCH_UP.as_nanos()));
        let recent = schedule.first_after(horizon).filter(|time| *time <= now);
        due = recent.or_else(|| schedule.last_until(now)).map_or(first, |time| time.max(first));
    }
    Some(DueLaunch { job_index: job.job_index, due, missed_from: (due > first).then_some(first) })
}
