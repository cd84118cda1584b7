//! A host's wall clock, which may be stepped. Monotonic clocks all show the run's own time.

use drayman_events::Timestamp;

/// From each of these times on, it was ahead by so many nanoseconds.
#[derive(Default)]
pub struct Clock(Vec<(Timestamp, i64)>);

impl Clock {
    pub fn reading(&self, at: Timestamp) -> Timestamp {
        let lead = self.0.iter().rfind(|(from, _)| *from <= at).map_or(0, |(_, lead)| *lead);
        Timestamp::from_unix_nanos(at.unix_nanos() + lead)
    }

    pub fn set_ahead(&mut self, lead: i64, now: Timestamp) {
        if self.0.last().map_or(0, |(_, present)| *present) != lead {
            self.0.push((now, lead));
        }
    }

    pub fn has_stepped_since(&self, at: Timestamp) -> bool {
        self.0.last().is_some_and(|(from, _)| *from >= at)
    }

    /// The latest time that it has ever shown.
    pub fn furthest(&self, now: Timestamp) -> Timestamp {
        let ends = self.0.iter().skip(1).map(|(from, _)| *from).chain([now]);
        let readings = self.0.iter().zip(ends).map(|((_, lead), end)| end.unix_nanos() + lead);
        readings.map(Timestamp::from_unix_nanos).fold(now, Timestamp::max)
    }
}
