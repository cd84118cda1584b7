//! From an injection to the command that an operator would send for it.
//!
//! The recorder takes a request for what is already so as done. That suits an injection that states a value, which a
//! sender may repeat. One that says that something happens is refused here if it cannot.

use drayman_events::{
    Command, DrainSpec, EvalId, JobKey, MetaChange, NodeId,
    injection::{DEFAULT_DEADLINE, Injection, NodeName},
};
use drayman_hcl::{nearest, quote};
use drayman_state::{Node, State};

/// Any shorter, and a name such as `db01` that no node has could pass for the start of some node's ID.
const SHORTEST_PREFIX: usize = 8;
const LISTED_IDS: usize = 5;

/// Whether it states a value, and so succeeds without an event if that is the value already.
pub(super) fn may_repeat(injection: &Injection) -> bool {
    use Injection::*;
    matches!(
        injection,
        NodeMetaSet { .. }
            | NodeMetaUnset { .. }
            | NodeMetaReset { .. }
            | NodeEligibilityChanged { .. }
            | JobRegistered { .. }
    )
}

/// `eval` is a new ID, for an injection about a job.
pub(super) fn command(state: &State, injection: Injection, eval: EvalId) -> Result<Command, String> {
    use Injection::*;
    let any = |name: &NodeName| find_node(state, name).map(|node| node.id);
    let only_if = |name: &NodeName, holds: &dyn Fn(&Node) -> bool, otherwise: &str| {
        let node = find_node(state, name)?;
        if holds(node) { Ok(node.id) } else { Err(format!("node {} {otherwise}", quote(&node.profile.name))) }
    };
    let meta = |node, key, change| Command::ApplyMeta { node, changes: [(key, change)].into() };
    Ok(match injection {
        NodeMetaSet { node, key, value } => meta(any(&node)?, key, MetaChange::Set(value)),
        NodeMetaUnset { node, key } => meta(any(&node)?, key, MetaChange::Unset),
        NodeMetaReset { node, key } => meta(any(&node)?, key, MetaChange::Reset),
        NodeEligibilityChanged { node, eligible } => Command::SetEligibility { node: any(&node)?, eligible },
        NodeDrainStarted { node, deadline, ignore_system, start_first, reason, meta } => Command::StartDrain {
            node: any(&node)?,
            spec: DrainSpec { deadline, ignore_system, start_first, reason, meta },
        },
        NodeDrainCanceled { node, reason } => {
            let node = only_if(&node, &|node| node.drain.is_some(), "is not draining")?;
            // Eligibility is an event of its own, and the node may have been closed before its drain.
            Command::CancelDrain { node, mark_eligible: false, reason }
        }
        NodeRemoved { node, reason } => Command::RemoveNode {
            node: only_if(&node, &|node| node.removal.is_none(), "is already removed")?,
            drain: DrainSpec { deadline: Some(DEFAULT_DEADLINE), reason, ..DrainSpec::default() },
        },
        NodeReadmitted { node } => {
            Command::ReadmitNode { node: only_if(&node, &|node| node.removal.is_some(), "is not removed")? }
        }
        NodePurged { node } => Command::PurgeNode { node: any(&node)? },
        NodeDown { node, reason } => Command::JudgeNode {
            node: only_if(&node, &|node| !node.is_held_down(), "is already down by an outside verdict")?,
            problem: Some(if reason.is_empty() { "an outside system found it unhealthy".to_owned() } else { reason }),
        },
        NodeVerdictLifted { node } => Command::JudgeNode {
            node: only_if(&node, &Node::is_held_down, "is under no outside verdict")?,
            problem: None,
        },
        JobRegistered { spec, submission, .. } => Command::RegisterJob { spec, submission, eval, expect: None },
        JobStopped { namespace, job, purge, skip_shutdown_delay } => {
            let job = JobKey { namespace, id: job };
            let Some(current) = state.job(&job).filter(|current| !current.is_purged()) else {
                return Err(format!("the namespace {} has no job {}", quote(&job.namespace), quote(&job.id)));
            };
            if current.stopped.is_some() && !purge {
                return Err(format!("job {} is already stopped", quote(&job.id)));
            }
            Command::StopJob { job, eval, purge, skip_shutdown_delay }
        }
    })
}

fn find_node<'a>(state: &'a State, NodeName(typed): &NodeName) -> Result<&'a Node, String> {
    let nodes = state.nodes();
    if let Some(node) = typed.parse::<drayman_events::NodeId>().ok().and_then(|id| nodes.get(id)) {
        return Ok(node);
    }
    let mut found: Vec<_> = nodes.values().filter(|node| node.profile.name == *typed).collect();
    if let Some(ids) = NodeId::starting_with(typed).filter(|_| found.is_empty() && typed.len() >= SHORTEST_PREFIX) {
        found.extend(nodes.range(ids));
    }
    match found.as_slice() {
        [node] => Ok(node),
        [] => Err(match nearest(typed, nodes.values().map(|node| node.profile.name.as_str())) {
            Some(name) => format!("node {} not found; did you mean {}?", quote(typed), quote(name)),
            None => {
                format!("node {} not found; give a name, or {SHORTEST_PREFIX} or more digits of an ID", quote(typed))
            }
        }),
        several => {
            let ids: Vec<_> = several.iter().take(LISTED_IDS).map(|node| node.id.to_string()).collect();
            Err(format!("{} names {} nodes; use a whole ID, such as {}", quote(typed), several.len(), ids.join(" or ")))
        }
    }
}
