//! What operators ask of the scheduler.

use drayman_events::{
    EvalId, Index, JobKey, Preemption, Trigger,
    event::{JobRebalanceStarted, SchedulerConfigured},
    job::JobKind,
};

use super::{Decision, Refusal, jobs::request_eval};
use crate::{JobVersion, State};

pub(super) fn configure(
    state: &State,
    preemption: Preemption,
    expect: Option<Index>,
    out: &mut Decision,
) -> Result<(), Refusal> {
    if expect.is_some_and(|expected| expected != state.preemption_index()) {
        return Err(Refusal::StaleConfiguration);
    }
    if preemption != state.preemption() {
        out.record(SchedulerConfigured { preemption });
    }
    Ok(())
}

/// One that is under way is left to go on.
pub(super) fn rebalance(state: &State, key: JobKey, eval: EvalId, out: &mut Decision) -> Result<(), Refusal> {
    let job = state.job(&key).filter(|job| !job.is_purged()).ok_or_else(|| Refusal::NoSuchJob(key.id.clone()))?;
    if let Some(why) = job.objection_to_rebalance() {
        return Err(Refusal::NoRebalance(key.id, why));
    }
    if state.rebalancing(&key).is_none() {
        request_eval(state, key.clone(), eval, Trigger::Rebalance, None, out)?;
        out.record(JobRebalanceStarted { namespace: key.namespace, job: key.id, eval });
    }
    Ok(())
}

impl JobVersion {
    pub fn objection_to_rebalance(&self) -> Option<&'static str> {
        match self.spec.kind {
            JobKind::Batch => Some("it is a batch job, whose work would start again from the beginning"),
            JobKind::System | JobKind::Sysbatch => {
                Some("it runs on every node that suits, and leaves the others by itself")
            }
            JobKind::Service if self.stopped.is_some() => Some("it is stopped"),
            JobKind::Service => self.is_stand_in().then_some("it is a stand-in; submit it again first"),
        }
    }
}
