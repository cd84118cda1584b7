//! What must be true once faults have stopped and the log is quiet.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use drayman_events::{DrainPurpose, NodeId, Timestamp, job::JobKind};
use drayman_scheduler::Scheduler;
use drayman_state::{EvalStatus, FollowUp, Liveness, Node, State};

use super::{Checker, INVARIANTS, Scene, projections::agree, wanted};
use crate::{cluster::Cluster, net::Addr};

pub fn check(checker: &Checker, cluster: &Cluster) -> Result<()> {
    let (scene, state) = (checker.scene(cluster), &checker.log.state);
    for node in cluster.world.machines.keys().copied() {
        if scene.has_agent(node) {
            let slice = checker.projections.held.get(&node).context("an agent has no slice")?;
            let current = state.slice(node, checker.log.position.incarnation);
            ensure!(
                slice.head == current.head && agree(slice, &current),
                "node {node} holds {slice:#?} in place of {current:#?}"
            );
        }
        check_standing(node, &scene).with_context(|| format!("node {node}"))?;
    }
    state.check_invariants().context(INVARIANTS)?;
    checker.checks.iter().try_for_each(|(promise, check)| check.settled(&scene).context(*promise))?;
    ensure!(!awaits_cleanup(&scene), "a node is under pressure, and has not cleaned up");
    check_processes(&scene)?;
    state.nodes().values().try_for_each(|node| check_drain(node, &scene))?;
    state.jobs(..).try_for_each(|job| wanted::check(job, &scene).with_context(|| format!("job {}", job.spec.id)))?;

    let pending = state.evals().values().find(|eval| eval.status == EvalStatus::Pending);
    ensure!(pending.is_none(), "an evaluation is still pending: {pending:?}");
    ensure!(state.cluster().brake.is_none(), "the brake is still engaged");
    if let (Some(_), Some(listed)) = (&cluster.world.settings.discovery, &cluster.world.listed) {
        let roster = state.roster();
        let latest = roster.held.as_ref().map(|held| &held.names).or(roster.names.as_ref());
        ensure!(latest == Some(listed), "the source lists {listed:?}, and the log has {roster:?}");
    }
    let is_discovered = cluster.world.settings.discovery.is_some();
    ensure!(is_discovered || state.roster().names.is_none(), "the log still has a list, and there is no source");
    ensure!(!cluster.world.compactions.is_due, "a compaction never finishes");
    let overlooked = Scheduler::new(state, 0).round(state, scene.now());
    ensure!(overlooked.is_empty(), "the scheduler is idle, but a new one would send {overlooked:?}");
    Ok(())
}

/// Work that was evicted again and again waits longer than any other timer.
pub fn evicted_work_waits_until(state: &State) -> impl Iterator<Item = Timestamp> {
    state.allocs().values().filter(|alloc| alloc.eviction.is_some()).filter_map(|alloc| match alloc.follow_up? {
        FollowUp::At(due) => Some(due),
        FollowUp::Never => None,
    })
}

/// Whether a node under pressure has something that a clean-up would free.
pub fn awaits_cleanup(scene: &Scene) -> bool {
    let mut nodes = scene.state.nodes().values().filter(|node| scene.has_agent(node.id));
    nodes.any(|node| node.pressure.keys().any(|signal| scene.machine(node.id).has_leftovers(*signal, scene.now())))
}

impl Scene<'_> {
    pub(super) fn has_agent(&self, node: NodeId) -> bool {
        self.cluster.hosts[Addr::Agent(node)].is_running()
    }
}

fn check_standing(id: NodeId, scene: &Scene) -> Result<()> {
    let (known, machine) = (scene.state.nodes().get(id), &scene.cluster.world.machines[&id]);
    if !scene.has_agent(id) {
        let is_given_up = |node: &Node| node.departure.is_some() || matches!(node.liveness, Liveness::Down { .. });
        ensure!(
            known.is_none_or(|node| is_given_up(node)),
            "its machine is gone, but it is neither down nor has it left"
        );
        let unjudged = scene.state.allocs_on(id).find(|alloc| !alloc.has_ended() && alloc.verdict.is_none());
        ensure!(unjudged.is_none(), "its machine is gone, but there is no verdict on {unjudged:?}");
        return Ok(());
    }
    let node = known.context("its agent runs, but it is not registered")?;
    ensure!(*node.profile == machine.profile, "its profile is out of date");
    ensure!(node.health_problem.is_none() == machine.is_healthy, "its health is out of date");
    let is_listed = scene.state.roster().names.as_ref().is_none_or(|names| names.contains(&node.profile.name));
    if node.removal.is_none() && !node.is_held_down() {
        let is_back = node.departure.is_none() && node.liveness == Liveness::Ready;
        // An operator may have taken the deadline off its drain.
        let is_out =
            node.departure.is_some() || node.drain.as_ref().is_some_and(|it| it.purpose == DrainPurpose::Discovery);
        ensure!(if is_listed { is_back } else { is_out }, "listed: {is_listed}, but it is {node:#?}");
    }
    Ok(())
}

/// Processes and allocations match one to one, and no slot has two.
fn check_processes(scene: &Scene) -> Result<()> {
    for (run, _) in scene.cluster.world.machines.values().flat_map(|machine| machine.running(scene.now())) {
        let alloc = scene.alloc(run.alloc).with_context(|| format!("{run} is an orphan"))?;
        ensure!(!alloc.has_ended(), "{run} has outlived its allocation");
    }
    let mut slots = BTreeMap::new();
    for alloc in scene.state.allocs().values().filter(|alloc| !alloc.has_ended() && scene.has_agent(alloc.node)) {
        let node = scene.state.nodes().get(alloc.node).context("work is on an unknown node")?;
        let record = scene.machine(alloc.node).store.saved.records.get(&alloc.id);
        ensure!(alloc.stop.is_none(), "{} was told to stop, and has not ended; its agent has {record:#?}", alloc.id);
        let group = scene.state.group_of(alloc).with_context(|| format!("{} has no group", alloc.id))?;
        let tasks = group.tasks.iter().filter(|task| !task.runs_once(JobKind::Service)).count();
        let (id, processes) = (alloc.id, scene.processes(alloc.node, alloc.id));
        // An agent starts nothing that has a verdict, and that stands while the node is held down.
        let is_withheld = node.is_held_down() && processes == 0;
        ensure!(processes == tasks || is_withheld, "{id} has {processes} processes for {tasks} tasks");
        ensure!(
            node.drain.is_some() || (node.removal.is_none() && node.departure.is_none()),
            "{id} runs on a non-member"
        );
        // Work that is held down goes only when another has taken its place.
        let mut others = scene.state.allocs_of(&alloc.job).filter(|other| scene.slot(other) == scene.slot(alloc));
        if node.is_held_down() && !others.any(|other| other.fills_slot()) {
            continue;
        }
        let double = slots.insert(scene.slot(alloc), id);
        ensure!(double.is_none(), "{id} and {double:?} both run in one slot");
    }
    Ok(())
}

/// Only a drain without a deadline may stay open, and only for a service that cannot be made whole.
fn check_drain(node: &Node, scene: &Scene) -> Result<()> {
    let Some(drain) = &node.drain else { return Ok(()) };
    let state = scene.state;
    let has_reason = state.allocs_on(node.id).filter(|alloc| !alloc.has_ended()).any(|alloc| {
        let Some(job) = state.job(&alloc.job).filter(|job| job.spec.kind == JobKind::Service) else { return false };
        let Some((group, policy)) = job.spec.group(&alloc.group).and_then(|group| Some((group, group.migrate?))) else {
            return false;
        };
        let serving = state
            .allocs_of(&alloc.job)
            .filter(|other| other.group == group.name && other.fills_slot() && !other.is_canary)
            .count();
        let is_short = group.count - serving as u32 >= policy.max_parallel;
        // The old replica serves on, since the job rules out another attempt at replacing it.
        let is_denied = state.allocs_of(&alloc.job).any(|other| {
            let is_last = other.created.index > alloc.created.index && other.replaced_by.is_none();
            scene.slot(other) == scene.slot(alloc) && is_last && other.follow_up == Some(FollowUp::Never)
        });
        is_short || (drain.spec.start_first && (is_denied || wanted::lacks_room(job, group, alloc.slot, scene)))
    });
    ensure!(
        drain.deadline_at.is_none() && has_reason,
        "the drain of node {} is open without a reason; it waits for {:?}",
        node.id,
        state.drain_waits(node.id, scene.now()).iter().map(|(alloc, wait)| (alloc.id, wait)).collect::<Vec<_>>()
    );
    Ok(())
}
