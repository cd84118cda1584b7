use drayman_events::{
    Document, Index, NodeId, NodeProfile,
    event::{NodeDown, NodeRegistered, NodeUp},
};

use super::{Decision, Refusal, refusal::check_size};
use crate::{Node, State};

const MAX_PROFILE_BYTES: usize = 128 * 1024;

pub(super) fn find(state: &State, id: NodeId) -> Result<&Node, Refusal> {
    state.nodes.get(id).map(AsRef::as_ref).ok_or(Refusal::NoSuchNode(id))
}

pub(super) fn register(
    state: &State,
    node: NodeId,
    profile: Document<NodeProfile>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_size("the node's description", &profile, MAX_PROFILE_BYTES)?;
    if profile.name.is_empty() {
        return Err(Refusal::NamelessNode);
    }
    if state.nodes.get(node).is_none_or(|known| known.profile != profile.0) {
        out.record(NodeRegistered { node, profile });
    }
    Ok(())
}

pub(super) fn mark_down(
    state: &State,
    id: NodeId,
    ready_index: Index,
    reason: String,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let node = find(state, id)?;
    if !node.is_ready() || node.liveness_changed.index != ready_index {
        return Err(Refusal::StaleVerdict(id));
    }
    out.record(NodeDown { node: id, name: node.profile.name.clone(), reason });
    Ok(())
}

pub(super) fn mark_up(state: &State, id: NodeId, out: &mut Decision) -> Result<(), Refusal> {
    let node = find(state, id)?;
    if !node.is_ready() {
        out.record(NodeUp { node: id, name: node.profile.name.clone() });
    }
    Ok(())
}
