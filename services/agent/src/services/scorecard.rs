//! What the outcomes of a service's checks amount to.

use std::fmt::Display;

use drayman_events::{
    Span,
    catalogue::Instance,
    job::{
        Check,
        CheckStatus::{self, Critical, Passing, Warning},
    },
};

use super::plan::Plan;

/// It goes into the log.
const KEPT_OUTPUT_BYTES: usize = 512;
const LONGEST_WARM_UP: Span = Span::from_secs(10);
const WARM_UP_INTERVAL: Span = Span::from_millis(250);

/// Of one run of one check.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Outcome {
    pub status: CheckStatus,
    pub output: String,
    pub http_status: Option<u16>,
}

impl Outcome {
    pub fn new(status: CheckStatus, output: impl Display) -> Self {
        let output = output.to_string();
        Self {
            status,
            output: output[..output.floor_char_boundary(KEPT_OUTPUT_BYTES)].trim().to_owned(),
            http_status: None,
        }
    }

    pub fn critical(output: impl Display) -> Self {
        Self::new(Critical, output)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sequel {
    pub has_changed: bool,
    pub restarts: bool,
    /// Until the check's next run.
    pub wait: Span,
}

#[derive(Debug)]
pub struct Scorecard {
    checks: Vec<Check>,
    pub instance: Instance,
    streaks: Vec<Streak>,
}

/// Outcomes in a row.
#[derive(Debug, Clone, Copy, Default)]
struct Streak {
    good: u32,
    critical: u32,
    towards_restart: u32,
}

impl Scorecard {
    /// `earlier` is what the same runs offer already, under an earlier agent or version of the job. It keeps its
    /// results, and its health until its new checks have spoken.
    pub fn new(plan: &Plan, earlier: Option<&Instance>) -> Self {
        let mut instance = plan.instance.clone();
        if let Some(earlier) = earlier.filter(|earlier| earlier.problem.is_none()) {
            instance.health = earlier.health;
            for check in &mut instance.checks {
                if let Some(known) = earlier.checks.iter().find(|known| known.id == check.id) {
                    (check.status, check.http_status) = (known.status, known.http_status);
                    check.output.clone_from(&known.output);
                }
            }
        }
        let checks = plan.checks.iter().map(|(check, _)| check.clone()).collect();
        let mut card = Self { checks, instance, streaks: vec![Streak::default(); plan.checks.len()] };
        card.sum_up();
        card
    }

    /// `age` is how long the service's tasks have been seen to run.
    pub fn note(&mut self, place: usize, outcome: Outcome, age: Span) -> Sequel {
        let (check, result) = (&self.checks[place], &mut self.instance.checks[place]);
        // A task takes a moment to listen. That is no failure, and must not cost it a whole interval.
        if result.status.is_none() && outcome.status != Passing && age < check.interval.min(LONGEST_WARM_UP) {
            return Sequel { has_changed: false, restarts: false, wait: check.interval.min(WARM_UP_INTERVAL) };
        }
        let streak = &mut self.streaks[place];
        let count = |streak: u32, goes_on: bool| if goes_on { streak.saturating_add(1) } else { 0 };
        streak.good = count(streak.good, outcome.status != Critical);
        streak.critical = count(streak.critical, outcome.status == Critical);
        let is_settled = match outcome.status {
            Passing | Warning => streak.good >= check.success_before_passing,
            Critical => streak.critical >= check.failures_before_critical,
        };
        let has_changed = is_settled && (result.status != Some(outcome.status) || result.output.is_empty());
        let restarts = check.restart.is_some_and(|policy| {
            let fails = outcome.status == Critical || (outcome.status == Warning && !policy.ignore_warnings);
            streak.towards_restart = count(streak.towards_restart, fails && is_settled && age >= policy.grace);
            streak.towards_restart >= policy.limit
        });
        let wait = check.interval;
        if has_changed {
            (result.status, result.output, result.http_status) =
                (Some(outcome.status), outcome.output, outcome.http_status);
            self.sum_up();
        }
        Sequel { has_changed, restarts, wait }
    }

    fn sum_up(&mut self) {
        let has = |status| self.instance.checks.iter().any(|check| check.status == status);
        self.instance.health = match () {
            () if self.instance.problem.is_some() || has(Some(Critical)) => Some(Critical),
            () if has(None) => self.instance.health,
            () if has(Some(Warning)) => Some(Warning),
            () => Some(Passing),
        };
    }
}
