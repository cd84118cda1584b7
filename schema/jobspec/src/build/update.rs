//! `update` and `scaling`.

use drayman_events::{
    Span,
    job::{HealthCheck, JobKind, Scaling, UpdatePolicy},
};

use super::{MAX_COUNT, View};
use crate::{Format, schema::Idle};

const HEALTH_CHECKS: &[(&str, Option<HealthCheck>)] =
    &[("checks", Some(HealthCheck::Checks)), ("task_states", Some(HealthCheck::TaskStates)), ("manual", None)];

/// What API clients send with a job of any type.
const IDLE_UPDATE: Idle = Idle::Or(&[
    r#"{"MaxParallel": 1, "Stagger": 30000000000}"#,
    r#"{"MaxParallel": 1, "Stagger": 30000000000, "HealthCheck": "checks", "MinHealthyTime": 10000000000,
        "HealthyDeadline": 300000000000, "ProgressDeadline": 600000000000}"#,
]);

/// A group inherits each key from its job.
pub(super) fn update<'a, 's>(job: &View<'a, 's>, group: &View<'a, 's>, kind: JobKind) -> Option<UpdatePolicy> {
    let blocks: Vec<_> = [job, group].iter().filter_map(|owner| owner.block("Update")).collect();
    if kind.runs_to_completion() {
        let asks = |block: &&View<'_, '_>| block.format == Format::Hcl || !IDLE_UPDATE.covers(&block.node.to_json());
        for block in blocks.iter().filter(asks) {
            block.error_at(block.node.place, format_args!("a {} job has no rolling updates", kind.name()), None);
        }
        return None;
    }
    // A system job's is a percentage of its nodes.
    let most_canaries = if kind.runs_on_every_node() { 100 } else { MAX_COUNT };
    let policy = blocks.iter().fold(UpdatePolicy::default(), |base, block| UpdatePolicy {
        max_parallel: block.number("MaxParallel", 0..=u32::MAX).unwrap_or(base.max_parallel),
        health_check: block.choice("HealthCheck", HEALTH_CHECKS).unwrap_or(base.health_check),
        min_healthy_time: block.span("MinHealthyTime").unwrap_or(base.min_healthy_time),
        healthy_deadline: block.positive_span("HealthyDeadline").unwrap_or(base.healthy_deadline),
        progress_deadline: block.span("ProgressDeadline").unwrap_or(base.progress_deadline),
        canary: block.number("Canary", 0..=most_canaries).unwrap_or(base.canary),
        auto_promote: block.flag("AutoPromote").unwrap_or(base.auto_promote),
        auto_revert: block.flag("AutoRevert").unwrap_or(base.auto_revert),
        stagger: block.positive_span("Stagger").unwrap_or(base.stagger),
    });
    if policy.max_parallel == 0 {
        return None;
    }
    if let Some(block) = blocks.iter().rfind(|block| block.get("Stagger").is_some())
        && kind == JobKind::Service
        && policy.stagger != UpdatePolicy::default().stagger
    {
        block.warn("Stagger", "has no effect: it paces only system jobs; set `min_healthy_time`");
    }
    let is_sound = !blocks.iter().any(|block| block.table.fields.iter().any(|field| block.is_invalid(field.api)));
    if let Some(block) = blocks.last().filter(|_| is_sound) {
        check(block, policy);
    }
    Some(policy)
}

fn check(block: &View<'_, '_>, policy: UpdatePolicy) {
    let UpdatePolicy { min_healthy_time, healthy_deadline, progress_deadline, .. } = policy;
    if healthy_deadline <= min_healthy_time {
        let problem =
            format_args!("of {healthy_deadline} must be longer than the `min_healthy_time` of {min_healthy_time}");
        block.error("HealthyDeadline", problem);
    } else if progress_deadline > Span::ZERO && progress_deadline <= healthy_deadline {
        let problem =
            format_args!("of {progress_deadline} must be longer than the `healthy_deadline` of {healthy_deadline}");
        block.error("ProgressDeadline", problem);
    }
    if policy.auto_promote && policy.canary == 0 {
        block.error("AutoPromote", "needs a `canary` of at least 1");
    }
}

/// The group's count with its bounds. Each of `count` and `min` is the other's default.
pub(super) fn count(group: &View<'_, '_>) -> (u32, Option<Scaling>) {
    let given = group.number("Count", 0..=MAX_COUNT);
    let Some(block) = group.block("Scaling") else { return (given.unwrap_or(1), None) };
    let min = block.number("Min", 0..=MAX_COUNT).or(given).unwrap_or(1);
    let count = given.unwrap_or(min);
    block.choice("Type", &[("horizontal", ())]);
    if block.get("Max").is_none() {
        block.error("Max", "is missing");
    }
    let max = block.number("Max", 0..=MAX_COUNT).unwrap_or(MAX_COUNT);
    if max < min {
        block.error("Max", format_args!("of {max} is below the `min` of {min}"));
    } else if !(min..=max).contains(&count) {
        group.error("Count", format_args!("of {count} must be within its `scaling`, from {min} to {max}"));
    }
    let policy = block.get("Policy").and_then(|policy| policy.to_json().as_object().cloned()).unwrap_or_default();
    (count, Some(Scaling { min, max, enabled: block.flag("Enabled").unwrap_or(true), policy }))
}
