use anyhow::{Context, Result, ensure};
use drayman_events::{
    Actor, Event, Job, Logged, NodeId, Resources,
    job::{ALL_POOLS, Group},
    record::Entry,
};
use drayman_state::{Liveness, Node, State};

use super::{Check, Scene};

pub struct Placement;

impl Check for Placement {
    fn event(&mut self, logged: &Logged, _: &Entry, scene: &Scene) -> Result<()> {
        let Event::AllocPlaced(placed) = &logged.event else { return Ok(()) };
        if is_recount(logged) {
            return Ok(());
        }
        let node = scene.state.nodes().get(placed.node).context("work was placed on an unknown node")?;
        ensure!(is_open(node), "{} was placed on {node:#?}", placed.alloc);
        let job = scene.state.versions().get(placed.job_index).context("work of an unknown job was placed")?;
        ensure!(is_in_pool(node, &job.spec), "{} was placed outside its job's pool", placed.alloc);
        let group = job.spec.group(&placed.group).context("work of an unknown group was placed")?;
        ensure!(has_volumes(node, group, placed.slot), "{} was placed where its volume is not", placed.alloc);
        ensure!(has_room(scene.state, node, placed.resources), "{} overfills node {}", placed.alloc, node.id);
        let is_free = placed.ports.iter().all(|given| is_port_free(scene.state, node.id, given.port));
        ensure!(is_free, "{} was given a port that is in use", placed.alloc);
        Ok(())
    }
}

/// A node tells a restored log of work that it runs already.
pub fn is_recount(logged: &Logged) -> bool {
    matches!(logged.actor, Actor::Node(_))
}

pub fn is_in_pool(node: &Node, job: &Job) -> bool {
    job.node_pool == ALL_POOLS || job.node_pool == node.profile.pool
}

pub fn is_open(node: &Node) -> bool {
    let is_member = node.removal.is_none() && node.departure.is_none();
    is_member
        && node.liveness == Liveness::Ready
        && node.eligible
        && node.drain.is_none()
        && node.health_problem.is_none()
        && node.recount_owed.is_none()
        && node.pressure.is_empty()
}

pub fn has_volumes(node: &Node, group: &Group, slot: u32) -> bool {
    group.volumes.values().all(|wanted| {
        let name = if wanted.per_alloc { format!("{}[{slot}]", wanted.source) } else { wanted.source.clone() };
        node.profile.host_volumes.get(&name).is_some_and(|found| wanted.read_only || !found.read_only)
    })
}

pub fn has_room(state: &State, node: &Node, wanted: Resources) -> bool {
    let holding = state.allocs().values().filter(|alloc| alloc.node == node.id && !alloc.has_ended());
    let (used, all) =
        (holding.fold(wanted + node.profile.reserved, |sum, alloc| sum + alloc.resources), node.profile.capacity);
    used.cpu_mhz <= all.cpu_mhz && used.memory_mb <= all.memory_mb && used.disk_mb <= all.disk_mb
}

pub fn is_port_free(state: &State, node: NodeId, port: u16) -> bool {
    let holding = state.allocs().values().filter(|alloc| alloc.node == node && !alloc.has_ended());
    holding.flat_map(|alloc| &alloc.ports).all(|given| given.port != port)
}
