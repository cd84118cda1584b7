//! A task's `restart` block: whether it runs again, and when.

use drayman_events::{
    Span,
    job::{RestartMode, RestartPolicy},
};
use serde::{Deserialize, Serialize};

use super::Steady;

/// The restarts within the present interval.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Restarts {
    since: Steady,
    count: u32,
}

impl Restarts {
    pub fn starting(since: Steady) -> Self {
        Self { since, count: 0 }
    }

    /// A wait that the policy did not ask for is no part of the interval, or the attempts might never be used up.
    pub fn discount(&mut self, wait: Span) {
        self.since = self.since + wait;
    }

    /// Counts one more, and gives the wait before it. `None` gives up.
    pub fn next(&mut self, policy: RestartPolicy, now: Steady, random: &mut fastrand::Rng) -> Option<Span> {
        let interval_ends = self.since + policy.interval;
        if now >= interval_ends {
            *self = Self::starting(now);
        }
        self.count = self.count.saturating_add(1);
        if self.count <= policy.attempts {
            // So that tasks which failed together do not return together.
            let most_millis = policy.delay.as_nanos() / 4 / 1_000_000;
            return Some(policy.delay + Span::from_millis(random.u64(0..=most_millis)));
        }
        match policy.mode {
            RestartMode::Fail => None,
            RestartMode::Delay => Some((self.since + policy.interval).since(now)),
        }
    }
}
