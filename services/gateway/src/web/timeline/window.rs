//! The stretch of time that the timeline shows.

use drayman_events::{Span, Timestamp};

use crate::web::{moment::before, parts::plain_time};

const DAY: u64 = 86_400;
/// In seconds.
const TICKS: [u64; 15] = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY];
const MOST_TICKS: u64 = 8;
const SHORTEST: Span = Span::from_secs(1);
const LONGEST: Span = Span::from_secs(3650 * DAY);

#[derive(Debug, Clone, Copy)]
pub struct Window {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Window {
    pub fn ending(to: Timestamp, span: Span) -> Self {
        Self { from: before(to, span.clamp(SHORTEST, LONGEST)), to }
    }

    pub fn span(self) -> Span {
        self.to.since(self.from)
    }

    /// Half of it, in whole seconds.
    pub fn half(self) -> Span {
        Span::from_secs(self.span().as_nanos() / SHORTEST.as_nanos() / 2).max(SHORTEST)
    }

    /// From 0 to 100.
    pub fn percent(self, time: Timestamp) -> f64 {
        (100.0 * time.since(self.from).as_nanos() as f64 / self.span().as_nanos().max(1) as f64).min(100.0)
    }

    /// Round times, with their labels.
    pub fn ticks(self) -> Vec<(f64, String)> {
        let seconds = self.span().as_nanos() / SHORTEST.as_nanos();
        let step = TICKS.into_iter().find(|step| step * MOST_TICKS > seconds).unwrap_or(seconds / DAY / 6 * DAY);
        let label = match step {
            ..60 => 11..19,
            60..DAY => 11..16,
            _ => 0..10,
        };
        let step = Span::from_secs(step);
        let past_round = self.from.unix_nanos().rem_euclid(step.as_nanos().cast_signed()).cast_unsigned();
        let first = before(self.from, Span::from_nanos(past_round));
        let times = (1..=MOST_TICKS).map(|count| first + step.times(count)).filter(|time| *time < self.to);
        times
            .map(|time| (self.percent(time), plain_time(time).get(label.clone()).unwrap_or_default().to_owned()))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_fall_on_round_times_at_any_zoom() {
        let to = "2026-12-25T03:05:00Z".parse().unwrap();
        let ticks = Window::ending(to, Span::from_secs(3600)).ticks();
        let labels: Vec<_> = ticks.iter().map(|(_, label)| label).collect();
        assert_eq!(labels, ["02:10", "02:20", "02:30", "02:40", "02:50", "03:00"]);
        assert_eq!(ticks[1].0, 25.0);
        for seconds in [3, 59, DAY, 56 * DAY, u64::MAX] {
            assert!((2..=8).contains(&Window::ending(to, Span::from_secs(seconds)).ticks().len()), "{seconds}");
        }
    }
}
