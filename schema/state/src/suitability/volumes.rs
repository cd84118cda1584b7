//! Whether a node has the host volumes that a group asks for.

use drayman_events::{Filter, job::Group};

use crate::Node;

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
