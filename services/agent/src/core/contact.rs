//! Whether the cluster is within reach, as heartbeats tell.

use drayman_events::Span;

use super::Steady;

/// One lost heartbeat is no outage.
const DOUBT: Span = Span::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub(super) struct Contact {
    /// The last answer, or else the agent's start.
    heard: Steady,
    /// The first miss since.
    missed: Option<Steady>,
}

impl Contact {
    pub fn none_yet(now: Steady) -> Self {
        Self { heard: now, missed: Some(now) }
    }

    pub fn note(&mut self, answered: bool, now: Steady) {
        if answered {
            *self = Self { heard: now, missed: None };
        } else {
            self.missed.get_or_insert(now);
        }
    }

    /// The last answer, if a heartbeat has gone unanswered since.
    pub fn silent_since(self) -> Option<Steady> {
        self.missed.map(|_| self.heard)
    }

    /// When the cluster counts as out of reach, unless it answers first.
    pub fn lost_at(self) -> Option<Steady> {
        self.missed.map(|missed| missed + DOUBT)
    }
}
