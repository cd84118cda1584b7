//! Tasks' hooks, services and templates.

use drayman_events::{
    Command, Job, Namespace, NodeId, Signal, Span,
    job::{CheckRestart, Hook, Lifecycle, OnChange, Program, Service, Task, Template, TemplateSource},
};
use drayman_state::{State, fixtures};

use super::{Features, operator::order};
use crate::{cluster::Cluster, dice::Dice, world::World};

/// Every task of the default namespace may read it.
pub const SHARED_VARIABLE: &str = "nomad/jobs";
pub const VARIABLE_TEMPLATE: &str = r#"{{ with nomadVar "nomad/jobs" }}{{ .value }}{{ end }}"#;
/// That job does not read its own service, or it could restart for ever.
pub const SHARED_SERVICE: &str = "db";
const SERVICE_TEMPLATE: &str = r#"{{ range nomadService "db" }}{{ .AllocID }} {{ end }}"#;

pub fn hooks(plain: &Task, dice: &mut Dice) -> Vec<Task> {
    let kinds = [
        ("init", Hook::Prestart, false),
        ("proxy", Hook::Prestart, true),
        ("announce", Hook::Poststart, false),
        ("shipper", Hook::Poststart, true),
        ("sweep", Hook::Poststop, false),
    ];
    let hook = |(name, hook, sidecar): (&str, _, _)| Task {
        name: name.into(),
        lifecycle: Some(Lifecycle { hook, sidecar }),
        ..plain.clone()
    };
    kinds.into_iter().filter(|_| dice.percent(25)).map(hook).collect()
}

/// Gives the job's groups services, and its tasks templates.
pub fn connect(job: &mut Job, features: Features, dice: &mut Dice) {
    for group in &mut job.groups {
        if features.services && dice.percent(70) {
            let service = service(&job.id, dice);
            if dice.percent(50) {
                group.services.push(service);
            } else {
                let task = &mut group.tasks[0];
                task.services.push(Service { task: Some(task.name.clone()), ..service });
            }
        }
        for task in group.tasks.iter_mut().filter(|_| features.templates && job.namespace == Namespace::default()) {
            let reads_service = features.services && job.id.as_str() != SHARED_SERVICE && dice.percent(50);
            let text = if reads_service { SERVICE_TEMPLATE } else { VARIABLE_TEMPLATE };
            task.templates.extend(dice.percent(50).then(|| template(text, dice)));
        }
    }
}

fn service(name: &str, dice: &mut Dice) -> Service {
    let mut service = fixtures::service(name);
    service.canary_tags = vec!["canary".to_owned()];
    let check = &mut service.checks[0];
    (check.interval, check.failures_before_critical) = (dice.seconds(2..=6), dice.number(0..=2));
    let restart = CheckRestart { limit: dice.number(1..=3), grace: dice.seconds(0..=5), ignore_warnings: false };
    check.restart = dice.percent(50).then_some(restart);
    service.checks.truncate(dice.weighted(&[(4, 1), (1, 0)]));
    service
}

fn template(text: &str, dice: &mut Dice) -> Template {
    let program = Program { command: "reload".to_owned(), args: Vec::new() };
    let script = OnChange::Script { program, timeout: Span::from_secs(5), fail_on_error: dice.percent(50) };
    Template {
        source: TemplateSource::Text(text.to_owned()),
        destination: "local/settings".to_owned(),
        on_change: dice.pick(&[
            OnChange::Restart,
            OnChange::Restart,
            OnChange::Signal(Signal::Hup),
            script,
            OnChange::Noop,
        ]),
        once: false,
        splay: dice.seconds(0..=5),
        wait: dice.percent(25).then_some((Span::from_secs(2), Span::from_secs(6))),
        mode: 0o644,
        uid: None,
        gid: None,
        delimiters: ("{{".to_owned(), "}}".to_owned()),
        env: false,
        error_on_missing_key: false,
    }
}

/// A task stops answering its checks for a while, or an operator deletes its registration.
pub fn upset_a_service(cluster: &mut Cluster, state: &State, _: NodeId) {
    let listed: Vec<_> = state.catalogue(None).collect();
    if listed.is_empty() {
        return;
    }
    let World { machines, dice, now, .. } = &mut cluster.world;
    let chosen = dice.pick(&listed);
    let (alloc, length) = (chosen.alloc.id, dice.seconds(1..=30));
    if dice.percent(15) {
        return order(cluster, Command::DeleteService { alloc, key: chosen.instance.key.clone() });
    }
    let runs = machines.values_mut().flat_map(|machine| &mut machine.runs);
    runs.filter(|(id, _)| id.alloc == alloc).for_each(|(_, run)| run.sick_until = *now + length);
    cluster.world.tell(format_args!("FAULT {alloc} fails its checks for {length}"));
}
