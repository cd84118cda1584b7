//! What operators ask of one allocation.

use drayman_events::{AllocId, Ending, EvalId, StopReason, Trigger, intervention::Intervention};

use super::{Decision, Refusal, jobs::request_eval, refusal::check_size};
use crate::State;

const MAX_INTERVENTION_BYTES: usize = 8 * 1024;

/// One that has failed is replaced at once. For one that is stopping or done, there is only the evaluation.
pub(super) fn stop(
    state: &State,
    id: AllocId,
    eval: EvalId,
    skip_shutdown_delay: bool,
    out: &mut Decision,
) -> Result<(), Refusal> {
    let alloc = state.allocs.get(id).ok_or(Refusal::NoSuchAlloc(id))?;
    state.job(&alloc.job).ok_or_else(|| Refusal::NoSuchJob(alloc.job.id.clone()))?;
    let cause = match (alloc.ending(), alloc.stop, alloc.replaced_by) {
        (None, None, _) => {
            Some(out.record(of_alloc!(alloc, AllocStopRequested { reason: StopReason::Operator, skip_shutdown_delay })))
        }
        (Some(Ending::Failed), None, None) => {
            let until = out.now;
            Some(out.record(of_alloc!(alloc, AllocRescheduleDelayed { until })))
        }
        _ => None,
    };
    request_eval(state, alloc.job.clone(), eval, Trigger::AllocStopped, cause, out)
}

pub(super) fn note(state: &State, id: AllocId, intervention: Intervention, out: &mut Decision) -> Result<(), Refusal> {
    check_size("the request", &intervention, MAX_INTERVENTION_BYTES)?;
    let alloc = state.allocs.get(id).ok_or(Refusal::NoSuchAlloc(id))?;
    if alloc.has_ended() {
        return Err(Refusal::AllocState(id, "has ended"));
    }
    match intervention {
        Intervention::Restart(_) if alloc.stop.is_some() => return Err(Refusal::AllocState(id, "is stopping")),
        Intervention::Restart(tasks) => out.record(of_alloc!(alloc, AllocRestartRequested { tasks })),
        Intervention::Signal(task, signal) => out.record(of_alloc!(alloc, AllocSignalRequested { task, signal })),
        Intervention::Exec { task, command, action } => {
            out.record(of_alloc!(alloc, AllocExecRequested { task, command, action }))
        }
    };
    Ok(())
}
