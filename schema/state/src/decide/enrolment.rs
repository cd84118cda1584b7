//! The keys with which nodes sign in to NATS. A node has at most one that is good.

use drayman_events::{
    CredentialKey, Index, NodeId,
    event::{NodeCredentialRevoked, NodeEnrolled},
};

use super::{Decision, Refusal};
use crate::State;

pub(super) fn enrol(
    state: &State,
    node: NodeId,
    name: String,
    key: CredentialKey,
    out: &mut Decision,
) -> Result<(), Refusal> {
    if name.is_empty() {
        return Err(Refusal::NamelessNode);
    }
    if state.registers.enrolments.get(&key).is_some() {
        return Err(Refusal::KeyUsed);
    }
    let enrolled = out.record(NodeEnrolled { node, name, key });
    revoke_any(state, node, "the node was enrolled again".to_owned(), Some(enrolled), out);
    Ok(())
}

pub(super) fn revoke(state: &State, node: NodeId, reason: String, out: &mut Decision) -> Result<(), Refusal> {
    state.enrolment_of(node).ok_or(Refusal::NotEnrolled(node))?;
    revoke_any(state, node, reason, None, out);
    Ok(())
}

pub(super) fn revoke_any(state: &State, node: NodeId, reason: String, cause: Option<Index>, out: &mut Decision) {
    if let Some(held) = state.enrolment_of(node) {
        out.push(cause, NodeCredentialRevoked { node, name: held.name.clone(), key: held.key.clone(), reason }.into());
    }
}
