//! What a run has done.

use std::{collections::BTreeMap, fmt, time::Duration};

use fault_checker::journal::{Entry, Outcome};

use crate::Kind;

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub rounds: usize,
    pub faults: BTreeMap<Kind, usize>,
    pub most_at_once: usize,
    pub writes: Writes,
    pub events: usize,
    /// For each round, from the end of its last fault to the end of its check.
    pub settling: Vec<Duration>,
    pub elapsed: Duration,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Writes {
    pub acknowledged: usize,
    pub refused: usize,
    pub unknown: usize,
    pub unsent: usize,
}

impl Writes {
    pub(crate) fn count(journal: &[Entry]) -> Self {
        let mut writes = Self::default();
        for entry in journal {
            *match entry.outcome {
                Outcome::Acknowledged { .. } => &mut writes.acknowledged,
                Outcome::Refused(_) => &mut writes.refused,
                Outcome::Unknown(_) => &mut writes.unknown,
                Outcome::Unsent => &mut writes.unsent,
            } += 1;
        }
        writes
    }
}

impl Summary {
    pub fn total_faults(&self) -> usize {
        self.faults.values().sum()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rounds, most_at_once, events, elapsed, .. } = self;
        let Writes { acknowledged, refused, unknown, unsent } = self.writes;
        let (last, longest) = (self.settling.last(), self.settling.iter().max());
        let [last, longest] = [last, longest].map(|time| time.map_or(0, Duration::as_secs));
        write!(
            out,
            "round {rounds} passed at {} s: {} faults, up to {most_at_once} at once; writes: {acknowledged} acknowledged, \
             {refused} refused, {unknown} unknown, {unsent} unsent; {events} events; checked after {last} s, at most {longest} s",
            elapsed.as_secs(),
            self.total_faults(),
        )
    }
}
