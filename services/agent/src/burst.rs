//! While many tasks start, their reports share commits. One commit and one append for each would slow the rest down.

use drayman_events::Span;

use crate::core::{Action, Effects, Steady};

const FEWEST_STARTS: usize = 8;
const MOST_COUNTED_STARTS: usize = 500;
/// A little more than a start takes on a small machine.
const MILLIS_PER_START: u64 = 4;
const GATHERING: Span = Span::from_millis(50);

#[derive(Debug, Default)]
pub struct Burst {
    ends: Steady,
    next_commit: Steady,
}

impl Burst {
    pub fn note_commit(&mut self, effects: &Effects, now: Steady) {
        let starts = effects.actions.iter().filter(|action| matches!(action, Action::Start(..))).count();
        if starts >= FEWEST_STARTS {
            self.ends = now + Span::from_millis(MILLIS_PER_START * starts.min(MOST_COUNTED_STARTS) as u64);
        }
        if !effects.has_nothing_to_store() {
            self.next_commit = self.ends.min(now + GATHERING);
        }
    }

    /// Until when these may wait to be stored. Nothing waits that an action depends on.
    pub fn puts_off(&self, effects: &Effects, now: Steady) -> Option<Steady> {
        let may_wait = effects.actions.is_empty() && !effects.has_nothing_to_store();
        (may_wait && now < self.next_commit).then_some(self.next_commit)
    }
}

#[cfg(test)]
mod tests {
    use drayman_events::Command;

    use super::*;

    #[test]
    fn only_reports_wait_and_only_until_the_burst_ends() {
        let at = |millis| Steady::default() + Span::from_millis(millis);
        let report = Effects { reports: vec![(1, Command::Leave)], ..Effects::default() };
        let mut burst = Burst::default();
        burst.note_commit(&report, at(0));
        assert_eq!(burst.puts_off(&report, at(1)), None);

        burst.ends = at(80);
        burst.note_commit(&report, at(10));
        assert_eq!([11, 60].map(|now| burst.puts_off(&report, at(now))), [Some(at(60)), None]);
        assert_eq!(burst.puts_off(&Effects { actions: vec![Action::Heartbeat], ..report.clone() }, at(11)), None);
        burst.note_commit(&report, at(60));
        assert_eq!([61, 80].map(|now| burst.puts_off(&report, at(now))), [Some(at(80)), None]);
    }
}
