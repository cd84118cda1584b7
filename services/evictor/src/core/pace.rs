//! Keeps lasting pressure from costing ever more records or CPU.

use std::{mem::Discriminant, time::Duration};

use drayman_events::{Breach, Cleaned, Cleanup, Relief, Severity};

use super::Lane;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// A slow cycle rests this many times as long as it took.
const REST: u32 = 10;
const LONGEST_REST: Duration = Duration::from_secs(300);

/// For one signal, and one spell of pressure.
#[derive(Debug, Clone, Default)]
pub(super) struct Pace {
    pause: Duration,
    resting: Option<(Severity, Duration)>,
    /// With the clean-ups that failed.
    told: Vec<(Severity, Discriminant<Relief>, Vec<Cleanup>)>,
}

impl Pace {
    pub fn allows(&self, breach: Breach, now: Duration) -> bool {
        self.resting.is_none_or(|(severity, until)| breach.severity > severity || now >= until)
    }

    /// After a cycle that could do nothing.
    pub fn back_off(&mut self, breach: Breach, took: Duration, now: Duration) {
        let longest = match Lane::of(breach.signal) {
            Lane::Quick => Duration::from_secs(5),
            Lane::Disk => Duration::from_secs(60),
        };
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, longest);
        let rest = (took * REST).min(if breach.severity == Severity::Hard { longest } else { LONGEST_REST });
        self.resting = Some((breach.severity, now + self.pause.max(rest)));
    }

    pub fn resume(&mut self) {
        (self.pause, self.resting) = Default::default();
    }

    /// Whether a cycle removed something, or ended as none has yet.
    pub fn is_news(&mut self, before: Breach, cleanups: &[Cleaned], after: &Relief) -> bool {
        let failed = cleanups.iter().filter(|cleaned| cleaned.error.is_some()).map(|cleaned| cleaned.cleanup);
        let gist = (before.severity, std::mem::discriminant(after), failed.collect());
        let first = !self.told.contains(&gist);
        self.told.extend(first.then_some(gist));
        first || cleanups.iter().any(|cleaned| cleaned.count > 0)
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::PressureSignal;

    use super::*;

    #[test]
    fn one_slow_cycle_does_not_put_off_a_hard_breach_for_long() {
        let (signal, severity) = (PressureSignal::Memory, Severity::Hard);
        let breach = Breach { signal, severity, threshold: 9, target: 9, available: 1, capacity: 99 };
        let mut pace = Pace::default();
        pace.back_off(breach, Duration::from_secs(20), Duration::ZERO);
        assert_eq!([4, 5].map(|seconds| pace.allows(breach, Duration::from_secs(seconds))), [false, true]);
    }
}
