//! Eligibility, and the start and end of drains. The scheduler does the moving.

use drayman_events::{Departure, DrainPurpose, DrainSpec, Index, Timestamp};

use super::{Decision, Refusal, refusal::check_size};
use crate::{Drain, Node, State};

const MAX_NOTES_BYTES: usize = 8 * 1024;

pub(super) fn set_eligibility(node: &Node, eligible: bool, out: &mut Decision) -> Result<(), Refusal> {
    if eligible && node.removal.is_some() {
        return Err(Refusal::NodeRemoved(node.id));
    }
    if eligible && node.drain.as_ref().is_some_and(|drain| drain.purpose == DrainPurpose::Operator) {
        return Err(Refusal::Draining(node.id));
    }
    record_eligibility(node, eligible, out);
    Ok(())
}

fn record_eligibility(node: &Node, eligible: bool, out: &mut Decision) {
    if node.eligible != eligible {
        out.record(of_node!(node, NodeEligibilityChanged { eligible }));
    }
}

pub(super) fn check(spec: &DrainSpec) -> Result<(), Refusal> {
    check_size("the reason and metadata", &(&spec.reason, &spec.meta), MAX_NOTES_BYTES)
}

/// Only an operator's drain leaves the node ineligible. The others close it through its membership.
pub(super) fn start_for_operator(
    state: &State,
    node: &Node,
    spec: DrainSpec,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check(&spec)?;
    record_eligibility(node, node.eligible && node.removal.is_some(), out);
    let started = start(node, DrainPurpose::Operator, spec.clone(), None, out);
    if !node.is_ready() {
        end_unattended(state, node, spec.ignore_system, started, out);
    }
    Ok(())
}

/// The agent asks again whenever it sees no drain, so a repeat records nothing.
pub(super) fn start_for_shutdown(
    state: &State,
    node: &Node,
    spec: DrainSpec,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check(&spec)?;
    let due = spec.deadline.map(|deadline| out.now + deadline);
    let covers = |drain: &Drain| {
        drain.purpose >= DrainPurpose::Shutdown
            && (due.is_none() || drain.deadline_at.is_some_and(|at| Some(at) <= due))
    };
    let has_nothing_to_do = node.removal.is_some() && state.live_allocs_on(node.id).next().is_none();
    if node.is_ready() && !has_nothing_to_do && !node.drain.as_ref().is_some_and(covers) {
        start(node, DrainPurpose::Shutdown, spec, None, out);
    }
    Ok(())
}

/// A drain's terms can only get stricter, except that an operator may change those of an operator's drain or a removal.
pub(super) fn start(
    node: &Node,
    mut purpose: DrainPurpose,
    mut spec: DrainSpec,
    cause: Option<Index>,
    out: &mut Decision,
) -> Index {
    use DrainPurpose::*;
    let mut deadline_at = spec.deadline.map(|deadline| out.now + deadline);
    if let Some(earlier) = &node.drain {
        if purpose == Operator && earlier.purpose != Operator {
            record_start(node, purpose, spec.clone(), deadline_at, cause, out);
        }
        let may_extend =
            matches!((earlier.purpose, purpose), (Operator | Discovery | Removal, Operator) | (Removal, Removal));
        if !may_extend && earlier.deadline_at.is_some_and(|at| deadline_at.is_none_or(|ours| at < ours)) {
            (spec.deadline, deadline_at) = (earlier.spec.deadline, earlier.deadline_at);
        }
        if (earlier.purpose, purpose) != (Operator, Operator) {
            spec.ignore_system &= earlier.spec.ignore_system;
            spec.start_first |= earlier.spec.start_first;
        }
        purpose = purpose.max(earlier.purpose);
    }
    record_start(node, purpose, spec, deadline_at, cause, out)
}

fn record_start(
    node: &Node,
    purpose: DrainPurpose,
    spec: DrainSpec,
    deadline_at: Option<Timestamp>,
    cause: Option<Index>,
    out: &mut Decision,
) -> Index {
    let DrainSpec { deadline, ignore_system, start_first, reason, meta } = spec;
    let started =
        of_node!(node, NodeDrainStarted { purpose, deadline, deadline_at, ignore_system, start_first, reason, meta });
    out.push(cause, started.into())
}

/// Ends a drain whose purpose has lapsed. Gives the operator's drain beneath it, which goes on.
pub(super) fn withdraw(
    node: &Node,
    drain: &Drain,
    reason: &str,
    cause: Option<Index>,
    out: &mut Decision,
) -> Option<Drain> {
    let asked = match drain.purpose {
        DrainPurpose::Operator => return Some(drain.clone()),
        DrainPurpose::Shutdown | DrainPurpose::Discovery | DrainPurpose::Removal => drain.beneath.as_deref(),
    };
    out.push(cause, of_node!(node, NodeDrainCanceled { reason: reason.to_owned() }).into());
    asked
        .inspect(|asked| {
            _ = record_start(node, asked.purpose, asked.spec.clone(), asked.deadline_at, Some(asked.started.index), out)
        })
        .cloned()
}

pub(super) fn cancel(node: &Node, mark_eligible: bool, reason: String, out: &mut Decision) -> Result<(), Refusal> {
    check_size("the reason", &reason, MAX_NOTES_BYTES)?;
    match node.drain.as_ref().map(|drain| drain.purpose) {
        None => {}
        Some(DrainPurpose::Operator) => _ = out.record(of_node!(node, NodeDrainCanceled { reason })),
        Some(purpose) => return Err(Refusal::DrainNotYours(node.id, purpose)),
    }
    if mark_eligible && node.removal.is_some() {
        return Err(Refusal::NodeRemoved(node.id));
    }
    record_eligibility(node, node.eligible || mark_eligible, out);
    Ok(())
}

/// A shutdown's drain ends only when its agent leaves, or the node would be given work in between.
pub(super) fn complete(state: &State, node: &Node, started: Index, out: &mut Decision) -> Result<(), Refusal> {
    let drain =
        node.drain.as_ref().filter(|drain| drain.started.index == started && drain.purpose != DrainPurpose::Shutdown);
    let drain = drain.filter(|drain| state.to_drain(node.id, drain.spec.ignore_system).next().is_none());
    let purpose = drain.ok_or(Refusal::DrainUnfinished(node.id))?.purpose;
    let completed = out.because(started, of_node!(node, NodeDrainCompleted {}));
    leave_if_unlisted(node, purpose, completed, out);
    Ok(())
}

/// Ends the node's drain, if it has one, because the node has gone out of reach.
pub(super) fn end_with_node(state: &State, node: &Node, cause: Index, out: &mut Decision) {
    if let Some(drain) = &node.drain {
        let ended = end_unattended(state, node, drain.spec.ignore_system, cause, out);
        leave_if_unlisted(node, drain.purpose, ended, out);
    }
}

/// A drain is complete only if its work has been reported dead.
pub(super) fn end_unattended(
    state: &State,
    node: &Node,
    ignore_system: bool,
    cause: Index,
    out: &mut Decision,
) -> Index {
    match state.to_drain(node.id, ignore_system).count() {
        0 => out.because(cause, of_node!(node, NodeDrainCompleted {})),
        left => {
            let reason = format!("the node is out of reach, and has not reported the end of {left} of its allocations");
            out.because(cause, of_node!(node, NodeDrainAbandoned { reason }))
        }
    }
}

fn leave_if_unlisted(node: &Node, purpose: DrainPurpose, cause: Index, out: &mut Decision) {
    if purpose == DrainPurpose::Discovery {
        out.because(cause, of_node!(node, NodeLeft { why: Departure::Unlisted }));
    }
}
