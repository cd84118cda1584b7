//! What a node did to protect itself. It has happened by the time that it is reported, perhaps long before.

use drayman_events::{AllocId, Cleaned, Eviction, Grounds, Index, NodeId, Retention, Timestamp, evictor::Report};

use super::{Decision, Refusal, refusal::check_size, reports};
use crate::{Node, State};

const MAX_REPORT_BYTES: usize = 128 * 1024;

/// Only a change of condition is recorded, so an agent may repeat it whenever it is in doubt.
pub(super) fn report(node: &Node, at: Timestamp, report: Report, out: &mut Decision) -> Result<(), Refusal> {
    check_size("the report", &report, MAX_REPORT_BYTES)?;
    let started = |signal| node.pressure.get(&signal).map(|pressure| pressure.started.index);
    match report {
        Report::PressureStarted(breach) => {
            if started(breach.signal).is_none() {
                out.record(of_node!(node, NodePressureStarted { at, breach }));
            }
        }
        Report::PressureEnded(signal) => {
            if let Some(started) = started(signal) {
                out.because(started, of_node!(node, NodePressureEnded { at, signal }));
            }
        }
        Report::Reclaimed { before, cleanups, after } => {
            out.push(started(before.signal), of_node!(node, NodeReclaimed { at, before, cleanups, after }).into());
        }
    }
    Ok(())
}

pub(super) fn tidied(
    node: &Node,
    at: Timestamp,
    rule: Retention,
    cleaned: Cleaned,
    out: &mut Decision,
) -> Result<(), Refusal> {
    check_size("the report", &cleaned, MAX_REPORT_BYTES)?;
    out.record(of_node!(node, NodeTidied { at, rule, cleaned }));
    Ok(())
}

/// Like its tasks' reports, it is recorded for as long as the allocation is known, even if the node has been purged.
pub(super) fn evicted(
    state: &State,
    reporter: NodeId,
    id: AllocId,
    at: Timestamp,
    eviction: Eviction,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let alloc = reports::find(state, reporter, id)?;
    if alloc.has_ended() || alloc.eviction.is_some() {
        return Ok(());
    }
    let node = state.nodes.get(reporter);
    let cause: Option<Index> = match eviction.grounds {
        Grounds::Pressure(breach) => node.and_then(|node| Some(node.pressure.get(&breach.signal)?.latest_index())),
        Grounds::EphemeralDisk => None,
    };
    let name = node.map_or_else(|| reporter.to_string(), |node| node.profile.name.clone());
    let (group, slot) = (alloc.group.clone(), alloc.slot);
    out.push(cause, of_alloc!(alloc, AllocEvicted { name, group, slot, at, eviction }).into());
    Ok(())
}
