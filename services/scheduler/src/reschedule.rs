//! When an allocation that ended unasked is replaced.

use drayman_events::{
    Rate, Span, Timestamp,
    job::{DelayFunction, ReschedulePolicy},
};

/// `earlier` is when its failed forerunners were replaced, oldest first. `None` means never.
pub(crate) fn replace_at(policy: &ReschedulePolicy, earlier: &[Timestamp], failed_at: Timestamp) -> Option<Timestamp> {
    let (attempts, wanted) = (u64::from(policy.attempts), failed_at + delay(policy, earlier, failed_at));
    let due = damped(earlier.iter().rev().copied(), failed_at).filter(|due| *due > wanted);
    // Attempts that would be used up at the policy's own pace must still be, though they are spread out.
    let is_hasty = earlier.last().is_some_and(|last| wanted.since(*last).times(attempts) <= policy.interval);
    let stretched = if due.is_some() && is_hasty { Rate::SLOW.period.times(attempts + 1) } else { Span::ZERO };
    let recent = earlier.iter().filter(|at| failed_at.since(**at) < policy.interval.max(stretched)).count();
    (policy.unlimited || recent < policy.attempts as usize).then_some(due.unwrap_or(wanted))
}

/// The earliest time that keeps a slot's replacements within [`Rate::SLOW`]. `earlier` has their times, newest first.
///
/// It needs only the last burst of them, so a scheduler that takes over comes to the same time.
pub(crate) fn damped(mut earlier: impl Iterator<Item = Timestamp>, ended_at: Timestamp) -> Option<Timestamp> {
    let Rate { burst, period } = Rate::SLOW;
    let (last, first) = (earlier.next()?, earlier.nth(burst as usize - 2)?);
    // The clock may have stepped back since.
    Some((last.min(ended_at) + period).min(first + period.times(burst)))
}

/// The first eviction may be anybody's bad luck. Work that is evicted wherever it goes waits ever longer, whatever its
/// job's policy, or it would close one node after another.
pub(crate) fn delay_after_evictions(in_a_row: u32) -> Option<Span> {
    let doublings = in_a_row.checked_sub(2)?.min(7);
    Some(Span::from_secs((30 << doublings).min(3600)))
}

fn delay(policy: &ReschedulePolicy, earlier: &[Timestamp], failed_at: Timestamp) -> Span {
    let ceiling = if policy.max_delay == Span::ZERO { Span::from_nanos(u64::MAX) } else { policy.max_delay };
    let (mut before, mut delay) = (Span::ZERO, policy.delay);
    for (number, started) in earlier.iter().enumerate() {
        (before, delay) = match policy.delay_function {
            DelayFunction::Constant => return policy.delay,
            DelayFunction::Exponential => (delay, delay.times(2).min(ceiling)),
            DelayFunction::Fibonacci => (delay, (before + delay).min(ceiling)),
        };
        // One that outlived the longest delay was healthy, and the series starts again.
        let lived_long = match earlier.get(number + 1) {
            Some(next) => next.since(*started) > ceiling + delay,
            None => failed_at.since(*started) > ceiling,
        };
        if lived_long {
            (before, delay) = (Span::ZERO, policy.delay);
        }
    }
    delay
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: ReschedulePolicy = ReschedulePolicy {
        unlimited: true,
        attempts: 0,
        interval: Span::ZERO,
        delay: Span::from_secs(5),
        delay_function: DelayFunction::Exponential,
        max_delay: Span::from_secs(30),
    };

    /// The delays in seconds after each of a series of runs, until one is denied.
    fn delays(policy: ReschedulePolicy, lifetimes: &[u64]) -> Vec<u64> {
        let (mut now, mut earlier) = (Timestamp::default(), Vec::new());
        let next = |lifetime: &u64| {
            let failed_at = now + Span::from_secs(*lifetime);
            now = replace_at(&policy, &earlier, failed_at)?;
            earlier.push(now);
            Some(std::time::Duration::from(now.since(failed_at)).as_secs())
        };
        lifetimes.iter().map_while(next).collect()
    }

    #[test]
    fn delays_grow_to_their_ceiling() {
        let with = |delay_function| delays(ReschedulePolicy { delay_function, ..POLICY }, &[1; 7]);
        assert_eq!(with(DelayFunction::Constant), [5; 7]);
        assert_eq!(with(DelayFunction::Exponential), [5, 10, 20, 30, 30, 30, 30]);
        assert_eq!(with(DelayFunction::Fibonacci), [5, 5, 10, 15, 25, 30, 30]);
    }

    #[test]
    fn a_long_healthy_run_starts_the_delays_again() {
        assert_eq!(delays(POLICY, &[1, 1, 1, 100, 1, 1]), [5, 10, 20, 5, 10, 20]);
    }

    #[test]
    fn damping_neither_adds_attempts_nor_takes_any_away() {
        let (delay, delay_function) = (Span::from_secs(1), DelayFunction::Constant);
        let hasty = ReschedulePolicy { unlimited: false, delay, delay_function, ..POLICY };
        let within = |attempts, seconds| ReschedulePolicy { attempts, interval: Span::from_secs(seconds), ..hasty };
        assert_eq!(delays(within(20, 60), &[0; 100]), [[1; 10], [30; 10]].concat());
        assert_eq!(delays(within(3, 10), &[5; 100]).len(), 100);
    }

    #[test]
    fn attempts_are_counted_within_the_interval() {
        let policy = ReschedulePolicy { unlimited: false, attempts: 2, interval: Span::from_secs(600), ..POLICY };
        assert_eq!(delays(policy, &[1; 5]).len(), 2);
        assert_eq!(delays(policy, &[600; 5]).len(), 5);
    }
}
