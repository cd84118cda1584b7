//! What people and outside systems do. Some of it is refused, as in life.

use drayman_events::{
    Ailment, Amendment, Command, DrainSpec, MetaChange, NodeId, Role, ScalingRemark, Setback, Signal, Span, Steer,
    intervention::{Intervention, Restarted},
};
use drayman_state::State;

use super::{
    META_KEYS, META_VALUES, discovery, faults,
    jobs::{self, job_key},
    static_meta,
};
use crate::{
    cluster::Cluster,
    dice::Dice,
    net::{Addr, Input},
    world::World,
};

/// Each is given a node, which it may ignore.
pub type Act = fn(&mut Cluster, &State, NodeId);

const ACTS: &[(u32, Act)] = &[
    (12, run_job),
    (2, stop_job),
    (4, steer),
    (2, amend_job),
    (3, intervene),
    (6, apply_meta),
    (3, edit_static_meta),
    (6, drain),
    (6, open_a_node),
    (1, |cluster, _, node| order(cluster, Command::SetEligibility { node, eligible: false })),
    (2, remove),
    (1, |cluster, _, node| order(cluster, Command::PurgeNode { node })),
    (1, |cluster, _, node| order(cluster, Command::JudgeNode { node, problem: Some("a bad disk".to_owned()) })),
    (1, |cluster, _, node| set_health(cluster, node, false)),
    (4, edit_list),
    (1, switch_discovery),
    (2, collect),
    (4, terminate),
];

pub fn act(cluster: &mut Cluster, state: &State, node: NodeId) {
    cluster.world.dice.weighted(ACTS)(cluster, state, node);
}

pub fn run_first_jobs(cluster: &mut Cluster, state: &State) {
    for _ in 0..if cluster.world.features.is_brief() { 3 } else { 5 } {
        run_job(cluster, state, NodeId::MIN);
    }
}

pub(super) fn order(cluster: &mut Cluster, command: Command) {
    cluster.hand(Addr::Gateway, Input::Order(command.into()));
}

fn run_job(cluster: &mut Cluster, state: &State, _: NodeId) {
    let World { dice, features, .. } = &mut cluster.world;
    let (name, kind) = dice.pick(&jobs::JOBS);
    let spec = match (state.job(&job_key(name)), dice.number(1..=6)) {
        (None, _) | (_, 1) => jobs::new(name, kind, *features, dice).into(),
        (Some(job), 2) => drayman_events::Document(job.spec.clone()),
        (Some(job), _) => jobs::changed((*job.spec).clone(), dice).into(),
    };
    let eval = dice.id();
    order(cluster, Command::RegisterJob { spec, submission: None, eval, expect: None });
}

fn stop_job(cluster: &mut Cluster, _: &State, _: NodeId) {
    let dice = &mut cluster.world.dice;
    let (job, eval) = (job_key(dice.pick(&jobs::JOBS).0), dice.id());
    let (purge, skip_shutdown_delay) = (dice.percent(30), dice.percent(30));
    order(cluster, Command::StopJob { job, eval, purge, skip_shutdown_delay });
}

fn steer(cluster: &mut Cluster, state: &State, _: NodeId) {
    let active: Vec<_> = state.deployments().values().filter(|deployment| deployment.is_active()).collect();
    if active.is_empty() {
        return;
    }
    let dice = &mut cluster.world.dice;
    let (deployment, ailment) = (dice.pick(&active), dice.percent(25).then_some(Ailment::Marked));
    let members = state.allocs_of(&deployment.job).filter(|alloc| alloc.is_in(deployment.id));
    let verdicts = Steer::Judge(members.map(|alloc| (alloc.id, ailment)).collect());
    let act = match deployment.status {
        drayman_state::DeploymentStatus::Paused => Steer::Resume,
        _ if deployment.unpromoted().next().is_some() && dice.percent(70) => Steer::Promote(None),
        _ => dice.pick(&[Steer::Pause, Steer::Pause, Steer::Fail(Setback::Marked), verdicts]),
    };
    let eval = dice.id();
    order(cluster, Command::SteerDeployment { deployment: deployment.id, act, eval });
}

fn amend_job(cluster: &mut Cluster, _: &State, _: NodeId) {
    let dice = &mut cluster.world.dice;
    let (job, version) = (job_key(dice.pick(&jobs::JOBS).0), dice.number(0..=2).into());
    let amendment = match dice.number(1..=4) {
        1 => Amendment::Revert { job, version, from: None },
        2 => Amendment::SetStable { job, version, stable: dice.percent(50) },
        _ => {
            let (count, remark) = (Some(dice.number(0..=4)), ScalingRemark::default().into());
            Amendment::Scale { job, group: "main".into(), count, remark, expect: None }
        }
    };
    let eval = dice.id();
    order(cluster, Command::AmendJob { amendment, eval });
}

fn intervene(cluster: &mut Cluster, state: &State, node: NodeId) {
    let allocs: Vec<_> = state.live_allocs_on(node).map(|alloc| alloc.id).collect();
    if allocs.is_empty() {
        return;
    }
    let dice = &mut cluster.world.dice;
    let alloc = dice.pick(&allocs);
    if dice.percent(40) {
        let (eval, skip_shutdown_delay) = (dice.id(), dice.percent(30));
        return order(cluster, Command::StopAlloc { alloc, eval, skip_shutdown_delay });
    }
    let intervention = dice.pick(&[
        Intervention::Restart(Restarted::Running),
        Intervention::Restart(Restarted::All),
        Intervention::Signal(None, Signal::Hup),
        Intervention::Exec { task: "main".into(), command: "sh".to_owned(), action: None },
    ]);
    order(cluster, Command::Intervene(alloc, intervention.clone()));
    cluster.hand(Addr::Agent(node), Input::Intervene(alloc, intervention));
}

fn apply_meta(cluster: &mut Cluster, _: &State, node: NodeId) {
    let dice = &mut cluster.world.dice;
    let change = |_| {
        let set = MetaChange::Set(dice.pick(&META_VALUES).to_owned());
        let key = if dice.percent(3) { "not a key" } else { dice.pick(&META_KEYS) };
        (key.to_owned(), dice.pick(&[set.clone(), set, MetaChange::Unset, MetaChange::Unset, MetaChange::Reset]))
    };
    let changes = (0..3).map(change).collect();
    order(cluster, Command::ApplyMeta { node, changes });
}

fn edit_static_meta(cluster: &mut Cluster, _: &State, node: NodeId) {
    cluster.world.machine(node).profile.static_meta = static_meta(&mut cluster.world.dice);
    cluster.hand(Addr::Agent(node), Input::Reload);
}

fn drain_spec(dice: &mut Dice) -> DrainSpec {
    let deadline = Some(dice.seconds(5..=40));
    DrainSpec {
        deadline: dice.weighted(&[(3, deadline), (2, None), (1, Some(Span::ZERO))]),
        ignore_system: dice.percent(25),
        start_first: dice.percent(35),
        ..DrainSpec::default()
    }
}

fn drain(cluster: &mut Cluster, _: &State, node: NodeId) {
    let spec = drain_spec(&mut cluster.world.dice);
    order(cluster, Command::StartDrain { node, spec });
}

fn remove(cluster: &mut Cluster, _: &State, node: NodeId) {
    let drain = drain_spec(&mut cluster.world.dice);
    order(cluster, Command::RemoveNode { node, drain });
}

/// Undoes what keeps some node closed, or the cluster would soon have none for work.
fn open_a_node(cluster: &mut Cluster, state: &State, _: NodeId) {
    let closed: Vec<_> = state.nodes().values().filter(|node| node.closed_to_work().is_some()).collect();
    if closed.is_empty() {
        return;
    }
    let known = cluster.world.dice.pick(&closed);
    let (node, mark_eligible) = (known.id, cluster.world.dice.percent(80));
    let remedies = [
        (known.removal.is_some(), Command::ReadmitNode { node }),
        (known.is_held_down(), Command::JudgeNode { node, problem: None }),
        (known.drain.is_some(), Command::CancelDrain { node, mark_eligible, reason: String::new() }),
        (known.drain.is_none() && !known.eligible, Command::SetEligibility { node, eligible: true }),
    ];
    remedies.into_iter().filter(|(applies, _)| *applies).for_each(|(_, remedy)| order(cluster, remedy));
    set_health(cluster, node, true);
}

fn set_health(cluster: &mut Cluster, node: NodeId, is_healthy: bool) {
    cluster.world.machine(node).is_healthy = is_healthy;
    cluster.hand(Addr::Agent(node), Input::Checked(is_healthy));
}

fn edit_list(cluster: &mut Cluster, state: &State, _: NodeId) {
    if state.roster().held.is_some() && cluster.world.dice.percent(50) {
        return order(cluster, Command::AcceptRoster);
    }
    let World { dice, machines, .. } = &mut cluster.world;
    let share = dice.pick(&[20, 80, 80, 100, 100]);
    let names = machines.values().filter(|_| dice.percent(share)).map(|machine| machine.profile.name.clone()).collect();
    cluster.world.listed = dice.percent(85).then_some(names);
}

/// Heartbeaters read their configuration only when they start.
fn switch_discovery(cluster: &mut Cluster, _: &State, _: NodeId) {
    let World { settings, dice, .. } = &mut cluster.world;
    settings.discovery = settings.discovery.is_none().then(|| discovery(dice));
    cluster.world.tell(format_args!("discovery is set to {:?}", cluster.world.settings.discovery));
    let is_heartbeater = |addr| matches!(addr, Addr::Service(Role::Heartbeater, _));
    faults::on_all(cluster, Span::from_secs(1), is_heartbeater, faults::crash);
}

fn collect(cluster: &mut Cluster, _: &State, _: NodeId) {
    cluster.world.tell("system gc");
    cluster.hand(Addr::Gateway, Input::Collect);
}

fn terminate(cluster: &mut Cluster, _: &State, node: NodeId) {
    for _ in 0..cluster.world.dice.weighted(&[(8, 1), (1, 2), (1, 3)]) {
        cluster.world.tell(format_args!("{} gets SIGTERM", Addr::Agent(node)));
        cluster.hand(Addr::Agent(node), Input::Terminate);
    }
}
