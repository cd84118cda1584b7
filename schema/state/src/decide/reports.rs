//! What agents observe. A report on a lost allocation is recorded like any other: it is the truth arriving late.

use drayman_events::{AllocId, Ending, Event, JobKey, NodeId, TaskChange, TaskName, Timestamp, event::AllocEnded};

use super::{Decision, Refusal};
use crate::{Alloc, State};

pub(super) fn find(state: &State, reporter: NodeId, id: AllocId) -> Result<&Alloc, Refusal> {
    let alloc = state.allocs.get(id).ok_or(Refusal::NoSuchAlloc(id))?;
    if alloc.node == reporter { Ok(alloc) } else { Err(Refusal::ForeignAlloc(id)) }
}

pub(super) fn task(
    state: &State,
    node: NodeId,
    id: AllocId,
    task: TaskName,
    at: Timestamp,
    change: TaskChange,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let alloc = find(state, node, id)?;
    if state.versions.get(alloc.job_index).and_then(|job| job.spec.group(&alloc.group)?.task(&task)).is_none() {
        return Err(Refusal::NoSuchTask(id, task));
    }
    // An operator can have a task run again that has done its work.
    let is_final = |ending| ending != Ending::Succeeded || !matches!(change, TaskChange::Restarting { .. });
    if alloc.has_ended() || alloc.tasks.get(&task).and_then(|task| task.ending).is_some_and(is_final) {
        return Err(Refusal::TaskEnded(id, task));
    }
    let JobKey { namespace, id: job } = alloc.job.clone();
    out.because(last_order(alloc), Event::for_task((id, node, namespace, job), task, at, change));
    Ok(())
}

pub(super) fn alloc_ended(
    state: &State,
    node: NodeId,
    id: AllocId,
    at: Timestamp,
    ending: Ending,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let alloc = find(state, node, id)?;
    if !alloc.has_ended() {
        let JobKey { namespace, id: job } = alloc.job.clone();
        out.because(last_order(alloc), AllocEnded { alloc: id, node, namespace, job, at, ending });
    }
    Ok(())
}

/// The event that the agent is carrying out.
fn last_order(alloc: &Alloc) -> drayman_events::Index {
    alloc.stop.map_or(alloc.created.index, |stop| stop.index)
}
