//! Following one job through blocking queries.

use std::time::Instant;

use anyhow::{Context, Result};
use drayman_events::Timestamp;

use crate::client::{
    api::{Api, Outage, Route},
    changes::Changes,
    model::{Alloc, Deployment, Eval, EvalStatus, Job},
    text,
};

/// A job as the gateway showed it. The allocations are at least as new as the evaluations.
#[derive(Debug, Default)]
pub struct Sight {
    /// `None` once it is purged.
    pub job: Option<Job>,
    pub evals: Vec<Eval>,
    pub allocs: Vec<Alloc>,
    /// The evaluation that the command's own write asked for.
    pub own_eval: Eval,
    /// That of the version which the write made or met.
    pub deployment: Option<Deployment>,
    pub time: Timestamp,
}

impl Sight {
    pub fn is_scheduled(&self) -> bool {
        self.own_eval.status != EvalStatus::Pending
    }

    /// Whether the event at `index` came after the command's own write.
    pub fn is_news(&self, index: u64) -> bool {
        index > self.own_eval.create_index
    }
}

pub struct Watch<'a> {
    api: &'a Api,
    job: &'a str,
    eval: &'a str,
    changes: Changes,
}

pub fn allocs_route(job: &str) -> Route {
    Route::to(&["job", job, "allocations"]).with("all", true)
}

fn routes(job: &str) -> [Route; 4] {
    let below = |route| Route::to(&["job", job, route]).with("all", true);
    [below("evaluations"), allocs_route(job), Route::to(&["job", job]), below("deployments")]
}

impl<'a> Watch<'a> {
    pub fn start(api: &'a Api, job: &'a str, eval: &'a str) -> Self {
        // Every change to the job itself brings an evaluation, so it needs no query of its own.
        let [evals, allocs, _, deployments] = routes(job);
        Self { api, job, eval, changes: Changes::of(api, [evals, allocs, deployments]) }
    }

    pub fn look(&self) -> Result<Sight> {
        Outage::ride_out(|| {
            let [evals, allocs, job, deployments] = routes(self.job);
            let evals: Vec<Eval> = self.api.get(evals)?;
            let own_eval = evals.iter().find(|eval| eval.id == self.eval).cloned();
            let own_eval = own_eval.with_context(|| format!("the gateway no longer knows evaluation {}", self.eval))?;
            // The job explains any allocation that somebody else has had stopped, and a deployment may explain the job.
            let (allocs, job) = (self.api.get(allocs)?, self.api.find(job)?);
            let deployments: Vec<Deployment> = self.api.get(deployments)?;
            let deployment = deployments.into_iter().find(|it| it.job_modify_index == own_eval.job_modify_index);
            Ok(Sight { evals, own_eval, allocs, job, deployment, time: text::now() })
        })
    }

    /// Returns when there may be something new, or at the deadline.
    pub fn wait(&self, deadline: Option<Instant>) {
        self.changes.wait(deadline);
    }
}
