//! Tells a log that has gone backwards from a replica that lags.
//!
//! While a stream has no leader, any replica describes it. A leader that is cut off or frozen answers too, until it
//! notices. Neither may cost a reader its state.

use std::time::{Duration, Instant};

/// NATS deposes a leader without a quorum after 10 s, and looks for that every 10 s.
const LONGEST_STALE_LEAD: Duration = Duration::from_secs(25);

#[derive(Debug, Default)]
pub(super) struct Doubt {
    /// Since when only leaders have answered, each with less of the log than the reader has.
    since: Option<Instant>,
}

impl Doubt {
    /// Takes an answer that falls short, and says whether it is to be believed.
    pub fn is_settled_by(&mut self, replicas: usize, has_leader: bool, now: Instant) -> bool {
        self.since = has_leader.then(|| self.since.unwrap_or(now));
        replicas <= 1 || self.since.is_some_and(|since| now - since >= LONGEST_STALE_LEAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replicated_log_has_gone_backwards_only_when_a_leader_keeps_saying_so() {
        let (mut doubt, start) = (Doubt::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let answers = [(0, false), (100, false), (101, true), (120, true), (121, false), (130, true), (154, true)];
        assert!(!answers.into_iter().any(|(second, has_leader)| doubt.is_settled_by(3, has_leader, at(second))));
        assert!(doubt.is_settled_by(3, true, at(155)));
        assert!(Doubt::default().is_settled_by(1, false, start));
    }
}
