//! How far a gateway must have read to answer, so that a template never goes back to older facts.

use drayman_events::{Incarnation, Span, lookup::Progress};

use crate::core::Steady;

/// By then the gateways have left the old log too, and nodes have told the new one of their services.
const SETTLING: Span = Span::from_secs(10);

#[derive(Debug, Default)]
pub struct Bookmark {
    /// That of the last answer.
    pub progress: Progress,
    log: Option<Incarnation>,
    void_at: Option<Steady>,
}

impl Bookmark {
    /// A log that was founded anew counts from the start, and would seem to be behind for as long as the old one was long.
    pub fn after(&mut self, log: Option<Incarnation>, now: Steady) -> Progress {
        if log.is_some_and(|log| self.log.replace(log).is_some_and(|earlier| earlier != log)) {
            self.void_at = Some(now + SETTLING);
        }
        if self.void_at.take_if(|at| *at <= now).is_some() {
            self.progress = Progress::default();
        }
        self.progress
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_another_log_lets_a_gateway_be_behind_the_last_answer() {
        let far = Progress { restored: None, index: drayman_events::Index(900) };
        let mut bookmark = Bookmark { progress: far, ..Bookmark::default() };
        let mut after = |log: Option<Incarnation>, seconds| bookmark.after(log, Steady(0) + Span::from_secs(seconds));
        assert_eq!([after(None, 0), after(Some(1.into()), 1), after(Some(1.into()), 100)], [far; 3]);
        assert_eq!([after(Some(2.into()), 101), after(Some(2.into()), 111)], [far, Progress::default()]);
    }
}
