//! Verdicts on whether a node is alive and well.

use drayman_events::{
    Brake, Departure, Index,
    event::{BrakeEngaged, BrakeReleased},
};

use super::{Decision, Refusal, drains, refusal::check_size};
use crate::{Liveness, Membership, Node, State};

const MAX_REASON_BYTES: usize = 4 * 1024;

/// A node whose work asks to be waited for is first disconnected, and is down at the next such verdict.
pub(super) fn mark_silent(
    state: &State,
    node: &Node,
    since: Index,
    reason: String,
    out: &mut Decision,
) -> Result<(), Refusal> {
    if matches!(node.liveness, Liveness::Down { .. }) || !node.should_be_heard() || node.liveness_changed.index != since
    {
        return Err(Refusal::StaleVerdict(node.id));
    }
    let wanted =
        state.live_allocs_on(node.id).filter(|alloc| node.is_ready() && node.removal.is_none() && alloc.fills_slot());
    let verdict = match wanted.filter_map(|alloc| state.group_of(alloc)?.disconnect?.lost_after).max() {
        Some(window) => out.record(of_node!(node, NodeDisconnected { reason, until: out.now + window })),
        None => out.record(of_node!(node, NodeDown { reason, held: false })),
    };
    drains::end_with_node(state, node, verdict, out);
    Ok(())
}

pub(super) fn mark_heard(state: &State, node: &Node, out: &mut Decision) -> Result<(), Refusal> {
    if node.awaits_heartbeat(state.roster()) {
        if node.departure.is_some() && state.roster().lists(node.id, &node.profile.name) {
            out.record(of_node!(node, NodeJoined {}));
        }
        if node.liveness != Liveness::Ready {
            out.record(of_node!(node, NodeUp {}));
        }
    }
    Ok(())
}

impl Node {
    /// Only an agent that has said goodbye may be silent. One that is merely unlisted runs on, and gc must not forget it.
    pub fn should_be_heard(&self) -> bool {
        self.departure != Some(Departure::Shutdown)
    }

    /// Whether a heartbeat would bring it back.
    pub fn awaits_heartbeat(&self, roster: &crate::Roster) -> bool {
        let may_return = match self.membership() {
            Membership::Left(Departure::Unlisted) => {
                self.liveness != Liveness::Ready || roster.lists(self.id, &self.profile.name)
            }
            Membership::Left(Departure::Shutdown) | Membership::Removed(_) | Membership::Member => {
                self.departure.is_none() && self.liveness != Liveness::Ready
            }
        };
        may_return && !self.is_held_down()
    }
}

pub(super) fn judge(state: &State, node: &Node, problem: Option<String>, out: &mut Decision) -> Result<(), Refusal> {
    check_size("the reason", &problem, MAX_REASON_BYTES)?;
    match (problem, node.is_held_down()) {
        (Some(reason), false) => {
            let verdict = out.record(of_node!(node, NodeDown { reason, held: true }));
            drains::end_with_node(state, node, verdict, out);
        }
        (None, true) => _ = out.record(of_node!(node, NodeVerdictLifted {})),
        (Some(_), true) | (None, false) => {}
    }
    Ok(())
}

/// Only a change between well and unwell is recorded, so that a check whose words vary cannot flood the log.
pub(super) fn report_health(node: &Node, problem: Option<String>, out: &mut Decision) -> Result<(), Refusal> {
    check_size("the reason", &problem, MAX_REASON_BYTES)?;
    if problem.is_some() != node.health_problem.is_some() {
        out.record(of_node!(node, NodeHealthChanged { problem }));
    }
    Ok(())
}

pub(super) fn set_brake(state: &State, brake: Option<Brake>, out: &mut Decision) -> Result<(), Refusal> {
    match (brake, state.cluster.brake) {
        (Some(Brake { silent, nodes }), None) => _ = out.record(BrakeEngaged { silent, nodes }),
        (None, Some((_, engaged))) => _ = out.because(engaged.index, BrakeReleased {}),
        (Some(_), Some(_)) | (None, None) => {}
    }
    Ok(())
}
