//! Joining, leaving, removal and purging. Only an operator undoes a removal.

use std::collections::BTreeSet;

use drayman_events::{
    Breach, Departure, Document, DrainPurpose, DrainSpec, NodeId, NodeProfile, Timestamp,
    event::{NodeMetaReset, NodePressureStarted, NodeRegistered},
};

use super::{Decision, Refusal, discovery, drains, enrolment, refusal::check_size};
use crate::{Node, Stamp, State};

const MAX_PROFILE_BYTES: usize = 128 * 1024;

/// An agent has started, or has read its configuration again.
pub(super) fn register(
    state: &State,
    id: NodeId,
    profile: Document<NodeProfile>,
    pressure: Vec<(Timestamp, Breach)>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_size("the node's description", &profile, MAX_PROFILE_BYTES)?;
    if profile.name.is_empty() {
        return Err(Refusal::NamelessNode);
    }
    super::levels::check_agent(state, &profile)?;
    let (name, pool) = (profile.name.clone(), profile.pool.clone());
    enrolment::check_registration(state, id, &name)?;
    join(state, id, profile, out);
    let mut started: BTreeSet<_> = state.nodes.get(id).iter().flat_map(|node| node.pressure.keys().copied()).collect();
    for (at, breach) in pressure.into_iter().filter(|(_, breach)| started.insert(breach.signal)) {
        out.record(NodePressureStarted { node: id, name: name.clone(), at, breach });
    }
    if state.nodes.get(id).is_none_or(|node| node.removal.is_none()) {
        super::pools::note_member(state, pool, out);
    }
    Ok(())
}

fn join(state: &State, id: NodeId, profile: Document<NodeProfile>, out: &mut Decision) {
    let listed = state.roster().lists(id, &profile.name);
    let Some(known) = state.nodes.get(id) else {
        let node = Node::new(id, profile.0.clone(), Stamp::default());
        let registered = out.record(NodeRegistered { node: id, profile });
        if !listed {
            out.because(registered, of_node!(node, NodeLeft { why: Departure::Unlisted }));
        } else {
            out.because(registered, of_node!(node, NodeJoined {}));
        }
        return;
    };
    let mut node = Node { profile: profile.0.clone(), ..Node::clone(known) };
    if known.profile != node.profile {
        let registered = out.record(NodeRegistered { node: id, profile });
        let hides_nothing =
            |key: &String, value: &Option<String>| value.is_none() && !node.profile.static_meta.contains_key(key);
        for (key, _) in node.dynamic_meta.iter().filter(|(key, value)| hides_nothing(key, value)) {
            out.because(registered, NodeMetaReset { node: id, key: key.clone() });
        }
    }
    // The agent that began it is gone.
    if let Some(drain) = node.drain.take_if(|drain| drain.purpose == DrainPurpose::Shutdown) {
        node.drain = drains::withdraw(&node, &drain, "its agent has started again", None, out);
    }
    match (node.departure, listed) {
        _ if node.removal.is_some() => {}
        (Some(_), true) => _ = out.record(of_node!(node, NodeJoined {})),
        (Some(Departure::Shutdown), false) => _ = out.record(of_node!(node, NodeLeft { why: Departure::Unlisted })),
        (Some(Departure::Unlisted), false) => {}
        (None, _) => discovery::follow_listing(&node, listed, state.roster().drain_deadline, None, out),
    }
}

pub(super) fn leave(state: &State, node: &Node, out: &mut Decision) -> Result<(), Refusal> {
    if let Some(drain) = &node.drain {
        drains::end_unattended(state, node, drain.spec.ignore_system, drain.started.index, out);
    }
    if node.departure != Some(Departure::Shutdown) {
        out.record(of_node!(node, NodeLeft { why: Departure::Shutdown }));
    }
    Ok(())
}

/// Asking again changes the terms of the drain, and keeps the first tombstone.
pub(super) fn remove(state: &State, node: &Node, drain: DrainSpec, out: &mut Decision) -> Result<(), Refusal> {
    drains::check(&drain)?;
    let cause =
        node.removal.is_none().then(|| out.record(of_node!(node, NodeRemoved { reason: drain.reason.clone() })));
    if node.is_ready() && (node.drain.is_some() || state.live_allocs_on(node.id).next().is_some()) {
        drains::start(node, DrainPurpose::Removal, DrainSpec { ignore_system: false, ..drain }, cause, out);
    }
    Ok(())
}

pub(super) fn readmit(state: &State, node: &Node, out: &mut Decision) -> Result<(), Refusal> {
    if node.removal.is_none() {
        return Ok(());
    }
    let readmitted = out.record(of_node!(node, NodeReadmitted {}));
    let drain =
        node.drain.as_ref().and_then(|drain| drains::withdraw(node, drain, "it was readmitted", Some(readmitted), out));
    let (node, roster) = (Node { removal: None, drain, ..node.clone() }, state.roster());
    discovery::follow_listing(
        &node,
        roster.lists(node.id, &node.profile.name),
        roster.drain_deadline,
        Some(readmitted),
        out,
    );
    Ok(())
}

/// The node's allocations stay, and the scheduler finds them out of reach.
pub(super) fn purge(node: &Node, reason: &str, out: &mut Decision) -> Result<(), Refusal> {
    let keeps_tombstone = node.removal.is_some();
    if node.drain.is_some() && !keeps_tombstone {
        out.record(of_node!(node, NodeDrainAbandoned { reason: "the node was purged".to_owned() }));
    }
    out.record(of_node!(node, NodePurged { reason: reason.to_owned(), keeps_tombstone }));
    Ok(())
}
