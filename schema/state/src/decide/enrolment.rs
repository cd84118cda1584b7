//! The keys with which nodes sign in to NATS. A node has at most one that is good.

use drayman_events::{
    CredentialKey, Index, NodeId,
    event::{NodeCredentialRevoked, NodeEnrolled},
};

use super::{Decision, Refusal, refusal::check_size};
use crate::State;

const MAX_NAME_BYTES: usize = 256;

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
    check_size("the node's name", &name, MAX_NAME_BYTES)?;
    if let Some(known) = state.registers.enrolments.get(&key) {
        let is_repeat = (known.node, &known.name, known.revoked) == (node, &name, None);
        return if is_repeat { Ok(()) } else { Err(Refusal::KeyUsed) };
    }
    check_name_is_free(state, node, &name)?;
    let enrolled = out.record(NodeEnrolled { node, name, key });
    revoke_any(state, node, "the node was enrolled again".to_owned(), Some(enrolled), out);
    Ok(())
}

/// Discovery and operators know nodes by name, so a credential is good for one only.
pub(super) fn check_registration(state: &State, node: NodeId, name: &str) -> Result<(), Refusal> {
    match state.enrolment_of(node) {
        Some(held) if held.name == name => Ok(()),
        Some(held) => Err(Refusal::EnrolledOtherwise(node, held.name.clone())),
        // A purged node would otherwise be back before NATS has thrown it off.
        None if state.registers.enrolments.values().any(|revoked| revoked.node == node) => {
            Err(Refusal::CredentialRevoked(node))
        }
        None => check_name_is_free(state, node, name),
    }
}

fn check_name_is_free(state: &State, node: NodeId, name: &str) -> Result<(), Refusal> {
    let mut good = state.registers.enrolments.values().filter(|held| held.revoked.is_none());
    let other = good.find(|held| held.name == name && held.node != node);
    other.map_or(Ok(()), |other| Err(Refusal::NameEnrolled(name.to_owned(), other.node)))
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
