//! Seeded jobs, and changes to them.

use drayman_events::{
    Job, JobKey, Namespace, Span,
    job::{
        ALL_POOLS, Constraint, DelayFunction, DisconnectPolicy, Driver, Group, JobKind, Operator, Port, Reconcile,
        ReschedulePolicy, RestartMode, Task, UpdatePolicy,
    },
};
use drayman_state::fixtures;

use super::{Features, META_KEYS, META_VALUES, storage, tasks};
use crate::{dice::Dice, node::Program};

pub const JOBS: [(&str, JobKind); 7] = [
    ("web", JobKind::Service),
    ("api", JobKind::Service),
    ("db", JobKind::Service),
    ("report", JobKind::Batch),
    ("import", JobKind::Batch),
    ("logs", JobKind::System),
    ("patch", JobKind::Sysbatch),
];

/// Where machines run short, this job may not be evicted.
const CRITICAL: &str = "db";
pub const OTHER_NAMESPACE: &str = "team";
pub const OTHER_POOL: &str = "gpu";

pub fn job_key(name: &str) -> JobKey {
    let namespace = if name == "import" { OTHER_NAMESPACE.into() } else { Namespace::default() };
    JobKey::new(&namespace, &name.into())
}

pub fn new(name: &str, kind: JobKind, features: Features, dice: &mut Dice) -> Job {
    let mut job = fixtures::job(name, kind, 1);
    job.namespace = job_key(name).namespace;
    match name {
        "api" if features.registers => OTHER_POOL.clone_into(&mut job.node_pool),
        "web" | "logs" => ALL_POOLS.clone_into(&mut job.node_pool),
        _ => {}
    }
    job.priority = if features.shortages && name == CRITICAL { 100 } else { dice.pick(&[30, 50, 70]) };
    let plain = job.groups.remove(0);
    for name in ["main", "extra"].into_iter().take(dice.weighted(&[(4, 1), (1, 2)])) {
        job.groups.push(group(Group { name: name.into(), ..plain.clone() }, kind, features, dice));
    }
    tasks::connect(&mut job, features, dice);
    job
}

/// Either one that running allocations can take as they are, or one that replaces them.
pub fn changed(mut job: Job, dice: &mut Dice) -> Job {
    match dice.number(1..=3) {
        1 if !job.kind.runs_on_every_node() => job.groups[0].count = dice.number(0..=4),
        2 => job.groups[0].constraints = constraints(job.kind, dice),
        _ => _ = job.meta.insert("build".to_owned(), dice.number(1..=99).to_string()),
    }
    job
}

fn group(mut group: Group, kind: JobKind, features: Features, dice: &mut Dice) -> Group {
    if !kind.runs_on_every_node() {
        group.count = dice.number(1..=4);
    }
    group.constraints = constraints(kind, dice);
    group.shutdown_delay = dice.pick(&[0, 0, 2, 10].map(Span::from_secs));
    if dice.percent(25) {
        group.ports.push(Port { label: "http".to_owned(), fixed: dice.percent(40).then_some(8080), ..Port::default() });
    }
    if let Some(migrate) = &mut group.migrate {
        migrate.max_parallel = dice.weighted(&[(3, 1), (1, 2)]);
        (migrate.min_healthy_time, migrate.healthy_deadline) = (dice.seconds(0..=6), dice.seconds(20..=40));
    }
    group.reschedule = group.reschedule.map(|_| reschedule(dice));
    group.disconnect = dice.percent(40).then(|| disconnect(dice));
    group.update = (!kind.runs_to_completion() && dice.percent(75)).then(|| update(kind, dice));
    let plain = group.tasks.remove(0);
    for name in ["main", "helper"].into_iter().take(dice.weighted(&[(4, 1), (1, 2)])) {
        group.tasks.push(task(Task { name: name.into(), ..plain.clone() }, dice));
    }
    if features.hooks {
        let plain = Task { memory_mb: 16, ..plain };
        group.tasks.extend(tasks::hooks(&plain, dice).into_iter().map(|hook| task(hook, dice)));
        group.tasks[0].leader = dice.percent(40);
    }
    if features.storage {
        storage::furnish(&mut group, kind, dice);
    }
    group
}

fn constraints(kind: JobKind, dice: &mut Dice) -> Vec<Constraint> {
    let on_zone = |operator, value: &str| Constraint {
        attribute: format!("${{meta.{}}}", META_KEYS[0]),
        operator,
        value: value.to_owned(),
    };
    match dice.number(1..=8) {
        1 => vec![on_zone(Operator::Equal, dice.pick(&META_VALUES))],
        2 => vec![on_zone(Operator::IsSet, "")],
        3 if !kind.runs_on_every_node() => {
            vec![Constraint { attribute: String::new(), operator: Operator::DistinctHosts, value: String::new() }]
        }
        _ => Vec::new(),
    }
}

fn update(kind: JobKind, dice: &mut Dice) -> UpdatePolicy {
    let canary = dice.weighted(&[(3, 0), (2, 1), (1, 2)]) * if kind.runs_on_every_node() { 30 } else { 1 };
    UpdatePolicy {
        max_parallel: dice.weighted(&[(3, 1), (1, 2)]),
        health_check: UpdatePolicy::default().health_check.filter(|_| dice.percent(92)),
        min_healthy_time: dice.seconds(0..=5),
        healthy_deadline: dice.seconds(8..=20),
        progress_deadline: if dice.percent(15) { Span::ZERO } else { dice.seconds(25..=40) },
        canary,
        auto_promote: canary > 0 && dice.percent(50),
        auto_revert: dice.percent(50),
        stagger: dice.seconds(1..=8),
    }
}

fn reschedule(dice: &mut Dice) -> ReschedulePolicy {
    let unlimited = dice.percent(70);
    ReschedulePolicy {
        unlimited,
        attempts: if unlimited { 0 } else { dice.number(0..=2) },
        interval: Span::from_secs(if unlimited { 0 } else { 3600 }),
        delay: Span::from_secs(5),
        delay_function: dice.pick(&[DelayFunction::Constant, DelayFunction::Exponential, DelayFunction::Fibonacci]),
        max_delay: Span::from_secs(20),
    }
}

fn disconnect(dice: &mut Dice) -> DisconnectPolicy {
    let (window, waits) = (dice.seconds(5..=40), dice.percent(75));
    DisconnectPolicy {
        lost_after: waits.then_some(window),
        replace: dice.percent(75),
        stop_on_client_after: (!waits).then_some(window),
        reconcile: dice.pick(&[
            Reconcile::BestScore,
            Reconcile::KeepOriginal,
            Reconcile::KeepReplacement,
            Reconcile::LongestRunning,
        ]),
    }
}

fn task(mut task: Task, dice: &mut Dice) -> Task {
    let Driver::RawExec(exec) = &mut task.driver else { panic!("only raw_exec is simulated") };
    exec.command = if dice.percent(40) { Program::Sound } else { dice.pick(&Program::ALL) }.command();
    task.kill_timeout = dice.seconds(1..=12);
    task.shutdown_delay = dice.pick(&[0, 0, 0, 3].map(Span::from_secs));
    task.restart.attempts = dice.number(0..=2);
    task.restart.interval = Span::from_secs(30);
    task.restart.mode = dice.weighted(&[(3, RestartMode::Fail), (1, RestartMode::Delay)]);
    task
}
