//! What a job's deployment waits for, and how one that failed bears on the job and its allocations.

use drayman_events::{Cause, Event, Logged};
use drayman_state::{Alloc, Deployment, DeploymentStatus, JobVersion, Rollout, State};

use super::inquiry::{Found, Inquiry};
use crate::Subject;

impl Inquiry<'_> {
    /// For the headline. `None` unless a deployment keeps the job from being as it was submitted.
    pub fn explain_deployment(&mut self, state: &State, job: &JobVersion) -> Found<Option<String>> {
        let key = job.spec.key();
        let mut story = Vec::new();
        if let Some(made) = self.event(job.job_index)?
            && let Some(how) = self.amendment(&made)?
        {
            story.push(format!("It is at version {}, because {how}.", job.version));
        }
        if let Some(deployment) = state.unfinished_deployment(&key) {
            let standing = self.standing(state, deployment)?;
            let replaces = deployment.groups.values().any(|it| it.terms.baseline.is_some() || it.unhealthy > 0);
            if replaces || deployment.status != DeploymentStatus::Running {
                self.cite_index(deployment.created.index)?;
                story.push(standing);
            } else {
                self.note(standing);
            }
        }
        Ok((!story.is_empty()).then(|| story.join(" ")))
    }

    fn standing(&mut self, state: &State, deployment: &Deployment) -> Found<String> {
        let turn = deployment.turned.map(|turned| self.cite_index(turned.index)).transpose()?.flatten();
        let (name, version) = (deployment.id.short(), deployment.version);
        let what = match &deployment.status {
            DeploymentStatus::Failed { setback, .. } => {
                let setback = turn.map_or_else(|| Ok(setback.to_string()), |failed| self.setback(&failed))?;
                format!(
                    "failed, because {setback}, so no more replicas are replaced until the job is changed or reverted"
                )
            }
            DeploymentStatus::Paused => {
                format!("was paused{}", turn.map(|it| format!(" by {}", self.who(&it.actor))).unwrap_or_default())
            }
            _ => {
                let groups = deployment.groups.values().map(|rollout| progress(state, deployment, rollout));
                format!("is under way: {}", groups.collect::<Vec<_>>().join("; "))
            }
        };
        Ok(format!("Deployment {name} of version {version} {what}."))
    }

    /// Follows "because", if a revert or a scaling made this version of a job.
    pub fn amendment(&mut self, registered: &Logged) -> Found<Option<String>> {
        let Cause::Event(index) = registered.cause else { return Ok(None) };
        let Some(cause) = self.event(index)? else { return Ok(None) };
        let (who, mut how) = (self.who(&cause.actor), None);
        if let Event::JobScaled(it) = &cause.event {
            how = it.count.map(|count| format!("{who} scaled group {} from {} to {count}", it.group, it.previous));
        }
        if let Event::JobReverted(it) = &cause.event {
            how = Some(format!("{who} reverted the job to version {}", it.to));
            if let Some(failed) = self.cause(&cause)?
                && let Event::DeploymentFailed(failure) = &failed.event
            {
                self.cite(&failed);
                let (name, setback) = (failure.deployment.short(), self.setback(&failed)?);
                how = Some(format!("the job went back to version {} when deployment {name} failed: {setback}", it.to));
            }
        }
        Ok(how.inspect(|_| self.cite(&cause)))
    }

    /// Follows "because".
    pub fn dropped_canary(&mut self, alloc: &Alloc) -> Found<String> {
        let (job, ends) = (Subject::Job(alloc.job.clone()), ["DeploymentFailed", "DeploymentCancelled"]);
        let end = self.first(&job, &ends, alloc.created.index)?;
        let is_its = |end: &Logged| end.event.deployment().is_some_and(|id| alloc.is_in(id));
        let how = match end.filter(is_its).inspect(|end| self.cite(end)) {
            Some(end @ Logged { event: Event::DeploymentFailed(_), .. }) => format!("failed: {}", self.setback(&end)?),
            Some(_) => "was cancelled by a newer version".to_owned(),
            None => "went on without it".to_owned(),
        };
        Ok(format!("it is a canary, and its deployment {how}"))
    }
}

fn progress(state: &State, deployment: &Deployment, rollout: &Rollout) -> String {
    let (group, canaries) = (&rollout.terms.group, rollout.terms.canaries);
    let unhealthy =
        if rollout.unhealthy > 0 { format!(", and has had {} unhealthy", rollout.unhealthy) } else { String::new() };
    if !rollout.awaits_promotion() {
        let healthy = state.members(deployment, group).filter(|alloc| alloc.is_healthy() == Some(true)).count();
        return format!("group {group} has {healthy} of {} healthy{unhealthy}", rollout.terms.total);
    }
    match state.healthy_canaries(deployment, group) {
        healthy if healthy < canaries || deployment.promotes_itself() => {
            format!("group {group} has {healthy} of {canaries} canaries healthy{unhealthy}")
        }
        _ => format!("group {group} waits for `drayman deployment promote {}`", deployment.id.short()),
    }
}
