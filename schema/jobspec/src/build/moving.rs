//! `migrate` and `disconnect`: how a group's allocations leave a node that is drained, or falls silent.

use drayman_events::job::{DisconnectPolicy, HealthCheck, JobKind, MigratePolicy, Reconcile};

use super::View;
use crate::{Format, schema::Idle};

const HEALTH_CHECKS: &[(&str, HealthCheck)] =
    &[("checks", HealthCheck::Checks), ("task_states", HealthCheck::TaskStates)];
const RECONCILES: &[(&str, Reconcile)] = &[
    ("best_score", Reconcile::BestScore),
    ("keep_original", Reconcile::KeepOriginal),
    ("keep_replacement", Reconcile::KeepReplacement),
    ("longest_running", Reconcile::LongestRunning),
];

const DISCONNECT: DisconnectPolicy =
    DisconnectPolicy { lost_after: None, replace: true, stop_on_client_after: None, reconcile: Reconcile::BestScore };

/// What API clients send with a job of any type.
const IDLE_MIGRATE: Idle = Idle::Or(&[
    r#"{"MaxParallel": 1, "HealthCheck": "checks", "MinHealthyTime": 10000000000, "HealthyDeadline": 300000000000}"#,
]);

/// A group inherits each key from its job.
pub(super) fn migrate<'a, 's>(job: &View<'a, 's>, group: &View<'a, 's>, kind: JobKind) -> Option<MigratePolicy> {
    let blocks: Vec<_> = [job, group].iter().filter_map(|owner| owner.block("Migrate")).collect();
    if kind != JobKind::Service {
        let asks = |block: &&View<'_, '_>| block.format == Format::Hcl || !IDLE_MIGRATE.covers(&block.node.to_json());
        for block in blocks.iter().filter(asks) {
            block.error_at(block.node.place, format_args!("only a service migrates, not a {} job", kind.name()), None);
        }
        return None;
    }
    let policy = blocks.iter().fold(MigratePolicy::default(), |base, block| MigratePolicy {
        max_parallel: block.number("MaxParallel", 0..=u32::MAX).unwrap_or(base.max_parallel),
        health_check: block.choice("HealthCheck", HEALTH_CHECKS).unwrap_or(base.health_check),
        min_healthy_time: block.span("MinHealthyTime").unwrap_or(base.min_healthy_time),
        healthy_deadline: block.span("HealthyDeadline").unwrap_or(base.healthy_deadline),
    });
    let MigratePolicy { min_healthy_time, healthy_deadline, .. } = policy;
    let times = ["MinHealthyTime", "HealthyDeadline"];
    let sound = !blocks.iter().any(|block| times.iter().any(|key| block.is_invalid(key)));
    let culprit = blocks.iter().rfind(|block| times.iter().any(|key| block.get(key).is_some()));
    if let Some(block) = culprit.filter(|_| sound && healthy_deadline < min_healthy_time) {
        let problem =
            format_args!("of {healthy_deadline} is shorter than the `min_healthy_time` of {min_healthy_time}");
        block.error("HealthyDeadline", problem);
    }
    Some(policy)
}

pub(super) fn disconnect(group: &View<'_, '_>, kind: JobKind) -> Option<DisconnectPolicy> {
    let older = older_disconnect(group);
    let Some(block) = group.block("Disconnect") else {
        check_disconnect(group, "StopAfterClientDisconnect", older, kind);
        return (older != DISCONNECT).then_some(older);
    };
    let policy = DisconnectPolicy {
        lost_after: block.positive_span("LostAfter").or(older.lost_after),
        replace: block.flag("Replace").unwrap_or(older.replace),
        stop_on_client_after: block.positive_span("StopOnClientAfter").or(older.stop_on_client_after),
        reconcile: block.choice("Reconcile", RECONCILES).unwrap_or(older.reconcile),
    };
    check_disconnect(&block, "StopOnClientAfter", policy, kind);
    Some(policy)
}

fn check_disconnect(block: &View<'_, '_>, key: &str, policy: DisconnectPolicy, kind: JobKind) {
    if policy.stop_on_client_after.is_some() {
        if kind.runs_on_every_node() {
            block.error(key, format_args!("is for service and batch jobs, not a {} job", kind.name()));
        } else if policy.lost_after.is_some() {
            block.error(key, "cannot be combined with `lost_after`, which keeps the tasks running");
        }
    }
}

/// What the group's keys from before `disconnect` ask for.
fn older_disconnect(group: &View<'_, '_>) -> DisconnectPolicy {
    let warn = |key, successor| group.warn(key, format_args!("is obsolete; write `disconnect {{ {successor} }}`"));
    let span = |key, successor| group.positive_span(key).inspect(|_| warn(key, successor));
    let replace = !group.is_on("PreventRescheduleOnLost");
    if !replace {
        warn("PreventRescheduleOnLost", "replace = false");
    }
    DisconnectPolicy {
        lost_after: span("MaxClientDisconnect", "lost_after = ..."),
        stop_on_client_after: span("StopAfterClientDisconnect", "stop_on_client_after = ..."),
        replace,
        ..DISCONNECT
    }
}
