//! The core's time: the kernel's clock since boot, plus an offset that is chosen once for each boot.

use std::time::Duration;

use drayman_events::Span;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::core::{Now, Steady};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clock {
    boot: String,
    /// The reading at which the machine booted.
    offset: Steady,
    /// The reading when the first agent of this boot started. Whatever is older belongs to an earlier boot.
    first: Steady,
}

impl Clock {
    /// Across a reboot only wall time can tell how long has passed, but the clock never goes back before `latest`.
    pub fn resume(earlier: Option<Self>, boot: String, latest: Steady) -> Self {
        earlier.filter(|earlier| earlier.boot == boot).unwrap_or_else(|| {
            let wall = Steady(drayman_bus::now().unix_nanos().try_into().unwrap_or(0));
            let first = wall.max(latest + Span::from_nanos(1)).max(Steady(uptime().as_nanos()));
            Self { boot, offset: Steady(first.0.saturating_sub(uptime().as_nanos())), first }
        })
    }

    pub fn now(&self) -> Now {
        Now { wall: drayman_bus::now(), steady: self.offset + uptime() }
    }

    pub fn rebooted_since(&self, then: Steady) -> bool {
        then < self.first
    }
}

pub fn uptime() -> Span {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_outlives_the_agent_and_tells_a_reboot_even_if_wall_time_went_back() {
        let clock = Clock::resume(None, "one".to_owned(), Steady::default());
        let then = clock.now().steady;
        assert!(!Clock::resume(Some(clock.clone()), "one".to_owned(), then).rebooted_since(then));

        let ahead_of_wall_time = then + Span::from_secs(86_400);
        let rebooted = Clock::resume(Some(clock), "two".to_owned(), ahead_of_wall_time);
        assert!(rebooted.rebooted_since(ahead_of_wall_time));
        assert!(!rebooted.rebooted_since(rebooted.now().steady));
    }
}
