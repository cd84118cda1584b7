//! What may be forgotten without changing what runs. How old it must be is gc's business.

use drayman_events::{
    Ending,
    job::{Group, JobKind},
};

use crate::{Alloc, Deployment, Eval, FollowUp, JobStatus, JobVersion, Liveness, Node, Stamp, State, Verdict};

impl State {
    /// Whether nothing more will be heard of it. A lost one may still be reported on while its node is a member.
    fn is_over(&self, alloc: &Alloc) -> bool {
        let node_is_gone = || self.nodes.get(alloc.node).is_none_or(|node| node.removal.is_some());
        alloc.has_ended() || (alloc.verdict == Some(Verdict::Lost) && node_is_gone())
    }

    /// Not if the scheduler needs it to know that its slot is done, or has failed.
    pub fn may_collect_alloc(&self, alloc: &Alloc) -> bool {
        let Some(job) = self.job(&alloc.job) else { return true };
        let tells_outcome = match alloc.ending() {
            Some(Ending::Succeeded) => true,
            Some(Ending::Failed) => alloc.stop.is_none(),
            // An evicted one tells how long its successor must wait.
            Some(Ending::Stopped) | None => {
                alloc.follow_up == Some(FollowUp::Never) || (alloc.eviction.is_some() && alloc.is_wanted())
            }
        };
        let slot_is_gone = job.spec.kind == JobKind::System && self.nodes.get(alloc.node).is_none();
        // The scheduler has yet to decide whether work that was cut short runs again.
        // Lost sysbatch work may in fact be done, which its node will say if it returns.
        let is_wanted = alloc.is_wanted();
        let undecided = is_wanted
            && (job.spec.kind == JobKind::Batch || (job.spec.kind == JobKind::Sysbatch && !alloc.has_ended()));
        // Without it, the successor would not wait for the silent agent to stop it.
        let policy = self.group_of(alloc).and_then(|group| group.disconnect);
        let delays_successor =
            is_wanted && !alloc.has_ended() && policy.is_some_and(|policy| policy.stop_on_client_after.is_some());
        let holds_slot = (tells_outcome || undecided) && !slot_is_gone && alloc.job_index == job.job_index;
        // It alone tells which node has the replica's data.
        let marks_volume = !job.spec.kind.runs_on_every_node()
            && alloc.job_index >= job.create_index
            && job.spec.group(&alloc.group).is_some_and(Group::has_sticky_volume);
        let needed = (holds_slot || delays_successor || marks_volume) && alloc.replaced_by.is_none();
        // Even if it was replaced while its node was silent, it alone shows that the work is done.
        let is_proof = holds_slot && alloc.ending() == Some(Ending::Succeeded);
        self.is_over(alloc) && !needed && !is_proof && (slot_is_gone || !self.guides_rollout(alloc, job))
    }

    /// The last in an empty slot tells whether a rollout has reached it, and which version belongs there.
    fn guides_rollout(&self, alloc: &Alloc, job: &JobVersion) -> bool {
        let node = job.spec.kind.runs_on_every_node().then_some(alloc.node);
        let is_rolling = self.unfinished_deployment(&alloc.job).is_some_and(|it| it.groups.contains_key(&alloc.group));
        alloc.replaced_by.is_none()
            && (!alloc.is_canary || node.is_some())
            && is_rolling
            && job.spec.group(&alloc.group).is_some_and(|group| alloc.slot < group.count)
            && self
                .filling(&alloc.job, &alloc.group, alloc.slot, node)
                .all(|id| node.is_none() && self.allocs.get(id).is_some_and(|other| other.is_canary))
    }

    /// That of the newest version stays, or the version would be rolled out again.
    pub fn may_collect_deployment(&self, deployment: &Deployment) -> bool {
        self.job(&deployment.job).is_none_or(|job| job.job_index != deployment.job_index)
    }

    /// Whether a rollout may yet go back to this version of the job.
    pub fn is_fallback(&self, version: &JobVersion) -> bool {
        let mut rollouts =
            self.unfinished_deployment(&version.spec.key()).into_iter().flat_map(|it| it.groups.values());
        self.last_stable(version).is_some_and(|stable| stable.job_index == version.job_index)
            || rollouts.any(|rollout| rollout.terms.baseline == Some(version.job_index))
    }

    pub fn may_collect_eval(&self, eval: &Eval) -> bool {
        !eval.status.is_open() && !self.is_unmet_request(eval) && eval.open_rebalance().is_none()
    }

    /// Not the newest, nor one that an allocation or evaluation still names.
    pub fn may_collect_version(&self, version: &JobVersion) -> bool {
        let (key, job_index) = (version.spec.key(), version.job_index);
        self.job(&key).is_some_and(|newest| newest.job_index != job_index)
            && !self.is_fallback(version)
            && self.allocs_of(&key).all(|alloc| alloc.job_index != job_index)
            && self.evals_of(&key).all(|eval| eval.job_index != job_index)
    }

    /// `job` is the newest version. It goes in one event with all its work, so none of that can run again.
    /// A service stays until it is stopped, though it be scaled to zero or have failed for good.
    pub fn may_collect_job(&self, job: &JobVersion) -> bool {
        let key = job.spec.key();
        (job.stopped.is_some() || job.spec.kind.runs_to_completion())
            && self.job_status(job) == JobStatus::Dead
            && !(job.spec.is_parent() && self.unfinished_child(&key).is_some())
            && self.evals_of(&key).all(|eval| self.may_collect_eval(eval))
            && self.allocs_of(&key).all(|alloc| self.is_over(alloc))
    }

    /// The last change to the job, its evaluations or its allocations.
    pub fn last_activity(&self, job: &JobVersion) -> Stamp {
        let key = job.spec.key();
        let changes =
            self.evals_of(&key).map(|eval| eval.modified).chain(self.allocs_of(&key).map(|alloc| alloc.modified));
        let own = Stamp { index: job.job_index, time: job.submitted_at };
        changes.fold(own, |last, change| if change.index > last.index { change } else { last })
    }

    /// Never a tombstone, a node that an outside verdict holds down, or one whose work is still waited for.
    pub fn may_collect_node(&self, node: &Node) -> bool {
        let is_away =
            node.removal.is_none() && (!node.should_be_heard() || matches!(node.liveness, Liveness::Down { .. }));
        let is_given_up = |alloc: &Alloc| {
            let irreplaceable =
                || self.group_of(alloc).and_then(|group| group.disconnect).is_some_and(|policy| !policy.replace);
            alloc.verdict == Some(Verdict::Lost) || (alloc.verdict.is_some() && !irreplaceable())
        };
        is_away && !node.is_held_down() && self.live_allocs_on(node.id).all(|alloc| is_given_up(alloc))
    }
}
