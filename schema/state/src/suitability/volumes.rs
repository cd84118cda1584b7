//! Whether a node has the host volumes that a group asks for.

use drayman_events::{Filter, job::Group};

use crate::{JobVersion, Node, State};

/// Without a slot, volumes that are `per_alloc` are left out.
pub fn lacking_volume(group: &Group, slot: Option<u32>, node: &Node) -> Option<Filter> {
    group.volumes.values().find_map(|volume| {
        let source = volume.source_for(if volume.per_alloc { slot? } else { 0 });
        match node.profile.host_volumes.get(&source) {
            None => Some(Filter::Volume(source)),
            Some(found) => (found.read_only && !volume.read_only).then_some(Filter::ReadOnlyVolume(source)),
        }
    })
}

/// With a sticky volume, a replica belongs where it last ran, until that node is removed or the job is purged.
pub fn away_from_volume(state: &State, job: &JobVersion, (group, slot): (&Group, u32), node: &Node) -> Option<Filter> {
    if !group.has_sticky_volume() || job.spec.kind.runs_on_every_node() {
        return None;
    }
    // A canary that was not promoted never had the replica's data.
    let earlier =
        state.allocs_of(&job.spec.key()).filter(|alloc| alloc.job_index >= job.create_index && !alloc.is_canary);
    let last =
        earlier.filter(|alloc| alloc.group == group.name && alloc.slot == slot).max_by_key(|it| it.created.index)?;
    let home = state.nodes().get(last.node).filter(|home| home.removal.is_none() && home.id != node.id)?;
    Some(Filter::Constraint(format!("sticky volume on {}", home.profile.name)))
}
