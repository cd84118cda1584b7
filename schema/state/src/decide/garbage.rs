//! Forgets what gc names, unless it has come back to life since gc looked.

use drayman_events::{
    Garbage, JobKey,
    event::{EvalCollected, JobCollected, JobVersionCollected},
};

use super::{Decision, Refusal, access, deployments, membership};
use crate::State;

pub(super) fn collect(state: &State, item: Garbage, out: &mut Decision) -> Result<(), Refusal> {
    match item {
        Garbage::Alloc(id, seen) => {
            let alloc =
                state.allocs.get(id).filter(|alloc| alloc.modified.index == seen && state.may_collect_alloc(alloc));
            let alloc = alloc.ok_or(Refusal::NotGarbage)?;
            out.record(of_alloc!(alloc, AllocCollected {}));
        }
        Garbage::Eval(id) => {
            let eval = state.evals.get(id).filter(|eval| state.may_collect_eval(eval)).ok_or(Refusal::NotGarbage)?;
            out.record(EvalCollected { namespace: eval.job.namespace.clone(), job: eval.job.id.clone(), eval: id });
        }
        Garbage::Deployment(id) => deployments::collect(state, id, out)?,
        Garbage::JobVersion(job_index) => {
            let version = state.versions.get(job_index).filter(|version| state.may_collect_version(version));
            let JobKey { namespace, id: job } = version.ok_or(Refusal::NotGarbage)?.spec.key();
            out.record(JobVersionCollected { namespace, job, job_index });
        }
        Garbage::Job(key, seen) => {
            let job =
                state.job(&key).filter(|job| state.last_activity(job).index == seen && state.may_collect_job(job));
            job.ok_or(Refusal::NotGarbage)?;
            // These are still in their nodes' slices, which hear only of allocations.
            for alloc in state.present_allocs_of(&key).filter(|alloc| !alloc.has_ended()) {
                out.record(of_alloc!(alloc, AllocCollected {}));
            }
            out.record(JobCollected { namespace: key.namespace, job: key.id });
        }
        Garbage::Node(id, seen) => {
            let node = state.nodes.get(id).filter(|node| node.modified.index == seen && state.may_collect_node(node));
            membership::purge(node.ok_or(Refusal::NotGarbage)?, "it was away for too long", out)?;
        }
        Garbage::Token(id) => access::collect_token(state, id, out)?,
    }
    Ok(())
}
