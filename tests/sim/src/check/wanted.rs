//! In a settled cluster, every replica that a job wants runs, has finished, or waits for a true reason.

use std::sync::Arc;

use anyhow::{Result, ensure};
use drayman_events::{
    Ending, NodeId,
    job::{Constraint, Group, JobKind, Operator},
};
use drayman_state::{Alloc, DeploymentStatus, FollowUp, JobVersion, Node};

use super::{
    Scene,
    placement::{has_room, has_volumes, is_in_pool, is_open, is_port_free},
};

pub fn check(job: &JobVersion, scene: &Scene) -> Result<()> {
    let (state, key, kind) = (scene.state, job.spec.key(), job.spec.kind);
    if job.spec.is_parent() {
        ensure!(state.allocs_of(&key).next().is_none(), "a parent has work of its own");
        return Ok(());
    }
    if job.is_stand_in() && job.stopped.is_none() {
        return Ok(());
    }
    let is_blocked = state.blocked_eval(&key).is_some();
    for alloc in state.allocs_of(&key).filter(|alloc| !alloc.has_ended() && alloc.stop.is_none()) {
        let has_slot = job.spec.group(&alloc.group).is_some_and(|group| alloc.slot < group.count);
        ensure!(has_slot && job.stopped.is_none(), "{} is not wanted, and was not told to stop", alloc.id);
        let is_outdated = alloc.fills_slot() && alloc.job_index != job.job_index;
        let is_rolling = state.unfinished_deployment(&key).is_some_and(|it| it.groups.contains_key(&alloc.group));
        ensure!(
            !is_outdated || is_blocked || is_rolling || kind.runs_on_every_node(),
            "{} runs an old version",
            alloc.id
        );
    }
    for group in job.spec.groups.iter().filter(|group| job.stopped.is_none() && group.count > 0) {
        let earlier = held_back(job, group, scene);
        let is_vacant = |is_in_slot: &dyn Fn(&Alloc) -> bool| {
            let mut allocs = state.allocs_of(&key).filter(|alloc| alloc.group == group.name && is_in_slot(alloc));
            !allocs.any(|alloc| [job].into_iter().chain(earlier).any(|version| settles_slot(alloc, version, scene)))
        };
        match kind {
            JobKind::Service | JobKind::Batch => {
                for slot in (0..group.count).filter(|slot| is_vacant(&|alloc| alloc.slot == *slot && !alloc.is_canary))
                {
                    // The slots that a change adds wait with the rest of it.
                    let is_added = earlier
                        .is_some_and(|it| it.spec.group(&group.name).is_some_and(|it| slot >= it.count))
                        || state
                            .present_allocs_of(&key)
                            .filter(|it| (&it.group, it.slot) == (&group.name, slot) && !it.is_canary)
                            .max_by_key(|it| it.created.index)
                            .is_none_or(|last| !last.is_wanted());
                    if earlier.is_some() && is_added && state.active_deployment(&key).is_some() {
                        continue;
                    }
                    ensure!(
                        lacks_room(job, group, slot, scene),
                        "{}[{slot}] does not run, although it fits",
                        group.name
                    );
                    ensure!(is_blocked, "{}[{slot}] fits nowhere, and no evaluation says so", group.name);
                }
            }
            JobKind::System => {
                let suits = |node: &Node| versions(job, group, scene).all(|group| fits(job, (group, 0), node, scene));
                for node in state.nodes().values().filter(|node| suits(node)) {
                    ensure!(!is_vacant(&|alloc| alloc.node == node.id), "{} is missing on {}", group.name, node.id);
                }
            }
            // It runs on the nodes that there were before it finished, which the state no longer tells.
            JobKind::Sysbatch => {}
        }
    }
    Ok(())
}

fn settles_slot(alloc: &Alloc, job: &JobVersion, scene: &Scene) -> bool {
    let is_current = alloc.job_index == job.job_index;
    match alloc.ending() {
        Some(Ending::Succeeded) => is_current,
        Some(Ending::Failed | Ending::Stopped) => {
            is_current && alloc.replaced_by.is_none() && alloc.follow_up == Some(FollowUp::Never)
        }
        None if alloc.verdict.is_none() => alloc.stop.is_none(),
        None => {
            let policy = scene.state.group_of(alloc).and_then(|group| group.disconnect);
            let is_awaited = scene.state.nodes().get(alloc.node).is_some_and(|node| node.removal.is_none());
            is_awaited && policy.is_some_and(|policy| !policy.replace)
        }
    }
}

/// The version that the slots stay with which the group's deployment may not touch.
fn held_back<'a>(job: &JobVersion, group: &Group, scene: &Scene<'a>) -> Option<&'a JobVersion> {
    let deployment = scene.state.unfinished_deployment(&job.spec.key())?;
    let rollout = deployment.groups.get(&group.name)?;
    let is_held = deployment.status != DeploymentStatus::Running || (rollout.terms.canaries > 0 && !rollout.promoted);
    scene.state.versions().get(rollout.terms.baseline.filter(|_| is_held)?).map(AsRef::as_ref)
}

/// The group as each version has it that may be placed now.
fn versions<'a>(job: &JobVersion, group: &'a Group, scene: &Scene<'a>) -> impl Iterator<Item = &'a Group> + use<'a> {
    [group].into_iter().chain(held_back(job, group, scene).and_then(|earlier| earlier.spec.group(&group.name)))
}

/// Whether no node could take one more of the group in that slot.
pub fn lacks_room(job: &JobVersion, group: &Group, slot: u32, scene: &Scene) -> bool {
    // The newest version's limits count every version's replicas.
    let limits = group.constraints.iter().filter(|constraint| constraint.operator == Operator::DistinctHosts);
    versions(job, group, scene).any(|version| {
        let constraints = version.constraints.iter().chain(limits.clone()).cloned().collect();
        let version = Group { constraints, ..version.clone() };
        !scene.state.nodes().values().any(|node| fits(job, (&version, slot), node, scene))
    })
}

/// The node whose sticky volume the slot has used, while that node may come back.
fn home(job: &JobVersion, group: &Group, slot: u32, scene: &Scene) -> Option<NodeId> {
    group.volumes.values().find(|volume| volume.sticky)?;
    let of_slot = |alloc: &&Arc<Alloc>| (&alloc.group, alloc.slot) == (&group.name, slot) && !alloc.is_canary;
    let earlier = scene.state.allocs_of(&job.spec.key()).filter(of_slot);
    let last = earlier.filter(|alloc| alloc.job_index >= job.create_index).max_by_key(|alloc| alloc.created.index)?;
    scene.state.nodes().get(last.node).filter(|node| node.removal.is_none()).map(|node| node.id)
}

fn fits(job: &JobVersion, (group, slot): (&Group, u32), node: &Node, scene: &Scene) -> bool {
    let state = scene.state;
    let meets = |constraint: &Constraint| {
        let key = constraint.attribute.trim_start_matches("${meta.").trim_end_matches('}');
        let value = node.dynamic_meta.get(key).map_or(node.profile.static_meta.get(key), Option::as_ref);
        match constraint.operator {
            Operator::Equal => value == Some(&constraint.value),
            Operator::IsSet => value.is_some(),
            Operator::DistinctHosts => !state
                .allocs_of(&job.spec.key())
                .any(|alloc| alloc.node == node.id && alloc.group == group.name && alloc.fills_slot()),
            other => unreachable!("no simulated job uses {other:?}"),
        }
    };
    is_open(node)
        && is_in_pool(node, &job.spec)
        && group.constraints.iter().all(meets)
        && has_volumes(node, group, slot)
        && home(job, group, slot, scene).is_none_or(|home| home == node.id)
        && has_room(state, node, group.resources())
        && group.ports.iter().filter_map(|port| port.fixed).all(|port| is_port_free(state, node.id, port))
}
