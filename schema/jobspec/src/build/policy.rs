//! `restart` and `reschedule`. Each inherits key by key: task from group, and group from job.

use drayman_events::{
    Span,
    job::{DelayFunction, JobKind, ReschedulePolicy, RestartMode, RestartPolicy},
};

use super::View;
use crate::schema::tables::GROUP;

const RESTART_MODES: &[(&str, RestartMode)] = &[("fail", RestartMode::Fail), ("delay", RestartMode::Delay)];
const DELAY_FUNCTIONS: &[(&str, DelayFunction)] = &[
    ("constant", DelayFunction::Constant),
    ("exponential", DelayFunction::Exponential),
    ("fibonacci", DelayFunction::Fibonacci),
];

const DAY: Span = Span::from_secs(24 * 3600);

pub(super) fn default_restart(kind: JobKind) -> RestartPolicy {
    let (attempts, interval) = if kind.runs_to_completion() { (3, DAY) } else { (2, Span::from_secs(1800)) };
    RestartPolicy { attempts, interval, delay: Span::from_secs(15), mode: RestartMode::Fail }
}

/// `owner` is a group or a task.
pub(super) fn restart(owner: &View<'_, '_>, inherited: RestartPolicy) -> RestartPolicy {
    let Some(block) = owner.block("RestartPolicy") else { return inherited };
    let policy = RestartPolicy {
        attempts: block.number("Attempts", 0..=u32::MAX).unwrap_or(inherited.attempts),
        interval: block.span("Interval").unwrap_or(inherited.interval),
        delay: block.span("Delay").unwrap_or(inherited.delay),
        mode: block.choice("Mode", RESTART_MODES).unwrap_or(inherited.mode),
    };
    if policy == inherited {
        return policy;
    }
    if policy.mode == RestartMode::Delay && policy.attempts == 0 {
        block.error("Attempts", "must be at least 1 in the mode \"delay\"");
    }
    if policy.interval == Span::ZERO {
        block.error("Interval", "must be longer than zero");
    } else if let Some(problem) = too_short(policy.interval, policy.attempts, policy.delay) {
        // Nomad refuses this only in a group, so there are job files with it in a task.
        if std::ptr::eq(owner.table, &GROUP) {
            block.error("Interval", problem)
        } else {
            block.warn("Interval", problem)
        }
    }
    policy
}

/// Attempts that do not fit into their interval are never used up.
fn too_short(interval: Span, attempts: u32, delay: Span) -> Option<String> {
    (delay.times(attempts.into()) > interval)
        .then(|| format!("of {interval} is too short for {attempts} attempts with a delay of {delay}"))
}

/// A `reschedule` block as written.
#[derive(Clone, Copy, Default)]
pub(super) struct Reschedule {
    unlimited: Option<bool>,
    attempts: Option<u32>,
    interval: Option<Span>,
    delay: Option<Span>,
    delay_function: Option<DelayFunction>,
    max_delay: Option<Span>,
}

impl Reschedule {
    pub fn read(block: &View<'_, '_>, kind: JobKind) -> Self {
        let written = Self {
            unlimited: block.flag("Unlimited"),
            attempts: block.number("Attempts", 0..=u32::MAX),
            interval: block.span("Interval"),
            delay: block.span("Delay"),
            delay_function: block.choice("DelayFunction", DELAY_FUNCTIONS),
            max_delay: block.span("MaxDelay"),
        };
        // Some API clients send every job a policy of zeros.
        let asks = written.unlimited == Some(true)
            || written.attempts > Some(0)
            || [written.interval, written.delay, written.max_delay].iter().any(|span| *span > Some(Span::ZERO));
        if kind.runs_on_every_node() && asks {
            let problem = format_args!("a {} job runs on every node, so it cannot be rescheduled", kind.name());
            block.error_at(block.node.place, problem, None);
        }
        written
    }

    fn over(self, base: ReschedulePolicy) -> ReschedulePolicy {
        ReschedulePolicy {
            unlimited: self.unlimited.unwrap_or(base.unlimited),
            attempts: self.attempts.unwrap_or(base.attempts),
            interval: self.interval.unwrap_or(base.interval),
            delay: self.delay.unwrap_or(base.delay),
            delay_function: self.delay_function.unwrap_or(base.delay_function),
            max_delay: self.max_delay.unwrap_or(base.max_delay),
        }
    }
}

pub(super) fn reschedule(group: &View<'_, '_>, kind: JobKind, inherited: Reschedule) -> Option<ReschedulePolicy> {
    let block = group.block("ReschedulePolicy");
    let own = block.as_ref().map(|block| Reschedule::read(block, kind)).unwrap_or_default();
    let policy = own.over(inherited.over(default_reschedule(kind)?));
    let ReschedulePolicy { unlimited, attempts, interval, delay, delay_function, max_delay } = policy;
    let unsound =
        block.as_ref().is_some_and(|block| block.table.fields.iter().any(|field| block.is_invalid(field.api)));
    if unsound || (!unlimited && attempts == 0) {
        return Some(policy);
    }
    let fail = |key, problem: &str| match &block {
        Some(block) => block.error(key, problem),
        None => group.error_at(group.node.place, format_args!("in the job's `reschedule`, {key} {problem}"), None),
    };
    if unlimited && attempts > 0 {
        fail(
            "Attempts",
            &format!("is {attempts} while `unlimited` is true; set `unlimited = false` or `attempts = 0`"),
        );
    } else if let Some(problem) = too_short(interval, attempts, delay) {
        fail("Interval", &problem);
    }
    if delay == Span::ZERO {
        fail("Delay", "must be longer than zero");
    }
    if delay_function != DelayFunction::Constant && max_delay > Span::ZERO && max_delay < delay {
        fail("MaxDelay", &format!("of {max_delay} is shorter than the first delay of {delay}"));
    }
    Some(policy)
}

fn default_reschedule(kind: JobKind) -> Option<ReschedulePolicy> {
    match kind {
        JobKind::Service => Some(ReschedulePolicy {
            unlimited: true,
            attempts: 0,
            interval: Span::ZERO,
            delay: Span::from_secs(30),
            delay_function: DelayFunction::Exponential,
            max_delay: Span::from_secs(3600),
        }),
        JobKind::Batch => Some(ReschedulePolicy {
            unlimited: false,
            attempts: 1,
            interval: DAY,
            delay: Span::from_secs(5),
            delay_function: DelayFunction::Constant,
            max_delay: Span::ZERO,
        }),
        JobKind::System | JobKind::Sysbatch => None,
    }
}
