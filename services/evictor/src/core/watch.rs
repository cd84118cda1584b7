//! One signal against its thresholds: grace, minimum reclaim and the transition period.

use std::time::Duration;

use drayman_events::{
    Breach, Damper, PressureSignal, Rate, Severity,
    evictor::{Policy, Reading, Report},
};

use super::{Layout, pace::Pace};

/// A threshold of zero is never crossed.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limits {
    pub hard: u64,
    pub soft: u64,
    grace: Duration,
    minimum_reclaim: u64,
}

impl Limits {
    /// One filesystem has one story, told as nodefs. The default for imagefs must not overrule what an operator set for
    /// nodefs, but what they set for imagefs counts if it is higher.
    pub fn of(policy: &Policy, layout: Layout, signal: PressureSignal, capacity: u64) -> Self {
        let twin = layout.twin(signal);
        let both = || [Some(signal), twin].into_iter().flatten();
        let is_set = |twin: &_| policy.hard.get(twin) != Policy::default().hard.get(twin);
        let hard = [Some(signal), twin.filter(is_set)].into_iter().filter_map(|signal| policy.hard.get(&signal?));
        let soft = both().filter_map(|signal| policy.soft.get(&signal));
        let (soft, grace) = soft.map(|(quantity, grace)| (quantity.of(capacity), *grace)).max().unwrap_or_default();
        let reclaim = both().filter_map(|signal| policy.minimum_reclaim.get(&signal));
        Self {
            hard: hard.map(|quantity| quantity.of(capacity)).max().unwrap_or(0),
            soft,
            grace: grace.into(),
            minimum_reclaim: reclaim.map(|quantity| quantity.of(capacity)).max().unwrap_or(0),
        }
    }
}

#[derive(Debug, Clone, Copy, Default)]
enum Threshold {
    #[default]
    Clear,
    InGrace {
        since: Duration,
    },
    /// Stays so until the target is reached.
    Due,
}

impl Threshold {
    fn after(self, breach: Breach, grace: Duration, now: Duration) -> Self {
        let since = match self {
            Self::Due if breach.available < breach.target => return Self::Due,
            _ if breach.available >= breach.threshold => return Self::Clear,
            Self::InGrace { since } => since,
            Self::Clear | Self::Due => now,
        };
        if now >= since + grace { Self::Due } else { Self::InGrace { since } }
    }
}

/// What the latest measurement calls for.
#[derive(Debug, Clone, Default)]
pub(super) enum Finding {
    /// The node does not have this signal.
    #[default]
    Absent,
    Failed(String),
    /// Perhaps within a soft threshold's grace.
    Bearable {
        available: u64,
    },
    Due(Breach),
}

#[derive(Debug, Clone, Default)]
pub(super) struct Watch {
    hard: Threshold,
    soft: Threshold,
    pressed: bool,
    quiet_since: Option<Duration>,
    /// However short the transition period, pressure that keeps coming back ends seldom.
    endings: Damper,
    pub finding: Finding,
    pub pace: Pace,
}

impl Watch {
    pub fn under_pressure() -> Self {
        Self { pressed: true, ..Self::default() }
    }

    pub fn is_pressed(&self) -> bool {
        self.pressed
    }

    /// Gives the change of condition, if there is one.
    pub fn observe(
        &mut self,
        signal: PressureSignal,
        reading: Option<&Result<Reading, String>>,
        limits: impl FnOnce(u64) -> Limits,
        transition: Duration,
        now: Duration,
    ) -> Option<Report> {
        let crossed = match reading {
            Some(Ok(reading)) => self.compare(signal, *reading, limits(reading.capacity), now),
            Some(Err(error)) => {
                (self.finding, self.quiet_since) = (Finding::Failed(error.clone()), None);
                return None;
            }
            None => {
                (self.hard, self.soft, self.finding) = Default::default();
                None
            }
        };
        if let Some(breach) = crossed {
            self.quiet_since = None;
            return (!std::mem::replace(&mut self.pressed, true)).then_some(Report::PressureStarted(breach));
        }
        let over = self.pressed && now >= *self.quiet_since.get_or_insert(now) + transition;
        (over && self.endings.take(Rate::SLOW, now.into())).then(|| {
            (self.pressed, self.quiet_since, self.pace) = Default::default();
            Report::PressureEnded(signal)
        })
    }

    /// Gives the gravest threshold that is crossed, within its grace or not.
    fn compare(&mut self, signal: PressureSignal, reading: Reading, limits: Limits, now: Duration) -> Option<Breach> {
        let Reading { available, capacity } = reading;
        let breach = |severity, threshold: u64| {
            let target = threshold.saturating_add(limits.minimum_reclaim);
            Breach { signal, severity, threshold, target, available, capacity }
        };
        let (hard, soft) = (breach(Severity::Hard, limits.hard), breach(Severity::Soft, limits.soft));
        self.hard = self.hard.after(hard, Duration::ZERO, now);
        self.soft = self.soft.after(soft, limits.grace, now);
        let (finding, crossed) = match (self.hard, self.soft) {
            (Threshold::Due, _) => (Finding::Due(hard), Some(hard)),
            (_, Threshold::Due) => (Finding::Due(soft), Some(soft)),
            (_, Threshold::InGrace { .. }) => (Finding::Bearable { available }, Some(soft)),
            (_, Threshold::Clear) => (Finding::Bearable { available }, None),
        };
        if matches!(finding, Finding::Bearable { .. }) {
            self.pace.resume();
        }
        self.finding = finding;
        crossed
    }

    /// Without this, a minimum reclaim that cannot be had would keep a healthy node under pressure for good.
    pub fn give_up_target(&mut self, severity: Severity) {
        match severity {
            Severity::Hard => self.hard = Threshold::Clear,
            Severity::Soft => self.soft = Threshold::Clear,
        }
    }
}
