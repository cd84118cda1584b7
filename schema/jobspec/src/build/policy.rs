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
    RestartPolicy { attempts, interval, delay: Span::from_secs(15), mode: RestartMode::Fail, render_templates: false }
}

/// `owner` is a group or a task.
pub(super) fn restart(owner: &View<'_, '_>, inherited: RestartPolicy) -> RestartPolicy {
    let Some(block) = owner.block("RestartPolicy") else { return inherited };
    let policy = RestartPolicy {
        attempts: block.number("Attempts", 0..=u32::MAX).unwrap_or(inherited.attempts),
        interval: block.span("Interval").unwrap_or(inherited.interval),
        delay: block.span("Delay").unwrap_or(inherited.delay),
        mode: block.choice("Mode", RESTART_MODES).unwrap_or(inherited.mode),
        render_templates: block.flag("RenderTemplates").unwrap_or(inherited.render_templates),
    };
    if policy == inherited {
        return policy;
    }
    // Nomad refuses these only in a group, so there are job files with them in a task.
    let doubt = |key: &str, problem: &str| {
        if std::ptr::eq(owner.table, &GROUP) { block.error(key, problem) } else { block.warn(key, problem) }
    };
    if policy.mode == RestartMode::Delay && policy.attempts == 0 {
        doubt("Attempts", "should be at least 1 in the mode \"delay\", which never gives up");
    }
    if policy.interval == Span::ZERO {
        doubt("Interval", "must be longer than zero to count");
        return RestartPolicy { interval: inherited.interval, ..policy };
    } else if let Some(problem) = too_short(policy.interval, policy.attempts, policy.delay) {
        doubt("Interval", &problem);
    }
    policy
}

/// Attempts that do not fit into their interval are never used up.
fn too_short(interval: Span, attempts: u32, delay: Span) -> Option<String> {
    (delay.times(attempts.into()) > interval)
        .then(|| format!("of {interval} is too short for {attempts} attempts with a delay of {delay}"))
}

/// `inherited` is the job's block.
pub(super) fn reschedule<'a, 's>(
    group: &View<'a, 's>,
    kind: JobKind,
    inherited: Option<&View<'a, 's>>,
) -> Option<ReschedulePolicy> {
    let own = group.block("ReschedulePolicy");
    let blocks = || inherited.into_iter().chain(&own);
    let Some(default) = default_reschedule(kind) else {
        // Some API clients send every job a policy of zeros.
        let counts = ["Attempts", "Interval", "Delay", "MaxDelay"];
        let asks = |block: &&View<'_, '_>| {
            block.flag("Unlimited") == Some(true)
                || counts.iter().any(|key| block.integer(key).is_some_and(|given| given != 0))
        };
        for block in blocks().filter(asks) {
            let problem = format_args!("a {} job runs on every node, so it cannot be rescheduled", kind.name());
            block.error_at(block.node.place, problem, None);
        }
        return None;
    };
    let policy = blocks().fold(default, |base, block| ReschedulePolicy {
        unlimited: block.flag("Unlimited").unwrap_or(base.unlimited),
        attempts: block.number("Attempts", 0..=u32::MAX).unwrap_or(base.attempts),
        interval: block.span("Interval").unwrap_or(base.interval),
        delay: block.span("Delay").unwrap_or(base.delay),
        delay_function: block.choice("DelayFunction", DELAY_FUNCTIONS).unwrap_or(base.delay_function),
        max_delay: block.span("MaxDelay").unwrap_or(base.max_delay),
    });
    let unsound = blocks().any(|block| block.table.fields.iter().any(|field| block.is_invalid(field.api)));
    if let Some(block) = blocks().last().filter(|_| !unsound && (policy.unlimited || policy.attempts > 0)) {
        check_reschedule(block, policy);
    }
    Some(policy)
}

fn check_reschedule(block: &View<'_, '_>, policy: ReschedulePolicy) {
    let ReschedulePolicy { unlimited, attempts, interval, delay, delay_function, max_delay } = policy;
    if unlimited && attempts > 0 {
        let advice = "set `unlimited = false` or `attempts = 0`";
        block.error("Attempts", format_args!("is {attempts} while `unlimited` is true; {advice}"));
    } else if let Some(problem) = too_short(interval, attempts, delay) {
        block.error("Interval", problem);
    }
    if delay == Span::ZERO {
        block.error("Delay", "must be longer than zero");
    }
    if delay_function != DelayFunction::Constant && max_delay > Span::ZERO && max_delay < delay {
        block.error("MaxDelay", format_args!("of {max_delay} is shorter than the first delay of {delay}"));
    }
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
