//! Keeps what comes and goes from flooding the log. `docs/overload.md` lists what is damped.

use serde::{Deserialize, Serialize};

use crate::Span;

/// A thing may happen `burst` times at once, and then once in each `period`. Rest earns the burst back at that rate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rate {
    pub burst: u64,
    pub period: Span,
}

impl Rate {
    /// For what costs a few events.
    pub const QUICK: Self = Self { burst: 10, period: Span::from_secs(10) };
    /// For what places or moves allocations.
    pub const SLOW: Self = Self { burst: 10, period: Span::from_secs(30) };

    /// The most that it lets happen within `window`.
    pub const fn most_in(self, window: Span) -> u64 {
        self.burst + window.as_nanos() / self.period.as_nanos()
    }
}

/// How much of a [`Rate`] one thing has used. Its times are on one clock that never steps.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Damper {
    /// When it has its whole burst again.
    rested_at: Span,
}

impl Damper {
    /// When it may happen again. That is one period after the last time, at the latest.
    pub fn due(self, rate: Rate) -> Span {
        Span::from_nanos(self.rested_at.as_nanos().saturating_sub(rate.period.times(rate.burst - 1).as_nanos()))
    }

    /// It happens at that time, which may be yet to come.
    pub fn spend(&mut self, rate: Rate, at: Span) {
        self.rested_at = (self.rested_at.max(at) + rate.period).min(at + rate.period.times(rate.burst));
    }

    /// Says whether it may happen now, and if so counts it.
    pub fn take(&mut self, rate: Rate, now: Span) -> bool {
        let may = self.due(rate) <= now;
        if may {
            self.spend(rate, now);
        }
        may
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: Rate = Rate { burst: 3, period: Span::from_secs(10) };

    /// The seconds at which it was allowed, of those at which it was tried.
    fn allowed(damper: &mut Damper, seconds: std::ops::RangeInclusive<u64>) -> Vec<u64> {
        seconds.filter(|second| damper.take(RATE, Span::from_secs(*second))).collect()
    }

    #[test]
    fn a_burst_is_followed_by_one_a_period_and_rest_earns_no_more_than_the_burst() {
        let mut damper = Damper::default();
        assert_eq!(allowed(&mut damper, 0..=30), [0, 1, 2, 10, 20, 30]);
        assert_eq!(RATE.most_in(Span::from_secs(30)), 6);
        assert_eq!(allowed(&mut damper, 1000..=1010), [1000, 1001, 1002, 1010]);
    }

    #[test]
    fn what_happens_out_of_turn_makes_nothing_wait_for_more_than_a_period() {
        let mut damper = Damper::default();
        (0..100).for_each(|_| damper.spend(RATE, Span::from_secs(5)));
        assert_eq!(damper.due(RATE), Span::from_secs(15));
    }
}
