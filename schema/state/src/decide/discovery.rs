//! Membership that follows a discovery source. No list can bring back a removed node.

use std::collections::BTreeSet;

use drayman_events::{
    Departure, DrainPurpose, DrainSpec, Index, Span,
    event::{DiscoveryChanged, DiscoveryHeld, DiscoveryStopped},
};

use super::{Decision, Refusal, drains};
use crate::{Membership, Node, State, roster::lists};

fn members(state: &State) -> impl Iterator<Item = &Node> {
    state.nodes.values().map(AsRef::as_ref).filter(|node| node.membership() == Membership::Member)
}

/// What was added and dropped.
fn difference(state: &State, names: &BTreeSet<String>) -> (Vec<String>, Vec<String>) {
    let none = BTreeSet::new();
    let before = state.roster().names.as_ref().unwrap_or(&none);
    (names.difference(before).cloned().collect(), before.difference(names).cloned().collect())
}

pub(super) fn sync(
    state: &State,
    source: String,
    names: &BTreeSet<String>,
    drain_deadline: Span,
    out: &mut Decision,
) -> Result<(), Refusal> {
    if state.has_taken_in(&source, names, drain_deadline) {
        return Ok(());
    }
    let is_held = state.roster().held.as_ref().is_some_and(|held| held.names == *names);
    if let Some((would_leave, members)) =
        state.mass_drop(names, if is_held { state.roster().modified.time } else { out.now })
    {
        let (added, dropped) = difference(state, names);
        out.record(DiscoveryHeld { source, added, dropped, drain_deadline, would_leave, members });
    } else {
        apply(state, source, names, drain_deadline, out);
    }
    Ok(())
}

pub(super) fn accept(state: &State, out: &mut Decision) -> Result<(), Refusal> {
    let roster = state.roster();
    apply(
        state,
        roster.source.clone(),
        &roster.held.as_ref().ok_or(Refusal::NothingHeld)?.names,
        roster.drain_deadline,
        out,
    );
    Ok(())
}

fn apply(state: &State, source: String, names: &BTreeSet<String>, drain_deadline: Span, out: &mut Decision) {
    let (added, dropped) = difference(state, names);
    let changed = out.record(DiscoveryChanged { source, added, dropped, drain_deadline });
    for node in members(state) {
        follow_listing(node, lists(Some(names), node.id, &node.profile.name), drain_deadline, Some(changed), out);
    }
}

pub(super) fn stop(state: &State, out: &mut Decision) -> Result<(), Refusal> {
    if !state.roster().source.is_empty() {
        let stopped = out.record(DiscoveryStopped {});
        members(state).for_each(|node| follow_listing(node, true, Span::ZERO, Some(stopped), out));
    }
    Ok(())
}

/// A node that has left and is listed again joins at its next heartbeat, which shows that its agent is still there.
pub(super) fn follow_listing(node: &Node, listed: bool, deadline: Span, cause: Option<Index>, out: &mut Decision) {
    match (listed, node.is_being_dropped()) {
        _ if node.departure.is_some() => {}
        (true, true) => {
            _ = node.drain.as_ref().map(|drain| drains::withdraw(node, drain, "it may be a member again", cause, out))
        }
        (false, false) if node.is_ready() => {
            let spec = DrainSpec {
                deadline: Some(deadline),
                reason: DrainPurpose::Discovery.to_string(),
                ..DrainSpec::default()
            };
            drains::start(node, DrainPurpose::Discovery, spec, cause, out);
        }
        (false, false) => _ = out.push(cause, of_node!(node, NodeLeft { why: Departure::Unlisted }).into()),
        (true, false) | (false, true) => {}
    }
}
